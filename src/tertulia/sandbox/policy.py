"""The file policy: what code may read and write, and whether any of that is private."""

import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from os.path import basename, dirname, realpath
from pathlib import Path
from types import ModuleType

from tertulia import secrets
from tertulia.sandbox import environment, folders, repositories
from tertulia.sandbox.folders import SECRET, RunRefused
from tertulia.sandbox.ownership import Ownership
from tertulia.sandbox.settings import Settings
from tertulia.sandbox.view import View, within
from tertulia.session import Session

_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/sys/devices/system/cpu", "/var/cache/fontconfig"),
    *("/nix/store", "/System/Library", "/Library/Fonts", "/Library/Frameworks", "/Library/Developer", "/opt/homebrew"),
)
_PREFIX_PARTS = ("bin", "lib", "lib64", "include", "pyvenv.cfg")
_SAYS_NOTHING = (".gitkeep", ".DS_Store")


def plan(
    ownership: Ownership, read: Iterable[str] = (), write: Iterable[str] = (), needed: Iterable[str] = ()
) -> tuple[View, list[repositories.Repository]]:
    """What code in a work folder sees, and the user's repositories there, whose `.git` is still hidden.

    Args:
        ownership: The work folder's record, after a look.
        read: Further paths that the user opened for reading.
        write: Those that the user opened for writing.
        needed: What pip, TLS and Python's compiled files need to read.
    """
    work, personal = str(ownership.work), _personal_folders()
    view = _system().copy()
    sources = _grant_python(view, personal, work)
    view.hide(personal)
    view.rules[work] = "write"
    _grant_needed(view, needed, personal)
    writable = _grant_each(view, write, writing=True)
    readable = _grant_each(view, read, writing=False)

    found = [*_secrets_of_the_user(ownership), *_secrets_anywhere_in(writable), *_secrets_atop(readable)]
    users_repositories = repositories.among([*found, *readable])
    harmless = {path for repository in users_repositories for path in repository.public_files(found)}
    ownership.samples = {os.path.relpath(path, work) for path in harmless}
    _hide_secrets(view, [path for path in (*found, *_secrets_atop(sources)) if path not in harmless])
    _hide_what_the_program_holds(view, work)

    view.protect(_running_program([work, *writable]))
    conversation = Session.current().id
    originals = [name for name, owner in ownership.originals.items() if owner in ("", conversation)]
    view.protect([os.path.join(work, name) for name in originals])
    for repository in users_repositories:
        view.restrict(repository.dot_git, "hide")  # Even if `read` lists it: its config may hold tokens.
        view.protect(repository.files_run_by_git())
        view.protect([os.path.join(work, folders.ENVIRONMENT, "replaced")])  # or `git clean` would take the backups
    return view, users_repositories


def system_view(work: str) -> View:
    """Enough to start a command in an empty folder."""
    view = _system().copy()
    view.rules[work] = "write"
    _grant_python(view, _personal_folders(), work)
    return view


def private_file(ownership: Ownership, view: View, settings: Settings) -> str | None:
    """A file of the user's that code in this folder can read, or once could. It closes the open network."""
    if not ownership.private:
        own = (name for name in sorted(ownership.users) if basename(name) not in _SAYS_NOTHING)
        shown = (name for name in own if view.access(f"{ownership.work}/{name}") != "hide")
        opened = (path for path in (*settings.read, *settings.write) if _holds_anything(os.path.expanduser(path)))
        if name := next(shown, None) or next(opened, None):
            ownership.mark_private(name)
    return ownership.private


def check_work_folder(work: Path) -> None:
    """Refuse a folder that no rules could make safe."""
    if any(within(path, str(work)) for path in (realpath(os.path.expanduser("~")), *_SYSTEM)):
        raise RunRefused(
            f"work_dir is {work}, which would expose the home folder or the system. Use a folder of its own."
        )


def _holds_anything(path: str) -> bool:
    with suppress(OSError):
        return bool(os.listdir(path))
    return os.path.exists(path)


def _personal_folders() -> set[str]:
    """These stay private even under a system folder (/usr/src/app) or on the import path."""
    found = {realpath(os.path.expanduser("~")), os.getcwd()}
    if program := _program():
        found.add(dirname(program))
    return {folder for folder in found if not _is_library(folder)}


def _grant_python(view: View, personal: set[str], work: str) -> list[str]:
    """Open the interpreter and its packages. Gives the source folders among them, such as editable installs."""

    def holds_personal(root: str) -> bool:
        return any(within(folder, root) for folder in personal)

    for root in environment.prefixes():
        if holds_personal(root) and not any(within(root, top) for top in _SYSTEM):
            _grant_each(view, [f"{root}/{part}" for part in _PREFIX_PARTS], writing=False)
        else:
            view.grant(root, "read")
    _grant_each(view, environment.site_folders(), writing=False)
    sources = [root for root in environment.source_folders() if not holds_personal(realpath(root))]
    return _grant_each(view, [root for root in sources if not _is_under_repair(root, work)], writing=False)


def _is_under_repair(source_folder: str, work: str) -> bool:
    """A project in the work folder may be installed from there. It stays writable unless this program runs on it."""
    return within(realpath(source_folder), work) and not any(_running_program([source_folder]))


def _grant_needed(view: View, needed: Iterable[str], personal: set[str]) -> None:
    for path in needed:
        real = realpath(path)
        if view.access(real) != "write" and not any(within(folder, real) for folder in personal):
            view.grant(path, "read")


def _grant_each(view: View, paths: Iterable[str], writing: bool) -> list[str]:
    """Gives the real path of each that could be granted."""
    granted = [view.grant(path, "write" if writing else "read") for path in paths]
    return [path for path in granted if path]


def _secrets_of_the_user(ownership: Ownership) -> Iterator[str]:
    """What code made itself needs no hiding, whatever it is called."""
    for name in ownership.users:
        parts = name.split("/")
        for depth, part in enumerate(parts, 1):
            if SECRET.fullmatch(part):
                yield os.path.join(ownership.work, *parts[:depth])
                break
    yield from (f"{ownership.work}/{name}" for name in ownership.locked)


def _secrets_anywhere_in(paths: list[str]) -> Iterator[str]:
    for folder in filter(os.path.isdir, paths):
        yield from (path for path, _, private in folders.walk(Path(folder)) if private)


def _secrets_atop(paths: list[str]) -> Iterator[str]:
    for folder in paths:
        with suppress(OSError):
            yield from [f"{folder}/{name}" for name in os.listdir(folder) if SECRET.fullmatch(name)]


def _hide_secrets(view: View, paths: list[str]) -> None:
    for path in paths:
        if not os.path.islink(path):
            view.hide([path])
        elif os.path.isfile(target := realpath(path)):
            if view.access(target) == "write":
                secrets.hide(target)  # For good, since code can delete the link that marks it.
            view.hide([target])


def _hide_what_the_program_holds(view: View, work: str) -> None:
    """Its config files, stores and caches, and the folders of its other conversations."""
    for path in map(str, secrets.hidden_paths()):
        if view.access(path) != "hide":
            view.hide(path + ending for ending in ("", "-wal", "-shm", "-journal"))
    if folders.forced.get():
        view.hide([dirname(work)])


def _running_program(writable: list[str]) -> Iterator[str]:
    """The program's own files under these folders, with the compiled copies that Python would prefer."""
    inside = tuple(f"{folder}/" for folder in writable)
    for path in (_program(), *_imported_files(tuple(sys.modules.copy()))):
        if path and path.startswith(inside):
            yield from map(realpath, (path, f"{dirname(path)}/__pycache__"))


@lru_cache(maxsize=1)
def _imported_files(names: tuple[str, ...]) -> list[str]:
    modules = [module for module in map(sys.modules.get, names) if issubclass(type(module), ModuleType)]
    # Asking a module for an attribute can set off a lazy import, so look in its namespace.
    paths = (object.__getattribute__(module, "__dict__").get("__file__") for module in modules)
    return [path for path in paths if isinstance(path, str)]


def _program() -> str | None:
    path = getattr(sys.modules.get("__main__"), "__file__", None)
    return realpath(path) if path and os.path.isfile(path) else None


def _is_library(folder: str) -> bool:
    """Whether a folder is part of the system or of Python, as the folder of an installed command is."""
    roots = ("/usr", "/usr/local", *environment.prefixes())
    return folder in ("/", "/usr/share", "/usr/local", *_SYSTEM) or any(
        within(folder, f"{root}/{part}") for root in roots for part in _PREFIX_PARTS
    )


@cache
def _system() -> View:
    view = View()
    _grant_each(view, (*_SYSTEM, str(environment.INSIDE)), writing=False)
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
