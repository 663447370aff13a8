"""A coder that consults a planner. The consultation is a chat of its own, behind a tool."""

from typing import Annotated

from tertulia import AssistantAgent, UserProxyAgent, register_function

planner = AssistantAgent(
    "planner",
    "You advise a programmer. Give a short numbered plan, and a way to check the result. Write no code. "
    "If you are told that a plan failed, say what the likely cause is and revise the plan.",
)
go_between = UserProxyAgent("go_between", human_input_mode="NEVER", code_execution_config=False)


def ask_planner(question: Annotated[str, "The task, and whatever has been tried so far"]) -> str:
    # The planner keeps its history, so a second question can build on the first plan.
    return go_between.initiate_chat(planner, message=question, max_turns=1, clear_history=False).summary


coder = AssistantAgent(
    "coder", f"{AssistantAgent.DEFAULT_SYSTEM_MESSAGE}\nAsk the planner before you start, and again if you are stuck."
)
user = UserProxyAgent("user", human_input_mode="NEVER", max_consecutive_auto_reply=10)
register_function(ask_planner, caller=coder, executor=user, description="Get a plan for a task, or a better one.")

result = user.initiate_chat(
    coder, message="Which modules of Python's standard library do its other modules import most?"
)
