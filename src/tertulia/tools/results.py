"""What a function returned, as the text that a model reads: whole, or cut at a stated limit and marked so."""

import json
import math
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

MAX_RESULT = 400_000  # characters: about 100,000 tokens


def bounded(text: str, limit: int = MAX_RESULT) -> str:
    if len(text) <= limit:
        return text
    return f"{text[:limit]}\n[The result was cut here, after {limit:,} characters. Ask for less at a time.]"


_encode = json.JSONEncoder(ensure_ascii=False).encode


def as_json_text(value: Any) -> str:
    """Text as it is, a table as CSV, an object that JSON has no form for as its `str()`, and the rest as JSON."""
    if isinstance(value, str):
        return value
    from pydantic_core import to_jsonable_python

    unknown: list[Any] = []

    def fallback(item: Any) -> Any:
        unknown.append(item)
        whole = _in_full(item)
        return str(item) if whole is item else whole

    try:
        data = to_jsonable_python(value, fallback=fallback)
        if isinstance(data, str) and unknown and unknown[0] is value:
            return data
        return _encode(data)
    except (ValueError, TypeError):  # the tool has run, so a result that JSON cannot hold is no failure
        return as_plain_text(value)


def as_plain_text(value: Any) -> str:
    """`str(value)`, but with arrays and tables in full."""
    if type(value) is int:
        from decimal import Decimal

        return str(Decimal(value))  # str() refuses one of more than 4,300 digits
    try:
        return str(_with_all_in_full(value))
    except RecursionError:  # it contains itself
        return str(value)


def _with_all_in_full(value: Any) -> Any:
    if type(value) is dict:
        return {key: _with_all_in_full(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_with_all_in_full, value))
    return _in_full(value)


def _in_full(value: Any) -> Any:
    """Arrays and tables print with their middle left out. They are known by their methods, so none is imported."""
    kind = type(value)
    if hasattr(kind, "to_csv") and hasattr(kind, "index"):  # pandas
        index = value.index
        only_counts = type(index).__name__ == "RangeIndex" and (index.start, index.step, index.name) == (0, 1, None)
        has_header = hasattr(kind, "columns") or value.name is not None
        return _first_rows(value, value.head).to_csv(index=not only_counts, header=has_header, lineterminator="\n")
    if kind.__name__ == "Row" and kind.__module__.startswith(("sqlite3", "sqlalchemy")):
        return dict(getattr(value, "_mapping", value))
    if kind.__module__ == "numpy" and getattr(getattr(value, "dtype", None), "kind", None) in ("M", "m"):
        return _first_rows(value, lambda count: value[:count]).astype(str).tolist()  # or times become bare integers
    for method in ("tolist", "to_list", "to_dicts", "to_pylist"):  # NumPy and PyTorch, Polars, Arrow
        if hasattr(kind, method):
            return getattr(_first_rows(value, lambda count: value[:count]), method)()
    return value


def _first_rows(value: Any, take: Callable[[int], Any]) -> Any:
    """Enough rows to pass the limit, since each cell takes a character at least."""
    shape = tuple(getattr(value, "shape", ()))
    if math.prod(shape) <= MAX_RESULT:
        return value
    return take(MAX_RESULT // math.prod(shape[1:]) + 1)


class _Items:
    """What an iterator has given so far. One that never ends is left once there is more than can be shown."""

    def __init__(self) -> None:
        self.items: list[Any] = []
        self._size = 0

    def add(self, item: Any) -> bool:
        """Gives whether there is room for more."""
        self.items.append(item)
        self._size += min(len(as_json_text(item)), len(as_plain_text(item))) + 2  # however it is then written
        return self._size <= MAX_RESULT


def drained(value: Any) -> Any:
    """A generator, a cursor or another iterator as a list. Any other value as it is."""
    if not isinstance(value, Iterator):
        return value
    found = _Items()
    for item in value:
        if not found.add(item):
            break
    return found.items


async def a_drained(value: AsyncIterator[Any]) -> list[Any]:
    found = _Items()
    async for item in value:
        if not found.add(item):
            break
    return found.items
