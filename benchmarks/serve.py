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
from tertulia.testing.scripted import Call, completion

USERS, MODEL_SECONDS = 100, 2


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
    return Team(user, GroupChatManager(GroupChat([guide, researcher], speaker_selection_method=choose)), guide)


def run_model(listener):
    """A script, not a model. Each reply repeats every tag in its request, so a mixed history would show."""
    from aiohttp import web

    async def answer(http):
        request = await http.json()
        last = request["messages"][-1]
        tags = " ".join(sorted(set(re.findall(r"#\d+[ab]", json.dumps(request["messages"])))))
        if last["content"] in ("wait", "idle"):
            reply = Call("book", nights=2) if last["content"] == "wait" else "Hello. TERMINATE"
        else:
            await asyncio.sleep(MODEL_SECONDS)
            if request["model"] == "researcher":
                reply = f"Notes on {tags}" if last["role"] == "tool" else Call("look_up", topic=tags)
            else:
                reply = f"{tags}\nTERMINATE" if last["content"].startswith("Notes") else f"Look up {tags}"
        return web.json_response(completion(reply, request, 1))

    app = web.Application()
    app.router.add_post("/v1/chat/completions", answer)
    web.run_app(app, sock=listener, backlog=4096, print=None)


async def post(http, number, path, content=None):
    headers = {"Authorization": f"Bearer key{number % USERS}"}
    async with http.post(path, json={"content": content}, headers=headers, raise_for_status=True) as response:
        return await response.json()


async def start(http, number):
    return f"/conversations/{(await post(http, number, '/conversations'))['id']}/messages"


async def busy(http, server, count):
    paths = await asyncio.gather(*(start(http, number) for number in range(count)))

    async def turn(number, letters):
        began = time.perf_counter()
        result = await post(http, number, paths[number], f"Plan #{number}{letters[-1]}")
        assert result["text"] == " ".join(f"#{number}{letter}" for letter in letters), result
        return time.perf_counter() - began

    for letters in ("a", "ab"):
        before = cpu(server)
        seconds = await asyncio.gather(*(turn(number, letters) for number in range(count)))
        print(
            f"Turn {len(letters)} of {count:,} conversations at once, with no error or mixed history: "
            f"median {statistics.median(seconds):.1f} s, p95 {statistics.quantiles(seconds, n=20)[-1]:.1f} s, "
            f"slowest {max(seconds):.1f} s (the model takes {4 * MODEL_SECONDS} s); "
            f"server CPU {(cpu(server) - before) / count * 1000:.1f} ms a turn, memory {megabytes(server):.0f} MB"
        )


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
