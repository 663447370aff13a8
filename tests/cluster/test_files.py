"""Work files in PostgreSQL, and moving a store there."""

import asyncio
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa
from runtime.bench import Bench, book, run
from support import proxy

from tertulia import AssistantAgent, Session, Team, register_function
from tertulia.errors import ConfigError
from tertulia.runtime.engine import Engine
from tertulia.runtime.signals import Signals
from tertulia.store import schema
from tertulia.store.copying import copy_store
from tertulia.store.database import Database
from tertulia.store.refusals import Missing
from tertulia.testing import Call


def sh(code):
    return f"```sh\n{code}\n```"


def echo(request):
    return request["messages"][-1]["content"].partition("Code output:")[2].strip().partition("\n\n")[0]


def coder(config, *tools):
    team = Team(proxy(code_execution_config={}), AssistantAgent("bot", llm_config=config))
    for tool in tools:
        register_function(tool, caller=team.lead, executor=team.user, description=tool.__name__)
    return team


@pytest.fixture
def database(postgres):
    with closing(Database(postgres.new_database())) as opened:
        yield opened


def move(bench):
    """To another worker, whose folders are its own."""
    bench.engine = Engine(bench.engine.factory, bench.store, Signals())


def test_files_and_packages_follow_a_conversation_and_links_do_not(database, server):
    Path("private.txt").write_text("SECRET")
    make = f"""mkdir -p empty out; seq 400000 > out/big.txt; echo old > gone; echo 1 > 'é\tkept'
echo 'echo runs' > tool.sh; chmod +x tool.sh
ln -s {Path.cwd()}/private.txt link; ln -s {Path.cwd()} folder; mkfifo pipe
echo 'print("imported")' > $(echo $VIRTUAL_ENV/lib/*/site-packages)/installed.py"""
    use = "ls -d empty; tail -1 out/big.txt; ./tool.sh; python -c 'import installed'; rm gone; echo 2 >> é*"
    config, bench = server.model("bot", sh(make), "Made.", sh(use), echo), Bench(database)
    bench.factory = lambda: coder(config)
    bench.say("Make")
    move(bench)
    assert bench.say("Use")["text"].split() == ["empty", "400000", "runs", "imported"]
    assert bench.listing() == ["out/big.txt", "tool.sh", "é\tkept"]
    assert bench.read("out/big.txt").split() == [b"%d" % n for n in range(1, 400_001)]
    assert bench.read("é\tkept") == b"1\n2\n"
    for path in ("link", "folder/private.txt", "gone", "pipe", "empty"):
        with pytest.raises(Missing):
            bench.read(path)
    assert not list(Path.cwd().rglob(bench.id)) and Path("private.txt").exists()


def test_a_finished_runs_files_are_there_after_a_takeover(database, server):
    began = asyncio.Event()

    async def hang() -> str:
        began.set()
        await asyncio.Event().wait()

    async def overlap():
        stale = asyncio.create_task(bench.engine.run(bench.id, await bench.accept("Go")))
        await began.wait()
        move(bench)
        await bench.engine.run(bench.id, 1)
        stale.cancel()
        return await bench.store.result(bench.id, 1)

    config, bench = server.model("bot", sh("echo ran >> a.txt"), Call("hang"), sh("cat a.txt"), echo), Bench(database)
    bench.factory = lambda: coder(config, hang)
    result = run(overlap())
    assert (result["text"], result["files"]) == ("ran", ["a.txt"])


def test_what_does_not_fit_is_named_and_costs_no_earlier_file(database, server):
    config = server.model("bot", sh("seq 200 > first"), "Made.", sh("seq 150 > second; seq 3 > small"), echo)
    bench = Bench(database, file_bytes=1000)
    bench.factory = lambda: coder(config)
    bench.say("One")
    result = bench.say("Two")
    assert result["files"] == ["small"] and "at most 1,000 bytes" in result["text"] and "second" in result["text"]
    assert bench.listing() == ["first", "small"]


def test_a_copied_store_is_whole_and_goes_on(postgres, server):
    def remember() -> str:
        Session.current().shelf.put("facts", "a\0", {"at": 1.5e-7})
        return "shelved"

    def rows(database):
        tables = [table for table in schema.metadata.sorted_tables if table.name != "identity"]
        queries = {table.name: sa.select(table).order_by(*table.primary_key) for table in tables}
        return {name: sorted(map(repr, run(database.rows(query)))) for name, query in queries.items()}

    replies = (
        sh("mkdir out; echo kept > out/a.txt"),
        Call("remember"),
        "Made '%s'.",
        Call("book"),
        sh("cat out/*"),
        echo,
    )
    config, target = server.model("bot", *replies), postgres.new_database()
    with closing(Database("sqlite:///store.db", alone=True)) as old:
        bench = Bench(old)
        bench.factory = lambda: coder(config, remember, book)
        assert [bench.say(text)["status"] for text in ("Make", "Book")] == ["done", "waiting"]
        assert all((before := rows(old)).values())
        with pytest.raises(ConfigError, match="already serving"):
            copy_store("sqlite:///store.db", target)
    command = [sys.executable, "-m", "tertulia", "store", "copy", "sqlite:///store.db", target]
    assert subprocess.check_output(command, text=True) == "Copied conversations: 1, turns: 2, records: 1, files: 1\n"
    with pytest.raises(ConfigError, match="nothing was copied"):
        copy_store("sqlite:///store.db", target)
    with closing(Database(target)) as new:
        assert rows(new) == before
        moved = Bench(new)
        moved.id, moved.factory = bench.id, bench.factory
        assert moved.say("yes")["text"] == "kept"
        with pytest.raises(ConfigError, match="already serving"):
            Database(target, alone=True)


@pytest.mark.parametrize(("source", "reason"), [("sqlite:///typo.db", "no store"), (None, "Copy from sqlite")])
def test_a_copy_from_the_wrong_place_is_refused(postgres, source, reason):
    target = postgres.new_database()
    with pytest.raises(ConfigError, match=reason):
        copy_store(source or target, target)
    assert not Path("typo.db").exists()
