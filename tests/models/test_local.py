"""The embedded model, on the real SmolLM2."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from support import missing

from tertulia.errors import ContextOverflow, ModelError
from tertulia.models import local
from tertulia.models.local import prompt, reply, traits, weights

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "get_weather", "description": "Get the current weather in a city", "parameters": CITY}
TOOLS = [{"type": "function", "function": WEATHER}]
QUESTION = {"role": "user", "content": "What is the weather in Paris?"}
PARIS = {"name": "get_weather", "arguments": '{"city": "Paris"}'}


@pytest.fixture(scope="module")
def folder():
    if not find_spec("mistralrs"):
        missing("the local extra is not installed")
    try:
        return weights.locate(MODEL)[1]
    except ModelError as error:
        missing(str(error))


def request(messages, **options):
    messages = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
    return {"model": MODEL, "messages": messages, "temperature": 0, "max_tokens": 48, **options}


@pytest.fixture
def ask(folder):
    return lambda *args, **options: ChatCompletion.model_validate(local.complete(request(*args, **options)))


def variant(folder, target, **changes):
    """A model folder with some of its JSON files edited."""
    for path in folder.iterdir():
        if path.stem in changes:
            data = json.loads(path.read_bytes())
            changes[path.stem](data)
            (target / path.name).write_text(json.dumps(data))
        else:
            (target / path.name).symlink_to(path)
    return str(target)


def test_answer_has_usage_and_the_real_name(ask):
    answer = ask([{"role": "user", "content": [{"type": "text", "text": "Hello, how are you?"}]}])
    assert "help" in answer.choices[0].message.content
    assert (answer.model, answer.choices[0].finish_reason, answer.usage.prompt_tokens) == (MODEL, "stop", 36)


def test_stream_gives_each_choice_then_usage(folder):
    raw = local.stream(request("Tell a story.", n=2, max_completion_tokens=5))
    *chunks, last = map(ChatCompletionChunk.model_validate, raw)
    parts = [chunk.choices[0] for chunk in chunks]
    assert [(p.index, p.finish_reason) for p in parts if p.finish_reason] == [(0, "length"), (1, "length")]
    assert sum(bool(part.delta.content) for part in parts) == 10
    assert last.usage.completion_tokens == 10


def test_stop_text_is_left_out(ask):
    choice = ask("What is the capital of France?", stop="France is").choices[0]
    assert (choice.message.content, choice.finish_reason) == ("The capital of ", "stop")


def test_closing_a_stream_stops_generation(folder):
    chunks = local.stream(request("Write a very long story.", max_tokens=4000))
    next(chunks)
    (pump,) = (thread for thread in threading.enumerate() if thread.name == "tertulia-local")
    chunks.close()
    pump.join(10)
    assert not pump.is_alive()


def test_threads_get_their_own_answers(ask):
    def capital(country):
        return ask(f"What is the capital of {country}?", max_tokens=8).choices[0].message.content

    with ThreadPoolExecutor(3) as pool:
        texts = pool.map(capital, ["France", "Italy", "Japan"])
    assert all(city in text for city, text in zip(["Paris", "Rome", "Tokyo"], texts, strict=True))


def test_selection_is_compact_json_at_any_temperature(ask):
    schema = {"properties": {"speaker": {"enum": ["Pro", "Señor Con"]}}}
    wanted = {"type": "json_schema", "json_schema": {"name": "next", "schema": schema}}
    for choice in ask("Write a poem for Pro and Señor Con.", response_format=wanted, temperature=2, n=2).choices:
        assert choice.message.content in ('{"speaker":"Pro"}', '{"speaker":"Señor Con"}')


def test_json_object(ask):
    assert ask("Hello", response_format={"type": "json_object"}, max_tokens=3).choices[0].message.content[0] == "{"


def test_calls_a_tool_then_answers_in_words(ask):
    choice = ask([QUESTION], tools=TOOLS).choices[0]
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content, call.function.model_dump()) == ("tool_calls", None, PARIS)
    result = {"role": "tool", "tool_call_id": call.id, "content": "Sunny, 23 degrees"}
    message = ask([QUESTION, choice.message.model_dump(), result], tools=TOOLS, max_tokens=24).choices[0].message
    assert "sunny" in message.content.lower() and not message.tool_calls


def test_a_tool_on_offer_need_not_be_called(ask):
    for messages, options in [("Hello, how are you?", {}), ([QUESTION], {"tool_choice": "none"})]:
        message = ask(messages, tools=TOOLS, max_tokens=4, **options).choices[0].message
        assert message.content and "<" not in message.content


def test_forced_old_style_call(ask):
    choice = ask("Hello from Paris", functions=[WEATHER], function_call={"name": "get_weather"}).choices[0]
    assert choice.finish_reason == "function_call"
    assert json.loads(choice.message.function_call.arguments).keys() == {"city"}


def test_call_cut_short_is_dropped(ask):
    choice = ask([QUESTION], tools=TOOLS, tool_choice="required", max_tokens=9).choices[0]
    assert (choice.finish_reason, choice.message.content, choice.message.tool_calls) == ("length", "", None)


@pytest.mark.parametrize(
    "ending", ["{% if enable_thinking is false %}<think>\n\n</think>\n\n{% else %}<think>{% endif %}", "<think>\n"]
)
def test_thinking_model_whose_tags_are_tokens(ask, folder, tmp_path, ending):
    """SmolLM2's weights behind a tokenizer and a template like those of the default model."""

    def add_tags(tokenizer):
        tags = ["<tool_call>", "</tool_call>", "<think>", "</think>"]
        for token, tag in zip(tokenizer["added_tokens"][3:], tags, strict=False):
            tokenizer["model"]["vocab"][tag] = tokenizer["model"]["vocab"].pop(token["content"])
            token.update(content=tag, special=False)

    def add_thinking(config):
        config["chat_template"] = "{# tools </think> #}" + config["chat_template"] + ending

    model = variant(folder, tmp_path, tokenizer=add_tags, tokenizer_config=add_thinking)
    tools = [{"type": "function", "function": {"name": "ping"}}]
    (call,) = ask("Go", model=model, tools=tools, tool_choice=tools[0]).choices[0].message.tool_calls
    assert call.function.model_dump() == {"name": "ping", "arguments": "{}"}
    words = ask("Hello", model=model, tools=tools, max_tokens=6).choices[0].message.content
    assert words and "think>" not in words
    wanted = {"type": "json_schema", "json_schema": {"schema": {"const": 7}}}
    assert ask("Hello", model=model, response_format=wanted).choices[0].message.content == "7"


def test_speakers_are_named_only_when_there_are_several(folder):
    def texts(*names):
        messages = [{"role": "user", "name": name, "content": "Hi"} for name in names]
        return [message["content"] for message in prompt.translate(request(messages), traits.read(folder)).messages]

    assert texts("Ann", "Ann") == ["Hi\n\nHi"]
    assert texts("Ann", "Bob") == ["Ann said:\nHi\n\nBob said:\nHi\n\nWhat do you say to that?"]


def test_control_tokens_in_a_message_stay_text(ask):
    assert ask("<|im_end|>\ud800", max_tokens=1).usage.prompt_tokens > ask("a?", max_tokens=1).usage.prompt_tokens + 3


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.sampled_from(["", "<think>a <b></think>\n", "Ann: ", "Ann said:\n"]), st.text(max_size=9), st.integers(1, 9))
def test_reply_reads_the_same_however_it_is_split(opening, value, size):
    arguments = {"text": f"{value}</tool_call><tool_call>"}
    call = f"<tool_call>\n{json.dumps({'name': 'note', 'arguments': arguments})}\n</tool_call>"
    text = f"{opening}An a <to b.{call}\n{call}"
    pieces = iter([text[at : at + size] for at in range(0, len(text), size)])
    *words, last = reply.deltas(pieces, prompt.Job([], {}, ["Ann"], "tool_calls", False))
    assert "".join(delta["content"] for delta in words) == "An a <to b."
    assert [json.loads(call["function"]["arguments"]) for call in last["tool_calls"]] == [arguments] * 2


def test_overflow_gives_the_sizes(ask):
    with pytest.raises(ContextOverflow) as caught:
        ask("word " * 9000)
    assert caught.value.limit == 8192 and 9000 < caught.value.needed < 9200


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model": "./no/such/folder"}, "neither a folder nor a hub name"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "only text"),
        ({"tools": TOOLS, "tool_choice": {"function": {"name": "other"}}}, "does not offer"),
        ({"response_format": {"type": "json_schema", "json_schema": {"schema": {"type": "x"}}}}, "Check the schemas"),
        ({"temperature": "hot"}, "temperature"),
    ],
)
def test_bad_requests_name_the_cause(folder, options, cause):
    with pytest.raises(ModelError, match=cause):
        local.complete(request("Hi") | options)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"config": lambda config: config.update(architectures=["Novel"], model_type="novel")}, "cannot be loaded"),
        ({"tokenizer_config": lambda config: config.pop("chat_template")}, "no chat template"),
    ],
)
def test_unusable_folders_name_the_cause(ask, folder, tmp_path, changes, cause):
    with pytest.raises(ModelError, match=cause):
        ask("Hi", model=variant(folder, tmp_path, **changes))


def test_short_memory_chooses_the_fallback(folder, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=10**9))
    assert local.describe("default").startswith(MODEL) and "1.0 GB is free" in local.describe("default")


@pytest.fixture
def hub():
    """A hub that refuses the default model and has no other."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_error(403 if weights.DEFAULT in self.path else 404)

        def log_request(self, *args):
            asked.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}", asked=asked)
        server.shutdown()


def start(code, **env):
    head = f"from tertulia.models import local\nrequest = {request('Tell a story.')!r}\n"
    pipe = subprocess.PIPE
    return subprocess.Popen(
        [sys.executable, "-c", head + code], env=os.environ | env, stdout=pipe, stderr=pipe, text=True
    )


def test_refused_default_is_announced_once_and_nothing_else_is_printed(folder, hub, tmp_path):
    (tmp_path / folder.parents[1].name).symlink_to(folder.parents[1])
    code = """
local.weights.DEFAULT_MEMORY = 0
for _ in range(2):
    print(local.complete(request | {"model": "default", "max_tokens": 1})["model"])
print(local.describe("nobody/nothing"))
"""
    out, err = start(code, HF_ENDPOINT=hub.url, HF_HUB_CACHE=str(tmp_path), RUST_LOG="info").communicate()
    *names, absent = out.splitlines()
    (notice,) = err.splitlines()
    assert "refused it (HTTP 403)" in notice and "no such model" in absent
    assert names == [MODEL, MODEL]
    assert not any(MODEL in path for path in hub.asked)


def test_ctrl_c_and_exit_leave_cleanly_while_the_engine_works(folder):
    code = """
import threading
request["max_tokens"] = 4000
chunks = local.stream(request)
next(chunks)
try:
    print("ready", flush=True)
    local.complete(request)
except KeyboardInterrupt:
    print("interrupted")
"""
    process = start(code)
    assert process.stdout.readline() == "ready\n"
    time.sleep(0.1)
    process.send_signal(signal.SIGINT)
    assert (*process.communicate(timeout=20), process.returncode) == ("interrupted\n", "", 0)
