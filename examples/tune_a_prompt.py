"""Search for the prompt and the settings that get sums right, within a budget. Run it again and it resumes."""

import random

from flaml import tune

from tertulia.tuning import ChatCompletion, eval_math_responses

pairs = random.Random(0).sample([(a, b) for a in range(2, 20) for b in range(2, 20)], 24)
items = [{"problem": f"{a} + {b}", "solution": a + b} for a, b in pairs]

config, analysis = ChatCompletion.tune(
    data=items[:16],
    metric="success_vote",  # whether the commonest of the n answers is right
    mode="max",
    eval_func=eval_math_responses,
    price=[0.001, 0.004],  # nominal, so that the budgets work on any model; leave it out to use list prices
    inference_budget=0.0003,  # dollars for one item
    optimization_budget=0.02,  # dollars for the whole search
    num_samples=8,
    prompt=["What is {problem}?", "{problem} =", "Work out {problem}. Reply with the number alone."],
    max_tokens=tune.lograndint(8, 64),
    n=tune.randint(1, 4),
)
analysis.plot("tuning.png")
print("Settings:", config)
held_out = ChatCompletion.test(items[16:], eval_math_responses, **config)
print(f"Right on {held_out['success_vote']:.0%} of the items that the search never saw. The plot is tuning.png.")
