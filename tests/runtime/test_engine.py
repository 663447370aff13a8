"""The engine and the store with no HTTP, on both databases."""

import asyncio
import itertools
import json
import threading
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from runtime.bench import Bench, book, run, team_with
from support import Refuse, proxy

from tertulia import AssistantAgent, Session, idempotent
from tertulia.errors import ConfigError
from tertulia.runtime.engine import Engine, load_what_turns_need
from tertulia.runtime.signals import LOOK, Signals
from tertulia.store import schema
from tertulia.store.conversations import Conversations
from tertulia.store.database import Database
from tertulia.store.inbox import Inbox, Incoming
from tertulia.store.limits import Limits
from tertulia.store.refusals import OverLimit
from tertulia.store.rows import CHANGE
from tertulia.store.shelf import StoredShelf
from tertulia.testing import Call


@pytest.fixture
def bench(url):
    with closing(Database(url)) as database:
        yield Bench(database)


def test_the_migrations_give_the_schema_and_a_newer_one_is_refused(url):
    with closing(Database(url, alone=True)) as database, database.engine.begin() as db:
        context = MigrationContext.configure(db, opts={"version_table": "tertulia_version"})
        assert compare_metadata(context, schema.metadata) == []
        with pytest.raises(ConfigError, match="already serving"):
            Database(url, alone=True)
        db.execute(sa.text("UPDATE tertulia_version SET version_num = '9999'"))
    with pytest.raises(ConfigError, match="newer Tertulia"):
        Database(url, alone=True)


def test_one_bad_job_does_not_fail_its_batch(bench):
    database, gate = bench.store.database, threading.Event()
    database.submit(lambda db: gate.wait())
    jobs = [
        database.submit(lambda db, n=n: db.execute(schema.users.insert(), {"name": n, "paid_until": 0})) for n in "aab"
    ]
    gate.set()
    assert [type(job.exception()) for job in jobs] == [type(None), sa.exc.IntegrityError, type(None)]


def test_limits_hold_across_front_ends(url):
    async def flood(stores):
        rows = [await Conversations(one, Limits()).create("ana") for _ in range(10)]
        return await asyncio.gather(
            *(stores[n % 2].accept(r, Incoming("Go", {})) for n, r in enumerate(rows)), return_exceptions=True
        )

    with closing(Database(url)) as one, closing(Database(url)) as other:
        outcomes = run(flood([Inbox(database, Limits(user_turns=3)) for database in (one, other)]))
    assert sum(isinstance(outcome, OverLimit) for outcome in outcomes) == 7


def test_a_fallback_replays_even_through_a_sync_override(bench, server):
    class Blocking(AssistantAgent):
        def generate_reply(self, *args, **kwargs):
            return super().generate_reply(*args, **kwargs)

    entries = [server.model("down", Refuse(503), "Recovered.", max_retries=0), server.model("up", Call("book"))]
    bench.factory = lambda: team_with({"config_list": entries}, book, kind=Blocking)
    assert bench.say("Go")["status"] == "waiting"
    assert bench.say("yes")["text"] == "Recovered."
    assert [request["model"] for request in server.requests] == ["down", "up", "down"]
    assert len(bench.events("model_error")) == 1


def test_a_skipped_tool_keeps_its_cost_and_what_it_changed(bench, server):
    config, expert = server.model("bot", Call("consult"), Call("book"), "Done.", "Yes."), server.model("expert", "42")

    def factory():
        def consult() -> str:
            team.lead.update_system_message("Changed.")
            return (
                proxy("asker")
                .initiate_chat(AssistantAgent("expert", llm_config=expert), message="?", max_turns=1)
                .summary
            )

        team = team_with(config, consult, book)
        return team

    bench.factory = factory
    bench.say("Go")
    assert bench.say("yes")["cost"]["usage_excluding_cached_inference"]["expert"]["total_tokens"] == 110
    assert [event["agent"] for event in bench.events("model")] == ["bot", "expert", "bot", "bot"]
    assert bench.say("Sure?")["text"] == "Yes." and server.prompt("bot").startswith("Changed.")


@pytest.mark.parametrize("is_safe", [True, False])
def test_only_an_idempotent_tool_may_ask_a_person(bench, server, is_safe):
    def survey() -> str:
        return (
            proxy("asker")
            .initiate_chat(proxy("person", human_input_mode="ALWAYS"), message="Colour?", max_turns=1)
            .summary
        )

    config = server.model("bot", Call("survey"), lambda request: request["messages"][-1]["content"])
    bench.factory = lambda: team_with(config, idempotent(survey) if is_safe else survey)
    if is_safe:
        assert [bench.say(text)["text"] for text in ("Go", "Blue")] == ["Colour?", "Blue"]
    else:
        assert bench.say("Go")["text"] == "Error: The tool failed with ConfigError."
        assert "Mark it @tertulia.idempotent" in bench.events("traceback")[0]["text"]


@pytest.mark.parametrize(("is_safe", "told"), [(False, "may or may not"), (True, "run 2")])
def test_a_later_attempt_takes_over_and_the_stale_one_is_refused(bench, server, is_safe, told):
    began, resumed, runs = asyncio.Event(), asyncio.Event(), []

    async def pay() -> str:
        runs.append(None)
        if len(runs) == 1:
            began.set()
            await resumed.wait()
            await asyncio.to_thread(Session.current().shelf.put, "facts", "late", {})
        return f"run {len(runs)}"

    config = server.model("bot", Call("pay"), Call("book"))
    bench.factory = lambda: team_with(config, idempotent(pay) if is_safe else pay, book)

    async def overlap():
        stale = asyncio.create_task(bench.engine.run(bench.id, await bench.accept("Go"), ticket=2))
        await began.wait()
        other = Engine(bench.factory, bench.store, Signals())
        assert not await other.run(bench.id, 1, ticket=1)
        assert await bench.store.result(bench.id, 1) is None
        assert await other.run(bench.id, 1, ticket=3)
        resumed.set()
        assert not await stale

    run(overlap())
    assert told in server.prompt("bot") and len(server.requests) == 2
    assert [len(bench.events(kind)) for kind in ("tool", "waiting")] == [1, 1]
    assert StoredShelf(bench.store.database, "ana").items("facts") == {}


def test_a_turn_cancelled_before_it_starts_calls_nothing(bench, server):
    bench.factory = lambda: team_with(server.model("bot"))

    async def cancelled():
        await bench.accept("Go")
        await bench.inbox.cancel(await bench.store.find(bench.id))
        await bench.engine.run(bench.id, 1)
        return json.dumps(await bench.store.result(bench.id, 1))

    assert '"stop_reason": "cancelled"' in run(cancelled()) and not server.requests


def test_a_late_listener_gets_the_answer_so_far_and_a_stalled_one_holds_little():
    def token(text, draft="2", first=False):
        return {"type": "token", "text": text, "draft": draft, "first": first}

    signals = Signals()
    for signal in (token("Lost", "1", True), token("One", first=True), token(" two")):
        signals.publish("chat", signal)
    with signals.listen("chat") as heard:
        assert run(heard.next()) == token("One two", first=True)
        for _ in range(50_000):
            signals.publish("chat", token(" more"))
        signals.publish("chat", token("Next", "3", True))
        assert [run(heard.next()) for _ in range(2)] == [LOOK, token("Next", "3", True)]


def test_an_outage_of_the_store_costs_a_turn_no_result_and_no_time(postgres, server):
    def unplug() -> str:
        postgres.control("stop")
        threading.Timer(8, postgres.control, ["start"]).start()
        return "kept"

    def remember() -> str:
        Session.current().shelf.items("facts")
        Session.current().shelf.put("facts", "a", {})
        return "shelved"

    config = server.model("bot", Call("unplug"), Call("remember"), "Back.")
    with closing(Database(postgres.new_database())) as database:
        bench = Bench(database, seconds=8)
        bench.factory = lambda: team_with(config, unplug, remember)
        load_what_turns_need(bench.engine)
        assert bench.say("Go")["text"] == "Back."
        assert [event["result"] for event in bench.events("tool")] == ["kept", "shelved"]
    assert len(server.requests) == 3


def test_a_commit_whose_answer_was_lost_is_stored_once(bench, server, monkeypatch):
    dialect, commits = bench.store.database.engine.dialect, itertools.count()

    def commit(connection):
        connection.commit()
        if next(commits) % 2 == 0:
            raise dialect.loaded_dbapi.OperationalError("The connection was lost.")

    def work() -> str:
        monkeypatch.setattr(dialect, "do_commit", commit)
        return "done"

    bench.factory = lambda: team_with(server.model("bot"), work)
    server.model("bot", Call("work"), "Once.")
    assert bench.say("Go")["text"] == "Once." and next(commits) > 3
    assert [event["type"] for event in bench.events("model", "tool", "done")] == ["model", "tool", "model", "done"]


def test_a_process_frozen_in_a_transaction_does_not_keep_its_turn(postgres, server):
    with closing(Database(postgres.new_database())) as database:
        bench = Bench(database)
        bench.factory = lambda: team_with(server.model("bot", "Taken over."))
        run(bench.accept("Go"))
        with pytest.raises(sa.exc.DBAPIError), database.engine.begin() as frozen:
            frozen.execute(CHANGE.query, [{"one": bench.id, "written": number} for number in (1, 2)])
            assert run(bench.engine.run(bench.id, 1))
