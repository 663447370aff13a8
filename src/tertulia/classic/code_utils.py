"""Classic AutoGen's helpers for finding and running code."""

import os
import shutil
import sys
import venv
from types import SimpleNamespace
from typing import Any, NoReturn

from tertulia.messages import content_str
from tertulia.sandbox.blocks import CODE_BLOCK_PATTERN, UNKNOWN, extract_code, infer_lang
from tertulia.sandbox.folders import DEFAULT_WORK_DIR
from tertulia.sandbox.scripts import DEFAULT_TIMEOUT, TIMEOUT_MSG, execute_code
from tertulia.sandbox.settings import parse_docker

__all__ = [
    "CODE_BLOCK_PATTERN",
    "DEFAULT_TIMEOUT",
    "PATH_SEPARATOR",
    "PYTHON_VARIANTS",
    "TIMEOUT_MSG",
    "UNKNOWN",
    "WIN32",
    "WORKING_DIR",
    "check_can_use_docker_or_throw",
    "content_str",
    "create_virtual_env",
    "decide_use_docker",
    "execute_code",
    "extract_code",
    "get_powershell_command",
    "in_docker_container",
    "infer_lang",
    "is_docker_running",
    "timeout_handler",
]

PATH_SEPARATOR = os.sep
"""What parts the folders of a path on this system."""
PYTHON_VARIANTS = ["python", "Python", "py"]
"""The tags that classic programs take for Python."""
WIN32 = sys.platform == "win32"
"""Whether this is Windows."""
WORKING_DIR = DEFAULT_WORK_DIR
"""The folder that code runs in when none is named."""


def create_virtual_env(dir_path: str | os.PathLike[str], **env_args: Any) -> SimpleNamespace:
    """Make a virtual environment for an executor's `virtual_env_context`.

    Args:
        dir_path: Its folder.
        **env_args: Arguments of `venv.EnvBuilder`. It gets pip unless `with_pip` is False.
    """
    builder = venv.EnvBuilder(**{"with_pip": True, "symlinks": True, **env_args})
    builder.create(dir_path)
    builder.clear = False
    return builder.ensure_directories(os.path.abspath(dir_path))


def is_docker_running() -> bool:
    """Whether a Docker daemon answers."""
    from tertulia.sandbox import backends

    return backends.has_docker()


def in_docker_container() -> bool:
    """Whether this program itself runs in a Docker container."""
    return os.path.exists("/.dockerenv")


def decide_use_docker(use_docker: bool | str | list[str] | None) -> bool | str | list[str]:
    """The setting that is in force.

    Args:
        use_docker: A config's setting. For None, `AUTOGEN_USE_DOCKER` decides, and the default is False.
    """
    return parse_docker(None) is not None if use_docker is None else use_docker


def check_can_use_docker_or_throw(use_docker: bool | str | list[str] | None) -> None:
    """Raise `SandboxError`, which is a RuntimeError, if this setting asks for Docker and code could not run with it.

    Args:
        use_docker: A config's setting. True passes without a daemon if another sandbox can stand in.
    """
    from tertulia.sandbox import backends

    if request := parse_docker(use_docker):
        backends.choose(request)


def get_powershell_command() -> str:
    """The name of the installed PowerShell. Raises FileNotFoundError if there is none."""
    for name in ("powershell", "pwsh"):
        if shutil.which(name):
            return name
    raise FileNotFoundError("PowerShell is not installed: neither powershell nor pwsh is on PATH.")


def timeout_handler(signum: int, frame: object) -> NoReturn:
    """A handler for `signal.SIGALRM` that raises TimeoutError.

    Args:
        signum: The signal's number.
        frame: The interrupted frame.
    """
    raise TimeoutError("The time limit has passed.")
