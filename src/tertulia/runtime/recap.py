"""Telling the agents, in words, what ran when their own messages do not show it."""

import json
from collections import Counter
from collections.abc import Iterable

from tertulia.agents.tool_replies import UNKNOWN, is_yes
from tertulia.messages import Json, calls_in, origin_of, text_of

_UNSURE = "was interrupted, and may or may not have taken effect. Check before trying it again."


def outcome_of(entry: Json) -> str | None:
    """The text that a tool or a code run gave. None if it did not finish."""
    result = entry.get("result")
    return str(result.get("content", result.get("output", result))) if isinstance(result, dict) else None


def not_shown(runs: Iterable[Json], messages: list[Json]) -> list[Json]:
    """Those of these tool and code entries whose outcome the messages do not hold."""
    answered, unanswered = Counter[object](), list[object]()
    for message in messages:
        origin, calls = origin_of(message), [_identity(call) for call in calls_in(message)]
        if origin.outcomes:
            answered.update(calls)
        elif origin.source == "tool":
            answered.update(unanswered)
        unanswered = [] if origin.outcomes or origin.source == "tool" else calls or unanswered
    outputs = [text_of(message) for message in messages if origin_of(message).source == "code"]
    left = []
    for entry in runs:
        outcome = outcome_of(entry)
        if entry["kind"] != "code":
            answered[call := _identity(entry.get("request", {}))] -= 1
            left += [entry] if answered[call] < 0 else []
        elif outcome is not None and (shown := next((text for text in outputs if outcome in text), None)):
            outputs.remove(shown)
        else:
            left.append(entry)
    return left


def _identity(call: Json) -> object:
    return call.get("name"), str(call.get("arguments", ""))


def of(entries: Iterable[Json]) -> str:
    """Nothing if there are no entries."""
    lines = [f"- {_line(entry)}" for entry in entries]
    return "\n".join(["[For the record, this has happened. Do not repeat what has run.]", *lines]) if lines else ""


def _line(entry: Json) -> str:
    request = entry.get("request", {})
    if entry["kind"] == "input":
        about, reply = request["about"], entry["result"]
        if not request.get("approval"):
            return f"The user was shown {about!r} and replied: {reply or '(go ahead)'}"
        if is_yes(reply):
            return f"The call {about} was approved. Unless it is listed here as run, make it again."
        return f"The call {about} was not allowed. The reply was: {reply}"
    what = "A tool"
    if "name" in request:
        what = f"The call {request['name']}({request['arguments']})"
    elif entry["kind"] == "code":
        what = f"The code {' '.join(repr(code) for _, code in request.get('blocks', ()))}"
    outcome = outcome_of(entry)
    # Quoted, so that no fence in a result is taken for code to run.
    return (
        f"{what} {_UNSURE}" if outcome is None else f"{what} ran, and gave: {json.dumps(outcome, ensure_ascii=False)}"
    )


def of_late(results: list[Json], messages: list[Json]) -> str:
    """Take in the results that came after their turn was stopped. Gives words for those that a model has read past."""
    last = messages[-1] if messages else {}
    calls, outcomes = calls_in(last), origin_of(last).outcomes or []
    unplaced = []
    for late in results:
        call = {"name": late["name"], "arguments": late["arguments"]}
        for index, (made, outcome) in enumerate(zip(calls, outcomes, strict=False)):
            if outcome in (UNKNOWN, late["result"]) and all(made.get(key) == call[key] for key in call):
                outcomes[index] = late["result"]
                break
        else:
            unplaced.append({"kind": "tool", "request": call, "result": {"content": late["result"]}})
    return of(unplaced)
