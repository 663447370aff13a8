"""Grammars, in llguidance's Lark dialect, that leave a model only well-formed JSON and calls to write."""

import json
from typing import Any

from tertulia.models.local.traits import CLOSE, OPEN, Traits


def for_reply(
    functions: list[dict[str, Any]], schema: dict[str, Any] | None, traits: Traits, *, forced: bool, many: bool
) -> str | None:
    """Allow calls to `functions`, or unless one is `forced` an answer: JSON if there is a `schema`, else words."""
    answer = "TEXT" if schema is None else _json(schema, ",", ":")
    # A tag that is one token in the vocabulary is named bare, and no text can contain it.
    opening, closing, thought = (tag if tag in traits.tokens else json.dumps(tag) for tag in (OPEN, CLOSE, "</think>"))
    skip = f'{thought} "\\n\\n"' if traits.always_thinks else ""  # Or the reply would count as thinking.
    if not functions:
        return None if schema is None else f"start: {skip} {answer}"
    calls = "call" + (f' ("\\n" {opening} call){{0,7}}' if many else "")
    if forced:
        start = f"{opening} {calls}"
    elif schema is not None:
        start = f"answer | {opening} {calls}"
    else:
        start = f"answer | answer {opening} {calls}" if OPEN in traits.tokens else f"answer | lead {calls}"
    bodies = [
        json.dumps(f'{{"name": {json.dumps(function["name"])}, "arguments": ')
        + _json({"type": "object", **(function.get("parameters") or {"properties": {}})}, ", ", ": ")
        for function in functions
    ]
    return "\n".join(
        [
            f"start: {skip} ({start})",
            f"answer: {answer}",
            f"lead[lazy]: TEXT {json.dumps(OPEN)}",
            f'call: "\\n"? ({" | ".join(f"body{i}" for i in range(len(bodies)))}) "}}" "\\n"? {closing}',
            *(f"body{i}: {body}" for i, body in enumerate(bodies)),
            r"TEXT: /(.|\n)*/",
        ]
    )


def _json(schema: dict[str, Any], comma: str, colon: str) -> str:
    # Free whitespace lets a small model write blank lines until it is cut off.
    options = {"whitespace_flexible": False, "item_separator": comma, "key_separator": colon, "lenient": True}
    return " %json " + json.dumps({**_closed(schema), "x-guidance": options})


def _closed(schema: Any) -> Any:
    """Forbid keys that a schema does not list, which a small model would invent without end."""
    if isinstance(schema, list):
        return [_closed(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    result = dict(schema)
    for key in schema.keys() & {"items", "prefixItems", "anyOf", "oneOf", "additionalProperties"}:
        result[key] = _closed(schema[key])
    for key in schema.keys() & {"properties", "$defs", "definitions"}:
        result[key] = {name: _closed(part) for name, part in schema[key].items()}
    if "properties" in schema and set(schema.get("required", [])) <= schema["properties"].keys():
        result.setdefault("additionalProperties", False)
    return result
