import asyncio
import threading

import pytest
from support import proxy, said

import autogen
from autogen import Budget
from tertulia.testing import Call

PRICED = {"price": [1, 2]}  # 0.12 and 110 tokens a call


@pytest.mark.parametrize(
    ("budget", "calls"),
    [(Budget(tokens=220), 2), (Budget(usd=0.3), 3), (Budget(usd=9, tokens=1), 1), (Budget(usd=0), 0)],
)
def test_a_chat_stops_at_its_first_cap_with_the_work_so_far(server, bot, call, budget, calls):
    result = call(proxy().initiate_chat, bot(*"abcdef", llm=PRICED), message="q", budget=budget)
    assert (result.stop_reason, len(server.requests)) == ("budget", calls)
    assert said(result)[1::2] == list("abc"[:calls])


def test_the_summary_is_the_last_thing_that_was_said(bot, call):
    assert call(proxy().initiate_chat, bot("draft"), message="q", budget=Budget(tokens=1)).summary == "draft"


def test_a_chat_that_finishes_on_its_last_token_is_finished(bot, call):
    result = call(proxy().initiate_chat, bot("TERMINATE"), message="q", budget=Budget(tokens=110, seconds=60))
    assert result.stop_reason == "terminated"


def test_selection_counts(server, bot, call):
    members = [proxy(), bot(then="x", name="a"), bot(then="y", name="b")]
    manager = autogen.GroupChatManager(autogen.GroupChat(members), llm_config=server.model("chair", then="a"))
    assert call(members[0].initiate_chat, manager, message="q", budget=Budget(tokens=330)).stop_reason == "budget"
    assert [request["model"] for request in server.requests] == ["chair", "a", "chair"]


def test_a_chat_inside_a_tool_counts_and_cannot_swallow_the_stop(server, bot, call):
    asker, expert = proxy("asker"), bot(*"abcdef", name="expert")
    user = proxy(function_map={"consult": lambda: asker.initiate_chat(expert, message="?")})
    result = call(user.initiate_chat, bot([Call("consult")] * 2), message="q", budget=Budget(tokens=330))
    assert (result.stop_reason, len(server.requests)) == ("budget", 3)


def test_a_nested_chats_own_budget_ends_only_that_chat(bot, call):
    user, front = proxy(), proxy("front")
    front.register_nested_chats([{"recipient": bot(*"abc"), "budget": Budget(tokens=220)}], user)
    result = call(user.initiate_chat, front, message="q", max_turns=1)
    assert (result.stop_reason, result.summary) == ("max_turns", "b")


def test_cache_hits_are_free(bot, call):
    user, agent = proxy(), bot("a", "b", "TERMINATE", llm={"cache_seed": 1})
    call(user.initiate_chat, agent, message="q")
    assert call(user.initiate_chat, agent, message="q", budget=Budget(tokens=1)).stop_reason == "terminated"


def test_seconds_cut_a_hanging_model_short(bot, call):
    release = threading.Event()
    agent = bot(lambda request: release.wait(30) and "late")
    result = call(proxy().initiate_chat, agent, message="q", budget=Budget(seconds=0.2))
    release.set()
    assert (result.stop_reason, said(result)) == ("budget", ["q"])


def test_seconds_cut_a_hanging_tool_of_an_async_chat_short():
    async def hang():
        await asyncio.sleep(30)

    opening, runner = {"function_call": Call("hang").function}, proxy("runner", function_map={"hang": hang})
    result = asyncio.run(proxy().a_initiate_chat(runner, message=opening, budget=Budget(seconds=0.1)))
    assert (result.stop_reason, len(result.chat_history)) == ("budget", 1)


def test_dollars_need_a_price_for_every_member_up_front(server, bot, call):
    members = [proxy(), bot(name="a", llm=PRICED), bot(name="home-made")]
    manager = autogen.GroupChatManager(autogen.GroupChat(members, speaker_selection_method="round_robin"))
    with pytest.raises(ValueError, match=r"home-made.*price"):
        call(members[0].initiate_chat, manager, message="q", budget=Budget(usd=1))
    assert server.requests == []


@pytest.mark.parametrize("caps", [{"usd": -1}, {"tokens": "5"}, {"seconds": float("nan")}])
def test_bad_caps(caps):
    with pytest.raises(ValueError, match="Budget"):
        Budget(**caps)
