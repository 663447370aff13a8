"""A request's messages, rewritten for a chat template that may know nothing of tools."""

import json

from tertulia.errors import ModelError
from tertulia.messages import Json
from tertulia.models.local.grammar import OPEN


def normalized(message: Json) -> Json:
    """A message with plain text for content, and with an old-style function call or result as a tool's."""
    role = {"developer": "system", "function": "tool"}.get(message["role"], message["role"])
    result: Json = {"role": role, "content": _text(message.get("content"))}
    if message.get("function_call"):
        result["tool_calls"] = [{"id": "call", "type": "function", "function": message["function_call"]}]
    elif message.get("tool_calls"):
        result["tool_calls"] = message["tool_calls"]
    if role == "tool":
        result["tool_call_id"] = message.get("tool_call_id", "call")
    return result


def calls_as_text(messages: list[Json]) -> list[Json]:
    """Tell each call with its result. A model that was not trained on calls would echo a turn that held one."""
    told = []
    calls = {}
    for message in messages:
        for call in message.get("tool_calls", []):
            calls[call.get("id")] = f"{call['function']['name']}({call['function'].get('arguments') or ''})"
        if message["role"] == "tool":
            told.append(user(f"{calls.get(message['tool_call_id'], 'The function')} returned: {message['content']}"))
        elif message["content"] or "tool_calls" not in message:
            told.append({"role": message["role"], "content": message["content"]})
    return told


def lesson(functions: list[Json], *, is_small: bool) -> list[Json]:
    """Present functions to a model by example, which it follows better than instructions."""
    lines = ["You can call these functions:"]
    examples = []
    for function in functions:
        name, purpose = function["name"], function.get("description") or function["name"]
        parameters = (function.get("parameters") or {}).get("properties", {})
        lines.append(f"{name}({', '.join(parameters)}): {purpose}")
        call = json.dumps({"name": name, "arguments": dict.fromkeys(parameters, "...")})
        examples += _exchange(purpose, OPEN + call)
    in_words = _exchange("Good morning!", "Good morning! How can I help?")
    if not is_small:  # A larger model is too eager to call, and a small one would be put off altogether.
        lines.append("When none of them fits, answer in words.")
        in_words += _exchange("How many legs has a spider?", "A spider has eight legs.")
    # With fewer than three calls to imitate, a model rarely makes one.
    return [{"role": "system", "content": "\n".join(lines)}, *in_words, *(examples * 3)[:6]]


def _exchange(asked: str, answered: str) -> list[Json]:
    return [user(asked), {"role": "assistant", "content": answered}]


def user(text: str) -> Json:
    """A user's message."""
    return {"role": "user", "content": text}


def _text(content: str | list[Json] | None) -> str:
    if not isinstance(content, list):
        return content or ""
    if other := [part.get("type") for part in content if part.get("type") != "text"]:
        raise ModelError(f"The embedded model reads only text, not {other[0]}. Use a hosted model for this message.")
    return "\n".join(part["text"] for part in content)
