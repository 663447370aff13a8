"""What one turn of a stored conversation costs, beside LangGraph's SQLite checkpointer and the Agents SDK's session.

python benchmarks/stored_turn.py [--turns 200] [--long 1000] [--environments FOLDER]

Each contestant holds one conversation on SQLite, in a process of its own, with its library's defaults. A turn is
one model call. The model is a script: first behind a loopback server, as a program would call it, and then in the
contestant's own process, which leaves out each library's HTTP client. Linux only, for /proc/self/io.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PEERS = {
    "langgraph": ["langgraph==1.3.6", "langgraph-checkpoint-sqlite", "langchain-openai"],
    "agents_sdk": ["openai-agents==0.30.0"],
}
SYSTEM, MODEL = "You answer a shop's customers.", "gpt-4o-mini"
REPLY = "Your parcel left our warehouse this morning, and should be with you within two working days. " * 4
USAGE = {"prompt_tokens": 100, "completion_tokens": 80, "total_tokens": 180}


def question(number):
    return f"Where is order {number}? I placed it last week, and have heard nothing since then."


# Each contestant gives a function that runs one turn and returns the answer. With no URL, its model is in process.


def tertulia(url):
    from tertulia import AssistantAgent, Conversation, Team, UserProxyAgent
    from tertulia.testing.scripted import ScriptedModel, completion

    class Scripted(ScriptedModel):
        async def complete(self, request):
            return completion(REPLY, request, 1) | {"usage": USAGE}

    config = {"model": MODEL, "base_url": url, "api_key": "none"} if url else Scripted().llm_config

    def team():
        user = UserProxyAgent("user", human_input_mode="NEVER", code_execution_config=False)
        return Team(user, AssistantAgent("assistant", SYSTEM, config))

    chat = tertulia.chat = Conversation(team, "sqlite:///chats.db")
    return lambda text: chat.ask(text).text


def langgraph(url):
    import sqlite3

    from langchain_core.messages import AIMessage
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.graph import START, MessagesState, StateGraph

    ask = ChatOpenAI(model=MODEL, api_key="none", base_url=url).invoke if url else lambda _: AIMessage(REPLY)
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [ask([("system", SYSTEM), *state["messages"]])]})
    saver = SqliteSaver(sqlite3.connect("chats.db", check_same_thread=False))
    compiled, thread = graph.add_edge(START, "model").compile(saver), {"configurable": {"thread_id": "1"}}
    return lambda text: compiled.invoke({"messages": [("user", text)]}, thread)["messages"][-1].content


def agents_sdk(url):
    import agents
    from openai import AsyncOpenAI
    from openai.types.responses import ResponseOutputMessage, ResponseOutputText

    class Scripted(agents.Model):
        async def get_response(self, *_, **__):
            text = ResponseOutputText(type="output_text", text=REPLY, annotations=[])
            said = ResponseOutputMessage(id="m", type="message", role="assistant", status="completed", content=[text])
            return agents.ModelResponse(output=[said], usage=agents.Usage(), response_id=None)

        stream_response = None

    agents.set_tracing_disabled(True)
    model = agents.OpenAIChatCompletionsModel(MODEL, AsyncOpenAI(base_url=url, api_key="none")) if url else Scripted()
    agent, session = agents.Agent("assistant", instructions=SYSTEM, model=model), agents.SQLiteSession("1", "chats.db")
    return lambda text: agents.Runner.run_sync(agent, text, session=session).final_output


def written():
    return int(Path("/proc/self/io").read_text().split()[3])


def lap(name, url, turns):
    """In the contestant's process. The first turn, which loads what is left to load, is not counted."""
    ask, figures = globals()[name](url), {"cpu": [], "bytes": [], "fork": {}}
    for number in range(turns + 1):
        cpu, size = time.process_time(), written()
        assert ask(question(number)).strip() == REPLY.strip()
        if number:
            figures["cpu"].append(time.process_time() - cpu)
            figures["bytes"].append(written() - size)
        if name == "tertulia" and number in (10, 100, 1000):
            figures["fork"][number] = statistics.median(timed(tertulia.chat.fork) for _ in range(21))
    print(json.dumps(figures))


def timed(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


class Model(BaseHTTPRequestHandler):
    protocol_version, wbufsize = "HTTP/1.1", -1

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": REPLY}}
        head = {"id": os.urandom(8).hex(), "object": "chat.completion", "created": 1, "model": MODEL}
        body = json.dumps({**head, "choices": [choice], "usage": USAGE}).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def python_of(name, environments):
    if name not in PEERS:
        return sys.executable
    folder, uv = environments / name, [sys.executable, "-m", "uv", "--quiet"]
    if not (folder / "installed").exists():
        subprocess.run([*uv, "venv", "--allow-existing", "--python", sys.executable, folder], check=True)
        subprocess.run([*uv, "pip", "install", "--python", folder, *PEERS[name]], check=True)
        (folder / "installed").touch()
    return folder / "bin/python"


def measure(python, name, url, turns):
    with tempfile.TemporaryDirectory() as home:
        command = [python, os.path.abspath(__file__), "lap", name, url, str(turns)]
        return json.loads(subprocess.check_output(command, cwd=home))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--turns", type=int, default=200)
    parser.add_argument("--long", type=int, default=1000)
    parser.add_argument("--environments", type=Path, default=Path(__file__).parents[1] / ".venv-stored")
    options = parser.parse_args()
    server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    loopback = f"http://127.0.0.1:{server.server_port}/v1"
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")
    for title, url in (("behind a loopback server", loopback), ("in process", "")):
        print(f"{options.turns} turns, with the model {title}:")
        cpu = {}
        for name in ("tertulia", *PEERS):
            figures = measure(python_of(name, options.environments.absolute()), name, url, options.turns)
            cpu[name] = statistics.mean(figures["cpu"])
            print(f"  {name:<11}{1000 * cpu[name]:6.1f} ms of CPU a turn,{sum(figures['bytes']) / 1e6:7.1f} MB written")
        print(f"  Tertulia takes {cpu['tertulia'] / min(cpu[name] for name in PEERS):.2f} of the best peer's CPU")
    figures = measure(sys.executable, "tertulia", loopback, options.long)
    for end in (options.long // 10, options.long // 2, options.long):
        size, cpu = (statistics.mean(figures[kind][end - options.long // 10 : end]) for kind in ("bytes", "cpu"))
        print(f"Tertulia, towards turn {end:,}: {size / 1000:.0f} kB written and {1000 * cpu:.1f} ms of CPU a turn")
    print(f"  In all {sum(figures['bytes']) / 1e6:.0f} MB and {sum(figures['cpu']):.1f} s of CPU")
    print("A fork: " + ", ".join(f"{1000 * s:.1f} ms at turn {int(turn):,}" for turn, s in figures["fork"].items()))


if __name__ == "__main__":
    lap(*sys.argv[2:4], int(sys.argv[4])) if sys.argv[1:2] == ["lap"] else main()
