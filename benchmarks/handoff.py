"""The CPU that one handoff costs, in Tertulia and in AG2 classic, on the same program.

    python benchmarks/handoff.py --ag2 PYTHON

PYTHON is the interpreter of an environment with `autogen[openai]==0.14.1`. Agents in a ring hand over to each other.
The model is a script in this process, so its CPU is not counted. Each figure is the best of three chats, after one to
warm up, and counts the pattern's setup and the console transcript but not the making of the agents.
"""

import argparse
import asyncio
import contextlib
import io
import json
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

# Who chooses, the style, the agents and the handoffs in one chat
SHAPES = [("model", "sync", 3, 10), ("model", "async", 3, 10), ("model", "sync", 8, 60), ("context", "sync", 3, 10)]


class Script(BaseHTTPRequestHandler):
    """Calls the first tool that it is offered."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    calls = 0

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        Script.calls += 1
        function = {"name": request["tools"][0]["function"]["name"], "arguments": "{}"}
        calls = [{"id": f"call_{Script.calls}", "type": "function", "function": function}]
        choice = {"index": 0, "finish_reason": "tool_calls", "message": {"role": "assistant", "tool_calls": calls}}
        usage = {"prompt_tokens": 10, "completion_tokens": 1, "total_tokens": 11}
        reply = {
            "id": "c",
            "object": "chat.completion",
            "created": 1,
            "model": "m",
            "choices": [choice],
            "usage": usage,
        }
        body = json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


async def seconds_for_one_chat(url: str, chooser: str, style: str, size: int, handoffs: int) -> float:
    from autogen.agentchat import a_initiate_group_chat, initiate_group_chat
    from autogen.agentchat.group import AgentTarget, OnCondition, OnContextCondition, StringLLMCondition
    from autogen.agentchat.group.patterns import DefaultPattern

    from autogen import ConversableAgent

    config = {"config_list": [{"model": "m", "base_url": url, "api_key": "none", "price": [0, 0]}]}
    ring = [ConversableAgent(f"agent{n}", llm_config=config) for n in range(size)]
    for agent, following in zip(ring, [*ring[1:], ring[0]], strict=True):
        if chooser == "model":
            agent.register_handoff(OnCondition(target=AgentTarget(following), condition=StringLLMCondition("Always.")))
        else:
            agent.register_handoff(OnContextCondition(target=AgentTarget(following)))
    rounds = 1 + handoffs * (2 if chooser == "model" else 1)
    started = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()):
        if style == "async":
            result, _, _ = await a_initiate_group_chat(DefaultPattern(ring[0], ring), "Go.", rounds)
        else:
            result, _, _ = initiate_group_chat(DefaultPattern(ring[0], ring), "Go.", rounds)
    seconds = time.process_time() - started
    assert len(result.chat_history) == rounds, "The chat ended early."
    return seconds


async def measure(url: str, shape: int) -> None:
    seconds = [await seconds_for_one_chat(url, *SHAPES[shape]) for _ in range(4)]
    print(min(seconds[1:]) / SHAPES[shape][-1])


def compare(ag2: str) -> None:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Script)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/v1"
    print("| Chosen by | Style | Agents | Handoffs | Tertulia, ms | AG2, ms | Ratio | Model calls a handoff |")
    print("|---" * 8 + "|")
    for number, shape in enumerate(SHAPES):
        costs, calls = [], []
        for python in (sys.executable, ag2):
            Script.calls = 0
            command = [python, "-B", "-W", "ignore", __file__, "--measure", url, str(number)]
            costs.append(1000 * float(subprocess.check_output(command, text=True).split()[-1]))
            calls.append(f"{Script.calls / (4 * shape[-1]):g}")
        figures = [f"{costs[0]:.2f}", f"{costs[1]:.2f}", f"{costs[0] / costs[1]:.2f}", " and ".join(calls)]
        print(f"| {' | '.join([*map(str, shape), *figures])} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("--ag2", metavar="PYTHON")
    choice.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        asyncio.run(measure(options.measure[0], int(options.measure[1])))
    else:
        compare(str(Path(options.ag2).absolute()))
