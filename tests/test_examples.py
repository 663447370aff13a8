"""The examples of the core, run as a user runs them."""

import runpy
from pathlib import Path

import pytest

from tertulia.testing import Call

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def run(server, monkeypatch):
    monkeypatch.setenv("TERTULIA_MODEL", "openai:m")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    return lambda name: runpy.run_path(str(EXAMPLES / name), run_name="__main__")


def speakers(group):
    return [message["name"] for message in group.messages]


def test_write_and_run_code(server, run):
    server.model("m", "```python\nprint(999_000 + 983)\n```", "It is 999983.\nTERMINATE")
    assert run("write_and_run_code.py")["result"].stop_reason == "terminated"
    assert "Code output: \n999983" in server.prompt("m")


def test_call_tools(server, run, typed):
    server.model("m", Call("in_stock", item="coffee"), Call("order", item="coffee", packs=5), "Done. TERMINATE")
    typed.append("yes")
    assert run("call_tools.py")["STOCK"]["coffee"] == 5


def test_trip_plan(server, run, typed):
    server.model(
        "m", "Rain.", "Museums.", "Day 1...", "Basic cover.", "Day 1, with surfing.", "insurance", "Sports cover."
    )
    typed.extend(["Add surfing.", "exit"])
    first_pass = ["traveller", "weather", "activities", "itinerary", "insurance"]
    assert speakers(run("trip_plan.py")["manager"].groupchat) == [*first_pass, "traveller", "itinerary", "insurance"]


def test_software_team(server, run, typed):
    server.model("m", "A spec.", "back_end", "An API.", "front_end", "A page.", "TERMINATE")
    typed.extend(["Now the API.", "Now the page.", "That is all, thanks."])
    steps = ["product_manager", "client", "back_end", "client", "front_end", "client"]
    assert speakers(run("software_team.py")["group"]) == ["client", *steps]
