"""The ways in which a request to the store is declined."""

import math

from tertulia.errors import TertuliaError


class Refusal(TertuliaError):
    """A job declines, before it has changed anything. The others in its transaction go on."""


class Missing(Refusal):
    """There is no such thing, or it is another user's."""

    def __init__(self, what: str = "conversation") -> None:
        super().__init__(f"There is no such {what}.")


class Forbidden(Refusal):
    """The caller may see the thing, but not do this to it."""


class Conflict(Refusal):
    """The conversation is not in a state that allows this."""


class Busy(Conflict):
    """A turn is running."""

    def __init__(self) -> None:
        super().__init__("This conversation has a turn running. Wait for it to end, or cancel it.")


class Invalid(Refusal):
    """The request cannot be taken as it is."""


class TooLarge(Refusal):
    """A file does not fit in the conversation."""


class OverLimit(Refusal):
    """Too much is being asked at once. It may be asked again after `retry_after` seconds."""

    def __init__(self, message: str, retry_after: float = 1) -> None:
        super().__init__(message)
        self.retry_after = math.ceil(retry_after)
