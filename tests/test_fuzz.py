"""Properties of the parsers that read what a model wrote."""

import json
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st
from support import proxy

from tertulia.groups.handoff import Handoff


def text_of(*pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=12).map("".join)


@given(
    text_of("NEXT", "next", ":", "\nNEXT: ", " ", "\n", "*", "-", "Coder", "a_b", "TERMINATE"),
    st.sampled_from(["", "\nNEXT: Coder", "\n**Next:** a b\nTERMINATE"]),
    st.integers(1, 7),
)
def test_a_streamed_reply_reads_the_same_as_a_whole_one(body, ending, size):
    members = [SimpleNamespace(name=name, description="") for name in ("Coder", "a_b")]
    text, streamed, whole = body + ending, Handoff(members, members), Handoff(members, members)
    shown = "".join(streamed.visible(text[start : start + size]) for start in range(0, len(text), size))
    assert shown + streamed.finish(text)[1] == whole.finish(text)[0]
    assert streamed.named == whole.named


@given(text_of("{", "}", '"count":', '{"count":', ",", "1", "[", "]", '"x"', "null", "NaN") | st.just('{"count":"1"}'))
def test_a_tool_gets_its_annotated_type_or_the_model_gets_an_error(arguments):
    def double(count: int) -> int:
        assert type(count) is int
        return 2 * count

    user = proxy()
    user.register_for_execution()(double)
    succeeded, result = user.execute_function({"name": "double", "arguments": arguments})
    if succeeded:
        assert result["content"] == str(2 * int(json.loads(arguments)["count"]))
    else:
        assert result["content"].startswith("Error: ")
        assert "assert" not in result["content"]
