"""The `tertulia` command, as a real process."""

import json
import os
import signal
import subprocess
import sys
import threading
from itertools import pairwise
from pathlib import Path

import pytest
from support import Refuse

from tertulia.testing import Call

COMMAND = [sys.executable, "-m", "tertulia"]
WRITES_A_FILE = "```python\nopen('sum.txt', 'w').write('55')\nprint(55)\n```"
TEAM = """
from tertulia import *

@needs_approval
def wipe() -> str:
    "Wipe the disk."
    return "WIPED"

def team():
    print("building")
    user, bot = UserProxyAgent("me", code_execution_config=False, human_input_mode="NEVER"), AssistantAgent("bot")
    register_function(wipe, caller=bot, executor=user)
    return Team(user, bot)

def not_a_team():
    return 7
"""


@pytest.fixture
def tertulia(server, monkeypatch):
    monkeypatch.setenv("TERTULIA_MODEL", "openai:m")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    Path("app.py").write_text(TEAM)
    return lambda *words, typed="": subprocess.run([*COMMAND, *words], input=typed, capture_output=True, text=True)


def test_the_coder_streams_runs_code_and_takes_a_follow_up(server, tertulia):
    server.model("m", WRITES_A_FILE, "The sum is 55.\nTERMINATE", "Twice that is 110.")
    done = tertulia("chat", "Add 1 to 10.", typed="And doubled?\n\n")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("open('sum.txt'") == 1 and "exitcode: 0" in done.stdout
    assert "Files: coding/sum.txt" in done.stdout and "│ Twice that is 110." in done.stdout
    assert "Stop reason: terminated. Cost: unknown (no price for m), 220 tokens." in done.stdout
    assert "Add 1 to 10." in server.prompt("m") and all(request["stream"] for request in server.requests)


def test_json_is_one_object(server, tertulia):
    server.model("m", WRITES_A_FILE, "The sum is 55.\nTERMINATE")
    answer = json.loads(tertulia("chat", "Add 1 to 10.", "--json").stdout)
    assert list(answer) == ["text", "stop_reason", "cost", "files", "transcript", "cut_off", "id"]
    assert (answer["text"], answer["stop_reason"]) == ("The sum is 55.", "terminated")
    assert [Path(file).read_text() for file in answer["files"]] == ["55"]
    assert [message["role"] for message in answer["transcript"]] == ["user", "assistant", "tool", "assistant"]


def test_in_the_debate_both_sides_speak_and_nobody_twice_running(server, tertulia):
    def biased(request):
        choices = request.get("response_format", {}).get("json_schema", {}).get("schema")
        return choices["properties"]["speaker"]["enum"][0] if choices else f"Point {len(server.requests)}."

    server.model("m", then=biased)
    answer = json.loads(tertulia("chat", "Tea?", "--team", "debate", "--json").stdout)
    names = [message["name"] for message in answer["transcript"]]
    assert set(names) == {"user", "moderator", "proponent", "opponent"} and names[1] == names[-1] == "moderator"
    assert all(one != other for one, other in pairwise(names))
    assert not any("max_tokens" in request for request in server.requests)


@pytest.mark.parametrize(
    ("options", "reason", "calls"),
    [(["--max-rounds", "2"], "max_auto_reply", 2), (["--max-tokens", "300"], "budget", 3)],
)
def test_limits(server, tertulia, options, reason, calls):
    server.model("m", then=Call("nothing"))
    assert json.loads(tertulia("chat", "Go", "--json", *options).stdout)["stop_reason"] == reason
    assert len(server.requests) == calls


@pytest.mark.parametrize(("options", "wiped"), [([], True), (["--no-input"], False), (["--json"], False)])
def test_only_a_person_who_is_asked_can_approve(server, tertulia, options, wiped):
    server.model("m", Call("wipe"), "Done.")
    done = tertulia("chat", "Go", "--team", "app.py:team", *options, typed="yes\n")
    assert ("WIPED" in server.prompt("m")) == wiped
    assert ("terminated" if wiped else "exit") in done.stdout
    assert ("building" in done.stdout) == ("--json" not in options)


def test_a_conversation_is_resumed_with_its_team_and_after_a_failure(server, tertulia):
    assert "no conversation to resume" in tertulia("chat", "--resume").stderr
    server.model("m", "Noted.", Refuse(400), "In Graz.", "Other.", "Still Graz.")
    first = json.loads(tertulia("chat", "I live in Graz", "--team", "app.py:team", "--json").stdout)
    assert tertulia("chat", "--resume", "Where?", "--json").returncode == 1
    assert "In Graz." in tertulia("chat", "--resume").stdout and server.prompt("m").count("Where?") == 1
    tertulia("chat", "Another", "--json")
    assert "Still Graz." in tertulia("chat", "--resume", first["id"][:8], "And now?", "--no-input").stdout
    assert "I live in Graz" in server.prompt("m") and "wipe" in str(server.requests[-1]["tools"])


def test_files_are_attached_and_a_work_dir_is_worked_in(server, tertulia):
    Path("sales.csv").write_text("hat,3\n")
    server.model("m", "```sh\ncp sales.csv copy.csv\n```", "Copied.")
    done = tertulia("chat", "Copy", "--file", "sales.csv", "--work-dir", "project", "--store", "none", "--no-input")
    assert "Files: project/copy.csv" in done.stdout and Path("project/copy.csv").read_text() == "hat,3\n"
    assert "sales.csv (6 bytes)" in server.prompt("m", 0) and not Path(".tertulia").exists()


def test_model_text_cannot_drive_the_terminal(server, tertulia):
    server.model("m", "\x1b]0;owned\x07 [bold]plain[/bold] \x1b[2J")
    shown = tertulia("chat", "Go", "--no-input").stdout
    assert "\x1b" not in shown and "\x07" not in shown and shown.count("[bold]plain[/bold]") == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--team", "poets"], "There is no team 'poets'"),
        (["--team", "absent.py:team"], "There is no file"),
        (["--team", "app.py:absent"], "has no function absent"),
        (["--team", "app.py:not_a_team"], "must return a tertulia.Team"),
        (["--model", "gpt-4o"], "PROVIDER:NAME"),
        ([], "The key was refused"),
    ],
)
def test_a_mistake_gets_one_line(server, tertulia, monkeypatch, options, message):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-canary-0123456789")
    server.model("m", Refuse(401, "Bad key sk-canary-0123456789"))
    done = tertulia("chat", "Go", *options)
    assert done.returncode == 1 and message in done.stderr
    assert len(done.stderr.splitlines()) == 1 and "canary" not in done.stderr


def test_ctrl_c_leaves_with_the_turn_so_far(server, tertulia):
    asked, gone = threading.Event(), threading.Event()
    server.model("m", lambda _: asked.set() or (gone.wait(60) and "late"))
    with subprocess.Popen(
        [*COMMAND, "chat", "Go", "--json"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell ignores it
    ) as process:
        assert asked.wait(60)
        process.send_signal(signal.SIGINT)
        out, errors = process.communicate()
    gone.set()
    assert (process.returncode, errors, json.loads(out)["stop_reason"]) == (130, "", "cancelled")


def test_doctor_explains_without_calling_or_showing_keys(server, tertulia, monkeypatch):
    monkeypatch.delenv("TERTULIA_MODEL")
    Path("OAI_CONFIG_LIST").write_text('[{"model": "gpt-4o", "api_key": "sk-canary"}]')
    done = tertulia("doctor")
    assert done.returncode == 0 and not server.requests and "canary" not in done.stdout
    assert "OAI_CONFIG_LIST was found" in done.stdout and f"gpt-4o at {server.url}" in done.stdout


def test_doctor_notices_another_autogen(tertulia, monkeypatch):
    Path("other/autogen").mkdir(parents=True)
    Path("other/autogen/__init__.py").touch()
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("other"))
    done = tertulia("doctor")
    assert done.returncode == 1 and "pip uninstall" in done.stdout
