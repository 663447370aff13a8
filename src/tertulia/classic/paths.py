"""Serves the table in `autogen.py`. Each classic path is a view of our modules, loaded when a name is asked for."""

import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_SEE = 'The manual\'s page "Coming from AutoGen" lists what is left out, and what to use.'
_OTHER_APIS = {
    "beta": "It is AG2's rewrite, which is another API. Tertulia runs the classic one.",
    "realtime": "AG2's realtime agents are left out.",
    "realtime_agent": "AG2's realtime agents are left out.",
    "experimental": "AG2's experimental agents and tools are left out.",
    "agents": "AG2's experimental agents and tools are left out.",
}
_NOT_STARRED = ("Conversation", "TurnAnswer")  # they would load the store
_ALSO_STARRED = ("Completion", "ChatCompletion", "agentchat", "oai", "runtime_logging")  # not `io`: it hides Python's


def _lacking(path: str) -> str:
    reasons = [_OTHER_APIS[part] for part in path.split(".") if part in _OTHER_APIS]
    return " ".join([f"Tertulia does not have {path}.", *reasons[:1], _SEE])


class _Tools(ModuleType):
    """`autogen.tools.tool` is both a decorator and a module. Importing the module must not take the name."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "tool" or not isinstance(value, ModuleType):
            super().__setattr__(name, value)


class _Paths:
    """A finder and a loader, without their base classes: `importlib.abc` is slow to import."""

    def __init__(self, root: str, table: Mapping[str, Sequence[str]]) -> None:
        self._root = root
        self._table = {f"{root}.{path}".rstrip("."): sources for path, sources in table.items()}

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not fullname.startswith(f"{self._root}."):
            return None
        if self._listed(fullname) not in self._table:
            # `from autogen import X` ends up here too. With no `name`, Python lets this message through.
            raise ModuleNotFoundError(_lacking(fullname))
        return ModuleSpec(fullname, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return _Tools(spec.name) if spec.name == f"{self._root}.tools" else None

    def exec_module(self, module: ModuleType) -> None:
        path = self._listed(module.__name__)

        def find(name: str) -> Any:
            if name == "__all__":
                return self._names(path)
            if f"{path}.{name}" in self._table:
                return import_module(f"{path}.{name}")
            if not name.startswith("__") or name == "__version__":
                for source in map(import_module, self._table[path]):
                    if hasattr(source, name):
                        return vars(module).setdefault(name, getattr(source, name))
            raise AttributeError(_lacking(f"{path}.{name}"))

        vars(module).update(__getattr__=find, __dir__=lambda: self._names(path), __path__=[])

    def _listed(self, path: str) -> str:
        return f"{self._root}.tools" if path == f"{self._root}.tools.tool" else path

    def _names(self, path: str) -> list[str]:
        sources = [import_module(source) for source in self._table[path][:1]]
        names = [name for source in sources for name in getattr(source, "__all__", vars(source))]
        names = [name for name in names if name[0] != "_" and name not in _NOT_STARRED]
        public = [name for name in names if not isinstance(getattr(sources[0], name), ModuleType)]
        return [*public, *_ALSO_STARRED] if path == self._root else public


def install(root: str, table: Mapping[str, Sequence[str]]) -> None:
    paths = _Paths(root, table)
    sys.meta_path.insert(0, paths)
    paths.exec_module(sys.modules[root])
