"""Spellings of endings and thoughts that only some servers use, and SDKs that a program has replaced."""

import json
from unittest import mock

import openai
import pytest
from support import Raw

from tertulia import AssistantAgent, OpenAIWrapper

QUESTION = [{"role": "user", "content": "q"}]


def ending(reason):
    return Raw({"choices": [{"index": 0, "message": {"role": "assistant", "content": None}, "finish_reason": reason}]})


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("Maybe:\n```python\nrisky()\n```\nNo, too risky.</think>\n\nI will not.", "I will not."),
        ("Use a ``` fence?\n</think>\nNo.", "No."),
        ("Tags:\n<think> opens a thought.\nThe fee is 100.", "Tags:\n<think> opens a thought.\nThe fee is 100."),
        ("It ends with </think> there.", "It ends with </think> there."),
    ],
)
def test_think_tags_in_odd_places(server, call, stream, written, said):
    agent = AssistantAgent("bot", llm_config=server.model("bot", written, stream=stream))
    assert call(agent.generate_reply, QUESTION) == said


def test_a_finish_reason_may_have_the_servers_own_after_it(server, call):
    broken = server.model("first", ending("function_call_filter: MALFORMED_FUNCTION_CALL"), max_retries=0)
    entries = [broken, server.model("second", ending("content_filter: PROHIBITED_CONTENT"))]
    assert "content filter" in call(AssistantAgent("bot", llm_config={"config_list": entries}).generate_reply, QUESTION)


def test_one_bad_picture_does_not_blind_the_model(server):
    def look(kind):
        part = {"type": "image_url", "image_url": {"url": f"data:image/{kind};base64,AAAA"}}
        OpenAIWrapper(**server.model("m", then="A cat.")).create(messages=[{"role": "user", "content": [part]}])

    server.rules.append(lambda request: "tiff" in json.dumps(request) and "The image format tiff is not supported.")
    with pytest.raises(openai.BadRequestError):
        look("tiff")
    look("png")
    assert "image/png" in json.dumps(server.requests[-1])


def test_a_patched_chat_call_gets_what_would_go_by_the_responses_api(server):
    config = server.model("gpt-6.1-terra", api_type="azure", api_version="2024-10-21")
    agent = AssistantAgent("bot", llm_config=config)
    agent.register_for_llm(name="look", description="Look.")(lambda: "")
    reply = {"choices": [{"message": {"role": "assistant", "content": "patched"}}]}
    with mock.patch("openai.resources.chat.completions.Completions.create", return_value=reply):
        assert (agent.generate_reply(QUESTION), server.requests) == ("patched", [])
