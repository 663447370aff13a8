"""What a chat gives back."""

from dataclasses import dataclass
from typing import Any

from tertulia.events import StopReason
from tertulia.messages import Json
from tertulia.usage import Ledger


class _PricedWhenRead:
    """A field that may be given a ledger, so that a program which never asks never loads the price table."""

    def __get__(self, result: object, owner: type) -> Any:
        if result is None:
            return None
        fields = vars(result)
        if isinstance(fields["cost"], Ledger):
            fields["cost"] = fields["cost"].report()
        return fields["cost"]

    def __set__(self, result: object, cost: Any) -> None:
        vars(result)["cost"] = cost


@dataclass
class ChatResult:
    """A snapshot: later chats do not change it."""

    chat_id: int | None = None
    chat_history: list[Json] = None  # type: ignore[assignment]
    """The initiator's view."""
    summary: Any = None
    cost: _PricedWhenRead = _PricedWhenRead()
    """This chat's usage, with and without cache hits: members, selection, nested chats and summary."""
    human_input: list[str] = None  # type: ignore[assignment]
    stop_reason: StopReason | None = None
