"""What the race does not time, at a usual size and at ten times that.  python benchmarks/scale.py [NAME ...]

Figures are this process's CPU, the best of three runs, against the race's scripted loopback server.
"""

import asyncio
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from tertulia import (
    AssistantAgent,
    Cache,
    GroupChat,
    GroupChatManager,
    UserProxyAgent,
    events,
    register_function,
)


def config(script, **settings):
    return {"model": "gpt-4o-mini", "api_key": "sk-benchmark", "base_url": f"{URL}/{script}/v1", **settings}


def proxy():
    return UserProxyAgent(
        "user", human_input_mode="NEVER", code_execution_config=False, max_consecutive_auto_reply=9999
    )


def chat(user, lead, is_async, **options):
    start = partial(
        user.a_initiate_chat if is_async else user.initiate_chat, lead, message="Go.", silent=True, **options
    )
    return (lambda: RUNNER.get_loop().run_until_complete(start())) if is_async else start


def tool_chat(calls, is_async, result="42", **options):
    def add(a: int, b: int) -> str:
        return result

    user = proxy()
    assistant = AssistantAgent("assistant", llm_config=config(f"tools-{calls}-0"), max_consecutive_auto_reply=9999)
    register_function(add, caller=assistant, executor=user, description="Add.")
    return chat(user, assistant, is_async, **options)


def tokens(count, is_async):
    talk = chat(proxy(), AssistantAgent("assistant", llm_config=config(f"stream-{count}")), is_async, max_turns=1)

    def listen():
        heard = []
        with events.subscribe(heard.append, tokens=True):
            talk()
        assert sum(isinstance(event, events.Token) for event in heard) == count

    return listen, count


def agents(count, is_async):
    return lambda: [AssistantAgent(f"agent_{i}", llm_config=config("speaker")) for i in range(count)], count


def group(members, is_async):
    team = [AssistantAgent(f"agent_{i}", f"Expert {i}.", config("speaker")) for i in range(members)]
    manager = GroupChatManager(GroupChat(team, max_round=31), llm_config=config("selector"))
    return chat(proxy(), manager, is_async), 30


def cache_hits(calls, is_async):
    talk = tool_chat(calls, is_async, cache=Cache.disk(1, tempfile.mkdtemp(dir=SCRATCH.name)))
    talk()
    return talk, calls + 1


CASES = {
    "tokens": ("A streamed reply of {:,} tokens", "token", 1_000, tokens),
    "agents": ("Building {:,} agents", "agent", 100, agents),
    "group": ("30 rounds of {:,} agents", "round", 50, group),
    "calls": ("A chat of {:,} tool calls", "call", 400, lambda n, style: (tool_chat(n, style), n + 1)),
    "results": ("10 tool results of {:,} kB", "call", 100, lambda n, style: (tool_chat(10, style, "x" * 1000 * n), 11)),
    "cache": ("{:,} hits in the disk cache", "hit", 50, cache_hits),
}


def cpu(case, size, is_async):
    best = float("inf")
    for _ in range(3):
        work, units = case(size, is_async)
        started = time.process_time()
        result = work()
        assert getattr(result, "stop_reason", None) in (None, "terminated", "max_round")
        best = min(best, (time.process_time() - started) / units)
    return f"{1000 * best:.3f}"


def help_seconds():
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, "-m", "tertulia", "--help"], check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])


command = [sys.executable, Path(__file__).parent / "race" / "model_server.py"]
with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, asyncio.Runner() as RUNNER:
    URL, SCRATCH = f"http://127.0.0.1:{int(server.stdout.readline())}", tempfile.TemporaryDirectory()
    try:
        print("| Work | ms CPU for each | Sync | Async |\n|---|---|---:|---:|")
        for title, unit, usual, case in (CASES[name] for name in sys.argv[1:] or CASES):
            for size in (usual, 10 * usual):
                print(
                    f"| {title.format(size)} | {unit} | {cpu(case, size, False)} | {cpu(case, size, True)} |",
                    flush=True,
                )
        print(f"\n`tertulia --help`: {min(help_seconds() for _ in range(5)):.2f} s CPU")
    finally:
        server.kill()
