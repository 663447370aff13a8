"""Turns a history into messages that a strict server accepts. The history itself is left alone."""

from collections.abc import Iterable

from tertulia.messages import Json, Message, Origin, safe_name, text_of

NUDGE = "Go on, or say TERMINATE if the task is finished."
_SILENCE = "(no reply)"
_NO_RESULT = "This call has no result: it was not run, or did not finish."
_OURS = (
    "context", "tool_responses", "override_role", "tool_call_id", "tool_calls", "function_call", "think",
    "thinking_parts",
)  # fmt: skip
_NEEDS = {
    "tools": "tools", "tool_choice": "tools", "parallel_tool_calls": "tools", "functions": "functions",
    "function_call": "functions", "stop": "stop",
}  # fmt: skip
_NO_ORIGIN = Origin()
_SIMPLE = frozenset({"content", "role", "name"})


def valid_messages(messages: Iterable[Json]) -> list[Json]:
    """Each call is followed by its result, names are safe, and no turn is blank.

    The whole history passes through here for each request, so the usual shapes of message take the shortest way.
    """
    sent: list[Json] = []
    awaited: dict[str | None, list[Json]] = {}  # each call's result has a place straight after the call
    stand_in = None  # for the result of an old-style call
    for message in _unpacked(messages):
        role, content = message.get("role"), message.get("content")
        if role == "tool":
            if places := awaited.get(message.get("tool_call_id")):
                places.pop(0)["content"] = (content if type(content) is str else text_of(message)) or "(no output)"
            else:
                sent.append({"role": "user", "content": f"Result of an earlier call: {text_of(message)}"})
            continue
        calls = message.get("tool_calls")
        if calls and content is None and role == "assistant" and len(message) == 3 and "content" in message:
            origin = getattr(message, "origin", _NO_ORIGIN)
            if len(calls) == 1 and not (origin.reasoning or origin.outcomes):
                result = {"role": "tool", "tool_call_id": (call_id := calls[0].get("id")), "content": _NO_RESULT}
                sent += {**message}, result
                awaited[call_id] = [result]
                continue
            clean = {**message}
        elif type(content) is str and len(message) == 3 and role and content.strip() and message.get("name"):
            clean = {"content": content, "role": role, "name": safe_name(message["name"])}
        else:
            clean = _cleaned(message)
        if role == "user" and not calls:
            sent.append(clean)
            continue
        if stand_in and role == "function" and sent[-1] is stand_in:
            sent.pop()
        origin = getattr(message, "origin", _NO_ORIGIN)
        sent.append(Message.of(clean, origin) if origin.reasoning and role == "assistant" else clean)
        if calls:
            results = [{"role": "tool", "tool_call_id": call.get("id"), "content": _NO_RESULT} for call in calls]
            sent += results
            awaited |= _by_id(results, origin.outcomes)  # some servers use one id again in every turn
        elif origin.outcomes and "function_call" in clean:
            name = safe_name(clean["function_call"].get("name") or "unnamed")
            sent.append(stand_in := {"role": "function", "name": name, "content": origin.outcomes[-1]})
    return sent or [{"role": "user", "content": NUDGE}]


def _by_id(results: list[Json], outcomes: list[str] | None) -> dict[str | None, list[Json]]:
    """The places for a turn's results. Until a result fills one, it holds what is known of its call."""
    if outcomes:
        for result, outcome in zip(results, outcomes, strict=False):
            result["content"] = outcome
    places: dict[str | None, list[Json]] = {}
    for result in results:
        places.setdefault(result["tool_call_id"], []).append(result)
    return places


def _unpacked(messages: Iterable[Json]) -> list[Json]:
    """Each result as a message of its own, and no empty system message."""
    unpacked = []
    for message in messages:
        if results := message.get("tool_responses"):
            for result in results:
                unpacked.append(result if "role" in result else {"role": "tool", **result})
            if message.get("role") == "tool":
                continue
        if message.get("role") != "system" or message.get("content"):
            unpacked.append(message)
    return unpacked


def _cleaned(message: Json) -> Json:
    clean = dict(message)
    if not clean.keys() <= _SIMPLE:
        clean = {key: value for key, value in clean.items() if key not in _OURS and value is not None and value != []}
        for style in ("tool_calls", "function_call"):
            if message.get(style):
                clean.update({style: message[style], "role": "assistant", "content": message.get("content") or None})
    role, content = clean.setdefault("role", "user"), clean.get("content")
    if name := clean.pop("name", None):
        clean["name"] = safe_name(name)
    is_blank = not content or (isinstance(content, str) and content.isspace())
    if content and not isinstance(content, str | list):
        clean["content"] = str(content)
    elif is_blank and "tool_calls" not in clean and "function_call" not in clean:
        clean["content"] = NUDGE if role == "user" else _SILENCE
    elif role != "user" and isinstance(content, list) and any("image_url" in part for part in content):
        clean["content"] = text_of(clean)  # only a user's turn may hold an image
    return clean


def without_empty_lists(request: Json) -> Json:
    """Servers refuse `tools: []`, and settings about tools when there are none."""
    return {
        key: value
        for key, value in request.items()
        if value is not None and (key not in _NEEDS or request.get(_NEEDS[key]))
    }
