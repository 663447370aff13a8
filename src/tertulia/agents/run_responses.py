"""What `run()` returns: a view of a chat that is already running."""

import weakref
from collections.abc import Awaitable
from typing import Any, Self

from tertulia import _bridge, effects
from tertulia.agents.result import ChatResult
from tertulia.agents.run_background import BackgroundChat
from tertulia.agents.run_events import BaseEvent, ErrorEvent
from tertulia.events import StopReason
from tertulia.io import IOStream, streams
from tertulia.messages import Fields, Json

__all__ = ["AsyncRunResponse", "AsyncRunResponseProtocol", "RunResponse", "RunResponseProtocol"]


class _Response:
    def __init__(self, chat: effects.Work[ChatResult], context_variables: Any = None) -> None:
        self._run = BackgroundChat(chat, context_variables)
        self._events_read = 0
        weakref.finalize(self, self._run.abandon)

    def cancel(self) -> None:
        """Stop the run before its next model call, tool or question."""
        self._run.cancel()

    async def _next_event(self) -> BaseEvent | None:
        run = self._run
        await run.until(lambda: self._events_read < len(run.events) or run.is_done)
        if self._events_read == len(run.events):
            self._raise_its_error()
            return None
        self._events_read += 1
        event = run.events[self._events_read - 1]
        run.is_error_seen |= isinstance(event, ErrorEvent)
        return event

    async def _finish(self, console: IOStream | None) -> None:
        """Wait for the end, and put the run's questions to the person meanwhile."""
        run = self._run
        if console:
            run.print_to(console)
        try:
            while not run.is_done:
                await run.until(lambda: run.question or run.is_done)
                if question := run.question:
                    question.content.respond(await streams.read(question.content.prompt))
        except BaseException:  # Ctrl-C, or the waiting task was cancelled
            run.cancel()
            raise
        self._raise_its_error()

    def _raise_its_error(self) -> None:
        if self._run.error:
            self._run.is_error_seen = True
            raise self._run.error

    async def _field(self, name: str) -> Any:
        run = self._run
        if self._events_read and not run.is_done:  # a reader of the events answers the questions, so do not wait
            return [] if name == "chat_history" else None
        await self._finish(None)
        return Fields.around(getattr(run if name in ("last_speaker", "context_variables") else run.result, name))


class RunResponse(_Response):
    """A chat that runs on a thread of its own.

    Reading a field waits for the end of the chat. While `events` is being read, the fields are empty until then.
    """

    def __init__(self, chat: effects.Work[ChatResult], context_variables: Any = None) -> None:
        super().__init__(chat, context_variables)
        self._run.start_thread()

    def process(self) -> None:
        """Follow the chat on the console until it ends."""
        _bridge.run(self._finish(IOStream.get_default()))

    @property
    def events(self) -> Self:
        """An iterator over the events that have not been read yet."""
        return self

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> BaseEvent:
        if event := _bridge.run(self._next_event()):
            return event
        raise StopIteration

    @property
    def messages(self) -> list[Json]:
        """The chat's history."""
        return _bridge.run(self._field("chat_history"))  # type: ignore[no-any-return]

    @property
    def summary(self) -> Any:
        """The chat's summary."""
        return _bridge.run(self._field("summary"))

    @property
    def cost(self) -> Any:
        """As in `ChatResult`."""
        return _bridge.run(self._field("cost"))

    @property
    def last_speaker(self) -> str | None:
        """The name of the last message's author."""
        return _bridge.run(self._field("last_speaker"))  # type: ignore[no-any-return]

    @property
    def stop_reason(self) -> StopReason | None:
        """Why the chat ended."""
        return _bridge.run(self._field("stop_reason"))  # type: ignore[no-any-return]

    @property
    def context_variables(self) -> Any:
        """A pattern's `ContextVariables`. None for any other chat."""
        return _bridge.run(self._field("context_variables"))


class AsyncRunResponse(_Response):
    """As `RunResponse`, for a chat that runs as a task. Await its fields, and read its events with `async for`."""

    def __init__(self, chat: effects.Work[ChatResult], context_variables: Any = None) -> None:
        super().__init__(chat, context_variables)
        self._run.start_task()

    async def process(self) -> None:
        """Follow the chat on the console until it ends."""
        await _bridge.a_run(self._finish(IOStream.get_default()))

    @property
    def events(self) -> Self:
        """An async iterator over the events that have not been read yet."""
        return self

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> BaseEvent:
        if event := await _bridge.a_run(self._next_event()):
            return event
        raise StopAsyncIteration

    @property
    def messages(self) -> Awaitable[list[Json]]:
        """The chat's history."""
        return _bridge.a_run(self._field("chat_history"))

    @property
    def summary(self) -> Awaitable[Any]:
        """The chat's summary."""
        return _bridge.a_run(self._field("summary"))

    @property
    def cost(self) -> Awaitable[Any]:
        """As in `ChatResult`."""
        return _bridge.a_run(self._field("cost"))

    @property
    def last_speaker(self) -> Awaitable[str | None]:
        """The name of the last message's author."""
        return _bridge.a_run(self._field("last_speaker"))

    @property
    def stop_reason(self) -> Awaitable[StopReason | None]:
        """Why the chat ended."""
        return _bridge.a_run(self._field("stop_reason"))

    @property
    def context_variables(self) -> Awaitable[Any]:
        """A pattern's `ContextVariables`. None for any other chat."""
        return _bridge.a_run(self._field("context_variables"))


# AG2's programs annotate with these.
RunResponseProtocol, AsyncRunResponseProtocol = RunResponse, AsyncRunResponse
