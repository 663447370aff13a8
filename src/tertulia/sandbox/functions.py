"""The user's functions, as a module for generated code to import and as stubs for the prompt."""

import ast
import functools
import inspect
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Alias:
    """An import under another name, for `global_imports`.

    Args:
        name: What is imported, such as "numpy".
        alias: The name that it gets, such as "np".
    """

    name: str
    alias: str

    def __str__(self) -> str:
        return f"{self.name} as {self.alias}"


class ImportFromModule:
    """A `from module import ...` statement, for `global_imports`.

    Args:
        module: The module's name.
        imports: The names to take from it.
    """

    def __init__(self, module: str, imports: Sequence[str | Alias]) -> None:
        self.module, self.imports = module, imports


Import = str | Alias | ImportFromModule


@dataclass
class FunctionWithRequirementsStr:
    """A function given as source.

    Args:
        func: The text of exactly one `def`.
        python_packages: What pip must install first.
        global_imports: The imports that it needs.
    """

    func: str
    python_packages: Sequence[str] = ()
    global_imports: Sequence[Import] = ()

    def __post_init__(self) -> None:
        _definition(self)


@dataclass
class FunctionWithRequirements:
    """A function, with the packages and imports that it needs where generated code runs.

    Args:
        func: A function whose source can be read.
        python_packages: What pip must install first.
        global_imports: The imports that it needs.
    """

    func: Callable[..., Any]
    python_packages: Sequence[str] = field(default_factory=list)
    global_imports: Sequence[Import] = field(default_factory=list)

    def __post_init__(self) -> None:
        functools.update_wrapper(self, self.func, updated=())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.func(*args, **kwargs)

    @classmethod
    def from_callable(cls, func: Callable[..., Any], *args: Any, **kwargs: Any) -> "FunctionWithRequirements":
        """The same as calling the class, with the same arguments."""
        return cls(func, *args, **kwargs)

    @staticmethod
    def from_str(func: str, *args: Any, **kwargs: Any) -> FunctionWithRequirementsStr:
        """The same as calling `FunctionWithRequirementsStr`, with the same arguments."""
        return FunctionWithRequirementsStr(func, *args, **kwargs)


Function = Callable[..., Any] | FunctionWithRequirementsStr


def with_requirements(
    python_packages: Sequence[str] = (), global_imports: Sequence[Import] = ()
) -> Callable[[Callable[..., Any]], FunctionWithRequirements]:
    """Declare what to install and import before the decorated function can run.

    Args:
        python_packages: What pip must install.
        global_imports: Module names, `Alias`es and `ImportFromModule`s.
    """
    return lambda func: FunctionWithRequirements(func, list(python_packages), list(global_imports))


def to_stub(func: Function) -> str:
    """The function's signature and docstring, as source.

    Args:
        func: A function, with or without requirements.
    """
    node = _definition(func)
    docstring = node.body[:1] if ast.get_docstring(node) else []
    node.body, node.decorator_list = [*docstring, ast.Expr(ast.Constant(...))], []
    return ast.unparse(node)


def module_source(functions: Sequence[Function]) -> str:
    imports = dict.fromkeys(_statement(item) for func in functions for item in getattr(func, "global_imports", ()))
    # Annotations may name types that only the user's program imports.
    head = "\n".join(["from __future__ import annotations", *imports])
    return "\n\n\n".join([head, *(ast.unparse(_definition(func)) for func in functions)]) + "\n"


def packages(functions: Iterable[Function]) -> list[str]:
    return list(dict.fromkeys(name for func in functions for name in getattr(func, "python_packages", ())))


def _statement(item: Import) -> str:
    if isinstance(item, ImportFromModule):
        return f"from {item.module} import {', '.join(map(str, item.imports))}"
    return f"import {item}"


def _definition(func: Function) -> ast.FunctionDef | ast.AsyncFunctionDef:
    try:
        source = func.func if isinstance(func, FunctionWithRequirementsStr) else inspect.getsource(func)
        body = ast.parse(textwrap.dedent(source)).body
    except (OSError, TypeError, SyntaxError) as error:
        raise ValueError(f"Could not read the source of a function for generated code: {error}") from error
    if len(body) != 1 or not isinstance(node := body[0], ast.FunctionDef | ast.AsyncFunctionDef):
        raise ValueError("A function for generated code must be exactly one `def`.")
    # Decorators belong to the user's program, apart from those applied under `with_requirements`.
    ours = [i for i, decorator in enumerate(node.decorator_list) if "with_requirements" in ast.unparse(decorator)]
    node.decorator_list = node.decorator_list[ours[-1] + 1 :] if ours else []
    return node
