"""From a user's settings and the state of the work folder to a job that a backend can start."""

import os
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from tertulia.sandbox import backends, bytecode, environment, folders, index, policy
from tertulia.sandbox.limits import FolderCap
from tertulia.sandbox.ownership import Ownership
from tertulia.sandbox.process import Job
from tertulia.sandbox.proxy import Proxy
from tertulia.sandbox.settings import Docker, Settings, endpoint
from tertulia.sandbox.view import View, within
from tertulia.sandbox.working_copy import WorkingCopy, working_copy


class Confinement:
    """The rules for one block, worked out anew each time, since the folder changes.

    Args:
        backend: The backend that will enforce them.
        ownership: The work folder's record, after a look.
        settings: The "sandbox" setting, or None for the host.
        docker: The request for Docker, if any.
        venv: The user's own virtual environment for code, if any.

    Attributes:
        view: The file rules.
        copy: The folder that code works in instead, where the backend needs one.
        private_file: The file of the user's that closes the open network, if one does.
        cap: The limit on the folder's size, once `prepare` has found one.
    """

    def __init__(
        self, backend: str, ownership: Ownership, settings: Settings | None, docker: Docker | None, venv: Path | None
    ) -> None:
        self.backend, self.work, self.settings = backend, ownership.work, settings
        self._docker, self._own_venv, self._pip = docker, venv, index.configured()
        self.view = View({str(self.work): "write"})
        self.copy: WorkingCopy | None = None
        self.private_file: str | None = None
        self.cap: FolderCap | None = None
        if settings or docker:
            self._plan(ownership, settings or Settings())

    def prepare(self) -> None:
        """Make what a run needs in the folder, and note the folder's size."""
        self.venv = self._own_venv or environment.prepare(self.work)
        needs_copy = self.backend == "landlock" or (self.backend == "seatbelt" and self.view.replaced)
        if needs_copy and self.view.restricted_in(str(self.work)):
            folders.place(self.work, f"{folders.ENVIRONMENT}/.gitignore", "*\n")
            self.copy = working_copy(self.work, self.view)
        if (forced := folders.forced.get()) and forced.max_bytes is not None:
            self.cap = FolderCap(self.work, forced.max_bytes)

    def job(self, command: list[str], cleanup: ExitStack) -> Job:
        """A job under these rules. What it holds is released by `cleanup`."""
        folder, view = (self.copy.path, self.copy.view(self.view)) if self.copy else (self.work, self.view.copy())
        temp = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="tertulia-", ignore_cleanup_errors=True))
        job = Job(command, folder, os.path.realpath(temp), view, self._variables(folder), self.settings, cleanup)
        job.docker, job.cap = self._docker, self.cap
        if self.settings and (network := self.settings.network) is not False:
            listed = {endpoint(address) for address in network} if isinstance(network, tuple) else set()
            job.proxy = Proxy(self._pip.endpoints | listed, self._pip.uses_default, self.private_file)
            cleanup.callback(job.proxy.close)
        return job

    def fingerprint(self) -> object:
        """Equal for two blocks if a process that was confined for one may run the other."""
        layers = self.view.layers()
        # A mount covers a file and not its name, so one that an editor has replaced is no longer covered.
        covered = [path for path, access in layers if access != "read" or self.view.around(path) == "write"]
        inodes = [os.lstat(path).st_ino for path in covered]
        return self.backend, self.settings, self.venv, self.copy, layers, inodes, dict(self.view.replaced)

    def _plan(self, ownership: Ownership, settings: Settings) -> None:
        certificates = {os.environ[name] for name in environment.CA_VARIABLES if os.environ.get(name)}
        needed = [*self._pip.paths, *certificates, str(bytecode.cache_folder())]
        write = list(settings.write)
        if self._own_venv and os.path.realpath(self._own_venv) not in environment.prefixes():
            write.append(str(self._own_venv))
        self.view, repositories = policy.plan(ownership, settings.read, write, needed)
        for repository in repositories:
            if self.backend == "bubblewrap":
                repository.show(self.view, can_mount=True)
            elif self.backend in ("landlock", "seatbelt") and within(repository.root, str(self.work)):
                repository.show(self.view, can_mount=False)
            else:
                self.view.notes[repository.dot_git] = f"is hidden: {self.backend} cannot mask its config there"
        if self.backend != backends.HOST:
            private_file = policy.private_file(ownership, self.view, settings)
            self.private_file = None if settings.network is True else private_file

    def _variables(self, folder: Path) -> dict[str, str]:
        env = environment.variables(folder, self.venv, self.settings.env if self.settings else None)
        if not self._own_venv:  # Compiled files would litter the folder, and outlive an edit made in the same second.
            env["PYTHONDONTWRITEBYTECODE"] = "1"
        if self.cap:
            env["TERTULIA_LARGEST_FILE"] = str(self.cap.max_bytes)
        if self.copy:  # A package that is installed from the work folder is imported from the copy.
            sources = [Path(path) for path in environment.source_folders() if path in sys.path]
            sources = [path for path in sources if path.is_relative_to(self.work)]
            env["PYTHONPATH"] += "".join(f":{folder / path.relative_to(self.work)}" for path in sources)
        if self.settings:
            env = self._pip.variables | env | {"TERTULIA_BYTECODE": str(bytecode.cache_folder())}
        return env
