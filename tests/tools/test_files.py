import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import proxy, said

from tertulia import AssistantAgent, Team
from tertulia.errors import ToolError
from tertulia.sandbox.folders import forced_work_dir
from tertulia.testing import Call
from tertulia.tools.files import FileTools


@pytest.fixture
def tools(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    files = {"src/calc.py": "def half(a):\n    return a / 3\n", "README.md": "Half of it.\n", "../outside": "CANARY"}
    files |= {".env": "CANARY", "a/.ssh/id": "CANARY", ".git/config": "CANARY", ".pytest_cache/half": "half"}
    for name, text in files.items():
        Path("repo", name).parent.mkdir(parents=True, exist_ok=True)
        Path("repo", name).write_text(text)
    os.symlink("../outside", "repo/link")
    os.symlink("..", "repo/up")
    return FileTools("repo")


def test_a_model_finds_and_fixes_a_fault(tools, server, call):
    fix = Call("replace_in_file", path="src/calc.py", old="/ 3", new="/ 2")
    replies = Call("search_files", text="half"), fix, Call("read_file", path=".env"), "TERMINATE"
    user, agent = proxy(), AssistantAgent("bot", llm_config=server.model("m", *replies))
    tools.register(agent, user)
    found, changed, refused = said(call(user.initiate_chat, agent, message="Fix it."))[2::2]
    assert found == "README.md:1: Half of it.\nsrc/calc.py:1: def half(a):" and "hidden" in refused
    assert Path("repo/src/calc.py").read_text().endswith("a / 2\n")
    assert "line 2" in changed and Path("repo", changed.split()[-1]).read_text().endswith("a / 3\n")


def test_what_was_written_is_among_the_answers_files(tools, server, call):
    replies = Call("write_file", path="report.md", content="# Report"), "Written.\nTERMINATE"
    user, agent = proxy(), AssistantAgent("bot", llm_config=server.model("m", *replies))
    tools.register(agent, user)
    assert call(Team(user, agent).ask, "Write it.").files == [os.path.realpath("repo/report.md")]


def test_listing(tools):
    assert tools.list_files() == "README.md (12 bytes)\nsrc/calc.py (30 bytes)"
    for place in ("src", "./src/", "*.py", "**/*.py", "src/**/*.py", "calc.py", os.path.abspath("repo/src")):
        assert tools.list_files(place) == "src/calc.py (30 bytes)"
    for number in range(400):
        Path(f"repo/src/{number}.txt").write_text("x\n")
    assert "README.md" in tools.list_files() and "102 more" in tools.list_files()
    assert len(tools.search_files("x").splitlines()) == 101


@pytest.mark.parametrize("path", [".env", "a/.ssh/id", ".git/config", "link", "up/outside", "../outside", "src", "a\0"])
def test_what_code_may_not_touch_is_out_of_reach(tools, path):
    for attempt in (
        tools.read_file,
        lambda path: tools.write_file(path, "x"),
        lambda path: tools.replace_in_file(path, "CANARY", "x"),
    ):
        with pytest.raises(ToolError):
            attempt(path)
    assert tools.search_files("canary") == "No line contains 'canary'." and Path("outside").read_text() == "CANARY"


def test_a_long_file_is_read_in_parts(tools):
    Path("repo/long.csv").write_text("".join(f"{number:09}\n" for number in range(1, 3001)))
    assert tools.read_file("long.csv").endswith("000002000\n[There is more. Go on with start_line=2001.]")
    assert tools.read_file("long.csv", 2001, 2002) == "000002001\n000002002\n"
    Path("repo/wide.json").write_text("x" * 50_000)
    assert len(tools.read_file("wide.json")) < 21_000
    Path("repo/book.xlsx").write_bytes(b"PK\0\0")
    for path, advice in (("book.xlsx", "with code"), ("calc.py", "src/calc.py")):
        with pytest.raises(ToolError, match=advice):
            tools.read_file(path)


def test_an_edit_changes_no_other_byte(tools):
    Path("repo/win.txt").write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\ncaf\xe9 aaa")
    assert tools.read_file("win.txt", end_line=2) == "one\ntwo\n"
    tools.replace_in_file("win.txt", "one\ntwo", "1\n2")
    tools.replace_in_file("win.txt", "2", "2\n3")
    for old, reason in (("absent", "does not contain"), ("", "does not contain"), ("aa", "more than once")):
        with pytest.raises(ToolError, match=reason):
            tools.replace_in_file("win.txt", old, "x")
    assert Path("repo/win.txt").read_bytes() == b"\xef\xbb\xbf1\r\n2\r\n3\r\ncaf\xe9 aaa"


def test_edits_made_at_once_all_arrive(tools):
    tools.write_file("new/list.txt", "abcdefgh")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda letter: tools.replace_in_file("new/list.txt", letter, letter.upper()), "abcdefgh"))
    assert tools.read_file("new/list.txt") == "ABCDEFGH"


def test_a_served_conversation_has_its_own_capped_folder(tools):
    with forced_work_dir("mine", attached=[], max_bytes=100_000):
        tools.write_file("a.txt", "x")
        with pytest.raises(ToolError, match="100,000 bytes"):
            tools.write_file("b.txt", "x" * 200_000)
        assert tools.list_files() == "a.txt (1 bytes)"
    assert [tool.__name__ for tool in FileTools(read_only=True)] == ["list_files", "search_files", "read_file"]
