"""Token counts that need no vocabulary file, so they are the same offline, for every model and on every machine."""

import json
import re
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

from tertulia.messages import Json, calls_in

IMAGE_TOKENS = 765  # what OpenAI charges for 1024 x 1024 pixels
_FRAME = 3  # tokens round each message, and before the reply

# Each match is about what a byte-pair vocabulary makes one token of.
_PIECE = re.compile(
    r"[ _.']?[A-Z]?[a-z]{1,9}"
    r"|[ _]?[A-Z]{1,4}"
    r"|[0-9]{1,3}"
    r"| ?[!-/:-@\[-`{-~]{1,3}\n{0,2}"
    r"| ?[\u0370-\u06ff]{1,2}"  # Greek, Cyrillic, Hebrew, Arabic
    r"|\s{1,16}(?= )|\s{1,16}"
    r"| ?.",
    re.DOTALL,
)

# A history is weighed on every turn, so each text is scanned only the first time. Hashes keep no text alive.
_known: dict[object, int] = {}


def _keep(key: object, number: int) -> int:
    if len(_known) > 200_000:
        _known.clear()
    _known[key] = number
    return number


def text_tokens(text: str) -> int:
    return _known.get(hash(text)) or _keep(hash(text), _PIECE.subn("", text)[1])


def content_tokens(content: Any) -> int:
    if isinstance(content, str):
        return text_tokens(content)
    if isinstance(content, list):
        return sum(text_tokens(part["text"]) if "text" in part else IMAGE_TOKENS for part in content)
    return 0 if content is None or callable(content) else text_tokens(str(content))


def call_tokens(message: Mapping[str, Any]) -> int:
    return sum(content_tokens(call.get("name")) + content_tokens(call.get("arguments")) for call in calls_in(message))


def body_tokens(message: Mapping[str, Any]) -> int:
    """What a message says, calls and results included. A tool message's content only repeats its results."""
    results = message.get("tool_responses") or ()
    if not (results or "tool_calls" in message or "function_call" in message):
        return content_tokens(message.get("content"))
    own = 0 if results and message.get("role") == "tool" else content_tokens(message.get("content"))
    return own + call_tokens(message) + sum(content_tokens(result.get("content")) for result in results)


def message_tokens(message: Mapping[str, Any]) -> int:
    name = message.get("name")
    return _FRAME + 1 + (text_tokens(name) + 1 if name else 0) + body_tokens(message)


def prompt_tokens(messages: Iterable[Any]) -> int:
    return _FRAME + sum(text_tokens(m) if isinstance(m, str) else message_tokens(m) for m in messages)


def schema_tokens(functions: Iterable[Json]) -> int:
    return sum(text_tokens(json.dumps(f.get("function", f), ensure_ascii=False, default=str)) for f in functions)


def request_tokens(request: Json) -> int:
    tools = [*request.get("tools", ()), *request.get("functions", ())]
    return prompt_tokens(request.get("messages") or [str(request.get("prompt"))]) + schema_tokens(tools)


def usage_of(request: Json, response: Json) -> Json:
    """For servers that report none."""
    asked = request_tokens(request)
    replies = (choice.get("message") or {"content": choice.get("text")} for choice in response["choices"])
    written = sum(map(body_tokens, replies))
    return {"prompt_tokens": asked, "completion_tokens": written, "total_tokens": asked + written}


def first_tokens(text: str, count: int) -> str:
    """The start of a text, at most `count` tokens long."""
    while text_tokens(text) > count:  # a cut can split the last piece in two
        key = (hash(text), count)
        end = _known.get(key) or _keep(key, next(islice(_PIECE.finditer(text), count, None)).start())
        text = text[:end]
    return text
