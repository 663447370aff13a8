"""Transforms that keep the newest part of a history."""

import sys
from functools import partial
from typing import Any

from tertulia._bridge import nonblocking
from tertulia.context import history, tokens
from tertulia.errors import ConfigError
from tertulia.messages import Json, first_turn_end, turn_starts
from tertulia.models.estimates import body_tokens, first_tokens, text_tokens


class MessageHistoryLimiter:
    """Keeps at most the newest `max_messages`, in whole turns. The newest turn stays even if it is longer.

    Args:
        max_messages: How many to keep. By default, all.
        keep_first_message: Always keep the first one, which is usually the task.
    """

    def __init__(self, max_messages: int | None = None, keep_first_message: bool = False) -> None:
        self._max_messages = history.checked("max_messages", max_messages, 1)
        self._keep_first_message = keep_first_message

    @nonblocking
    def apply_transform(self, messages: list[Json]) -> list[Json]:
        """The newest messages. The list that was given is left alone."""
        if self._max_messages is None or len(messages) <= self._max_messages:
            return list(messages)
        head = first_turn_end(messages) if self._keep_first_message else 0
        starts = turn_starts(messages)
        start = next(starts)
        for earlier in starts:
            if head + len(messages) - earlier > self._max_messages:
                break
            start = earlier
        return messages[:head] + messages[max(head, start) :]

    def get_logs(self, pre_transform_messages: list[Json], post_transform_messages: list[Json]) -> tuple[str, bool]:
        """A line about what changed between the two lists, and whether anything did."""
        before, after = len(pre_transform_messages), len(post_transform_messages)
        return f"Kept {after} of {before} messages.", after < before


class MessageTokenLimiter:
    """Cuts the tail off each long text, and keeps turns from the newest back until `max_tokens` are spent.

    Calls, images and filtered-out messages are never cut.

    Args:
        max_tokens_per_message: The most tokens in one text.
        max_tokens: The most tokens in all.
        min_tokens: A history shorter than this is left alone.
        model: Accepted for classic programs. The estimate is one for all models.
        filter_dict: Picks messages by their fields, such as `{"role": ["system"]}`.
        exclude_filter: Leave the picked messages alone. With False, change only those.
    """

    def __init__(
        self,
        max_tokens_per_message: int | None = None,
        max_tokens: int | None = None,
        min_tokens: int | None = None,
        model: str = tokens.DEFAULT_MODEL,
        filter_dict: Json | None = None,
        exclude_filter: bool = True,
    ) -> None:
        each = history.checked("max_tokens_per_message", max_tokens_per_message, 0)
        self._each = sys.maxsize if each is None else each
        total = history.checked("max_tokens", max_tokens, 0)
        self._total = sys.maxsize if total is None else total
        self._min_tokens = history.checked("min_tokens", min_tokens, 0) or 0
        if self._min_tokens > self._total:
            raise ConfigError(f"min_tokens ({min_tokens}) must not be more than max_tokens ({max_tokens}).")
        self._is_chosen = partial(history.is_chosen, filter_dict=filter_dict, exclude=exclude_filter)

    @nonblocking
    def apply_transform(self, messages: list[Json]) -> list[Json]:
        """The messages that fit, cut as needed. The list that was given is left alone."""
        if not tokens.reaches(messages, self._min_tokens):
            return list(messages)
        if self._total == sys.maxsize:
            cut = partial(_cut, self._each)
            return [history.with_contents(m, cut) if self._is_chosen(m) else m for m in messages]
        kept: list[Json] = []
        room, end = self._total, len(messages)
        for start in turn_starts(messages):
            turn, end = messages[start:end], start
            sizes = [_text_size(c) for m in turn if self._is_chosen(m) for c in history.contents_of(m)]
            room -= sum(map(body_tokens, turn)) - sum(sizes)  # what cannot be cut
            cap = _fair_share(sizes, room, self._each)
            is_last = room < sum(min(size, self._each) for size in sizes)
            if is_last and kept and cap == 0:
                break
            if cap < max(sizes, default=0):
                turn = [history.with_contents(m, partial(_cut, cap)) if self._is_chosen(m) else m for m in turn]
            kept += reversed(turn)
            if is_last:
                break
            room -= sum(min(size, cap) for size in sizes)
        return kept[::-1]

    def get_logs(self, pre_transform_messages: list[Json], post_transform_messages: list[Json]) -> tuple[str, bool]:
        """A line about what changed between the two lists, and whether anything did."""
        return tokens.savings(pre_transform_messages, post_transform_messages)


def _fair_share(sizes: list[int], room: int, most: int) -> int:
    """The cap on each text that makes them fit together, so that one long result does not crowd out the others."""
    if room < 0:
        return 0
    for index, size in enumerate(sorted(sizes)):
        share = room // (len(sizes) - index)
        if size > share:
            return min(share, most)
        room -= size
    return most


def _text_size(content: Any) -> int:
    if isinstance(content, list):
        return sum(text_tokens(part.get("text", "")) for part in content)
    return text_tokens(content) if isinstance(content, str) else 0


def _cut(count: int, content: Any) -> Any:
    if isinstance(content, str):
        return first_tokens(content, count)
    parts = []
    for part in content:
        if "text" not in part:
            parts.append(part)
        elif text := first_tokens(part["text"], count):
            parts.append({**part, "text": text})
            count -= text_tokens(text)
    return parts
