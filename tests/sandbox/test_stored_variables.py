"""Variables and attachments in a stored conversation, whose agents are made anew for each turn."""

import os
import subprocess
from pathlib import Path

import pytest
from runtime.postgres import running_postgres

from tertulia import AssistantAgent, Conversation, Team, UserProxyAgent


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request):
    if request.param == "sqlite":
        yield "sqlite:///chats.db"
    else:
        with running_postgres() as postgres:
            yield postgres.new_database()


def test_variables_last_between_turns_and_a_fork_gets_only_the_files(server, store):
    def team():
        user = UserProxyAgent("user", human_input_mode="NEVER", code_execution_config={"keep_variables": True})
        return Team(user, AssistantAgent("bot", llm_config=server.model("m")))

    def run(chat, code, files=()):
        server.model("m", f"```python\n{code}\n```", "Done.\nTERMINATE")
        answer = chat.ask("Go on.", files=files)
        return answer, server.prompt("m").rpartition("Code output:")[2]

    Path("a.txt").write_text("old\n")
    script = "git init -q; git add a.txt; git -c user.name=A -c user.email=a@b commit -qm a;"
    script += "git bundle create -q b HEAD"
    subprocess.run(["sh", "-ec", script], check=True)
    chat = Conversation(team, store=store)
    run(chat, "!git clone -q b project\nn = 6", files=["b"])
    answer, output = run(chat, "!cd project; echo new > a.txt; git diff > ../fix.patch; git status -s\nn * 7")
    assert output.startswith(" \n M a.txt\n42\n") and "fix.patch" in map(os.path.basename, answer.files)
    _, output = run(fork := chat.fork(turn=2), "!git -C project status -s\nn")
    assert "are gone" in output and " M a.txt\n" in output and "NameError" in output
    chat.delete()
    fork.delete()
