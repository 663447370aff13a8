"""Telling one version of a team from another."""

import sys
from pathlib import Path

from tertulia import __version__
from tertulia.store.rows import digest
from tertulia.teams.loading import BUILT_IN


def team_version(spec: str, label: str | None = None) -> str:
    """A digest of the label, or else of the team's file and the modules that it has imported from its own folder."""
    if label or spec.lower() in BUILT_IN:
        return digest(label or [__version__, spec.lower()])[:12]
    file, _, function = spec.rpartition(":")
    folder = Path(file).expanduser().resolve().parent
    sources = set()
    for name, module in list(sys.modules.items()):
        path = Path(getattr(module, "__dict__", {}).get("__file__") or "")
        top = path.relative_to(folder).parts[0] if path.is_relative_to(folder) else ""
        if top.removesuffix(".py") in (name.partition(".")[0], Path(file).stem) and path.is_file():
            sources.add(path.read_bytes().replace(b"\r\n", b"\n").hex())
    return digest(__version__, function, sorted(sources))[:12]
