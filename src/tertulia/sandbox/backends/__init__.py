"""Choosing a backend by starting it."""

import os
import sys
import tempfile
from contextlib import ExitStack
from functools import cache
from importlib import import_module
from pathlib import Path

from tertulia.errors import SandboxError
from tertulia.sandbox import environment, policy
from tertulia.sandbox.backends import docker
from tertulia.sandbox.process import Child, Job, launch
from tertulia.sandbox.settings import Docker, Settings
from tertulia.sandbox.watcher import watch

BACKENDS = ("bubblewrap", "landlock", "seatbelt", "docker")
HOST = "host"
_PLATFORMS = {"bubblewrap": "linux", "landlock": "linux", "seatbelt": "darwin"}


def start(backend: str, job: Job) -> Child:
    if backend == HOST:
        return launch(job)
    child: Child = import_module(f"tertulia.sandbox.backends.{backend}").start(job)
    return child


def choose(request: Docker | None) -> str:
    """The backend to use. It is never the host."""
    if request:
        if not (reason := _obstacle("docker")):
            return "docker"
        if request.images:
            raise SandboxError(
                f"The image {request.images[0]!r} needs Docker: {reason} "
                "Start Docker, or name no image to use another sandbox."
            )
    reasons = []
    for backend in _candidates():
        if not (obstacle := _obstacle(backend)):
            return backend
        reasons.append(f"\n- {backend}: {obstacle}")
    raise SandboxError(
        f"No sandbox starts here, so the code was not run.{''.join(reasons)}\n"
        'Install bubblewrap or Docker, or set "sandbox": False in code_execution_config to run code unconfined.'
    )


def describe() -> str:
    """Which backend would be used, on the first line, and then why those before it were not."""
    try:
        chosen = choose(None)
    except SandboxError as error:
        return str(error)
    network = "no network" if chosen == "docker" else "public internet, or only the package index beside your files"
    lines = [f"{chosen} ({network})" + (", named by TERTULIA_SANDBOX" if len(_candidates()) == 1 else "")]
    lines += [f"- not {name}: {_obstacle(name)}" for name in _candidates()[: _candidates().index(chosen)]]
    return "\n".join(lines)


def has_docker() -> bool:
    """Whether a Docker daemon answers."""
    return not _obstacle("docker")


def _candidates() -> tuple[str, ...]:
    named = os.environ.get("TERTULIA_SANDBOX", "").strip().lower()
    if named and named not in BACKENDS:
        raise SandboxError(f"TERTULIA_SANDBOX must be one of {', '.join(BACKENDS)}, not {named!r}.")
    return (named,) if named else BACKENDS


def _obstacle(backend: str) -> str | None:
    return _try(backend, os.environ.get("PATH"))


@cache
def _try(backend: str, search_path: str | None) -> str | None:
    """Why the backend does not start with the programs on this path, or None if it does."""
    if _PLATFORMS.get(backend, sys.platform) != sys.platform:
        return f"it needs {'Linux' if _PLATFORMS[backend] == 'linux' else 'macOS'}."
    try:
        if backend == "docker":
            docker.ask("version")
            return None
        with ExitStack() as cleanup:
            work, temp = (os.path.realpath(cleanup.enter_context(tempfile.TemporaryDirectory())) for _ in range(2))
            env = environment.variables(Path(work), Path(work), ())
            job = Job(["/bin/sh", "-c", ":"], Path(work), temp, policy.system_view(work), env, Settings(), cleanup)
            trial = watch(job, start(backend, job), 60)
            return f"a trial run failed: {trial.output.strip()}" if trial.exit_code else None
    except (SandboxError, OSError, ImportError) as error:
        return str(error)
