import json

import pytest
from support import proxy, said

CALL = {"id": "c1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
PARTS = [{"type": "text", "text": "see"}, {"type": "image_url", "image_url": {"url": "data:,"}}]


def test_each_side_keeps_its_own_view(bot, call):
    user, agent = proxy("u"), bot("one", name="a")
    result = call(user.initiate_chat, agent, message="q", max_turns=1)
    assert result.chat_history == user.chat_messages[agent]
    assert json.loads(json.dumps(user.chat_messages[agent])) == [
        {"content": "q", "role": "assistant", "name": "u"},
        {"content": "one", "role": "user", "name": "a"},
    ]
    user.chat_messages[agent][0]["content"] = "changed"
    assert [(m["role"], m["content"]) for m in agent.chat_messages[user]] == [("user", "q"), ("assistant", "one")]


@pytest.mark.parametrize(
    ("message", "received"),
    [
        ("", {"content": "", "role": "user", "name": "u"}),
        ({"content": "x", "role": "system", "junk": 1, "name": None}, {"content": "x", "role": "user", "name": "u"}),
        ({"content": "x", "name": "other"}, {"content": "x", "role": "user", "name": "other"}),
        ({"content": "x", "override_role": "system"}, {"content": "x", "role": "system", "name": "u"}),
        ({"content": "x", "role": "function", "name": "f"}, {"content": "x", "role": "function", "name": "f"}),
        ({"content": PARTS}, {"content": PARTS, "role": "user", "name": "u"}),
        ({"tool_calls": [CALL]}, {"content": None, "role": "assistant", "tool_calls": [CALL]}),
        ({"content": "x", "tool_calls": []}, {"content": "x", "role": "user", "name": "u"}),
    ],
)
def test_what_is_stored(call, message, received):
    user, other = proxy("u"), proxy("o")
    assert call(user.send, message, other) is None
    assert other.chat_messages[user] == [received]


@pytest.mark.parametrize("message", [{}, {"content": None}, {"role": "user"}, None, 4, ["a list"]])
def test_a_message_needs_content_or_a_call(call, message):
    user, other = proxy(), proxy("other")
    with pytest.raises(ValueError, match="message"):
        call(user.send, message, other)
    assert not user.chat_messages[other]


def test_send_gets_a_reply_only_when_one_is_wanted(bot, call):
    user, agent = proxy(), bot("one")
    call(user.send, "ignored", agent)
    call(user.send, "answered", agent, request_reply=True)
    assert said(user.chat_messages[agent]) == ["ignored", "answered", "one"]


def test_a_bare_send_resumes_a_chat_unless_that_had_max_turns(bot, call):
    user, agent = proxy(default_auto_reply="on"), bot("TERMINATE", "more", "TERMINATE", "once")
    call(user.initiate_chat, agent, message="q")
    call(user.send, "follow-up", agent)
    assert said(user.chat_messages[agent]) == ["q", "TERMINATE", "follow-up", "more", "on", "TERMINATE"]
    call(user.initiate_chat, agent, message="q", max_turns=1)
    call(user.send, "unanswered", agent)
    assert said(user.chat_messages[agent]) == ["q", "once", "unanswered"]


def test_receive_called_directly_replies(bot, call):
    user, agent = proxy(), bot("one")
    call(agent.receive, "q", user, request_reply=True)
    assert said(user.chat_messages[agent]) == ["one"]


def test_last_message():
    user, one, two = proxy(), proxy("one"), proxy("two")
    assert user.last_message() is None
    user.send("a", one)
    assert user.last_message()["content"] == "a"
    with pytest.raises(KeyError):
        user.last_message(two)
    user.send("b", two)
    assert user.last_message(one)["content"] == "a"
    with pytest.raises(ValueError, match="several"):
        user.last_message()


def test_clear_history_never_orphans_a_result():
    user, one, two = proxy(), proxy("one"), proxy("two")
    result = {"role": "tool", "content": "r", "tool_responses": [{"tool_call_id": "c1", "content": "r"}]}
    for message in ("a", {"tool_calls": [CALL]}, result, "b"):
        user.send(message, one)
        user.send("x", two)
    user.clear_history(nr_messages_to_preserve=2)
    assert (said(user.chat_messages[one]), said(user.chat_messages[two])) == ([None, "r", "b"], ["x", "x"])
    user.clear_history(one, nr_messages_to_preserve=2)
    assert (said(user.chat_messages[one]), said(user.chat_messages[two])) == ([], ["x", "x"])


def test_clear_history_keeps_a_call_whose_results_came_one_by_one():
    user, other = proxy(), proxy("other")
    results = [{"role": "tool", "tool_call_id": id, "content": id} for id in ("c1", "c2")]
    for message in ("a", {"tool_calls": [CALL, {**CALL, "id": "c2"}]}, *results):
        user.send(message, other)
    user.clear_history(nr_messages_to_preserve=1)
    assert said(user.chat_messages[other]) == [None, "c1", "c2"]


def test_an_agent_can_start_from_another_ones_history(server, bot, call):
    user, first = proxy(), bot("TERMINATE")
    call(user.initiate_chat, first, message="My name is Ada.")
    second = bot("TERMINATE", name="second", chat_messages=first.chat_messages)
    call(user.initiate_chat, second, message="Who am I?", clear_history=False)
    assert "My name is Ada." in server.prompt("second")


@pytest.mark.parametrize(("content", "formats"), [("Hi {who}", True), (lambda context: f"Hi {context['who']}", False)])
def test_a_message_with_context_is_a_template(server, bot, call, capsys, content, formats):
    agent = bot("a {brace}", "TERMINATE", llm={"allow_format_str_template": formats})
    call(proxy().initiate_chat, agent, message={"content": content, "context": {"who": "Ada"}})
    assert said(server.requests[1]["messages"])[1:3] == ["Hi Ada", "a {brace}"]
    assert "Hi Ada" in capsys.readouterr().out
