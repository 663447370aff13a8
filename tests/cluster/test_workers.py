"""What workers and Temporal do between them. The front end here is its service, with no HTTP."""

import asyncio
import json
import os
import ssl
import sys
import threading
from contextlib import closing, suppress
from pathlib import Path

import httpx2
import pytest
import sqlalchemy as sa
import trustme
from cluster.drills import until
from cluster.rig import Cluster, running_servers
from runtime.bench import run
from support import Refuse, reserved_port
from temporalio.client import Client

from tertulia.cluster import connection
from tertulia.cluster.front_end import FrontEnd
from tertulia.cluster.versions import team_version
from tertulia.errors import ConfigError
from tertulia.store.inbox import Incoming
from tertulia.store.limits import Limits
from tertulia.teams.loading import load_factory
from tertulia.testing import Call

TEAM = f"{Path(__file__).parents[1] / 'server/served_teams.py'}:team"


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with running_servers(tmp_path_factory.mktemp("servers")) as running:
        yield running


@pytest.fixture
def cluster(servers, server, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(tmp_path / "none.toml"))
    endpoint = {"base_url": server.url, "api_key": "sk-CANARY-0123456789"}
    (tmp_path / "scene.json").write_text(json.dumps({"team": "with_tools", "endpoint": endpoint}))
    (tmp_path / "deeds.txt").touch()
    with closing(Cluster(tmp_path, *servers, TEAM, {})) as made:
        yield made


def with_front_end(cluster, scene, **limits):
    async def play():
        front_end = FrontEnd(lambda: None, cluster.store, Limits(**limits), cluster.temporal.address)
        await front_end.open()
        try:
            return await scene(front_end, await new_chat(front_end))
        finally:
            await front_end.close()

    return run(play())


async def new_chat(front_end):
    return await front_end.store.create("ana")


async def say(front_end, chat, text):
    result = await front_end.result(chat.id, (await send(front_end, chat, text)).turn)
    await front_end.mark_question_seen(chat.id, result)
    return result


async def send(front_end, chat, text):
    return await front_end.send(chat, Incoming(text, {}))


def deeds(cluster):
    return (cluster.home / "deeds.txt").read_text().splitlines()


def test_temporal_gets_ids_only_and_every_stored_turn_is_run(cluster, server):
    port, gate = reserved_port(), threading.Event()
    cluster.worker("--metrics-port", str(port)).ready()

    async def scene(front_end, chat):
        client = await Client.connect(cluster.temporal.address)
        queue = connection.task_queue(front_end.database)
        handles = [client.get_workflow_handle(f"{queue}-{chat.id}-{turn}") for turn in (1, 2, 3, 4)]

        # The front end that stored this message died before it could tell Temporal.
        server.model("bot", Call("work", label="CANARY"), "CANARY answer")
        await front_end.inbox.accept(chat, Incoming("CANARY question", {}))
        assert (await front_end.result(chat.id, 1))["text"] == "CANARY answer"

        server.model("bot", Refuse(400, "CANARY refusal"))
        assert (await say(front_end, chat, "CANARY again"))["status"] == "failed"

        # An activity fails, with an error that quotes the conversation, until the constraint is gone.
        def change(how):
            return front_end.database.write(lambda db: db.execute(sa.text(f"ALTER TABLE turns {how}")).close())

        await change("ADD CONSTRAINT broken CHECK (changes IS NULL) NOT VALID")
        server.model("bot", then="CANARY retried")  # a last reply is stored with the answer, or else asked again
        await send(front_end, chat, "CANARY once more")
        seen = ""
        while "IntegrityError" not in seen:
            with suppress(Exception):
                seen = str((await handles[2].describe()).raw_description)
            await asyncio.sleep(0.1)
        await change("DROP CONSTRAINT broken")
        assert (await front_end.result(chat.id, 3))["text"] == "CANARY retried"

        # A new run of the workflow counts its attempts from one again. The front end's limits hold in the worker.
        server.model("bot", lambda request: gate.wait(60) and "CANARY late", then=Call("work", label="CANARY"))
        asked = len(server.requests)
        await send(front_end, chat, "CANARY last")
        await until(lambda: len(server.requests) > asked)
        await handles[3].terminate()
        await client.start_workflow("tertulia.turn.1", args=[chat.id, 4], id=handles[3].id, task_queue=queue)
        assert (await front_end.result(chat.id, 4))["stop_reason"] == "budget"
        gate.set()

        for handle in handles:
            await handle.result()
        events = [event for handle in handles for event in (await handle.fetch_history()).events]
        return seen.encode(), b"".join(event.SerializeToString() for event in events), chat.id

    described, history, chat = with_front_end(cluster, scene, tokens=300)
    assert chat.encode() in history and b"IntegrityError" in history
    files = b"".join(path.read_bytes() for path in cluster.temporal.home.glob("temporal.*"))
    assert chat.encode() in files and b"CANARY" not in described + history + files
    assert "CANARY" not in (cluster.home / "errors.txt").read_text()
    metrics = httpx2.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text
    assert 'tertulia_turns_total{reason="model",status="failed"} 1.0' in metrics


def test_an_upgrade_keeps_a_turn_on_its_version_while_that_has_a_worker(cluster, server):
    old = cluster.worker("--team-version", "old", "--max-turns", "1", "--grace", "120").ready()

    async def version(front_end, chat):
        return f"version {(await front_end.store.find(chat.id)).version},"

    async def scene(front_end, early):
        late, busy, gate = await new_chat(front_end), await new_chat(front_end), threading.Event()
        for chat in (early, late):
            server.model("bot", Call("book", nights=1))
            assert (await say(front_end, chat, "Book"))["status"] == "waiting"

        # The old worker is full, so the new one is given the reply. It must pass it back.
        server.model("bot", lambda request: gate.wait(120) and Call("work", label="last", seconds=1), then="Done.")
        await send(front_end, busy, "Go")
        await until(lambda: len(server.requests) == 3)
        new = await asyncio.to_thread(cluster.worker("--team-version", "new").ready)
        assert (await say(front_end, early, "yes"))["text"] == "Done."
        assert await version(front_end, early) in old.banner

        # It drains: its last turn ends there, with nothing cut short or repeated.
        old.process.terminate()
        gate.set()
        assert (await front_end.result(busy.id, 1))["text"] == "Done."
        assert await version(front_end, busy) in old.banner and await asyncio.to_thread(old.process.wait, 60) == 0

        assert (await say(front_end, late, "yes"))["text"] == "Done."
        assert await version(front_end, late) in new.banner

    with_front_end(cluster, scene)
    assert deeds(cluster) == ["booked 1", "began last", "ended last", "booked 1"] and len(server.requests) == 6
    assert (cluster.home / "errors.txt").read_text() == ""


def test_a_worker_that_blocks_keeps_its_turn_and_one_that_leaves_hands_it_over_whole(cluster, server):
    # It leaves after two thirds of its grace, which is longer than Temporal waits for a heartbeat.
    cluster.team = f"{Path(__file__).with_name('blocking_team.py')}:team"
    cluster.env["MODEL_URL"] = server.url
    leaving = cluster.worker("--grace", "18").ready()

    async def scene(front_end, chat):
        server.model("bot", Call("block"), Call("work"), "Done.")
        await send(front_end, chat, "Go")
        await until(lambda: deeds(cluster))
        leaving.process.terminate()
        assert await asyncio.to_thread(leaving.process.wait, 60) == 0 and len(server.requests) == 1
        cluster.worker()
        assert (await front_end.result(chat.id, 1))["text"] == "Done."

    with_front_end(cluster, scene)
    assert "unblocked" in server.prompt("bot") and len(server.requests) == 3


def test_a_version_is_the_source_of_the_team_and_of_what_it_imports_beside_it(monkeypatch):
    def version(helper, newline="\n"):
        Path("upgraded_app.py").write_text("import upgraded_helper\nteam = print\n", newline=newline)
        Path("upgraded_helper.py").write_text(helper)
        load_factory("upgraded_app.py:team")
        try:
            return team_version("upgraded_app.py:team")
        finally:
            del sys.modules["upgraded_app"], sys.modules["upgraded_helper"]

    monkeypatch.setattr(sys, "path", [*sys.path])
    assert version("a = 1") == version("a = 1", "\r\n") != version("a = 2")


def test_tls_and_the_api_key_come_from_the_environment(cluster, monkeypatch):
    """Through a proxy of the test's own, which demands a client certificate and notes the headers."""
    authority, sent = trustme.CA(), bytearray()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("temporal.test").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    context.set_alpn_protocols(["h2"])
    ours = authority.issue_cert("worker.test")
    pems = {
        "SERVER_CA_CERT": authority.cert_pem,
        "CLIENT_CERT": ours.cert_chain_pems[0],
        "CLIENT_KEY": ours.private_key_pem,
    }
    for name, pem in pems.items():
        pem.write_to_path(name)
        monkeypatch.setenv(f"TEMPORAL_TLS_{name}_PATH", str(Path(name).absolute()))
    monkeypatch.setenv("TEMPORAL_TLS_SERVER_NAME", "temporal.test")
    monkeypatch.setenv("TEMPORAL_API_KEY", "CANARY-key")

    async def pump(reader, writer, copy):
        with closing(writer), suppress(OSError):
            while data := await reader.read(65536):
                copy += data
                writer.write(data)

    async def forward(reader, writer):
        their_reader, their_writer = await asyncio.open_connection("127.0.0.1", cluster.temporal.port)
        await asyncio.gather(pump(reader, their_writer, sent), pump(their_reader, writer, bytearray()))

    async def connect():
        proxy = await asyncio.start_server(forward, "127.0.0.1", 0, ssl=context)
        with closing(proxy):
            await connection.connect(address := f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
            monkeypatch.setenv("TEMPORAL_NAMESPACE", "absent")
            with pytest.raises(ConfigError, match="absent") as refusal:
                await connection.connect(address)
        return str(refusal.value)

    assert "CANARY" not in asyncio.run(connect())
    # "Bearer CANARY-key", in the Huffman code that HTTP/2 gives a header
    assert bytes.fromhex("ba51d85b14bd0e9876f35ba97d7f") in sent


@pytest.mark.parametrize(
    ("store", "address", "reason"),
    [("sqlite:///s.db", "{}", "postgresql://"), (None, "grpc://key:CANARY@{}", "HOST:PORT")],
)
def test_wrong_settings_are_refused_before_anything_connects(cluster, store, address, reason):
    with pytest.raises(ConfigError, match=reason) as refusal:
        FrontEnd(lambda: None, store or cluster.store, None, address.format(cluster.temporal.address))
    assert "CANARY" not in str(refusal.value)
