"""The examples, run as a user runs them."""

import re
import runpy
import sys
from pathlib import Path

import pytest

from tertulia.testing import Call

EXAMPLES = Path(__file__).parents[2] / "examples"
CHART = """```python
import csv, matplotlib.pyplot as plt
rows = list(csv.DictReader(open("chart_sales.csv")))
plt.plot([int(row["cakes"]) for row in rows])
plt.savefig("chart.png")
print(len(rows), "months")
```"""


@pytest.fixture
def run(server, monkeypatch):
    monkeypatch.setenv("TERTULIA_MODEL", "openai:m")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setattr(sys, "argv", ["example"])
    return lambda name: runpy.run_path(str(EXAMPLES / name), run_name="__main__")


def test_tune_a_prompt(server, run):
    def add(request):
        text = request["messages"][0]["content"]
        return str(sum(map(int, re.findall(r"\d+", text)))) if "alone" in text else "Let me think."

    server.model("m", then=add)
    example = run("tune_a_prompt.py")
    assert "alone" in example["config"]["prompt"]
    assert example["held_out"]["success_vote"] == 1
    assert Path("tuning.png").exists()


def test_consult_a_planner(server, run):
    code = "```python\nprint('sys', 6 * 7)\n```"
    server.model("m", Call("ask_planner", question="How do I count?"), "1. Parse them.", code, "It is sys.\nTERMINATE")
    assert run("consult_a_planner.py")["result"].stop_reason == "terminated"
    assert "advise a programmer" in server.prompt("m", 1) and "How do I count?" in server.prompt("m", 1)
    assert "1. Parse them." in server.prompt("m") and "sys 42" in server.prompt("m")


def test_chart_with_a_critic(server, run):
    server.model(
        "m", "```python\nopen('typo.csv')\n```", "```python\nprint('nothing')\n```", "Draw it.", CHART, "TERMINATE"
    )
    example = run("chart_with_a_critic.py")
    order = ["user", "coder", "user", "coder", "user", "critic", "coder", "user", "critic"]
    assert [message["name"] for message in example["group"].messages] == order
    assert example["result"].stop_reason == "terminated"
    assert "12 months" in server.prompt("m")
    assert Path("chart/chart.png").read_bytes().startswith(b"\x89PNG")
