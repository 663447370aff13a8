import pytest
from support import proxy, said

from tertulia.testing import Call


@pytest.mark.parametrize(
    ("mode", "last", "at_limit", "keys", "reply"),
    [
        ("NEVER", "TERMINATE", False, [], None),
        ("NEVER", "x", True, [], None),
        ("NEVER", "x", False, [], "auto"),
        ("TERMINATE", "x", False, [], "auto"),
        ("TERMINATE", "TERMINATE", False, [""], None),
        ("TERMINATE", "TERMINATE", True, [""], None),
        ("TERMINATE", "TERMINATE", False, ["more"], {"role": "user", "content": "more"}),
        ("TERMINATE", "x", True, [""], "auto"),
        ("TERMINATE", "x", True, ["exit"], None),
        ("ALWAYS", "x", False, [""], "auto"),
        ("ALWAYS", "x", True, [""], "auto"),
        ("ALWAYS", "TERMINATE", False, [""], None),
        ("ALWAYS", "x", False, ["exit"], None),
        ("ALWAYS", "x", False, ["hi"], {"role": "user", "content": "hi"}),
    ],
)
def test_who_is_asked_and_what_follows(call, typed, mode, last, at_limit, keys, reply):
    agent, peer = proxy(max_consecutive_auto_reply=1, default_auto_reply="auto"), proxy("peer")
    if at_limit:
        call(agent.generate_reply, [{"content": "x"}], peer)
    agent.human_input_mode = mode
    typed.extend(keys)
    assert call(agent.generate_reply, [{"content": last}], peer) == reply
    assert len(typed.prompts) == len(keys)
    assert all("peer" in prompt and "Enter" in prompt and "exit" in prompt for prompt in typed.prompts)


def test_with_a_limit_of_zero_enter_sends_an_empty_message(call, typed):
    typed.append("")
    agent = proxy(human_input_mode="ALWAYS", max_consecutive_auto_reply=0, default_auto_reply="auto")
    assert call(agent.generate_reply, [{"content": "x"}]) == {"role": "user", "content": ""}


def test_the_limit_counts_each_reply_once_and_starts_again_in_each_chat(server, bot, call):
    user, agent = proxy(max_consecutive_auto_reply=4), bot(then="same")
    for chats in (1, 2):
        assert call(user.initiate_chat, agent, message="q").stop_reason == "max_auto_reply"
        assert len(server.requests) == 5 * chats


def test_limits_are_kept_for_each_sender():
    agent, one, two = proxy(), proxy("one"), proxy("two")
    agent.update_max_consecutive_auto_reply(1, one)
    assert [agent.max_consecutive_auto_reply(sender) for sender in (one, two, None)] == [1, 100, 100]
    assert [agent.generate_reply([{"content": "x"}], sender) for sender in (one, two, one)] == ["", "", None]
    agent.update_max_consecutive_auto_reply(7)
    assert agent.max_consecutive_auto_reply(one) == 7


def test_typing_resets_the_counter_and_is_recorded(bot, call, typed):
    typed.extend(["", "go on", "exit"])
    user = proxy(human_input_mode="TERMINATE", max_consecutive_auto_reply=1, default_auto_reply="auto")
    result = call(user.initiate_chat, bot(then="x"), message="q")
    assert said(result)[::2] == ["q", "auto", "auto", "go on", "auto"]
    assert (result.human_input, result.stop_reason) == (["", "go on", "exit"], "exit")


def test_a_person_who_answers_a_call_interrupts_it(server, bot, call, typed):
    typed.extend(["no, stop", "exit"])
    user = proxy(human_input_mode="ALWAYS", function_map={"f": pytest.fail})
    call(user.initiate_chat, bot([Call("f"), Call("f")], "ok"), message="q")
    sent = [(message["role"], message["content"]) for message in server.requests[1]["messages"][-3:]]
    assert sent == [("tool", "USER INTERRUPTED"), ("tool", "USER INTERRUPTED"), ("user", "no, stop")]


def test_closed_input_ends_the_chat(bot, call, monkeypatch):
    def closed(prompt):
        raise EOFError

    monkeypatch.setattr("builtins.input", closed)
    assert call(proxy(human_input_mode="ALWAYS").initiate_chat, bot("x"), message="q").stop_reason == "exit"


@pytest.mark.parametrize(
    ("reply", "ends"),
    [
        ("TERMINATE", True),
        ("All done. TERMINATE", True),
        ("Is that all? TERMINATE.", True),
        ("42\r\n\r\nTERMINATE\r\n", True),
        ("42\n**TERMINATE**", True),
        ('She said "bye." TERMINATE', True),
        ("完成。TERMINATE", True),
        ("When you are done, say TERMINATE", False),
        ("TERMINATE is the word. Shall I go on?", False),
        ("Do not\nEXTERMINATE", False),
        ("Done. terminate", False),
    ],
)
def test_a_models_closing_terminate(bot, reply, ends):
    result = proxy().initiate_chat(bot(reply, "TERMINATE"), message="q")
    assert (len(result.chat_history), result.stop_reason) == (2 if ends else 4, "terminated")


def test_an_opening_or_typed_text_ends_a_chat_only_by_exact_match(bot, call, typed):
    typed.extend(["Go on. TERMINATE", "TERMINATE"])
    result = call(proxy(human_input_mode="ALWAYS").initiate_chat, bot("a", "b"), message="Add. TERMINATE")
    assert said(result) == ["Add. TERMINATE", "a", "Go on. TERMINATE", "b", "TERMINATE"]


def test_a_reply_with_a_call_does_not_end_the_chat(bot, call):
    asks = {"content": "TERMINATE", "tool_calls": [{"id": "1", "type": "function", "function": {"name": "f"}}]}
    result = call(proxy(function_map={"f": lambda: 7}).initiate_chat, bot(asks, "TERMINATE"), message="q")
    assert said(result) == ["q", "TERMINATE", "7", "TERMINATE"]


def test_the_test_is_the_receivers_and_always_sees_text(bot, call):
    seen = []
    user = proxy(is_termination_msg=lambda m: seen.append(m.get("content", "").rstrip()) or seen[-1] == "bye")
    call(user.initiate_chat, bot(Call("f"), "TERMINATE", "bye\n"), message="bye")
    assert seen == ["", "TERMINATE", "bye"]


@pytest.mark.parametrize(
    ("replies", "calls"),
    [([""] * 3, 3), (["a", "a", " a\n", "a"], 4), (["a", "b", "a", "b", "a"], 5), (["", "", "new", "", "", ""], 6)],
)
def test_three_idle_replies_are_a_stall(server, bot, call, replies, calls):
    result = call(proxy().initiate_chat, bot(*replies), message="q")
    assert (result.stop_reason, len(server.requests)) == ("stalled", calls)
    assert said(result)[2] == ""
    assert "TERMINATE" in server.requests[1]["messages"][-1]["content"]


def test_calls_and_typing_are_not_a_stall(bot, call, typed):
    agent = bot("a", "a", "a", Call("f"), "a", "a", "a", "a", "TERMINATE")
    typed.extend([""] * 5 + ["again", "", "", ""])
    user = proxy(human_input_mode="ALWAYS", function_map={"f": str})
    assert call(user.initiate_chat, agent, message="q").stop_reason == "terminated"


def test_max_turns_counts_round_trips_and_turns_stalls_off(bot, call):
    result = call(proxy().initiate_chat, bot(then="same"), message="q", max_turns=6)
    assert (len(result.chat_history), result.stop_reason, result.summary) == (12, "max_turns", "same")


@pytest.mark.parametrize(("replies", "length"), [(["TERMINATE"], 2), (["a"], 3)])
def test_max_turns_ends_when_either_side_stops(bot, call, replies, length):
    result = call(proxy(default_auto_reply="TERMINATE").initiate_chat, bot(*replies), message="q", max_turns=5)
    assert (len(result.chat_history), result.stop_reason) == (length, "terminated")


def test_no_reply(bot, call):
    assert call(proxy(default_auto_reply=None).initiate_chat, bot("a"), message="q").stop_reason == "no_reply"
