"""How a replay differs from its recording, in lines that a person can read."""

import difflib
import json
from collections.abc import Iterator
from typing import Any

from tertulia.testing.tape import Step

_MOST_LINES, _WIDTH = 60, 160


def title(step: Step) -> str:
    what = {"model": "model call", "tool": "tool call", "code": "code run", "input": "question", "random": "draw"}
    return f"effect {step.key} ({step.agent or 'the program'}'s {what.get(step.kind, step.kind)})"


def lines_of(step: Step) -> list[str]:
    lines = [f"kind: {step.kind}", f"agent: {step.agent}", *outline(json.loads(step.request))]
    for message in map(json.loads, step.messages):
        speaker = " ".join(filter(None, [message.pop("role", None), message.pop("name", None)]))
        lines += outline({speaker: message.pop("content", None), **message})
    return lines


def outline(value: Any, label: str = "") -> Iterator[str]:
    """JSON as `path: value` lines. Text is split at its own line ends, so a diff points at the line that changed."""
    if value and isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from outline(item, f"{label}.{name}" if label else str(name))
        return
    for line in value.split("\n") if isinstance(value, str) else [json.dumps(value)]:
        shown = line if line.isprintable() and line == line.rstrip() else repr(line)
        yield from (f"{label}: {shown[at : at + _WIDTH]}" for at in range(0, len(shown) or 1, _WIDTH))


def diff(recorded: list[str], now: list[str]) -> str:
    lines = list(difflib.unified_diff(recorded, now, "recorded", "now", n=2, lineterm=""))
    more = [f"... and {len(lines) - _MOST_LINES} more lines"] if len(lines) > _MOST_LINES else []
    return "\n".join(lines[:_MOST_LINES] + more)


def gist(step: Step) -> list[str]:
    """The end of a request, which is what is new in it."""
    return lines_of(step)[2:][-6:]
