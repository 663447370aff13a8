"""Every public method that the core uses is called through the instance."""

import functools
import inspect
import json

import pytest
from support import proxy

from tertulia import AssistantAgent, ConversableAgent, GroupChat, GroupChatManager, UserProxyAgent, register_function
from tertulia.testing import Call

# What only a program calls, and what only teams and stored conversations do. The sweep must reach all the rest.
NEVER_CALLED_BY_A_CHAT = {
    "auto_reply_counts", "forget_peer", "get_actual_usage", "get_chat_results", "get_total_usage",
    "has_own_reply_functions", "initiate_chats", "last_message", "model_clients", "offered_functions",
    "print_usage_summary", "register_hook", "register_model_client", "replace_reply_func", "reset", "restore_state",
    "run", "snapshot_state", "stop_reply_at_receive", "update_max_consecutive_auto_reply", "update_system_message",
    "messages_from_string", "messages_to_string", "resume", "agent_by_name", "nested_agents", "to_mermaid",
    "remove_tool_for_llm",
}  # fmt: skip


def public_methods(kind):
    found = inspect.getmembers(kind, inspect.isfunction)
    return {name for name, function in found if not name.startswith(("_", "a_")) and "ag2" not in function.__module__}


def watched(kind, called):
    """A subclass that overrides every public method, in the sync spelling only."""

    def override(name):
        @functools.wraps(getattr(kind, name))
        def method(self, *args, **kwargs):
            called.add(name)
            return getattr(kind, name)(self, *args, **kwargs)

        return method

    return type(kind.__name__, (kind,), {name: override(name) for name in public_methods(kind)})


def test_a_chat_that_uses_everything_reaches_every_override(server, call, typed):
    called = set()
    assistant, user, manager, group = (
        watched(kind, called) for kind in (AssistantAgent, UserProxyAgent, GroupChatManager, GroupChat)
    )
    replies = [Call("ping"), "```sh\necho hi\n```\nTERMINATE", "Done."]
    bot, person = assistant("bot", llm_config=server.model("bot", *replies)), user("person", code_execution_config={})
    register_function(lambda: "pong", caller=bot, executor=person, name="ping", description="Ping.")
    bot.register_for_llm(name="old", description="Old.", api_style="function")(lambda: "")
    front = assistant("front", llm_config=False)
    front.register_nested_chats([{"sender": person, "recipient": bot, "max_turns": 3}], trigger=[ConversableAgent])
    members = [front, *(proxy(name, default_auto_reply={"content": "Ok."}) for name in "ab")]
    members[1].register_function({"ping": int})
    methods = iter([front, "manual", "auto", "round_robin", "random"])
    chat = group(members, [], 6, speaker_selection_method=lambda *_: next(methods))
    chat.send_introductions = chat.enable_clear_history = True
    chat.allowed_speaker_transitions_dict = dict.fromkeys(members, members[1:])
    typed.extend(["", "", "1", ""])
    call(proxy().initiate_chat, manager(chat, llm_config=server.model("chair", "Let b speak.")), message="Go.")
    calling = group([bot, person], max_round=2)
    call(bot.initiate_chat, manager(calling), message={"function_call": {"name": "ping"}})
    expected = set().union(*map(public_methods, (AssistantAgent, GroupChatManager, GroupChat)))
    assert expected - called - NEVER_CALLED_BY_A_CHAT == set()


@pytest.mark.parametrize("how", ["hook", "last message", "all messages"])
def test_what_an_agent_redacts_never_reaches_its_model(server, call, how):
    def hide(messages):
        return [{**message, "content": message["content"].replace("4111", "[card]")} for message in messages]

    overrides = {
        "last message": {"process_last_received_message": lambda self, messages: messages[:-1] + hide(messages[-1:])},
        "all messages": {"process_all_messages_before_reply": lambda self, messages: hide(messages)},
    }
    bot = type("Careful", (AssistantAgent,), overrides.get(how, {}))("bot", llm_config=server.model("bot", "a", "b"))
    if how == "hook":
        bot.register_hook("process_last_received_message", lambda text: text.replace("4111", "[card]"))
    result = call(proxy(default_auto_reply="more").initiate_chat, bot, message="My card is 4111", max_turns=2)
    assert ["[card]" in server.prompt("bot", index) for index in (0, 1)] == [True, True]
    assert "4111" not in json.dumps([request["messages"] for request in server.requests])
    assert result.chat_history[0]["content"] == "My card is 4111"


def test_an_override_that_is_also_registered_runs_once(server, call):
    class Counting(AssistantAgent):
        calls = 0

        def generate_oai_reply(self, messages=None, sender=None, config=None):
            self.calls += 1
            return False, None

    bot = Counting("bot", llm_config=server.model("bot", "Hello."))
    bot.register_reply([ConversableAgent], Counting.generate_oai_reply)
    assert (call(proxy().initiate_chat, bot, message="q", max_turns=1).summary, bot.calls) == ("Hello.", 1)


def test_a_subclass_may_keep_anything_in_llm_config_before_it_is_built(server):
    class Early(AssistantAgent):
        def __init__(self, entries):
            self.llm_config = entries
            super().__init__("early", llm_config={"config_list": self.llm_config})

    assert Early([server.model("m", "Hello.")]).generate_reply([{"role": "user", "content": "q"}]) == "Hello."
