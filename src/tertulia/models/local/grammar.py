"""Grammars, in llguidance's Lark dialect, that leave a model only well-formed JSON and calls to write."""

import json
from typing import Any

from tertulia.errors import ModelError, require
from tertulia.messages import Json

OPEN, CLOSE = "<tool_call>", "</tool_call>"
"""The tags that many open models have seen around a call."""


def for_reply(functions: list[Json], schema: Json | None, *, forced: bool) -> str:
    """Allow one call to any of `functions` or, unless that is `forced`, an answer: JSON for a `schema`, else words."""
    choices = [_call(function) for function in functions]
    if not forced:
        choices.append(r"/[^<\s](.|\n)*/" if schema is None else _json(schema, ",", ":"))
    grammar = "%llguidance {}\nstart: " + "\n | ".join(choices)
    # llama.cpp would ignore a grammar that does not compile, and let the model write anything.
    if fault := require("llguidance", "local").LLMatcher.validate_grammar(grammar):
        cause = fault.splitlines()[0].partition(": ")[2]
        raise ModelError(f"The embedded model {cause}. Check the schemas in response_format and tools.")
    return grammar


def _call(function: Json) -> str:
    opening = f'{OPEN}{{"name": {json.dumps(function["name"])}, "arguments": '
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
