"""Scoring generated functions by running their tests in the sandbox."""

import os
import re
import tempfile
import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from tertulia.errors import SandboxError
from tertulia.messages import Json
from tertulia.sandbox.scripts import execute_code
from tertulia.tuning.math_utils import successes

# Passing has its own exit code, so code that exits before its tests have run does not pass.
_PASSED, _FAILED = 73, 74
_HARNESS = """\
import os, sys, types
module = sys.modules["candidate"] = types.ModuleType("candidate")  # a demo under a __main__ guard stays idle
try:
    exec({program!r}, vars(module))
    module.__name__, sys.modules["__main__"] = "__main__", module
    exec({checks!r}, vars(module))
except BaseException:
    os._exit({failed})
os._exit({passed})
"""
_FENCED = re.compile(r"^ *```.*\n((?s:.*?))(?:^ *```|\Z)", re.MULTILINE)
_cores = threading.Semaphore(os.cpu_count() or 1)  # more runs at once would make good code time out


def eval_function_completions(
    responses: Sequence[str],
    definition: str,
    test: str | None = None,
    entry_point: str | None = None,
    assertions: str | Callable[[str], tuple[str, float]] | None = None,
    timeout: float = 3,
    use_docker: bool | str | list[str] = True,
    **item: Any,
) -> Json:
    """Score completions of `definition`: bodies or whole functions, fenced or not.

    `test` defines `check`, which is called with `entry_point`; with no entry point it just runs. With `assertions`
    (or a function from the definition to them and their cost), only the first response that passes them is tested.
    """
    if test is None and assertions is None:
        raise ValueError("eval_function_completions needs a test or assertions. Add one to each item.")
    image = None if isinstance(use_docker, bool) else use_docker
    tests = f"{test}\ncheck({entry_point})" if entry_point else test

    @cache
    def passes(response: str, checks: str) -> bool:
        return _passes(_program(definition, response), checks, timeout, image)

    if assertions is None:
        return successes([passes(response, tests) for response in responses])
    checks, cost = assertions(definition) if callable(assertions) else (assertions, 0)
    found = next((index for index, response in enumerate(responses) if passes(response, checks)), None)
    selected = len(responses) - 1 if found is None else found
    result = {"index_selected": selected, "succeed_assertions": found is not None, "gen_cost": cost}
    return result | {"assertions": checks} | ({} if test is None else {"success": passes(responses[selected], tests)})


def _program(definition: str, response: str) -> str:
    pieces = _FENCED.findall(response) or [response]
    if heads := list(re.finditer(r"^(?:async )?def (\w+)", definition, re.MULTILINE)):
        for piece in pieces:
            if re.search(rf"^(async )?def {heads[-1][1]}\b", piece, re.MULTILINE):
                return f"{definition[: heads[-1].start()]}{piece}"  # the imports and helpers are still needed
    is_own_line = pieces[0].startswith(("  ", "\t")) and not definition.rstrip(" \t").endswith("\n")
    return definition + "\n" * is_own_line + str(pieces[0])


def _passes(program: str, checks: str, timeout: float, image: str | list[str] | None) -> bool:
    status, _ = _run(program, checks, timeout, image)
    if status not in (_PASSED, _FAILED):  # a timeout or a crash, unless nothing at all can run
        control, output = _run("", "", 60, image)
        if control != _PASSED:
            raise SandboxError(f"Code cannot be scored, because even an empty program fails: {output}")
    return status == _PASSED


def _run(program: str, checks: str, timeout: float, image: str | list[str] | None) -> tuple[int, str]:
    script = _HARNESS.format(program=program, checks=checks, passed=_PASSED, failed=_FAILED)
    with _cores, tempfile.TemporaryDirectory(prefix="tertulia-", ignore_cleanup_errors=True) as folder:
        return execute_code(script, timeout, work_dir=folder, use_docker=image, sandbox={"network": False})[:2]
