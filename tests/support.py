"""Helpers that tests in every folder share."""

import atexit
import json
import os
import re
import socket
import sys
import threading
import time
from collections import defaultdict, deque
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tertulia import UserProxyAgent, events
from tertulia.messages import spelled_out
from tertulia.testing.scripted import chunks, completion


def missing(reason):
    """Skip a test whose service is absent, except in CI, which must provide everything."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def reserved_port():
    """A port where nothing listens, and which the system gives to nobody else, even while its server restarts."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    port = holder.getsockname()[1]
    if sys.platform == "linux":
        atexit.register(holder.close)
    else:  # no server could share it
        holder.close()
    return port


def join_threads(name):
    for thread in threading.enumerate():
        if thread.name == name:
            thread.join()


class Clock:
    """Stands in for `time.monotonic`. A test sets a limit that no slow machine reaches, and then skips to it."""

    def __init__(self):
        self._real = time.monotonic
        self.reset()

    def reset(self):
        self._skipped, self._stopped_at = 0, None

    def __call__(self):
        return self._stopped_at or self._real() + self._skipped

    def skip(self, seconds):
        """An event loop notices when something next wakes it."""
        self._skipped += seconds

    def stop_at(self, moment):
        self._stopped_at = moment


class Refuse:
    """A scripted HTTP error."""

    def __init__(self, status, message="refused", code=None, headers=None):
        self.status, self.headers = status, {"retry-after-ms": "1", **(headers or {})}
        self.body = {"error": {"message": message, "code": code}}


class Raw:
    """A scripted answer, byte for byte. A list of dicts is sent as a stream."""

    def __init__(self, body, content_type="application/json"):
        self.body, self.content_type = body, content_type


class Ends:
    """A scripted reply with a finish reason of its own."""

    def __init__(self, reply, finish_reason):
        self.reply, self.finish_reason = reply, finish_reason


class Drip:
    """A scripted answer that comes a piece at a time, for ever: a stream's tokens, or the spaces before any JSON."""


class Unfinished:
    """A scripted stream whose words come at once, and whose end comes when `finish` is set."""

    def __init__(self, reply):
        self.reply, self.finish = reply, threading.Event()


def unacceptable(request):
    """Why a strict provider would refuse this request, if it would."""
    open_calls = []
    if any(request.get(key) == [] for key in ("tools", "functions", "messages")):
        return "an empty list"
    for message in request.get("messages", []):
        if message.keys() - {"role", "content", "name", "tool_calls", "tool_call_id", "function_call"}:
            return f"unknown fields in {message}"
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", message.get("name", "x")) or message.get("tool_calls") == []:
            return f"malformed: {message}"
        if not (message.get("content") or message.get("tool_calls") or message.get("function_call")):
            return "a blank turn"
        if message["role"] == "tool":
            if message.get("tool_call_id") not in open_calls:
                return "a result without its call"
            open_calls.remove(message["tool_call_id"])
        elif open_calls:
            break
        else:
            open_calls = [call["id"] for call in message.get("tool_calls", [])]
    return "a call without its result" if open_calls else None


class ModelServer(ThreadingHTTPServer):
    """A strict OpenAI-compatible server on loopback, with a script for each model name.

    A reply is anything that `ScriptedModel` takes, a `Refuse`, `Raw`, `Ends`, `Drip` or `Unfinished`.
    Each call uses 100 + 10 tokens.
    """

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.scripts, self.afterwards = defaultdict(deque), {}
        self.requests, self.paths, self.headers = [], [], []
        self.rules = [unacceptable]  # each gives a reason to answer 400, or None
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def model(self, name, *replies, then=None, **settings):
        """Script a model, with `then` for every call after the last reply. Gives its llm_config."""
        self.scripts[name].extend(replies)
        if then is not None:
            self.afterwards[name] = then
        return {"model": name, "base_url": self.url, "api_key": "sk-canary-0123456789", **settings}

    def asked(self, name):
        return [request for request in self.requests if request["model"] == name]

    def prompt(self, name, index=-1):
        """All the text of one request."""
        return "\n".join(spelled_out(message) for message in self.asked(name)[index]["messages"])

    def answer(self, request):
        for rule in self.rules:
            if reason := rule(request):
                return Refuse(400, reason)
        name = request["model"]
        reply = (
            self.scripts[name].popleft() if self.scripts[name] else self.afterwards.get(name, Refuse(418, "no script"))
        )
        reply = reply(request) if callable(reply) else reply
        if isinstance(reply, Refuse | Raw | Drip):
            return reply
        usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
        whole = completion(getattr(reply, "reply", reply), request, len(self.requests)) | {"usage": usage}
        if isinstance(reply, Ends):
            whole["choices"][0]["finish_reason"] = reply.finish_reason
        answer = Raw(list(chunks(whole)) if request.get("stream") else whole)
        answer.finish = getattr(reply, "finish", None)
        return answer

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # a cancelled client is no fault
            super().handle_error(request, client_address)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(request)
        self.server.paths.append(self.path)
        self.server.headers.append(self.headers)
        reply = self.server.answer(request)
        if isinstance(reply, Drip):
            return self.drip(request)
        body, kind = reply.body, getattr(reply, "content_type", "application/json")
        if isinstance(body, list):
            body, kind = (
                "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in body) + "data: [DONE]\n\n",
                "text/event-stream",
            )
        raw = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(getattr(reply, "status", 200))
        for name, value in {"content-type": kind, "content-length": len(raw), **getattr(reply, "headers", {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if finish := getattr(reply, "finish", None):
            words, last_chunk, done = raw.rsplit(b"data: ", 2)
            self.wfile.write(words)
            finish.wait(120)
            raw = b"data: " + last_chunk + b"data: " + done
        self.wfile.write(raw)
        return None

    def drip(self, request):
        self.send_response(200)
        self.end_headers()
        while True:  # until the client hangs up
            self.wfile.write(b'data: {"choices": [{"delta": {"content": "."}}]}\n\n' if request.get("stream") else b" ")
            time.sleep(0.02)

    def log_message(self, *_):
        pass


def proxy(name="user", **settings):
    """A user proxy that asks nobody and runs no code."""
    return UserProxyAgent(name, **{"human_input_mode": "NEVER", "code_execution_config": False, **settings})


streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@contextmanager
def hearing(kind):
    """Collects the events of one kind."""
    heard = []
    with events.subscribe(lambda event: isinstance(event, kind) and heard.append(event)):
        yield heard


def logged(caplog):
    """Tertulia's own log. asyncio may report an earlier test's garbage at any moment."""
    return [record.getMessage() for record in caplog.records if record.name.startswith("tertulia")]


def said(messages):
    """The contents of a history, or of a ChatResult's."""
    return [message["content"] for message in getattr(messages, "chat_history", messages)]
