"""Reads a streamed answer's bytes as JSON events: server-sent events, or one object on each line."""

import json
from typing import Any

from pydantic_core import from_json

from tertulia.errors import ModelError
from tertulia.models.failures import BrokenAnswer
from tertulia.models.providers import OnChunk
from tertulia.models.streaming import DONE


class EventStream:
    """Gives each event to `on_event`. An answer that came whole, although a stream was asked for, is one event."""

    def __init__(self, on_event: OnChunk) -> None:
        self.is_done = False
        self._on_event = on_event
        self._line: list[bytes] = []  # the start of a line that is still arriving
        self._data: list[bytes] = []  # an event's lines, until they parse
        self._unframed: list[bytes] = []
        self._has_events = False

    def feed(self, piece: bytes) -> None:
        *lines, rest = piece.split(b"\n")
        if lines and self._line:
            lines[0] = b"".join([*self._line, lines[0]])
            self._line.clear()
        if rest:
            self._line.append(rest)
        for line in lines:
            self._read(line)

    def close(self) -> None:
        self.feed(b"\n\n")
        if self._unframed and not self._has_events:
            whole = _parsed(b"\n".join(self._unframed))
            if not isinstance(whole, dict):
                raise ModelError("The answer is neither a stream nor JSON. Check base_url, which usually ends in /v1.")
            self._on_event(whole)
            self._on_event(DONE)

    def _read(self, line: bytes) -> None:
        if line.startswith(b"data:"):
            self._add_data(line[5:].strip())
        elif not line.strip():
            if self._data:
                shown = b"\n".join(self._data)[:200].decode(errors="replace")
                raise BrokenAnswer(f"A piece of the stream is not a JSON object: {shown}")
        elif line.startswith(b"error:"):  # older llama.cpp
            self._on_event({"error": _parsed(line[6:]) or line[6:].decode(errors="replace")})
        elif line.startswith(b"{") and isinstance(event := _parsed(line), dict):
            self._pass_on(event)
        elif line.startswith(b"{") and self._has_events:
            self._data.append(line)
        elif not line.startswith((b":", b"event:", b"id:", b"retry:")):
            self._unframed.append(line)

    def _add_data(self, data: bytes) -> None:
        if data == b"[DONE]" and not self._data:
            self._pass_on(DONE)
            self.is_done = True
        elif data:
            # Not every server leaves a blank line after an event, so one is passed on as soon as it parses.
            self._data.append(data)
            if isinstance(event := _parsed(b"\n".join(self._data)), dict):
                self._data.clear()
                self._pass_on(event)

    def _pass_on(self, event: Any) -> None:
        self._has_events = True
        if not self.is_done:
            self._on_event(event)


def _parsed(data: bytes) -> Any:
    try:
        return from_json(data)
    except ValueError:
        pass
    try:
        return json.loads(data)  # slower, but it takes a lone surrogate
    except (ValueError, RecursionError):
        return None
