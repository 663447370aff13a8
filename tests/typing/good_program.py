"""A user's program, in which pyright and mypy must find no error and no `Any`."""

from typing import Any, assert_type

from autogen.agentchat.contrib.capabilities.transforms import MessageHistoryLimiter
from autogen.coding import LocalCommandLineCodeExecutor

import autogen
from autogen import AssistantAgent, ConversableAgent, GroupChat, GroupChatManager, UserProxyAgent
from tertulia import Answer, Budget, Team

assistant = AssistantAgent("assistant", llm_config={"model": "m"}, silent=True)
user = UserProxyAgent(
    "user", human_input_mode="NEVER", code_execution_config={"executor": LocalCommandLineCodeExecutor()}
)
critic = ConversableAgent("critic", system_message="Find faults.", is_termination_msg=lambda m: "DONE" in m["content"])
user.send("hi", assistant)
critic.register_hook("process_all_messages_before_reply", MessageHistoryLimiter(max_messages=5).apply_transform)
critic.register_reply([autogen.Agent, None], lambda agent, messages, sender, config: (False, None))
autogen.runtime_logging.stop()


@user.register_for_execution()
@assistant.register_for_llm(description="Doubles a number.")
def double(n: int) -> int:
    return 2 * n


manager = GroupChatManager(GroupChat([user, assistant, critic], speaker_selection_method="round_robin"))
result = user.initiate_chat(manager, message="Go.", max_turns=2, budget=Budget(tokens=100))
assert_type(result, autogen.ChatResult)
assert_type(result.cost, dict[str, Any])
assert_type(Team(user, assistant).ask("Go."), Answer)
assistant.run(message="Go.").process()


async def main() -> None:
    assert_type(await user.a_initiate_chat(assistant, message="Go."), autogen.ChatResult)
    await (await assistant.a_run(message="Go.")).process()
