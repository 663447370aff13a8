"""Running generated code in confinement. Names load on first use, so that building an agent stays fast."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tertulia.sandbox.blocks import (
    CodeBlock,
    CodeExecutor,
    CodeExtractor,
    CodeResult,
    CommandLineCodeResult,
    IPythonCodeResult,
    MarkdownCodeExtractor,
)

if TYPE_CHECKING:
    from tertulia.sandbox.backends import describe
    from tertulia.sandbox.executors import (
        CodeExecutorFactory,
        DockerCommandLineCodeExecutor,
        LocalCommandLineCodeExecutor,
    )
    from tertulia.sandbox.functions import (
        Alias,
        FunctionWithRequirements,
        FunctionWithRequirementsStr,
        ImportFromModule,
        to_stub,
        with_requirements,
    )

__all__ = [
    "Alias",
    "CodeBlock",
    "CodeExecutor",
    "CodeExecutorFactory",
    "CodeExtractor",
    "CodeResult",
    "CommandLineCodeResult",
    "DockerCommandLineCodeExecutor",
    "FunctionWithRequirements",
    "FunctionWithRequirementsStr",
    "IPythonCodeResult",
    "ImportFromModule",
    "LocalCommandLineCodeExecutor",
    "MarkdownCodeExtractor",
    "describe",
    "to_stub",
    "with_requirements",
]


def __getattr__(name: str) -> Any:
    for home in ("functions", "executors", "backends") if name in __all__ else ():  # the lightest first
        if hasattr(module := import_module(f"{__name__}.{home}"), name):
            return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
