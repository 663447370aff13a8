"""What takes a process of its own: kills, signals, options and mounting."""

import asyncio
import json
import math
import os
import random
import subprocess
import threading
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import httpx2
import pytest
from fastapi import FastAPI
from support import proxy

from tertulia import AssistantAgent, Team
from tertulia.errors import ConfigError
from tertulia.server import create_app
from tertulia.testing import Call

STEPS = 12


def stepwise(request):
    """Tools, two at a time, and code by turns. It depends on the request alone, so a repeat would show."""
    messages = request["messages"]
    label = f"{messages[1]['content']}.{(step := sum(m['role'] == 'assistant' for m in messages))}"
    time.sleep(0.02)
    if step > STEPS:  # in a fork
        return messages[-1]["content"] if messages[-1]["role"] == "tool" else Call("recall")
    if step == STEPS:
        return f"Finished {label}"
    if step % 4 == 3:
        return f"```sh\necho {label} >> runs.txt\n```"
    calls = [Call("work", label=f"{label}{side}", seconds=0.02) for side in "ab"]
    return [calls[0], Call("sign", label=label)] if step == 1 else calls


def test_kill_9_loses_no_turn_and_repeats_nothing_finished(own_process, server):
    dice, site = random.Random(os.environ.get("KILL_SEED", "1")), own_process().stage("with_tools", server.url).start()
    point = dice.randint(1, 8)  # the request after which the next kill comes

    def paced(request):
        """The turns get only a little past that point, so that each kill finds work left."""
        number = len(server.requests)
        site.until(lambda: number <= point + 4)
        return stepwise(request)

    server.model("bot", then=paced)
    ana = site.client("user0")
    chats = {name: ana.start() for name in "wxyz"}
    for name, chat in chats.items():
        assert ana.say(chat, name, wait=False).status_code == 202
    kills = []

    def approving(condition):
        with site.client("operator") as operator:
            for approval in operator.get("/approvals").json()["approvals"]:
                operator.post(f"/approvals/{approval['id']}?wait=false", json={"approve": True})
        return condition

    for is_last_kill in (False, False, False, True):
        site.until(lambda: approving(len(server.requests) >= point))  # noqa: B023
        time.sleep(dice.uniform(0, 0.04))
        site.stop()
        kills.append(len(server.requests))
        point = math.inf if is_last_kill else kills[-1] + dice.randint(1, 8)
        site.start()
    site.until(lambda: approving(len({r["messages"][1]["content"] for r in server.requests if is_last(r)}) == 4))
    ana, operator, interrupted = site.client("user0"), site.client("operator"), 0
    for name, chat in chats.items():
        result = ana.get(f"{chat}/turns/2?wait=true").json()
        assert result["text"] == f"Finished {name}.{STEPS}"
        assert result["cost"]["usage_excluding_cached_inference"]["bot"]["total_tokens"] == 110 * (STEPS + 1)
        logged = operator.events(chat)
        kinds = Counter(event["type"] for event in logged)
        assert [kinds[kind] for kind in ("message", "model", "tool", "code", "done")] == [1, STEPS + 1, 18, 3, 1]
        interrupted += sum("interrupted" in event.get("result", "") for event in logged)
        runs = ana.get(f"{chat}/files/runs.txt").text.split()
        assert len(runs) == len(set(runs))
        # Only the call in flight at a kill may be sent again: never one that a later call shows to have finished.
        lengths = [len(r["messages"]) for r in server.requests if r["messages"][1]["content"] == name]
        assert lengths == sorted(lengths) and len(lengths) <= STEPS + 1 + len(kills)
        # A finished call's change of state is there once, in a fork too.
        finished = sorted(
            e["result"].split()[1] for e in logged if e["type"] == "tool" and "SECRET-RESULT" in e["result"]
        )
        state, user_state = json.loads(
            ana.say(f"/conversations/{ana.post(f'{chat}/fork').json()['id']}", "?").json()["text"]
        )
        assert sorted(state) == sorted(label for label in user_state if label.startswith(name))
        assert len(set(state)) == len(state) and set(finished) <= set(state) <= {deed[6:] for deed in site.deeds}
    assert max(Counter(site.deeds).values()) == 1
    assert sum(deed.startswith("ended") for deed in site.deeds) >= 4 * 17 - interrupted


def is_last(request):
    return sum(message["role"] == "assistant" for message in request["messages"]) == STEPS


def test_a_question_outlives_a_kill_and_a_stop_is_graceful(own_process, server):
    site = own_process().stage("with_tools", server.url).start()
    server.model("bot", Call("book", nights=3), Call("work", label="slow", seconds=1), "Booked.")
    chat = (ana := site.client("user0")).start()
    assert ana.say(chat, "Book").json()["status"] == "waiting"
    second = subprocess.run(site.command, cwd=site.home, env=site.env, capture_output=True, text=True)
    assert second.returncode == 1 and "Another process is already serving" in second.stderr
    site.stop()
    ana = site.start().client("user0")
    with ana.stream("GET", f"{chat}/events") as stream:
        ana.say(chat, "yes", wait=False)
        site.until(lambda: "began slow" in site.deeds)
        site.process.terminate()
        assert [*ana.parsed(stream.iter_lines())][-1]["text"] == "Booked."
    site.process.wait(30)
    assert site.deeds == ["booked 3", "began slow", "ended slow"] and len(server.requests) == 3
    assert (site.home / "errors.txt").read_text() == ""
    assert not any(
        b"sk-canary" in file.read_bytes() for file in (site.home / ".tertulia").glob("store.db*") if file.is_file()
    )


def test_limits(own_process, server):
    options = ("--max-tokens", "200", "--max-user-turns", "1", "--max-per-minute", "5")
    site = own_process(*options).stage("with_tools", server.url).start()
    gate = threading.Event()
    server.model("bot", lambda _: gate.wait(120) and "Done.", then=Call("work", label="quick"))
    ana = site.client()
    one, other = ana.start(), ana.start()
    ana.say(one, "Go", wait=False)
    refused = ana.say(other, "Go")
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
    gate.set()
    assert ana.get(f"{one}/turns/1?wait=true").json()["text"] == "Done."
    assert ana.say(other, "Go").json()["stop_reason"] == "budget" and len(server.requests) == 3
    assert [ana.post("/conversations").status_code for _ in range(3)][-1] == 429
    assert site.client().post("/conversations").status_code == 200


def test_a_turn_that_is_stuck_in_a_tool_ends_at_its_time_limit(own_process, server):
    ana = own_process("--max-seconds", "0.5").stage("stuck", server.url).start().client()
    result = ana.say(ana.start(), "Go").json()
    assert (result["stop_reason"], result["limit"]) == ("budget", "seconds")


def test_the_trip_guide_from_its_ready_link(own_process, server):
    config = server.model("m", "Researcher: museums in Lisbon?", Call("search_places", city=" LISBON", kind="museums"),
                          "Notes: the tile museum.", "See the tile museum. TERMINATE")  # fmt: skip
    example = Path(__file__).parents[2] / "examples/trip_guide.py"
    site = own_process(team=f"{example}:trip_guide", env={"OAI_CONFIG_LIST": json.dumps([config])}).start()
    client = site.client()
    assert site.url.startswith("http://127.0.0.1:")
    client.headers["Authorization"] = f"Bearer {site.banner.strip().partition('/#key=')[2]}"
    assert client.say(client.start(), "A rainy day in Lisbon?").json()["text"] == "See the tile museum."
    assert "National Tile Museum" in server.prompt("m", 2) and "Prado" not in server.prompt("m", 2)


def test_it_mounts_in_another_app(server):
    config = server.model("bot", "Hello.")
    inner = create_app(lambda: Team(proxy(), AssistantAgent("bot", llm_config=config)), api_keys={"ana": "k"})
    outer = FastAPI()
    outer.mount("/team", inner)

    async def visit():
        transport = httpx2.ASGITransport(outer)
        async with httpx2.AsyncClient(
            transport=transport, base_url="http://app/team", headers={"Authorization": "Bearer k"}
        ) as ana:
            chat = (await ana.post("/conversations")).json()["id"]
            reply = await ana.post(f"/conversations/{chat}/messages", json={"content": "Hi"})
        await inner.state.service.close()
        return reply.json()["text"]

    assert asyncio.run(visit()) == "Hello."


@pytest.mark.parametrize(
    ("keys", "store", "reason"),
    [
        ("hunter2", "sqlite:///s.db", "Item 1 of TERTULIA_API_KEYS"),
        ("ana:hunter2, ben:hunter2", "sqlite:///s.db", "same key"),
        ("Operator:hunter2", "sqlite:///s.db", "TERTULIA_OPERATOR_KEY"),
        ("", "mysql://ana:hunter2@127.0.0.1/db", "sqlite:///PATH"),
        ("", "sqlite:///notes.txt", "not a database"),
    ],
)
def test_bad_settings_are_refused_without_showing_a_key(monkeypatch, keys, store, reason):
    monkeypatch.setenv("TERTULIA_API_KEYS", keys)
    Path("notes.txt").write_text("words " * 100)
    with pytest.raises(ConfigError, match=reason) as refusal:
        create_app(lambda: None, store)
    assert "hunter2" not in str(refusal.value)


def test_a_conversation_has_only_so_many_streams(own_process):
    site = own_process().start()
    ana = site.client()
    with ExitStack() as held:
        chat = ana.start()
        codes = [held.enter_context(ana.stream("GET", f"{chat}/events")).status_code for _ in range(21)]
    assert codes == [200] * 20 + [429]
    site.until(lambda: ana.get(f"{chat}/events?follow=false").is_success)
