"""Checks that each public name of an installed peer can be imported here, or is in "Coming from AutoGen".

    python benchmarks/differential/names.py PYTHON [PYTHON ...]

The page covers a name by giving it, its absent module, or `module.*` for a module that is there in part.
"""

import importlib
import json
import re
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).resolve().parents[2] / "docs/coming-from-autogen.md"
OTHER_APIS = {"beta", "realtime", "experimental"}


def public_names() -> dict[str, list[str]]:
    """Of this interpreter's `autogen`, by module. One that needs a package which is not installed has none."""
    root, found = Path(importlib.import_module("autogen").__file__).parent, {}
    for file in sorted(root.rglob("*.py")):
        parts = [part for part in file.relative_to(root).with_suffix("").parts if part != "__init__"]
        if not any(part.startswith("_") for part in parts):
            found[".".join(parts)] = [] if OTHER_APIS.intersection(parts) else names_in(".".join(["autogen", *parts]))
    return found


def names_in(path: str) -> list[str]:
    try:
        module = importlib.import_module(path)
    except Exception:
        return []
    defined = [name for name, value in vars(module).items() if getattr(value, "__module__", None) == path]
    return [name for name in getattr(module, "__all__", defined) if not name.startswith("_") and len(name) > 1]


def unlisted(theirs: dict[str, list[str]], listed: set[str]) -> list[str]:
    problems = []
    for path, names in theirs.items():
        parts = path.split(".")
        spans = {".".join(parts[start:end]) for end in range(1, len(parts) + 1) for start in range(end)}
        try:
            module = importlib.import_module(f"autogen.{path}".rstrip("."))
        except ImportError:
            absent = {span for span in spans if not any(is_ours(start + span) for start in ("", "agentchat."))}
            if not (absent & listed or {f"{span}.*" for span in spans} & listed):
                problems.append(path)
            continue
        if not {f"{span}.*" for span in spans} & listed:
            problems += [f"{path}.{name}" for name in names if not hasattr(module, name) and name not in listed]
    return problems


def is_ours(path: str) -> bool:
    try:
        return bool(importlib.import_module(f"autogen.{path}"))
    except ImportError:
        return False


def main() -> None:
    listed = set(re.findall(r"`([\w.*]+)`", PAGE.read_text(encoding="utf-8").partition("## Left out")[2]))
    problems: set[str] = set()
    for python in sys.argv[1:]:
        command = [python, "-B", "-W", "ignore", __file__, "--list"]
        theirs = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL).splitlines()[-1])
        print(f"{python}: {len(theirs)} modules, {sum(map(len, theirs.values()))} names")
        problems.update(unlisted(theirs, listed))
    print("\n".join(sorted(problems)) or "Each is here, or on the page.")
    sys.exit(bool(problems))


if __name__ == "__main__":
    if sys.argv[1:] == ["--list"]:
        print(json.dumps(public_names()))
    else:
        main()
