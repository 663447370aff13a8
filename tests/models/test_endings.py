"""How a reply ended decides what becomes of it."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import openai
import pytest
from pydantic import BaseModel
from support import Ends, Raw, Refuse, hearing, proxy, said, streamed_or_not

from tertulia import AssistantAgent, Cache, InMemoryCache, OpenAIWrapper, events
from tertulia.errors import ModelError
from tertulia.testing import Call, replay

HELLO = [{"role": "user", "content": "Hello"}]
VERSION_1 = Path(__file__).with_name("version_1")
START = 'data: {"choices": [{"index": 0, "delta": {"content": "The fee is 1"}}]}\n\n'


def stream_of(text):
    return Raw(text, "text/event-stream")


BROKEN = {
    "stops": stream_of(START),
    "stops mid-line": stream_of(f'{START}data: {{"choices": [{{"del'),
    "malformed chunk": stream_of(f"{START}data: {{oops\n\ndata: [DONE]\n\n"),
    "chunk of another shape": stream_of(f'{START}data: {{"choices": [7]}}\n\ndata: [DONE]\n\n'),
    "error chunk": stream_of(f'{START}data: {{"error": {{"code": 502, "message": "Upstream"}}}}\n\ndata: [DONE]\n\n'),
    "error finish": Ends("The fee is 1", "error"),
}


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr("random.uniform", lambda low, high: 0)


def ask(call, config, **options):
    bot = AssistantAgent("bot", llm_config=config)
    return call(proxy().initiate_chat, bot, message="Hello", silent=True, **{"max_turns": 1, **options})


@pytest.mark.parametrize("broken", BROKEN.values(), ids=BROKEN)
def test_a_broken_stream_is_withdrawn_retried_passed_on_and_never_cached(server, call, broken, no_pauses):
    entries = [server.model("first", broken, broken, max_retries=1), server.model("spare", "The fee is 15.")]
    config, cache = {"config_list": entries, "stream": True}, InMemoryCache()
    with hearing(events.Token | events.DraftWithdrawn) as heard:
        assert ask(call, config, cache=cache).summary == "The fee is 15."
    shown = "".join(getattr(event, "text", "|") for event in heard)
    assert shown == "The fee is 1|The fee is 1|The fee is 15."
    server.model("first", "Mended.")
    assert ask(call, config, cache=cache).summary == "Mended."


@pytest.mark.parametrize(
    "broken", [Ends("Half", "error"), Raw({"error": {"code": 429, "message": "Slow down"}})], ids=["finish", "429"]
)
@streamed_or_not
def test_an_error_inside_a_200_is_retried_and_then_raised(server, call, broken, stream, no_pauses):
    assert ask(call, server.model("m", broken, "Whole.", stream=stream)).summary == "Whole."
    with pytest.raises(ModelError, match=r"llm_config \(m at .*(finish reason|429.*Slow down)") as caught:
        ask(call, server.model("m", broken, stream=stream, max_retries=0))
    assert isinstance(caught.value, openai.APIError)


def test_a_server_that_answers_a_stream_whole_is_understood(server, call):
    whole = {"choices": [{"index": 0, "message": {"role": "assistant", "content": "Whole."}}]}
    assert ask(call, server.model("m", Raw(json.dumps(whole, indent=1)), stream=True)).summary == "Whole."


@streamed_or_not
def test_no_call_of_a_cut_off_reply_runs_and_the_model_is_told(server, call, stream):
    ran = []
    config = server.model("m", Ends([Call("purge", days=90), Call("purge")], "length"), "Sorry.", stream=stream)
    user = proxy(function_map={"purge": lambda days=0: ran.append(days)})
    call(user.initiate_chat, AssistantAgent("bot", llm_config=config), message="Purge.", max_turns=2)
    assert (ran, server.prompt("m").count("token limit")) == ([], 2)


def test_a_cut_off_call_does_not_run_where_the_program_keeps_the_history(server, call):
    reply = call(AssistantAgent("bot", llm_config=server.model("m", Ends(Call("f"), "length"))).generate_reply, HELLO)
    result = call(proxy(function_map={"f": lambda: pytest.fail("It ran.")}).generate_reply, [reply])
    assert "token limit" in result["content"]


@streamed_or_not
def test_cut_off_text_is_kept_with_a_notice(server, call, stream):
    with hearing(events.Notice) as notices:
        assert ask(call, server.model("m", Ends("The fee is 1", "length"), stream=stream)).summary == "The fee is 1"
    assert ["cut off" in notice.text for notice in notices] == [True]


@pytest.mark.parametrize("reply", [{"reasoning_content": "Hm"}, "<think>Hm", ""], ids=["field", "tags", "nothing"])
@streamed_or_not
def test_a_reply_spent_on_thinking_names_max_tokens(server, call, reply, stream):
    with pytest.raises(ModelError, match="Raise max_tokens"):
        ask(call, server.model("m", then=Ends(reply, "length"), stream=stream), max_turns=None)
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("reply", "summary"),
    [
        ({"refusal": "I will not."}, "I will not."),
        (Ends(None, "content_filter"), "The provider's content filter blocked this reply."),
        (Ends(Call("f"), "content_filter"), "The provider's content filter blocked this reply."),
        (Refuse(400, "The prompt was filtered.", "content_filter"), "The prompt was filtered."),
    ],
    ids=["refusal", "filter", "filtered call", "filtered prompt"],
)
@streamed_or_not
def test_a_refusal_ends_the_chat_and_no_other_entry_is_asked(server, call, reply, summary, stream):
    config = {"config_list": [server.model("m", reply), server.model("spare", "Sure.")], "stream": stream}
    result = ask(call, config | {"filter_func": lambda context, response: False}, max_turns=None)
    assert (result.stop_reason, result.summary, len(server.requests)) == ("refused", summary, 1)


def test_an_override_of_create_keeps_the_ending(server, call):
    class Logged(OpenAIWrapper):
        def create(self, **config):
            return super().create(**config)

    bot = AssistantAgent("bot", llm_config=server.model("m"))
    bot.client = Logged(**server.model("m", {"refusal": "No."}))
    assert call(proxy().initiate_chat, bot, message="Hello").stop_reason == "refused"


class City(BaseModel):
    name: str


@pytest.mark.parametrize("wanted", [City, {"type": "json_object"}])
@pytest.mark.parametrize(
    "text", ['```json\n{"name": "Oslo"}\n```', '<think>Hm</think>Here:\r\n```\r\n{"name": "Oslo"}\r\n```\r\n']
)
@streamed_or_not
def test_a_structured_reply_may_come_in_a_fence(server, call, wanted, text, stream):
    assert ask(call, server.model("m", text, response_format=wanted, stream=stream)).summary == '{"name": "Oslo"}'


def test_a_version_1_cache_still_answers_but_not_with_what_was_broken(call):
    shutil.copytree(VERSION_1 / "cache", "cache")
    asked = []

    class Fresh:
        endpoint = "http://127.0.0.1:9/v1"  # which is part of each key

        async def complete(self, request):
            asked.append(request["messages"][0]["content"])
            return {"choices": [{"message": {"content": "Whole."}}]}

    client = OpenAIWrapper(model="m", served_by=Fresh(), cache=Cache.disk(1, "cache"))
    answers = [call(client.create, messages=[{"role": "user", "content": q}]) for q in ("plain", "thought", "broken")]
    assert ([answer.choices[0].message.content for answer in answers], asked) == (
        ["Fine.", "Yes.", "Whole."],
        ["broken"],
    )


def test_a_version_1_recording_with_reasoning_still_replays(server, call):
    bot, user = AssistantAgent("bot", "Be brief.", server.model("m")), proxy(function_map={"ping": lambda: "pong"})
    with replay(VERSION_1 / "recording.json"):
        assert said(call(user.initiate_chat, bot, message="Go.", max_turns=2))[2:] == ["pong", "Done."]


def test_a_custom_clients_ending_counts(call):
    class Mine:
        def __init__(self, config):
            pass

        def create(self, params):
            return SimpleNamespace(choices=[SimpleNamespace(finish_reason="content_filter")])

        def message_retrieval(self, response):
            return ["No."]

        def cost(self, response):
            return 0

        def get_usage(self, response):
            return {}

    bot = AssistantAgent("bot", llm_config={"model": "m", "model_client_cls": "Mine"})
    bot.register_model_client(Mine)
    assert call(proxy().initiate_chat, bot, message="Hello").stop_reason == "refused"
