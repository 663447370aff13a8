"""`run()`, as AG2 classic has it: a chat that is driven on the console or read as events."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from tertulia import _bridge, effects, events
from tertulia.agents.budget import Budget
from tertulia.agents.chat import Chat
from tertulia.agents.conversation import converse
from tertulia.agents.result import ChatResult
from tertulia.agents.summaries import SummaryMethod
from tertulia.agents.tool_registry import offering
from tertulia.io import IOStream
from tertulia.messages import Fields, Json
from tertulia.models.cache import AbstractCache

if TYPE_CHECKING:
    from tertulia.classic.run_events import RunEvent


class _Run:
    """Nothing happens until the response is processed or read."""

    def __init__(self, chat: effects.Work[ChatResult]) -> None:
        self._chat, self._is_started = chat, False
        self._result: ChatResult | None = None
        self._last_speaker: str | None = None

    async def _finish(self) -> ChatResult:
        if not self._is_started:
            self._is_started = True
            with events.subscribe(self._note_speaker):
                self._result = await self._chat()
        if self._result is None:
            raise RuntimeError("This run has no result: it failed, or its events were not read to the end.")
        return self._result

    def _note_speaker(self, event: events.Event) -> None:
        if isinstance(event, events.MessageSent):
            self._last_speaker = event.sender

    async def _field(self, name: str) -> Any:
        with _bridge.bound(events.muted, True):
            result = await self._finish()
        return self._last_speaker if name == "last_speaker" else Fields.around(getattr(result, name))

    async def _events(self) -> AsyncGenerator["RunEvent", None]:
        from tertulia.classic.run_events import RunEvent, Translator

        loop, queue = asyncio.get_running_loop(), asyncio.Queue[RunEvent | None]()
        translator = Translator(lambda event: loop.call_soon_threadsafe(queue.put_nowait, event))

        async def chat() -> ChatResult:
            with events.subscribe(translator.hear), IOStream.set_default(translator):
                return await _bridge.a_run(self._finish())

        task = asyncio.create_task(chat())
        task.add_done_callback(lambda _: queue.put_nowait(None))
        try:
            while event := await queue.get():
                yield event
            for event in translator.ending(task.result(), self._last_speaker):
                yield event
        finally:
            task.cancel()
            await asyncio.wait([task])


def _read(name: str, enter: Callable[[Any], Any]) -> Any:
    return property(lambda self: enter(self._field(name)))


_FIELDS = ("chat_history", "summary", "cost", "last_speaker", "stop_reason")


class RunResponse(_Run):
    messages, summary, cost, last_speaker, stop_reason = (_read(name, _bridge.run) for name in _FIELDS)
    context_variables = None

    def process(self) -> None:
        """Run the chat on the console."""
        _bridge.run(self._finish())

    @property
    def events(self) -> Iterator["RunEvent"]:
        stream = self._events()
        try:
            while event := _bridge.run(_bridge.inline(anext, stream, None)):
                yield event
        finally:
            _bridge.run(_bridge.inline(stream.aclose))


class AsyncRunResponse(_Run):
    """Its fields are awaited."""

    messages, summary, cost, last_speaker, stop_reason = (_read(name, _bridge.a_run) for name in _FIELDS)

    async def process(self) -> None:
        await _bridge.a_run(self._finish())

    @property
    def events(self) -> AsyncGenerator["RunEvent", None]:
        return self._events()


async def run(
    self: Any,
    recipient: Any = None,
    clear_history: bool = True,
    silent: bool | None = False,
    cache: AbstractCache | None = None,
    max_turns: int | None = None,
    summary_method: SummaryMethod = "last_msg",
    summary_args: Json | None = None,
    message: Json | str | Callable[..., Any] | None = None,
    executor_kwargs: Json | None = None,
    tools: Callable[..., Any] | Sequence[Callable[..., Any]] | None = None,
    user_input: bool | None = False,
    msg_to: str | None = "agent",
    *,
    budget: Budget | None = None,
    **kwargs: Any,
) -> Any:
    """Prepare a chat with `recipient`. With none, an agent called `user` opens the chat and runs the tools."""
    extra = [tools] if callable(tools) else list(tools or ())

    async def chat() -> ChatResult:
        peer = recipient or _user_of(self, executor_kwargs, bool(user_input), clear_history)
        sender, other = (peer, self) if not recipient and msg_to == "agent" else (self, peer)
        user = None if recipient or user_input else peer  # with nobody to speak for it, the answer ends the chat
        held = Chat(sender, other, bool(silent), cache, budget, is_capped=max_turns is not None, user=user)
        with _lent(extra, self, peer):
            return await converse(held, message, kwargs, clear_history, max_turns, summary_method, summary_args)

    return (AsyncRunResponse if _bridge.is_async() else RunResponse)(chat)


def _user_of(agent: Any, settings: Json | None, asks: bool, clear_history: bool) -> Any:
    from tertulia.agents.conversable import ConversableAgent

    if clear_history or agent._run_user is None:
        agent._drop_peer(agent._run_user)
        agent._run_user = ConversableAgent(**{"name": "user", **(settings or {})})
    agent._run_user.human_input_mode = "ALWAYS" if asks else "NEVER"
    return agent._run_user


@contextmanager
def _lent(extra: list[Callable[..., Any]], caller: Any, executor: Any) -> Iterator[None]:
    """For one run, the caller's model is offered the extra tools, and the executor can run all of the caller's."""
    with offering(caller, extra):
        lent = [name for name in caller._offered if not executor.can_execute_function(name)]
        for name in lent:
            executor.register_for_execution(name)(caller._offered[name])
        try:
            yield
        finally:
            executor.register_function(dict.fromkeys(lent))
