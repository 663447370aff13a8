"""Turns a history into messages that a strict server accepts. The history itself is left alone."""

from collections.abc import Iterable, Iterator

from tertulia.messages import Json, Message, safe_name, text_of

NUDGE = "Go on, or say TERMINATE if the task is finished."
_SILENCE = "(no reply)"
_NO_RESULT = "This call has no result: it was not run, or did not finish."
_OURS = (
    "context", "tool_responses", "override_role", "tool_call_id", "tool_calls", "function_call", "think",
    "thinking_parts",
)  # fmt: skip
_SIMPLE = frozenset({"content", "role", "name"})


def valid_messages(messages: Iterable[Json]) -> list[Json]:
    """Each call is followed by its result, names are safe, and no turn is blank."""
    sent: list[Json] = []
    awaited: dict[str | None, list[Json]] = {}  # each call's result has a place straight after the call
    stand_in = None  # for the result of an old-style call
    for message in _unpacked(messages):
        role = message.get("role")
        if role == "tool":
            if places := awaited.get(message.get("tool_call_id")):
                text = message.get("content")
                places.pop(0)["content"] = (text if type(text) is str else text_of(message)) or "(no output)"
            else:
                sent.append({"role": "user", "content": f"Result of an earlier call: {text_of(message)}"})
            continue
        if role == "function" and sent and sent[-1] is stand_in:
            sent.pop()
        calls, content = message.get("tool_calls"), message.get("content")
        # Nearly every message has one of two shapes, and the whole history passes through here for each request.
        if calls and len(message) == 3 and role == "assistant" and content is None and "content" in message:
            sent.append({**message})
        elif len(message) == 3 and role and type(content) is str and content.strip() and message.get("name"):
            sent.append({"content": content, "role": role, "name": safe_name(message["name"])})
        else:
            sent.append(_cleaned(message))
        origin = getattr(message, "origin", None)
        if origin and origin.reasoning and role == "assistant":
            sent[-1] = Message.of(sent[-1], origin)
        if calls:
            places_by_id: dict[str | None, list[Json]] = {}
            outcomes = iter((origin and origin.outcomes) or ())
            for call in calls:
                sent.append({"role": "tool", "tool_call_id": call.get("id"), "content": next(outcomes, _NO_RESULT)})
                places_by_id.setdefault(call.get("id"), []).append(sent[-1])
            awaited |= places_by_id  # some servers use one id again in every turn
        elif origin and origin.outcomes and message.get("function_call"):
            name = safe_name(message["function_call"].get("name") or "unnamed")
            sent.append(stand_in := {"role": "function", "name": name, "content": origin.outcomes[-1]})
    return sent or [{"role": "user", "content": NUDGE}]


def _unpacked(messages: Iterable[Json]) -> Iterator[Json]:
    for message in messages:
        results, role = message.get("tool_responses"), message.get("role")
        for result in results or ():
            yield result if "role" in result else {"role": "tool", **result}
        if not (results and role == "tool") and (role != "system" or message.get("content")):
            yield message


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
    unset = {key for key in ("tools", "functions", "stop") if not request.get(key)}
    unset |= {"tool_choice", "parallel_tool_calls"} if "tools" in unset else set()
    unset |= {"function_call"} if "functions" in unset else set()
    return {key: value for key, value in request.items() if key not in unset and value is not None}
