"""A scripted model on loopback, a scripted keyboard and scripted dice, the same for every framework."""

import builtins
import functools
import json
import random
import ssl
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Stage:
    """Its choices depend only on how many replies there have been, never on a framework's wording."""

    def __init__(self) -> None:
        stage = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                request = json.loads(self.rfile.read(int(self.headers["content-length"])))
                body = json.dumps(completion(request["model"], stage.answer(request))).encode()
                self.send_response(200)
                self.send_header("content-type", "application/json")
                self.send_header("content-length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_: object) -> None:
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self.server.serve_forever, daemon=True).start()
        builtins.input = self.typed
        random.choice = self.drawn
        ssl.create_default_context = functools.cache(ssl.create_default_context)  # peers make one for every agent

    def begin(self, case: dict) -> None:
        self.case, self.counts, self.asked = case, Counter(), []

    def config(self, model: str) -> dict:
        url = f"http://127.0.0.1:{self.server.server_port}/v1"
        return {
            "config_list": [{"model": model, "base_url": url, "api_key": "none", "price": [0, 0]}],
            "cache_seed": None,
        }

    def draw(self, count: int) -> int:
        return self.case["draws"][self.counts.total() % len(self.case["draws"])] % count

    def drawn(self, options: list) -> object:
        return sorted(options, key=lambda one: getattr(one, "name", one))[self.draw(len(options))]

    def typed(self, prompt: str = "") -> str:
        if "number" in prompt:  # a menu of speakers
            return str(1 + self.draw(2))
        self.counts["user"] += 1
        return self.case["typed"][self.counts["user"] % len(self.case["typed"])]

    def answer(self, request: dict) -> dict:
        name = request["model"]
        if name == "chair":
            names = self.case.get("members") or [*self.case["agents"], *(["user"] if self.case["user"] else [])]
            return {"content": names[self.draw(len(names))]}
        self.counts[name] += 1
        turn, script = self.counts[name], self.case["scripts"].get(name, [{}])
        tools = sorted((tool["function"] for tool in request.get("tools") or ()), key=lambda f: f["description"])
        self.asked.append(
            [name, request["messages"][0]["content"], [tool["description"] for tool in tools], read(request)]
        )
        step = script[turn % len(script)]
        calls = [next(iter(call.items())) for call in step.get("calls", ())]
        if "handoff" in step and (handoffs := [tool for tool in tools if tool["description"].startswith("Handoff")]):
            calls = [(handoffs[step["handoff"] % len(handoffs)]["name"], {})]
        if not calls:
            return {"content": step.get("text", f"<{name} says {turn}>")}
        functions = [{"name": called, "arguments": json.dumps(arguments)} for called, arguments in calls]
        listed = [{"id": f"{name}_{turn}_{i}", "type": "function", "function": f} for i, f in enumerate(functions)]
        return {"content": None, "tool_calls": listed}


def read(request: dict) -> list[str]:
    """Which scripted texts, calls and results a request holds, in order."""
    found = []
    for message in request["messages"][1:]:
        text = message.get("content") or ""
        found += [text[text.index("<") :]] if "<" in text and message["role"] != "tool" else []
        found += [f"call {call['id']}" for call in message.get("tool_calls") or ()]
        found += [f"result {message['tool_call_id']}"] if message["role"] == "tool" else []
    return found


def completion(model: str, message: dict) -> dict:
    ending = "tool_calls" if message.get("tool_calls") else "stop"
    return {
        "id": "scripted",
        "object": "chat.completion",
        "created": 1,
        "model": model,
        "choices": [{"index": 0, "finish_reason": ending, "message": {"role": "assistant", **message}}],
        "usage": {"prompt_tokens": 10, "completion_tokens": 1, "total_tokens": 11},
    }
