"""The inference API of AutoGen 0.1, and the search for its best settings. Names load on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tertulia.tuning.code_eval import eval_function_completions
    from tertulia.tuning.completion import ChatCompletion, Completion
    from tertulia.tuning.math_utils import eval_math_responses

__all__ = ["ChatCompletion", "Completion", "eval_function_completions", "eval_math_responses"]
_HOMES = dict(zip(__all__, ("completion", "completion", "code_eval", "math_utils"), strict=True))


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
