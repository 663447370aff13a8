"""The arguments that a model wrote, read and converted to a function's types."""

import json
from contextlib import suppress
from typing import Any

from tertulia.errors import ToolError
from tertulia.messages import Json
from tertulia.tools.signature import Parameter, Signature

_MOST_PROBLEMS = 10
_decode = json.JSONDecoder(strict=False).decode  # models write raw line breaks inside strings


def parse_arguments(text: str | Json | None) -> Json:
    """A call's arguments as a dict. Raises `ToolError`, in words for the model, if `text` is no JSON object."""
    try:
        arguments = _loads(text) if isinstance(text, str) else text
        if isinstance(arguments, str) and arguments.lstrip().startswith("{"):  # encoded twice
            arguments = _loads(arguments)
    except (ValueError, RecursionError) as error:
        raise ToolError(f"{error}\nThe arguments must be valid JSON.") from None
    if not isinstance(arguments, dict | None):
        raise ToolError("The arguments must be a JSON object, with a key for each parameter.")
    return arguments or {}


def arguments_or_text(text: str | Json | None) -> Any:
    """For a record of the call: the arguments, or as they were written if they cannot be read."""
    try:
        return parse_arguments(text)
    except ToolError:
        return text


def _loads(text: str) -> Any:
    return _decode(text.strip() or "{}")


def converted(signature: Signature, arguments: Json) -> Json:
    """The arguments in their annotated types, with the defaults of `Field`s. Raises `ToolError` for a wrong one."""
    result = dict(arguments)
    problems: list[str] = []
    for name, parameter in signature.parameters.items():
        if name in arguments:
            try:
                result[name] = _value(parameter, arguments[name])
            except ToolError as error:
                problems += error.args
        elif parameter.field is not None and parameter.is_required:
            problems.append(f"{name}: Field required")
        elif parameter.field is not None:
            result[name] = parameter.default_value()
    if problems:
        raise ToolError(f"Invalid argument. {'; '.join(problems[:_MOST_PROBLEMS])}")
    return result


def _value(parameter: Parameter, value: Any) -> Any:
    if (type(value) is parameter.annotation and type(value) in (str, int, float, bool)) or parameter.adapter is None:
        return value
    from pydantic import ValidationError

    try:
        return _validated(parameter.adapter, value)
    except ValidationError as error:
        if value is None and not parameter.is_required:  # models send null for what they mean to leave out
            return parameter.default_value()
        failures = error.errors()
    # Models also send a list or an object as JSON text, at any depth.
    decoded = _decoded(value, {failure["input"] for failure in failures if isinstance(failure["input"], str)})
    if decoded is not value and decoded != value:
        return _value(parameter, decoded)
    raise ToolError(*(f"{'.'.join(map(str, (parameter.name, *e['loc'])))}: {e['msg']}" for e in failures))


def _validated(adapter: Any, value: Any) -> Any:
    """A strict type takes a date or a tuple only as JSON, which is the one way that a model can write it."""
    from pydantic import ValidationError

    try:
        return adapter.validate_python(value)
    except ValidationError:
        with suppress(ValueError, TypeError):
            return adapter.validate_json(json.dumps(value))
        raise


def _decoded(value: Any, refused: set[str]) -> Any:
    """The value, with each refused text that holds JSON replaced by what it holds."""
    if isinstance(value, dict):
        return {key: _decoded(item, refused) for key, item in value.items()}
    if isinstance(value, list):
        return [_decoded(item, refused) for item in value]
    if isinstance(value, str) and value in refused and value.strip():
        with suppress(ValueError, RecursionError):
            return _loads(value)
    return value
