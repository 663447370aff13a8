"""Redactions and endings hold in the requests and chats that a chat makes on the side."""

import json

import pytest
from pydantic import BaseModel
from support import proxy, said

from tertulia import AssistantAgent, GroupChat, GroupChatManager, Team
from tertulia.context import CompressibleAgent
from tertulia.groups.society import SocietyOfMindAgent
from tertulia.testing import Call

REFUSAL = {"content": "Step 1: take", "refusal": "I will not."}


def assistant(server, *replies, name="bot", **settings):
    return AssistantAgent(name, "Help.", server.model(name, *replies, **settings))


@pytest.mark.parametrize("calls", [1, 2])
def test_a_redaction_holds_for_each_result_and_for_the_summary(server, call, calls):
    bot = assistant(server, [Call("card")] * calls, "Noted.", "Done.", "A card was read.")
    bot.register_hook("process_last_received_message", lambda text: text.replace("4111", "[card]"))
    user = proxy(function_map={"card": lambda: "It is 4111."}, default_auto_reply="More.")
    call(user.initiate_chat, bot, message="Not 4111.", max_turns=3, summary_method="reflection_with_llm")
    assert server.prompt("bot").count("It is [card].") == calls
    assert "4111" not in json.dumps([request["messages"] for request in server.requests])


def test_a_refused_summary_leaves_the_answer(server, call):
    bot = assistant(server, "42.", REFUSAL)
    assert (
        call(proxy().initiate_chat, bot, message="q", max_turns=1, summary_method="reflection_with_llm").summary
        == "42."
    )


def test_a_refused_compression_leaves_the_history(server, call):
    settings = {"mode": "COMPRESS", "trigger_count": 100, "leave_last_n": 1}
    bot, user = (
        CompressibleAgent("bot", llm_config=server.model("bot", REFUSAL, "Ok."), compress_config=settings),
        proxy(),
    )
    facts = [f"Fact {number}. {'word ' * 60}" for number in range(6)]
    for fact in facts:
        user.send(fact, bot, request_reply=False)
    call(bot.generate_reply, sender=user)
    assert said(bot.chat_messages[user]) == facts


def test_a_refused_repair_ends_the_turn(server, call):
    class Count(BaseModel):
        n: int

    answer = call(Team(proxy(), assistant(server, "four", REFUSAL), output=Count).ask, "q")
    assert (answer.stop_reason, answer.text, answer.value) == ("refused", "I will not.", None)


def test_a_nested_chats_refusal_ends_the_outer_one(server, call):
    user, front = proxy(), proxy("front")
    front.register_nested_chats([{"recipient": assistant(server, then=REFUSAL), "message": "Do it."}], trigger=user)
    result = call(user.initiate_chat, front, message="q")
    assert (result.stop_reason, result.summary, len(server.requests)) == ("refused", "I will not.", 1)


@pytest.mark.parametrize("member_says", [REFUSAL, "TERMINATE"])
def test_a_societys_refusal_ends_the_outer_chat(server, call, member_says):
    members = [assistant(server, name=name, then=member_says) for name in "ab"]
    manager = GroupChatManager(GroupChat(members, speaker_selection_method="round_robin"))
    society = SocietyOfMindAgent("all", manager, llm_config=server.model("all", REFUSAL))
    assert call(proxy().initiate_chat, society, message="q").stop_reason == "refused"
