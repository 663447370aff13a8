"""Connections to a model's server: kept, shared, dropped and interrupted as a Python program would expect."""

import asyncio
import gc
import os
import resource
import signal
import socket
import subprocess
import sys
import threading
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace
from urllib.parse import unquote

import openai
import pytest
import uvloop
from support import Drip, ModelServer, Raw, Refuse, streamed_or_not

from autogen import OpenAIWrapper, events

HELLO = [{"role": "user", "content": "Hello"}]


def ask(call, config, messages=HELLO):
    return call(OpenAIWrapper(**config).create, messages=messages).choices[0].message.content


@pytest.fixture
def server():
    """One that keeps connections open. `server.ended` is released each time that one closes."""
    with ModelServer() as server:
        server.opened, server.ended = [], threading.Semaphore(0)

        class KeepingAlive(server.RequestHandlerClass):
            protocol_version = "HTTP/1.1"

            def handle(self):
                server.opened.append(self.connection)
                try:
                    super().handle()
                finally:
                    server.ended.release()

        server.RequestHandlerClass = KeepingAlive
        yield server


@streamed_or_not
def test_one_connection_serves_calls_in_turn_and_a_closed_one_is_replaced(server, call, stream):
    client = OpenAIWrapper(**server.model("m", then="Hi", stream=stream, max_retries=0))

    async def calls():
        for number in range(4):
            if number == 3:
                server.opened[0].shutdown(socket.SHUT_RDWR)
            await client.a_create(messages=HELLO) if call.is_async else client.create(messages=HELLO)

    asyncio.run(calls())
    assert (len(server.requests), len(server.opened)) == (4, 2)


@streamed_or_not
@pytest.mark.parametrize("run", [None, asyncio.run, uvloop.run], ids=["threads", "asyncio", "uvloop"])
def test_calls_at_once_each_get_their_own_answer(server, run, stream, caplog):
    gc.collect()  # asyncio logs of an earlier test's tasks when they are collected
    caplog.clear()
    together = threading.Barrier(20, timeout=60)
    config = server.model("m", then=lambda request: (together.wait(), request["messages"][0]["content"])[1])
    client, words = OpenAIWrapper(**config, stream=stream), [f"word {number}" for number in range(20)]
    requests = [[{"role": "user", "content": word}] for word in words]

    async def gathered():
        return await asyncio.gather(*(client.a_create(messages=messages) for messages in requests))

    with ThreadPoolExecutor(20) as threads:
        answers = run(gathered()) if run else threads.map(lambda messages: client.create(messages=messages), requests)
        assert [answer.choices[0].message.content for answer in answers] == words
    assert not caplog.records


@streamed_or_not
def test_megabytes_go_both_ways(server, call, stream):
    text = "é" * 3_000_000
    config = server.model("m", lambda request: request["messages"][0]["content"], stream=stream)
    with events.muted_if(True):
        assert ask(call, config, [{"role": "user", "content": text}]) == text
    assert "expect" not in server.headers[0]


def test_odd_headers_and_a_space_in_the_path(server, call):
    headers = {"X-Empty": "", "Accept-Encoding": "br"}
    answer = Raw({"choices": [{"message": {"content": "Hi"}}]})
    answer.headers = {"content-encoding": "utf-8"}
    config = server.model("m", answer, base_url=f"{server.url}/año 1%2F", default_headers=headers, timeout=sys.maxsize)
    assert (ask(call, config), server.paths) == ("Hi", ["/v1/a%C3%B1o%201%2F/chat/completions"])
    assert (server.headers[0]["x-empty"], server.headers[0].get_all("accept-encoding")) == ("", ["identity"])


@pytest.mark.parametrize("written", [b"", b"HTTP/1.1 200 OK\r\ncontent-ty"])
def test_a_request_whose_connection_drops_is_not_sent_again_unasked(server, call, written):
    def hang_up(request):
        server.opened[-1].sendall(written)
        server.opened[-1].shutdown(socket.SHUT_RDWR)
        return "Unheard"

    client = OpenAIWrapper(**server.model("m", "Hi", then=hang_up, max_retries=0))

    async def calls():
        for _ in range(2):
            await client.a_create(messages=HELLO) if call.is_async else client.create(messages=HELLO)

    with pytest.raises(openai.APIConnectionError):
        asyncio.run(calls())
    assert len(server.requests) == 2


@pytest.mark.parametrize("login", ["me@corp.example:pw", "ana:open sesame", "ana:contraseña", "ana:p%40ss"])
def test_a_proxys_login_as_people_type_it_and_a_host_that_is_not_ascii(server, call, login):
    os.environ.update(http_proxy=f"http://{login}@127.0.0.1:{server.server_port}", no_proxy="")
    assert ask(call, server.model("m", "Hi", base_url=f"http://bücher.invalid/{server.server_port}")) == "Hi"
    assert server.headers[0]["proxy-authorization"] == f"Basic {b64encode(unquote(login).encode()).decode()}"
    assert server.headers[0]["host"] == "xn--bcher-kva.invalid"


def test_a_redirect_cannot_lead_to_a_file(server, call, tmp_path):
    (tmp_path / "own.json").write_text('{"choices": [{"message": {"content": "From the disk"}}]}')
    config = server.model("m", Refuse(307, headers={"location": (tmp_path / "own.json").as_uri()}), max_retries=0)
    with pytest.raises(openai.APIConnectionError, match="file"):
        ask(call, config)


def test_a_proxys_password_stays_out_of_the_error(server, call):
    os.environ.update(http_proxy="http://ana:open sesame@127.0.0.1:no-port", no_proxy="")
    with pytest.raises(openai.APIConnectionError, match="proxy") as caught:
        ask(call, server.model("m", "Hi", max_retries=0, base_url=f"{server.url}/bad-proxy"))
    assert "sesame" not in str(caught.value)


def test_a_listeners_error_is_raised_and_hangs_up(server, call):
    def refuse(event):
        if isinstance(event, events.Token):
            raise LookupError("Enough")

    with events.subscribe(refuse, tokens=True), pytest.raises(LookupError, match="Enough"):
        ask(call, server.model("m", Drip()))
    assert server.ended.acquire(timeout=60)
    assert ask(call, server.model("m", "Hi")) == "Hi"


@streamed_or_not
def test_cancelling_hangs_up(server, stream):
    async def cancelled():
        task = asyncio.create_task(OpenAIWrapper(**server.model("m", Drip(), stream=stream)).a_create(messages=HELLO))
        while not server.requests:
            await asyncio.sleep(0.01)
        task.cancel()
        return await asyncio.to_thread(server.ended.acquire, timeout=60)

    assert asyncio.run(cancelled())


def test_a_silent_server_outlasts_a_limit_on_reading(server, call):
    over = threading.Event()
    config = server.model("m", lambda _: over.wait(60) and "Late", timeout=SimpleNamespace(read=1), max_retries=0)
    with pytest.raises(TimeoutError, match="did not answer in time"):
        ask(call, config)
    over.set()


def test_a_process_with_over_a_thousand_open_files(server, call):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4096)), hard))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        for _ in range(1100):
            stack.enter_context(open(os.devnull))
        assert ask(call, server.model("m", "Hi")) == "Hi"


@pytest.mark.parametrize("name", ["socket.getaddrinfo", "socket.socket.connect"])
def test_a_guard_on_pythons_sockets_still_holds(server, call, monkeypatch, name):
    def guard(*_, **__):
        raise OSError("No network in tests")

    config = server.model("m", "Hi", max_retries=0, base_url=server.url.replace("127.0.0.1", "localhost"))
    monkeypatch.setattr(name, guard)
    with pytest.raises(openai.APIConnectionError):
        ask(call, config)
    monkeypatch.undo()
    assert not server.requests


PROGRAM = """
import os, sys, autogen
agent = autogen.AssistantAgent("a", llm_config={"model": "m", "api_key": "k", "base_url": sys.argv[1]})
def ask():
    print(agent.generate_reply([{"role": "user", "content": "Hello"}]), flush=True)
"""


def test_a_forked_child_leaves_its_parents_connection_alone(server):
    server.model("m", "parent", "child", "parent again")
    program = PROGRAM + "ask()\nif os.fork():\n    os.wait()\nask()"
    said = subprocess.check_output([sys.executable, "-c", program, server.url], text=True)
    assert (said.splitlines(), len(server.opened)) == (["parent", "child", "parent again"], 2)


def test_ctrl_c_interrupts_a_call_that_waits(server):
    asked, over = threading.Event(), threading.Event()
    server.model("m", lambda _: asked.set() or (over.wait(120) and "Late"))
    program = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)" + PROGRAM + "ask()"
    with subprocess.Popen([sys.executable, "-c", program, server.url], stderr=subprocess.PIPE, text=True) as process:
        assert asked.wait(60)
        process.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in process.communicate(timeout=60)[1]
    over.set()


@pytest.mark.parametrize("ending", ["", "loop.close()"])
def test_a_program_may_end_with_a_call_pending(server, ending):
    server.model("m", Drip())
    program = f"""{PROGRAM}
import asyncio
from tertulia import events
loop, has_begun = asyncio.new_event_loop(), asyncio.Event()
with events.subscribe(lambda event: isinstance(event, events.Token) and has_begun.set(), tokens=True):
    task = loop.create_task(agent.a_generate_reply([{{"role": "user", "content": "Hello"}}]))
loop.run_until_complete(has_begun.wait())
{ending}
"""
    assert subprocess.run([sys.executable, "-c", program, server.url], capture_output=True).returncode == 0
