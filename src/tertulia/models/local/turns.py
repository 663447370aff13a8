"""OpenAI messages and functions, written as the plain alternating turns that any chat template takes."""

import json
from typing import Any

from tertulia.errors import ModelError
from tertulia.models.local.traits import CLOSE, OPEN

Turn = tuple[str, str]

LABEL = "{name} said:"
RESULTS = ("tool", "function")


def history(messages: list[dict[str, Any]], *, named: bool, knows_tools: bool) -> list[Turn]:
    turns: list[Turn] = []
    asked: dict[str | None, str] = {}
    for message in messages:
        role, text = message["role"], _text(message.get("content"))
        calls = {call.get("id"): call["function"] for call in message.get("tool_calls") or []}
        if message.get("function_call"):
            calls[None] = message["function_call"]
        if role in RESULTS and knows_tools:
            role, text = "user", f"<tool_response>\n{text}\n</tool_response>"
        elif role in RESULTS:
            role, text = "user", f"{asked.get(message.get('tool_call_id'), 'The function')} returned: {text}"
        elif role == "user" and named and message.get("name"):
            text = f"{LABEL.format(name=message['name'])}\n{text}"
        elif calls and knows_tools:
            text = "\n".join([text, *(_call(c["name"], c.get("arguments") or "{}") for c in calls.values())]).lstrip()
        elif calls:  # Such a model would echo a turn that holds a call, so the call is told with its result.
            asked |= {key: f"{call['name']}({call.get('arguments') or ''})" for key, call in calls.items()}
            if not text:
                continue
        turns.append(("system" if role == "developer" else role, text))
    return turns


def offer(functions: list[dict[str, Any]]) -> list[Turn]:
    """Present functions to a model that was trained to call them."""
    listed = "\n".join(json.dumps({"type": "function", "function": f}, ensure_ascii=False) for f in functions)
    how = f"To call one, write:\n{_call('NAME', '{...}')}\nWhen you need none, or have the result, answer in words."
    return [("system", f"You can call these functions:\n<tools>\n{listed}\n</tools>\n{how}")]


def lesson(functions: list[dict[str, Any]]) -> list[Turn]:
    """Present functions to a model that was not: it ignores instructions, but follows examples."""
    lines = ["You can call these functions:"]
    examples = []
    for function in functions:
        name, purpose = function["name"], function.get("description") or function["name"]
        parameters = (function.get("parameters") or {}).get("properties", {})
        lines.append(f"{name}({', '.join(parameters)}): {purpose}")
        examples += [("user", purpose), ("assistant", _call(name, json.dumps(dict.fromkeys(parameters, "..."))))]
    greeting = [("user", "Good morning!"), ("assistant", "Good morning! How can I help?")]
    return [("system", "\n".join(lines)), *greeting, *(examples * 3)[:6]]  # With fewer than three it rarely calls.


def alternate(turns: list[Turn]) -> list[Turn]:
    """Join neighbours of one role, and keep the system role for the opening: many templates insist on both."""
    groups: list[tuple[str, list[str]]] = []
    for role, text in turns:
        if role == "system" and not text:
            continue
        if role == "system" and groups and groups[-1][0] != "system":
            role = "user"
        if not groups or groups[-1][0] != role:
            groups.append((role, []))
        groups[-1][1].append(text)
    return [(role, "\n\n".join(texts)) for role, texts in groups]


def _call(name: str, arguments: str) -> str:
    return f'{OPEN}\n{{"name": "{name}", "arguments": {arguments}}}\n{CLOSE}'


def _text(content: str | list[dict[str, Any]] | None) -> str:
    if not isinstance(content, list):
        return content or ""
    if other := [part.get("type") for part in content if part.get("type") != "text"]:
        raise ModelError(f"The embedded model reads only text, not {other[0]}. Use a hosted model for this message.")
    return "\n".join(part["text"] for part in content)
