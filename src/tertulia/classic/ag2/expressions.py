"""`ContextExpression`: a test of context variables, in a small part of Python's syntax."""

import ast
import re
from collections.abc import Sized
from operator import eq, ge, gt, le, lt, ne
from typing import Any

from tertulia.classic.ag2.context import ContextVariables

__all__ = ["ContextExpression"]

_TOKEN = re.compile(r"""(?P<text>'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")|\$\{(?P<variable>[^{}]+)\}|!(?!=)|&&?|\|\|?|\n""")
_WORDS = {"!": " not ", "&": " and ", "|": " or ", "\n": " "}
_COMPARISONS = {ast.Eq: eq, ast.NotEq: ne, ast.Lt: lt, ast.LtE: le, ast.Gt: gt, ast.GtE: ge}


class ContextExpression:
    """A test such as `${tier} == 'gold' and len(${cart}) > 0`.

    It may hold variables, Python's literals, comparisons, brackets, `len` of a variable, and `not`, `and` and `or`
    (or `!`, `&` and `|`). A list or a dict stands for its truth value.

    Args:
        expression: The test.

    Raises:
        SyntaxError: It cannot be read.
        ValueError: It uses another operation.
    """

    def __init__(self, expression: str) -> None:
        self.expression = expression
        self._keys: dict[str, str] = {}  # by the Python name that stands for each. Values never become source text.
        try:
            tree = ast.parse(_TOKEN.sub(self._as_python, expression).strip(), mode="eval")
        except SyntaxError as error:
            raise SyntaxError(f"The expression {expression!r} cannot be read: {error.msg}.") from None
        self._check(tree.body)
        self._tree = tree.body

    def __repr__(self) -> str:
        return f"ContextExpression({self.expression!r})"

    def evaluate(self, context_variables: ContextVariables) -> bool:
        """Whether the test holds for these variables. A missing one raises `KeyError`, even if it would not matter."""
        if missing := [key for key in self._keys.values() if key not in context_variables]:
            raise KeyError(f"The expression {self.expression!r} needs the context variable {missing[0]!r}.")
        try:
            return bool(_value(self._tree, {name: context_variables[key] for name, key in self._keys.items()}))
        except TypeError as error:
            raise ValueError(f"The expression {self.expression!r} cannot be evaluated: {error}.") from None

    def _as_python(self, token: re.Match[str]) -> str:
        if token["variable"]:
            name = f"variable_{len(self._keys)}_"
            self._keys[name] = token["variable"]
            return f" {name} "
        return token["text"] or _WORDS[token[0][0]]

    def _check(self, node: ast.expr) -> None:
        match node:
            case ast.Name(name) | ast.Call(ast.Name("len"), [ast.Name(name)], []) if name in self._keys:
                parts = []
            case ast.BoolOp(_, values):
                parts = values
            case ast.UnaryOp(ast.Not(), operand):
                parts = [operand]
            case ast.Compare(left, operators, others) if all(type(one) in _COMPARISONS for one in operators):
                parts = [left, *others]
            case _:
                parts = []
                self._check_literal(node)
        for part in parts:
            self._check(part)

    def _check_literal(self, node: ast.expr) -> None:
        try:
            ast.literal_eval(node)
        except ValueError:
            raise ValueError(
                f"The expression {self.expression!r} may hold only variables written ${{name}}, literals, "
                "comparisons, not, and, or and len(${name})."
            ) from None


def _value(node: ast.expr, variables: dict[str, Any]) -> Any:
    match node:
        case ast.Name(name):
            value = variables[name]
            return bool(value) if isinstance(value, list | dict) else value
        case ast.Call(ast.Name("len"), [ast.Name(name)]):
            return len(variables[name]) if isinstance(variables[name], Sized) else 0
        case ast.BoolOp(operator, parts):
            for part in parts:
                value = _value(part, variables)
                if bool(value) is isinstance(operator, ast.Or):
                    break
            return value
        case ast.UnaryOp(ast.Not(), operand):
            return not _value(operand, variables)
        case ast.Compare(left, operators, others):
            values = [_value(part, variables) for part in (left, *others)]
            return all(_COMPARISONS[type(op)](a, b) for op, a, b in zip(operators, values, values[1:], strict=False))
    return ast.literal_eval(node)
