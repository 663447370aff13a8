"""Runs generated groups and patterns on Tertulia and on installed peers, and reports every difference.

    python benchmarks/differential/run.py --autogen PYTHON --ag2 PYTHON

Each PYTHON is the interpreter of an environment with `autogen-agentchat==0.2.40` or `autogen[openai]==0.14.1`.
It compares each message's speaker, role, text, calls and results, what each member's model was sent, the context and
the last speaker.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from cases import generate


def play(python: str, cases: list[dict]) -> list[dict]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "cases.json").write_text(json.dumps(cases))
        command = [python, "-B", "-W", "ignore", str(Path(__file__).resolve().with_name("play.py"))]
        subprocess.run([*command, "cases.json", "outcomes.json"], cwd=folder, check=True)
        return json.loads(Path(folder, "outcomes.json").read_text())


def first_difference(ours: dict, theirs: dict) -> str | None:
    for key in ("raised", "messages", "history", "requests", "context", "last"):
        mine, other = ours.get(key), theirs.get(key)
        if mine == other:
            continue
        if isinstance(mine, list) and isinstance(other, list):
            at = next(i for i in range(len(mine) + 1) if mine[i : i + 1] != other[i : i + 1])
            key, mine, other = f"{key}[{at}]", mine[max(0, at - 1) : at + 1], other[max(0, at - 1) : at + 1]
        return f"{key}\n    Tertulia: {mine}\n    peer:     {other}"
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--autogen", metavar="PYTHON")
    parser.add_argument("--ag2", metavar="PYTHON")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, default=300)
    options = parser.parse_args()
    if not (options.autogen or options.ag2):
        parser.error("Give --autogen, --ag2 or both.")

    cases = generate(options.seed, options.cases)
    ours, differences = play(sys.executable, cases), 0
    for peer, python in (("AutoGen", options.autogen), ("AG2", options.ag2)):
        if not python:
            continue
        numbers = [number for number, case in enumerate(cases) if peer in case["peers"]]
        found = 0
        for number, theirs in zip(
            numbers, play(str(Path(python).absolute()), [cases[n] for n in numbers]), strict=True
        ):
            if difference := first_difference(ours[number], theirs):
                found += 1
                print(
                    f"{peer}, case {number} ({cases[number].get('pattern') or cases[number]['method']}): {difference}"
                )
        messages = sum(len(ours[n].get("messages") or ours[n].get("history", ())) for n in numbers)
        print(f"{peer}: {len(numbers)} cases, {messages} messages, {found} with a difference")
        differences += found
    sys.exit(bool(differences))


if __name__ == "__main__":
    main()
