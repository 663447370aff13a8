"""`run()`, as AG2 classic has it: a chat that is driven on the console or read as events."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from tertulia import _bridge, effects, events
from tertulia.agents.budget import Budget
from tertulia.agents.chat import Chat
from tertulia.agents.conversation import ChatMixin, Opening, run_chat
from tertulia.agents.protocol import Agent
from tertulia.agents.result import ChatResult
from tertulia.agents.summaries import SummaryMethod
from tertulia.agents.tool_registry import Functions, ToolRegistryMixin, running_for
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
        with events.muted_if(True):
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


class RunMixin(ChatMixin, ToolRegistryMixin):
    _run_user: Any = None

    def run(
        self,
        recipient: Agent | None = None,
        clear_history: bool = True,
        silent: bool | None = False,
        cache: AbstractCache | None = None,
        max_turns: int | None = None,
        summary_method: SummaryMethod = "last_msg",
        summary_args: Json | None = None,
        message: Opening = None,
        executor_kwargs: Json | None = None,
        tools: Functions = None,
        user_input: bool | None = False,
        msg_to: Literal["agent", "user"] | None = "agent",
        *,
        budget: Budget | None = None,
        **kwargs: Any,
    ) -> RunResponse:
        """Prepare a chat whose events can be read as they happen. Arguments not listed here are `initiate_chat`'s.

        Args:
            recipient: The agent to talk to. With none, an agent called `user` opens the chat and runs the tools.
            executor_kwargs: Keywords of `ConversableAgent` for that `user`.
            tools: Functions to offer this agent's model, for this run only.
            user_input: Let a person answer for `user`. Otherwise the first answer ends the chat.
            msg_to: "user" makes this agent send the message, instead of receiving it.
        """
        chat = partial(
            self.__run, recipient, clear_history, silent, cache, max_turns, summary_method, summary_args, message,
            executor_kwargs, tools, user_input, msg_to, budget, kwargs,
        )  # fmt: skip
        return RunResponse(chat)

    async def a_run(
        self,
        recipient: Agent | None = None,
        clear_history: bool = True,
        silent: bool | None = False,
        cache: AbstractCache | None = None,
        max_turns: int | None = None,
        summary_method: SummaryMethod = "last_msg",
        summary_args: Json | None = None,
        message: Opening = None,
        executor_kwargs: Json | None = None,
        tools: Functions = None,
        user_input: bool | None = False,
        msg_to: Literal["agent", "user"] | None = "agent",
        *,
        budget: Budget | None = None,
        **kwargs: Any,
    ) -> AsyncRunResponse:
        """The async form of `run`."""
        chat = partial(
            self.__run, recipient, clear_history, silent, cache, max_turns, summary_method, summary_args, message,
            executor_kwargs, tools, user_input, msg_to, budget, kwargs,
        )  # fmt: skip
        return AsyncRunResponse(chat)

    async def __run(
        self,
        recipient: Any,
        clear_history: bool,
        silent: bool | None,
        cache: AbstractCache | None,
        max_turns: int | None,
        summary_method: SummaryMethod,
        summary_args: Json | None,
        message: Opening,
        executor_kwargs: Json | None,
        tools: Functions,
        user_input: bool | None,
        msg_to: str | None,
        budget: Budget | None,
        context: Json,
    ) -> ChatResult:
        peer = recipient or self.__user(executor_kwargs or {}, bool(user_input), clear_history)
        sender, other = (peer, self) if not recipient and msg_to == "agent" else (self, peer)
        user = None if recipient or user_input else peer  # with nobody to speak for it, the answer ends the chat
        chat = Chat(sender, other, bool(silent), cache, budget, is_capped=max_turns is not None, user=user)
        with self._offering([tools] if callable(tools) else list(tools or ())), running_for(self, peer):
            return await run_chat(chat, message, context, clear_history, max_turns, summary_method, summary_args)

    def __user(self, settings: Json, asks_a_person: bool, clear_history: bool) -> Any:
        if clear_history or self._run_user is None:
            self.forget_peer(self._run_user)
            self._run_user = self._new_run_user(settings)
        self._run_user.human_input_mode = "ALWAYS" if asks_a_person else "NEVER"
        return self._run_user

    def _new_run_user(self, settings: Json) -> ChatMixin:
        """`ConversableAgent` supplies one of its own kind."""
        raise NotImplementedError
