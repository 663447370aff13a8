"""A chat that runs on a thread or task of its own, and keeps its events and its console output for a later reader."""

import asyncio
import logging
import threading
from collections.abc import Callable, Generator
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from functools import cache
from typing import Any

from tertulia import _bridge, effects, events
from tertulia._bridge.mode import Mode, mode
from tertulia.agents import run_events
from tertulia.agents.result import ChatResult
from tertulia.agents.run_events import BaseEvent, InputRequestEvent
from tertulia.io import IOStream

logger = logging.getLogger("tertulia")
_THREAD_NAME = "tertulia-run"
_main_has_ended = threading.Event()
_tasks: set["asyncio.Task[None]"] = set()  # a loop holds its tasks only weakly


@cache
def _finish_runs_at_exit() -> None:
    """Python closes its thread pools before it waits for other threads, and a run that is still going may need them."""
    import concurrent.futures.thread  # noqa: F401 (it registers that closing, and the last to register runs first)

    def finish() -> None:
        _main_has_ended.set()
        while runs := [thread for thread in threading.enumerate() if thread.name == _THREAD_NAME]:
            runs[0].join()

    with suppress(RuntimeError):  # the exit has begun
        threading._register_atexit(finish)  # type: ignore[attr-defined]


class _Answered:
    """What `respond` returns, because async programs await it."""

    def __await__(self) -> Generator[None, None, None]:
        yield from ()


class BackgroundChat(IOStream):
    """It is also the chat's stream: a question becomes an event, and what is printed waits for a console."""

    def __init__(self, chat: effects.Work[ChatResult], context_variables: Any) -> None:
        self._chat, self.context_variables = chat, context_variables
        self.events: list[BaseEvent] = []
        self.question: InputRequestEvent | None = None
        self.last_speaker: str | None = None
        self.result: ChatResult | None = None
        self.error: BaseException | None = None
        self.is_done = self.is_error_seen = self._is_abandoned = False
        self._lock = threading.RLock()
        self._waiters: list[Future[None]] = []
        self._console: IOStream | None = None
        self._unprinted: list[tuple[str, str]] = []
        self._stop = threading.Event()
        self._thread: threading.Thread | None = None
        self._task: asyncio.Task[None] | None = None

    def start_thread(self) -> None:
        def work() -> None:
            mode.set(Mode(stops=(*mode.get().stops, self._stop.is_set)))
            _bridge.run(self._run())

        self._thread = threading.Thread(target=copy_context().run, args=(work,), name=_THREAD_NAME)
        self._thread.start()
        _finish_runs_at_exit()

    def start_task(self) -> None:
        self._task = asyncio.create_task(_bridge.a_run(self._run()))
        _tasks.add(self._task)
        self._task.add_done_callback(_tasks.discard)

    def cancel(self) -> None:
        self._stop.set()
        if self._task and not self._task.get_loop().is_closed():
            self._task.get_loop().call_soon_threadsafe(self._task.cancel)

    def abandon(self) -> None:
        """Nobody can read the run any more. It goes on, but not past a question."""
        self._is_abandoned = True
        if self.is_done:
            self._report_unseen_error()
        elif self.question and self._thread and self._thread is not threading.current_thread():
            self._thread.join(5)  # so that the agents are free for the program's next line

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait, in the reader's style, until something that happens in the run makes the condition true."""
        while True:
            with self._lock:
                if condition():
                    return
                change: Future[None] = Future()
                self._waiters.append(change)
            await asyncio.wrap_future(change) if _bridge.is_async() else change.result()

    def print_to(self, console: IOStream) -> None:
        """Show what has been printed so far, and from now on the rest as it comes."""
        with self._lock:
            for text, end in self._unprinted:
                console.print(text, end=end, flush=True)
            self._console, self._unprinted = console, []

    def print(self, *objects: Any, sep: str = " ", end: str = "\n", flush: bool = False) -> None:
        with self._lock:
            if self._console:
                self._console.print(*objects, sep=sep, end=end, flush=flush)
            else:
                self._unprinted.append((sep.join(map(str, objects)), end))

    def input(self, prompt: str = "", *, password: bool = False) -> str:
        answer: Future[str] = Future()

        def respond(text: str) -> _Answered:
            if not answer.done():
                self.question = None
                answer.set_result(text)
            return _Answered()

        self.question = question = InputRequestEvent(prompt=prompt, password=password, respond=respond)
        self._add(question)
        # With the main thread gone and no console attached, waiting on would keep the process from ending.
        while not (_bridge.cancelled() or self._is_abandoned or self._is_orphaned()):
            with suppress(TimeoutError):
                return answer.result(0.05)
        self.question = None
        if answer.done():
            return answer.result()
        raise asyncio.CancelledError

    def _is_orphaned(self) -> bool:
        others = (one for one in threading.enumerate() if not one.daemon and not one.name.startswith("tertulia"))
        gone = threading.main_thread() if _main_has_ended.is_set() else None
        return not any(thread.is_alive() and thread is not gone for thread in others)

    async def _run(self) -> None:
        try:
            with events.subscribe(self._hear), IOStream.set_default(self):
                self.result = result = await self._chat()
        except BaseException as error:
            self.error = error
            ending: list[BaseEvent] = [run_events.ErrorEvent(error=error)]
        else:
            outcome = {"summary": result.summary, "history": result.chat_history, "cost": result.cost}
            outcome |= {"last_speaker": self.last_speaker, "context_variables": self.context_variables}
            ending = [
                run_events.TerminationEvent(termination_reason=result.stop_reason),
                run_events.RunCompletionEvent(**outcome),
            ]
        with self._lock:
            self.is_done = True
            self._add(*ending)
        if self._is_abandoned:
            self._report_unseen_error()

    def _hear(self, event: events.Event) -> None:
        if isinstance(event, events.MessageSent) and not event.sender.startswith("_"):  # a pattern's hidden members
            self.last_speaker = event.sender
        if translation := run_events.translated(event):
            self._add(translation)

    def _add(self, *new: BaseEvent) -> None:
        with self._lock:
            self.events += new
            waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            if waiter.set_running_or_notify_cancel():
                waiter.set_result(None)

    def _report_unseen_error(self) -> None:
        if isinstance(self.error, Exception) and not self.is_error_seen:
            self.is_error_seen = True
            logger.error("A run failed, and nothing read its response.", exc_info=self.error)
