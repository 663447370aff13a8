"""One agent behind one protocol, with no sign-in, as AG2's servers have it."""

import copy
import tempfile
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from tertulia.agents.conversable import ConversableAgent
from tertulia.agents.presets import UserProxyAgent
from tertulia.errors import ConfigError
from tertulia.runtime.service import Service
from tertulia.teams import Team


class TemporaryService(Service):
    """Its conversations last as long as it does."""

    def __init__(self, agent: ConversableAgent) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="tertulia-")
        super().__init__(_team_of(agent), f"sqlite:///{self._folder.name}/conversations.db")
        self.name = agent.name


def _team_of(agent: ConversableAgent) -> Callable[[], Team]:
    if agent.inner_agents():
        raise ConfigError(
            f"{agent.name} brings other agents, whose histories all callers would share. "
            "Serve a function that builds the team instead: tertulia.server.create_app has the same protocols."
        )

    def team() -> Team:
        user = UserProxyAgent("user", human_input_mode="NEVER", code_execution_config=False)
        return Team(user, _with_no_history(agent))

    return team


def _with_no_history(agent: ConversableAgent) -> Any:
    """A copy for one turn, which shares the agent's model and tools but none of what it has been told."""
    fresh = copy.copy(agent)
    for name, value in vars(agent).items():
        if isinstance(value, defaultdict):  # each of these holds something for each peer
            vars(fresh)[name] = defaultdict(value.default_factory)
    vars(fresh)["_oai_system_message"] = [{"role": "system", "content": agent.system_message}]
    return fresh
