"""Reasoning is never text, and goes back only to the agent and model that made it."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import Raw, Refuse, hearing, proxy, said, streamed_or_not

from tertulia import AssistantAgent, GroupChat, GroupChatManager, OpenAIWrapper, events
from tertulia.testing import ScriptedModel

HELLO = [{"role": "user", "content": "Hello"}]
PING = {"id": "c1", "type": "function", "function": {"name": "ping", "arguments": "{}"}}
PART = {"type": "thinking", "thinking": [{"type": "text", "text": "SECRET"}]}
FORMS = {
    "tags": {"content": "<think>SECRET</think>\n\n"},
    "reasoning_content": {"reasoning_content": "SECRET"},
    "reasoning": {"reasoning": "SECRET"},
    "details": {"reasoning_details": [{"type": "reasoning.encrypted", "data": "SECRET"}]},
    "signature": {"tool_calls": [{**PING, "extra_content": {"google": {"thought_signature": "SECRET"}}}]},
}
THINKS = {"reasoning_content": "SECRET", "tool_calls": [PING]}


@pytest.fixture
def lenient(server):
    """A server that takes any field."""
    server.rules.clear()
    return server


def tool_user():
    return proxy(function_map={"ping": lambda: "pong"}, default_auto_reply="More.")


def shown_by(heard):
    """What is left on a screen."""
    return "".join(getattr(event, "text", "\0") for event in heard).rpartition("\0")[2]


@pytest.mark.parametrize(
    ("written", "text"),
    [
        ("<think>\n```sh\nrm x\n```\nNo.\n</think>\n\nFine.", "Fine."),
        ("\n<think></think>Fine.", "Fine."),
        ("The template opened it.\n</think>\n\nFine.", "Fine."),
        ("One.\n<think>Hm</think>\nTwo.", "One.\nTwo."),
        ("<think>\n```sh\nrm x\n```", ""),
        (" <think> An answer.", "<think> An answer."),
        ("Models write <think> and </think>, if 1 <", None),
        ("```\n<think>\nan example\n</think>\n```", None),
    ],
)
@streamed_or_not
def test_think_tags(server, call, written, text, stream):
    bot = AssistantAgent("bot", llm_config=server.model("m", written, stream=stream))
    with hearing(events.Token | events.DraftWithdrawn) as heard:
        reply = call(bot.generate_reply, HELLO)
    assert reply == (written if text is None else text)
    assert shown_by(heard).strip() == (reply if stream else "")


@given(st.lists(st.sampled_from(["<think>", "</think>", "\n", " ", "a", "<", "```", "think>"]), max_size=12), st.data())
def test_the_text_is_the_same_however_it_is_cut(words, data):
    text = "".join(words)
    cuts = [0, *sorted(data.draw(st.lists(st.integers(0, len(text)), max_size=6))), len(text)]

    class Pieces:
        endpoint = "pieces"

        async def stream(self, request, on_chunk):
            for start, end in zip(cuts, cuts[1:], strict=False):  # noqa: RUF007
                on_chunk({"choices": [{"delta": {"content": text[start:end]}}]})

    whole = OpenAIWrapper(**ScriptedModel(text).llm_config).create(messages=HELLO).choices[0].message.content
    with hearing(events.Token | events.DraftWithdrawn) as heard:
        streamed = OpenAIWrapper(model="m", served_by=Pieces(), price=0).create(messages=HELLO, stream=True)
    assert streamed.choices[0].message.content == whole
    assert shown_by(heard).strip() == whole.strip()


@streamed_or_not
def test_only_what_follows_the_thought_can_end_the_chat(server, call, stream):
    config = server.model("m", "<think>\nTERMINATE\n</think>Working.", "<think>Done.</think>TERMINATE", stream=stream)
    result = call(tool_user().initiate_chat, AssistantAgent("bot", llm_config=config), message="Go.")
    assert (said(result), result.stop_reason) == (["Go.", "Working.", "More.", "TERMINATE"], "terminated")


@streamed_or_not
def test_thinking_parts_are_set_apart_and_text_parts_are_text(lenient, call, stream):
    contents = [[PART], "It ", [{"type": "text", "text": "is not "}], "safe"]
    whole = {"content": [PART, {"type": "text", "text": "It is not safe"}]}
    first = Raw([{"choices": [{"delta": {"content": content}}]} for content in contents]) if stream else whole
    bot = AssistantAgent("bot", llm_config=lenient.model("m", first, "Yes.", stream=stream))
    assert said(call(tool_user().initiate_chat, bot, message="Safe?", max_turns=2))[1] == "It is not safe"
    assert lenient.requests[1]["messages"][2]["content"] == whole["content"]


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@streamed_or_not
def test_it_goes_back_to_its_maker_alone(lenient, call, form, stream, capsys):
    config = lenient.model("m", {"tool_calls": [PING], **form}, "One.", "Two.", stream=stream)
    user, maker, other = tool_user(), *(AssistantAgent(name, llm_config=config) for name in ("maker", "other"))
    speakers = iter([maker, user, other, maker])
    group = GroupChat([user, maker, other], [], 5, speaker_selection_method=lambda *_: next(speakers))
    result = call(user.initiate_chat, GroupChatManager(group), message="Go.")
    assert ["SECRET" in json.dumps(request) for request in lenient.requests] == [False, False, True]
    assert "SECRET" not in json.dumps([result.chat_history, group.messages, capsys.readouterr().out])


def test_it_does_not_go_to_another_model_or_into_a_summary(lenient, call):
    entries = [lenient.model("first", THINKS, Refuse(401), "A summary."), lenient.model("spare", "Done.")]
    bot = AssistantAgent("bot", llm_config={"config_list": entries})
    call(tool_user().initiate_chat, bot, message="Go.", max_turns=2, summary_method="reflection_with_llm")
    assert ["SECRET" in json.dumps(request) for request in lenient.requests] == [False, True, False, False]


def test_it_is_left_out_of_a_message_that_a_hook_has_changed(lenient, call):
    bot = AssistantAgent("bot", llm_config=lenient.model("m", "<think>It is 4111.</think>It is 4111.", "Done."))
    bot.register_hook("process_message_before_send", lambda message, **_: message.replace("4111", "[card]"))
    call(tool_user().initiate_chat, bot, message="Go.", max_turns=2)
    assert "4111" not in json.dumps(lenient.requests[1])


def test_a_server_that_refuses_it_is_not_sent_it_again(lenient, call):
    lenient.rules.append(lambda request: "SECRET" in str(request) and "property 'reasoning_content' is unsupported")
    bot = AssistantAgent("bot", llm_config=lenient.model("m", THINKS, THINKS, "Done."))
    assert call(tool_user().initiate_chat, bot, message="Go.", max_turns=3).summary == "Done."
    assert len(lenient.requests) == 4


def test_deepseek_gets_an_empty_field_for_calls_that_were_not_its_own(lenient, call):
    def rule(request):
        lacking = any("tool_calls" in m and "reasoning_content" not in m for m in request["messages"])
        return lacking and "The `reasoning_content` in the thinking mode must be passed back to the API."

    lenient.rules.append(rule)
    history = [*HELLO, {"tool_calls": [PING]}, {"role": "tool", "tool_call_id": "c1", "content": "pong"}]
    assert call(AssistantAgent("bot", llm_config=lenient.model("m", "Done.")).generate_reply, history) == "Done."


def test_openrouters_streamed_details_go_back_whole(lenient, call):
    def piece(**fields):
        return {"choices": [{"delta": {"reasoning_details": [{"type": "reasoning.text", "index": 0, **fields}]}}]}

    pieces = [piece(text="A", format="f"), piece(text="B", format="f"), piece(signature="s"), piece(text="C")]
    first = Raw([*pieces, {"choices": [{"delta": {"content": "Hi."}}]}])
    bot = AssistantAgent("bot", llm_config=lenient.model("m", first, "Done.", stream=True))
    call(tool_user().initiate_chat, bot, message="Go.", max_turns=2)
    assert lenient.requests[1]["messages"][2]["reasoning_details"] == [
        {"type": "reasoning.text", "index": 0, "text": "AB", "format": "f", "signature": "s"},
        {"type": "reasoning.text", "index": 0, "text": "C"},
    ]
