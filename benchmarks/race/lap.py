"""One contestant's lap of one race, in that contestant's own environment: lap.py CONTESTANT RACE SERVER_URL

A contestant is a module whose functions build the agents and return the work to be timed, sync or async:

    tools(url)                        one chat with the tool `add`, if there is a sync API
    many(url, count)                  a list of `count` such chats through the async API
    group(speaker_url, selector_url)  five agents, 30 replies, each speaker chosen by a model
    stream(url, hear), a_stream(...)  one streamed reply, whose pieces go to `hear`
    build(url)                        two agents and no chat
"""

import asyncio
import importlib
import inspect
import json
import os
import sys
import time

NEEDS = {"sync": "tools", "async": "many", "many": "many", "start": "many"}
REPLIES = TOKENS = 50

name, race, server = sys.argv[1:]
contestant = importlib.import_module(f"contestants.{name}")
loop = asyncio.new_event_loop()
asyncio.set_event_loop(loop)


def one_chat(calls, style):
    url = f"{server}/tools-{calls}-0/v1"
    return contestant.tools(url) if style == "sync" else contestant.many(url, 1)[0]


def prepare(chats):
    if race == "group":
        return contestant.group(f"{server}/speaker/v1", f"{server}/selector/v1")
    if race == "many":
        works = contestant.many(f"{server}/tools-9-100/v1", chats)
        return lambda: asyncio.gather(*(work() for work in works))
    return one_chat(50, race)


def finish(work):
    if inspect.isawaitable(result := work()):
        loop.run_until_complete(result)


def stats():
    from urllib.request import urlopen

    return json.load(urlopen(f"{server}/stats"))


def streamed_lap():
    heard = []
    reply = getattr(contestant, race)(f"{server}/stream-{TOKENS}/v1", heard.append)

    async def a_replies(count):
        for _ in range(count):
            await reply()

    def replies(count):
        return a_replies(count) if race == "a_stream" else [reply() for _ in range(count)]

    finish(lambda: replies(5))
    heard.clear()
    stats()
    cpu = time.process_time()
    finish(lambda: replies(REPLIES))
    cpu = time.process_time() - cpu
    assert "".join(heard).count("word") == REPLIES * TOKENS, "Not every token was heard once."
    return {"cpu": cpu, **stats()}


def lap():
    if race.endswith("stream"):
        return streamed_lap()
    if race == "build":
        contestant.build(server)
        return {"cpu": time.process_time()}
    if race == "start":
        finish(one_chat(0, "sync" if hasattr(contestant, "tools") else "async"))
        return {"cpu": time.process_time(), **stats()}
    finish(prepare(chats=2))  # imports and other first-time costs belong to the race called "start"
    work = prepare(chats=200)
    stats()
    cpu, wall = time.process_time(), time.perf_counter()
    finish(work)
    return {"cpu": time.process_time() - cpu, "wall": time.perf_counter() - wall, **stats()}


print(json.dumps(lap() if hasattr(contestant, NEEDS.get(race, race)) else None), flush=True)
os._exit(0)  # tearing down is not timed
