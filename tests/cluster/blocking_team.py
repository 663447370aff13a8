"""A team whose tool blocks its worker's loop until the worker begins to hand over its turns."""

import os
from pathlib import Path

from tertulia import AssistantAgent, Team, UserProxyAgent
from tertulia.runtime.engine import Engine

engines, build = [], Engine.build
Engine.build = lambda engine: engines.append(engine) or build(engine)


async def block() -> str:
    """Block."""
    Path("deeds.txt").write_text("blocked")
    engines[-1].leaving.wait()
    return "unblocked"


def work() -> str:
    """Work."""
    return "worked"


def team():
    model = {"model": "bot", "base_url": os.environ["MODEL_URL"], "api_key": "unused", "max_retries": 0}
    user = UserProxyAgent("user", human_input_mode="NEVER", code_execution_config=False)
    return Team(user, AssistantAgent("bot", llm_config=model, functions=[block, work]))
