"""A follow-up question about a loaded CSV: as a kept cell, as a fresh script, and on AG2's Jupyter executor.

    python benchmarks/kernel.py [--megabytes 100] [--peer PYTHON]

PYTHON belongs to an environment with `ag2[jupyter-executor]<1` and this one's version of pandas.
"""

import argparse
import io
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager, redirect_stdout

Run = Callable[[str], tuple[float, str]]

LOAD = "import pandas as pd\ndf = pd.read_csv('sales.csv')\n"
QUESTIONS = {
    "a mean": "print(round(df['amount'].mean(), 4))",
    "a filter": "print(len(df[(df['units'] > 8) & (df['amount'] > 400)]))",
    "a grouping": "print(df.groupby('region')['units'].sum().to_dict())",
}
CELL_RUNS, SCRIPT_RUNS = 25, 3


def write_sales(megabytes: int) -> None:
    import numpy as np
    import pandas as pd

    random, rows = np.random.default_rng(0), 100_000
    columns = {
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 700, rows), unit="D"),
        "customer": [f"C{number:07}" for number in random.integers(0, 50_000, rows)],
        "region": random.choice(["north", "south", "east", "west"], rows),
        "product": random.choice([f"product {number}" for number in range(200)], rows),
        "units": random.integers(1, 12, rows),
        "amount": random.uniform(1, 500, rows).round(2),
    }
    header, _, body = pd.DataFrame(columns).to_csv(index=False).partition("\n")
    with open("sales.csv", "w") as file:
        file.write(f"{header}\n" + body * max(round(megabytes * 1e6 / len(body)), 1))


def timed(execute: Callable[[str], tuple[int, str]]) -> Run:
    def run(code: str) -> tuple[float, str]:
        began = time.perf_counter()
        exit_code, output = execute(code)
        assert exit_code == 0, output
        return time.perf_counter() - began, output.strip()

    return run


def ours(backend: str, keep_variables: bool) -> Run:
    from tertulia import UserProxyAgent

    agent = UserProxyAgent("user", code_execution_config={"work_dir": ".", "keep_variables": keep_variables})

    def execute(code: str) -> tuple[int, str]:
        os.environ["TERTULIA_SANDBOX"] = backend
        with redirect_stdout(io.StringIO()):
            return agent.execute_code_blocks([("python", code if keep_variables else LOAD + code)])

    return timed(execute)


@contextmanager
def peer(python: str) -> Iterator[Run]:
    """AG2 runs in a process of its own, and times itself there."""
    env = os.environ | {"PATH": f"{os.path.dirname(python)}:{os.environ['PATH']}"}
    command = [python, __file__, "--as-peer"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env) as process:

        def run(code: str) -> tuple[float, str]:
            print(json.dumps(code), file=process.stdin, flush=True)
            return tuple(json.loads(process.stdout.readline()))

        yield run


def serve_as_peer() -> None:
    from autogen.coding import CodeBlock
    from autogen.coding.jupyter import JupyterCodeExecutor, LocalJupyterServer

    with LocalJupyterServer(log_file=os.devnull) as server, JupyterCodeExecutor(server) as executor:

        def execute(code: str) -> tuple[int, str]:
            result = executor.execute_code_blocks([CodeBlock(language="python", code=code)])
            return result.exit_code, result.output

        for line in sys.stdin:
            print(json.dumps(timed(execute)(json.loads(line))), flush=True)


def compare(kernels: dict[str, Run], script: Run) -> None:
    for name, run in kernels.items():
        print(f"{name}: start and load {run(LOAD)[0]:.2f} s")
    for question, code in QUESTIONS.items():
        scripts = [script(code) for _ in range(SCRIPT_RUNS)]
        fresh, answer = statistics.median(seconds for seconds, _ in scripts), scripts[0][1]
        print(f"\n{question}: fresh script {fresh * 1000:,.0f} ms")
        # Taking turns spreads other load on the machine over all.
        rounds = [[run(code) for run in kernels.values()] for _ in range(CELL_RUNS)]
        for name, results in zip(kernels, zip(*rounds, strict=True), strict=True):
            assert {output for _, output in results} == {answer}
            cell = statistics.median(seconds for seconds, _ in results)
            print(f"  {name}: {cell * 1000:.1f} ms, 1/{fresh / cell:.0f} of the script")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--megabytes", type=int, default=100)
    parser.add_argument("--peer", type=os.path.abspath)
    options = parser.parse_args()
    backends = ("bubblewrap", "landlock") if sys.platform == "linux" else ("seatbelt",)
    with tempfile.TemporaryDirectory() as folder, chdir(folder), ExitStack() as stack:
        write_sales(options.megabytes)
        kernels = {backend: ours(backend, keep_variables=True) for backend in backends}
        if options.peer:
            kernels["AG2's Jupyter"] = stack.enter_context(peer(options.peer))
        compare(kernels, ours(backends[0], keep_variables=False))


if __name__ == "__main__":
    serve_as_peer() if "--as-peer" in sys.argv else main()
