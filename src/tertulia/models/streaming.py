"""Puts a streamed answer back together, and passes on its visible text meanwhile."""

import json
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from tertulia.messages import Json
from tertulia.models.failures import BrokenAnswer, error_in
from tertulia.models.reasoning import ThinkTags, is_thinking_part

DONE: Json = {"object": "done"}
"""The chunk that stands for `[DONE]`, with which a server says that the stream is whole."""


class _Pieces(list[str]):
    """Text that is still arriving. Joining once keeps a long answer linear."""


class Assembly:
    """One attempt's chunks.

    Args:
        on_text: Gets each piece of visible text, and the index of its choice.
        on_retract: Called when the text so far turns out to have been reasoning.
    """

    def __init__(self, on_text: Callable[[str, int], None], on_retract: Callable[[], None] = lambda: None) -> None:
        self._on_text, self._on_retract = on_text, on_retract
        self._whole: Json = {}
        self._choices: dict[int, _Choice] = defaultdict(_Choice)
        self._is_done = False

    def add(self, chunk: Json) -> None:
        if chunk.get("usage") or "id" not in self._whole:  # the chunks between only repeat the first one's head
            self._whole |= {key: chunk[key] for key in _HEAD if chunk.get(key)}
        if chunk.get("error"):
            raise error_in(chunk)
        if chunk is DONE:
            self._is_done = True
        for piece in chunk.get("choices") or ():
            try:
                index = piece.get("index") or 0
                choice = self._choices[index]
                shown = choice.add(piece)
            except (AttributeError, TypeError):
                raise BrokenAnswer("A piece of the stream is not shaped like a chat completion.") from None
            if choice.tags.retracted:
                choice.tags.retracted = False
                self._on_retract()
            if shown:
                self._on_text(shown, index)

    def response(self) -> Json:
        """The whole answer. A stream that stopped before its end raises."""
        if not self._choices:
            raise BrokenAnswer("The stream was empty. The server may not support stream=True.", 501)
        if not self._is_done and not all(choice.finish_reason for choice in self._choices.values()):
            raise BrokenAnswer("The stream broke off before the reply was finished.")
        for index, choice in self._choices.items():
            if rest := choice.held_text():
                self._on_text(rest, index)
        choices = [{"index": index, **self._choices[index].whole()} for index in sorted(self._choices)]
        is_text = any("text" in choice for choice in choices)
        return {**self._whole, "object": "text_completion" if is_text else "chat.completion", "choices": choices}


class _Choice:
    def __init__(self) -> None:
        self.finish_reason: str | None = None
        self.tags = ThinkTags()
        self._texts: list[str] = []
        self._parts: list[Json] = []  # of content, other than text
        self._fields: Json = {}
        self._calls: list[Json] = []
        self._details: list[Json] = []
        self._logprobs: list[Json] = []
        self._is_chat = False

    def add(self, piece: Json) -> str:
        """Take this choice's part of a chunk, and give the text that may now be shown."""
        if piece.get("error"):
            raise error_in(piece)
        if piece.get("finish_reason"):
            self.finish_reason = piece["finish_reason"]
        if piece.get("logprobs"):
            self._logprobs += piece["logprobs"].get("content") or ()
        if "delta" not in piece and "text" in piece:  # the completions API
            text = piece["text"]
        else:
            self._is_chat = True
            delta = piece.get("delta") or piece.get("message") or {}
            text = delta.get("content")
            if len(delta) > ("content" in delta):
                self._add_fields(delta)
        if type(text) is not str:
            if text is None:
                return ""
            text = self._add_parts(text)
        self._texts.append(text)
        return self.tags.add(text)

    def _add_fields(self, delta: Json) -> None:
        _extend(self._fields, {key: value for key, value in delta.items() if key not in _MERGED_APART})
        for call in delta.get("tool_calls") or ():
            _extend(self._call_for(call), call)
        for detail in delta.get("reasoning_details") or ():
            _extend(self._detail_for(detail), detail)

    def _add_parts(self, parts: list[Json]) -> str:
        self._parts += [part for part in parts if is_thinking_part(part) or "text" not in part]
        return "".join(part.get("text") or "" for part in parts if not is_thinking_part(part))

    def _call_for(self, piece: Json) -> Json:
        """Some servers leave out `index` or `id`, give every call index 0, or give every piece a new id."""
        at_index = [call for call in reversed(self._calls) if piece.get("index") in (None, call.get("index"))]
        if same := [call for call in at_index if piece.get("id") and piece["id"] == call.get("id")]:
            return same[0]
        is_named = (piece.get("function") or {}).get("name")
        if at_index and not (is_named and (piece.get("id") or _is_whole(at_index[0]))):
            return at_index[0]
        self._calls.append({"type": "function"})
        return self._calls[-1]

    def _detail_for(self, piece: Json) -> Json:
        """OpenRouter streams the text of reasoning in pieces and then its signature. Encrypted items come whole."""
        last = self._details[-1] if self._details else {}
        is_same = all(piece.get(key) == last.get(key) for key in ("type", "index"))
        if not last or not is_same or "data" in piece or any(last.get("signature", ())):
            self._details.append({})
        return self._details[-1]

    def held_text(self) -> str:
        return self.tags.finish(self.finish_reason in ("stop", None) and not self._calls)

    def whole(self) -> Json:
        text = "".join(self._texts)
        choice: Json = {"finish_reason": self.finish_reason or "stop"}
        if self._logprobs:
            choice["logprobs"] = {"content": self._logprobs}
        if not self._is_chat:
            return {**choice, "text": text}
        content = [*self._parts, {"type": "text", "text": text}] if self._parts else text if self._texts else None
        message = {**_joined(self._fields), "role": "assistant", "content": content}
        if self._calls:
            message["tool_calls"] = [{k: v for k, v in _joined(call).items() if k != "index"} for call in self._calls]
        if self._details:
            message["reasoning_details"] = [_joined(detail) for detail in self._details]
        return {**choice, "message": message}


_HEAD = ("id", "created", "model", "system_fingerprint", "usage")
_MERGED_APART = ("content", "tool_calls", "reasoning_details")
_SENT_WHOLE = ("role", "id", "type", "format")


def _is_whole(call: Json) -> bool:
    pieces = call.get("function", {}).get("arguments")
    with suppress(ValueError, RecursionError):
        return (
            isinstance(pieces, _Pieces)
            and pieces[-1].rstrip().endswith("}")
            and json.loads("".join(pieces)) is not None
        )
    return False


def _extend(into: Json, delta: Json) -> None:
    for key, value in delta.items():
        if value is None:
            continue
        if isinstance(value, dict):
            if not isinstance(into.get(key), dict):  # some servers open `arguments` as text, and then send an object
                into[key] = {}
            _extend(into[key], value)
        elif not isinstance(value, str) or key in _SENT_WHOLE:
            into[key] = value if value != "" else into.get(key)
        elif not isinstance(into.get(key), _Pieces):
            into[key] = _Pieces([value])
        elif key != "name" or value != "".join(into[key]):  # some servers repeat the name in every piece
            into[key].append(value)


def _joined(value: Json) -> Json:
    return {
        key: "".join(item) if isinstance(item, _Pieces) else _joined(item) if isinstance(item, dict) else item
        for key, item in value.items()
    }
