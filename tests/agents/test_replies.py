import copy

import pytest
from support import proxy, said

import autogen
from autogen import Agent, ConversableAgent
from tertulia.testing import Call

ANYONE, QUESTION = [Agent, None], [{"role": "user", "content": "q"}]


def saying(text):
    return lambda recipient, messages, sender, config: (True, text)


async def saying_later(recipient, messages, sender, config):
    return True, "async"


def test_generate_reply_stores_nothing(bot, call):
    agent = bot("one")
    assert call(agent.generate_reply, QUESTION) == "one"
    assert not any(agent.chat_messages.values())
    with pytest.raises(AssertionError):
        call(agent.generate_reply)


def test_the_first_final_reply_wins_and_then_the_default(call):
    agent = proxy(default_auto_reply="default")
    agent.register_reply(ANYONE, lambda recipient, messages, sender, config: (False, "ignored"))
    assert call(agent.generate_reply, QUESTION) == "default"
    first, second = saying("first"), saying("second")
    agent.register_reply(ANYONE, second)
    agent.register_reply(ANYONE, first)
    assert call(agent.generate_reply, QUESTION) == "first"
    assert call(agent.generate_reply, QUESTION, exclude=[first]) == "second"
    agent.replace_reply_func(first, saying("swapped"))
    assert call(agent.generate_reply, QUESTION) == "swapped"


@pytest.mark.parametrize(("position", "to_terminate"), [(0, "mine"), (1, "mine"), (2, None)])
def test_position_two_is_after_the_termination_check_and_before_the_rest(bot, call, position, to_terminate):
    agent = bot()
    agent.register_reply(ANYONE, saying("mine"), position)
    assert call(agent.generate_reply, [{"content": "TERMINATE"}]) == to_terminate
    assert call(agent.generate_reply, [{"function_call": {"name": "f"}}]) == "mine"


def test_built_in_replies_can_be_excluded_replaced_and_removed(bot, call):
    agent = bot("model", default_auto_reply="default")
    assert call(agent.generate_reply, QUESTION, exclude=[ConversableAgent.generate_oai_reply]) == "default"
    agent.replace_reply_func(ConversableAgent.generate_oai_reply, saying("mine"))
    assert call(agent.generate_reply, QUESTION) == "mine"
    agent.register_reply(ANYONE, ConversableAgent.generate_oai_reply, remove_other_reply_funcs=True)
    assert call(agent.generate_reply, [{"content": "TERMINATE"}]) == "model"


ADA, BOB = proxy("ada"), ConversableAgent("bob")


@pytest.mark.parametrize(
    ("trigger", "matching"),
    [
        (ADA, [ADA]),
        (autogen.UserProxyAgent, [ADA]),
        (Agent, [ADA, BOB]),
        ([None], [None]),
        ([None, "bob"], [BOB, None]),
        (lambda sender: sender is not ADA, [BOB, None]),
    ],
)
def test_triggers(call, trigger, matching):
    agent = proxy()
    agent.register_reply(trigger, saying("hit"))
    assert [sender for sender in (ADA, BOB, None) if call(agent.generate_reply, QUESTION, sender)] == matching


@pytest.mark.parametrize(
    ("trigger", "function", "error"),
    [
        (None, saying("x"), ValueError),
        ("ada", saying("x"), autogen.SenderRequired),
        (lambda sender: "yes", saying("x"), AssertionError),
        (ANYONE, lambda *args, **kwargs: "no pair", TypeError),
    ],
)
def test_misuse_of_register_reply(call, trigger, function, error):
    agent = proxy()
    with pytest.raises(error):
        agent.register_reply(trigger, function)
        call(agent.generate_reply, QUESTION)


@pytest.mark.parametrize("ignore", [True, False])
def test_async_reply_functions_run_only_in_async_chats(bot, call, ignore):
    agent = bot("model")
    agent.register_reply(ANYONE, saying_later, ignore_async_in_sync_chat=ignore)
    if call.is_async or ignore:
        result = call(proxy().initiate_chat, agent, message="q", max_turns=1)
        assert result.summary == ("async" if call.is_async else "model")
    else:
        with pytest.raises(RuntimeError, match="a_initiate_chat"):
            call(proxy().initiate_chat, agent, message="q")


def test_generate_oai_reply(server, bot, call):
    agent, other = bot("text", Call("f"), {"content": None}), autogen.OpenAIWrapper(**server.model("other", "theirs"))
    assert call(agent.generate_oai_reply, QUESTION) == (True, "text")
    assert call(agent.generate_oai_reply, QUESTION)[1]["tool_calls"][0]["function"]["name"] == "f"
    assert call(agent.generate_oai_reply, QUESTION) == (False, None)
    assert call(agent.generate_oai_reply, QUESTION, config=other) == (True, "theirs")
    assert call(proxy().generate_oai_reply, QUESTION) == (False, None)


def test_hooks_chain_in_order_and_leave_the_history_alone(server, bot, call):
    user, agent = proxy(), bot("one")

    def shout(messages):
        messages[-1]["content"] += "!"
        return messages

    agent.register_hook("process_all_messages_before_reply", shout)
    agent.register_hook("process_last_received_message", lambda content: content + "1")
    agent.register_hook("process_last_received_message", lambda content: content + "2")
    agent.register_hook("process_message_before_send", lambda sender, message, recipient, silent: message.upper())
    call(user.initiate_chat, agent, message="q", max_turns=1)
    assert server.requests[0]["messages"][-1]["content"] == "q12!"
    assert said(agent.chat_messages[user]) == said(user.chat_messages[agent]) == ["q", "ONE"]


def test_a_hook_that_edits_deep_inside_a_message_leaves_the_history_alone(bot, call):
    user, agent = proxy(function_map={"f": lambda: "secret"}), bot(Call("f"), "TERMINATE")

    def redact(messages):
        for result in messages[-1].get("tool_responses", ()):
            result["content"] = "redacted"
        return messages

    agent.register_hook("process_all_messages_before_reply", redact)
    assert call(user.initiate_chat, agent, message="q").chat_history[2]["tool_responses"][0]["content"] == "secret"


@pytest.mark.parametrize(
    "last",
    [{"content": "exit"}, {"content": "x", "context": {}}, {"content": None}, {"function_call": {"name": "f"}}],
)
def test_the_last_message_hook_skips_some_messages(call, last):
    agent, seen = proxy(), []
    agent.register_hook("process_last_received_message", seen.append)
    call(agent.generate_reply, [last])
    assert seen == []


def test_an_async_chat_runs_both_kinds_of_hook(server, bot, call):
    async def later(content):
        return content + " async"

    agent = bot("one")
    agent.register_hook("a_process_last_received_message", later)
    agent.register_hook("process_last_received_message", lambda content: content + " plain")
    call(agent.generate_reply, QUESTION)
    assert server.requests[0]["messages"][-1]["content"] == ("q plain async" if call.is_async else "q plain")


def test_misuse_of_register_hook():
    agent = proxy()
    agent.register_hook("process_all_messages_before_reply", copy.deepcopy)
    assert agent.hook_lists["process_all_messages_before_reply"] == [copy.deepcopy]
    for name in ("process_all_messages_before_reply", "no_such_method"):
        with pytest.raises(AssertionError):
            agent.register_hook(name, copy.deepcopy)


def test_an_override_can_apply_the_hooks_itself(call):
    agent, history = proxy(), copy.deepcopy(QUESTION)
    agent.register_hook("process_last_received_message", lambda text: f"{text}?")
    agent.register_hook("process_all_messages_before_reply", lambda messages: messages * 2)
    assert said(call(agent.process_last_received_message, history)) == ["q?"]
    assert said(call(agent.process_all_messages_before_reply, history)) == ["q", "q"]
    assert history == QUESTION
