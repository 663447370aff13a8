"""The Responses API, and GPTAssistantAgent on it."""

import json
import os

import pytest
from autogen.agentchat.contrib.gpt_assistant_agent import GPTAssistantAgent
from providers.wires import KEY, events
from support import Raw, Refuse, proxy, said

from tertulia import OpenAIWrapper, effects, needs_approval, register_function
from tertulia.errors import ConfigError, ModelError
from tertulia.testing import Call

HELLO = [{"role": "user", "content": "Hello"}]
WEATHER = {"name": "weather", "description": "The weather.", "parameters": {"type": "object", "properties": {}}}
RAN_CODE = {"type": "code_interpreter_call", "id": "ci", "container_id": "cntr_1", "code": "1", "status": "completed"}
CHART = {"type": "container_file_citation", "container_id": "cntr_1", "file_id": "cfile_1", "filename": "chart.png"}


@pytest.fixture
def api(serve):
    return serve("responses")


def assistant(api, *replies, stream=None, **config):
    entry = api.model(*replies, api_type=None, stream=stream)
    return GPTAssistantAgent("helper", "Be brief.", {"config_list": [entry], "assistant_id": None}, config)


def weather(city: str) -> str:
    """The weather."""
    return f"Rain in {city}"


def test_it_runs_its_own_functions_through_the_seam_and_remembers_them(api, call):
    replies = [Call("weather", city="Oslo")], "Wet.", "Yes."
    agent, user, kinds = assistant(api, *replies, tools=[{"type": "function", "function": WEATHER}]), proxy(), []
    agent.register_function({"weather": weather})

    async def note(effect, work):
        kinds.append(effect.kind)
        return await work()

    with effects.intercept(note):
        assert said(call(user.initiate_chat, agent, message="Oslo?", max_turns=2))[1::2] == ["Wet.", "Yes."]
    assert kinds == ["model", "tool", "model", "model"]
    assert api.requests[0]["input"][0] == {"type": "message", "role": "system", "content": "Be brief."}
    assert api.requests[0]["store"] is False
    assert api.requests[0]["tools"] == [{"type": "function", "strict": False, **WEATHER}]
    assert api.requests[2]["input"][3] == {
        "type": "function_call_output",
        "call_id": "call_0",
        "output": "Rain in Oslo",
    }
    api.model("Hello.")
    user.initiate_chat(agent, message="Anew.", max_turns=1)
    assert "Oslo" not in api.sent()


def test_a_call_that_it_cannot_run_goes_to_its_peer(api):
    agent, user = assistant(api, [Call("weather", city="Oslo")], "TERMINATE"), proxy()
    register_function(weather, caller=agent, executor=user)
    assert said(user.initiate_chat(agent, message="Oslo?"))[2] == "Rain in Oslo"


def test_its_functions_can_need_approval(api, typed):
    agent = assistant(api, [Call("weather")], "Not allowed.")
    agent.register_function({"weather": needs_approval(lambda: pytest.fail("It ran."))})
    typed.append("no")
    assert agent.generate_reply(HELLO)["content"] == "Not allowed."
    assert "did not allow" in api.sent()
    api.model([Call("weather")])
    typed.append("exit")
    assert proxy().initiate_chat(agent, message="Oslo?").stop_reason == "exit"


def test_endless_calls_are_cut_off(api):
    def keep_calling(request):
        return "Enough." if request.get("tool_choice") == "none" else [Call("weather", city="Oslo")]

    agent = assistant(api, *[keep_calling] * 30)
    register_function(weather, caller=agent, executor=agent)
    assert agent.generate_reply(HELLO)["content"] == "Enough."
    assert len(api.requests) == 21


@pytest.mark.parametrize("stream", [False, True])
def test_hosted_tools_and_a_container_that_outlives_a_restart_but_may_expire(api, stream):
    config = {
        "tools": [{"type": "code_interpreter"}, {"type": "file_search", "file_search": {"max_num_results": 3}}],
        "tool_resources": {"code_interpreter": {"file_ids": ["f"]}, "file_search": {"vector_store_ids": ["vs"]}},
    }
    more = {"before": [RAN_CODE], "notes": [CHART]}
    drawn = api.wire.stream("Drawn.", [], **more) if stream else Raw(api.wire.whole("Drawn.", [], **more))
    first, user = assistant(api, drawn, stream=stream, **config), proxy()
    assert user.initiate_chat(first, message="Plot.", max_turns=1).summary == "Drawn."
    fresh = {"type": "code_interpreter", "container": {"type": "auto", "file_ids": ["f"]}}
    assert api.requests[0]["tools"] == [
        fresh,
        {"type": "file_search", "vector_store_ids": ["vs"], "max_num_results": 3},
    ]

    second = assistant(api, Refuse(400, "Container is expired."), "Again.", "A summary.", stream=stream, **config)
    second.restore_state(json.loads(json.dumps(first.snapshot_state())))
    assert second.citations(user) == [CHART]
    user.initiate_chat(second, False, message="More.", max_turns=1, summary_method="reflection_with_llm")
    assert [request["tools"][0]["container"] for request in api.requests[1:3]] == ["cntr_1", fresh["container"]]
    assert "tools" not in api.requests[3]


def test_what_is_gone_says_what_to_do(api):
    with pytest.raises(ConfigError, match=r"shut down.*instructions="):
        assistant(api, assistant_id="asst_1")
    with pytest.raises(ConfigError, match="vector_store_ids"):
        assistant(api, tools=[{"type": "retrieval"}], file_ids=["f"])
    with pytest.raises(ConfigError, match="OpenAI or Azure"):
        GPTAssistantAgent(llm_config={"api_type": "groq", "model": "m", "tools": [{"type": "code_interpreter"}]})


def test_azure_and_the_default_model(api):
    entry = api.model("Azure.", "Default.", api_type="azure", api_version="2025-04-01-preview")
    assert GPTAssistantAgent(llm_config=entry).generate_reply(HELLO)["content"] == "Azure."
    assert (api.paths[0], api.headers[0]["api-key"]) == ("/openai/responses?api-version=2025-04-01-preview", KEY)
    os.environ.update(OPENAI_API_KEY=KEY, OPENAI_BASE_URL=api.url)
    agent = GPTAssistantAgent()
    assert agent.generate_reply(HELLO)["content"] == "Default."
    assert str(agent.openai_client.base_url).startswith(api.url)


def test_failed_cut_and_broken_responses(api):
    failed = {**api.wire.whole("", []), "status": "failed", "error": {"code": "server_error", "message": "Sorry."}}
    cut = {**api.wire.whole("Half", []), "status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    delta = {"type": "response.output_text.delta", "item_id": "msg", "delta": "Half"}
    script = Raw(cut), Raw(failed), events([{"type": "response.failed", "response": failed}]), events([delta])
    client = OpenAIWrapper(**api.model(*script, reasoning_effort="low", max_tokens=16, max_retries=0))
    assert client.create(messages=HELLO).choices[0].finish_reason == "length"
    assert (api.requests[0]["reasoning"], api.requests[0]["max_output_tokens"]) == ({"effort": "low"}, 16)
    for stream, problem in ((False, "Sorry"), (True, "Sorry"), (True, "broke off")):
        with pytest.raises(ModelError, match=problem):
            client.create(messages=HELLO, stream=stream)
