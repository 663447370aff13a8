"""The text that a model writes, turned into OpenAI deltas as it arrives."""

import json
import uuid
from collections.abc import Iterator
from itertools import chain
from typing import Any

from tertulia.models.local.prompt import Job
from tertulia.models.local.traits import OPEN
from tertulia.models.local.turns import LABEL


def deltas(pieces: Iterator[str], job: Job) -> Iterator[dict[str, Any]]:
    """Yield the role, then the words, then all calls in one delta."""
    held = _opening(pieces, job.speakers)
    yield {"role": "assistant", "content": ""}
    # JSON may quote the tag, so there only the opening can start a call.
    watch = job.calls_as is not None and not (job.is_json and not held.startswith("<"))
    for piece in chain([""], pieces):
        held += piece
        if watch and OPEN in held:
            words, _, rest = held.partition(OPEN)
            if words.strip():
                yield {"content": words.rstrip()}
            yield from _calls(rest + "".join(pieces), job)
            return
        # Keep back what may turn out to be the start of the tag.
        cut = held.rfind("<")
        if not (watch and cut >= 0 and OPEN.startswith(held[cut:])):
            cut = len(held)
        if cut:
            yield {"content": held[:cut]}
        held = held[cut:]
    if held:
        yield {"content": held}


def _opening(pieces: Iterator[str], speakers: list[str]) -> str:
    """Read past any thinking and any speaker's label, and return the first text of the reply itself."""
    labels = [label for name in speakers for label in (LABEL.format(name=name), f"{name}:")]
    text = ""
    for piece in pieces:
        text = (text + piece).lstrip()
        if text.startswith("<think>"):
            if "</think>" not in text:
                continue
            text = text.partition("</think>")[2].lstrip()
        text = text.removeprefix(next(filter(text.startswith, labels), "")).lstrip()
        if not any(marker.startswith(text) for marker in ("<think>", *labels)):
            break
    return "" if text.startswith("<think>") else text


def _calls(text: str, job: Job) -> Iterator[dict[str, Any]]:
    functions = []
    while text:
        try:
            call, end = json.JSONDecoder().raw_decode(text := text.lstrip())
            functions.append({"name": call["name"], "arguments": json.dumps(call["arguments"], ensure_ascii=False)})
        except (ValueError, KeyError, TypeError):  # Cut short by max_tokens.
            break
        text = text[end:].partition(OPEN)[2]
    if functions and job.calls_as == "function_call":
        yield {"function_call": functions[0]}
    elif functions:
        yield {
            "tool_calls": [
                {"index": index, "id": f"call_{uuid.uuid4().hex[:24]}", "type": "function", "function": function}
                for index, function in enumerate(functions)
            ]
        }
