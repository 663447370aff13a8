"""Token counts, which are estimates, and windows (classic `token_count_utils`)."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate
from typing import Any

from tertulia.messages import Json
from tertulia.models.estimates import body_tokens, prompt_tokens, schema_tokens, text_tokens

__all__ = ["count_token", "get_max_token_limit", "num_tokens_from_functions", "percentile_used", "token_left"]

DEFAULT_MODEL = "gpt-3.5-turbo-0613"
UNKNOWN_WINDOW = 8192
_UNLISTED = {  # retired models that classic programs name, where the price table has another model's window
    "gpt-3.5-turbo-0301": 4096, "gpt-3.5-turbo-0613": 4096, "gpt-3.5-turbo-instruct": 4096, "gpt-4-32k": 32768,
}  # fmt: skip


def count_token(input: str | Json | list[Any], model: str = DEFAULT_MODEL) -> int:
    """About how many tokens a text, a message or a list of messages takes. The estimate is one for all models."""
    if isinstance(input, str):
        return text_tokens(input)
    if not isinstance(input, Mapping | list | tuple):
        raise ValueError(f"count_token takes text, a message or a list of messages, not {type(input).__name__}.")
    return prompt_tokens([input] if isinstance(input, Mapping) else input)


def get_max_token_limit(model: str = DEFAULT_MODEL) -> int:
    """The model's context window, or a cautious 8,192 where it is not known."""
    return known_window(model) or UNKNOWN_WINDOW


def token_left(input: str | Json | list[Any], model: str = DEFAULT_MODEL) -> int:
    """About how many tokens of the model's window the input leaves free."""
    return get_max_token_limit(model) - count_token(input, model)


def percentile_used(input: str | Json | list[Any], model: str = DEFAULT_MODEL) -> float:
    """The share of the window that the input takes, where 1 is all of it."""
    return count_token(input, model) / get_max_token_limit(model)


def num_tokens_from_functions(functions: Iterable[Json], model: str = DEFAULT_MODEL) -> int:
    """For the schemas of `functions` or `tools`."""
    return schema_tokens(functions)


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


def reaches(messages: list[Json], count: int) -> bool:
    """Whether the messages say at least this much. It stops counting once they do."""
    return count <= 0 or any(total >= count for total in accumulate(map(body_tokens, messages)))


def savings(before: list[Json], after: list[Json]) -> tuple[str, bool]:
    """A transform's log."""
    old, new = sum(map(body_tokens, before)), sum(map(body_tokens, after))
    return f"Kept about {new:,} of {old:,} tokens.", new < old
