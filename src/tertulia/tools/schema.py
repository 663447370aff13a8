"""A function's signature, as the JSON schema that a model reads."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, get_args, get_type_hints

from tertulia.messages import Json

EMPTY = inspect.Parameter.empty


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """The named parameters, with annotations that were written as strings resolved where they can be."""
    inner = inspect.unwrap(getattr(function, "func", function))  # through partial and decorators
    names = getattr(inner, "__globals__", None) or getattr(inspect.getmodule(inner), "__dict__", {})
    found = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            holder = SimpleNamespace(__annotations__={"hint": parameter.annotation})
            with suppress(NameError, SyntaxError):
                parameter = parameter.replace(annotation=get_type_hints(holder, names, include_extras=True)["hint"])
            found.append(parameter)
    return found


def get_function_schema(f: Callable[..., Any], *, name: str | None = None, description: str) -> Json:
    """The `tools` entry for a function. An `Annotated` string describes its parameter."""
    from pydantic import TypeAdapter
    from pydantic_core import to_jsonable_python

    name = name or f.__name__
    parameters = parameters_of(f)
    required = [p.name for p in parameters if p.default is EMPTY]
    if untyped := [p.name for p in parameters if p.annotation is EMPTY and p.name in required]:
        raise TypeError(f"Annotate these parameters of the tool {name} with their types: {', '.join(untyped)}.")
    if unresolved := [p.name for p in parameters if isinstance(p.annotation, str)]:
        raise TypeError(f"The types of {', '.join(unresolved)} in the tool {name} must be defined at module level.")
    typed = [p for p in parameters if p.annotation is not EMPTY]
    # Made together, so that models which several parameters share are defined once, at the root.
    schemas, shared = TypeAdapter.json_schemas([(p.name, "validation", TypeAdapter(p.annotation)) for p in typed])
    definitions = shared.get("$defs", {})
    properties = {}
    for parameter in typed:
        schema = dict(schemas[parameter.name, "validation"])
        if reference := schema.pop("$ref", None):
            schema = definitions[reference.rpartition("/")[2]] | schema
        if parameter.default is not EMPTY:
            schema["default"] = to_jsonable_python(parameter.default, fallback=str)
        notes = [note for note in get_args(parameter.annotation)[1:] if isinstance(note, str)]
        is_annotated = hasattr(parameter.annotation, "__metadata__")
        schema["description"] = notes[0] if notes and is_annotated else schema.get("description", parameter.name)
        properties[parameter.name] = schema
    whole: Json = {"type": "object", "properties": properties, "required": required}
    if "#/$defs/" in str(properties):
        whole["$defs"] = definitions
    return {"type": "function", "function": {"description": description, "name": name, "parameters": whole}}
