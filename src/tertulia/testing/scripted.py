"""A stand-in for a model, which says what it is told to and complains about anything else."""

import json
import re
from collections import deque
from collections.abc import Iterator
from typing import Any, Self

from tertulia.messages import Json, spelled_out
from tertulia.models.providers import OnChunk


class ScriptError(AssertionError):
    """The program did not make the calls that the script expects."""


class Call:
    """A scripted reply that calls a tool. A list of them calls several at once."""

    def __init__(self, name: str, /, **arguments: Any) -> None:
        self.function = {"name": name, "arguments": json.dumps(arguments)}


class ScriptedModel:
    """Gives its replies in order: text, a `Call`, a message dict, an exception to raise, or a function of the request.

    A call past the end fails. Used in a `with` block, so does a reply that is left over.
    """

    endpoint = "a script"

    def __init__(self, *replies: Any, name: str = "scripted") -> None:
        self.name, self.replies = name, deque(replies)
        self.requests: list[Json] = []

    @property
    def llm_config(self) -> Json:
        """What to give an agent, so that this script is its model."""
        return {"model": self.name, "served_by": self, "price": 0}

    def assert_finished(self) -> None:
        """Raise `ScriptError` if a reply is left over."""
        if self.replies:
            raise ScriptError(f"{self.name} has {len(self.replies)} replies left, the first being {self.replies[0]!r}.")

    async def complete(self, request: Json) -> Json:
        """For the core: answer a request with the next reply."""
        self.requests.append(request)
        if not self.replies:
            asked = spelled_out(request["messages"][-1]) if "messages" in request else request["prompt"]
            raise ScriptError(f"{self.name} has no reply for call {len(self.requests)}, which ends: {asked[-300:]!r}")
        reply = self.replies.popleft()
        if isinstance(reply, BaseException):
            raise reply
        return completion(reply(request) if callable(reply) else reply, request, len(self.requests))

    async def stream(self, request: Json, on_chunk: OnChunk) -> None:
        """For the core: the same, a word at a time."""
        for chunk in chunks(await self.complete(request)):
            on_chunk(chunk)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if error is None:
            self.assert_finished()

    def __deepcopy__(self, memo: object) -> Self:
        return self  # agents copy their llm_config, and must still follow one script


def completion(reply: Any, request: Json, serial: int) -> Json:
    """The `chat.completion` for a scripted reply. Calls take the style in which the request offered them."""
    calls = [reply] if isinstance(reply, Call) else reply if isinstance(reply, list) else []
    if calls and request.get("functions"):
        reply = {"function_call": calls[0].function}
    elif calls:
        numbered = [(f"call_{serial}_{index}", call.function) for index, call in enumerate(calls)]
        reply = {"tool_calls": [{"id": id, "type": "function", "function": function} for id, function in numbered]}
    message = {"role": "assistant", "content": None, **(reply if isinstance(reply, dict) else {"content": reply})}
    choice = {"finish_reason": "tool_calls" if calls else "stop", "message": message}
    choices = [{"index": index, **choice} for index in range(request.get("n") or 1)]
    return {
        "id": f"scripted-{serial}",
        "object": "chat.completion",
        "created": 0,
        "model": request["model"],
        "choices": choices,
    }


def chunks(whole: Json) -> Iterator[Json]:
    """A completion as a stream, a word at a time."""

    def chunk(index: int, delta: Json, finish_reason: str | None = None) -> Json:
        choices = [{"index": index, "delta": delta, "finish_reason": finish_reason}]
        return {**whole, "object": "chat.completion.chunk", "choices": choices}

    for choice in whole["choices"]:
        message = dict(choice["message"])
        if text := message.get("content"):
            yield from (chunk(choice["index"], {"content": word}) for word in re.findall(r"\s*\S+|\s+", text))
            del message["content"]
        if calls := message.get("tool_calls"):
            message["tool_calls"] = [{"index": index, **call} for index, call in enumerate(calls)]
        yield chunk(choice["index"], message, choice["finish_reason"])
