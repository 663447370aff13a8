"""Writes src/autogen-stubs from the table in src/autogen.py, so that editors see every classic path.

Run it after changing that table. With --check it only says whether the stubs are out of date.
"""

import ast
from importlib import import_module
from types import ModuleType
from typing import TypeVar

from generated import ROOT, main

HEADER = "# Made by scripts/stubs.py from the table in autogen.py.\n"


def classic_paths() -> dict[str, list[str]]:
    """Each path under `autogen`, with the modules that hold its names."""
    tree = ast.parse((ROOT / "src/autogen.py").read_text(encoding="utf-8"))
    return ast.literal_eval(next(node for node in ast.walk(tree) if isinstance(node, ast.Dict)))


def public_names(module_name: str) -> list[str]:
    module = import_module(module_name)
    defined_here = [name for name, value in vars(module).items() if _home(value, module_name) == module_name]
    return [name for name in getattr(module, "__all__", defined_here) if not name.startswith("_")]


def _home(value: object, default: str) -> str | None:
    return None if isinstance(value, ModuleType | TypeVar) else getattr(value, "__module__", default)


def stub(path: str, table: dict[str, list[str]]) -> str:
    """Where two modules have one name, the first wins, as it does at run time."""
    lines, seen = [], set()
    for source in table[path]:
        names = set(public_names(source))
        if names.isdisjoint(seen) or all(_is_same(name, source, table[path]) for name in names & seen):
            lines.append(f"from {source} import *")
        else:
            lines += [f"from {source} import {name} as {name}" for name in sorted(names - seen)]
        seen |= names
    children = [child.rpartition(".")[2] for child in table if child and child.rpartition(".")[0] == path]
    lines += [f"from . import {child} as {child}" for child in sorted(children) if (path, child) != ("", "logger")]
    if path in ("", "version"):
        lines.append("__version__: str")
    if not path:
        lines += ["from logging import Logger as _Logger", "logger: _Logger"]
    return HEADER + "".join(f"{line}\n" for line in lines)


def _is_same(name: str, source: str, sources: list[str]) -> bool:
    first = next(module for module in map(import_module, sources) if hasattr(module, name))
    return getattr(first, name) is getattr(import_module(source), name)


def stubs() -> dict[str, str]:
    table = classic_paths()
    packages = {path.rpartition(".")[0] for path in table}
    files = {}
    for path in table:
        name = f"{path}.__init__" if path in packages else path
        files[name.lstrip(".").replace(".", "/") + ".pyi"] = stub(path, table)
    return files


if __name__ == "__main__":
    main(ROOT / "src/autogen-stubs", stubs())
