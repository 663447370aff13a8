"""What a chat gives back."""

from dataclasses import dataclass, field
from typing import Any, cast

from tertulia.agents import notebook
from tertulia.events import StopReason
from tertulia.messages import Json
from tertulia.usage import Ledger


class _PricedWhenRead:
    """A field that may be given a ledger, so that a program which never asks never loads the price table."""

    def __get__(self, result: object, owner: type) -> Json:
        fields: Json = vars(result) if result else {"cost": None}  # on the class, it gives the field's default
        if isinstance(fields["cost"], Ledger):
            fields["cost"] = fields["cost"].report()
        return cast(Json, fields["cost"])

    def __set__(self, result: object, cost: Any) -> None:
        vars(result)["cost"] = cost


@dataclass
class ChatResult:
    """What a chat came to. It is a snapshot: later chats do not change it."""

    chat_id: int | None = None
    """Its `chat_id` in a queue of chats, if it had one."""
    chat_history: list[Json] = None  # type: ignore[assignment]
    """The initiator's view."""
    summary: Any = None
    """Text, or whatever a `summary_method` function returned."""
    cost: _PricedWhenRead = _PricedWhenRead()
    """This chat's usage, with and without cache hits: members, selection, nested chats and summary."""
    human_input: list[str] = None  # type: ignore[assignment]
    """What the initiator's person typed."""
    stop_reason: StopReason | None = None
    """Why it ended."""
    files: list[str] = field(default_factory=list)
    """What generated code made or changed."""

    def _repr_html_(self) -> str:
        return notebook.as_html(str(self.summary or ""), self.files)
