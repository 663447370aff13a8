import socket
import threading
import traceback
from types import SimpleNamespace

import openai
import pytest
from pydantic import BaseModel
from support import Raw, Refuse, proxy

import autogen
from autogen import OpenAIWrapper
from tertulia.testing import Call

ASK, KEY = {"messages": [{"role": "user", "content": "q"}]}, "sk-canary-0123456789"
texts = OpenAIWrapper.extract_text_or_completion_object


def test_arguments_beat_entries_beat_shared_settings_and_our_keys_are_never_sent(server, call):
    entry = server.model("m", then="x", temperature=0.2, top_p=0.2, tags=["t"], price=[1, 2], api_type="open_ai")
    client = OpenAIWrapper(config_list=[entry], temperature=0.1, top_p=0.1, seed=1, cache_seed=None, request_timeout=9)
    response = call(client.create, **ASK, top_p=0.3)
    assert server.requests == [{**ASK, "model": "m", "temperature": 0.2, "top_p": 0.3, "seed": 1}]
    assert (response.choices[0].message.content, response.usage.total_tokens, response.cost) == (
        "x",
        110,
        pytest.approx(0.12),
    )
    server.model("other", Call("f"))
    assert texts(call(client.create, **ASK, model="other"))[0].tool_calls[0].function.name == "f"


@pytest.mark.parametrize(
    ("arguments", "error"),
    [({}, ValueError), (ASK | {"prompt": "q"}, ValueError), (ASK | {"temprature": 1}, TypeError)],
)
def test_bad_arguments(server, call, arguments, error):
    with pytest.raises(error, match=r"messages and prompt|temprature"):
        call(OpenAIWrapper(**server.model("m")).create, **arguments)


@pytest.mark.parametrize("first", [Refuse(401), Refuse(500), Raw("<html>"), Raw({"error": "x"}), "bad"])
def test_the_next_entry_is_tried(server, call, first):
    client = OpenAIWrapper(config_list=[server.model("a", first), server.model("b", "good")], max_retries=0)
    response = call(client.create, **ASK, filter_func=lambda context, response: texts(response) == ["good"])
    assert (texts(response), response.config_id, response.pass_filter) == (["good"], 1, True)


def test_the_last_answer_stands_and_a_content_filter_is_final(server, call):
    entries = [server.model("a", "x", Refuse(400, code="content_filter")), server.model("b", "y")]
    client = OpenAIWrapper(config_list=entries)
    response = call(client.create, **ASK, filter_func=lambda context, response: False)
    assert (texts(response), response.pass_filter) == (["y"], False)
    with pytest.raises(openai.BadRequestError):
        call(client.create, **ASK)
    assert len(server.asked("b")) == 1


def test_a_rate_limit_is_retried(server, call):
    assert texts(call(OpenAIWrapper(**server.model("m", Refuse(429), Refuse(503), "x")).create, **ASK)) == ["x"]


@pytest.mark.parametrize(("model", "deployment"), [("gpt-4.1", "gpt-4.1"), ("gpt-3.5-turbo", "gpt-35-turbo")])
def test_azure(server, call, model, deployment):
    entry = server.model(model, "x", api_type="azure", api_version="v9", base_url=server.url.removesuffix("/v1"))
    call(OpenAIWrapper(**entry).create, **ASK)
    assert server.paths == [f"/openai/deployments/{deployment}/chat/completions?api-version=v9"]


@pytest.mark.parametrize(
    ("content", "formats", "sent"), [("{x}", True, "1"), ("{x}", False, "{x}"), (lambda c: f"{c['x']}!", False, "1!")]
)
def test_templates(server, content, formats, sent):
    client = OpenAIWrapper(**server.model("m", "x"))
    client.create(messages=[{"content": content}], context={"x": 1}, allow_format_str_template=formats)
    assert server.prompt("m") == sent


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("reply", "advice"),
    [
        (Refuse(401, f"Bad key {KEY}"), "api_key"),
        (Refuse(404, "No model for token-header-98765"), "base_url"),
        (Refuse(500, f"Bearer {KEY}"), "500"),
        (Raw({"error": {"message": KEY}}), ""),
        (Raw([{"error": {"message": KEY}}]), ""),
    ],
)
def test_a_failure_names_its_entry_and_shows_no_secret(server, call, capsys, caplog, reply, advice, stream):
    entry = server.model(
        "m", then=reply, default_headers={"X-Auth": "token-header-98765"}, max_retries=0, stream=stream
    )
    agent, heard = autogen.AssistantAgent("a", llm_config={"config_list": [entry]}), []
    with (
        pytest.raises(Exception, match=rf"config_list\[0\] \(m at .*{advice}") as caught,
        autogen.events.subscribe(heard.append),
    ):
        call(proxy().initiate_chat, agent, message="q")
    error = caught.value
    shown = repr(
        [
            traceback.format_exception(error),
            error,
            vars(error),
            heard,
            agent.llm_config,
            capsys.readouterr(),
            caplog.text,
        ]
    )
    assert (KEY in shown, "98765" in shown) == (False, False)


def test_usage(server, capsys):
    agent = autogen.AssistantAgent("a", llm_config=server.model("gpt-4", then="x", cache_seed=1))
    assert agent.get_total_usage() is None
    costs = [agent.client.create(**ASK).cost for _ in range(2)]
    row = {"cost": pytest.approx(0.0036), "prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
    assert agent.get_actual_usage() == {"total_cost": costs[0], "gpt-4": row}
    assert autogen.gather_usage_summary([agent, proxy()]) == {
        "usage_including_cached_inference": agent.get_total_usage(),
        "usage_excluding_cached_inference": agent.get_actual_usage(),
    }
    agent.print_usage_summary("total")
    assert "$0.0072, 220 tokens" in capsys.readouterr().out


def test_a_custom_client(call):
    class Mine:
        def __init__(self, config, suffix):
            assert config.keys() == {"model", "model_client_cls", "device"}
            self.reply = config["device"] + suffix

        def create(self, params):
            return SimpleNamespace(text=self.reply + params["messages"][-1]["content"])

        def message_retrieval(self, response):
            return [response.text]

        def cost(self, response):
            return 0.5

        @staticmethod
        def get_usage(response):
            return {}

    entry = {"model": "m", "model_client_cls": "Mine", "device": "cpu"}
    agent = autogen.AssistantAgent("a", llm_config={**entry, "cache_seed": None})
    with pytest.raises(RuntimeError, match="register_model_client"):
        call(agent.generate_reply, **ASK)
    with pytest.raises(ValueError, match="model_client_cls"):
        agent.register_model_client(dict)
    agent.register_model_client(Mine, suffix=":")
    agent.register_for_llm(name="f", description="d")(lambda: 1)
    assert call(agent.generate_reply, **ASK) == call(agent.client.create, **ASK).text == "cpu:q"
    assert agent.get_total_usage()["total_cost"] == 1


def test_structured_replies(server, call):
    class City(BaseModel):
        name: str

    class Worded(City):
        def format(self):
            return f"Go to {self.name}."

    config = server.model("m", '{"name": "Oslo"}', '{"name": "Oslo"}', "Oslo")
    plain, worded = (autogen.AssistantAgent("a", llm_config=config | {"response_format": s}) for s in (City, Worded))
    assert [call(agent.generate_reply, **ASK) for agent in (plain, worded)] == ['{"name": "Oslo"}', "Go to Oslo."]
    assert server.requests[0]["response_format"]["json_schema"]["schema"]["required"] == ["name"]
    with pytest.raises(autogen.TertuliaError, match="does not fit response_format City"):
        call(plain.generate_reply, **ASK)


def test_a_timeout_moves_on_and_the_last_one_is_a_timeout_error(server, call):
    release = threading.Event()
    slow = server.model("slow", then=lambda request: release.wait(20) and "late", timeout=0.05, max_retries=0)
    assert call(OpenAIWrapper(config_list=[slow, server.model("m", "x")]).create, **ASK).config_id == 1
    with pytest.raises(TimeoutError, match=r"slow.*timeout"):
        call(OpenAIWrapper(**slow).create, **ASK)
    release.set()


def test_a_server_that_is_down_is_named_without_its_query(call):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}/v1"
        with pytest.raises(openai.APIConnectionError, match=f"{url}.*base_url") as caught:
            call(OpenAIWrapper(model="m", base_url=f"{url}?key={KEY}", max_retries=0).create, **ASK)
    assert KEY not in "".join(traceback.format_exception(caught.value))


def test_round_robin_routing(server):
    client = OpenAIWrapper(config_list=[server.model(name, then=name) for name in "ab"], routing_method="round_robin")
    assert [texts(client.create(**ASK))[0] for _ in range(3)] == ["a", "b", "a"]


def test_a_prompt_goes_to_the_completions_api(server, call):
    client = OpenAIWrapper(**server.model("m", Raw({"choices": [{"index": 0, "text": "x"}]})))
    assert (texts(call(client.create, prompt="q")), server.paths) == (["x"], ["/v1/completions"])


def test_the_rate_limit_holds_when_a_call_names_its_own_model(server, monkeypatch):
    pauses = []
    monkeypatch.setattr("tertulia._bridge.calls.time", SimpleNamespace(sleep=pauses.append))
    client = OpenAIWrapper(**server.model("m", then="x", api_rate_limit=0.001) | {"model": "other"})
    for _ in range(3):
        client.create(**ASK, model="m")
    assert [round(pause, -3) for pause in pauses] == [0, 1000, 2000]


@pytest.mark.parametrize(("model", "is_free"), [("deepseek-r1:7b", True), ("deepseek-r1:671b-cloud", False)])
def test_a_model_on_your_own_ollama_is_not_charged_at_its_makers_price(server, model, is_free):
    assert (OpenAIWrapper(**server.model(model, "x", api_type="ollama")).create(**ASK).cost == 0) == is_free


def test_stray_spaces_round_the_api_type_and_the_url(server):
    url = f" {server.url.removesuffix('/v1')} "
    OpenAIWrapper(**server.model("m", "x", api_type=" azure ", api_version="v9", base_url=url)).create(**ASK)
    OpenAIWrapper(**server.model("m", "x", base_url=f" {server.url}\n")).create(**ASK)
    assert server.paths == ["/openai/deployments/m/chat/completions?api-version=v9", "/v1/chat/completions"]
