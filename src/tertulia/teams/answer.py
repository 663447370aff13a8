"""What a team gives back for one message."""

from dataclasses import dataclass
from typing import Any

from tertulia.agents import notebook
from tertulia.events import StopReason
from tertulia.messages import Json


@dataclass
class Answer:
    """The outcome of one turn. In a notebook it shows its text and pictures."""

    text: str
    """What the user is told: the last words of `answer_from`, without TERMINATE."""
    stop_reason: StopReason | None
    """Why the turn ended. "refused" also stands for a check that raised `Refused`."""
    cost: Json
    """As in `ChatResult`."""
    files: list[str]
    """What generated code made or changed in this turn."""
    transcript: list[Json]
    """Every message of this turn, inner talk too, as `{name, role, content}`."""
    value: Any = None
    """With `Team(output=Model)`, the text as an instance of that model. None if the turn was refused or stopped."""
    cut_off: bool = False
    """Whether the model reached its token limit before it had finished the text."""

    def _repr_html_(self) -> str:
        return notebook.as_html(self.text, self.files)
