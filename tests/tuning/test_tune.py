"""The search, with the real FLAML, against a server that answers sums well only when it is asked well."""

import copy
import itertools
import json
import logging
import pickle
import random
import statistics
from pathlib import Path

import openai
import pytest
from flaml import tune
from support import Raw, Refuse

from tertulia.errors import ConfigError
from tertulia.tuning import ChatCompletion, eval_math_responses
from tertulia.tuning.trials import at_least

DATA = [{"number": number, "solution": number} for number in range(16)]
PINNED = {"n": 1, "max_tokens": 10, "temperature": 0}
PROMPTS = ["good {number}", "poor {number}"]


def answer(request):
    """100 prompt tokens, and max_tokens for each answer. A "fair" prompt needs a vote of three."""
    manner, number = request["messages"][-1]["content"].split()
    n = request.get("n", 1)
    texts = [number if manner == "good" or (manner == "fair" and index) else "-1" for index in range(n)]
    usage = {"prompt_tokens": 100, "completion_tokens": n * request.get("max_tokens", 10)}
    return Raw({"choices": [{"message": {"content": text}} for text in texts], "usage": usage})


@pytest.fixture
def settings(server):
    task = {"data": DATA, "metric": "success_vote", "mode": "max", "eval_func": eval_math_responses}
    return task | {"config_list": [server.model("m", then=answer, price=1)], "prompt": PROMPTS[0], "num_samples": 6}


def statuses(analysis):
    return [(trial.status, trial.items) for trial in analysis.trials]


def test_the_best_prompt_wins_and_a_poor_one_is_dropped_early(server, settings, call, capsys):
    config, analysis = call(ChatCompletion.tune, **settings | PINNED | {"prompt": PROMPTS})
    assert config == PINNED | {"model": "m", "prompt": "good {number}", "allow_format_str_template": True}
    assert statuses(analysis) == [("finished", 16), ("outscored", 4)]
    assert len(server.requests) == 20
    assert analysis.best_result["success_vote"] == 1
    assert (analysis.best_result["inference_cost"], analysis.total_cost) == pytest.approx((0.11, 2.2))
    assert "items: 4 8 16 of 16: best so far, success_vote 1, $0.11 an item" in capsys.readouterr().out


def test_pruning_can_be_turned_off_and_progress_silenced(settings, capsys):
    _, analysis = ChatCompletion.tune(
        **settings | PINNED | {"prompt": PROMPTS}, prune=False, logging_level=logging.ERROR
    )
    assert statuses(analysis) == [("finished", 16)] * 2
    assert capsys.readouterr() == ("", "")


def test_the_least_wins_in_min_mode_and_the_cheaper_wins_a_tie(settings):
    space = {"prompt": PROMPTS, "max_tokens": tune.choice([10, 20]), "mode": "min", "num_samples": -1}
    config, analysis = ChatCompletion.tune(**settings | PINNED | space)
    assert (config["prompt"], config["max_tokens"], len(analysis.trials)) == ("poor {number}", 10, 4)


def test_a_dearer_trial_with_the_same_scores_stops_halfway(settings):
    _, analysis = ChatCompletion.tune(**settings | PINNED | {"n": tune.choice([1, 2])})
    assert statuses(analysis) == [("finished", 16), ("outscored", 8)]


def test_a_trial_that_is_only_slightly_behind_does_not_earn_the_later_rounds(settings):
    def slip_once(responses, solution, **item):
        seen.append(solution)
        return {"right": len(seen) != len(DATA) + 5}  # the second trial's fifth item

    seen = []
    space = {"prompt": PROMPTS, "metric": "right", "eval_func": slip_once, "concurrency": 1}
    _, analysis = ChatCompletion.tune(**settings | PINNED | space)
    assert statuses(analysis) == [("finished", 16), ("outscored", 8)]


def test_the_default_space_is_searched_within_the_inference_budget(server, settings):
    config, analysis = ChatCompletion.tune(
        **settings | {"prompt": "fair {number}", "num_samples": 12}, inference_budget=2
    )
    tried = [trial.config for trial in analysis.trials]
    assert all(("temperature" in config) != ("top_p" in config) for config in tried)
    assert all(1 <= config["n"] <= 100 and 50 <= config["max_tokens"] <= 1000 for config in tried)
    assert {"temperature", "top_p"} <= set().union(*tried)
    # What the budget leaves after one answer goes on more of them, straight away.
    assert tried[1] == tried[0] | {"n": int(1800 / tried[0]["max_tokens"])}
    assert config["n"] >= 3 and analysis.best_result["inference_cost"] <= 2
    assert analysis.best_result["success_vote"] == 1
    json.dumps(config)


def test_many_answers_are_priced_from_one_before_they_are_bought(server, settings):
    _, analysis = ChatCompletion.tune(**settings | PINNED | {"n": tune.choice([1, 90])}, inference_budget=0.5)
    assert statuses(analysis) == [("finished", 16), ("too costly", 0)]
    assert analysis.trials[1].result["inference_cost"] == pytest.approx(1)
    assert {request["n"] for request in server.requests} == {1}


def test_the_tuned_config_works_alone_or_beside_the_list_and_holds_no_key(server, settings):
    entries = [server.model("weak", then="no", price=1), server.model("m", price=1, temperature=2)]
    config, analysis = ChatCompletion.tune(**settings | PINNED | {"config_list": entries}, log_file_name="logs/run")
    for extra in ({}, {"config_list": entries}):
        response = ChatCompletion.create(context={"number": 99}, **extra, **copy.deepcopy(config))
        assert (ChatCompletion.extract_text(response), server.requests[-1]["temperature"]) == (["99"], 0)
    saved = ChatCompletion.create(context={"number": 9}, config_list=entries, **json.loads(json.dumps(config)))
    assert (server.requests[-1]["model"], saved["config_id"]) == ("m", 1)
    assert ChatCompletion.test(DATA[:2], **config)["success"] == 1  # with the evaluator of the search
    assert ChatCompletion.tune(DATA, "success", "max", eval_math_responses, **config)[0] == config
    log = Path("logs/run").read_text()
    assert [json.loads(line)["config"] for line in log.splitlines()] == [{"model": "weak"}, {"model": "m"}]
    assert "canary" not in f"{config} {json.dumps(config)} {pickle.dumps(config)} {analysis.trials} {log}"


def test_messages_and_stops_are_alternatives_only_when_nested(server, settings):
    del settings["prompt"]
    good, poor = ([{"role": "user", "content": prompt}] for prompt in PROMPTS)
    config, analysis = ChatCompletion.tune(**settings | PINNED, messages=good, stop=["x", "y"])
    assert (config["messages"], config["stop"], len(analysis.trials)) == (good, ["x", "y"], 1)
    config, analysis = ChatCompletion.tune(**settings | PINNED, messages=[poor, good], stop=[["x", "y"], None])
    assert config["messages"] == good
    assert {str(trial.config.get("stop")) for trial in analysis.trials} == {"['x', 'y']", "None"}


@pytest.mark.parametrize("concurrency", [1, 4])
def test_the_total_budget_is_overshot_only_by_calls_in_flight(server, settings, call, concurrency):
    endless = settings | PINNED | {"temperature": tune.uniform(0, 1), "num_samples": -1}
    _, analysis = call(ChatCompletion.tune, **endless, optimization_budget=2.8, concurrency=concurrency)
    assert 26 <= len(server.requests) <= 25 + concurrency  # the 26th call crosses the line
    assert analysis.total_cost == pytest.approx(0.11 * len(server.requests))
    assert statuses(analysis) == [("finished", 16), ("out of budget", 8)]


def test_an_evaluators_own_calls_count_towards_the_total_but_not_the_item(server, settings):
    def judged(responses, **item):
        ChatCompletion.create(prompt=responses[0], **server.model("judge", then="fine", price=10))
        return {"success_vote": 1}

    _, analysis = ChatCompletion.tune(**settings | PINNED | {"eval_func": judged, "data": DATA[:2]})
    assert (analysis.best_result["inference_cost"], analysis.total_cost) == pytest.approx((0.11, 2.42))


def test_a_search_that_broke_off_resumes_and_pays_for_nothing_twice(server, settings):
    settings |= {"prompt": ["fair {number}", "poor {number}"], "inference_budget": 2, "data": DATA[:8]}
    _, whole = ChatCompletion.tune(**settings, cache_seed="apart")
    needed, calls = len(server.requests), itertools.count()
    server.requests.clear()
    server.afterwards["m"] = lambda request: Refuse(401) if next(calls) == 20 else answer(request)
    with pytest.raises(openai.AuthenticationError):
        ChatCompletion.tune(**settings)
    _, resumed = ChatCompletion.tune(**settings)
    assert len(server.requests) == needed + 1
    assert [trial.config for trial in resumed.trials] == [trial.config for trial in whole.trials]
    assert resumed.actual_cost < resumed.total_cost == pytest.approx(whole.total_cost)
    _, longer = ChatCompletion.tune(**settings | {"num_samples": 8})
    assert statuses(longer)[:6] == statuses(whole)
    assert longer.total_cost - longer.actual_cost >= whole.total_cost - 1e-9


def test_settings_that_the_server_refuses_cost_one_trial(server, settings):
    server.rules.append(lambda request: request["max_tokens"] > 10 and "max_tokens is too large")
    config, analysis = ChatCompletion.tune(**settings | PINNED | {"max_tokens": tune.choice([10, 20])})
    assert (config["max_tokens"], sorted(statuses(analysis))) == (10, [("finished", 16), ("refused", 0)])
    with pytest.raises(ConfigError, match=r"out of 10.*max_tokens is too large"):
        ChatCompletion.tune(**settings | {"num_samples": -1, "concurrency": 1}, optimization_budget=1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"inference_budget": 0.01}, r"cheapest cost \$0.11 an item"),
        ({"optimization_budget": 0.3}, "optimization_budget ended"),
        ({"metric": "typo"}, "number for the metric 'typo'"),
    ],
)
def test_a_search_with_no_winner_says_why(settings, change, message):
    with pytest.raises(ConfigError, match=message):
        ChatCompletion.tune(**settings | PINNED | change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"mode": "most"}, '"min" or "max"'),
        ({"data": []}, "list of dicts"),
        ({"num_samples": 0}, "num_samples"),
        ({"num_samples": -1}, "never end"),
        ({"inference_budget": 0}, "above 0"),
        ({"prompt": ["good {number}", "{nmuber}"]}, "nmuber"),
        ({"prompt": []}, "no alternatives"),
        ({"model": ["m", "other"]}, "no entry for other"),
        ({"config_list": [{"model": "mystery"}], "optimization_budget": 1}, "none is known for mystery"),
        ({"config_list": [{"model": "free", "price": 0}], "optimization_budget": 1, "num_samples": -1}, "never end"),
    ],
)
def test_what_cannot_work_is_refused_before_any_call(server, settings, change, message):
    with pytest.raises(ConfigError, match=message):
        ChatCompletion.tune(**settings | change, base_url=server.url)
    assert not server.requests


def test_the_plot_shows_each_scored_trial_in_tokens_when_no_price_is_known(server, settings):
    _, analysis = ChatCompletion.tune(**settings | PINNED | {"prompt": PROMPTS, "config_list": [server.model("m")]})
    [axes] = analysis.plot("plot.png").axes
    marks = {dots.get_label(): dots.get_offsets().tolist() for dots in axes.collections}
    assert marks == {"finished": [[110, 1]], "pruned: outscored": [[110, 0]], "best: trial 1": [[110, 1]]}
    assert axes.get_xlabel() == "tokens for one item"
    assert Path("plot.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("size", [4, 8, 16])
def test_the_bound_for_pruning_is_seldom_wrong(size):
    chance = random.Random(0)
    population = [chance.choice([-1, 0, 0, 1]) for _ in range(40)]
    bounds = [at_least(chance.sample(population, size), 40) for _ in range(500)]
    assert 0 < statistics.fmean(bound > statistics.fmean(population) for bound in bounds) < 0.1
