"""What must hold for each provider, through its real SDK."""

import base64
import json
import os
import traceback

import pytest
from providers.wires import HANG, HANG_UP, KEY, WIRES
from pydantic import BaseModel
from support import Refuse, proxy, said, streamed_or_not

from tertulia import AssistantAgent, OpenAIWrapper, events, register_function
from tertulia.errors import ConfigError
from tertulia.testing import Call

HELLO = [{"role": "user", "content": "Hello"}]


def ask(entry, messages=HELLO, **settings):
    return OpenAIWrapper(config_list=[entry]).create(messages=messages, **settings).choices[0].message.content


def add(left: int, right: int) -> int:
    """Add two numbers."""
    return left + right


@streamed_or_not
def test_a_chat_with_tools(api, call, stream):
    calls = [Call("add", left=1200, right=34), Call("add", left=5000, right=678)]
    entry = api.model(calls, "Both are added. TERMINATE", stream=stream, seed=7, temperature=0, price=[1, 2])
    assistant, user, heard = AssistantAgent("assistant", "Be exact.", entry), proxy(), []
    register_function(add, caller=assistant, executor=user)
    with events.subscribe(heard.append):
        result = call(user.initiate_chat, assistant, message="Add them.", silent=True)
    assert said(result)[2:] == ["1234\n\n5678", "Both are added. TERMINATE"]
    assert all(text in api.sent() for text in ("Be exact.", "Add two numbers.", "1200", "1234", "5678"))
    assert [e.text for e in heard if isinstance(e, events.Token)] == ["Both are add", "ed. TERMINATE"] * stream
    used = result.cost["usage_including_cached_inference"]["m"]
    assert (used["prompt_tokens"], used["completion_tokens"], used["cost"]) == (200, 20, pytest.approx(0.24))
    assert len(api.requests) == 2
    assert ("c2lnbmVk" in api.sent()) == (api.api_type in ("anthropic", "google"))


def test_old_style_functions(api):
    schema = {"name": "add", "description": "Adds.", "parameters": {"type": "object", "properties": {}}}
    history = [
        *HELLO,
        {"role": "assistant", "content": None, "function_call": {"name": "add", "arguments": '{"left": 4321}'}},
        {"role": "function", "name": "add", "content": "8765"},
    ]
    assistant = AssistantAgent("assistant", llm_config=api.model([Call("add", left=1, right=2)], functions=[schema]))
    reply = assistant.generate_reply(history)
    assert all(text in api.sent() for text in ("Adds.", "4321", "8765"))
    assert proxy(function_map={"add": add}).generate_reply([reply])["content"] == "3"


@pytest.mark.parametrize("has_tools", [False, True])
def test_a_groups_history_is_accepted_and_names_its_speakers(api, has_tools):
    def foreign(arguments):
        signed = {"extra_content": {"elsewhere": {"signature": "theirs"}}, "id": "functions.add:0", "type": "function"}
        made = {**signed, "function": {"name": "add", "arguments": arguments}}
        return [
            {"role": "assistant", "tool_calls": [made]},
            {"role": "tool", "tool_call_id": made["id"], "content": "[7]"},
        ]

    history = [
        {"role": "assistant", "name": "me", "content": "I began."},
        {"role": "user", "name": "Planner", "content": "A plan."},
        {"role": "user", "name": "Critic", "content": "A doubt."},
        {"role": "system", "content": "A late rule."},
        *foreign("{not json"),
        *foreign("{}"),
        {"role": "user", "name": "Planner", "content": ""},
        {"role": "assistant", "name": "me", "content": "I ended."},
    ]
    tools = [
        {"type": "function", "function": {"name": "add", "description": "Adds.", "parameters": {"type": "object"}}}
    ]
    assert ask(api.model("Fine."), history, tools=tools * has_tools) == "Fine."
    assert all(text in api.sent() for text in ("Planner: A plan.", "Critic: A doubt.", "A late rule.", "not json"))
    assert len(api.requests) == 1
    assert "theirs" not in api.sent()


class Verdict(BaseModel):
    is_plausible: bool


@streamed_or_not
def test_a_schema_reaches_the_model(api, stream):
    text = ask(api.model('{"is_plausible": true}'), response_format=Verdict, stream=stream)
    assert Verdict.model_validate_json(text).is_plausible
    assert "is_plausible" in api.sent()


def test_usual_settings_are_carried(api):
    stop = {} if api.api_type == "responses" else {"stop": "HALT"}
    entry = api.model("{}", max_tokens=777, top_p=0.25, response_format={"type": "json_object"}, **stop)
    assert ask(entry) == "{}"
    assert all(text in api.sent().lower() for text in ("777", "0.25", "json", *["halt"] * bool(stop)))


def test_an_image_is_carried(api):
    data = base64.b64encode(b"\x89PNG\r\n\x1a\npixels").decode().rstrip("=")
    parts = [
        {"type": "text", "text": "What?"},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}="}},
    ]
    assert ask(api.model("A dot."), [{"role": "user", "name": "Ana", "content": parts}]) == "A dot."
    assert data in api.sent()


def test_an_empty_reply_is_no_failure(api):
    assert not ask(api.model(""))


@streamed_or_not
def test_overflow_drops_the_oldest_turns(api, stream):
    turns = [{"role": ("user", "assistant")[i % 2], "content": f"turn {i:02}. " * 20} for i in range(21)]
    assert ask(api.model(Refuse(*api.wire.too_long), "Fits."), turns, stream=stream) == "Fits."
    assert [f"turn {i:02}" in api.sent() for i in (0, 1, 20)] == [True, False, True]


@streamed_or_not
def test_a_refusal_names_the_entry_and_shows_no_key(api, call, stream):
    client = OpenAIWrapper(config_list=[api.model(Refuse(401, f"Bad key {KEY}"))])
    with pytest.raises(Exception, match=r"config_list\[0\] \(m at .*answered 401.*Bad key \*\*\*") as caught:
        call(client.create, messages=HELLO, stream=stream)
    assert caught.value.status_code == 401
    assert KEY not in "".join(traceback.format_exception(caught.value)) + repr(caught.value.__context__)
    assert len(api.requests) == 1


def test_retries_are_honoured_and_then_the_next_entry_is_tried(api, server):
    assert ask(api.model(Refuse(429), "At last.", max_retries=1)) == "At last."
    entries = [api.model(Refuse(503), Refuse(503), max_retries=1), server.model("spare", "Instead.")]
    assert OpenAIWrapper(config_list=entries).create(messages=HELLO).config_id == 1
    assert len(api.requests) == 4


def test_a_timeout_and_a_lost_connection_are_told_apart(api):
    with pytest.raises(Exception, match="could not be reached"):
        ask(api.model(HANG_UP, max_retries=0))
    with pytest.raises(TimeoutError, match="did not answer in time"):  # last, since it may leave its script unread
        ask(api.model(HANG, timeout=0.15, max_retries=0))


def test_agents_share_a_connection(api):
    for _ in range(3):
        ask(api.model("Hi."))
    assert len(api.peers) == 1


def test_a_misspelt_setting_is_named(api):
    if api.api_type == "ollama":  # its options are open-ended
        assert ask(api.model("Hi.", min_p=0.5)) == "Hi."
        return
    with pytest.raises(TypeError, match="temprature"):
        ask(api.model(temprature=0))


KEY_VARIABLES = {name: f"{name.upper()}_API_KEY" for name in WIRES} | {
    "google": "GEMINI_API_KEY", "bedrock": "AWS_ACCESS_KEY", "responses": "OPENAI_API_KEY",
}  # fmt: skip


def test_each_gets_its_own_key_and_no_other(api):
    os.environ.update({variable: f"secret-of-{name}" for name, variable in KEY_VARIABLES.items()})
    os.environ["AWS_SECRET_KEY"] = KEY
    ask(api.model("Hi.", api_key=None, aws_access_key=None, aws_secret_key=None))
    sent = json.dumps([*api.headers[0].items(), api.paths, api.requests])
    assert [name for name in WIRES if f"secret-of-{name}" in sent] == [api.api_type]


@pytest.mark.parametrize("api_type", [name for name in WIRES if name not in ("ollama", "responses", "bedrock")])
def test_a_missing_key_names_its_variable(serve, api_type):
    os.environ["OPENAI_API_KEY"] = KEY
    with pytest.raises(ConfigError, match=KEY_VARIABLES[api_type]):
        ask(serve(api_type).model(api_key=None))
