"""From a name on the command line to a function that builds a team."""

import inspect
import sys
import weakref
from collections.abc import Callable
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

from tertulia.errors import ConfigError
from tertulia.session import Session
from tertulia.teams import builtin
from tertulia.teams.team import Team

Factory = Callable[..., Team]
"""A function that builds a team. It takes no arguments, or a `Session`."""
BUILT_IN: dict[str, Factory] = {"coder": builtin.coder, "debate": builtin.debate}
_in_use: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_files: dict[Path, Any] = {}


def load_factory(spec: str) -> Factory:
    """`spec` is a built-in team's name, or `file.py:function`."""
    if spec.lower() in BUILT_IN:
        return BUILT_IN[spec.lower()]
    file, _, name = spec.rpartition(":")
    if not file.endswith(".py") or not name:
        raise ConfigError(f"There is no team {spec!r}. Give {', '.join(BUILT_IN)} or file.py:function.")
    return _function_of(_run_file(file), file, name, "Define one that returns a Team.")


def load_function(spec: str) -> Callable[..., Any]:
    """The function that `file.py:function` names. A file that was loaded for its team is not run again."""
    file, _, name = spec.rpartition(":")
    if not file.endswith(".py") or not name:
        raise ConfigError(f"Give a function as file.py:function, not {spec!r}.")
    return _function_of(_files.get(Path(file).expanduser().resolve()) or _run_file(file), file, name, "Check its name.")


def _run_file(file: str) -> Any:
    path = Path(file).expanduser().resolve()
    if not path.is_file():
        raise ConfigError(f"There is no file {path}.")
    found = spec_from_file_location(path.stem if path.stem not in sys.modules else f"team_{path.stem}", path)
    assert found is not None and found.loader is not None
    module = sys.modules[found.name] = module_from_spec(found)
    sys.path.insert(0, str(path.parent))  # as for a script, its neighbours can be imported
    found.loader.exec_module(module)
    _files[path] = module
    return module


def _function_of(module: Any, file: str, name: str, advice: str) -> Callable[..., Any]:
    function: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(function):
        raise ConfigError(f"{file} has no function {name}. {advice}")
    return function


def session_parameter(factory: Factory) -> inspect.Parameter | None:
    """The parameter that takes the `Session`: one annotated so, or else the first that has no default."""
    if not callable(factory):
        raise ConfigError(f"Give a function that returns a Team, not a {type(factory).__name__}: each turn builds one.")
    parameters = inspect.signature(factory).parameters.values()
    named = [one for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
    annotated = (one for one in named if "Session" in str(one.annotation) and _is_ours(one.annotation))
    return next(annotated, None) or next((one for one in named if one.default is one.empty), None)


def _is_ours(annotation: Any) -> bool:
    return isinstance(annotation, str) or Session in (annotation, *getattr(annotation, "__args__", ()))


def build(factory: Factory) -> Team:
    """Call a team's function, with the current `Session` if it takes one."""
    if (parameter := session_parameter(factory)) is None:
        team = factory()
    elif parameter.kind is parameter.POSITIONAL_ONLY:
        team = factory(Session.current())
    else:
        team = factory(**{parameter.name: Session.current()})
    if not isinstance(team, Team):
        name = getattr(factory, "__name__", "The team's function")
        raise ConfigError(f"{name} must return a tertulia.Team, not {type(team).__name__}.")
    return team


class SharedAgents(ConfigError):
    """A team's function gave something that it had given before, and that remembers what it is told."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"{what} is built once and shared, so one user's words would reach another. "
            "Build every agent, GroupChat and list of messages inside the team's function."
        )


def claim_agents(team: Team) -> None:
    """Refuse a team with an agent or a group that an earlier team has had."""
    for agent in team.agents:
        parts = {f"The agent {agent.name}": agent}
        if agent.hosts_group:
            parts[f"The GroupChat of {agent.name}"] = agent.groupchat
        for what, part in parts.items():
            if _in_use.get(id(part)) is part:
                raise SharedAgents(what)
            _in_use[id(part)] = part


def check_apart(one: Team, other: Team) -> None:
    """Refuse a team's function that has given these two the same list of messages."""
    for agent, twin in zip(one.agents, other.agents, strict=False):
        if agent.hosts_group and twin.hosts_group and agent.groupchat.messages is twin.groupchat.messages:
            raise SharedAgents(f"The list of messages in {agent.name}'s group")
