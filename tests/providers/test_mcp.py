import asyncio
import gc
import json
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest
import uvicorn
from providers import mcp_server
from starlette.responses import Response
from support import proxy, said

from tertulia import AssistantAgent, Session, Team, _bridge
from tertulia._bridge import background
from tertulia.errors import ConfigError
from tertulia.testing import Call, ScriptedModel
from tertulia.tools import mcp
from tertulia.tools.mcp import MCPServerError, MCPTools

COMMAND = sys.executable, mcp_server.__file__
TOKEN = {"Authorization": "Bearer canary-token-0123"}


@pytest.fixture(scope="module")
def url():
    app = mcp_server.server.streamable_http_app()

    async def guarded(scope, receive, send):
        is_allowed = scope["type"] != "http" or (b"authorization", TOKEN["Authorization"].encode()) in scope["headers"]
        await (app if is_allowed else Response(status_code=401))(scope, receive, send)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        web = uvicorn.Server(
            uvicorn.Config(guarded, log_config=None, timeout_keep_alive=3600, timeout_graceful_shutdown=1)
        )
        thread = threading.Thread(target=web.run, args=([listener],), daemon=True)
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        web.should_exit = True
        thread.join()


@pytest.fixture(scope="module", params=["stdio", "http"])
def tools(request, url):
    with MCPTools.stdio(*COMMAND) if request.param == "stdio" else MCPTools.http(url, headers=TOKEN) as opened:
        yield opened


def pair(*replies):
    model = ScriptedModel(*replies)
    return AssistantAgent("assistant", llm_config=model.llm_config), proxy(), model


def executor_of(tools, **options):
    assistant, user, _ = pair()
    tools.register(caller=assistant, executor=user, **options)
    return user


def run(executor, name):
    return executor.execute_function({"name": name, "arguments": "{}"})[1]["content"]


def wait_until_gone(pid):
    if psutil.pid_exists(pid):
        _bridge.run(_bridge.until(lambda: not psutil.pid_exists(pid)))


def test_a_chat_uses_the_servers_tools(tools, call):
    calls = [Call("add", left=2, right=3), Call("fail"), Call("add", left="two"), Call("picture")]
    assistant, user, model = pair(calls, "TERMINATE")
    call(tools.register, caller=assistant, executor=user, only=["add", "fail", "picture"])
    result = call(user.initiate_chat, assistant, message="Go.", silent=True)
    added, failed, invalid, picture = said(result.chat_history[2]["tool_responses"])
    assert (added, picture) == ("5", "[image, not shown: image/png]")
    assert failed.startswith("Error: ")
    assert "The shelf is empty." in failed
    assert invalid.startswith("Error: ")
    offered = model.requests[0]["tools"][0]["function"]
    assert (offered["description"], offered["parameters"]["required"]) == ("Add two numbers.", ["left", "right"])
    assert [function.idempotent for function in user.function_map.values()] == [True, False, False]


def test_names_are_made_safe_and_never_collide(tools):
    user = executor_of(tools)
    assert (run(user, "notes_read"), run(user, "notes_read_")) == ("plain", "dotted")
    tools.register(caller=pair()[0], executor=user)  # a second caller may share the executor
    taken = proxy(function_map={"add": sum})
    with pytest.raises(ConfigError, match="already has a tool called add"):
        tools.register(caller=pair()[0], executor=taken)
    assert tools.register(caller=pair()[0], executor=taken, only="add", prefix="maths_") == ["maths_add"]


def test_a_huge_result_is_cut(tools):
    note = "\n[The result was cut here, after 100,000 characters. Ask for less at a time.]"
    assert run(executor_of(tools), "flood") == "x" * 100_000 + note


def test_approval(tools, typed):
    assistant, user, _ = pair([Call("add", left=1, right=1), Call("notes_read"), Call("notes_read")], "TERMINATE")
    with pytest.raises(ConfigError, match="has no tool notes_raed"):
        tools.register(caller=assistant, executor=user, needs_approval=["notes_raed"])
    tools.register(caller=assistant, executor=user, needs_approval=["notes_read"])
    typed.extend(["no", "yes"])
    added, refused, allowed = said(user.initiate_chat(assistant, message="Go.").chat_history[2]["tool_responses"])
    assert (added, "did not allow" in refused, allowed) == ("2", True, "plain")


def test_the_child_gets_no_keys_is_restarted_after_a_crash_and_is_stopped():
    os.environ["OPENAI_API_KEY"] = "sk-canary"

    async def use():
        async with MCPTools.stdio(*COMMAND, env={"OWN": "given"}) as tools:
            assistant, user, _ = pair()
            await tools.a_register(caller=assistant, executor=user)
            assert "lost the connection" in run(user, "crash")
            return json.loads(run(user, "process"))

    child = asyncio.run(use())
    assert child["env"]["OWN"] == "given"
    assert "sk-canary" not in str(child)
    assert not psutil.pid_exists(child["pid"])


def test_a_slow_tool_times_out_and_the_server_goes_on(url, clock, monkeypatch):
    def run_out_of_time():
        clock.skip(500)
        background.shared().loop.call_soon_threadsafe(lambda: None)

    monkeypatch.setattr(mcp_server, "on_hang", run_out_of_time)
    with MCPTools.http(url, headers=TOKEN, timeout=500) as tools:
        user = executor_of(tools)
        assert run(user, "hang").endswith("did not answer within 500 s.")
        assert run(user, "notes_read") == "plain"


def test_a_served_teams_server_stops_when_idle(monkeypatch):
    monkeypatch.setattr(mcp, "IDLE_WHEN_SERVED", 0.5)
    assistant, user, _ = pair(Call("process"), Call("fail"), "Done.")
    with Session(served=True).use():
        MCPTools.stdio(*COMMAND).register(caller=assistant, executor=user)
        answer = asyncio.run(Team(user, assistant).a_ask("Go."))
    assert answer.text == "Done."
    assert "The shelf is empty." in answer.transcript[4]["content"]
    wait_until_gone(json.loads(answer.transcript[2]["content"])["pid"])


def test_a_forgotten_server_is_stopped():
    pid = json.loads(run(executor_of(MCPTools.stdio(*COMMAND)), "process"))["pid"]
    gc.collect()
    wait_until_gone(pid)


def test_a_server_that_cannot_be_used_says_why(url):
    dying = "import os, sys; sys.exit('Bad token ' + os.environ['TOKEN'])"
    cases = {
        "No such file": MCPTools.stdio("no-such-server --flag"),
        r"Bad token \*\*\*": MCPTools.stdio(sys.executable, "-c", dying, env={"TOKEN": "canary-token"}),
        "did not start within 0.3 s": MCPTools.stdio(sys.executable, "-c", "import sys; sys.stdin.read()", timeout=0.3),
        "answered 401": MCPTools.http(f"{url}?key=canary"),
    }
    for reason, tools in cases.items():
        with pytest.raises(MCPServerError, match=reason) as caught:
            executor_of(tools)
        assert "canary" not in str(caught.value)


def test_the_example(server):
    server.model("m", Call("days_between", start="2024-02-01", end="2024-03-01"), "29 days. TERMINATE")
    os.environ.update(TERTULIA_MODEL="openai:m", OPENAI_BASE_URL=server.url)
    example = Path(__file__).parents[2] / "examples" / "mcp_tools.py"
    ran = subprocess.run([sys.executable, example], capture_output=True, text=True, check=True)
    assert server.requests[-1]["messages"][-1]["content"] == "29"
    assert not ran.stderr
