"""Grammars, in llguidance's Lark dialect, that leave a model only well-formed JSON and calls to write."""

import json
from typing import Any

from tertulia.errors import ModelError, require
from tertulia.messages import Json

OPEN = "<tool_call>"
"""The tag that many open models have seen before a call."""


def for_reply(functions: list[Json], schema: Json | None, *, forced: bool) -> str:
    """Allow one call to any of `functions` or, unless that is `forced`, an answer: JSON for a `schema`, else words."""
    tag, call = json.dumps(OPEN), f"({' | '.join(map(_call, functions))})"
    if forced:
        start = f"{tag} {call}"
    elif schema is None:
        start = f"words | opening {call}\nwords: TEXT\nopening[lazy]: TEXT {tag}\nTEXT: /(.|\\n)*/"
    else:
        start = _json(schema, ",", ":") + (f" | {tag} {call}" if functions else "")
    grammar = f"%llguidance {{}}\nstart: {start}"
    # llama.cpp would ignore a grammar that does not compile, and let the model write anything.
    if fault := require("llguidance", "local").LLMatcher.validate_grammar(grammar):
        cause = fault.splitlines()[0].partition(": ")[2]
        raise ModelError(f"The embedded model {cause}. Check the schemas in response_format and tools.")
    return grammar


def _call(function: Json) -> str:
    opening = f'{{"name": {json.dumps(function["name"])}, "arguments": '
    arguments = _json({"type": "object", **(function.get("parameters") or {"properties": {}})}, ", ", ": ")
    return f'{json.dumps(opening)} {arguments} "}}"'


def _json(schema: Json, comma: str, colon: str) -> str:
    # Free whitespace lets a small model write blank lines until it is cut off.
    options = {"whitespace_flexible": False, "item_separator": comma, "key_separator": colon, "lenient": True}
    return "%json " + json.dumps({**_closed(schema), "x-guidance": options})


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
