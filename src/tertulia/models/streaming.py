"""Puts a streamed answer back together."""

import json
from collections.abc import Callable
from contextlib import suppress

from tertulia.messages import Json


class _Pieces(list[str]):
    """Text that is still arriving. Joining once keeps a long answer linear."""


class Assembly:
    def __init__(self, on_text: Callable[[str, int], None]) -> None:
        self._on_text = on_text
        self._whole: Json = {}
        self._choices: dict[int, Json] = {}
        self._calls: dict[int, list[Json]] = {}

    def add(self, chunk: Json) -> None:
        for key in ("id", "created", "model", "system_fingerprint", "usage"):
            if chunk.get(key):
                self._whole[key] = chunk[key]
        for piece in chunk.get("choices") or ():
            index = piece.get("index") or 0
            choice = self._choices.setdefault(index, {"index": index, "finish_reason": "stop"})
            choice["finish_reason"] = piece.get("finish_reason") or choice["finish_reason"]
            if logprobs := (piece.get("logprobs") or {}).get("content"):
                choice.setdefault("logprobs", {"content": []})["content"] += logprobs
            if "text" in piece and "delta" not in piece:  # the completions API
                _extend(choice, {"text": piece["text"]})
                text = piece["text"]
            else:
                delta = piece.get("delta") or {}
                _extend(choice.setdefault("message", {"role": "assistant", "content": None}), delta)
                for call in delta.get("tool_calls") or ():
                    _extend(self._call_for(index, call), call)
                text = delta.get("content")
            if text and isinstance(text, str):
                self._on_text(text, index)

    def _call_for(self, choice: int, piece: Json) -> Json:
        """Some servers leave out `index` or `id`, give every call index 0, or give every piece a new id."""
        calls = self._calls.setdefault(choice, [])
        at_index = [call for call in reversed(calls) if piece.get("index") in (None, call.get("index"))]
        if same := [call for call in at_index if piece.get("id") and piece["id"] == call.get("id")]:
            return same[0]
        is_named = (piece.get("function") or {}).get("name")
        if at_index and not (is_named and (piece.get("id") or _is_whole(at_index[0]))):
            return at_index[0]
        calls.append({"type": "function"})
        return calls[-1]

    def response(self) -> Json:
        for index, calls in self._calls.items():
            self._choices[index]["message"]["tool_calls"] = [
                {key: value for key, value in _joined(call).items() if key != "index"} for call in calls
            ]
        choices = [_joined(self._choices[index]) for index in sorted(self._choices)]
        is_text = any("text" in choice for choice in choices)
        return {**self._whole, "object": "text_completion" if is_text else "chat.completion", "choices": choices}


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
        if value is None or key == "tool_calls":
            continue
        if isinstance(value, dict):
            if not isinstance(into.get(key), dict):  # some servers open `arguments` as text, and then send an object
                into[key] = {}
            _extend(into[key], value)
        elif not isinstance(value, str) or key in ("role", "id", "type"):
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
