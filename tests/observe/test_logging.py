import asyncio
import gzip
import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from autogen.logger.base_logger import BaseLogger
from support import Refuse, logged, missing, proxy, said

from autogen import runtime_logging
from tertulia import AssistantAgent, secrets
from tertulia.testing import Call, ScriptedModel
from tertulia.tools.mcp import MCPTools


@pytest.fixture(autouse=True)
def _stopped():
    yield
    runtime_logging.stop()


def rows(table, dbname="logs.db"):
    with closing(sqlite3.connect(dbname)) as db:
        db.row_factory = sqlite3.Row
        return [dict(row) for row in db.execute(f"SELECT * FROM {table}")]


def chat(call, llm_config, tool=lambda at: f"saw {at}"):
    agent = AssistantAgent("a", llm_config=llm_config)
    return call(proxy(function_map={"look": tool}).initiate_chat, agent, message="task", max_turns=2, silent=True)


def test_sqlite(server, call):
    session = runtime_logging.start()
    chat(call, server.model("m", Call("look", at="x"), "done", price=[1, 2]))
    runtime_logging.log_event("me", "checked", score=3, query="by eye")
    assert runtime_logging.get_connection().execute("SELECT count(*) FROM agents").fetchone() == (2,)
    runtime_logging.stop()
    assert (runtime_logging.logging_enabled(), runtime_logging.get_connection()) == (False, None)

    _, last = rows("chat_completions")
    assert json.loads(last["request"])["messages"][-1]["content"] == "saw x"
    assert json.loads(last["response"])["usage"]["total_tokens"] == 110
    assert (last["session_id"], last["source_name"], last["is_cached"]) == (session, "a", 0)
    assert last["cost"] == pytest.approx(0.12)
    assert last["start_time"] < last["end_time"]
    assert last["wrapper_id"] == rows("agents")[0]["wrapper_id"] == rows("oai_wrappers")[0]["wrapper_id"]
    assert last["client_id"] == rows("oai_clients")[0]["client_id"]
    assert [(r["function_name"], r["args"], r["returns"]) for r in rows("function_calls")] == [
        ("look", '{"at": "x"}', '"saw x"')
    ]
    names = [row["event_name"] for row in rows("events")]
    assert (names.count("received_message"), names.count("reply_func_executed")) == (4, 3)
    assert json.loads(rows("events")[-1]["json_state"]) == {"score": 3, "query": "by eye"}
    assert rows("version") == [{"id": 1, "version_number": 2}]


def test_json_lines(server, call):
    runtime_logging.start(logger_type="file", config={"filename": "my.log"})
    chat(call, server.model("m", "one\ntwo", "done"))
    lines = [json.loads(line) for line in Path("autogen_logs/my.log").read_text().splitlines()]
    calls = [line for line in lines if line["table"] == "chat_completions"]
    assert [c["response"]["choices"][0]["message"]["content"] for c in calls] == ["one\ntwo", "done"]
    assert {(line["version"], line.get("cost")) for line in lines} == {(2, None)}


@pytest.mark.parametrize(("kind", "path"), [("sqlite", "logs.db"), ("file", "autogen_logs/runtime.log")])
def test_no_secret_is_logged_and_the_log_is_private(server, call, kind, path):
    runtime_logging.start(logger_type=kind)
    config = server.model(
        "m",
        Call("look", at="x"),
        Refuse(401, "Bad: sk-canary-0123456789, Bearer canary-header-1, canary-body-1"),
        default_headers={"Authorization": "Bearer canary-header-1"},
        extra_body={"auth": {"token": "canary-body-1"}},
        default_query={"sig": "canary-query-1"},
    )
    AssistantAgent("b", llm_config=server.model("m", base_url=server.url.replace("//", "//me:canary-password-1@")))
    with pytest.raises(Exception, match="401"):
        chat(call, config, tool=lambda at: f"{config['api_key']} and canary-header-1 were refused")
    runtime_logging.log_event("me", "config", config=config)
    runtime_logging.stop()
    logged = Path(path).read_bytes()
    assert b"The key was refused" in logged
    assert b"canary" not in logged
    assert Path(path).resolve() in secrets.hidden_paths()
    assert Path(path).stat().st_mode & 0o077 == 0


def test_keys_are_kept_out_however_they_were_given(server, call, monkeypatch):
    exported = {
        "AWS_BEARER_TOKEN_BEDROCK": "canary-bedrock-01",
        "SHOP_API_KEY_2": "canary-numbered-02",
        "SHOP_API_KEY": "canary-first-line-03\r\ncanary-second-line-04\r\n",
    }
    for name, value in exported.items():
        monkeypatch.setenv(name, value)
    MCPTools.http(f"{server.url}?sig=canary-mcp-query-05", headers={"Authorization": "Bearer canary-mcp-header-06"})
    MCPTools.stdio("never-started", env={"SHOP_TOKEN": "canary-mcp-variable-07"})
    config = server.model("m", Call("look", at="x"), "done", api_key="canary-read-from-a-file-08\n")
    given = "canary-mcp-query-05 canary-mcp-header-06 canary-mcp-variable-07 canary-read-from-a-file-08"
    runtime_logging.start(logger_type="file")
    chat(call, config, tool=lambda at: " ".join(["Saw", given, *" ".join(exported.values()).split()]))
    logged = Path("autogen_logs/runtime.log").read_text()
    assert "Saw ***" in logged
    assert set(re.findall(r"canary[\w-]*", logged)) == set()


def test_many_threads(server):
    runtime_logging.start()

    def one():
        chat(lambda method, *a, **k: method(*a, **k), ScriptedModel("one", "two").llm_config)

    async def many():
        await asyncio.gather(*(asyncio.to_thread(one) for _ in range(20)))

    asyncio.run(many())
    assert len(rows("chat_completions")) == 40


def test_a_logger_of_your_own_may_fail(call, caplog):
    class Mine(BaseLogger):
        heard = []

        def log_function_use(self, source, function, args, returns):
            self.heard.append((source.name, function.__name__, args, returns))

        def log_event(self, source, name, **kwargs):
            kwargs.get("message", {}).clear()
            raise OSError("disk full")

    runtime_logging.start(Mine())
    result = chat(call, ScriptedModel(Call("look", at="x"), "done").llm_config)
    assert said(result) == ["task", None, "saw x", "done"]
    assert Mine.heard == [("user", "look", {"at": "x"}, "saw x")]
    assert logged(caplog) == ["Mine failed, so its record has gaps. OSError: disk full"]


def test_a_second_start_replaces_the_first():
    sessions = [runtime_logging.start(), runtime_logging.start()]
    runtime_logging.log_event("me", "once")
    assert [row["session_id"] for row in rows("events")] == sessions[1:]


def test_an_unusable_log_is_refused_at_once():
    with pytest.raises(ValueError, match="logger_type"):
        runtime_logging.start(logger_type="paper")
    Path("notes.db").write_text("not a database, but somebody's notes")
    with pytest.raises(ValueError, match="not a database"):
        runtime_logging.start(config={"dbname": "notes.db"})
    runtime_logging.start()
    runtime_logging.get_connection().execute("UPDATE version SET version_number = 3")
    with pytest.raises(ValueError, match="version 3"):
        runtime_logging.start()
    assert not runtime_logging.logging_enabled()


def test_generated_code_cannot_read_the_log():
    runtime_logging.start()
    code = "import glob\nfor name in glob.glob('logs.db*'):\n    try: print(open(name, 'rb').read())\n    except OSError: pass\nprint('ran')"  # noqa: E501
    agent = AssistantAgent("a", llm_config=ScriptedModel(f"```python\n{code}\n```", "TERMINATE").llm_config)
    result = proxy(code_execution_config={"work_dir": "."}).initiate_chat(agent, message="private task", silent=True)
    if "Landlock cannot hide" in said(result)[2]:
        missing("Hiding a file inside work_dir needs bubblewrap.")
    assert said(result)[2].rstrip().endswith("ran")
    assert "SQLite" not in said(result)[2]
    assert "private task" not in said(result)[2]


def logged_requests(kind):
    if kind == "sqlite":
        return [json.loads(row["request"]) for row in rows("chat_completions")]
    lines = runtime_logging.read_file("autogen_logs/runtime.log")
    return [row["request"] for row in lines if row["table"] == "chat_completions"]


@pytest.mark.parametrize(("kind", "path"), [("sqlite", "logs.db"), ("file", "autogen_logs/runtime.log")])
def test_a_long_chat_is_logged_whole_in_a_size_that_grows_with_its_text(server, kind, path):
    replies = [f"{turn} {'é' * 100} {'x' * 2000}" for turn in range(60)]
    bot = AssistantAgent("bot", llm_config=server.model("bot", *replies))
    bot.register_hook(
        "process_all_messages_before_reply", lambda seen: bot.update_system_message(str(len(seen))) or seen
    )
    runtime_logging.start(logger_type=kind)
    proxy(default_auto_reply="more").initiate_chat(bot, message="q", max_turns=60, silent=True)
    runtime_logging.stop()
    assert [request["messages"] for request in logged_requests(kind)] == [sent["messages"] for sent in server.requests]
    assert Path(path).stat().st_size < 12 * len("".join(replies))  # stored whole, the requests alone are 30 times


@pytest.mark.parametrize(("kind", "path"), [("sqlite", "logs.db"), ("file", "autogen_logs/runtime.log")])
def test_a_log_of_version_1_is_kept_and_added_to(server, kind, path):
    Path("autogen_logs").mkdir()
    Path(path).write_bytes(gzip.decompress((Path(__file__).parent / f"version_1/{Path(path).name}.gz").read_bytes()))
    runtime_logging.start(logger_type=kind)
    proxy().initiate_chat(AssistantAgent("bot", "New.", server.model("bot", "three")), message="again", max_turns=1)
    runtime_logging.stop()
    contents = [[message["content"] for message in request["messages"]] for request in logged_requests(kind)]
    assert contents == [["Be brief.", "q"], ["Be brief.", "q", "one", "more"], ["New.", "again"]]


def test_rows_carry_their_chats_id_and_deleting_a_recordings_calls_erases_their_text(server):
    runtime_logging.start()
    for _ in range(2):
        proxy().initiate_chat(AssistantAgent("bot", llm_config=server.model("bot", "a")), message="q", max_turns=1)
    started = [row["chat_id"] for row in rows("events") if row["event_name"] == "chat_started"]
    assert [row["chat_id"] for row in rows("chat_completions")] == started and len(set(started)) == 2
    runtime_logging.get_connection().execute("DELETE FROM chat_completions")
    assert rows("chat_completions") == rows("request_messages") == []
