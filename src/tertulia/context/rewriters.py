"""Transforms that keep every message and rewrite its text."""

import hashlib
import json
from functools import lru_cache, partial
from typing import Any, Protocol

from tertulia._bridge import nonblocking
from tertulia.context import history, tokens
from tertulia.errors import ConfigError
from tertulia.messages import Json, text_of
from tertulia.models.cache import AbstractCache


class TextMessageContentName:
    """Writes each speaker's name into the text, for servers that never show `name` to the model.

    Args:
        position: Whether the name goes at the "start" or the "end".
        format_string: What is added, with `{name}` in it.
        deduplicate: Skip a text that already has it.
        filter_dict: Picks messages by their fields, such as `{"role": ["system"]}`.
        exclude_filter: Leave the picked messages alone. With False, change only those.
    """

    def __init__(
        self,
        position: str = "start",
        format_string: str = "{name}:\n",
        deduplicate: bool = True,
        filter_dict: Json | None = None,
        exclude_filter: bool = True,
    ) -> None:
        if position not in ("start", "end"):
            raise ConfigError(f'position must be "start" or "end", not {position!r}.')
        if not isinstance(format_string, str) or "{name}" not in format_string:
            raise ConfigError(f"format_string must contain {{name}}, which {format_string!r} does not.")
        self._at_start, self._format, self._deduplicate = position == "start", format_string, deduplicate
        self._is_chosen = partial(history.is_chosen, filter_dict=filter_dict, exclude=exclude_filter)

    @nonblocking
    def apply_transform(self, messages: list[Json]) -> list[Json]:
        """The messages, with their speakers' names. The list that was given is left alone."""
        return [self._named(message) if self._is_chosen(message) else message for message in messages]

    def _named(self, message: Json) -> Json:
        content, name = message.get("content"), message.get("name")
        if not name or not content or not isinstance(content, str | list) or message.get("role") == "tool":
            return message
        label, text = self._format.replace("{name}", name), text_of(message)
        if self._deduplicate and (text.startswith(label) if self._at_start else text.endswith(label)):
            return message
        added: Any = label if isinstance(content, str) else [{"type": "text", "text": label}]
        return history.changed(message, content=added + content if self._at_start else content + added)

    def get_logs(self, pre_transform_messages: list[Json], post_transform_messages: list[Json]) -> tuple[str, bool]:
        """A line about what changed between the two lists, and whether anything did."""
        count = sum(old != new for old, new in zip(pre_transform_messages, post_transform_messages, strict=False))
        return f"Wrote the speaker's name into {count} messages.", count > 0


class TextCompressor(Protocol):
    """What `TextMessageCompressor` shortens texts with."""

    def compress_text(self, text: str, **compression_params: Any) -> Json:
        """Gives a dict with the shorter text as `compressed_prompt`."""


class TextMessageCompressor:
    """Passes each text through a compressor, once.

    Args:
        text_compressor: A `TextCompressor`.
        min_tokens: A history shorter than this is left alone.
        compression_params: Keywords for its `compress_text`.
        cache: Keeps the results between runs.
        filter_dict: Picks messages by their fields, such as `{"role": ["system"]}`.
        exclude_filter: Leave the picked messages alone. With False, change only those.
    """

    def __init__(
        self,
        text_compressor: TextCompressor | None = None,
        min_tokens: int | None = None,
        compression_params: Json | None = None,
        cache: AbstractCache | None = None,
        filter_dict: Json | None = None,
        exclude_filter: bool = True,
    ) -> None:
        if text_compressor is None:
            raise ConfigError(
                'Give text_compressor: an object whose compress_text(text) returns {"compressed_prompt": shorter}. '
                "To have a model summarise the history instead, use CompressibleAgent."
            )
        self._compressor, self._params, self._cache = text_compressor, compression_params or {}, cache
        self._min_tokens = history.checked("min_tokens", min_tokens, 1) or 0
        self._is_chosen = partial(history.is_chosen, filter_dict=filter_dict, exclude=exclude_filter)
        self._shorter = lru_cache(maxsize=100_000)(self._compress)

    def apply_transform(self, messages: list[Json]) -> list[Json]:
        """The messages, compressed. The list that was given is left alone."""
        if not tokens.reaches(messages, self._min_tokens):
            return list(messages)
        return [history.with_contents(m, self._rewritten) if self._is_chosen(m) else m for m in messages]

    def _rewritten(self, content: Any) -> Any:
        if isinstance(content, str):
            return content and self._shorter(content)
        return [{**part, "text": self._shorter(part["text"])} if part.get("text") else part for part in content]

    def _compress(self, text: str) -> str:
        asked = json.dumps([type(self._compressor).__qualname__, self._params, text], sort_keys=True, default=str)
        key = f"compressed-1-{hashlib.sha256(asked.encode()).hexdigest()}"
        shorter = None if self._cache is None else self._cache.get(key, None)
        if shorter is None:
            shorter = self._compressor.compress_text(text, **self._params)["compressed_prompt"]
            if self._cache is not None:
                self._cache.set(key, shorter)
        return str(shorter)

    def get_logs(self, pre_transform_messages: list[Json], post_transform_messages: list[Json]) -> tuple[str, bool]:
        """A line about what changed between the two lists, and whether anything did."""
        return tokens.savings(pre_transform_messages, post_transform_messages)
