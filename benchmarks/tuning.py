"""Tuning on the embedded model: `python benchmarks/tuning.py`. It needs the extras `local` and `tune`.

The items are sums, generated here. Answers are cached under .cache/, so a run that is stopped goes on where it was.
"""

import itertools
import math
import random

from flaml import tune

from tertulia import events
from tertulia.tuning import ChatCompletion, eval_math_responses

MODEL = {"api_type": "local", "model": "HuggingFaceTB/SmolLM2-135M-Instruct", "price": [0.001, 0.004]}  # nominal
SHARED = {"config_list": [MODEL], "cache_seed": "tuning-benchmark", "concurrency": 2}
METRIC, INFERENCE_BUDGET, TRIALS = "success_vote", 0.0002, 16

pairs = list(itertools.product(range(1, 16), repeat=2))
random.Random(0).shuffle(pairs)
ITEMS = [{"a": a, "b": b, "solution": a + b} for a, b in pairs]
TUNING, HELD_OUT = ITEMS[:32], ITEMS[32:92]


def turns(*texts: str) -> list[dict[str, str]]:
    return [{"role": role, "content": text} for role, text in zip(itertools.cycle(["user", "assistant"]), texts)]


# The plain question and the model's own sampling settings, with as long an answer as the budget always pays for.
DEFAULT = {"messages": turns("What is {a} + {b}?"), "max_tokens": 40}
SPACE = {
    "messages": [
        DEFAULT["messages"],
        turns("{a} + {b} ="),
        turns("What is 20 + 3?", "20 + 3 = 23", "What is {a} + {b}?"),
        turns("20 + 3", "23", "{a} + {b}"),
    ],
    "max_tokens": tune.lograndint(4, 41),
    "n": tune.lograndint(1, 5),
    "stop": [None, "\n"],
}


def search(items, **settings):
    return ChatCompletion.tune(
        items, METRIC, "max", eval_math_responses, inference_budget=INFERENCE_BUDGET, **SHARED | SPACE | settings
    )


def score(items, config):
    """The mean metrics, the metric on each item, and the tokens used, cached or not."""
    calls = []
    with events.subscribe(lambda event: isinstance(event, events.ModelCalled) and calls.append(event.usage)):
        result, each, _ = ChatCompletion.test(
            items, eval_math_responses, return_responses_and_per_instance_result=True, **SHARED | config
        )
    return result, [item[METRIC] for item in each], sum(call.prompt_tokens + call.completion_tokens for call in calls)


def against_the_default(config) -> bool:
    print(f"\n1. On {len(HELD_OUT)} held-out items, with ${INFERENCE_BUDGET} for each\n   tuned config: {config}")
    (default, before, _), (tuned, after, _) = score(HELD_OUT, DEFAULT), score(HELD_OUT, config)
    for name, result in (("default", default), ("tuned", tuned)):
        print(f"   {name:8}{result[METRIC]:.0%} right, ${result['inference_cost']:.6f} an item")
    gained, lost = (sum(b - a == sign for a, b in zip(before, after, strict=True)) for sign in (1, -1))
    chance = sum(math.comb(gained + lost, k) for k in range(gained, gained + lost + 1)) / 2 ** (gained + lost)
    print(f"   {gained} items gained and {lost} lost: one-sided sign test, p = {chance:.2g}")
    return gained > lost and max(default["inference_cost"], tuned["inference_cost"]) <= INFERENCE_BUDGET


def overshoot() -> bool:
    budget, in_flight, costs = 0.003, 4, []
    with events.subscribe(lambda event: isinstance(event, events.ModelCalled) and costs.append(event.usage.cost)):
        quietly = {"use_cache": False, "logging_level": 40}
        search(TUNING[:12], optimization_budget=budget, num_samples=-1, concurrency=in_flight, **quietly)
    late = sum(total > budget for total in itertools.accumulate(costs))
    print(f"\n3. A search with no cache, ${budget} in all and {in_flight} calls at once")
    print(f"   spent ${sum(costs):.6f} on {len(costs)} calls, of which {late} ended past the budget")
    return late <= in_flight


def against_no_pruning(analysis) -> bool:
    full = [score(TUNING, trial.config) for trial in analysis.trials]
    pruned, unpruned = sum(trial.tokens for trial in analysis.trials), sum(tokens for *_, tokens in full)
    best = max(result[METRIC] for result, *_ in full if result["inference_cost"] <= INFERENCE_BUDGET)
    print(f"\n2. The same {len(full)} trials on {len(TUNING)} items")
    print(f"   pruned    {pruned:7,} tokens ({pruned / unpruned:.0%}), winner {analysis.best_result[METRIC]:.1%} right")
    print(f"   unpruned  {unpruned:7,} tokens, winner {best:.1%} right")
    return 2 * pruned <= unpruned and analysis.best_result[METRIC] >= best


if __name__ == "__main__":
    config, analysis = search(TUNING, num_samples=TRIALS)
    analysis.plot(".cache/tuning.png")
    met = [against_the_default(config), against_no_pruning(analysis), overshoot()]
    print("\n" + ", ".join(f"{number}: {'met' if is_met else 'NOT MET'}" for number, is_met in enumerate(met, 1)))
    raise SystemExit(not all(met))
