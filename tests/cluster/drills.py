"""Break one part of a busy cluster, and check that nothing was lost, doubled or repeated.

One conversation in four is elaborate: its turns have calls that overlap, change state and wait for approval, and each
is followed by a fork. The tests run these small, and benchmarks/cluster.py at full size.
"""

import asyncio
import itertools
import json
import signal
import time
from collections import Counter, defaultdict
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

import aiohttp
from aiohttp import web

from tertulia.testing.scripted import Call, chunks, completion

TEAM = f"{Path(__file__).with_name('drill_team.py')}:team"
USERS, TOOL_CALLS = 20, 2  # so a turn has three model calls


def settings(listener, tool_seconds):
    return {
        "MODEL_URL": f"http://127.0.0.1:{listener.getsockname()[1]}/v1",
        "TOOL_SECONDS": str(tool_seconds),
        "TERTULIA_API_KEYS": ",".join(f"user{number}:key{number}" for number in range(USERS)),
        "TERTULIA_OPERATOR_KEY": "operator",
    }


class Asked(NamedTuple):
    at: float
    process: int
    message: str
    step: int


class Model:
    """A script, not a model. Each reply has its own number, so later requests show which reply was kept."""

    def __init__(self, seconds):
        self.seconds, self.asked, self.kept, self.wrong_state = seconds, [], defaultdict(set), []

    async def answer(self, http):
        request = await http.json()
        messages = request["messages"]
        said = [message["content"] for message in messages if message["role"] == "user"]
        step = sum("tool_calls" in message for message in messages) - TOOL_CALLS * (len(said) - 1)
        notes = [
            message["content"].split()[1:] for message in messages if (message["content"] or "").startswith("Notes:")
        ]
        self.wrong_state += [now for before, now in itertools.pairwise([[], *notes]) if now[:-1] != before]
        for call in (call for message in messages for call in message.get("tool_calls", ())):
            arguments = json.loads(call["function"]["arguments"])
            self.kept[arguments["step"]].add(arguments["call"])
        process = int(http.headers["Authorization"].rpartition("-")[2])
        self.asked.append(Asked(time.monotonic(), process, said[-1], step))
        number = len(self.asked)
        await asyncio.sleep(self.seconds)
        names = [["work", "note"], ["signed_work"]][step] if said[-1].endswith("+") and step < TOOL_CALLS else ["work"]
        calls = [Call(name, step=f"{said[-1]}/{step}", call=number) for name in names]
        whole = completion(calls if step < TOOL_CALLS else " ".join(said), request, number)
        if not request.get("stream"):
            return web.json_response(whole)
        body = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks(whole))
        return web.Response(text=f"{body}data: [DONE]\n\n", content_type="text/event-stream")

    @asynccontextmanager
    async def serving(self, listener):
        app = web.Application()
        app.router.add_post("/v1/chat/completions", self.answer)
        await (runner := web.AppRunner(app, shutdown_timeout=0.1)).setup()
        await web.SockSite(runner, listener.dup(), backlog=4096).start()
        try:
            async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
                yield http
        finally:
            await runner.cleanup()


class Drill:
    """Conversations that each send one message after another. A request that fails goes to the next front end."""

    def __init__(self, cluster, model, http):
        self.cluster, self.model, self._http = cluster, model, http
        self._next, self.is_over = itertools.count(), False
        self.answered, self.seconds, self.figures = {}, [], Counter()

    async def request(self, method, path, key, content=None, body=None):
        headers = {"Authorization": f"Bearer {key}"} | ({"Idempotency-Key": content} if content else {})
        while True:
            url = self.cluster.front_ends[next(self._next) % len(self.cluster.front_ends)].url + path
            try:
                async with self._http.request(
                    method, url, json={"content": content} if content else body, headers=headers
                ) as reply:
                    if reply.status != 503:
                        assert reply.status == 200 or (body and reply.status == 409), await reply.text()
                        return await reply.text()
            except aiohttp.ClientError:
                pass
            self.figures["requests sent again"] += 1
            await asyncio.sleep(0.5)

    async def converse(self, number, most_turns=None, is_elaborate=False):
        """Gives each conversation that it used, with the numbers of the turns that its messages began."""
        key, said, turn = f"key{number % USERS}", [], 0
        chat = name = json.loads(await self.request("POST", "/conversations", key))["id"]
        turns = defaultdict(list)
        while not said or not (self.is_over or len(said) == most_turns):
            said.append(f"{name[:12]}.{len(said) + 1}{'+' * is_elaborate}")
            turns[chat].append(turn + 1)
            began = time.monotonic()
            result = json.loads(await self.request("POST", f"/conversations/{chat}/messages", key, said[-1]))
            if is_elaborate:  # a decision that is sent again is refused, and harmless
                await self.request("POST", f"/approvals/{chat}-{turn + 1}", "operator", body={"approve": True})
                result = json.loads(await self.request("GET", f"/conversations/{chat}/turns/{turn + 2}?wait=true", key))
                chat = json.loads(await self.request("POST", f"/conversations/{chat}/fork", key))["id"]
            turn += 1 + is_elaborate
            assert (result["turn"], result["text"]) == (turn, " ".join(said)), result
            self.answered[said[-1]] = time.monotonic()
            self.seconds.append(time.monotonic() - began)
        return turns

    async def run(self, failure, conversations):
        async def joining(number):
            await asyncio.sleep(number / conversations * self.model.seconds * 3)  # so they are at different steps
            return await self.converse(number, is_elaborate=number % 4 == 3)

        async def breaking():
            await until(lambda: len({asked.message[:12] for asked in self.model.asked}) == conversations)
            await failure(self)
            self.is_over = True

        _, *chats = await asyncio.gather(breaking(), *map(joining, range(conversations)))
        await asyncio.gather(*(self._check(*chat, n % 4 == 3) for n, used in enumerate(chats) for chat in used.items()))
        assert not self.model.wrong_state, "A change of state was lost, or made twice."
        deeds = Counter((self.cluster.home / "deeds.txt").read_text().split())
        assert max(deeds.values()) == 1, "A tool ran twice."
        assert all(len(calls) == 1 for calls in self.model.kept.values()), "A finished model call was made again."
        steps = [f"{message}/{step}" for message in self.answered for step in range(TOOL_CALLS)]
        assert sum(step not in deeds for step in steps) <= self.figures["tool calls reported as interrupted"]
        self.figures["turns"] = len(self.answered)
        self.figures["model calls in flight sent again"] = len(self.model.asked) - len(self.answered) * (TOOL_CALLS + 1)
        return self.figures

    async def _check(self, chat, turns, is_elaborate):
        """Each turn's log has one message, one answer and each step once, with nothing after the answer."""
        stream = await self.request("GET", f"/conversations/{chat}/events?follow=false", "operator")
        events = [json.loads(line[6:]) for line in stream.splitlines() if line.startswith("data: ")]
        steps = [
            event for event in events if event["type"] in ("message", "decision", "model", "tool", "done", "failed")
        ]
        one_turn = [(0, kind) for kind in ("message", *["model", "tool"] * TOOL_CALLS, "model", "done")]
        if is_elaborate:
            asking, decided = ("message", "model", "tool", "tool", "model"), ("decision", "tool", "model", "done")
            one_turn = [(later, kind) for later, kinds in enumerate((asking, decided)) for kind in kinds]
        assert [(e["turn"], e["type"]) for e in steps] == [(n + later, k) for n in turns for later, k in one_turn]
        assert events[-1]["type"] == "done"
        self.figures["tool calls reported as interrupted"] += sum("interrupted" in e.get("result", "") for e in steps)

    async def stop_a_busy_worker(self, how):
        """Signal the worker that has just called the model, and wait until each of its turns has gone on elsewhere."""
        count = len(self.model.asked)
        await until(lambda: len(self.model.asked) > count)
        victim = next(w for w in self.cluster.workers if w.process.pid == self.model.asked[-1].process)
        victim.process.send_signal(how)
        stopped, pid = time.monotonic(), victim.process.pid
        await asyncio.sleep(1)
        held = {m for m, p in {a.message: a.process for a in self.model.asked}.items() if p == pid}

        def moved():
            others = {a.message: a.at for a in reversed(self.model.asked) if a.at > stopped and a.process != pid}
            return [others.get(message) or self.answered.get(message) for message in held]

        await until(lambda: all(moved()), 0.25)
        self.figures["turns taken over"] = sum(at > stopped + 1 for at in moved())
        self.figures["seconds until the last of them went on"] = round(max(moved()) - stopped, 1)
        return victim

    async def time_recovery(self):
        back = time.monotonic()
        waiting = {asked.message for asked in self.model.asked} - self.answered.keys()
        await until(lambda: waiting <= self.answered.keys() and self.model.asked[-1].at > back)
        self.figures["seconds until every begun turn had ended"] = round(time.monotonic() - back, 1)


async def until(condition, pause=0.02):
    async with asyncio.timeout(150):
        while not condition():
            await asyncio.sleep(pause)


async def kill_a_worker(drill):
    drill.cluster.workers.remove(await drill.stop_a_busy_worker(signal.SIGKILL))
    drill.cluster.workers.append(await asyncio.to_thread(drill.cluster.worker().ready))


async def pause_a_worker(drill):
    victim = await drill.stop_a_busy_worker(signal.SIGSTOP)
    victim.process.send_signal(signal.SIGCONT)  # its turns wake up, with results to store
    count = len(drill.model.asked)
    await until(lambda: any(asked.process == victim.process.pid for asked in drill.model.asked[count:]))


async def kill_a_front_end(drill):
    drill.cluster.front_ends[0].stop()
    await drill.time_recovery()
    drill.cluster.front_ends[0] = await asyncio.to_thread(drill.cluster.front_end().ready)


async def restart_postgresql(drill):
    await asyncio.to_thread(drill.cluster.postgres.control, "stop")  # at once, as in a crash
    await asyncio.sleep(3)
    await asyncio.to_thread(drill.cluster.postgres.control, "start")
    await drill.time_recovery()


async def restart_temporal(drill):
    drill.cluster.temporal.stop()
    await asyncio.sleep(3)
    await asyncio.to_thread(drill.cluster.temporal.start)
    await drill.time_recovery()


FAILURES = (kill_a_worker, pause_a_worker, kill_a_front_end, restart_postgresql, restart_temporal)


async def run(cluster, listener, failure, conversations, model_seconds):
    model = Model(model_seconds)
    async with model.serving(listener) as http:
        return await Drill(cluster, model, http).run(failure, conversations)
