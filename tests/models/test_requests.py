"""Requests are made valid, adapted to strict servers and cut to fit. Histories are left alone."""

import copy
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import Refuse, proxy, said, unacceptable

from autogen import AssistantAgent, GroupChat, GroupChatManager, OpenAIWrapper, Team, events
from tertulia.context.tokens import count_token
from tertulia.testing import Call, ScriptedModel

IDS, TEXT = st.sampled_from("123"), st.sampled_from(["", " ", "x", None])
CALL = st.builds(lambda id: {"id": id, "type": "function", "function": {"name": "f", "arguments": "{}"}}, IDS)
RESULT = st.fixed_dictionaries({"tool_call_id": IDS, "content": TEXT}, optional={"role": st.just("tool")})
MESSAGE = st.fixed_dictionaries(
    {"content": TEXT, "role": st.sampled_from(["user", "assistant", "system", "tool"])},
    optional={
        "name": st.text(max_size=70),
        "tool_calls": st.lists(CALL, max_size=2),
        "tool_responses": st.lists(RESULT, max_size=2),
        "tool_call_id": IDS,
        "context": st.none(),
    },
)


@given(st.lists(MESSAGE, min_size=1, max_size=8))
def test_any_history_becomes_a_valid_request(history):
    model, before = ScriptedModel("x"), copy.deepcopy(history)
    OpenAIWrapper(**model.llm_config).create(messages=history, tools=[])
    assert (unacceptable(model.requests[0]), history) == (None, before)


def roles(request):
    return [message["role"] for message in request["messages"]]


def has_broken_arguments(request):
    return any(c["function"]["arguments"] == '{"a":' for m in request["messages"] for c in m.get("tool_calls", ()))


STRICT = {
    "messages.1.name: Extra inputs are not permitted": lambda r: any("name" in m for m in r["messages"]),
    "Conversation roles must alternate": lambda r: any(a == b for a, b in pairwise(roles(r))),
    "content must be a string, not null": lambda r: None in said(r["messages"]),
    "System role not supported": lambda r: "system" in roles(r),
    "Expecting value: line 1 column 6 (char 5)": has_broken_arguments,
}


@pytest.mark.parametrize("refusals", [*([refusal] for refusal in STRICT), [*STRICT]])
def test_each_kind_of_refusal_costs_one_request_once(server, call, refusals):
    server.rules += [lambda request, why=why: STRICT[why](request) and why for why in refusals]
    history = [
        {"role": "user", "name": "ann", "content": "one"},
        {"role": "user", "name": "bob", "content": "two"},
        {"tool_calls": [{"id": "1", "type": "function", "function": {"name": "f", "arguments": '{"a":'}}]},
        {"role": "tool", "tool_call_id": "1", "content": "three"},
    ]
    config = server.model("m", then="ok", tools=[{"type": "function", "function": {"name": "f"}}])
    assert call(AssistantAgent("a", llm_config=config).generate_reply, history) == "ok"
    tried = len(server.requests)
    assert call(AssistantAgent("b", llm_config=config).generate_reply, history) == "ok"
    assert 2 <= tried <= 1 + len(refusals)
    assert len(server.requests) == tried + 1
    assert all(word in json.dumps(server.requests[-1]) for word in ("ann", "bob", "one", "two", "three"))


def test_a_programs_own_response_format_is_never_dropped(server):
    config = server.model("m", Refuse(400, "response_format is unknown"), response_format={"type": "json_object"})
    with pytest.raises(openai.BadRequestError):
        OpenAIWrapper(**config).create(messages=[{"content": "q"}])
    assert len(server.requests) == 1


@pytest.fixture
def small(server):
    """A server whose window is 1,000 tokens."""

    def window(request):
        needed = len(json.dumps(request["messages"])) // 4
        return needed > 1000 and f"This model's maximum context length is 1000 tokens. You requested {needed} tokens."

    server.rules.append(window)
    return server


def test_overflow_drops_the_oldest_turns_from_the_request_only(small, call):
    agent, heard = AssistantAgent("a", "Rules.", small.model("m", then=[Call("f"), Call("f")])), []
    with events.subscribe(heard.append):
        result = call(proxy(function_map={"f": lambda: "x" * 300}).initiate_chat, agent, message="Task.", max_turns=20)
    assert (len(result.chat_history), said(small.requests[-1]["messages"])[:2]) == (40, ["Rules.", "Task."])
    assert len(small.requests) <= 24
    assert any(isinstance(event, events.ContextTrimmed) for event in heard)


def test_overflow_keeps_the_task_that_is_not_the_first_message(small):
    members = [proxy(), *(AssistantAgent(name, "Rules.", small.model("m", then="x" * 900)) for name in "ab")]
    group = GroupChat(members, [], 15, speaker_selection_method="round_robin", send_introductions=True)
    members[0].initiate_chat(GroupChatManager(group), message="The task.")
    assert "The task." in small.prompt("m")
    agent = AssistantAgent("a", "Rules.", small.model("n", "Hello.", *[Call("f")] * 9, "Done."))
    team = Team(proxy(function_map={"f": lambda: "x" * 900}), agent)
    assert [team.ask(text).text for text in ("Hi.", "The task.")] == ["Hello.", "Done."]
    assert "The task." in small.prompt("n")


def test_a_slow_call_does_not_undo_what_others_learned_meanwhile(small):
    def slowly(request):
        arrived.set()
        return str(release.wait(60))

    arrived, release = threading.Event(), threading.Event()
    small.rules.append(lambda request: "ann" in [m.get("name") for m in request["messages"]] and "Unknown field: name")
    client = OpenAIWrapper(**small.model("m", slowly, then="ok"))
    history = [{"content": "x" * 900, "name": "ann"}] * 9
    with ThreadPoolExecutor() as pool:
        pool.submit(client.create, messages=[{"content": "q"}])
        arrived.wait(60)
        client.create(messages=history)
        release.set()
    small.requests.clear()
    client.create(messages=history)
    assert len(small.requests) == 1


def test_usage_that_no_server_reports_is_estimated_as_count_token_does():
    messages = [{"role": "user", "content": "请把这段话翻译成英文" * 50}]
    usage = OpenAIWrapper(**ScriptedModel("好的" * 100).llm_config).create(messages=messages).usage
    assert (usage.prompt_tokens, usage.completion_tokens) == (count_token(messages), count_token("好的" * 100))


def test_a_task_that_cannot_fit_is_a_clear_error(small, call):
    with pytest.raises(openai.BadRequestError, match="too long"):
        call(AssistantAgent("a", llm_config=small.model("m")).generate_reply, [{"content": "x" * 9000}])
    assert len(small.requests) == 1


def test_names_are_safe_and_still_differ(server):
    names = ["Dr. Who", "José", "程序员", "设计师", "x" * 70, "x" * 71]
    OpenAIWrapper(**server.model("m", "x")).create(messages=[{"content": "q", "name": name} for name in names])
    sent = [message["name"] for message in server.requests[0]["messages"]]
    assert (sent[:2], len(set(sent))) == (["Dr__Who", "Jose"], 6)


def test_an_image_is_sent_only_in_a_users_turn(server):
    parts = [{"type": "text", "text": "see "}, {"type": "image_url", "image_url": {"url": "data:,"}}]
    OpenAIWrapper(**server.model("m", "x")).create(
        messages=[{"role": r, "content": parts} for r in ("assistant", "user")]
    )
    assert said(server.requests[0]["messages"]) == ["see <image>", parts]


def test_another_providers_signed_reasoning_is_dropped_where_it_is_refused(server, call):
    server.rules.append(lambda request: "extra_content" in str(request) and "Unknown field extra_content")
    signed = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}, "extra_content": {"a": 1}}
    messages = [{"role": "user", "content": "Go"}, {"role": "assistant", "tool_calls": [signed]}]
    response = call(OpenAIWrapper(**server.model("m", "ok")).create, messages=messages)
    assert response.choices[0].message.content == "ok" and "extra_content" in signed
