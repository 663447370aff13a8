"""What each family of models is known to refuse, so that a first request need not fail.

This is data, from the makers' guides, and it will age: `quirks.py` learns the same from a server's refusal.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from tertulia.messages import Json


class Profile(NamedTuple):
    """The quirks, by their names in `quirks.QUIRKS`, of the models whose name matches."""

    models: str
    always: tuple[str, ...] = ()
    while_reasoning: tuple[str, ...] = ()
    reasons_by_default: bool = False


_OPENAI = ("max_completion_tokens", "no_stop")
_SAMPLING = (
    "no_temperature", "no_top_p", "no_frequency_penalty", "no_presence_penalty", "no_logprobs", "no_top_logprobs",
    "no_logit_bias",
)  # fmt: skip
_CLAUDE_SAMPLING = ("no_temperature", "no_top_p", "no_top_k")

# The first match counts.
_PROFILES = (
    Profile(r"^gpt-[5-9][\d.]*-chat", ("max_completion_tokens",)),
    # "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
    # "Unsupported value: 'temperature' does not support 0 with this model. Only the default (1) value is supported."
    Profile(r"^(o[134]|gpt-5)($|-)", _OPENAI, _SAMPLING, reasons_by_default=True),
    Profile(r"^gpt-5\.[1-3]\b", _OPENAI, _SAMPLING),
    # "Function tools with reasoning_effort are not supported for gpt-5.6 in /v1/chat/completions."
    Profile(r"^gpt-5\.4\b", _OPENAI, (*_SAMPLING, "use_responses")),
    Profile(r"^gpt-[5-9]\b", _OPENAI, (*_SAMPLING, "use_responses"), reasons_by_default=True),
    # "`temperature` is deprecated for this model."
    Profile(r"claude-[a-z]+-[5-9]\b|claude-mythos", _CLAUDE_SAMPLING, reasons_by_default=True),
    Profile(r"claude-opus-4[-.][7-9]\b", _CLAUDE_SAMPLING),
    # "`temperature` and `top_p` cannot both be specified for this model."
    Profile(r"claude-[a-z]+-4[-.][1-6]\b", ("temperature_or_top_p",), _CLAUDE_SAMPLING),
    # "`temperature` may only be set to 1 when thinking is enabled."
    Profile(r"claude", (), _CLAUDE_SAMPLING),
)


@lru_cache(maxsize=256)
def profile_of(model: str) -> Profile:
    return next((profile for profile in _PROFILES if re.search(profile.models, model.lower())), Profile(""))


def reasons(request: Json) -> bool:
    """Whether the model will reason before it answers, as far as the request and the table tell."""
    thinking, nested = request.get("thinking"), request.get("reasoning")
    if isinstance(thinking, dict):
        return thinking.get("type") != "disabled"
    effort = request.get("reasoning_effort") or (nested.get("effort") if isinstance(nested, dict) else None)
    return effort != "none" if effort else profile_of(request.get("model") or "").reasons_by_default


def expected_quirks(model: str, is_reasoning: bool) -> tuple[str, ...]:
    profile = profile_of(model)
    return profile.always + profile.while_reasoning if is_reasoning else profile.always
