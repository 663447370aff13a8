"""Recognising a request that is too long, and shortening it."""

import re

from tertulia.errors import ContextOverflow
from tertulia.messages import Json, spelled_out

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


def trimmed(messages: list[Json], room: float) -> list[Json]:
    """The system message, the task, the last turn and as many turns before it as there is room for."""
    task = next((i for i, message in enumerate(messages) if message["role"] not in ("system", "developer")), 0)
    head = task + 1
    while head < len(messages) and _is_result(messages[head]):
        head += 1
    room -= size(messages[:head])
    start = len(messages)
    for index in range(len(messages) - 1, head - 1, -1):
        room -= size([messages[index]])
        if room < 0 and start < len(messages):
            break
        if not _is_result(messages[index]):  # a result stays with its call
            start = index
    return messages[:head] + messages[start:]


def _is_result(message: Json) -> bool:
    return message["role"] in ("tool", "function")
