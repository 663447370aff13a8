"""Chat-completions requests in the plain shape that other APIs can be translated from."""

import json
import re
from collections import defaultdict, deque
from itertools import chain, count

from tertulia.errors import ConfigError
from tertulia.messages import Json, calls_in, text_of
from tertulia.models import wire
from tertulia.tools import parse_arguments


def in_tool_style(request: Json) -> Json:
    """`functions`, `function_call` and their results as tools, and a `prompt` as a message."""
    request = dict(request)
    if "prompt" in request:
        request["messages"] = [{"role": "user", "content": request.pop("prompt")}]
    if functions := request.pop("functions", None):
        request["tools"] = [*request.get("tools", ()), *({"type": "function", "function": f} for f in functions)]
    if choice := request.pop("function_call", None):
        request["tool_choice"] = choice if isinstance(choice, str) else {"type": "function", "function": choice}
    if any(message.get("function_call") or message["role"] == "function" for message in request["messages"]):
        request["messages"] = wire.valid_messages(_from_old_style(request["messages"]))
    return request


def _from_old_style(messages: list[Json]) -> list[Json]:
    converted, latest = [], None
    for index, message in enumerate(messages):
        if call := message.get("function_call"):
            latest = f"call{index:05}"
            calls = [*message.get("tool_calls", ()), {"id": latest, "type": "function", "function": call}]
            message = {"role": "assistant", "content": message.get("content"), "tool_calls": calls}
        elif message["role"] == "function":
            message = {"role": "tool", "tool_call_id": latest, "content": message["content"]}
        converted.append(message)
    return converted


def with_plain_calls(messages: list[Json], id_pattern: str, signer: str = "") -> list[Json]:
    """Calls with object arguments and ids that are unique and of the provider's form, whichever model made them.

    Of the signed reasoning that a call may carry, only the `signer`'s own is kept.
    """
    used: set[str] = set()
    renamed: dict[str, deque[str]] = defaultdict(deque)

    def plain_call(call: Json) -> Json:
        given = call.get("id") or ""
        options = chain([given], (f"id{number:07}" for number in count(len(used))))
        chosen = next(one for one in options if one not in used and re.fullmatch(id_pattern, one))
        used.add(chosen)
        renamed[given].append(chosen)
        function = {"name": call["function"]["name"], "arguments": _as_object(call["function"].get("arguments"))}
        own = (call.get("extra_content") or {}).get(signer)
        signed = {"extra_content": {signer: own}} if own else {}
        return {"id": chosen, "type": "function", "function": function, **signed}

    def plain(message: Json) -> Json:
        if message.get("tool_calls"):
            return {**message, "tool_calls": [plain_call(call) for call in message["tool_calls"]]}
        if message["role"] == "tool":
            return {**message, "tool_call_id": renamed[message.get("tool_call_id") or ""].popleft()}
        return message

    return [plain(message) for message in messages]


def _as_object(arguments: str | None) -> str:
    try:
        return json.dumps(parse_arguments(arguments), ensure_ascii=False)
    except ValueError:  # the result says what was wrong; one bad call must not spoil every later request
        return json.dumps({"invalid_json": arguments})


def with_text_roles(messages: list[Json]) -> list[Json]:
    """Only a user's turn may be a list of parts."""
    return [
        {**message, "content": text_of(message)}
        if message["role"] != "user" and isinstance(message.get("content"), list)
        else message
        for message in messages
    ]


def with_tools_hidden(request: Json, rule: str | None) -> Json:
    """Classic `hide_tools`: no tools are offered once the model has called any of them, or all."""
    if rule in (None, "never"):
        return request
    if rule not in ("if_any_run", "if_all_run"):
        raise ConfigError('hide_tools must be "never", "if_any_run" or "if_all_run".')
    offered = {tool.get("function", {}).get("name") for tool in request.get("tools", ())}
    called = {call.get("name") for message in request["messages"] for call in calls_in(message)}
    are_spent = offered & called if rule == "if_any_run" else offered <= called
    return wire.without_empty_lists({**request, "tools": None}) if are_spent else request
