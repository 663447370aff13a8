"""Classic AutoGen's helpers for reading a function's signature."""

import inspect
from collections.abc import Callable
from typing import Any

from tertulia.classic.ag2.tools import load_basemodels_if_needed, serialize_to_str
from tertulia.messages import Json
from tertulia.tools import get_function_schema
from tertulia.tools.signature import EMPTY, resolved_annotation

__all__ = [
    "get_default_values",
    "get_function_schema",
    "get_missing_annotations",
    "get_param_annotations",
    "get_required_params",
    "get_typed_annotation",
    "get_typed_return_annotation",
    "get_typed_signature",
    "load_basemodels_if_needed",
    "serialize_to_str",
]


def get_typed_annotation(annotation: Any, globalns: Json) -> Any:
    """The annotation as a type, with any names that were written as text looked up in `globalns`."""
    return resolved_annotation(annotation, globalns)


def get_typed_signature(call: Callable[..., Any]) -> inspect.Signature:
    """The function's signature, with annotations that were written as text resolved."""
    return inspect.signature(call, eval_str=True)


def get_typed_return_annotation(call: Callable[..., Any]) -> Any:
    """The function's return type, or None if it has no annotation."""
    annotation = get_typed_signature(call).return_annotation
    return None if annotation is EMPTY else annotation


def get_param_annotations(typed_signature: inspect.Signature) -> Json:
    """The types of the signature's annotated parameters, by name."""
    return {name: p.annotation for name, p in typed_signature.parameters.items() if p.annotation is not EMPTY}


def get_required_params(typed_signature: inspect.Signature) -> list[str]:
    """The names of the signature's parameters that have no default."""
    return [name for name, parameter in typed_signature.parameters.items() if parameter.default is EMPTY]


def get_default_values(typed_signature: inspect.Signature) -> Json:
    """The signature's defaults, by name."""
    return {name: p.default for name, p in typed_signature.parameters.items() if p.default is not EMPTY}


def get_missing_annotations(typed_signature: inspect.Signature, required: list[str]) -> tuple[set[str], set[str]]:
    """The signature's parameters without an annotation: those in `required`, and the others."""
    missing = typed_signature.parameters.keys() - get_param_annotations(typed_signature).keys()
    return missing & set(required), missing - set(required)
