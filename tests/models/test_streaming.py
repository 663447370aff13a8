import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import Raw

from autogen import ConversableAgent, OpenAIWrapper, events

ASK = {"messages": [{"role": "user", "content": "q"}], "stream": True}


def chunk(delta, index=0, **more):
    return {"choices": [{"index": index, "delta": delta, **more}]}


def piece(arguments, name=None, **fields):
    return chunk({"tool_calls": [{"function": {"name": name, "arguments": arguments}, **fields}]})


def calls_of(choice):
    return [(call.function.name, call.function.arguments) for call in choice.message.tool_calls or ()]


@pytest.mark.parametrize(
    "chunks",
    [
        [piece("", "f", index=0, id="1"), piece("{}", "g", index=1, id="2"), piece('{"a":1}', index=0)],
        [piece('{"a"', "f", id="1"), piece(":1}"), piece("{}", "g", id="2")],
        [piece('{"a":1}', "f", index=0, id="1"), piece("{}", "g", index=0, id="2")],
        [piece('{"a"', "f", index=0, id="1"), piece(":1}", "f", index=0, id="1"), piece("{}", "g", index=1, id="2")],
        [piece('{"a":1}', "f", id=""), piece("{}", "g", id="")],
        [piece('{"a"', "f", index=0, id="1"), piece(":1}", index=0, id="x"), piece("{}", "g", index=1, id="2")],
    ],
    ids=["interleaved", "no index", "one index", "name repeated", "no id", "a new id each time"],
)
def test_calls_as_servers_stream_them(server, call, chunks):
    response = call(OpenAIWrapper(**server.model("m", Raw(chunks))).create, **ASK)
    assert calls_of(response.choices[0]) == [("f", '{"a":1}'), ("g", "{}")]


@pytest.mark.parametrize(
    "chunks",
    [
        [{"choices": []}, chunk({"role": "assistant"}), chunk({"content": "ab"}), chunk(None, finish_reason="stop")],
        [chunk({"content": "a"}, text="a"), chunk({"content": "b"}, text="b")],
        [chunk({"reasoning_content": "hm", "content": None}), chunk({"content": "ab", "tool_calls": None})],
    ],
    ids=["empty chunks", "text beside delta", "reasoning"],
)
def test_text_as_servers_stream_it(server, call, capsys, chunks):
    response = call(OpenAIWrapper(**server.model("m", Raw(chunks))).create, **ASK)
    assert (response.choices[0].message.content, capsys.readouterr().out) == ("ab", "ab\n")
    assert response.usage.total_tokens > 0


def test_arguments_that_begin_as_text_and_arrive_as_an_object(server):
    config = server.model("m", Raw([piece("", "f", index=0, id="1"), piece({"a": 1}, index=0)]), stream=True)
    reply = ConversableAgent("a", llm_config=config).generate_reply(ASK["messages"])
    assert reply["tool_calls"][0]["function"] == {"name": "f", "arguments": '{"a": 1}'}


def test_reported_usage_is_used_and_a_server_may_refuse_to_report_it(server, call):
    client = OpenAIWrapper(**server.model("m", then="x"))
    assert call(client.create, **ASK).usage.total_tokens == 110
    server.rules.append(lambda request: "stream_options" in request and "stream_options is unknown")
    assert call(client.create, **ASK).choices[0].message.content == "x"


PIECES = st.lists(st.text(max_size=4), min_size=1, max_size=5)


@given(st.lists(PIECES, min_size=1, max_size=3), st.lists(PIECES, max_size=3), st.randoms())
def test_any_chunking_and_interleaving_gives_the_same_answer(texts, arguments, random):
    lanes = [[chunk({"content": text}, index) for text in pieces] for index, pieces in enumerate(texts)]
    lanes += [[piece(text, index=index) for text in pieces] for index, pieces in enumerate(arguments)]

    class Model:
        endpoint = "pieces"

        async def stream(self, request, on_chunk):
            for index in range(len(arguments)):
                on_chunk(piece("", "f", index=index, id=f"id{index}"))
            while any(lanes):
                on_chunk(random.choice([lane for lane in lanes if lane]).pop(0))

    heard = []
    with events.subscribe(heard.append, tokens=True):
        choices = OpenAIWrapper(model="m", served_by=Model(), price=0).create(**ASK).choices
    tokens = [event for event in heard if isinstance(event, events.Token)]
    shown = ["".join(token.text for token in tokens if token.choice == index) for index in range(len(texts))]
    assert [choice.message.content for choice in choices] == shown == [*map("".join, texts)]
    assert calls_of(choices[0]) == [("f", "".join(pieces)) for pieces in arguments]
