"""Tertulia, classic AutoGen and the bare model on the same tasks and server, each through `tertulia eval`.

docs/evaluation.md has the method. A run that is stopped goes on where it was.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import code_cases
import code_development
import speaker_cases
import tool_cases

from tertulia.testing import load_report

HERE = Path(__file__).resolve().parent
PAIR = {"tertulia": "programs.py:with_code", "classic": "classic.py:with_code", "bare": "programs.py:bare_model"}
SETS = {  # the scorer, and each contestant's program
    "code": ("contains", PAIR),
    "gsm8k": ("number", PAIR),
    "speakers": ("exact", {"tertulia": "programs.py:next_speaker", "classic": "classic.py:next_speaker"}),
    "long": ("exact", {"tertulia": "programs.py:next_speaker", "whole": "programs.py:next_speaker_unshortened"}),
    "tools": ("contains", {"tertulia": "programs.py:with_tools", "classic": "classic.py:with_tools"}),
}


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", metavar="SET[:CONTESTANT]", help=f"of {', '.join(SETS)}; by default all")
    parser.add_argument("--server", default="http://127.0.0.1:8089/v1", help="an OpenAI-compatible base URL")
    parser.add_argument("--classic", help="the Python of an environment with autogen-agentchat==0.2.40 and pandas")
    parser.add_argument("--gsm8k", type=Path, help="GSM8K's train.jsonl, or its first 120 lines")
    parser.add_argument("--out", type=Path, default=Path("evals/quality"), help="the folder for cases and results")
    parser.add_argument("--development", action="store_true", help="use the cases that are for trying prompts on")
    parser.add_argument("--concurrency", default="8")
    return parser.parse_args()


def cases_of(name, options):
    if name == "gsm8k":
        lines = options.gsm8k.read_text(encoding="utf-8").splitlines()
        problems = map(json.loads, lines[:60] if options.development else lines[60:120])
        return [{"task": p["question"], "expected": p["answer"].split("#### ")[1].replace(",", "")} for p in problems]
    if name == "long":
        return speaker_cases.long()
    if name == "code":
        return code_development.cases() if options.development else code_cases.reported()
    module = {"speakers": speaker_cases, "tools": tool_cases}[name]
    return module.development() if options.development else module.reported()


@contextmanager
def classic_server(python):
    without_us = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    command = [*shlex.split(python), HERE / "classic_server.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=without_us) as server:
        os.environ["QUALITY_CLASSIC"] = server.stdout.readline().strip()
        try:
            yield
        finally:
            server.terminate()


def evaluate(name, contestant, options):
    scorer, programs = SETS[name]
    cases = options.out / f"{name}.jsonl"
    cases.write_text("".join(json.dumps(case) + "\n" for case in cases_of(name, options)))
    command = [sys.executable, "-m", "tertulia", "eval", HERE / programs[contestant], cases, "--score", scorer]
    command += ["--out", options.out / f"{name}-{contestant}.jsonl", "--resume", "--concurrency", options.concurrency]
    print(f"\n{name}: {contestant}", flush=True)
    subprocess.run(command, check=False)


def print_table(folder):
    print("\n| Set | Contestant | Solved | 95% interval | Calls | Tokens | p, against Tertulia |\n" + "|---" * 7 + "|")
    for name, (_, programs) in SETS.items():
        paths = {contestant: folder / f"{name}-{contestant}.jsonl" for contestant in programs}
        reports = {contestant: load_report(path) for contestant, path in paths.items() if path.exists()}
        for contestant, report in reports.items():
            ours, (low, high) = reports.get("tertulia", report), report.interval
            p = f"{ours.compare(report).p_value:.2g}" if ours is not report and ours.results and report.results else ""
            lost = report.errors + report.unfinished
            solved = f"{report.solved} of {report.total}" + (f" ({lost} with no result)" if lost else "")
            cells = [name, contestant, solved, f"{low:.0%}-{high:.0%}", str(report.calls), f"{report.tokens:,}", p]
            print(f"| {' | '.join(cells)} |")


def main():
    options = parse_options()
    options.out.mkdir(parents=True, exist_ok=True)
    os.environ["QUALITY_SERVER"] = options.server
    with ExitStack() as stack:
        if options.classic:
            stack.enter_context(classic_server(options.classic))
        for run in options.runs or SETS:
            name, _, only = run.partition(":")
            for contestant in [only] if only else SETS[name][1]:
                if (name == "gsm8k" and not options.gsm8k) or (contestant == "classic" and not options.classic):
                    print(f"Skipping {name}:{contestant}, which needs --gsm8k or --classic.")
                else:
                    evaluate(name, contestant, options)
    print_table(options.out)


if __name__ == "__main__":
    main()
