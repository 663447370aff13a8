"""What a callable takes: the parameters that a model fills in, and those that the program keeps for itself."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from tertulia.session import Session
from tertulia.tools.annotations import adapter_for

EMPTY: Any = inspect.Parameter.empty


@dataclass(frozen=True)
class Supplied:
    """As a default or inside `Annotated`, hides a parameter. `provide` takes the executing agent and gives the value.

    A class asks for the same treatment, wherever it is an annotation, with a class method `supply_to_tool(agent)`.
    """

    provide: Callable[[Any], Any]


@dataclass
class Parameter:
    """One that the model fills in."""

    name: str
    annotation: Any
    default: Any = EMPTY
    description: str | None = None
    field: Any = None  # pydantic's `Field(...)`, whose default Python would not apply

    @property
    def is_required(self) -> bool:
        return self.default is EMPTY if self.field is None else self.field.is_required()

    @cached_property
    def adapter(self) -> Any:
        """Pydantic's validator, or None if the type cannot be checked."""
        return None if self.annotation is EMPTY else adapter_for(self.annotation)

    def default_value(self) -> Any:
        return self.default if self.field is None else self.field.get_default(call_default_factory=True)


class Signature:
    """A callable's named parameters, seen through decorators and `functools.partial`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.bound: dict[str, Any] = {}
        self.supplied: dict[str, Supplied] = {}
        self.parameters: dict[str, Parameter] = {}
        self.python = self._unbound(function)
        self.by_position = _by_position(self.python)
        namespace = _namespace(function)
        for parameter in self.python.parameters.values():
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                continue
            annotation = resolved_annotation(parameter.annotation, namespace)
            if supplier := _supplier(parameter.name, annotation, parameter.default):
                self.supplied[parameter.name] = supplier
            else:
                self.parameters[parameter.name] = _described(parameter.name, annotation, parameter.default)

    def _unbound(self, function: Callable[..., Any]) -> inspect.Signature:
        """Python's own signature shows what a partial binds as defaults, which a caller may override."""
        function = inspect.unwrap(function, stop=_changes_signature)
        if not isinstance(function, partial):
            try:
                return inspect.signature(function)
            except ValueError:  # some built-ins have none
                return inspect.signature(lambda *args, **kwargs: None)
        whole = self._unbound(function.func)
        self.bound |= dict(zip(_by_position(whole), function.args, strict=False)) | function.keywords
        return whole.replace(parameters=[p for p in whole.parameters.values() if p.name not in self.bound])

    def split(self, arguments: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """The arguments as `args` and `kwargs`: those before a `/` can only go by position."""
        args, kwargs = [], dict(arguments)
        for parameter in self.python.parameters.values():
            if parameter.kind is not parameter.POSITIONAL_ONLY:
                break
            value = kwargs.pop(parameter.name, parameter.default)
            if value is EMPTY:
                break
            args.append(value)
        return args, kwargs


def _by_position(signature: inspect.Signature) -> list[str]:
    """The names of the parameters that can be given by position, in order."""
    return [name for name, parameter in signature.parameters.items() if parameter.kind < parameter.VAR_POSITIONAL]


def layers(function: Any) -> Iterator[Any]:
    """The callable, then each one that it wraps."""
    while function is not None:
        yield function
        function = function.func if isinstance(function, partial) else getattr(function, "__wrapped__", None)


def name_of(function: Callable[..., Any]) -> str:
    """A partial goes by its function's name, and a callable object by its class's."""
    chain = list(layers(function))
    return next((layer.__name__ for layer in chain if hasattr(layer, "__name__")), type(chain[-1]).__name__)


def docstring_of(function: Callable[..., Any]) -> str | None:
    for layer in layers(function):
        if isinstance(layer, partial) and "__doc__" not in vars(layer):
            continue
        own_call = type(layer).__call__
        is_object = inspect.isfunction(own_call) and not hasattr(layer, "__wrapped__")
        if text := (is_object and own_call.__doc__) or inspect.getdoc(layer):
            return inspect.cleandoc(text)
    return None


def is_async(function: Callable[..., Any]) -> bool:
    """Whether it is async itself. A decorator around an async function may be one that blocks until it is done."""
    while isinstance(function, partial):
        function = function.func
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def _changes_signature(function: Any) -> bool:
    return isinstance(function, partial) or inspect.ismethod(function) or hasattr(function, "__signature__")


def _namespace(function: Callable[..., Any]) -> dict[str, Any]:
    *_, inner = layers(function)
    return getattr(inner, "__globals__", None) or getattr(inspect.getmodule(inner), "__dict__", {})


def resolved_annotation(annotation: Any, namespace: dict[str, Any]) -> Any:
    """An annotation that was written as text stays text if it names something out of reach."""
    if type(annotation) is type:
        return annotation
    holder = SimpleNamespace(__annotations__={"hint": annotation})
    with suppress(NameError, SyntaxError, AttributeError, TypeError):
        return get_type_hints(holder, namespace, include_extras=True)["hint"]
    return annotation


def _parts(annotation: Any) -> Iterator[Any]:
    """The types and the notes in an annotation such as `Annotated[str, "Where"] | None`."""
    if get_origin(annotation) in (Annotated, Union, UnionType):
        for part in get_args(annotation):
            yield from _parts(part)
    else:
        yield annotation


def _supplier(name: str, annotation: Any, default: Any) -> Supplied | None:
    parts = [default, *_parts(annotation)]
    for part in parts:
        if isinstance(part, Supplied):
            return part
    for part in parts[1:]:
        if part is Session:
            return Supplied(lambda agent: Session.current())
        if isinstance(part, type) and hasattr(part, "supply_to_tool"):
            return Supplied(part.supply_to_tool)
    if name == "context_variables":  # AG2's programs ask for their context by this name alone
        wants_dict = any(dict in (part, get_origin(part)) for part in parts[1:])
        return Supplied(lambda agent: agent.context_variables.data if wants_dict else agent.context_variables)
    return None


def _described(name: str, annotation: Any, default: Any) -> Parameter:
    notes = [] if isinstance(annotation, str) else list(_parts(annotation))
    description = next((note for note in notes if isinstance(note, str)), None)
    if not any(map(_is_field, (default, *getattr(annotation, "__metadata__", ())))):
        return Parameter(name, annotation, default, description)

    from pydantic import Field
    from pydantic.fields import FieldInfo

    if isinstance(annotation, str):
        return Parameter(name, annotation, EMPTY, description, default)
    annotation = Any if annotation is EMPTY else annotation
    if default is EMPTY:
        field = FieldInfo.from_annotation(annotation)
    else:
        field = FieldInfo.from_annotated_attribute(annotation, default)
    # Only what applies to a bare type is kept: pydantic warns of a default or an alias there.
    kept = Field(examples=field.examples, discriminator=field.discriminator, json_schema_extra=field.json_schema_extra)
    parts = (field.annotation, *field.metadata, kept)
    limited: Any = Annotated[parts]
    shown_default = EMPTY if field.is_required() or field.default_factory else field.default
    return Parameter(name, limited, shown_default, description or field.description, field)


def _is_field(value: Any) -> bool:
    """Told by name, so that a tool without one need not import pydantic."""
    return any(kind.__name__ == "FieldInfo" and kind.__module__ == "pydantic.fields" for kind in type(value).__mro__)
