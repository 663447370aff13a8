"""What llama.cpp streams for one reply, put into the form that the request asked for."""

import json
import uuid
from collections.abc import Iterator
from itertools import chain

from tertulia.messages import Json
from tertulia.models.local.grammar import OPEN


def without_label(deltas: Iterator[Json], speakers: list[str]) -> Iterator[Json]:
    """Drop a `Name:` with which the model, imitating the others' messages, opens its own."""
    labels = [f"{name}:" for name in speakers]
    opening = ""
    for delta in deltas:
        yield from _all_but_text(delta)
        opening = (opening + delta.get("content", "")).lstrip()
        if not any(label.startswith(opening.rstrip()) for label in labels):
            break
    label = next(filter(opening.startswith, labels), "")
    yield from _text(opening.removeprefix(label).lstrip())
    yield from deltas


def with_call_parsed(deltas: Iterator[Json], *, is_json: bool) -> Iterator[Json]:
    """Turn a call that was written under our grammar into `tool_calls`. A reply that `is_json` may quote the tag."""
    held = ""
    for delta in deltas:
        yield from _all_but_text(delta)
        held += delta.get("content", "")
        if is_json and held and not held.startswith("<"):
            yield from chain(_text(held), deltas)
            return
        words, tag, call = held.partition(OPEN)
        if tag:
            yield from _text(words.rstrip())
            yield from _call(call + "".join(delta.get("content", "") for delta in deltas))
            return
        # Hold back what may turn out to be the start of the tag.
        words, bracket, rest = held.rpartition("<")
        cut = len(words) if bracket and OPEN.startswith(bracket + rest) else len(held)
        yield from _text(held[:cut])
        held = held[cut:]
    yield from _text("" if is_json else held)


def _call(text: str) -> Iterator[Json]:
    try:
        call = json.loads(text)
    except ValueError:  # cut short by max_tokens
        return
    function = {"name": call["name"], "arguments": json.dumps(call["arguments"], ensure_ascii=False)}
    call_id = f"call_{uuid.uuid4().hex[:24]}"
    yield {"tool_calls": [{"index": 0, "id": call_id, "type": "function", "function": function}]}


def with_function_call(deltas: Iterator[Json]) -> Iterator[Json]:
    """Give a call in the old style, for a request that offered `functions`."""
    for delta in deltas:
        yield {"function_call": delta["tool_calls"][0]["function"]} if delta.get("tool_calls") else delta


def _text(text: str) -> list[Json]:
    return [{"content": text}] if text else []


def _all_but_text(delta: Json) -> list[Json]:
    others = {key: value for key, value in delta.items() if key != "content"}
    return [others] if others else []
