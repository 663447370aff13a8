"""What some servers refuse, and how a request gets round it."""

import json
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tertulia.messages import Json, calls_in, parts_of, spelled_out

Fix = Callable[[Json], Json]


def _joined(first: str | list[Json], second: str | list[Json], gap: str) -> str | list[Json]:
    if isinstance(first, str) and isinstance(second, str):
        return gap.join(filter(None, (first, second)))
    return [*parts_of(first), *parts_of(second)]


def _names_in_text(request: Json) -> Json:
    def moved(message: Json) -> Json:
        if "name" not in message or message["role"] == "function":
            return message
        rest = {key: value for key, value in message.items() if key != "name"}
        # Labelling the model's own turns would teach it to write labels.
        label = f"{message['name']}:" if message["role"] == "user" else None
        return {**rest, "content": _joined(label, message["content"], " ")} if label else rest

    return {**request, "messages": [moved(message) for message in request["messages"]]}


def _alternating(request: Json) -> Json:
    has_tools = "tools" in request or "functions" in request
    turns: list[Json] = []
    for message in _names_in_text(request)["messages"]:
        role = message["role"]
        if not has_tools and (role in ("tool", "function") or calls_in(message)):
            message = {"role": "assistant" if calls_in(message) else "user", "content": spelled_out(message)}
        elif role == "system" and turns and turns[-1]["role"] != "system":
            message = {**message, "role": "user"}
        role, before = message["role"], turns[-1]["role"] if turns else "system"
        if role == before and turns and role not in ("tool", "function"):
            content = _joined(turns.pop().get("content") or "", message.get("content") or "", "\n\n")
            message = {**message, "content": content}
        elif role == "assistant" and before == "system":
            turns.append({"role": "user", "content": "Begin."})
        elif role == "user" and before in ("tool", "function"):
            turns.append({"role": "assistant", "content": "Noted."})
        turns.append(message)
    if not turns or turns[-1]["role"] in ("assistant", "system"):
        turns.append({"role": "user", "content": "Go on."})
    return {**request, "messages": turns}


def _no_system_role(request: Json) -> Json:
    if all(message["role"] != "system" for message in request["messages"]):
        return request
    messages = [{**m, "role": "user"} if m["role"] == "system" else m for m in request["messages"]]
    return _alternating({**request, "messages": messages})


def _no_null(request: Json) -> Json:
    return {**request, "messages": [{**m, "content": m.get("content") or ""} for m in request["messages"]]}


def _each_call(mend: Fix) -> Fix:
    def mended(message: Json) -> Json:
        return {**message, "tool_calls": [*map(mend, message["tool_calls"])]} if "tool_calls" in message else message

    return lambda request: {**request, "messages": [*map(mended, request["messages"])]}


def _arguments_as_json(call: Json) -> Json:
    """A model's broken arguments have been answered with an error, but some servers parse them again."""
    try:
        json.loads(call["function"]["arguments"])
    except (ValueError, RecursionError):
        return {**call, "function": {**call["function"], "arguments": "{}"}}
    except (KeyError, TypeError):
        pass
    return call


def _without(*keys: str) -> Fix:
    return lambda request: {key: value for key, value in request.items() if key not in keys}


class Quirk(NamedTuple):
    sign: str  # in the server's refusal
    fix: Fix
    only_if_we_added: str | None = None


# In order of trial: the vaguer signs come last.
QUIRKS = {
    "no_usage_in_stream": Quirk(r"stream_options|include_usage", _without("stream_options"), "stream_options"),
    "no_stream": Quirk(r"\bstream", _without("stream", "stream_options"), "stream"),
    "no_format": Quirk(r"response_format|json.?schema|structured", _without("response_format"), "response_format"),
    "no_system": Quirk(r"(system|developer).{0,30}(not|un).?(supported|enabled)|not support .?system", _no_system_role),
    "alternating": Quirk(
        r"alternat|consecutive|successive|(last|first|unexpected) (role|message)|must be.{0,30} user", _alternating
    ),
    "no_extra_content": Quirk(r"extra_content", _each_call(_without("extra_content"))),  # another provider's reasoning
    "json_arguments": Quirk(r"arguments|json|\(char \d+\)", _each_call(_arguments_as_json)),
    "no_names": Quirk(r"\bnames?\b", _names_in_text),
    "no_null": Quirk(r"\bnull\b|NoneType|content.{0,60}(string|required|missing)", _no_null),
    "no_format_unexplained": Quirk(r"", _without("response_format"), "response_format"),
}  # fmt: skip

learned: dict[tuple[str, str], frozenset[str]] = {}
"""By endpoint and model."""


def adapted(request: Json, quirks: Iterable[str], ours: Iterable[str]) -> Json:
    for name, quirk in QUIRKS.items():
        if name in quirks and quirk.only_if_we_added in (None, *ours):
            request = quirk.fix(request)
    return request


def diagnose(error: Exception, sent: Json, quirks: Iterable[str], ours: Iterable[str]) -> str | None:
    """A quirk not tried yet that explains this refusal and would change the request."""
    status = getattr(error, "status_code", None)
    if status not in (400, 422, 500, 501) or "messages" not in sent:  # llama.cpp reports a template's refusal as 500
        return None
    for name, quirk in QUIRKS.items():
        is_sign = re.search(quirk.sign, str(error), re.IGNORECASE) and (quirk.sign or status < 500)
        if is_sign and name not in quirks and adapted(sent, [name], ours) != sent:
            return name
    return None
