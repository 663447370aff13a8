"""Classic settings on today's models, and errors that keep their cause."""

import json
import os

import httpx2
import openai
import pytest
from providers.wires import Responses
from support import Raw, Refuse, hearing, proxy, streamed_or_not

from tertulia import AssistantAgent, OpenAIWrapper, events, register_function
from tertulia.errors import ConfigError
from tertulia.testing import Call

HELLO = [{"role": "user", "content": "Hello"}]
CLASSIC = {"temperature": 0, "top_p": 0.9, "frequency_penalty": 1, "stop": ["END"], "max_tokens": 200}
NO_TOOLS = (
    "Function tools with reasoning_effort are not supported for m in /v1/chat/completions. "
    "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
)


def settings_in(request):
    return {key: value for key, value in request.items() if key in (*CLASSIC, "max_completion_tokens")}


def ping() -> str:
    """Ping."""
    return "pong"


def chat_with_a_tool(call, config):
    bot, user = AssistantAgent("bot", llm_config=config), proxy()
    register_function(ping, caller=bot, executor=user)
    return call(user.initiate_chat, bot, message="Ping.", max_turns=2)


@pytest.mark.parametrize(
    ("model", "effort", "kept"),
    [
        ("gpt-6.1-terra", None, {"max_completion_tokens": 200}),
        ("o3-mini", None, {"max_completion_tokens": 200}),
        ("gpt-6-luna", "none", {"temperature": 0, "top_p": 0.9, "frequency_penalty": 1, "max_completion_tokens": 200}),
        ("claude-sonnet-5", None, {"frequency_penalty": 1, "stop": ["END"], "max_tokens": 200}),
        ("claude-haiku-4-5", None, {"temperature": 0, "frequency_penalty": 1, "stop": ["END"], "max_tokens": 200}),
        ("gpt-4o", None, CLASSIC),
        ("gpt-oss-120b", None, CLASSIC),
    ],
)
def test_a_known_model_is_not_sent_what_it_refuses(server, call, model, effort, kept):
    with hearing(events.Notice) as notices:
        for _ in range(2):
            config = server.model(model, "Hi.", reasoning_effort=effort, **CLASSIC)
            call(AssistantAgent("bot", llm_config=config).generate_reply, HELLO)
    assert [settings_in(request) for request in server.requests] == [kept, kept]
    assert len(notices) == (kept != CLASSIC)


@streamed_or_not
def test_an_unknown_models_refusals_are_learned(server, call, stream):
    refusals = {
        "max_tokens": "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.",  # noqa: E501
        "temperature": "`temperature` is deprecated for this model.",
        "top_p": "Unsupported parameter: 'top_p' is not supported with this model.",
        "frequency_penalty": "Model m does not support parameter frequencyPenalty.",
        "stop": "This model doesn't support the stopSequences field.",
    }
    server.rules += [lambda request, key=key: key in request and refusals[key] for key in refusals]
    with hearing(events.Notice) as notices:
        for _ in range(2):
            call(OpenAIWrapper(**server.model("m", "Hi.", stream=stream, **CLASSIC)).create, messages=HELLO)
    assert (len(server.requests), settings_in(server.requests[-1])) == (7, {"max_completion_tokens": 200})
    assert [all(key in notice.text for key in refusals) for notice in notices] == [True]


def test_a_value_out_of_range_is_the_programs_to_mend(server, call):
    refusal = Refuse(400, "It has a temperature value of 9 but the supported range is from 0 to 2.")
    with pytest.raises(openai.BadRequestError, match="supported range"):
        call(OpenAIWrapper(**server.model("m", refusal, "Hi.", temperature=9)).create, messages=HELLO)


@streamed_or_not
def test_tools_go_by_the_responses_api_once_the_server_asks_for_that(server, call, stream):
    wire, calls = Responses(), [Call("ping").function]
    answers = [wire.stream(*said) if stream else Raw(wire.whole(*said)) for said in (("", calls), ("Done.", []))]
    server.rules.append(lambda request: "messages" in request and "tools" in request and NO_TOOLS)
    assert chat_with_a_tool(call, server.model("m", *answers, stream=stream)).summary == "Done."
    assert server.paths == ["/v1/chat/completions", "/v1/responses", "/v1/responses"]


def test_the_default_openai_model_takes_a_tool_and_classic_settings_at_once(call):
    wire, sent = Responses(), []
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
    remark = {**wire.whole("Pinging.", [])["output"][1], "phase": "commentary"}
    first = wire.whole("", [Call("ping").function])
    first["output"][:1] = [thought, remark]

    def openai_itself(request):
        sent.append((str(request.url), json.loads(request.content)))
        return httpx2.Response(200, json=first if len(sent) == 1 else wire.whole("Done.", []))

    class Client(httpx2.Client):
        def __deepcopy__(self, memo):
            return self

    os.environ["OPENAI_API_KEY"] = "sk-proj-canary"
    config = {"api_type": "auto", "http_client": Client(transport=httpx2.MockTransport(openai_itself)), **CLASSIC}
    assert chat_with_a_tool(call, config).summary == "Done."
    assert {url for url, _ in sent} == {"https://api.openai.com/v1/responses"}
    body = sent[1][1]
    assert (settings_in(body), body["max_output_tokens"], body["include"]) == ({}, 200, ["reasoning.encrypted_content"])
    assert body["input"][2:5] == first["output"]


@pytest.mark.parametrize(
    "refusal",
    [
        Refuse(400, "Invalid content type. image_url is only supported by certain models."),
        Refuse(500, "image input is not supported - hint: if this is unexpected, you may need to provide the mmproj"),
        Refuse(400, "Failed to deserialize: messages[0]: unknown variant `image_url`, expected `text`"),
        Refuse(404, "No endpoints found that support image input"),
    ],
)
def test_a_model_that_cannot_see_is_told_that_there_was_a_picture(server, call, refusal):
    parts = [{"type": "text", "text": "What?"}, {"type": "image_url", "image_url": {"url": "data:,"}}]
    with hearing(events.Notice) as notices:
        call(OpenAIWrapper(**server.model("m", refusal, "Hm.", max_retries=0)).create, messages=[{"content": parts}])
    assert (server.prompt("m"), len(notices)) == ("What?\n[a picture that this model cannot see]", 1)


@streamed_or_not
def test_a_call_that_the_server_finds_invalid_goes_back_to_the_model(server, call, stream):
    invalid = Refuse(400, "parameters for tool ping did not match schema", "tool_use_failed")
    assert chat_with_a_tool(call, server.model("m", invalid, Call("ping"), "Done.", stream=stream)).summary == "Done."
    assert "did not match schema" in server.prompt("m", 1)
    with pytest.raises(openai.BadRequestError, match="did not match schema"):
        chat_with_a_tool(call, server.model("stubborn", then=invalid, stream=stream))
    assert len(server.asked("stubborn")) == 3


@streamed_or_not
def test_openrouters_real_reason_is_shown(server, call, stream):
    refusal = Refuse(400, "Provider returned error")
    refusal.body["error"]["metadata"] = {"raw": "the image is too small"}
    with pytest.raises(openai.BadRequestError, match="the image is too small"):
        call(OpenAIWrapper(**server.model("m", refusal, stream=stream)).create, messages=HELLO)


def test_a_wait_that_is_too_long_is_named_and_not_made(server, call):
    refusal = Refuse(429, "Quota exceeded")
    refusal.headers, refusal.body["error"]["details"] = {}, [{"retryDelay": "3600s"}]
    with pytest.raises(openai.RateLimitError, match="a wait of 3600 s"):
        call(OpenAIWrapper(**server.model("m", then=refusal)).create, messages=HELLO)
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("model", "advice"),
    [
        ("gpt-4", 'gpt-4 was retired. Set "model": "gpt-6.1-sol"'),
        ("gpt-4.1-2025-04-14", 'retired on 14 January 2027. Set "model": "gpt-6-luna"'),
        ("claude-3-5-sonnet-20241022", 'Set "model": "claude-sonnet-5"'),
        ("gpt-6-lunna", "Nothing is served under that name"),
    ],
)
def test_a_retired_model_is_named_with_what_to_set(server, call, model, advice):
    config = server.model(model, Refuse(404, f"The model `{model}` does not exist.", "model_not_found"))
    with pytest.raises(openai.NotFoundError, match=advice):
        call(OpenAIWrapper(**config).create, messages=HELLO)


@pytest.mark.parametrize(("key", "meant"), [("modle", "model"), ("Model", "model"), ("configlist", "config_list")])
def test_a_misspelt_model_key_does_not_ask_for_the_default_model(key, meant):
    with pytest.raises(ConfigError, match=f'"{key}". Did you mean "{meant}"'):
        AssistantAgent("bot", llm_config={key: "m", "temperature": 0})


def test_tools_on_azure_go_to_a_version_that_has_the_responses_api(server, call):
    azure = {"api_type": "azure", "api_version": "2024-10-21", "base_url": server.url.removesuffix("/v1")}
    chat_with_a_tool(call, server.model("gpt-6-luna", Raw(Responses().whole("TERMINATE", [])), **azure))
    assert server.paths == ["/openai/responses?api-version=2025-04-01-preview"]
