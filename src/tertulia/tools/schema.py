"""A function's signature, as the JSON schema that a model reads."""

import json
import re
import textwrap
from collections.abc import Callable
from typing import Any

from tertulia.messages import Json
from tertulia.tools.signature import EMPTY, Parameter, Signature, docstring_of, name_of

_COMMON_FORMATS = {"date", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "time", "uuid"}
_SCALAR_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}
_HOLD_VALUES = {"default", "examples", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
_ARGS_SECTION = re.compile(r"^Args: *\n((?:[ \t]+.*(?:\n|\Z))+)", re.MULTILINE)
_ARGS_ENTRY = re.compile(r"^(\w+)(?: \(.*?\))?:(.*(?:\n[ \t]+.*)*)", re.MULTILINE)
_LOOKAROUND = re.compile(r"\(\?<?[=!]")


def get_function_schema(f: Callable[..., Any], *, name: str | None = None, description: str) -> Json:
    """The `tools` entry for a function.

    Args:
        f: Any callable. An `Annotated` string, a `Field` or the docstring's `Args:` describes a parameter. What
            the program supplies, such as a partial's arguments or the `Session`, is left out.
        name: What the model calls it. By default, the function's name.
        description: What the model is told that it does.

    Raises:
        TypeError: A required parameter has no annotation, or one that JSON cannot express.
    """
    name = name or name_of(f)
    parameters = list(Signature(f).parameters.values())
    if untyped := [p.name for p in parameters if p.annotation is EMPTY and p.is_required]:
        raise TypeError(f"Annotate these parameters of the tool {name} with their types: {', '.join(untyped)}.")
    if unresolved := [p.name for p in parameters if isinstance(p.annotation, str)]:
        raise TypeError(f"The types of {', '.join(unresolved)} in the tool {name} must be defined at module level.")
    shown = [p for p in parameters if _has_schema(p)]
    if opaque := [p.name for p in parameters if p.is_required and p not in shown]:
        raise TypeError(
            f"A model cannot write {', '.join(opaque)} of the tool {name} as JSON. "
            f"Give it a plainer type, or bind it yourself: functools.partial({name}, {opaque[0]}=...)."
        )
    docstring = docstring_of(f) or ""
    summary, notes = _without_args_section(docstring)
    for parameter in shown:
        parameter.description = parameter.description or notes.get(parameter.name)
    if description == docstring and summary:  # so that the model does not read the section twice
        description = summary
    return {"type": "function", "function": {"description": description, "name": name, "parameters": _object(shown)}}


def _without_args_section(docstring: str) -> tuple[str, dict[str, str]]:
    """The rest of a Google-style docstring, and what its `Args:` says of each parameter."""
    section = _ARGS_SECTION.search(docstring)
    entries = list(_ARGS_ENTRY.finditer(textwrap.dedent(section[1]))) if section else []
    if not section or not entries:
        return docstring, {}
    rest = f"{docstring[: section.start()].rstrip()}\n\n{docstring[section.end() :].lstrip()}"
    return rest.strip(), {entry[1]: " ".join(entry[2].split()) for entry in entries}


def _is_scalar(parameter: Parameter) -> bool:
    return type(parameter.annotation) is type and parameter.annotation in _SCALAR_TYPES


def _has_schema(parameter: Parameter) -> bool:
    if _is_scalar(parameter):
        return True
    if parameter.adapter is None:
        return False
    from pydantic import PydanticUserError

    try:
        schema = parameter.adapter.json_schema()
    except PydanticUserError:
        return False
    return bool(schema.get("type") != "null")  # all that is left of `Callable | None`


def _object(parameters: list[Parameter]) -> Json:
    schemas, definitions = _schemas(parameters)
    properties = {p.name: _property(p, schemas[p.name], definitions) for p in parameters}
    whole = {"type": "object", "properties": properties, "required": [p.name for p in parameters if p.is_required]}
    if "#/$defs/" in str(properties):
        whole["$defs"] = definitions
    portable: Json = _portable(whole)
    return portable


def _schemas(parameters: list[Parameter]) -> tuple[Json, Json]:
    """Each one's schema by its name, and the definitions to which those refer."""
    # A served team registers its tools again for every turn, and pydantic's generator is slow to set up.
    if all(map(_is_scalar, parameters)):
        return {p.name: {"type": _SCALAR_TYPES[p.annotation]} for p in parameters}, {}
    from pydantic import TypeAdapter

    # Made together, so that models which several parameters share are defined once, at the root.
    schemas, shared = TypeAdapter.json_schemas([(p.name, "validation", p.adapter) for p in parameters])
    return {name: schema for (name, _), schema in schemas.items()}, shared.get("$defs", {})


def _property(parameter: Parameter, schema: Json, definitions: Json) -> Json:
    schema = dict(schema)
    if reference := schema.pop("$ref", None):
        schema = definitions[reference.rpartition("/")[2]] | schema
    if parameter.default is not EMPTY:
        schema |= _default(parameter.default)
    schema["description"] = parameter.description or schema.get("description", parameter.name)
    return schema


def _default(value: Any) -> Json:
    """A sentinel, a client or a secret is not shown: its text would mislead the model, or leak."""
    from pydantic_core import to_jsonable_python

    if hasattr(value, "get_secret_value"):
        return {}
    try:
        return {"default": to_jsonable_python(value)}
    except ValueError:
        return {}


def _portable(schema: Any) -> Any:
    """Without the keywords that some providers refuse. Arguments are still checked against the whole type."""
    if not isinstance(schema, dict):
        return schema
    schema = {key: value for key, value in schema.items() if key not in _HOLD_VALUES or _is_json(value)}
    for key in ("properties", "$defs", "patternProperties"):
        if key in schema:
            schema[key] = {name: _portable(inner) for name, inner in schema[key].items()}
    for key in ("anyOf", "oneOf", "allOf", "prefixItems"):
        if key in schema:
            schema[key] = [_portable(inner) for inner in schema[key]]
    for key in ("items", "additionalProperties"):
        if key in schema:
            schema[key] = _portable(schema[key])
    _simplify(schema)
    return schema


def _simplify(schema: Json) -> None:
    for key in ("uniqueItems", "discriminator"):
        schema.pop(key, None)
    if "oneOf" in schema:
        schema["anyOf"] = schema.pop("oneOf")
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    if _LOOKAROUND.search(schema.get("pattern", "")):
        del schema["pattern"]
    if "format" in schema and schema["format"] not in _COMMON_FORMATS:
        _add_note(schema, f"format: {schema.pop('format')}")
    if places := schema.pop("prefixItems", None):
        kinds = [place for index, place in enumerate(places) if place not in places[:index]]
        schema["items"] = kinds[0] if len(kinds) == 1 else {"anyOf": kinds}
        if len(kinds) > 1:
            _add_note(schema, f"in order: {', '.join(map(_label, places))}")
    if schema.get("type") == "array":
        schema.setdefault("items", {})


def _add_note(schema: Json, note: str) -> None:
    schema["description"] = f"{schema['description']} ({note})" if "description" in schema else note


def _label(schema: Json) -> str:
    return str(schema.get("title") or schema.get("type") or schema.get("$ref", "any").rpartition("/")[2])


def _is_json(value: Any) -> bool:
    """Infinity, as a default or a limit, would make the whole request invalid."""
    try:
        json.dumps(value, allow_nan=False)
    except ValueError:
        return False
    return True
