"""`tertulia eval` and `tertulia report`."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tertulia.cli import app

PROGRAM = """
def shout(task):
    print("working")
    return task.upper() + "\\x1b[2J"

def broken(task):
    raise RuntimeError("no such thing")

def starts_so(answer, expected):
    return answer.startswith(expected)
"""


@pytest.fixture
def tertulia():
    Path("shouting.py").write_text(PROGRAM)
    Path("cases.csv").write_text("id,task,expected\ntea,tea,TEA\nmilk,milk,juice\n")
    return lambda line: CliRunner().invoke(app, line.split())


def test_the_report_leads_to_a_failures_transcript(tertulia):
    done = tertulia("eval shouting.py:shout cases.csv")
    assert (done.exit_code, done.stdout.splitlines()[0]) == (0, "Solved     1 of 2: 50% (95% interval 9% to 91%)")
    assert "[2/2]" in done.stderr and "working" not in done.stdout
    shown = tertulia(done.stdout.splitlines()[-1].partition("transcript: tertulia ")[2]).stdout
    assert "Expected: juice\nAnswer: MILK" in shown and "\x1b" not in shown


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("shout cases.csv --threshold 0.5", 0),
        ("shout cases.csv --threshold 0.51", 1),
        ("shout cases.csv --threshold 1 --limit 1 --score shouting.py:starts_so", 0),
        ("shout cases.csv --threshold 80", 2),
        ("shout cases.csv --resume", 2),
        ("broken cases.csv", 1),
    ],
)
def test_the_exit_status(tertulia, arguments, status):
    assert tertulia(f"eval shouting.py:{arguments}").exit_code == status


def test_two_runs_compared_as_json(tertulia):
    tertulia("eval shouting.py:broken cases.csv --out before.jsonl")
    figures = json.loads(
        tertulia("eval shouting.py:shout cases.csv --out after.jsonl --against before.jsonl --json").stdout
    )
    assert (figures["solved"], figures["failures"], figures["against"]["gained"]) == (1, ["milk"], ["tea"])
    assert "Lost: tea" in tertulia("report before.jsonl --against after.jsonl").stdout
