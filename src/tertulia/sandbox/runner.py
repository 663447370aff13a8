"""Running one block: the steps that the dict form and the executors share."""

import hashlib
import os
import re
import shutil
import sys
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from tertulia import events
from tertulia.errors import SandboxError

if sys.platform == "win32":
    raise SandboxError("Running generated code needs Linux or macOS. On Windows, run this program under WSL 2.")

from tertulia.sandbox import backends, environment, folders, index, view
from tertulia.sandbox.folders import Refused
from tertulia.sandbox.ownership import Ownership
from tertulia.sandbox.process import TIMEOUT, Job, watch
from tertulia.sandbox.proxy import Proxy
from tertulia.sandbox.settings import Docker, Settings, endpoint

_PROGRAMS = {"py": ["python"], "sh": ["bash", "sh"], "ps1": ["pwsh"], "js": ["node"]}
_OUTSIDE = "Filename is not in the workspace"


@dataclass
class Outcome:
    exit_code: int
    output: str
    file: Path | None = None
    timed_out: bool = False
    image: str | None = None


@dataclass
class Runner:
    """`settings` of None means the host. `classic_executor` keeps unnamed scripts and puts stderr before stdout."""

    work_dir: str | os.PathLike[str] | None
    timeout: float
    settings: Settings | None
    docker: Docker | None = None
    venv: Path | None = None
    classic_executor: bool = False

    def run(self, code: str | None, extension: str, filename: str | None = None, execute: bool = True) -> Outcome:
        """Save the code (None: the file is there already) and run it. Raises only when there is no sandbox."""
        work = folders.work_folder(self.work_dir)
        backend = backends.choose(self.docker) if execute and (self.settings or self.docker) else backends.HOST
        if self.docker and execute and backend != "docker":
            _announce_stand_in(backend, work)
        pip = index.configured()
        try:
            with ExitStack() as cleanup:
                work.mkdir(parents=True, exist_ok=True)
                paths = self._view(work, pip)
                cleanup.enter_context(Ownership(work).code_running())
                name = _checked(work, filename, paths, code is not None) if filename else self._name(code, extension)
                if code is not None:
                    folders.place(work, name, code)
                    if not filename and not self.classic_executor:
                        cleanup.callback(_remove, work / name)
                if not execute:
                    return Outcome(0, f"Code saved to {work / name}\n", work / name)
                job = self._job(work, extension, name, paths, pip, cleanup)
                status, output, stopped = watch(job, backends.start(backend, job), self.timeout)
        except Refused as reason:
            return Outcome(1, str(reason))
        except OSError as error:
            return Outcome(1, f"Could not prepare the run in {work}: {error}")
        if backend != backends.HOST:
            output += "".join(f"\nSandbox: {hint}" for hint in _hints(job, output, failed=status != 0))
        if stopped and stopped != TIMEOUT:
            output += f"\n{stopped}"
        return Outcome(1 if stopped else status, output, work / name, stopped == TIMEOUT, job.image)

    def _name(self, code: str | None, extension: str) -> str:
        # A script that is deleted afterwards needs a name that no concurrent run shares.
        seed = (code or "").encode(errors="replace") if self.classic_executor else os.urandom(16)
        return f"tmp_code_{hashlib.md5(seed, usedforsecurity=False).hexdigest()}.{extension}"

    def _view(self, work: Path, pip: index.Index) -> view.View:
        if not self.settings and not self.docker:
            return view.View({str(work): "write"})
        settings = self.settings or Settings()
        certificates = {os.environ[name] for name in environment.CA_VARIABLES if os.environ.get(name)}
        own_venv = [str(self.venv)] if self.venv and os.path.realpath(self.venv) not in environment.prefixes() else []
        return view.plan(work, settings.read, [*own_venv, *settings.write], needed=[*pip.paths, *certificates])

    def _job(
        self, work: Path, extension: str, name: str, paths: view.View, pip: index.Index, cleanup: ExitStack
    ) -> Job:
        venv = self.venv or environment.prepare(work)
        if not (programs := _PROGRAMS.get(extension)):
            raise Refused(f"A .{extension} file can be saved but not run.")
        found = (shutil.which(program, path=environment.SYSTEM_PATH) for program in programs)
        program = str(venv / "bin/python") if extension == "py" else next(filter(None, found), programs[-1])
        env = environment.variables(work, venv, self.settings.env if self.settings else None)
        temp = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="tertulia-", ignore_cleanup_errors=True))
        job = Job([program, f"./{name}"], work, os.path.realpath(temp), paths, env, self.settings, cleanup)
        job.docker, job.merge_output = self.docker, not self.classic_executor
        if self.settings:
            job.env = pip.variables | env
            if (network := self.settings.network) is not False:
                job.proxy = Proxy(pip.endpoints | set(map(endpoint, () if network is True else network)))
                cleanup.callback(job.proxy.close)
        return job


@lru_cache(maxsize=1024)
def _announce_stand_in(backend: str, work: Path) -> None:
    """Said once for each folder."""
    events.emit(events.Notice(f"Docker is not available, so code runs in the {backend} sandbox."))


def _checked(work: Path, filename: str, paths: view.View, writing: bool) -> str:
    """The name relative to the folder, if code is allowed a file there."""
    path = os.path.normpath(work / filename)
    if "\0" in path or path == str(work) or not view.within(path, str(work)):
        raise Refused(_OUTSIDE)
    name = Path(path).relative_to(work)
    if any((work / folder).is_symlink() for folder in name.parents):
        raise Refused(_OUTSIDE)
    if writing and (paths.access(path) != "write" or any(map(folders.SECRET.fullmatch, name.parts))):
        raise Refused(f"{name} is protected from generated code. Choose another file name.")
    return str(name)


def _remove(script: Path) -> None:
    with suppress(OSError):
        script.unlink()


def _hints(job: Job, output: str, failed: bool) -> list[str]:
    """Name the setting behind a failure that looks like a denial."""
    hints = []
    if job.proxy and (refused := list(dict.fromkeys(job.proxy.refused))):
        hints.append(f'only public addresses are reachable. The sandbox setting "network": {refused} allows these.')
    elif failed and re.search(r"(?i)unreachable|name resolution|resolve host|connection refused|gaierror", output):
        hints.append(
            'only HTTP(S) to public addresses works, through $https_proxy. The sandbox setting "network" lists others.'
            if job.proxy
            else 'there is no network: the sandbox setting "network" is False, or this is Docker, which has none.'
        )
    if failed and any(_denied(line, job) for line in output.splitlines()[-20:]):
        hints.append('code is confined to its work folder. The sandbox settings "read" and "write" open other paths.')
    return hints


def _denied(line: str, job: Job) -> bool:
    if "Permission denied" in line or "Read-only file system" in line:
        return True
    named = re.findall(r"(?<![\w.])(?:\.\.)?/[^\s'\":]+", line) if "No such file" in line else []
    return any(job.view.access(os.path.normpath(job.work / path)) == "hide" for path in named)
