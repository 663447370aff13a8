"""Each provider's own way to break off, to reach the token limit and to refuse."""

import json
import re
import time

import pytest
from providers.wires import HANG
from support import Raw, Refuse, proxy, streamed_or_not

from tertulia import AssistantAgent, OpenAIWrapper
from tertulia.errors import ModelError
from tertulia.models import deadline
from tertulia.testing import Call

HELLO = [{"role": "user", "content": "Hello"}]
USUAL = r'"(stop|tool_calls|end_turn|tool_use|STOP|COMPLETE|TOOL_CALL)"(?=[,}])'
WORDS = {  # for the token limit, a refusal and a failure
    "anthropic": ("max_tokens", "refusal", None),
    "google": ("MAX_TOKENS", "SAFETY", "MALFORMED_FUNCTION_CALL"),
    "bedrock": ("max_tokens", "guardrail_intervened", "malformed_model_output"),
    "mistral": ("length", None, "error"),
    "together": ("length", "content_filter", "error"),
    "groq": ("length", None, None),
    "cohere": ("MAX_TOKENS", None, "ERROR"),
    "cerebras": ("length", "content_filter", None),
    "ollama": ("length", None, None),
    "responses": ("max_output_tokens", "content_filter", None),
}


def ending(api, word, stream, text="Half", calls=()):
    """The provider's answer, with this word for how it ended."""

    def reworded(data):
        if api.api_type == "responses":
            incomplete = f'"status": "incomplete", "incomplete_details": {{"reason": "{word}"}}, "error"'
            return data.replace('"status": "completed", "error"', incomplete)
        return re.sub(rf'((?:eason)": ){USUAL}', rf'\1"{word}"', data)

    if not stream:
        return Raw(reworded(json.dumps(api.wire.whole(text, list(calls)))))
    if api.api_type == "bedrock":
        return api.wire.stream(text, list(calls), word)
    answer = api.wire.stream(text, list(calls))
    return Raw(reworded(answer.body), answer.content_type)


def test_a_stream_without_its_end_is_a_failure(api, call):
    answer = api.wire.stream("The fee is 15", [])
    if api.api_type == "bedrock":
        answer.body = answer.body[: answer.body.index(b"\x0b:event-type\x07\x00\x0bmessageStop") - 12]
    else:
        lines = answer.body.replace(', "finishReason": "STOP"', "").splitlines(keepends=True)
        answer.body = "".join(lines[: next(index for index, line in enumerate(lines) if "The fe" in line) + 1]) + "\n"
    with pytest.raises(ModelError, match="broke off"):
        call(OpenAIWrapper(**api.model(answer, max_retries=0)).create, messages=HELLO, stream=True)


@streamed_or_not
def test_a_call_at_the_token_limit_does_not_run(api, call, stream):
    ran, cut = [], ending(api, WORDS[api.api_type][0], stream, "", [Call("purge").function])
    bot = AssistantAgent("bot", llm_config=api.model(cut, "Sorry.", stream=stream))
    try:
        call(proxy(function_map={"purge": lambda: ran.append(1)}).initiate_chat, bot, message="Go.", max_turns=2)
    except ModelError as error:  # where the provider's SDK leaves the call out
        assert "max_tokens" in str(error)
    else:
        assert "token limit" in api.sent()
    assert not ran


@pytest.mark.parametrize("api_type", [name for name, words in WORDS.items() if words[1]])
@streamed_or_not
def test_a_refusal_ends_the_chat(serve, api_type, call, stream):
    api = serve(api_type)
    bot = AssistantAgent("bot", llm_config=api.model(ending(api, WORDS[api_type][1], stream), stream=stream))
    assert call(proxy().initiate_chat, bot, message="Go.").stop_reason == "refused"


@pytest.mark.parametrize("api_type", [name for name, words in WORDS.items() if words[2]])
@streamed_or_not
def test_a_failed_generation_is_retried(serve, api_type, call, stream, monkeypatch):
    monkeypatch.setattr("random.uniform", lambda low, high: 0)
    api = serve(api_type)
    config = api.model(ending(api, WORDS[api_type][2], stream), "Whole.", stream=stream)
    assert call(AssistantAgent("bot", llm_config=config).generate_reply, HELLO) == "Whole."


@pytest.mark.parametrize("api_type", ["anthropic", "bedrock", "google"])
def test_a_hung_provider_leaves_time_for_the_next_entry(serve, server, api_type, call):
    api = serve(api_type)
    client = OpenAIWrapper(config_list=[api.model("Warm.", HANG), server.model("spare", "Instead.")])
    client.create(messages=HELLO)
    with deadline.within(2):
        assert call(client.create, messages=HELLO).config_id == 1


def test_geminis_retry_delay_is_waited_for(serve):
    api, times = serve("google"), []
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "0.8s"}]
    api.wire.error = lambda status, text: {"error": {"code": status, "message": text, "details": details}}
    api.retry_headers = {}
    replies = [lambda _, reply=reply: times.append(time.monotonic()) or reply for reply in (Refuse(429), "Hi.")]
    OpenAIWrapper(**api.model(*replies)).create(messages=HELLO)
    assert times[1] - times[0] >= 0.8


@streamed_or_not
def test_groqs_refusal_of_a_models_arguments_goes_back_to_the_model(serve, call, stream):
    api = serve("groq")
    api.wire.error = lambda status, text: {"error": {"message": text, "code": "tool_use_failed"}}
    config = api.model(Refuse(400, "expected integer, but got string"), "Mended.", stream=stream)
    assert call(AssistantAgent("bot", llm_config=config).generate_reply, HELLO) == "Mended."
    assert "expected integer" in api.sent()


@streamed_or_not
def test_a_sound_call_runs_although_gemini_calls_it_unexpected(serve, stream):
    api = serve("google")
    config = api.model(ending(api, "UNEXPECTED_TOOL_CALL", stream, "", [Call("look").function]), stream=stream)
    assert AssistantAgent("bot", llm_config=config).generate_reply(HELLO)["tool_calls"][0]["function"]["name"] == "look"
