"""The drills' team. Its tool leaves a trace in a file, and its model's key tells which process called."""

import asyncio
import os

from tertulia import AssistantAgent, Session, Team, UserProxyAgent, needs_approval, register_function


async def work(step: str, call: int) -> str:
    with open("deeds.txt", "a") as deeds:
        deeds.write(f"{step}\n")
    await asyncio.sleep(float(os.environ["TOOL_SECONDS"]))
    return f"Did {step}. " * 20


@needs_approval(by="manager")
async def signed_work(step: str, call: int) -> str:
    return await work(step, call)


async def note(step: str, call: int, session: Session) -> str:
    await asyncio.sleep(float(os.environ["TOOL_SECONDS"]) / 2)
    session.state.setdefault("notes", []).append(step)
    return " ".join(["Notes:", *session.state["notes"]])


def team():
    model = {"model": "bot", "base_url": os.environ["MODEL_URL"], "api_key": f"process-{os.getpid()}", "max_retries": 0}
    user = UserProxyAgent("user", human_input_mode="NEVER", code_execution_config=False)
    bot = AssistantAgent("bot", "Do as you are asked.", model)
    for tool in (work, signed_work, note):
        register_function(tool, caller=bot, executor=user, description="Do a step.")
    return Team(user, bot)
