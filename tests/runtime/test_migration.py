"""Stores that the first release wrote open whole, and go on."""

import shutil
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from runtime.version_1.write import KEYS, panel, shop
from starlette.testclient import TestClient

from tertulia import Session
from tertulia.server import create_app
from tertulia.store import schema

HERE = Path(__file__).with_name("version_1")


@pytest.fixture
def old_store(url):
    if url.startswith("sqlite"):
        shutil.copytree(HERE, ".", dirs_exist_ok=True)
    else:
        import psycopg

        with psycopg.connect(url) as connection:
            connection.execute((HERE / "postgresql.sql").read_text())
    return url


def test_a_store_of_version_1_goes_on_with_a_renamed_agent(old_store, server):
    def team(session: Session):
        shelved.append(session.shelf.items("facts"))
        return panel(model, "uno", "two", "three") if session.id == chats.get("group") else shop(model, deeds, "helper")

    def say(chat, text):
        return api.post(f"/conversations/{chat}/messages", json={"content": text}).json()

    chats, deeds, shelved, model = {}, [], [], server.model("m", then="Done.")
    app = create_app(team, old_store, **KEYS)
    with TestClient(app, headers={"Authorization": "Bearer ana"}) as api:
        with app.state.service.database.engine.connect() as db:
            context = MigrationContext.configure(db, opts={"version_table": "tertulia_version"})
            assert compare_metadata(context, schema.metadata) == []
            assert db.execute(schema.spend.select()).first().calls >= 12
        chats |= {
            row["title"].partition(":")[0]: row["id"] for row in api.get("/conversations").json()["conversations"]
        }

        # The server was killed in the second of two tools.
        assert api.get(f"/conversations/{chats['running']}/turns/2?wait=true").json()["text"] == "Done."
        assert all(text in server.prompt("m") for text in ("running: hello", "receipt 7", "may or may not"))
        assert len(server.requests) == 1 and not deeds

        # One approval had been given, and another was waiting.
        assert say(chats["waiting"], "yes")["text"] == "Done."
        assert deeds == ["ship 2"] and "receipt 5" in server.prompt("m") and len(server.requests) == 2
        events = api.get(
            f"/conversations/{chats['waiting']}/events?follow=false", headers={"Authorization": "Bearer operator"}
        )
        assert [events.text.count(f"event: {kind}\n") for kind in ("model", "tool")] == [4, 3]

        idle = f"/conversations/{chats['idle']}"
        assert [message.get("status") for message in api.get(idle).json()["messages"][1::2]] == [
            "done",
            "done",
            "failed",
        ]
        assert api.get(f"{idle}/files/out/a.txt?turn=2").text == "kept\n"
        assert [row["id"] for row in api.get("/conversations?search=GRAZ").json()["conversations"]] == [chats["idle"]]
        server.model("m", "```sh\ncat out/a.txt\n```")
        assert say(chats["idle"], "Read it")["turn"] == 4
        told = server.prompt("m")
        assert told.count("I live in Graz") == 1 and "Code output: \nkept" in told and "This one fails" not in told
        say(api.post(f"{idle}/fork", json={"turn": 1}).json()["id"], "Where?")
        assert "Graz" in server.prompt("m") and "Make a file" not in server.prompt("m")

        said = zip(("user", "assistant") * 3, ("Long ago", "Quite", "seeded: hi", "Hello again.", "More"), strict=False)
        reply = api.post("/v1/chat/completions", json={"messages": [{"role": r, "content": t} for r, t in said]})
        assert reply.headers["X-Conversation-Id"] == chats["seeded"] and server.prompt("m").count("Long ago") == 1

        before = len(server.requests)
        say(chats["group"], "Again")
        heard = [server.prompt("m", index) for index in range(before, len(server.requests))]
        assert len(heard) == 3 and all(text.count("First view.") == text.count("Second view.") == 1 for text in heard)
    assert {"city": {"is": "Graz"}} in shelved
