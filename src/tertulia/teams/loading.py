"""From a name on the command line to a function that builds a team."""

import sys
from collections.abc import Callable
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

from tertulia.errors import ConfigError
from tertulia.teams import builtin
from tertulia.teams.team import Team

Factory = Callable[[], Team]
BUILT_IN: dict[str, Factory] = {"coder": builtin.coder, "debate": builtin.debate}


def load_factory(spec: str) -> Factory:
    """`spec` is a built-in team's name, or `file.py:function`."""
    if spec.lower() in BUILT_IN:
        return BUILT_IN[spec.lower()]
    file, _, name = spec.rpartition(":")
    if not file.endswith(".py") or not name:
        raise ConfigError(f"There is no team {spec!r}. Give {', '.join(BUILT_IN)} or file.py:function.")
    path = Path(file).expanduser().resolve()
    if not path.is_file():
        raise ConfigError(f"There is no file {path}.")
    found = spec_from_file_location(path.stem if path.stem not in sys.modules else f"team_{path.stem}", path)
    assert found is not None and found.loader is not None
    module = sys.modules[found.name] = module_from_spec(found)
    sys.path.insert(0, str(path.parent))  # as for a script, its neighbours can be imported
    found.loader.exec_module(module)
    factory: Factory | None = getattr(module, name, None)
    if not callable(factory):
        raise ConfigError(f"{file} has no function {name}. Define one that takes no arguments and returns a Team.")
    return factory


def build(factory: Factory) -> Team:
    team = factory()
    if not isinstance(team, Team):
        name = getattr(factory, "__name__", "The team's function")
        raise ConfigError(f"{name} must return a tertulia.Team, not {type(team).__name__}.")
    return team
