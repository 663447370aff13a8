"""What confinement adds to running a one-line script: `python benchmarks/sandbox.py`."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from tertulia.errors import SandboxError
from tertulia.sandbox.scripts import execute_code

CODE, RUNS = "print(6 * 7)", 40


def milliseconds(run: Callable[[], str]) -> float:
    began = time.perf_counter()
    output = run()
    elapsed = time.perf_counter() - began
    assert output == "42\n", output
    return elapsed * 1000


def compare(backend: str, files: int) -> str:
    os.environ["TERTULIA_SANDBOX"] = backend
    with tempfile.TemporaryDirectory() as work:
        for number in range(files):
            Path(work, f"{number}.txt").touch()
        script = Path(work, "bare.py")
        script.write_text(CODE)

        def bare() -> str:
            return subprocess.check_output([sys.executable, script], text=True)

        def confined() -> str:
            return execute_code(CODE, work_dir=work, use_docker=False)[1]

        first = milliseconds(confined)
        # Taking turns spreads other load on the machine over both.
        pairs = [(milliseconds(bare), milliseconds(confined)) for _ in range(RUNS)]
    plain, boxed = (statistics.median(column) for column in zip(*pairs, strict=True))
    return f"bare {plain:.1f} ms, confined {boxed:.1f} ms, added {boxed - plain:.1f} ms (first run {first:.0f} ms)"


if __name__ == "__main__":
    for backend in ("bubblewrap", "landlock") if sys.platform == "linux" else ("seatbelt",):
        for files in (0, 10_000):
            try:
                print(f"{backend}, {files:,} files in work_dir: {compare(backend, files)}")
            except SandboxError as error:
                print(error)
