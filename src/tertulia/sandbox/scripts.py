"""The dict form of code execution."""

import os
from typing import Any

from tertulia.sandbox.blocks import EXTENSIONS
from tertulia.sandbox.settings import check_timeout, check_work_dir, parse_docker, parse_sandbox

DEFAULT_TIMEOUT = 600
"""Seconds for each block."""
TIMEOUT_MSG = "Timeout"
"""The last line of the output of a block that ran out of time."""
_KEYS = ("work_dir", "timeout", "use_docker", "sandbox", "keep_variables", "last_n_messages")


def check_config(config: dict[str, Any]) -> None:
    """Raise ValueError for a dict-form code_execution_config that could not run. Nothing is started or made."""
    for key in config:
        if key not in _KEYS:
            raise ValueError(f"code_execution_config has no setting {key!r}. It takes executor, {', '.join(_KEYS)}.")
    check_work_dir(config.get("work_dir"))
    if config.get("timeout") is not None:
        check_timeout(config["timeout"])
    if not isinstance(keep_variables := config.get("keep_variables", False), bool):
        raise ValueError(f"keep_variables must be True or False, not {keep_variables!r}.")
    parse_docker(config.get("use_docker"))
    parse_sandbox(config.get("sandbox"))


def execute_code(
    code: str | None = None,
    timeout: float | None = None,
    filename: str | None = None,
    work_dir: str | os.PathLike[str] | None = None,
    use_docker: bool | str | list[str] | None = None,
    lang: str = "python",
    sandbox: dict[str, Any] | bool | None = None,
    keep_variables: bool = False,
) -> tuple[int, str, str | None]:
    """Run one block in the sandbox.

    Args:
        code: The code. With None, the file `filename` is run as it is.
        timeout: Seconds before it is stopped; 600 by default.
        filename: Where in `work_dir` to save it.
        work_dir: The folder that it may write to; ./coding by default.
        use_docker: True to prefer Docker, or the name of an image, or a list of names.
        lang: Python or a shell. Code in any other language is only saved, and needs a `filename`.
        sandbox: The sandbox's settings, or False to run on the host.
        keep_variables: Run Python as a cell of a lasting IPython.

    Returns:
        The exit code, the output and the Docker image, if one was used.
    """
    from tertulia.sandbox.runner import BlockRunner

    if code is None and filename is None:
        raise ValueError("execute_code needs code or a filename.")
    check_config({"work_dir": work_dir, "timeout": timeout})
    extension = EXTENSIONS.get(lang.lower())
    if not extension and not (code and filename):
        return 1, f"unknown language {lang}", None
    runner = BlockRunner(work_dir, timeout or DEFAULT_TIMEOUT, parse_sandbox(sandbox), parse_docker(use_docker))
    runner.keep_variables = keep_variables
    result = runner.run(code, extension or "txt", filename, execute=bool(extension))
    if result.timed_out:
        result.output = f"{result.output.rstrip()}\n{TIMEOUT_MSG}".lstrip("\n")
    return result.exit_code, result.output, result.image
