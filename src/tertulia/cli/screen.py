"""The terminal transcript of `tertulia chat`."""

import os
from itertools import cycle

from rich.console import Console
from rich.panel import Panel
from rich.text import Text

from tertulia import Answer, events, usage
from tertulia.io import printable
from tertulia.messages import Json, calls_in, spelled_out, text_of

_MOST_OUTPUT_LINES = 30


class Screen:
    def __init__(self) -> None:
        self._console = Console(highlight=False, soft_wrap=True)
        self._palette = cycle(("cyan", "magenta", "green", "yellow", "blue"))
        self._colours: dict[str, str] = {}
        self._streaming: str | None = None  # the agent whose reply is on its way

    def hear(self, event: events.Event) -> None:
        match event:
            case events.Token(choice=0):
                if self._streaming != event.agent:
                    self._heading(event.agent)
                    self._streaming = event.agent
                print(printable(event.text), end="", flush=True)  # rich is slow for a word at a time
            case events.DraftWithdrawn() if self._streaming == event.agent:
                self._end_stream()
                self._say("[That reply broke off, and is withdrawn.]", "dim")
            case events.MessageSent(source="tool" | "code"):
                self._heading(event.sender, "ran the code" if event.source == "code" else "ran the call")
                self._say(_clipped(text_of(event.message).strip()), "dim")
            case events.MessageSent() if self._streaming == event.sender:
                self._end_stream()
                if calls_in(event.message):
                    self._say(spelled_out({**event.message, "content": None}), "dim")
            case events.MessageSent() if event.source != "person" and spelled_out(event.message).strip():
                self._heading(event.sender)
                self._say(spelled_out(event.message))

    def recall(self, messages: list[Json]) -> None:
        """Show the end of a conversation that is being resumed."""
        for message in messages[-4:]:
            self._heading("you" if message["role"] == "user" else "the team", "earlier")
            self._say(_clipped(message.get("content") or message.get("text") or message.get("detail") or ""), "dim")

    def conclude(self, answer: Answer) -> None:
        self._end_stream()
        self._console.print()
        is_cut_short = answer.stop_reason in ("cancelled", "budget")
        if answer.text and not is_cut_short:  # else it is only the last thing said, and is on the screen already
            self._console.print(
                Panel(Text(printable(answer.text)), title="Answer", title_align="left"), soft_wrap=False
            )
        if answer.cut_off:
            self._say("The answer was cut off at the model's token limit.")
        if unfinished := getattr(answer, "unfinished", None):
            self._say(f"Cut short, and may or may not have taken effect: {', '.join(unfinished)}.")
        if answer.files:
            self._say(f"Files: {', '.join(map(os.path.relpath, answer.files))}")
        cost = usage.describe(answer.cost[usage.ACTUAL]) + ", not counting any call that was cut off" * is_cut_short
        self._say(f"Stop reason: {answer.stop_reason}. Cost: {cost}.", "dim")

    def follow_up(self) -> str:
        try:
            typed = input("\nFollow up, or press Enter to leave: ").strip()
        except (EOFError, KeyboardInterrupt):
            print()
            return ""
        return "" if typed.lower() in ("exit", "quit") else typed

    def _heading(self, agent: str, note: str = "") -> None:
        self._end_stream()
        colour = self._colours.get(agent) or self._colours.setdefault(agent, next(self._palette))
        self._console.print(Text.assemble("\n", (printable(agent), f"bold {colour}"), (note and f" {note}", "dim")))

    def _end_stream(self) -> None:
        if self._streaming:
            print()
        self._streaming = None

    def _say(self, text: str, style: str = "") -> None:
        self._console.print(Text(printable(text), style))


def _clipped(output: str) -> str:
    lines, half = output.splitlines(), _MOST_OUTPUT_LINES // 2
    if len(lines) <= _MOST_OUTPUT_LINES:
        return output
    return "\n".join([*lines[:half], f"[{len(lines) - 2 * half} more lines]", *lines[-half:]])
