"""Pydantic's validator for an annotation, with stand-ins for the standard types that it would mishandle."""

import operator
import typing
from collections import abc
from contextlib import suppress
from enum import Enum
from functools import cache, reduce
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

_SCALARS = (str, int, float, bool)
_READ_AS_LISTS = (abc.Iterable, abc.Collection)  # pydantic checks the first lazily, and does not know the second


def adapter_for(annotation: Any) -> Any:
    """A `TypeAdapter`, or None for a type that cannot be checked."""
    if isinstance(annotation, str):
        return None
    if any(annotation is scalar for scalar in _SCALARS):
        return _scalar_adapter(annotation)
    return _adapter(_stand_in(annotation, ()))


def _adapter(annotation: Any) -> Any:
    from pydantic import ConfigDict, PydanticUserError, TypeAdapter

    for config in (ConfigDict(coerce_numbers_to_str=True), None):  # a model class brings its own config
        with suppress(PydanticUserError):
            return TypeAdapter(annotation, config=config)
    return None


_scalar_adapter = cache(_adapter)  # a served team registers its tools again for every turn


def _stand_in(annotation: Any, enclosing: tuple[type, ...]) -> Any:
    if typing.is_typeddict(annotation) and annotation not in enclosing:
        return _checkable_typed_dict(annotation, (*enclosing, annotation))
    origin, given = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Literal:
        return _literal_by_value(annotation) if any(isinstance(one, Enum) for one in given) else annotation
    if origin is Annotated:
        return Annotated[(_stand_in(given[0], enclosing), *given[1:])]
    arguments = tuple(_stand_in(argument, enclosing) for argument in given)
    if origin in _READ_AS_LISTS:
        return list[arguments or Any]  # type: ignore[misc]
    if all(map(operator.is_, arguments, given)):
        return annotation
    return reduce(operator.or_, arguments) if origin in (Union, UnionType) else origin[arguments]


def _checkable_typed_dict(kind: type, enclosing: tuple[type, ...]) -> Any:
    """Before Python 3.12, pydantic takes only the `TypedDict` of typing_extensions."""
    from typing_extensions import TypedDict

    try:
        hints = get_type_hints(kind, include_extras=True)
    except NameError:
        return kind
    fields = {}
    for key, hint in hints.items():
        if get_origin(hint) in (typing.Required, typing.NotRequired):
            fields[key] = _stand_in(hint, enclosing)
        else:
            presence: Any = typing.Required if key in kind.__required_keys__ else typing.NotRequired  # type: ignore[attr-defined]
            fields[key] = presence[_stand_in(hint, enclosing)]
    twin = TypedDict(kind.__name__, fields)  # type: ignore[misc]
    twin.__doc__ = kind.__doc__
    return twin


def _literal_by_value(literal: Any) -> Any:
    """The schema of `Literal[Colour.RED]` asks for the member's value, so that value must be accepted."""
    from pydantic import BeforeValidator

    members = [one for one in get_args(literal) if isinstance(one, Enum)]
    return Annotated[literal, BeforeValidator(lambda value: next((m for m in members if m.value == value), value))]
