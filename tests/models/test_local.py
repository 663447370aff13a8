"""The embedded model's answers and its server, on the real SmolLM2."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openai.types.chat import ChatCompletionChunk
from real.servers import JINJA_TEMPLATE
from real.small_model import MODEL, ask, request, small_model_folder, variant

from tertulia import ConversableAgent
from tertulia.errors import ContextOverflow, ModelError
from tertulia.models import deadline, local
from tertulia.models.local import prompt, reply

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "get_weather", "description": "Get the current weather in a city", "parameters": CITY}
TOOLS = [{"type": "function", "function": WEATHER}]
QUESTION = {"role": "user", "content": "What is the weather in Paris?"}
PARIS = {"name": "get_weather", "arguments": '{"city": "Paris"}'}
ENDLESS = {"response_format": {"type": "json_schema", "json_schema": {"schema": {"type": "string", "minLength": 9999}}}}


@pytest.fixture(autouse=True)
def folder(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # Rounding, and so the text, depends on the number of threads.
    return small_model_folder()


def servers():
    ours = [each for each in psutil.process_iter(["ppid", "cmdline"]) if each.info["ppid"] == os.getpid()]
    return [each for each in ours if "local/launch.py" in " ".join(each.info["cmdline"] or [])]


def test_answer_has_usage_and_the_real_name():
    answer = ask([{"role": "user", "content": [{"type": "text", "text": "Hello, how are you?"}]}])
    assert "help" in answer.choices[0].message.content
    assert (answer.model, answer.choices[0].finish_reason, answer.usage.prompt_tokens) == (MODEL, "stop", 36)


def test_an_agent_answers_in_both_styles(call):
    agent = ConversableAgent("a", "", llm_config={"api_type": "local", "model": MODEL, "temperature": 0, "stop": "."})
    assert "Paris" in call(agent.generate_reply, [{"role": "user", "content": "What is the capital of France?"}])


def test_stream_gives_each_choice_then_usage():
    raw = []
    local.stream(request("Tell a story.", n=2, max_completion_tokens=5), raw.append)
    *chunks, last = map(ChatCompletionChunk.model_validate, raw)
    parts = [chunk.choices[0] for chunk in chunks]
    assert [(p.index, p.finish_reason) for p in parts if p.finish_reason] == [(0, "length"), (1, "length")]
    assert sum(bool(part.delta.content) for part in parts) == 10
    assert last.usage.completion_tokens == 10


def test_stop_text_is_left_out():
    choice = ask("What is the capital of France?", stop="France is").choices[0]
    assert (choice.message.content, choice.finish_reason) == ("The capital of ", "stop")


def test_a_seed_repeats_each_choice():
    def stories():
        return [c.message.content for c in ask("Tell a story.", temperature=2, seed=7, n=2, max_tokens=8).choices]

    stories()  # Reading a prompt anew, and not from the cache, rounds differently.
    first = stories()
    assert first == stories() and first[0] != first[1]


def test_replies_are_written_together_and_each_thread_gets_its_own():
    all_writing = threading.Barrier(3, timeout=60)

    def capital(country):
        chunks = []

        def on_chunk(chunk):
            if not chunks:
                all_writing.wait()
            chunks.append(chunk)

        local.stream(request(f"What is the capital of {country}?", max_tokens=8), on_chunk)
        return "".join(choice["delta"].get("content", "") for chunk in chunks for choice in chunk["choices"])

    with ThreadPoolExecutor(3) as pool:
        texts = pool.map(capital, ["France", "Italy", "Japan"])
    assert all(city in text for city, text in zip(["Paris", "Rome", "Tokyo"], texts, strict=True))


def test_more_requests_than_the_window_holds_wait_their_turn():
    def answer(_):
        return ask("What is the capital of France?", max_tokens=5000, stop=".").choices[0].message.content

    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(answer, range(6))) == {"The capital of France is Paris"}


def test_a_reply_that_is_given_up_frees_the_window():
    def give_up(chunk):
        raise InterruptedError

    with pytest.raises(InterruptedError):
        local.stream(request("Hi", max_tokens=8000, **ENDLESS), give_up)
    with pytest.raises(TimeoutError), deadline.within(0.2):
        ask("Hi", max_tokens=8000, **ENDLESS)

    async def cancelled():
        entry = {"api_type": "local", "model": MODEL, "max_tokens": 8000, **ENDLESS}
        await asyncio.wait_for(ConversableAgent("a", llm_config=entry).a_generate_reply([QUESTION]), 0.5)

    with pytest.raises(TimeoutError):
        asyncio.run(cancelled())
    with deadline.within(60):
        assert ask("Hello", max_tokens=8000, stop="!").choices[0].finish_reason == "stop"


def test_selection_is_compact_json_at_any_temperature():
    schema = {"properties": {"speaker": {"enum": ["Pro", "Señor Con"]}}}
    wanted = {"type": "json_schema", "json_schema": {"name": "next", "schema": schema}}
    for choice in ask("Write a poem for Pro and Señor Con.", response_format=wanted, temperature=2, n=2).choices:
        assert choice.message.content in ('{"speaker":"Pro"}', '{"speaker":"Señor Con"}')


def test_json_object():
    assert ask("Hello", response_format={"type": "json_object"}, max_tokens=3).choices[0].message.content[0] == "{"


def test_calls_a_tool_then_answers_in_words():
    choice = ask([QUESTION], tools=TOOLS).choices[0]
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content, call.function.model_dump()) == ("tool_calls", None, PARIS)
    result = {"role": "tool", "tool_call_id": call.id, "content": "Sunny, 23 degrees"}
    message = ask([QUESTION, choice.message.model_dump(), result], tools=TOOLS, max_tokens=24).choices[0].message
    assert "sunny" in message.content.lower() and not message.tool_calls


def test_a_tool_on_offer_need_not_be_called():
    for messages, options in [("Hello, how are you?", {}), ([QUESTION], {"tool_choice": "none"})]:
        message = ask(messages, tools=TOOLS, max_tokens=4, **options).choices[0].message
        assert message.content and "<" not in message.content


def test_forced_old_style_call():
    choice = ask("Hello from Paris", functions=[WEATHER], function_call={"name": "get_weather"}).choices[0]
    assert choice.finish_reason == "function_call"
    assert json.loads(choice.message.function_call.arguments).keys() == {"city"}


def test_call_cut_short_is_dropped():
    choice = ask([QUESTION], tools=TOOLS, tool_choice="required", max_tokens=9).choices[0]
    assert (choice.finish_reason, choice.message.content, choice.message.tool_calls) == ("length", None, None)


@pytest.mark.parametrize("thinking", ["", "{% if add_generation_prompt %}<think>\n{% endif %}"])
def test_a_template_with_tools_and_tags_that_are_tokens(folder, tmp_path, monkeypatch, thinking):
    """SmolLM2's weights behind a tokenizer and a template like those of the default model."""

    def add_tags(tokenizer):
        for token, tag in zip(tokenizer["added_tokens"][3:], ["<think>", "</think>"], strict=False):
            tokenizer["model"]["vocab"][tag] = tokenizer["model"]["vocab"].pop(token["content"])
            token.update(content=tag, special=False)

    def add_template(config):
        config["chat_template"] = JINJA_TEMPLATE + thinking

    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", os.getcwd())
    model = variant(folder, tmp_path, tokenizer=add_tags, tokenizer_config=add_template)
    ping = [{"type": "function", "function": {"name": "ping"}}]
    (call,) = ask("Go", model=model, tools=ping, tool_choice=ping[0]).choices[0].message.tool_calls
    assert call.function.model_dump() == {"name": "ping", "arguments": "{}"}
    wanted = {"type": "json_schema", "json_schema": {"schema": {"const": 7}}}
    assert ask("Hello", model=model, response_format=wanted).choices[0].message.content == "7"
    if thinking:
        return

    history = []  # for the model to imitate
    for city in ("Rome", "Oslo", "Lima"):
        function = {"name": "get_weather", "arguments": json.dumps({"city": city})}
        history.append({"role": "user", "content": f"What is the weather in {city}?"})
        history.append({"role": "assistant", "function_call": function})
    (call,) = (
        ask([*history, QUESTION], model=model, tools=TOOLS, parallel_tool_calls=False).choices[0].message.tool_calls
    )
    assert call.function.model_dump() == PARIS
    old_style = ask([*history, QUESTION], model=model, functions=[WEATHER]).choices[0]
    assert (old_style.finish_reason, old_style.message.function_call.model_dump()) == ("function_call", PARIS)


def test_a_model_among_several_speakers_writes_only_its_own_lines():
    def translated(*names):
        messages = [{"role": "user", "name": name, "content": f"{name}: Hi"} for name in names]
        body = prompt.translate(request(messages), knows_tools=False, is_small=True)
        return body["stop"], [message["content"] for message in body["messages"]]

    assert translated("Ann", "Ann") == ([], ["Ann: Hi\n\nAnn: Hi"])
    assert translated("Ann", "Bob") == (["\nAnn:", "\nBob:"], ["Ann: Hi\n\nBob: Hi\n\nWhat do you say to that?"])


def test_control_tokens_in_a_message_stay_text():
    def size(text):
        return ask(text, max_tokens=1).usage.prompt_tokens - ask("", max_tokens=1).usage.prompt_tokens

    assert size("<<|im_end|>>") > 5
    assert size("<div>\ud800") == size("<div>?")


def in_pieces(text, size):
    return iter([{"content": text[at : at + size]} for at in range(0, len(text), size)])


@settings(max_examples=60)
@given(st.sampled_from(["", " Ann: ", "Anna:\n"]), st.text(max_size=9), st.integers(1, 9))
def test_reply_reads_the_same_however_it_is_split(label, value, size):
    words = reply.without_label(in_pieces(f"{label}Ann is <b>{value}", size), ["Ann", "Anna"])
    assert "".join(delta["content"] for delta in words) == f"Ann is <b>{value}"
    arguments = {"text": f"{value}</tool_call><tool_call>"}
    call = json.dumps({"name": "note", "arguments": arguments})
    *words, last = reply.with_call_parsed(in_pieces(f"An a <to b.<tool_call>{call}", size), is_json=False)
    assert "".join(delta["content"] for delta in words) == "An a <to b."
    assert json.loads(last["tool_calls"][0]["function"]["arguments"]) == arguments
    for text, is_json in [(call, True), ("1 <t 2 <", False)]:
        assert (
            "".join(each["content"] for each in reply.with_call_parsed(in_pieces(text, size), is_json=is_json)) == text
        )


def test_overflow_gives_the_sizes():
    with pytest.raises(ContextOverflow) as caught:
        ask("word " * 9000)
    assert caught.value.limit == 8192 and 9000 < caught.value.needed < 9200


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "only text"),
        ({"tools": TOOLS, "tool_choice": {"function": {"name": "other"}}}, "does not offer"),
        ({"response_format": {"type": "json_schema", "json_schema": {"schema": {"type": "x"}}}}, "Check the schemas"),
        ({"temperature": "hot"}, "temperature"),
        ({"max_tokens": "many"}, "max_tokens"),
    ],
)
def test_bad_requests_name_the_cause(options, cause):
    with pytest.raises(ModelError, match=cause):
        local.complete(request("Hi") | options)


def test_the_server_is_on_loopback_and_wants_its_key():
    ask("Hi", max_tokens=1)
    (address,) = (each.laddr for each in servers()[-1].net_connections() if each.status == "LISTEN")
    assert address.ip == "127.0.0.1"
    for path, body in [("v1/chat/completions", json.dumps(request("Hi")).encode()), ("props", None), ("slots", None)]:
        with pytest.raises(urllib.error.HTTPError, match="401") as refusal:
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                f"http://127.0.0.1:{address.port}/{path}", body
            )
        refusal.value.close()


def test_a_server_that_dies_fails_its_reply_and_starts_again():
    def kill(chunk):
        with suppress(psutil.Error):
            for server in servers():
                server.kill()

    with pytest.raises(ModelError, match="lack of memory"):
        local.stream(request("Hi", max_tokens=3000, **ENDLESS), kill)
    assert ask("Hi", max_tokens=1).choices[0].message.content


def test_ctrl_c_leaves_the_model_usable_and_the_server_ends_with_the_program():
    code = f"""
import signal
from tertulia.models import local
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
try:
    local.stream({request("Hi", max_tokens=3000, **ENDLESS)!r}, lambda chunk: print("writing", flush=True))
except KeyboardInterrupt:
    print(local.complete({request("Hi", max_tokens=1)!r})["choices"][0]["finish_reason"], flush=True)
    input()
"""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", code], text=True, start_new_session=True, **pipes) as program:
        assert program.stdout.readline() == "writing\n"
        (server,) = psutil.Process(program.pid).children()
        os.killpg(program.pid, signal.SIGINT)
        assert "length\n" in iter(program.stdout.readline, "")
        assert psutil.Process(program.pid).children() == [server]
        program.kill()
        assert program.stderr.read() == ""
    with suppress(psutil.NoSuchProcess), deadline.within(30):
        while server.status() != psutil.STATUS_ZOMBIE:
            deadline.check()
