"""One core in two calling styles."""

import asyncio
import contextvars
import inspect
import sqlite3
import subprocess
import sys
import threading

import pytest
from support import proxy, said

import autogen
from autogen import ConversableAgent
from tertulia.testing import Call


def caller(server, kind=ConversableAgent):
    return kind("bot", llm_config=server.model("bot", Call("f"), "TERMINATE"), human_input_mode="NEVER")


@pytest.mark.parametrize("kind", [autogen.GroupChatManager, autogen.GroupChat, autogen.OpenAIWrapper, autogen.Team])
def test_twins_take_the_same_arguments(kind):
    names = [name[2:] for name in dir(kind) if name.startswith("a_")]
    assert names
    for name in names:
        sync, twin = getattr(kind, name), getattr(kind, f"a_{name}")
        is_async = inspect.iscoroutinefunction(twin) or name == "stream"  # which gives an async iterator
        assert (inspect.iscoroutinefunction(sync), is_async) == (False, True)
        assert inspect.signature(sync).parameters == inspect.signature(twin).parameters


@pytest.mark.parametrize("name", ["send", "receive", "generate_reply"])
@pytest.mark.parametrize("styles", [{"sync"}, {"async"}, {"sync", "async"}])
@pytest.mark.parametrize("on_instance", [False, True])
def test_an_override_fires_once_a_turn_in_either_style(server, call, name, styles, on_instance):
    fired = []

    def blocking(self, *args, **kwargs):
        fired.append("sync")
        return getattr(ConversableAgent, name)(self, *args, **kwargs)

    async def awaitable(self, *args, **kwargs):
        fired.append("async")
        return await getattr(ConversableAgent, f"a_{name}")(self, *args, **kwargs)

    versions = {"sync": (name, blocking), "async": (f"a_{name}", awaitable)}
    methods = dict(versions[style] for style in styles)
    agent = caller(server, type("Mine", (ConversableAgent,), {} if on_instance else methods))
    vars(agent).update({key: method.__get__(agent) for key, method in methods.items() if on_instance})
    result = call(proxy(function_map={"f": int}).initiate_chat, agent, message="q")
    assert said(result) == ["q", None, "0", "TERMINATE"]
    assert fired == 2 * ([*styles] if len(styles) == 1 else ["async" if call.is_async else "sync"])


def test_a_person_can_be_reached_in_either_style(call):
    async def later(prompt):
        await asyncio.sleep(0)
        return "async"

    one, two = proxy(human_input_mode="ALWAYS"), proxy("two", human_input_mode="ALWAYS")
    one.get_human_input, two.a_get_human_input = lambda prompt: "sync", later
    assert said(call(one.initiate_chat, two, max_turns=1)) == ["sync", "async"]


def test_async_replies_and_hooks_survive_a_sync_override():
    class Logged(ConversableAgent):
        def receive(self, *args, **kwargs):
            super().receive(*args, **kwargs)

    async def echo(agent, messages, sender, config):
        return True, (messages[-1]["content"], loops.append(asyncio.get_running_loop()))[0]

    async def shout(content):
        return content.upper()

    async def main():
        loops.append(asyncio.get_running_loop())
        return await proxy().a_initiate_chat(agent, message="q", max_turns=1)

    agent, loops = Logged("a"), []
    agent.register_reply(autogen.Agent, echo)
    agent.register_hook("a_process_last_received_message", shout)
    assert (asyncio.run(main()).summary, len(set(loops))) == ("Q", 1)


@pytest.mark.parametrize("styles", ["ss", "sa", "as", "aa", "sas", "asa", "sasa", "asas"])
@pytest.mark.parametrize("inside_a_loop", [False, True])
def test_chats_nest_in_any_mix_of_styles(styles, inside_a_loop):
    """Each level's tool is async, and holds the next chat by awaiting it (a) or by blocking on it (s)."""
    mark = contextvars.ContextVar("mark")

    def chat(rest):
        async def tool():
            await asyncio.sleep(0)
            if len(rest) == 1:
                return mark.get()
            return (await chat(rest[1:]) if rest[1] == "a" else chat(rest[1:])).summary

        start = proxy().a_initiate_chat if rest[0] == "a" else proxy().initiate_chat
        return start(proxy("b", function_map={"f": tool}), message={"function_call": {"name": "f"}}, max_turns=1)

    async def main():
        return await chat(styles) if styles[0] == "a" else chat(styles)

    mark.set("deep")
    assert (asyncio.run(main()) if inside_a_loop or styles[0] == "a" else chat(styles)).summary == "deep"


def test_a_sync_chat_stays_on_its_thread_even_in_a_loop_and_on_a_budget(server):
    async def main():
        database = sqlite3.connect(":memory:")
        user = proxy(function_map={"f": lambda: database.execute("select 7").fetchone()[0]})
        return user.initiate_chat(caller(server), message="q", budget=autogen.Budget(seconds=60))

    assert said(asyncio.run(main()))[2] == "7"


def test_blocking_code_does_not_block_the_loop(server):
    async def main():
        loop, free = asyncio.get_running_loop(), threading.Event()
        user = proxy(function_map={"f": lambda: (loop.call_soon_threadsafe(free.set), free.wait(20))[1]})
        return await user.a_initiate_chat(caller(server), message="q")

    assert said(asyncio.run(main()))[2] == "True"


def test_a_cancelled_chat_stops_its_worker_and_frees_its_agents(server):
    entered, release, left = threading.Event(), threading.Event(), threading.Event()

    class Slow(ConversableAgent):
        def generate_reply(self, *args, **kwargs):
            entered.set()
            release.wait(20)
            try:
                return super().generate_reply(*args, **kwargs)
            finally:
                left.set()

    async def main():
        task = asyncio.create_task(user.a_initiate_chat(agent, message="q"))
        await asyncio.to_thread(entered.wait, 20)
        task.cancel()
        with pytest.raises(asyncio.CancelledError) as caught:
            await task
        return caught.value.chat_result

    user, agent = proxy(), caller(server, Slow)
    result = asyncio.run(main())
    release.set()
    assert (left.wait(20), result.stop_reason, said(result), server.requests) == (True, "cancelled", ["q"], [])
    assert user.initiate_chat(agent, message="again").stop_reason == "terminated"


def test_stop_iteration_is_an_error_and_not_a_hang(call):
    agent = proxy("a")
    agent.register_reply(autogen.Agent, lambda *args, **kwargs: next(iter(())))
    with pytest.raises(RuntimeError, match="StopIteration"):
        call(proxy().initiate_chat, agent, message="q")


@pytest.mark.parametrize("is_overridden", [False, True])
def test_the_stack_stays_flat(call, is_overridden):
    user, other = (proxy(name, max_consecutive_auto_reply=600) for name in "ab")
    if is_overridden:
        other.receive = lambda *args: ConversableAgent.receive(other, *args)
    assert len(call(user.initiate_chat, other, message="q", silent=True).chat_history) == 1201


FORKS = """
import asyncio, os, sys, time
from tertulia import ConversableAgent

async def nap() -> str:
    return await asyncio.to_thread(lambda: time.sleep(0.05) or "rested")  # a thread must wake the loop

agent = ConversableAgent("a", function_map={"nap": nap})
use = lambda: print(agent.execute_function({"name": "nap"})[1]["content"], flush=True)
use()
if os.fork() == 0:
    use()
    sys.exit()
os.wait()
use()
"""


def test_a_forked_child_leaves_the_parents_side_loop_working():
    done = subprocess.run([sys.executable, "-c", FORKS], capture_output=True, text=True, timeout=20)
    assert done.stdout.count("rested") == 3
