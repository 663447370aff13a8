"""Recognising a request that is too long, and shortening it."""

import math
import re
from collections.abc import Sequence

from tertulia.errors import ContextOverflow
from tertulia.messages import Json, first_turn_end, origin_of, spelled_out, text_of, turn_starts

_SIGN = re.compile(
    r"context.?(length|window|size|limit)|(prompt|input|request) (is )?too (long|large)|too many (input )?tokens"
    r"|exceeds the maximum number of tokens|reduce the length|maximum (prompt|model) length|tokens. must be <=",
    re.IGNORECASE,
)


def share_that_fits(error: Exception) -> float | None:
    """For an overflow, about how much of the request would have fitted. None for any other error."""
    if isinstance(error, ContextOverflow):
        limit, needed = error.limit or 0, error.needed or 0
    elif getattr(error, "status_code", 400) in (400, 413, 422, 500) and _SIGN.search(str(error)):
        limit, needed = _sizes_in(str(error))
    else:
        return None
    return 0.9 * limit / needed if 0 < limit < needed else 0.7


def _sizes_in(refusal: str) -> tuple[int, int]:
    """The window and the request, in tokens. Servers word it in many ways, but the request is the largest number."""
    text = re.sub(r"(?i)code\W+\d+|(?<=\d),(?=\d{3})", "", refusal)
    *_, second, largest = [0, 0, *sorted({int(n) for n in re.findall(r"(?<![\w.-])\d{3,8}(?![\w-])", text)})]
    named = re.search(r"(?i)(?:maximum|limit|n_ctx|must be <=)\D{1,40}(\d{3,8})\b", text)
    return int(named[1]) if named else second, largest


def size(messages: list[Json]) -> int:
    """In characters, with a little for each message's frame."""
    return sum(len(spelled_out(message)) + 24 for message in messages)


def trimmed(messages: list[Json], room: float, history: Sequence[Json]) -> list[Json]:
    """The system message, the first turn, the task, the last turn and as many before that as there is room for."""
    kept = _both_ends(messages, room)
    # After introductions or earlier turns, the task is not the first message but the latest opening one.
    opening = next((text_of(m) for m in reversed(history) if origin_of(m).source == "opening"), "")
    task = next((m for m in reversed(messages) if m["role"] == "user" and text_of(m) == opening), None)
    if task is None or any(message is task for message in kept):
        return kept
    wanted = {id(message) for message in (task, *_both_ends(messages, room - size([task])))}
    return [message for message in messages if id(message) in wanted]


def _both_ends(messages: list[Json], room: float) -> list[Json]:
    first = next((i for i, message in enumerate(messages) if message["role"] not in ("system", "developer")), 0)
    cut = first + first_turn_end(messages[first:])
    head, rest = messages[:cut], messages[cut:]
    room -= size(head)
    excess = size(rest) - room
    if excess <= 0:
        return messages
    # Turns go a quarter of the room at a time, so that the next few requests begin alike and a provider's cache holds.
    step = max(room / 4, 1)
    to_drop, end = math.ceil(excess / step) * step, 0
    for start in sorted(turn_starts(rest)):
        to_drop -= size(rest[end:start])
        end = start
        if to_drop <= 0:
            break
    return head + rest[end:]
