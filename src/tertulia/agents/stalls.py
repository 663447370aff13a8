"""Noticing that a chat has stopped getting anywhere."""

from dataclasses import dataclass, field

from tertulia.messages import Json, Source, calls_in, text_of

STALLED_AFTER = 3


@dataclass
class StallWatch:
    """Counts the model replies in a row that were empty or repeats."""

    _said: set[str] = field(default_factory=set)
    _idle_replies: int = 0

    def is_stalled_by(self, message: Json, source: Source) -> bool:
        """Take the chat's next message."""
        if source in ("person", "tool", "code") or calls_in(message):
            self._idle_replies = 0
        elif source == "model":
            text = text_of(message).strip()
            self._idle_replies = self._idle_replies + 1 if not text or text in self._said else 0
            self._said.add(text)
        return self._idle_replies >= STALLED_AFTER
