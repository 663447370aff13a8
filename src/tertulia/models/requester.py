"""Who asks a model, and where the pieces of a streamed answer go."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tertulia import events
from tertulia.messages import Json


@dataclass(slots=True)
class Requester:
    """Who asks a model, and why."""

    agent: str = ""
    purpose: str = "reply"
    optional: Json = field(default_factory=dict)  # request settings that we add, and drop if the server refuses them
    visible: Callable[[str], str] = str  # the part of each streamed piece that may be shown
    history: Sequence[Json] = ()  # whose latest opening message is the task, which an overflow must not drop
    on_withdrawn: Callable[[], None] = lambda: None  # the pieces given to `visible` so far are void
    needs_content: bool = False  # an answer that was cut off before anything visible counts as a failure
    has_draft: bool = False

    def show(self, text: str, choice: int) -> None:
        """Pass on a piece of a streamed reply."""
        if self.purpose == "reply":
            self.has_draft = True
            if shown := self.visible(text) if choice == 0 else text:
                events.emit(events.Token(self.agent, shown, choice))

    def withdraw_draft(self) -> None:
        """Say that the pieces shown so far are void."""
        if self.has_draft:
            self.has_draft = False
            self.on_withdrawn()
            events.emit(events.DraftWithdrawn(self.agent))
