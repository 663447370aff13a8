"""A fresh container for each run. It has no network, because we cannot filter Docker's."""

import os
import shutil
import subprocess
from collections.abc import Iterator

from tertulia.errors import SandboxError
from tertulia.sandbox.environment import INSIDE
from tertulia.sandbox.folders import ENVIRONMENT
from tertulia.sandbox.process import Child, Job, launch
from tertulia.sandbox.settings import DEFAULT_IMAGE, Docker, Settings
from tertulia.sandbox.view import within

_VARIABLES = {
    "HOME": "/tmp",
    "PYTHONUNBUFFERED": "1",
    "PIP_USER": "1",
    "PYTHONUSERBASE": f"/workspace/{ENVIRONMENT}/docker",
    "PYTHONPATH": "/tertulia/site",
    "MPLBACKEND": "module://tertulia_plots",
    "TERTULIA_WORK_DIR": "/workspace",
}


def ask(*arguments: str, timeout: float = 20) -> None:
    """Run the Docker client; raise with its reason if that fails."""
    if not shutil.which("docker"):
        raise SandboxError("docker is not installed.")
    try:
        done = subprocess.run(["docker", *arguments], capture_output=True, text=True, timeout=timeout, check=False)
    except subprocess.TimeoutExpired:
        raise SandboxError(f"`docker {arguments[0]}` did not answer.") from None
    if done.returncode:
        raise SandboxError(done.stderr.strip().partition("\n")[0] or f"`docker {arguments[0]}` failed.")


def start(job: Job) -> Child:
    request, limits = job.docker or Docker(), job.settings or Settings()
    name = f"{request.name or 'tertulia'}-{os.urandom(4).hex()}"
    command = ["docker", "run", "--name", name, "--init", "--network=none", "--cap-drop=ALL", "--read-only"]
    command += ["--security-opt=no-new-privileges", f"--user={os.getuid()}:{os.getgid()}", "--tmpfs=/tmp:exec"]
    command += [f"--memory={limits.memory}m", f"--pids-limit={limits.processes}", "--workdir=/workspace"]
    command += _mounts(job, limits, request.bind_dir)
    command += [f"--env={key}={value}" for key, value in _VARIABLES.items()] + [f"--env={key}" for key in limits.env]
    program = os.path.basename(job.command[0])
    program = "sh" if program == "bash" else program  # Not every image has bash.
    job.image = _image(request.images or (DEFAULT_IMAGE,))
    job.command = [*command, "--", job.image, program, *job.command[1:]]
    job.env, job.proxy = dict(os.environ), None  # For the client; the container gets only what is named above.
    end = ["docker", *(["rm", "--force"] if request.remove else ["kill"]), name]
    job.cleanup.callback(subprocess.run, end, capture_output=True, check=False)
    return launch(job)


def _mounts(job: Job, limits: Settings, bind_dir: str | None) -> Iterator[str]:
    """The work folder, our helpers and what the user opened. The image supplies the system."""
    work = str(job.work)
    granted = [os.path.realpath(os.path.expanduser(path)) for path in (*limits.read, *limits.write)]
    for path, access in [*job.view.pinned_layers(), (str(INSIDE), "read")]:
        source = target = path
        if within(path, work):
            source, target = (bind_dir or work) + path[len(work) :], "/workspace" + path[len(work) :]
        elif path == str(INSIDE):
            target = "/tertulia"
        elif not any(within(path, folder) for folder in granted):
            continue
        fields = ["type=bind", f"source={os.devnull if access == 'hide' else source}"]
        fields = ["type=tmpfs"] if access == "hide" and os.path.isdir(path) else fields
        fields += [f"target={target}", *([] if access == "write" else ["readonly"])]
        yield from ("--mount", ",".join('"{}"'.format(text.replace('"', '""')) for text in fields))  # CSV


def _image(names: tuple[str, ...]) -> str:
    """The first of the images that is here or can be pulled."""
    for name in names:
        for action in (("image", "inspect"), ("pull",)):
            try:
                ask(*action, "--", name, timeout=900)
                return name
            except SandboxError as error:
                reason = error
    raise SandboxError(f"Docker has none of the images {list(names)}: {reason}")
