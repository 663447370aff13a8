"""Which paths a run may read or write, in terms that every backend can enforce."""

import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from os.path import dirname, realpath
from pathlib import Path
from types import ModuleType
from typing import Literal

from tertulia import secrets
from tertulia.sandbox import environment, folders
from tertulia.sandbox.folders import SECRET, Refused, walk

Access = Literal["read", "write", "hide"]

_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/sys/devices/system/cpu", "/var/cache/fontconfig"),
    *("/nix/store", "/System/Library", "/Library/Fonts", "/Library/Frameworks", "/Library/Developer", "/opt/homebrew"),
)
_PREFIX_PARTS = ("bin", "lib", "lib64", "include", "pyvenv.cfg")


@dataclass
class View:
    """Rules by real path. The deepest rule over a path decides, and a path under no rule is hidden."""

    rules: dict[str, Access] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)  # The symlinks by which granted paths were named.

    def access(self, path: str) -> Access:
        return next((self.rules[above] for above in lineage(path) if above in self.rules), "hide")

    def around(self, path: str) -> Access:
        return self.access(dirname(path))

    def layers(self) -> list[tuple[str, Access]]:
        """The rules that change something, outermost first."""
        return [(path, access) for path, access in sorted(self.rules.items()) if access != self.around(path)]

    def pinned_layers(self) -> list[tuple[str, Access]]:
        """The layers, and each writable folder above one: renamed, it would carry a secret out of sight."""
        layers = dict(self.layers())
        for path in list(layers):
            for above in lineage(dirname(path)):
                if self.access(above) == "write":
                    layers[above] = "write"
        return sorted(layers.items())

    def grant(self, path: str, access: Access) -> str | None:
        """Add a rule, unless the path is absent or is named through a link that code could have planted."""
        path = os.path.abspath(os.path.expanduser(path))
        if not os.path.exists(path):
            return None
        if (real := realpath(path)) != path:
            links = _links(path)
            if any(self.around(link) == "write" for link in links):
                return None
            self.links |= links
        self.rules[real] = access
        return real

    def hide(self, paths: Iterable[str]) -> None:
        for path in paths:
            if path not in self.rules:
                self.restrict(path, "hide")

    def restrict(self, path: str, access: Access) -> None:
        try:
            os.stat(path)
        except PermissionError:  # Code may have locked a folder above, to unlock it once it is past this check.
            if self.around(path) == "write":
                self.restrict(dirname(path), "hide")
        except OSError:
            return
        else:
            self.rules[path] = access


def lineage(path: str) -> Iterator[str]:
    """The path and each folder above it."""
    yield path
    while path != dirname(path):
        path = dirname(path)
        yield path


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def plan(work: Path, read: Iterable[str] = (), write: Iterable[str] = (), needed: Iterable[str] = ()) -> View:
    """What code in `work` sees, given the paths that the user opened and those `needed` by pip and TLS."""
    home, program = realpath(os.path.expanduser("~")), _program()
    system = _system()
    if within(home, str(work)) or any(within(path, str(work)) for path in _SYSTEM):
        raise Refused(f"work_dir is {work}, which would expose the home folder or the system. Use a folder of its own.")
    view = View(dict(system.rules), dict(system.links))

    # The user's own folders stay private even under a system folder (/usr/src/app) or on the import path.
    own = {home, os.getcwd(), *([dirname(program)] if program else [])}
    own = {path for path in own if not _is_library(path)}
    opened = []
    for root in environment.prefixes():
        if any(within(path, root) for path in own) and not any(within(root, top) for top in _SYSTEM):
            for part in _PREFIX_PARTS:
                view.grant(f"{root}/{part}", "read")
        else:
            view.grant(root, "read")
    for root in environment.site_folders():
        view.grant(root, "read")
    for root in environment.source_folders():
        if not any(within(path, realpath(root)) for path in own):
            opened.append(view.grant(root, "read"))
    view.hide(own)
    view.rules[str(work)] = "write"
    for path in needed:
        if view.access(real := realpath(path)) != "write" and not any(within(folder, real) for folder in own):
            view.grant(path, "read")
    writable = [str(work), *filter(None, [view.grant(path, "write") for path in write])]
    opened += [view.grant(path, "read") for path in read]

    found = [path for folder in filter(os.path.isdir, writable) for path, _, private in walk(Path(folder)) if private]
    for folder in filter(None, opened):
        with suppress(OSError):
            found += [f"{folder}/{name}" for name in os.listdir(folder) if SECRET.fullmatch(name)]
    for path in found:
        if not os.path.islink(path):
            view.hide([path])
        elif os.path.isfile(target := realpath(path)):
            if view.access(target) == "write":
                secrets.hide(target)  # For good, since code can delete the link that marks it.
            view.hide([target])
    view.hide(realpath(path) + ending for path in secrets.hidden_paths() for ending in ("", "-wal", "-shm", "-journal"))
    if folders.forced.get():
        view.hide([str(work.parent)])

    for path in _loaded_from(writable, program):
        if view.access(path) == "write":
            view.restrict(path, "read")
    return view


def _links(path: str) -> dict[str, str]:
    """Every symlink crossed on the way to a path that exists, and where each leads."""
    found = {}
    for step in filter(os.path.islink, lineage(path)):
        folder = realpath(dirname(step))
        found[os.path.join(folder, os.path.basename(step))] = realpath(step)
        found |= _links(os.path.join(folder, os.readlink(step)))
    return found


def _program() -> str | None:
    path = getattr(sys.modules.get("__main__"), "__file__", None)
    return realpath(path) if path and os.path.isfile(path) else None


def _is_library(folder: str) -> bool:
    """Whether a folder is part of the system or of Python, as the folder of an installed command is."""
    roots = ("/usr", "/usr/local", *environment.prefixes())
    return folder in ("/", "/usr/share", "/usr/local", *_SYSTEM) or any(
        within(folder, f"{root}/{part}") for root in roots for part in _PREFIX_PARTS
    )


def _loaded_from(writable: list[str], program: str | None) -> Iterator[str]:
    """The running program's own files under these folders, with the compiled copies that Python would prefer."""
    inside = tuple(f"{folder}/" for folder in writable)
    # Asking a module for an attribute can set off a lazy import, so look in its namespace.
    modules = [module for module in sys.modules.copy().values() if issubclass(type(module), ModuleType)]
    spaces = (object.__getattribute__(module, "__dict__") for module in modules)
    for path in (program, *(space.get("__file__") for space in spaces)):
        if isinstance(path, str) and path.startswith(inside):
            yield from map(realpath, (path, f"{dirname(path)}/__pycache__"))


@cache
def _system() -> View:
    view = View()
    for path in (*_SYSTEM, str(environment.INSIDE)):
        view.grant(path, "read")
    view.hide(_private_settings(realpath("/etc")))
    return view


def _private_settings(folder: str) -> Iterator[str]:
    """What we can read in /etc but others cannot (as root, the password file), and files that often hold tokens."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_symlink():
                continue
            public = entry.stat().st_mode & stat.S_IROTH and entry.name not in ("pip.conf", "environment", ".env")
            if not public and os.access(entry, os.R_OK) and entry.stat().st_size:
                yield entry.path
            elif entry.is_dir():
                yield from _private_settings(entry.path)
