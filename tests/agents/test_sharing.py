import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import proxy, said

import autogen
from tertulia.errors import ChatInProgress
from tertulia.testing import Call


def echo(request):
    return "+".join(said(request["messages"][1:]))


@pytest.mark.parametrize("on", ["threads", "tasks"])
def test_one_assistant_serves_many_users_at_once(bot, on):
    everyone_is_in = threading.Barrier(8, timeout=20)
    agent = bot(then=lambda request: (everyone_is_in.wait(), echo(request))[1])
    chats = [(proxy(f"u{n}"), {"message": f"q{n}", "max_turns": 1}) for n in range(8)]

    async def as_tasks():
        return await asyncio.gather(*(user.a_initiate_chat(agent, **how) for user, how in chats))

    with ThreadPoolExecutor(8) as pool:
        threads = pool.map(lambda chat: chat[0].initiate_chat(agent, **chat[1]), chats if on == "threads" else [])
        results = list(threads) or asyncio.run(as_tasks())
    assert [said(result) for result in results] == [[f"q{n}"] * 2 for n in range(8)]
    assert {result.cost["usage_including_cached_inference"]["bot"]["total_tokens"] for result in results} == {110}
    assert agent.get_total_usage()["bot"]["total_tokens"] == 880


@pytest.mark.parametrize("shared", ["pair", "manager"])
def test_a_second_chat_on_busy_agents_is_refused_and_harms_nothing(bot, call, shared):
    busy, release = threading.Event(), threading.Event()
    alice = second = proxy("alice")
    lead = bot(lambda request: (busy.set(), release.wait(20), "TERMINATE")[2], then="TERMINATE")
    if shared == "manager":
        group = autogen.GroupChat([lead, proxy("other")], speaker_selection_method="round_robin")
        second, lead = proxy("bob"), autogen.GroupChatManager(group)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(alice.initiate_chat, lead, message="mine")
        assert busy.wait(20)
        with pytest.raises(ChatInProgress, match="mid-chat"):
            call(second.initiate_chat, lead, message="intruder")
        release.set()
    assert said(first.result())[0] == "mine"
    assert "intruder" not in str(lead.chat_messages)
    assert call(second.initiate_chat, lead, message="later").stop_reason == "terminated"


def test_parallel_calls_that_use_the_same_pair_take_turns(bot, call):
    asker, expert = proxy("asker"), bot(then=echo, name="expert")
    user = proxy(function_map={"ask": lambda text: asker.initiate_chat(expert, message=text, max_turns=1).summary})
    agent = bot([Call("ask", text=text) for text in "abc"], "TERMINATE")
    assert said(call(user.initiate_chat, agent, message="q"))[2] == "a\n\nb\n\nc"
