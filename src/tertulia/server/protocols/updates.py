"""One turn as other protocols tell it: text that only grows, calls, and the result."""

import re
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from typing import NamedTuple

from tertulia.messages import Json
from tertulia.runtime.log import ENDINGS
from tertulia.runtime.service import Service
from tertulia.store.inbox import Accepted

WITHDRAWN = " [This reply broke off. Please disregard it.]"
_GONE = {"status": "failed", "cause": "team", "detail": "The server stopped, or the conversation was deleted."}


class Text(NamedTuple):
    """The next piece of a message."""

    message: int  # messages are numbered from 1, and one never goes on after the next has begun
    piece: str


class CallUpdate(NamedTuple):
    id: str
    name: str
    status: str


class Ended(NamedTuple):
    result: Json


async def follow(service: Service, accepted: Accepted) -> AsyncGenerator[Text | CallUpdate | Ended, None]:
    """What the user may see of a turn, as it happens. The last update is `Ended`."""
    messages, result = _Messages(), _GONE
    after = accepted.event[0] if accepted.event else 0
    if not accepted.is_new and (row := await service.store.find(accepted.conversation)).parent and not row.last_event:
        result = await service.store.result(row.id, accepted.turn) or _GONE  # a fresh fork has no events to follow
        for text in messages.complete(wording(result) if result["status"] != "failed" else ""):
            yield text
        yield Ended(result)
        return
    with service.stream_on(accepted.conversation):
        async with aclosing(service.events(accepted.conversation, False, after)) as events:
            async for _, event in events:
                if event["turn"] != accepted.turn:
                    continue
                if event["type"] in ENDINGS:
                    result = event
                    break
                if event["type"] == "step" and event["kind"] == "call" and "id" in event:
                    yield CallUpdate(event["id"], event["name"], event["status"])
                for text in messages.take(event):
                    yield text
    if result["status"] != "failed":
        for text in messages.complete(wording(result)):
            yield text
    yield Ended(result)


def wording(result: Json) -> str:
    """A result's text. A client that only shows text must be told that it is a question, and how to answer."""
    text: str = result["text"]
    if result["status"] != "waiting":
        return text
    if not result.get("approval"):
        return f"{text}\n\nReply yes to go ahead, or say what to do instead."
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    call = f"{fence}\n{text}\n{fence}"
    if result.get("by"):
        return f"This needs the approval of someone with the role {result['by']}, and waits for it:\n\n{call}"
    return f"May I run this?\n\n{call}\n\nReply yes to allow it. Anything else refuses it."


class _Messages:
    """Sent text cannot be taken back, so a draft that starts again becomes a message of its own."""

    def __init__(self) -> None:
        self._number, self._draft = 0, ""
        self._sent: list[str] = []

    def take(self, event: Json) -> Iterator[Text]:
        kind, is_current = event["type"], event.get("draft") == self._draft
        if kind == "token" and not event["first"]:
            if is_current:
                yield self._add(event["text"])
        elif kind == "token" or (kind == "step" and event["kind"] == "text"):
            if not is_current:
                self._draft, self._sent = event.get("draft", ""), []
            yield from self.complete(event["text"])
        elif kind == "withdrawn" and is_current and self._sent:
            yield self._add(WITHDRAWN)
            self._sent = []

    def complete(self, text: str) -> Iterator[Text]:
        """Send what is missing of this text, or all of it as a new message if another was begun."""
        begun = "".join(self._sent)
        if not text.startswith(begun):
            self._sent, begun = [], ""
        if rest := text[len(begun) :]:
            yield self._add(rest)

    def _add(self, piece: str) -> Text:
        self._number += not self._sent
        self._sent.append(piece)
        return Text(self._number, piece)
