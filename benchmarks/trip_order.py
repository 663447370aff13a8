"""Does examples/trip_plan.py keep its order on the embedded model at temperature 1?  trip_order.py [RUNS]

The traveller's lines are scripted: one correction, then `exit`. Everything else is the model.
"""

import runpy
import sys
from collections import Counter
from pathlib import Path

from tertulia import events, model_config

FIRST_PASS = ["traveller", "weather", "activities", "itinerary", "insurance", "traveller", "itinerary"]
planners = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "trip_plan.py"))["planners"]
config = model_config("local:HuggingFaceTB/SmolLM2-135M-Instruct") | {"temperature": 1, "max_tokens": 40}


def one_run():
    traveller, manager = planners(config)
    lines, heard = iter(["Good, but add a museum on the second day.", "exit"]), []
    traveller.get_human_input = lambda prompt: next(lines)
    with events.subscribe(heard.append):
        result = traveller.initiate_chat(manager, message="Plan two days in Lisbon in November.", silent=True)
    order = [message["name"] for message in manager.groupchat.messages]
    choices = [f"{e.speaker} ({e.reason})" for e in heard if isinstance(e, events.SpeakerChosen) and e.reason != "rule"]
    return order in (FIRST_PASS, [*FIRST_PASS, "insurance"]) and result.stop_reason == "exit", choices


runs = [one_run() for _ in range(int(sys.argv[1]) if sys.argv[1:] else 20)]
print(f"Order kept in {sum(kept for kept, _ in runs)} of {len(runs)} runs.")
print(f"Choices left to the model: {dict(Counter(choice for _, choices in runs for choice in choices))}")
