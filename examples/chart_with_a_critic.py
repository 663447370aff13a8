"""A group charts a data file, and a critic has it redrawn until it is good: `python chart_with_a_critic.py [CSV]`."""

import shutil
import sys
from pathlib import Path

from tertulia import AssistantAgent, GroupChat, GroupChatManager, UserProxyAgent

# With no argument, it charts the made-up sales of a bakery.
work = Path("chart")
work.mkdir(exist_ok=True)
data = Path(shutil.copy(sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("chart_sales.csv"), work))

user = UserProxyAgent("user", human_input_mode="NEVER", code_execution_config={"work_dir": work})
coder = AssistantAgent(
    "coder",
    "You draw charts with Matplotlib. Each reply is one whole program in a ```python block, which saves chart.png "
    "and prints the figures that it drew. Act on every error and on all of the critic's points.",
)
critic = AssistantAgent(
    "critic",
    "You review a chart from its program and that program's output. Check that the data is handled correctly, that "
    "the kind of chart suits it, and that title, axes, units and legend are clear. List what must change, without "
    "writing code. If nothing must, reply with the one word TERMINATE.",
)


def next_speaker(last, group):
    """Code is run, an error goes back to the coder, and only what has run is reviewed. No model call is needed."""
    if last is coder:
        return user
    return critic if last is user and group.messages[-1]["content"].startswith("exitcode: 0") else coder


group = GroupChat([user, coder, critic], max_round=13, speaker_selection_method=next_speaker)
opening = "\n".join(data.read_text("utf-8-sig", errors="replace").splitlines()[:5])
result = user.initiate_chat(GroupChatManager(group), message=f"Chart {data.name}. It begins:\n{opening}")
print(f"The chart is {work / 'chart.png'}." if (work / "chart.png").exists() else "No chart was made.")
