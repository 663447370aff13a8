import asyncio
import copy
import dataclasses
import json
import threading

import openai
import pytest
from support import Refuse, proxy, said

import autogen
from tertulia import Budget, events
from tertulia.testing import Call

PRICED = {"price": [1, 2]}  # 0.12 a call


def spent(result, kind="including"):
    return pytest.approx(result.cost[f"usage_{kind}_cached_inference"]["total_cost"])


@pytest.mark.parametrize(
    ("arguments", "opening"),
    [
        ({"message": {"content": "dict"}}, "dict"),
        ({"message": lambda sender, recipient, context: f"{sender.name} {context['topic']}", "topic": "x"}, "user x"),
        ({"message": "q", "unknown": 1, "carryover": "c"}, "q\nContext: \nc"),
        ({"message": {"content": "q"}, "carryover": ["a", {"content": "b"}]}, "q\nContext: \na\nb"),
        ({"message": lambda *_: "own", "carryover": "c"}, "own"),
        (
            {"message": {"content": [{"type": "text", "text": "q"}]}, "carryover": "c"},
            [{"type": "text", "text": "\nContext: \nc"}, {"type": "text", "text": "q"}],
        ),
    ],
)
def test_openings(bot, call, arguments, opening):
    given = copy.deepcopy(arguments)
    assert said(call(proxy().initiate_chat, bot("TERMINATE"), **arguments))[0] == opening
    assert arguments == given


def test_with_no_message_the_person_is_asked(bot, call, typed):
    typed.append("typed")
    result = call(proxy().initiate_chat, bot("TERMINATE"))
    assert (typed.prompts, said(result)[0], result.human_input) == ([">"], "typed", ["typed"])


def test_an_early_subclass_writes_its_own_opening(bot, call):
    class Asker(autogen.UserProxyAgent):
        def generate_init_message(self, problem):
            return f"Solve {problem}"

    assert said(call(Asker("u", human_input_mode="NEVER").initiate_chat, bot("TERMINATE"), problem="x"))[0] == "Solve x"


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"carryover": 4}, autogen.InvalidCarryOverType),
        ({"summary_method": "guess"}, AssertionError),
        ({"summary_method": "reflection_with_llm"}, AssertionError),
        ({"budget": 5}, ValueError),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_said(call, arguments, error):
    user, other = proxy(), proxy("other")
    with pytest.raises(error):
        call(user.initiate_chat, other, message="q", **arguments)
    assert not other.chat_messages[user]


@pytest.mark.parametrize(
    ("method", "summary"),
    [("last_msg", "42\n"), (None, ""), (lambda sender, recipient, args: recipient.name + args["x"], "bot!")],
)
def test_summaries(bot, call, method, summary):
    arguments = {"summary_method": method, "summary_args": {"x": "!"}}
    assert call(proxy().initiate_chat, bot("42\nTERMINATE"), message="q", **arguments).summary == summary


@pytest.mark.parametrize(("arguments", "role"), [({}, "user"), ({"summary_role": "system"}, "system")])
def test_reflection_is_one_more_plain_request(server, bot, call, arguments, role):
    agent = bot("TERMINATE", "gist", llm=PRICED)
    agent.register_for_llm(name="f", description="d")(lambda: 1)
    how = {"summary_method": "reflection_with_llm", "summary_args": {"summary_prompt": "Sum up.", **arguments}}
    result = call(proxy().initiate_chat, agent, message="q", **how)
    assert (result.summary, len(result.chat_history), spent(result)) == ("gist", 2, 0.24)
    assert said(server.requests[1]["messages"]) == ["q", "TERMINATE", "Sum up."]
    assert server.requests[1]["messages"][-1]["role"] == role
    assert "tools" not in server.requests[1]


def test_reflection_falls_back_on_the_senders_model(bot, call):
    result = call(bot("gist").initiate_chat, proxy(), message="q", max_turns=1, summary_method="reflection_with_llm")
    assert result.summary == "gist"


def test_results_are_snapshots_with_their_own_cost(bot, call):
    user, agent = proxy(), bot(then="TERMINATE", llm=PRICED)
    first = call(user.initiate_chat, agent, message="one")
    second = call(user.initiate_chat, agent, message="two", clear_history=False)
    assert (len(first.chat_history), len(second.chat_history), spent(first), spent(second)) == (2, 4, 0.12, 0.12)
    assert agent.get_total_usage()["total_cost"] == pytest.approx(0.24)
    assert autogen.ChatResult(**json.loads(json.dumps(dataclasses.asdict(first)))) == first


def test_an_unknown_price_is_reported_as_unknown(bot):
    cost = proxy().initiate_chat(bot("TERMINATE", name="home-made"), message="q").cost
    assert cost["usage_including_cached_inference"]["home-made"]["cost_unknown"]


def test_a_chats_cache_is_for_that_chat_only(server, bot, call):
    user, agent, cache = proxy(), bot(then="TERMINATE", llm=PRICED), autogen.InMemoryCache()
    results = [call(user.initiate_chat, agent, message="q", cache=lent) for lent in (cache, cache, None)]
    assert [(spent(r), spent(r, "excluding")) for r in results] == [(0.12, 0.12), (0.12, 0), (0.12, 0.12)]
    assert (len(server.requests), agent.client_cache) == (2, None)


def test_an_error_carries_the_work_so_far(bot, call):
    user, agent = proxy(), bot("one", Refuse(401), "TERMINATE", llm=PRICED)
    with pytest.raises(openai.AuthenticationError) as caught:
        call(user.initiate_chat, agent, message="q")
    assert (said(caught.value.chat_result), spent(caught.value.chat_result)) == (["q", "one", ""], 0.12)
    assert call(user.initiate_chat, agent, message="again").stop_reason == "terminated"


def test_a_sequence_carries_summaries_and_leaves_its_queue_alone(bot, capsys):
    user = proxy()
    queue = [{"recipient": bot(then=name.upper(), name=name), "message": name, "max_turns": 1} for name in "abc"]
    queue[2] |= {"carryover": "own", "finished_chat_indexes_to_exclude_from_carryover": [0]}
    for _ in range(2):
        results = user.initiate_chats(queue)
        assert [said(result)[0] for result in results] == ["a", "b\nContext: \nA", "c\nContext: \nown\nB"]
    assert (user.get_chat_results(), user.get_chat_results(1).summary) == (results, "B")
    assert capsys.readouterr().out.count(f"{'*' * 80}\nStarting a new chat....") == 6


def test_a_sequence_warns_of_a_repeated_recipient_and_checks_carryover(bot):
    chat = {"sender": proxy(), "recipient": bot(then="TERMINATE"), "message": "q"}
    with pytest.warns(UserWarning, match="recipient"):
        autogen.initiate_chats([chat, chat])
    with pytest.raises(autogen.InvalidCarryOverType):
        autogen.initiate_chats([chat | {"carryover": 4}])


def test_independent_async_chats_overlap_and_carry_only_their_prerequisites():
    async def main():
        both = asyncio.Barrier(2)

        async def meet(agent, messages, sender, config):
            if agent.name != "c":
                await asyncio.wait_for(both.wait(), 10)
            return True, agent.name.upper()

        queue = []
        for chat_id, name in enumerate("cab"):
            agent = proxy(name)
            agent.register_reply(autogen.Agent, meet)
            queue.append({"chat_id": chat_id, "recipient": agent, "message": name, "max_turns": 1})
        queue[0]["prerequisites"] = [2]
        return await proxy().a_initiate_chats(queue)

    openings = {chat_id: said(result)[0] for chat_id, result in asyncio.run(main()).items()}
    assert openings == {0: "c\nContext: \nB", 1: "a", 2: "b"}


@pytest.mark.parametrize(
    "extra",
    [[{}], [{"chat_id": 1}] * 2, [{"chat_id": 1, "prerequisites": [2]}], [{"chat_id": 1, "prerequisites": [1]}]],
)
def test_async_queues_that_cannot_run(extra):
    queue = [{"sender": proxy(), "recipient": proxy("other"), "message": "q", **fields} for fields in extra]
    with pytest.raises(ValueError, match="chat"):
        asyncio.run(autogen.a_initiate_chats(queue))


@pytest.mark.parametrize("use_async", [None, True])
def test_nested_chats_answer_for_their_agent_and_count_in_its_cost(server, bot, call, use_async):
    user, front = proxy(), bot(name="front")
    draft, edit = bot("draft", name="writer", llm=PRICED), bot("final", name="editor", llm=PRICED)
    queue = [
        {"chat_id": 1, "recipient": draft, "max_turns": 1},
        {"chat_id": 2, "prerequisites": [1], "recipient": edit, "max_turns": 1},
        {"chat_id": 3, "recipient": bot(name="unused"), "message": lambda *_: None},
    ]
    queue[1]["message"] = lambda recipient, messages, sender, config: f"Edit for {sender.name}"
    front.register_nested_chats(queue, trigger=user, use_async=use_async)
    result = call(user.initiate_chat, front, message="topic", max_turns=1)
    assert (said(result), spent(result)) == (["topic", "final"], 0.24)
    assert [said(request["messages"])[1] for request in server.requests] == [
        "topic",
        "Edit for user\nContext: \ndraft",
    ]


def test_a_nested_queue_with_no_message_or_a_function_of_its_own(call):
    user, mute, own = proxy(), proxy("mute"), proxy("own")
    queue = [{"recipient": proxy("inner"), "message": lambda *_: None}]
    mute.register_nested_chats(queue, user)
    own.register_nested_chats(queue, user, lambda chat_queue, recipient, messages, sender, config: (True, sender.name))
    assert said(call(user.initiate_chat, mute, message="q")) == ["q"]
    assert said(call(user.initiate_chat, own, message="q", max_turns=1)) == ["q", "user"]


def test_a_chat_started_by_a_tool_counts_in_the_cost(bot, call):
    asker, expert = proxy("asker"), bot("42\nTERMINATE", name="expert", llm=PRICED)
    user = proxy(function_map={"consult": lambda: asker.initiate_chat(expert, message="?").summary})
    result = call(user.initiate_chat, bot(Call("consult"), "TERMINATE", llm=PRICED), message="q")
    assert (said(result)[2], spent(result)) == ("42\n", 0.36)


def test_a_misspelt_keyword_is_refused_unless_something_may_read_it(call):
    user, other = proxy(), proxy("other")
    with pytest.raises(ValueError, match="Did you mean 'max_turns'"):
        call(user.initiate_chat, other, message="q", max_turn=1)
    call(user.initiate_chat, other, message="q", max_turns=1, topic="unread, but like no setting")
    opening = call(user.initiate_chat, other, message=lambda *given: given[2]["messages"], max_turns=1, messages="mine")
    assert said(opening)[0] == "mine"


def test_nested_chats_with_use_async_overlap_and_each_gets_the_message(server, bot, call):
    both = threading.Barrier(2, timeout=20)

    def echo(request):
        both.wait()
        return request["messages"][-1]["content"].upper()

    user, front = proxy(), proxy("front")
    queue = [{"chat_id": n, "recipient": bot(echo, name=f"b{n}"), "max_turns": 1} for n in (1, 2)]
    front.register_nested_chats(queue, trigger=user, use_async=True)
    assert call(user.initiate_chat, front, message="topic", max_turns=1).summary == "TOPIC"


def test_a_failed_branch_keeps_the_results_of_the_others(bot):
    branches = [(1, Refuse(401), []), (2, "two", []), (3, "unused", [1]), (4, "four", [2])]
    queue = [
        {"chat_id": n, "recipient": bot(reply, name=f"b{n}"), "prerequisites": needs, "message": "q", "max_turns": 1}
        for n, reply, needs in branches
    ]
    with pytest.raises(Exception, match="401") as caught:
        asyncio.run(proxy().a_initiate_chats(queue))
    assert {n: result.summary for n, result in caught.value.chat_results.items()} == {2: "two", 4: "four"}


def test_one_budget_caps_a_whole_pipeline(server, bot, call):
    queue = [
        {
            "chat_id": n,
            "prerequisites": [*range(n)],
            "recipient": bot("ok", name=f"b{n}"),
            "message": "q",
            "max_turns": 1,
        }
        for n in range(3)
    ]
    results = call(proxy().initiate_chats, queue, budget=Budget(tokens=200))
    assert [results[n].stop_reason for n in range(3)] == ["max_turns", "max_turns", "budget"]
    with Budget(tokens=100).shared():
        reasons = [call(proxy().initiate_chat, bot("ok"), message="q", max_turns=1).stop_reason for _ in range(2)]
    assert reasons == ["max_turns", "budget"]


def test_events_carry_the_id_of_their_chat(bot):
    async def both():
        chats = [proxy().a_initiate_chat(bot("ok", name=name), message="q", max_turns=1) for name in "ab"]
        await asyncio.gather(*chats)

    heard = []
    with events.subscribe(heard.append):
        asyncio.run(both())
    ids = {event.recipient: event.chat_id for event in heard if isinstance(event, events.ChatStarted)}
    assert len({*ids.values()} - {None}) == 2
    assert {event.agent: event.chat_id for event in heard if isinstance(event, events.ModelCalled)} == ids
