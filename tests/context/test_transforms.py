import copy

import pytest
from autogen.agentchat.contrib.capabilities.transform_messages import TransformMessages
from autogen.agentchat.contrib.capabilities.transforms import (
    MessageHistoryLimiter,
    MessageTokenLimiter,
    TextMessageCompressor,
    TextMessageContentName,
)
from hypothesis import given
from hypothesis import strategies as st
from support import logged, proxy, said

from tertulia import AssistantAgent, ConversableAgent, GroupChat, GroupChatManager, InMemoryCache
from tertulia.messages import Message, Origin
from tertulia.models.estimates import body_tokens
from tertulia.testing import ScriptedModel


def user(text, **fields):
    return {"role": "user", "content": text, **fields}


def calling(*ids):
    calls = [{"id": id, "type": "function", "function": {"name": "look", "arguments": "{}"}} for id in ids]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def answering(**results):
    responses = [{"role": "tool", "tool_call_id": id, "content": text} for id, text in results.items()]
    return {"role": "tool", "content": "\n\n".join(results.values()), "tool_responses": responses}


class Halver:
    def __init__(self):
        self.seen = []

    def compress_text(self, text, **params):
        self.seen.append(text)
        return {"compressed_prompt": text[: len(text) // 2]}


def test_history_limiter():
    messages = [user("task"), calling("a"), answering(a="found"), user("next"), user("last")]
    assert said(MessageHistoryLimiter(3).apply_transform(messages)) == ["next", "last"]
    assert MessageHistoryLimiter(4).apply_transform(messages) == messages[1:]
    assert said(MessageHistoryLimiter(2, keep_first_message=True).apply_transform(messages)) == ["task", "last"]
    assert MessageHistoryLimiter(1).apply_transform(messages[:3]) == messages[1:3]
    assert MessageHistoryLimiter().apply_transform(messages) == messages


def test_token_limiter():
    messages = [user("a b c d e"), user("f g h i j", name="boss"), user("k l m n o")]

    def limited(**settings):
        return said(MessageTokenLimiter(**settings).apply_transform(messages))

    assert limited(max_tokens_per_message=2) == ["a b", "f g", "k l"]
    assert limited(max_tokens=7) == ["f g", "k l m n o"]
    assert limited(max_tokens=10) == ["f g h i j", "k l m n o"]
    assert limited(max_tokens=5, max_tokens_per_message=2) == ["a", "f g", "k l"]
    assert limited(max_tokens_per_message=1, min_tokens=16) == said(messages)
    assert limited(max_tokens_per_message=1, filter_dict={"name": ["boss"]}) == ["a", "f g h i j", "k"]
    only = limited(max_tokens_per_message=1, filter_dict={"name": "boss"}, exclude_filter=False)
    assert only == ["a b c d e", "f", "k l m n o"]


def test_a_long_result_is_cut_where_the_model_reads_it_and_spares_a_short_one():
    messages = [calling("a", "b"), answering(a="word " * 500, b="short one")]
    _, result = MessageTokenLimiter(max_tokens=9).apply_transform(messages)
    assert said(result["tool_responses"]) == ["word word word", "short one"]
    assert result["content"] == "word word word\n\nshort one"


def test_images_survive_a_cut():
    image = {"type": "image_url", "image_url": {"url": "data:,"}}
    parts = [{"type": "text", "text": "a b c"}, image, {"type": "text", "text": "d"}]
    cut = MessageTokenLimiter(max_tokens_per_message=2).apply_transform([user(parts)])
    assert said(cut) == [[{"type": "text", "text": "a b"}, image]]


def test_names_in_text():
    messages = [user("hi", name="ann"), user("ann:\nagain", name="ann"), user("nameless"), calling("a")]
    assert said(TextMessageContentName().apply_transform(messages)) == ["ann:\nhi", "ann:\nagain", "nameless", None]
    assert said(TextMessageContentName("end", " {by {name}}").apply_transform(messages))[0] == "hi {by ann}"


def test_each_text_is_compressed_once():
    halver, cache = Halver(), InMemoryCache()
    compressor = TextMessageCompressor(halver, cache=cache)
    compressor.apply_transform([user("abcd")])
    assert said(compressor.apply_transform([user("abcd"), user("efgh")])) == ["ab", "ef"]
    assert said(TextMessageCompressor(halver, cache=cache).apply_transform([user("efgh")])) == ["ef"]
    assert said(TextMessageCompressor(halver, min_tokens=9).apply_transform([user("ijkl")])) == ["ijkl"]
    assert halver.seen == ["abcd", "efgh"]


@pytest.mark.parametrize(
    ("build", "complaint"),
    [
        (lambda: MessageHistoryLimiter(0), "max_messages"),
        (lambda: MessageTokenLimiter(max_tokens=-1), "max_tokens"),
        (lambda: MessageTokenLimiter(max_tokens=5, min_tokens=6), "min_tokens"),
        (lambda: TextMessageContentName("middle"), "position"),
        (lambda: TextMessageContentName(format_string="x"), "name"),
        (TextMessageCompressor, "text_compressor"),
        (lambda: TransformMessages(transforms=[MessageHistoryLimiter]), "apply_transform"),
    ],
)
def test_bad_settings(build, complaint):
    with pytest.raises(ValueError, match=complaint):
        build()


@st.composite
def histories(draw):
    texts, messages = st.integers(0, 12).map(lambda count: "word " * count), []
    for turn in range(draw(st.integers(0, 7))):
        ids = [f"c{turn}_{n}" for n in range(draw(st.integers(1, 3)))]
        style = draw(st.sampled_from(["text", "bundled", "apart", "interrupted", "function"]))
        results = answering(**{id: draw(texts) for id in ids})
        between = [user(draw(texts))] * draw(st.integers(0, 1))
        messages += {
            "text": [user(draw(texts), name="ann")],
            "bundled": [calling(*ids), *between, results],
            "apart": [calling(*ids), *between, *results["tool_responses"]],
            "interrupted": [calling(*ids), {**results, "role": "user", "name": "ann"}],
            "function": [
                {"role": "assistant", "content": None, "function_call": {"name": ids[0], "arguments": "{}"}},
                {"role": "function", "name": ids[0], "content": draw(texts)},
            ],
        }[style]
    return [Message.of(message, Origin()) for message in messages]


limits = st.none() | st.integers(0, 40)
transforms = st.one_of(
    st.builds(MessageHistoryLimiter, st.integers(1, 8), st.booleans()),
    st.builds(MessageTokenLimiter, limits, limits, filter_dict=st.sampled_from([None, {"role": ["tool"]}])),
    st.builds(TextMessageContentName),
    st.builds(TextMessageCompressor, st.builds(Halver)),
)


@given(histories(), st.lists(transforms, min_size=1, max_size=3))
def test_no_transform_parts_a_call_from_its_result(messages, chain):
    before = copy.deepcopy([*map(dict, messages)])
    view = TransformMessages(transforms=chain, verbose=False)._transform_messages(messages)
    awaited = []
    for message in view:
        awaited += [call["id"] for call in message.get("tool_calls", ())]
        awaited += [message["function_call"]["name"]] if "function_call" in message else []
        for result in message.get("tool_responses") or [message] * (message["role"] in ("tool", "function")):
            awaited.remove(result.get("tool_call_id") or result["name"])
    assert not awaited
    assert messages == before
    origins = [message.origin for message in messages]
    places = [origins.index(message.origin) for message in view]
    assert places == sorted(set(places))
    assert places[-1:] == [len(messages) - 1] * bool(messages)


@given(histories(), st.integers(6, 60))
def test_the_total_holds(messages, total):
    assert sum(map(body_tokens, MessageTokenLimiter(max_tokens=total).apply_transform(messages))) <= total


def test_the_model_reads_a_view_and_the_history_stays_whole(call, caplog):
    class Redact:
        def apply_transform(self, messages):
            for message in messages:
                if isinstance(message["content"], list):
                    message["content"][0]["text"] = "REDACTED"
            return messages

    model, opening = ScriptedModel("one", "two"), {"content": [{"type": "text", "text": "secret"}]}
    agent = AssistantAgent("a", "Be brief.", model.llm_config)
    TransformMessages(transforms=[Redact(), MessageHistoryLimiter(1)]).add_to_agent(agent)
    person = proxy(default_auto_reply="more")
    call(person.initiate_chat, agent, message=opening, max_turns=2)
    assert [said(r["messages"])[1:] for r in model.requests] == [[[{"type": "text", "text": "REDACTED"}]], ["more"]]
    assert said(agent.chat_messages[person]) == [[{"type": "text", "text": "secret"}], "one", "more", "two"]
    assert logged(caplog) == ["Kept 1 of 3 messages."]


@pytest.mark.parametrize("quiet", ["chat", "agent", "verbose"])
def test_logs_respect_silence(quiet, caplog):
    agent = AssistantAgent("a", llm_config=ScriptedModel("one").llm_config, silent=quiet == "agent" or None)
    TransformMessages(transforms=[MessageTokenLimiter(1)], verbose=quiet != "verbose").add_to_agent(agent)
    proxy().initiate_chat(agent, message="a b c", max_turns=1, silent=quiet == "chat")
    assert logged(caplog) == []


def test_a_leading_system_message_is_set_aside():
    messages = [{"role": "system", "content": "rules"}, user("a"), user("b")]
    assert said(TransformMessages(transforms=[MessageHistoryLimiter(1)])._transform_messages(messages)) == [
        "rules",
        "b",
    ]


def test_a_cut_neither_breaks_code_nor_hides_terminate(call):
    ran = []
    runner = proxy(code_execution_config={})
    runner.run_code = lambda code, **_: (ran.append(code), (0, "3", None))[1]
    TransformMessages(transforms=[MessageTokenLimiter(2)]).add_to_agent(runner)
    TransformMessages(transforms=[TextMessageContentName("end")]).add_to_agent(runner)
    model = ScriptedModel("Try this:\n```python\nprint(1 + 2)\n```", "The answer is 3.\nTERMINATE")
    result = call(runner.initiate_chat, AssistantAgent("a", llm_config=model.llm_config), message="Add.", silent=True)
    assert ([code.strip() for code in ran], result.stop_reason) == (["print(1 + 2)"], "terminated")


def test_a_selector_reads_a_view(call):
    selector = ScriptedModel("b", "a")
    a, b, c = (ConversableAgent(name, default_auto_reply=f"{name} speaks") for name in "abc")
    latest = TransformMessages(transforms=[MessageHistoryLimiter(1)])
    group = GroupChat([a, b, c], max_round=3, select_speaker_transform_messages=latest)
    call(a.initiate_chat, GroupChatManager(group, llm_config=selector.llm_config), message="go", silent=True)
    assert said(selector.requests[1]["messages"][1:-1]) == ["b: b speaks"]
