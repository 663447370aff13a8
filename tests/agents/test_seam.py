"""Everything that happens is an event, and every touch of the world passes one seam."""

import json

import openai
import pytest
from support import Refuse, proxy, said

import autogen
from autogen import events
from tertulia import effects, secrets
from tertulia.testing import Call


def test_events_come_in_pairs_even_when_a_chat_fails(bot, call):
    heard = []
    with events.subscribe(heard.append), pytest.raises(openai.AuthenticationError) as caught:
        call(proxy(function_map={"f": int}).initiate_chat, bot(Call("f"), Refuse(401)), message="q", silent=True)
    assert [
        type(event).__name__ for event in heard if "Created" not in repr(event) and "Configured" not in repr(event)
    ] == [
        *("ChatStarted", "MessageSent"),
        *("ReplyStarted", "ModelCalled", "ReplyMade", "ReplyEnded", "MessageSent"),
        *("ReplyStarted", "ToolCalled", "ToolStarted", "ToolFinished", "ReplyMade", "ReplyEnded", "MessageSent"),
        *("ReplyStarted", "ModelFailed", "ReplyEnded", "ChatEnded"),
    ]
    assert heard[-1].error is heard[-2].error is caught.value


def test_effects_recorded_as_json_stand_in_for_the_world(server, bot, call, typed):
    tape, ran = {}, []

    async def record(effect, work):
        tape[effect.key] = json.dumps([effect.kind, effect.request, await work()])
        return json.loads(tape[effect.key])[2]

    async def replay(effect, work):
        kind, request, result = json.loads(tape[effect.key])
        assert (kind, request) == (effect.kind, effect.request)
        return result

    def chat(interceptor, start, **how):
        with effects.intercept(interceptor):
            return start(user.initiate_chat, agent, message="q", **how)

    typed.append("exit")
    user = proxy(human_input_mode="TERMINATE", function_map={"f": lambda n: ran.append(n)})
    agent = bot([Call("f", n=1), Call("f", n=2)], "TERMINATE")
    recorded = chat(record, lambda method, *args, **how: method(*args, **how))
    assert said(chat(replay, call)) == said(recorded)
    assert [json.loads(line)[0] for line in tape.values()] == ["model", "tool", "tool", "model", "input"]
    assert (ran, len(server.requests), "canary" in str(tape)) == ([1, 2], 2, False)
    replay.innermost = True
    assert chat(replay, call, budget=autogen.Budget(tokens=1)).stop_reason == "budget"


def test_an_interrupted_tool_is_reported_to_the_model(bot, call):
    async def crash(effect, work):
        if not effect.idempotent:
            raise effects.Interrupted
        return await work()

    user = proxy(function_map={"safe": autogen.idempotent(lambda: "ran"), "risky": pytest.fail})
    with effects.intercept(crash):
        result = call(user.initiate_chat, bot([Call("safe"), Call("risky")], "TERMINATE"), message="q")
    assert said(result)[2].startswith("ran\n\nError: The run was interrupted")


def test_credentials_are_known_wherever_they_were_given(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "exported-0123456789")
    entry = {
        "model": "m",
        "api_key": "ollama",
        "base_url": "http://me:password-012345@host.invalid/?k=query-0123456789",
    }
    config = {"config_list": (entry,), "default_headers": {"Authorization": "Bearer header-0123456789"}}
    assert "012345" not in repr(autogen.AssistantAgent("a", llm_config=config).llm_config)
    assert {"exported-0123456789", "password-012345", "query-0123456789", "header-0123456789"} <= {*secrets.known()}
    assert "ollama" not in secrets.known()
