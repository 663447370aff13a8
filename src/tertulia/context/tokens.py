"""Token counts and windows (classic `token_count_utils`).

Counts are estimates that need no vocabulary file, so they are the same offline, for every model and on every machine.
"""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate, islice
from typing import Any

from tertulia.messages import Json, calls_in

__all__ = ["count_token", "get_max_token_limit", "num_tokens_from_functions", "percentile_used", "token_left"]

DEFAULT_MODEL = "gpt-3.5-turbo-0613"
UNKNOWN_WINDOW = 8192
IMAGE_TOKENS = 765  # what OpenAI charges for 1024 x 1024 pixels
_FRAME = 3  # tokens round each message, and before the reply
_UNLISTED = {  # retired models that classic programs name, where the price table has another model's window
    "gpt-3.5-turbo-0301": 4096, "gpt-3.5-turbo-0613": 4096, "gpt-3.5-turbo-instruct": 4096, "gpt-4-32k": 32768,
}  # fmt: skip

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


def count_token(input: str | Json | list[Any], model: str = DEFAULT_MODEL) -> int:
    """About how many tokens a text, a message or a list of messages takes. The estimate is one for all models."""
    if isinstance(input, str):
        return text_tokens(input)
    if not isinstance(input, Mapping | list | tuple):
        raise ValueError(f"count_token takes text, a message or a list of messages, not {type(input).__name__}.")
    messages = [input] if isinstance(input, Mapping) else input
    return _FRAME + sum(text_tokens(m) if isinstance(m, str) else message_tokens(m) for m in messages)


def get_max_token_limit(model: str = DEFAULT_MODEL) -> int:
    """The model's context window, or a cautious 8,192 where it is not known."""
    return known_window(model) or UNKNOWN_WINDOW


def token_left(input: str | Json | list[Any], model: str = DEFAULT_MODEL) -> int:
    return get_max_token_limit(model) - count_token(input, model)


def percentile_used(input: str | Json | list[Any], model: str = DEFAULT_MODEL) -> float:
    """The share of the window that the input takes, where 1 is all of it."""
    return count_token(input, model) / get_max_token_limit(model)


def num_tokens_from_functions(functions: Iterable[Json], model: str = DEFAULT_MODEL) -> int:
    """For the schemas of `functions` or `tools`."""
    return sum(text_tokens(json.dumps(f.get("function", f), ensure_ascii=False, default=str)) for f in functions)


@lru_cache(maxsize=256)
def known_window(model: str) -> int | None:
    name = re.sub(r"^gpt-?3\.?5", "gpt-3.5", re.sub(r"^gpt4", "gpt-4", model.lower()))
    if name in _UNLISTED:
        return _UNLISTED[name]
    import genai_prices

    for spelling in (name, name.rpartition("/")[2]):
        with suppress(LookupError):
            return genai_prices.calc_price(genai_prices.Usage(input_tokens=1), spelling).model.context_window
    return None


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


def reaches(messages: list[Json], count: int) -> bool:
    """Whether the messages say at least this much. It stops counting once they do."""
    return count <= 0 or any(total >= count for total in accumulate(map(body_tokens, messages)))


def savings(before: list[Json], after: list[Json]) -> tuple[str, bool]:
    """A transform's log."""
    old, new = sum(map(body_tokens, before)), sum(map(body_tokens, after))
    return f"Kept about {new:,} of {old:,} tokens.", new < old


def first_tokens(text: str, count: int) -> str:
    """The start of a text, at most `count` tokens long."""
    while text_tokens(text) > count:  # a cut can split the last piece in two
        key = (hash(text), count)
        end = _known.get(key) or _keep(key, next(islice(_PIECE.finditer(text), count, None)).start())
        text = text[:end]
    return text
