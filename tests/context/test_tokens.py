import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autogen import token_count_utils as utils
from tertulia.models.estimates import first_tokens


@pytest.mark.parametrize("model", ["gpt-4", "gpt-4o", "my-own/llama-99", ""])
def test_counting_needs_no_network_and_no_known_model(model, monkeypatch):
    monkeypatch.delattr(socket, "socket")
    assert utils.count_token("Hello, world!", model) == 4
    assert utils.token_left("Hello, world!", model) == utils.get_max_token_limit(model) - 4


@pytest.mark.parametrize(
    ("model", "window"),
    [("gpt-4", 8192), ("GPT4", 8192), ("gpt-4-32k", 32768), ("gpt-35-turbo", 16385), ("openai/gpt-4o", 128000),
     ("gpt-3.5-turbo-0613", 4096), ("never-heard-of-it", 8192)],
)  # fmt: skip
def test_windows(model, window):
    assert utils.get_max_token_limit(model) == window


def test_messages_count_their_frames_calls_results_and_images():
    said = {"role": "user", "content": "one two"}
    assert (utils.count_token(said), utils.count_token([said, said])) == (9, 15)
    call = {"content": None, "tool_calls": [{"function": {"name": "look", "arguments": "one two"}}]}
    assert utils.count_token(call) == 10
    result = {"role": "tool", "content": "one two", "tool_responses": [{"content": "one two"}]}
    assert utils.count_token(result) == 9
    image = {"type": "image_url", "image_url": {"url": "data:" + "A" * 100_000}}
    assert utils.count_token({"content": [image]}) == 772
    assert utils.percentile_used("word " * 2047) == 0.5
    assert utils.num_tokens_from_functions([{"name": "look", "description": "word " * 50}]) > 50


def test_other_input_is_refused():
    with pytest.raises(ValueError, match="not int"):
        utils.count_token(3)


@given(st.text(), st.integers(0, 20))
def test_a_cut_is_a_prefix_within_its_count(text, count):
    cut = first_tokens(text, count)
    assert text.startswith(cut)
    assert utils.count_token(cut) <= count
    assert cut == text or utils.count_token(text) > count
