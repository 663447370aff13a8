"""What some servers refuse, how their refusal reads, and how a request gets round it."""

import json
import re
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from tertulia.messages import Json
from tertulia.models import reasoning, turns

Fix = Callable[[Json], Json]

VIA_RESPONSES = "via_responses"
"""A key that tells an OpenAI-compatible provider to send this request by the Responses API."""


class Quirk(NamedTuple):
    """One kind of refusal."""

    sign: str  # a pattern in the server's words
    fix: Fix
    only_if_we_added: str | None = None  # a program's own setting of this name is never dropped
    notice: str = ""  # said once, where the fix changes what the program asked for
    is_lasting: bool = True  # it holds for the model, and not only for one history
    statuses: tuple[int, ...] = (400, 422, 500, 501)  # llama.cpp reports a template's refusal as 500


def _without(*keys: str) -> Fix:
    return lambda request: {key: value for key, value in request.items() if key not in keys}


def _each_message(mend: Fix) -> Fix:
    return lambda request: {**request, "messages": [mend(message) for message in request["messages"]]}


def _names_in_text(request: Json) -> Json:
    return {**request, "messages": turns.without_name_fields(request["messages"])}


def _alternating(request: Json) -> Json:
    has_tools = "tools" in request or "functions" in request
    return {**request, "messages": turns.alternating(request["messages"], has_tools, request.get("model") or "")}


def _no_system_role(request: Json) -> Json:
    if all(message["role"] != "system" for message in request["messages"]):
        return request
    messages = [{**m, "role": "user"} if m["role"] == "system" else m for m in request["messages"]]
    return _alternating({**request, "messages": messages})


def _with_text_content(message: Json) -> Json:
    return {**message, "content": message.get("content") or ""}


def _with_reasoning_field(message: Json) -> Json:
    """DeepSeek wants the field on every turn of a tool loop, also on those that another agent or model made."""
    return {"reasoning_content": "", **message} if message["role"] == "assistant" else message


def _with_json_arguments(message: Json) -> Json:
    """A model's broken arguments have been answered with an error, but some servers parse them again."""

    def mended(call: Json) -> Json:
        try:
            json.loads(call["function"]["arguments"])
        except (ValueError, RecursionError):
            return {**call, "function": {**call["function"], "arguments": "{}"}}
        except (KeyError, TypeError):
            pass
        return call

    return {**message, "tool_calls": [*map(mended, message["tool_calls"])]} if "tool_calls" in message else message


def _without_pictures(message: Json) -> Json:
    parts = message.get("content")
    if not isinstance(parts, list) or not any("image_url" in part for part in parts):
        return message
    texts = (
        "[a picture that this model cannot see]" if "image_url" in part else part.get("text", "") for part in parts
    )
    return {**message, "content": "\n".join(texts)}


def _new_token_limit(request: Json) -> Json:
    if "max_tokens" not in request:
        return request
    return {"max_completion_tokens": request["max_tokens"], **_without("max_tokens")(request)}


def _temperature_alone(request: Json) -> Json:
    return _without("top_p")(request) if "temperature" in request else request


def _by_responses(request: Json) -> Json:
    return {**request, VIA_RESPONSES: True} if "tools" in request or "functions" in request else request


_REFUSED = (
    r"unsupported|not support|n't support|deprecated|not allowed|not permitted|not enabled|may only|only the default"
    r"|must be unset|unknown|unrecognized|no longer"
)


def _refused_setting(name: str) -> Quirk:
    """A value that is merely out of range is the program's to mend, so the refusal must be of the setting itself."""
    spelling = name.replace("_", ".?") + "(.?sequences)?"
    return Quirk(rf"^(?=.*\b{spelling}\b)(?=.*({_REFUSED}))", _without(name), notice=f"{name} is left out")


_SETTINGS = (
    "temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty", "stop", "logprobs", "top_logprobs",
    "logit_bias", "seed", "parallel_tool_calls",
)  # fmt: skip
_NO_REASONING = _each_message(reasoning.stripped)
DROPS_REASONING = frozenset({"invalid_reasoning", "no_reasoning"})

# In order of trial: the vaguer signs come last.
QUIRKS = {
    "use_responses": Quirk(r"tools.*/v1/responses", _by_responses, notice="tools go by the Responses API"),
    "max_completion_tokens": Quirk(
        r"max_tokens.*max_completion_tokens", _new_token_limit, notice="max_tokens is sent as max_completion_tokens"
    ),
    "temperature_or_top_p": Quirk(r"top.?p.{0,20}cannot both", _temperature_alone, notice="top_p is left out"),
    **{f"no_{name}": _refused_setting(name) for name in _SETTINGS},
    "no_pictures": Quirk(
        r"\A(?![\s\S]*(image format|media.?type|mime|too large))[\s\S]*?"  # those blame one picture, not the model
        r"(image(_url| inputs?|s| content)?.{0,30}(not supported|only supported)|(not|n't) (support|accept).{0,30}"
        r"(image|vision|multimodal)|unknown variant .image_url|mmproj|not a multimodal|required for image input"
        r"|no endpoints.{0,30}image|content.{0,10}must be a string)",
        _each_message(_without_pictures), notice="pictures are left out", statuses=(400, 404, 422, 500, 501),
    ),
    "no_usage_in_stream": Quirk(r"stream_options|include_usage", _without("stream_options"), "stream_options"),
    "no_stream": Quirk(r"\bstream", _without("stream", "stream_options"), "stream"),
    "no_format": Quirk(r"response_format|json.?schema|structured", _without("response_format"), "response_format"),
    "no_prompt_cache": Quirk(r"cache.?(control|point)|prompt caching", _without("cache_control"), "cache_control"),
    # Claude, when the call that it is to go on from has lost its thinking, or was another agent's
    "no_thinking": Quirk(r"expected .?thinking|start with a thinking block", _without("thinking"), is_lasting=False),
    "invalid_reasoning": Quirk(
        r"signature|thinking.{0,40} blocks?|encrypted.content|\bitem (with id )?.(rs|msg|fc)_",
        _NO_REASONING, is_lasting=False, statuses=(400, 404, 422),
    ),
    "reasoning_field": Quirk(
        r"reasoning_content.{0,60}(passed back|missing)|missing .?reasoning_content",
        _each_message(_with_reasoning_field),
    ),
    "no_reasoning": Quirk(r"reasoning(?![_.]effort)|thinking|extra_content|\bblocks\b", _NO_REASONING),
    "no_system": Quirk(r"(system|developer).{0,30}(not|un).?(supported|enabled)|not support .?system", _no_system_role),
    "alternating": Quirk(
        r"alternat|consecutive|successive|(last|first|unexpected) (role|message)|must be.{0,30} user", _alternating
    ),
    "json_arguments": Quirk(r"arguments|json|\(char \d+\)", _each_message(_with_json_arguments)),
    "no_names": Quirk(r"\bnames?\b", _names_in_text),
    "no_null": Quirk(r"\bnull\b|NoneType|content.{0,60}(string|required|missing)", _each_message(_with_text_content)),
    "no_format_unexplained": Quirk(r"", _without("response_format"), "response_format", statuses=(400, 422)),
}  # fmt: skip

learned: dict[tuple[str, str, bool], frozenset[str]] = {}
"""The quirks that requests have needed, by endpoint, model and whether the model was to reason."""


def adapted(request: Json, quirks: Collection[str], ours: Collection[str]) -> tuple[Json, list[str]]:
    """The request with these quirks' fixes, and the quirks that changed it. `ours` are the settings that we added."""
    applied = []
    for name, quirk in QUIRKS.items() if quirks else ():
        if name in quirks and quirk.only_if_we_added in (None, *ours):
            request, before = quirk.fix(request), request
            if request != before:
                applied.append(name)
    return request, applied


def suspects(error: Exception) -> Iterator[str]:
    """The quirks that this refusal may be a sign of, likeliest first."""
    status = getattr(error, "status_code", None)
    for name, quirk in QUIRKS.items():
        if status in quirk.statuses and re.search(quirk.sign, str(error)[:4000], re.IGNORECASE | re.DOTALL):
            yield name
