"""A truthful, read-only git for code that works in the user's repository.

Code never sees the real `.git`: hooks run outside the sandbox, and the config and logs can hold tokens. It gets a
stand-in with the real objects and refs, a copy of the index and only those settings that change what git reports.
Our own git commands also run on the stand-in, so no setting of the repository can make them start a program.
"""

import os
import re
import shutil
import subprocess
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from os.path import basename, dirname, realpath
from pathlib import Path

from tertulia import secrets
from tertulia.sandbox import folders, state
from tertulia.sandbox.view import View, within

_MOST = 20
_SHARED = ("objects", "refs", "reftable")
_COPIED = ("packed-refs", "shallow", "info/exclude", "info/attributes")
_UNTRACKED = ("--others", "--directory", "--no-empty-directory", "--exclude-standard")
_KEPT_SETTINGS = re.compile(
    r"core\.(repositoryformatversion|filemode|symlinks|ignorecase|precomposeunicode|autocrlf|eol)"
    r"|extensions\.(objectformat|refstorage)"
)
_OUR_SETTINGS = (
    "[core]\ncheckStat = minimal\ntrustctime = false\n"  # A working copy's files have other inodes.
    "[diff]\nignoreSubmodules = all\n"
)
_SAMPLE = re.compile(
    r"(.*/)?[^/]*[._-](example|sample|template|dist)(\.\w+)?|(.*/)?(tests?|fixtures?|test_?data|spec)/.*|.*fixture.*"
)


class Repository:
    """One repository of the user's.

    Args:
        dot_git: Its `.git`, which is a folder or, in a linked worktree, a file.
        git_dir: The folder with its HEAD and index.
        common: The folder with its objects, refs and config.
    """

    def __init__(self, dot_git: str, git_dir: Path, common: Path) -> None:
        self.dot_git, self.root = dot_git, dirname(dot_git)
        self._git_dir, self._common = git_dir, common
        self._home = state.passing_folder(f"git/{state.key_of(dot_git, git_dir)}")
        self._lock = threading.RLock()
        self._stamps: dict[str, object] = {}
        self._settings: dict[str, str] = {}
        self._tracked: set[str] = set()
        self._differing: set[str] = set()

    def public_files(self, named_like_secrets: Iterable[str]) -> list[str]:
        """Committed, unchanged templates and test fixtures, such as `.env.example`. They hold no secret."""
        names = self._names(named_like_secrets)
        with self._lock:
            self._compare(names)
            committed = [name for name in names if name in self._tracked and name not in self._differing]
        return [f"{self.root}/{name}" for name in committed if _SAMPLE.fullmatch(name)]

    def files_run_by_git(self) -> list[str]:
        """Hooks and settings that the config points to, such as `.husky`."""
        with self._lock:
            hooks = self._settings.get("core.hookspath")
            included = [value for key, value in self._settings.items() if re.fullmatch(r"include(if\..*)?\.path", key)]
        paths = [self._common / os.path.expanduser(path) for path in included]
        if hooks:
            paths.append(Path(self.root, os.path.expanduser(hooks.removesuffix("/_"))))
        return [path for path in map(realpath, paths) if path != self.root]

    def show(self, view: View, can_mount: bool) -> None:
        """Put the stand-in in place of `.git`, or note why git will not work."""
        hidden = self._names(path for path, access in view.layers() if access == "hide")
        mounted = can_mount and self._git_dir == Path(self.dot_git)
        with self._lock:
            tracked, differing = self._compare(hidden)
            if leaked := next((name for name in hidden if name in tracked and self._holds_our_key(name)), None):
                view.notes[self.dot_git] = f"is hidden, since its history has {leaked}, which holds this program's keys"
                return
            stand_in = self._stand_in(mounted, sorted(tracked))
        view.notes |= {f"{self.root}/{name}": "is hidden, so git leaves its changes out" for name in sorted(differing)}
        shared = [self._common / name for name in _SHARED if (self._common / name).is_dir()]
        if mounted:
            view.replaced |= {self.dot_git: str(stand_in)} | {str(path): str(path) for path in shared}
        else:
            view.replaced[self.dot_git] = f"{stand_in}.link"
            view.rules |= dict.fromkeys([str(stand_in), *map(str, shared)], "read")
        if can_mount:
            view.rules |= dict.fromkeys(view.replaced, "read")

    def _names(self, paths: Iterable[str]) -> list[str]:
        names = {os.path.relpath(path, self.root) for path in paths if within(dirname(path), self.root)}
        return sorted(name for name in names if basename(name) != ".git")

    def _holds_our_key(self, name: str) -> bool:
        with suppress(OSError), folders.open_file(Path(self.root), name) as file:
            text = file.read(1 << 20).decode(errors="replace")
            return secrets.scrub(text) != text
        return False

    def _compare(self, names: list[str]) -> tuple[set[str], set[str]]:
        """Of the files at or under these names: which are tracked, and which `git status` would list."""
        stand_in = self._stand_in(mounted=False, hidden=[])
        question = f"compare {state.key_of(names)}"
        stamp = self._stamps[stand_in.name], [_stamp(Path(self.root, name)) for name in names]
        if self._stamps.get("compared") != (question, stamp):
            self._tracked = self._list(stand_in, names, "--cached")
            self._differing = self._list(stand_in, names, "--modified", *_UNTRACKED)
            self._stamps["compared"] = question, stamp
        return self._tracked, self._differing

    def _list(self, stand_in: Path, names: list[str], *options: str) -> set[str]:
        return set(self._git(stand_in, "ls-files", "-z", *options, "--", *names)) if names else set()

    def _stand_in(self, mounted: bool, hidden: list[str]) -> Path:
        """Brought up to date where it stands, since a running kernel may have it mounted."""
        folder = self._home / state.key_of(mounted, hidden)
        own = [self._git_dir / "HEAD", self._git_dir / "index", *self._git_dir.glob("sharedindex.*")]
        sources = {path.name: path for path in own} | {name: self._common / name for name in _COPIED}
        stamp = [_stamp(path) for path in (*sources.values(), self._common / "config")]
        if self._stamps.get(folder.name) == stamp:
            return folder
        self._make_frame(folder, mounted)
        for name, path in sources.items():
            _copy(path, folder, name)
        self._write_settings(folder)
        if hidden:  # Else git would report each as emptied.
            self._git(folder, "update-index", "--skip-worktree", "--", *hidden)
        self._stamps[folder.name] = stamp
        return folder

    def _make_frame(self, folder: Path, mounted: bool) -> None:
        folder.mkdir(exist_ok=True)
        folders.place(self._home, f"{folder.name}.link", f"gitdir: {folder}\n")
        for name in _SHARED:
            if (self._common / name).is_dir() and not os.path.lexists(folder / name):
                if mounted:
                    (folder / name).mkdir()
                else:
                    (folder / name).symlink_to(self._common / name)

    def _write_settings(self, folder: Path) -> None:
        self._settings = _settings("--global") | _settings("--file", str(self._common / "config"), "--no-includes")
        kept = [(*key.split("."), value) for key, value in self._settings.items() if _KEPT_SETTINGS.fullmatch(key)]
        lines = [f"[{section}]\n{key} = {value}\n" for section, key, value in kept if value.isalnum()]
        folders.place(folder, "config", "".join(lines) + _OUR_SETTINGS)
        usual = os.path.join(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git/ignore")
        ignored = b""
        for path in (_settings("--global").get("core.excludesfile", usual), folder / "info/exclude"):
            with suppress(OSError):
                ignored += Path(path).expanduser().read_bytes() + b"\n"
        # In a working copy a package tree is a link, which a rule for folders would miss.
        folders.place(folder, "info/exclude", ignored.decode(errors="replace") + "\n".join(self._ignored_packages()))

    def _ignored_packages(self) -> list[str]:
        with suppress(OSError), folders.open_file(Path(self.dot_git).parent, ".gitignore") as file:
            rules = file.read(1 << 20).decode(errors="replace").split()
            return [rule.rstrip("/") for rule in rules if rule.strip("/") in folders.PACKAGES]
        return []

    def _git(self, stand_in: Path, *arguments: str) -> list[str]:
        env = {"GIT_DIR": str(stand_in), "GIT_WORK_TREE": self.root, "GIT_LITERAL_PATHSPECS": "1"}
        env |= {"GIT_OBJECT_DIRECTORY": str(self._common / "objects"), "GIT_CONFIG_NOSYSTEM": "1"}
        return _run_git(arguments, env, self.root)


def among(paths: Iterable[str]) -> list[Repository]:
    """The repositories whose `.git` is one of these paths, outermost first."""
    dot_gits = sorted({path for path in paths if basename(path) == ".git"}, key=len)[:_MOST]
    if not dot_gits or not shutil.which("git"):
        return []
    located = [(path, _locate(Path(path))) for path in dot_gits]
    return [_repository(path, *where, os.getpid()) for path, where in located if where]


@lru_cache(maxsize=64)
def _repository(dot_git: str, git_dir: Path, common: Path, pid: int) -> Repository:
    return Repository(dot_git, git_dir, common)


def _locate(dot_git: Path) -> tuple[Path, Path] | None:
    """A link or a pointer that code planted must not open some other repository."""
    git_dir = common = dot_git
    try:
        if dot_git.is_file():
            with folders.open_file(dot_git.parent, dot_git.name) as file:
                pointer = os.fsdecode(file.read(4096)).removeprefix("gitdir:").strip()
            git_dir = (dot_git.parent / pointer).resolve()
            points_back = (git_dir / (git_dir / "gitdir").read_text().strip()).resolve() == dot_git
            if not points_back or git_dir.parent.name != "worktrees":
                return None
            common = git_dir.parent.parent
    except (OSError, ValueError):
        return None
    parts = [git_dir / "HEAD", common / "objects", common / "refs", common / "config"]
    is_plain = all(realpath(path) == str(path) for path in (*parts, common / "reftable"))
    return (git_dir, common) if is_plain and all(map(os.path.exists, parts)) else None


def _stamp(path: Path) -> tuple[int, int, int] | None:
    with suppress(OSError):
        info = path.lstat()
        return info.st_ino, info.st_size, info.st_ctime_ns
    return None


def _copy(source: Path, folder: Path, name: str) -> None:
    """With its time, by which git tells whether it can trust the index."""
    try:
        with folders.open_file(source.parent, source.name) as file:
            folders.place(folder, name, file)
            os.utime(folder / name, ns=(0, os.fstat(file.fileno()).st_mtime_ns))
    except OSError:
        folders.remove(folder, name)


def _settings(*source: str) -> dict[str, str]:
    env = {name: os.environ[name] for name in ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL") if name in os.environ}
    pairs = (item.partition("\n") for item in _run_git(["config", *source, "--list", "-z"], env, "/"))
    return {key: value for key, _, value in pairs}


def _run_git(arguments: Sequence[str], env: dict[str, str], cwd: str) -> list[str]:
    """The NUL-separated items that git prints; none if it fails."""
    with suppress(subprocess.SubprocessError):
        command = [shutil.which("git") or "git", *arguments]
        done = subprocess.run(command, env=env, cwd=cwd, capture_output=True, timeout=60, check=True)
        return os.fsdecode(done.stdout).split("\0")[:-1]
    return []
