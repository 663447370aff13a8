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
        self._data = b""  # an event's lines, until they parse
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
            if line.startswith(b"data:"):
                self._read_data(line[5:])
            elif line or self._data:
                self._read_other(line)

    def close(self) -> None:
        self.feed(b"\n\n")
        if self._unframed and not self._has_events:
            whole = parsed(b"\n".join(self._unframed))
            if not isinstance(whole, dict):
                raise ModelError("The answer is neither a stream nor JSON. Check base_url, which usually ends in /v1.")
            self._on_event(whole)
            self._on_event(DONE)

    def _read_data(self, data: bytes) -> None:
        """Not every server leaves a blank line after an event, so one is passed on as soon as it parses."""
        self._has_events = True
        if self.is_done:
            return
        event = parsed(self._data + data)
        if type(event) is dict:
            self._data = b""
            self._on_event(event)
        elif data.strip() == b"[DONE]" and not self._data:
            self.is_done = True
            self._on_event(DONE)
        elif data.strip():
            self._data += data + b"\n"

    def _read_other(self, line: bytes) -> None:
        if not line.strip():
            if self._data:
                shown = self._data[:200].strip().decode(errors="replace")
                raise BrokenAnswer(f"A piece of the stream is not a JSON object: {shown}")
        elif line.startswith(b"error:"):  # older llama.cpp
            self._on_event({"error": parsed(line[6:]) or line[6:].decode(errors="replace")})
        elif line.startswith(b"{") and (self._has_events or parsed(line) is not None):
            self._read_data(line)
        elif not line.startswith((b":", b"event:", b"id:", b"retry:")):
            self._unframed.append(line)


def parsed(data: bytes) -> Any:
    """JSON data, or None if these bytes are not JSON."""
    try:
        return from_json(data)
    except ValueError:
        pass
    try:
        return json.loads(data)  # slower, but it takes a lone surrogate
    except (ValueError, RecursionError):
        return None
