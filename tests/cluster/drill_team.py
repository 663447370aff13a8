"""The drills' team. Its tool leaves a trace in a file, and its model's key tells which process called."""

import asyncio
import os

from tertulia import AssistantAgent, Team, UserProxyAgent, register_function


async def work(step: str, call: int) -> str:
    with open("deeds.txt", "a") as deeds:
        deeds.write(f"{step}\n")
    await asyncio.sleep(float(os.environ["TOOL_SECONDS"]))
    return f"Did {step}. " * 20


def team():
    model = {"model": "bot", "base_url": os.environ["MODEL_URL"], "api_key": f"process-{os.getpid()}", "max_retries": 0}
    user = UserProxyAgent("user", human_input_mode="NEVER", code_execution_config=False)
    bot = AssistantAgent("bot", "Do as you are asked.", model)
    register_function(work, caller=bot, executor=user, description="Do a step.")
    return Team(user, bot)
