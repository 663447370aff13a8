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
    opening, rest = _opening(deltas, labels)
    label = next(filter(opening.startswith, labels), "")
    if text := opening.removeprefix(label).lstrip():
        yield {"content": text}
    yield from rest


def with_call_parsed(deltas: Iterator[Json]) -> Iterator[Json]:
    """Turn a call that was written under our grammar into `tool_calls`. Other replies pass as they come."""
    opening, rest = _opening(deltas, [OPEN])
    if not opening.startswith(OPEN[0]):  # The grammar lets only a call open so.
        yield from chain([{"content": opening}] if opening else [], rest)
        return
    text = opening + "".join(delta.get("content") or "" for delta in rest)
    try:
        call = json.loads(text.removeprefix(OPEN))
    except ValueError:  # cut short by max_tokens
        return
    function = {"name": call["name"], "arguments": json.dumps(call["arguments"], ensure_ascii=False)}
    yield {
        "tool_calls": [{"index": 0, "id": f"call_{uuid.uuid4().hex[:24]}", "type": "function", "function": function}]
    }


def with_function_call(deltas: Iterator[Json]) -> Iterator[Json]:
    """Give a call in the old style, for a request that offered `functions`."""
    for delta in deltas:
        yield {"function_call": delta["tool_calls"][0]["function"]} if delta.get("tool_calls") else delta


def _opening(deltas: Iterator[Json], markers: list[str]) -> tuple[str, Iterator[Json]]:
    """Read text until it shows whether the reply opens with one of `markers`. Return it and the other deltas."""
    text = ""
    passed = []
    for delta in deltas:
        if not delta.get("content"):
            passed.append(delta)
            continue
        text = (text + delta["content"]).lstrip()
        passed += [others] if (others := {key: delta[key] for key in delta.keys() - {"content"}}) else []
        if text and not any(marker.startswith(text.rstrip()) for marker in markers):
            break
    return text, chain(passed, deltas)
