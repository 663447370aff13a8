import json
import runpy
import sys
from pathlib import Path

import pytest

from tertulia.testing import Call


@pytest.fixture
def run(server, monkeypatch, capsys):
    def example(name, *replies, arguments=()):
        monkeypatch.setenv("OAI_CONFIG_LIST", json.dumps([server.model("m", *replies)]))
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(Path(__file__).parents[2] / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return example


def test_asking_documents_and_using_them_as_a_tool(run, server):
    assert "Pass allow_nan=False.\nRead: json/" in run("ask_documents.py", "Pass allow_nan=False.")
    assert "allow_nan" in server.prompt("m")
    run("documents_as_a_tool.py", Call("search_documents", query="most compact JSON"), "TERMINATE")
    assert "eliminate whitespace" in server.prompt("m")


def test_teach_an_assistant(run, server):
    def note(day, *remove):
        return json.dumps({"add": [{"kind": "fact", "text": f"The release is on {day}."}], "remove": remove})

    shown = run("teach_an_assistant.py", note("Tuesdays"), "Noted.", note("Thursdays", 1), "Noted.", "Thursday.")
    assert shown.count("Remembered") == 1 and "Thursdays" in server.prompt("m") and "Tuesdays" not in server.prompt("m")


def test_keep_learning(run, server, typed, write):
    def while_a_file_arrives(request):
        write("inbox/news.md", "The new office opens in March.")
        return "I cannot tell."

    typed.extend(["When does the office open?", "When does the office open?", ""])
    assert "I cannot tell.\nIn March." in run("keep_learning.py", while_a_file_arrives, "In March.")
    assert "March" not in server.prompt("m", 0) and "[inbox/news.md, line 1]" in server.prompt("m")
