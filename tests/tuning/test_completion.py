"""`create`, `extract_text` and `test`."""

import json
import subprocess
import sys
import threading
from pathlib import Path

import openai
import pytest
from support import Raw, Refuse

from tertulia.errors import ConfigError
from tertulia.testing import Call
from tertulia.tuning import ChatCompletion, Completion

ITEMS = [{"word": word} for word in ("a", "bb", "cccccc")]


def echo(request):
    return request["messages"][-1]["content"]


def length(responses, word):
    return {"length": len(responses[0]), "right": responses[0] == word, "note": "text is not averaged"}


def test_a_prompt_is_filled_in_and_sent_as_one_user_message(server, call):
    config = server.model("m", "Paris", price=[1, 2])
    context = {"land": "France"}
    response = call(
        Completion.create, context, prompt="Capital of {land}?", allow_format_str_template=True, n=2, **config
    )
    assert server.requests == [{"model": "m", "n": 2, "messages": [{"role": "user", "content": "Capital of France?"}]}]
    assert Completion.extract_text(response) == ["Paris", "Paris"]
    assert response["choices"][0]["message"]["content"] == response.choices[0].message.content == "Paris"
    assert Completion.cost(response) == pytest.approx(0.12)
    assert json.loads(json.dumps(response))["usage"]["total_tokens"] == 110


def test_braces_stay_unless_formatting_is_allowed(server):
    config = server.model("m", then=echo)
    assert Completion.extract_text(Completion.create({"x": 1}, prompt="{x}", **config)) == ["{x}"]
    assert Completion.extract_text(Completion.create({"x": 1}, prompt=lambda c: f"<{c['x']}>", **config)) == ["<1>"]


def test_a_model_with_no_chat_gets_a_plain_prompt(server):
    config = server.model("gpt-3.5-turbo-instruct", Raw({"choices": [{"text": "there"}]}), "hello")
    assert Completion.extract_text(Completion.create(prompt="Hi", **config)) == ["there"]
    ChatCompletion.create(prompt="Hi", **config)
    assert server.paths == ["/v1/completions", "/v1/chat/completions"]


def test_an_unknown_price_is_said_to_be_unknown(server):
    assert Completion.create(prompt="Hi", **server.model("m", "ok"))["cost_unknown"]


def test_calls_are_extracted_as_messages(server):
    response = Completion.create(prompt="Hi", functions=[{"name": "f"}], **server.model("m", Call("f", x=1)))
    assert Completion.extract_text(response) == [""]
    assert Completion.extract_text_or_function_call(response)[0]["function_call"]["name"] == "f"


def test_a_list_moves_on_until_the_filter_passes_and_pays_for_rejected_answers(server, call):
    entries = [
        server.model("down", Refuse(401), price=1),
        server.model("cheap", "no", price=1),
        server.model("dear", "yes", price=10, prompt="Think hard."),
    ]

    def is_wanted(context, response):
        return response["choices"][0]["message"]["content"] == context["want"]

    response = call(Completion.create, {"want": "yes"}, config_list=entries, filter_func=is_wanted, prompt="Well?")
    assert (response["config_id"], response["pass_filter"], response["cost"]) == (2, True, pytest.approx(1.21))
    assert (server.prompt("cheap"), server.prompt("dear")) == ("Well?", "Think hard.")


def test_rate_limits_are_waited_out_and_giving_up_can_be_quiet(server, call):
    config = server.model("m", Refuse(429), Refuse(429), "ok", then=Refuse(429), max_retries=0, prompt="Hi")
    assert Completion.extract_text(call(Completion.create, retry_wait_time=0.01, **config)) == ["ok"]
    assert call(Completion.create, max_retry_period=0, raise_on_ratelimit_or_timeout=False, **config) == -1
    with pytest.raises(openai.RateLimitError):
        call(Completion.create, max_retry_period=0, **config)


@pytest.mark.parametrize(
    ("settings", "calls"),
    [({}, 2), ({"use_cache": True}, 1), ({"cache_seed": 7}, 1), ({"cache_seed": 7, "use_cache": False}, 2)],
)
def test_the_cache_is_off_unless_asked_for(server, settings, calls):
    config = server.model("m", then="ok")
    for _ in range(2):
        Completion.create(prompt="Hi", **config, **settings)
    assert len(server.requests) == calls
    assert Path(".cache").exists() == (calls == 1)


def test_set_cache_and_clear_cache(server):
    config = server.model("m", "first", "second", prompt="Hi")
    Completion.set_cache("my seed", "store")
    Path("store/other").mkdir(parents=True)
    Path("store/other/precious").touch()
    assert [ChatCompletion.extract_text(ChatCompletion.create(**config)) for _ in range(2)] == [["first"]] * 2
    Completion.clear_cache(cache_path_root="store")
    assert Completion.extract_text(Completion.create(**config)) == ["second"]
    assert Path("store/other/precious").exists()


def test_start_logging_says_what_to_use():
    with pytest.raises(ConfigError, match=r"runtime_logging\.start"):
        ChatCompletion.start_logging()


def test_metrics_are_aggregated(server, call):
    config = server.model("m", then=echo, price=1, prompt="{word}")
    assert call(Completion.test, ITEMS, length, **config) == pytest.approx(
        {"length": 3, "right": 1, "cost": 0.33, "inference_cost": 0.11}
    )
    for method, expected in (("median", 2), (max, 6), ({"length": min}, 1)):
        assert call(Completion.test, ITEMS, length, agg_method=method, **config)["length"] == expected
    _, each, responses = call(Completion.test, ITEMS, length, return_responses_and_per_instance_result=True, **config)
    assert ([item["length"] for item in each], responses) == ([1, 2, 6], [["a"], ["bb"], ["cccccc"]])


def test_items_are_asked_and_scored_at_once(server, call):
    asked, scored = threading.Barrier(3, timeout=20), threading.Barrier(3, timeout=20)
    config = server.model("m", then=lambda request: str(asked.wait()), prompt="{word}")
    assert call(Completion.test, ITEMS, lambda responses, word: {"place": scored.wait()}, **config)["place"] == 1


def test_a_concurrency_of_one_stays_on_the_callers_thread(server):
    def where(responses, word):
        return {"here": threading.current_thread() is caller}

    caller = threading.current_thread()
    assert Completion.test(ITEMS, where, concurrency=1, prompt="{word}", **server.model("m", then="ok"))["here"] == 1


def test_a_failing_evaluator_stops_the_rest(server, call):
    with pytest.raises(ZeroDivisionError):
        call(Completion.test, ITEMS * 30, lambda *_, **__: 1 / 0, prompt="{word}", **server.model("m", then="ok"))
    assert len(server.requests) < 30


def test_classic_paths_load_nothing_heavy_and_flaml_does_not_shadow_them():
    program = """
import sys, autogen
assert not [name for name in sys.modules if name.startswith("tertulia.tuning.")]
from autogen.code_utils import eval_function_completions
from autogen.math_utils import eval_math_responses
assert autogen.oai.ChatCompletion is autogen.ChatCompletion and autogen.Completion.create
assert not {"flaml", "openai", "numpy", "matplotlib"} & sys.modules.keys()
sys.modules["flaml"] = None
try:
    autogen.Completion.tune([{"prompt": "Hi"}], "score", "max", dict, model="m")
except ImportError as error:
    print(error)
del sys.modules["flaml"]
import flaml.tune, autogen.oai.completion
assert sys.modules["autogen"] is autogen and autogen.oai.completion.Completion is autogen.Completion
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert '".[tune]"' in done.stdout
