"""One `tertulia serve` process on SQLite, with a loopback model: many turns at once, many at rest, or one long one.

python benchmarks/serve.py busy [CONVERSATIONS]
python benchmarks/serve.py resting [CONVERSATIONS]
python benchmarks/serve.py long [TURNS]
"""

import asyncio
import json
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import accumulate
from multiprocessing import Process

import psutil

from tertulia import (
    AssistantAgent,
    GroupChat,
    GroupChatManager,
    Team,
    UserProxyAgent,
    needs_approval,
    register_function,
)
from tertulia.testing.scripted import Call, chunks, completion

USERS, MODEL_SECONDS = 100, 2
PROSE = "Start at the castle, walk down through the old town, and end the day by the river. "


def look_up(topic: str) -> str:
    return f"Facts about {topic}. " * 20


@needs_approval
def book(nights: int) -> str:
    return "Booked."


def team():
    """A turn is four model calls and a tool call: guide, researcher, the tool, researcher, guide."""
    endpoint = {"base_url": os.environ["MODEL_URL"], "api_key": "none", "price": [0.001, 0.002], "max_retries": 0}
    guide, researcher = (
        AssistantAgent(n, f"You are the {n}.", {"model": n, **endpoint}) for n in ("guide", "researcher")
    )
    for tool, agent in ((look_up, researcher), (book, guide)):
        register_function(tool, caller=agent, executor=agent, description=tool.__name__)

    def choose(last, group):
        message = group.messages[-1]
        if message.get("tool_calls") or message.get("tool_responses"):
            return last
        return researcher if last is guide else guide

    user = UserProxyAgent("user", human_input_mode="NEVER", code_execution_config=False)
    manager = GroupChatManager(GroupChat([guide, researcher], speaker_selection_method=choose))
    return Team(user, manager, guide, stream=True)


def run_model(listener):
    """A script, not a model. Each reply repeats every tag in its request, so a mixed history would show."""
    from aiohttp import web

    async def answer(http):
        request = await http.json()
        last = request["messages"][-1]
        tags = " ".join(sorted(set(re.findall(r"#\d+[a-z]", json.dumps(request["messages"])))))
        seconds, began = MODEL_SECONDS, time.monotonic()
        if last["content"].endswith(("wait", "idle")):
            reply, seconds = Call("book", nights=2) if last["content"].endswith("wait") else "Hello. TERMINATE", 0
        elif request["model"] == "researcher":
            reply = f"Notes on {tags}" if last["role"] == "tool" else Call("look_up", topic=tags)
        else:
            reply = f"{PROSE}{tags}\nTERMINATE" if "Notes" in last["content"] else f"Look up {tags}"
        whole = completion(reply, request, 1) | {"usage": {"prompt_tokens": 200, "completion_tokens": 20}}
        if not request.get("stream"):
            await asyncio.sleep(seconds)
            return web.json_response(whole)
        response, pieces = web.StreamResponse(headers={"Content-Type": "text/event-stream"}), list(chunks(whole))
        await response.prepare(http)
        for number, piece in enumerate(pieces, 1):  # evenly over the reply's time
            await asyncio.sleep(began + seconds * number / len(pieces) - time.monotonic())
            await response.write(f"data: {json.dumps(piece)}\n\n".encode())
        await response.write_eof(b"data: [DONE]\n\n")
        return response

    app = web.Application()
    app.router.add_post("/v1/chat/completions", answer)
    web.run_app(app, sock=listener, backlog=4096, print=None)


def key(number):
    return {"Authorization": f"Bearer key{number % USERS}"}


async def post(http, number, path, content=None):
    async with http.post(path, json={"content": content}, headers=key(number), raise_for_status=True) as response:
        return await response.json()


async def start(http, number):
    return f"/conversations/{(await post(http, number, '/conversations'))['id']}/messages"


async def busy(http, server, count):
    paths = await asyncio.gather(*(start(http, number) for number in range(count)))

    streams = await asyncio.gather(
        *(
            http.get(path.replace("messages", "events"), headers=key(n), raise_for_status=True)
            for n, path in enumerate(paths)
        )
    )

    async def turn(number, letters):
        began, tokens = time.perf_counter(), []
        await post(http, number, f"{paths[number]}?wait=false", f"Plan #{number}{letters[-1]}")
        async for line in streams[number].content:
            event = json.loads(line[6:]) if line.startswith(b"data: ") else {}
            if event.get("type") == "token":
                tokens = [event["text"]] if event["first"] else [*tokens, event["text"]]
            elif "status" in event and event["type"] != "step":
                break
        wanted = PROSE + " ".join(f"#{number}{letter}" for letter in letters)
        assert event.get("text") == wanted and wanted.startswith("".join(tokens)), (event, tokens)
        streamed.append("".join(tokens) == wanted)
        return time.perf_counter() - began

    for letters in accumulate("abcdefgh"):
        before, streamed = cpu(server), []
        seconds = await asyncio.gather(*(turn(number, letters) for number in range(count)))
        p95 = statistics.quantiles(seconds, n=20)[-1]
        print(
            f"Turn {len(letters)} of {count:,} streamed conversations at once, with no error or mixed history: "
            f"median {statistics.median(seconds):.1f} s, p95 {p95:.1f} s ({p95 / (4 * MODEL_SECONDS):.2f}x), "
            f"slowest {max(seconds):.1f} s (the model takes {4 * MODEL_SECONDS} s); "
            f"{sum(streamed):,} streamed to their last word; "
            f"server CPU {(cpu(server) - before) / count * 1000:.1f} ms a turn, memory {megabytes(server):.0f} MB"
        )
    for stream in streams:
        stream.close()


async def resting(http, server, count):
    async def fill(numbers):
        for number in numbers:
            content, status = (("wait", "waiting"), ("idle", "done"))[number % 2]
            assert (await post(http, number, await start(http, number), content))["status"] == status

    async def measured(many):
        numbers = iter(range(many))
        await asyncio.gather(*(fill(numbers) for _ in range(20)))
        await asyncio.sleep(1)
        before = cpu(server)
        await asyncio.sleep(10)
        return megabytes(server), (cpu(server) - before) * 10

    (memory, load), (memory_after, load_after) = await measured(20), await measured(count)
    print(
        f"{count:,} conversations, half waiting and half idle: memory {memory:.0f} -> {memory_after:.0f} MB, "
        f"CPU at rest {load:.1f}% -> {load_after:.1f}%"
    )


async def long(http, server, count):
    path, seconds = await start(http, 0), []
    for _ in range(count):
        began = time.perf_counter()
        assert (await post(http, 0, path, "idle"))["status"] == "done"
        seconds.append(time.perf_counter() - began)
    for turn in (count // 100, count // 10, count):
        print(f"Turn {turn:,}, of one instant call: {1000 * statistics.median(seconds[turn - 9 : turn]):.0f} ms")


def cpu(process):
    return sum(process.cpu_times()[:2])


def megabytes(process):
    return process.memory_info().rss / 1e6


async def drive(scene, url, server, count):
    import aiohttp

    async with aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0)) as http:
        await scene(http, server, count)


def main(name="busy", count=None):
    from tertulia.server.process import allow_many_connections

    allow_many_connections()
    scene, usual = {"busy": (busy, 1_000), "resting": (resting, 10_000), "long": (long, 1_000)}[name]
    listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
    Process(target=run_model, args=(listener,), daemon=True).start()
    env = os.environ | {
        "MODEL_URL": f"http://127.0.0.1:{listener.getsockname()[1]}/v1",
        "TERTULIA_API_KEYS": ",".join(f"user{number}:key{number}" for number in range(USERS)),
    }
    command = [sys.executable, "-m", "tertulia", "serve", f"{os.path.abspath(__file__)}:team", "--port", "0"]
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")
    with (
        tempfile.TemporaryDirectory() as home,
        subprocess.Popen(command, cwd=home, env=env, stdout=subprocess.PIPE, text=True) as server,
    ):
        try:
            url = re.search(r"http://[^/]+", server.stdout.readline())[0]
            asyncio.run(drive(scene, url, psutil.Process(server.pid), int(count or usual)))
        finally:
            server.terminate()


if __name__ == "__main__":
    main(*sys.argv[1:])
