"""What `tertulia eval` calls to measure classic AutoGen: each case goes to classic_server.py."""

import json
import os
from xmlrpc.client import ServerProxy

from tertulia import events
from tertulia.usage import Usage


def with_code(task, case):
    return _run("with_code", case)


def with_tools(task, case):
    return _run("with_tools", case)


def next_speaker(task, case):
    return _run("next_speaker", case)


def _run(program, case):
    """Classic's calls and messages are passed on as events, so that the report counts and shows them."""
    with ServerProxy(os.environ["QUALITY_CLASSIC"]) as server:
        outcome = json.loads(server.run(program, json.dumps(case)))
    for prompt_tokens, completion_tokens in outcome["usages"]:
        usage = Usage("model", prompt_tokens, completion_tokens, usd=0.0)
        events.emit(events.ModelCalled("classic", "reply", {}, {}, usage, 0.0))
    for index, message in enumerate(outcome["history"]):
        sender, recipient = ("assistant", "user") if index % 2 else ("user", "assistant")
        events.emit(events.MessageSent(sender, recipient, message, "program"))
    return outcome["answer"]
