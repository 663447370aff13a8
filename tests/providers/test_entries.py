"""Each provider's own settings, and which provider an entry reaches."""

import asyncio
import json
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from providers.wires import HANG, KEY, events
from support import Refuse, unacceptable

from tertulia import AssistantAgent, OpenAIWrapper
from tertulia.errors import ConfigError, MissingExtra, ModelError
from tertulia.models import wire
from tertulia.models.providers import shapes
from tertulia.testing import Call

HELLO = [{"role": "user", "content": "Hello"}]
ADD = {"type": "function", "function": {"name": "add", "description": "Adds.", "parameters": {"type": "object"}}}


def ask(entry, messages=HELLO, **settings):
    return OpenAIWrapper(config_list=[entry]).create(messages=messages, **settings).choices[0].message.content


def test_an_unknown_provider_is_not_taken_for_openai(server):
    os.environ.update(OPENAI_API_KEY="sk-for-openai-only", OPENAI_BASE_URL=server.url)
    with pytest.raises(ConfigError, match=r"'antropic' is not one of .*anthropic"):
        ask({"api_type": "antropic", "model": "m", "api_key": KEY})
    assert not server.requests
    os.environ["DEEPSEEK_API_KEY"] = KEY
    ask(server.model("m", "Hi.", api_type="deepseek", api_key=""))
    ask(server.model("m", "Hi.", api_type="ollama", api_key=""))
    ask(server.model("m", "Hi.", api_type="open_ai", api_key=None, base_url=None))
    assert [h["authorization"][7:] for h in server.headers] == [KEY, "none", "sk-for-openai-only"]


def test_a_shared_key_stays_with_its_own_provider(server, serve):
    os.environ["ANTHROPIC_API_KEY"] = KEY
    claude, first = serve("anthropic"), server.model("m", Refuse(401))
    shared = first.pop("api_key")
    OpenAIWrapper(config_list=[first, claude.model("Hi.", api_key=None)], api_key=shared).create(messages=HELLO)
    OpenAIWrapper(config_list=[claude.model("Hi.", api_key=None)], api_key="meant-for-it").create(messages=HELLO)
    assert server.headers[0]["authorization"] == f"Bearer {shared}"
    assert [headers["x-api-key"] for headers in claude.headers] == [KEY, "meant-for-it"]


@pytest.mark.parametrize(("spec", "model"), [("Anthropic:claude-x", "claude-x"), ("", "claude-sonnet-5")])
def test_the_default_model_can_be_claude(serve, spec, model):
    api = serve("anthropic")
    api.model("Hi.")
    os.environ.update(TERTULIA_MODEL=spec, ANTHROPIC_API_KEY=f"{KEY}\n", ANTHROPIC_BASE_URL=f"{api.url}/v1/")
    assert AssistantAgent("assistant").generate_reply(HELLO) == "Hi."
    assert (api.requests[0]["model"], api.headers[0]["x-api-key"]) == (model, KEY)


def test_the_default_model_can_be_gemini(serve):
    api = serve("google")
    api.wire.path = "/v1(beta)?/models/gemini-3.8-flash:generateContent"
    api.model("Hi.")
    os.environ.update(GEMINI_API_KEY=KEY, GOOGLE_GEMINI_BASE_URL=api.url)
    assert AssistantAgent("assistant").generate_reply(HELLO) == "Hi."


def test_a_missing_sdk_names_the_extra(serve, monkeypatch):
    monkeypatch.setitem(sys.modules, "groq", None)
    with pytest.raises(MissingExtra, match=r"\[groq\]"):
        ask(serve("groq").model())


def test_ollama_needs_its_own_api_only_for_its_own_options(server, serve):
    host = server.url.removeprefix("http://").removesuffix("/v1")
    assert ask(server.model("m", "Plain.", api_type="ollama", base_url=None, client_host=host)) == "Plain."
    api = serve("ollama")
    options = {"num_ctx": 8192, "num_predict": -1, "repeat_penalty": 1.1, "top_k": 40, "seed": 42}
    assert ask(api.model("Native.", base_url=None, client_host=api.url, native_tool_calls=True, **options)) == "Native."
    assert api.requests[0]["options"] == options


@pytest.mark.parametrize("api_type", ["ollama", "together"])
def test_tools_can_be_hidden_once_they_have_run(serve, api_type):
    api = serve(api_type)
    agent = AssistantAgent("a", llm_config=api.model([Call("add")], "3", hide_tools="if_any_run", tools=[ADD], top_k=3))
    made = agent.generate_reply(HELLO)
    agent.generate_reply([*HELLO, made, {"role": "tool", "tool_call_id": made["tool_calls"][0]["id"], "content": "3"}])
    assert [bool(request.get("tools")) for request in api.requests] == [True, False]
    assert '"top_k": 3' in api.sent()


@pytest.mark.parametrize("api_type", ["bedrock", "anthropic"])
def test_classic_aws_settings(serve, api_type):
    api = serve("bedrock")
    own = {"aws_session_token": "session", "aws_region": "eu-west-3", "supports_system_prompts": False}
    entry = api.model("Hi.", api_type=api_type, maxTokens=50, topP=0.5, top_k=9, **own)
    ask(entry, [{"role": "system", "content": "Rules."}, *HELLO])
    assert "AKIAEXAMPLE/" in api.headers[0]["authorization"]
    assert "/eu-west-3/bedrock/" in api.headers[0]["authorization"]
    assert api.headers[0]["x-amz-security-token"] == "session"
    assert api.requests[0] == {
        "messages": [{"role": "user", "content": [{"text": "Rules.\n\nHello"}]}],
        "inferenceConfig": {"maxTokens": 50, "topP": 0.5},
        "additionalModelRequestFields": {"top_k": 9},
    }


def test_bedrock_says_what_is_missing(serve):
    with pytest.raises(ConfigError, match="aws_region"):
        ask(serve("bedrock").model(aws_region=None))
    with pytest.raises(ConfigError, match="No credentials"):
        ask(serve("bedrock").model(aws_access_key=None, aws_secret_key=None))


def test_gemini_keeps_nested_parameters_and_its_own_settings(serve):
    api = serve("google")
    schema = {"type": "object", "properties": {"limit": {"anyOf": [{"type": "integer"}, {"type": "null"}]}}}
    safety = [{"category": "HARM_CATEGORY_HARASSMENT", "threshold": "BLOCK_ONLY_HIGH"}]
    tools = [{"type": "function", "function": {"name": "find", "parameters": schema}}]
    own = {"safety_settings": safety, "max_output_tokens": 50, "top_k": 5}
    ask(api.model("Hi.", tools=tools, base_url=f"{api.url}/v1beta", **own))
    assert api.paths == ["/v1beta/models/m:generateContent"]
    assert json.dumps(schema) in api.sent()
    assert api.requests[0]["safetySettings"] == safety
    assert api.requests[0]["generationConfig"] == {"maxOutputTokens": 50, "topK": 5}


def test_googles_cloud_serves_gemini_and_claude(serve):
    from google.oauth2.credentials import Credentials

    os.environ.update(GEMINI_API_KEY=KEY, ANTHROPIC_API_KEY=KEY)
    gemini, claude = serve("google"), serve("anthropic")
    claude.wire.path = "/projects/p/locations/l/publishers/anthropic/models/m:rawPredict"
    ask(gemini.model("Hi.", api_key=None, project_id="p", location="l", credentials=Credentials("token")))
    ask(claude.model("Hi.", api_key=None, gcp_project_id="p", gcp_region="l", gcp_auth_token="token"))
    assert "projects/p/locations/l/" in gemini.paths[0]
    for api in (gemini, claude):
        assert api.headers[0]["authorization"] == "Bearer token"
        assert KEY not in str(api.headers[0])


@pytest.mark.parametrize("stream", [False, True])
def test_claude_gets_its_reasoning_back(serve, stream):
    api = serve("anthropic")
    agent = AssistantAgent("a", llm_config=api.model([Call("add")], "3", tools=[ADD], stream=stream, max_tokens=64_000))
    agent.generate_oai_reply([*HELLO, agent.generate_reply(HELLO)])
    assert api.requests[1]["messages"][1]["content"][0] == api.wire.thinking


def test_an_error_in_a_stream_is_a_models_failure(serve):
    api = serve("anthropic")
    opening = api.wire.stream("Half", []).body.split("event: content_block_stop")[0]
    broken = events([{"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}], named=True)
    broken.body = opening + broken.body
    with pytest.raises(ModelError, match=r"config_list\[0\].*Overloaded"):
        ask(api.model(broken, max_retries=0), stream=True)
    assert len(api.requests) == 1


@pytest.mark.parametrize("api_type", ["anthropic", "bedrock"])
def test_calls_run_at_once_from_tasks_and_threads(serve, api_type):
    api, everyone = serve(api_type), threading.Barrier(12, timeout=20)
    client = OpenAIWrapper(config_list=[api.model(*[lambda _: str(everyone.wait())] * 24, stream=True)])

    async def together():
        return await asyncio.gather(*(client.a_create(messages=HELLO) for _ in range(12)))

    with ThreadPoolExecutor(12) as pool:
        threaded = list(pool.map(lambda _: client.create(messages=HELLO), range(12)))
    for answers in (threaded, asyncio.run(together())):
        assert {int(answer.choices[0].message.content) for answer in answers} == set(range(12))


def test_a_call_can_be_cancelled(serve):
    api = serve("anthropic")
    client = OpenAIWrapper(config_list=[api.model(HANG, "Next.")])

    async def give_up():
        task = asyncio.create_task(client.a_create(messages=HELLO))
        while len(api.script) == 2:
            await asyncio.sleep(0.005)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(give_up())
    assert client.create(messages=HELLO).choices[0].message.content == "Next."


_function = st.fixed_dictionaries({"name": st.just("f"), "arguments": st.sampled_from(["", "{}", "[1]", "{oops"])})
_ids = st.sampled_from(["a", "abcdefghi", "id0000001", "id0000002", "call00001", "x.y:0"])
_calls = st.lists(st.fixed_dictionaries({"id": _ids, "function": _function}), min_size=1, max_size=3)
_message = st.one_of(
    st.just({"role": "user", "content": "text"}),
    st.just({"role": "function", "name": "f", "content": "result"}),
    st.fixed_dictionaries({"role": st.just("tool"), "tool_call_id": _ids, "content": st.just("result")}),
    st.fixed_dictionaries({"role": st.just("assistant"), "tool_calls": _calls}),
    st.fixed_dictionaries({"role": st.just("assistant"), "function_call": _function}),
)


@given(st.lists(_message, min_size=1, max_size=10))
def test_any_history_gets_unique_ids_that_pair_up(history):
    request = shapes.in_tool_style({"messages": wire.valid_messages(history)})
    messages = shapes.with_plain_calls(request["messages"], "[A-Za-z0-9]{9}")
    calls = [call for message in messages for call in message.get("tool_calls", ())]
    assert unacceptable({"messages": messages}) is None
    assert len({call["id"] for call in calls}) == len(calls)
    assert all(len(call["id"]) == 9 and isinstance(json.loads(call["function"]["arguments"]), dict) for call in calls)
