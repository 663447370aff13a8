"""Every error that Tertulia raises of its own."""

from importlib import import_module
from types import ModuleType


class TertuliaError(Exception):
    """The root. Any error that leaves a chat also carries the work done so far, as `chat_result`."""


class ConfigError(TertuliaError, ValueError):
    """A setting or a config file cannot be used."""


class ModelError(TertuliaError):
    """A model gave no answer. The next entry of a config list is tried."""


class ContextOverflow(ModelError):
    """A request is longer than the model's window."""

    def __init__(self, message: str, limit: int | None = None, needed: int | None = None) -> None:
        super().__init__(message)
        self.limit, self.needed = limit, needed


class ToolError(TertuliaError, ValueError):
    """A tool's failure that is meant for the model, such as a place that it does not know. It never fails a turn."""


class Refused(TertuliaError):
    """Raised by a team's `check_input` or `check_answer`. Its text is what the user is told instead."""

    def __init__(self, message: str = "I cannot help with that.") -> None:
        super().__init__(message)


class RemoteAgentError(TertuliaError):
    """A `RemoteAgent` could not be reached, or its task failed."""


class SandboxError(TertuliaError, RuntimeError):
    """Generated code cannot be confined, so it does not run."""


class ChatInProgress(TertuliaError, RuntimeError):
    """The same agents are already mid-chat elsewhere."""


class MissingExtra(TertuliaError, ImportError):
    """A feature's optional packages are not installed."""


class AgentNameConflict(TertuliaError):
    """Several agents have the name that was looked up."""

    def __init__(self, message: str = "Several agents have that name. Give each its own.") -> None:
        super().__init__(message)


class NoEligibleSpeaker(TertuliaError):
    """Nobody may speak next. Raised in a selection function, it ends the chat."""

    def __init__(self, message: str = "The group's rules leave nobody to speak next.") -> None:
        super().__init__(message)


class SenderRequired(TertuliaError):
    """A reply function is triggered by a name, and `generate_reply` was given no sender."""

    def __init__(self, message: str = "A trigger that is a name needs a sender: pass sender=.") -> None:
        super().__init__(message)


class InvalidCarryOverType(TertuliaError):
    """`carryover` is neither text nor a list."""

    def __init__(self, message: str = "carryover must be a string or a list.") -> None:
        super().__init__(message)


class UndefinedNextAgent(TertuliaError):
    """`next_agent` was given candidates that are not members of the group."""

    def __init__(self, message: str = "The candidates must be members of the group.") -> None:
        super().__init__(message)


# As AG2 classic spells them
AgentNameConflictError, NoEligibleSpeakerError, SenderRequiredError = (
    AgentNameConflict,
    NoEligibleSpeaker,
    SenderRequired,
)
InvalidCarryOverTypeError, UndefinedNextAgentError = InvalidCarryOverType, UndefinedNextAgent


def require(module: str, extra: str) -> ModuleType:
    """For the core: import an optional package, or say how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        fix = f'pip install ".[{extra}]"'
        raise MissingExtra(f"{error.name} is not installed. In your clone of Tertulia, run: {fix}") from error
