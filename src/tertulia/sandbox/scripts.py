"""The dict form of code execution: each block is a script in a fresh process."""

import os
from typing import Any

from tertulia.sandbox.blocks import EXTENSIONS
from tertulia.sandbox.settings import check_timeout, check_work_dir, parse_docker, parse_sandbox

DEFAULT_TIMEOUT = 600
TIMEOUT_MSG = "Timeout"
_KEYS = ("work_dir", "timeout", "use_docker", "sandbox", "last_n_messages")


def check_config(config: dict[str, Any]) -> None:
    """Raise ValueError for a dict-form code_execution_config that could not run. Nothing is started or made."""
    for key in config:
        if key not in _KEYS:
            raise ValueError(f"code_execution_config has no setting {key!r}. It takes executor, {', '.join(_KEYS)}.")
    check_work_dir(config.get("work_dir"))
    if config.get("timeout") is not None:
        check_timeout(config["timeout"])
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
) -> tuple[int, str, str | None]:
    """Run code, or the file `filename` in `work_dir`; return the exit code, the output and any Docker image used."""
    from tertulia.sandbox.runner import Runner

    if code is None and filename is None:
        raise ValueError("execute_code needs code or a filename.")
    check_config({"work_dir": work_dir, "timeout": timeout})
    if not (extension := EXTENSIONS.get(lang.lower())):
        return 1, f"unknown language {lang}", None
    runner = Runner(work_dir, timeout or DEFAULT_TIMEOUT, parse_sandbox(sandbox), parse_docker(use_docker))
    outcome = runner.run(code, extension, filename)
    if outcome.timed_out:
        outcome.output = f"{outcome.output.rstrip()}\n{TIMEOUT_MSG}".lstrip("\n")
    return outcome.exit_code, outcome.output, outcome.image
