"""Runs one turn, given only its ids: builds the team, loads its state, replays what is on record and goes on."""

import asyncio
import logging
import os
import threading
import time
import traceback
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import copy_context
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from tertulia import _bridge, effects, events, secrets, tenancy, usage
from tertulia.agents.budget import Budget, BudgetSpent, Meter
from tertulia.io import IOStream
from tertulia.messages import Json
from tertulia.models.failures import is_model_failure
from tertulia.runtime.dispatch import Signals
from tertulia.runtime.journal import Diverged, Journal, Stopped, Waiting
from tertulia.runtime.log import Log
from tertulia.sandbox.folders import forced_work_dir
from tertulia.session import Session
from tertulia.store import attempts
from tertulia.store.attempts import Attempt, Claim, Ending, Lost, Superseded
from tertulia.store.conversations import Store
from tertulia.store.database import Database
from tertulia.store.files import Folders, Workspace
from tertulia.store.shelf import StoredShelf
from tertulia.store.stored_files import StoredFolders
from tertulia.teams import Answer, Team
from tertulia.teams.loading import Factory, build
from tertulia.teams.snapshot import Marks, State

T = TypeVar("T")
OPERATOR = "operator"  # the owner of the operator's own conversations
MOST_ATTEMPTS = 50  # a turn that brings its process down must not do so for ever

logger = logging.getLogger("tertulia")
_builders = ThreadPoolExecutor(32, "tertulia-builder")


class Engine:
    def __init__(self, factory: Factory, store: Store, signals: Signals, version: str | None = None) -> None:
        self.factory, self.store, self.signals, self._version = factory, store, signals, version
        path = store.database.path
        self.folders = Folders(Path(f"{path}.files")) if path else StoredFolders(store.database)
        self.on_end: list[Callable[[Json, float], object]] = []  # each is given a result and its seconds
        self.leaving = threading.Event()  # once it is set, turns stop before their next step, to be resumed

    def sample_team(self) -> Team:
        """A team to look at, built as the operator's would be. It blocks."""
        with _served(StoredShelf(self.store.database, OPERATOR), self.folders.root / "sample"):
            return build(self.factory)

    async def run(self, conversation: str, turn: int, ticket: float | None = None, any_version: bool = True) -> bool:
        """Gives True when it has ended the turn, and False when that is no longer ours. If it raises, call it again.

        To cancel, mark the turn in the store and then cancel this task. Without the mark, the turn is left to resume.
        Each call takes the turn over from the one before, unless that one had a higher `ticket`.
        """
        claim = Claim(conversation, turn, ticket, self._version, any_version)
        try:
            return await self._attempt(claim)
        except asyncio.CancelledError:
            if not await attempts.is_cancelled(self.store.database, conversation, turn):
                raise
            return await self._attempt(claim)

    async def _attempt(self, claim: Claim) -> bool:
        started, loop = time.monotonic(), asyncio.get_running_loop()
        with suppress(Superseded):
            attempt = await attempts.take(self.store.database, claim)
            attempt.on_stored = partial(_on_loop, loop, self.signals.stored, claim.conversation)
            publish = partial(_on_loop, loop, self.signals.publish, claim.conversation)
            try:
                ending = await _Play(self, attempt, publish).ending()
                await attempt.finish(ending)
            except Lost as lost:
                raise lost.__cause__ or Superseded from None
            finally:
                attempt.close()
            for observer in self.on_end:
                observer(ending.result, time.monotonic() - started)
            return True
        return False


class _Play:
    """One attempt's team, from its building to the turn's result."""

    def __init__(self, engine: Engine, attempt: Attempt, publish: Callable[[Json], object]) -> None:
        self._engine, self._attempt, self._publish = engine, attempt, publish
        self._team: Team | None = None
        self._journal: Journal | None = None

    async def ending(self) -> Ending:
        attempt = self._attempt
        if attempt.number > MOST_ATTEMPTS:
            return await self._failed(RuntimeError(f"The turn was begun {MOST_ATTEMPTS} times, and never ended."))
        async with self._engine.folders.lend(attempt) as workspace:
            with _served(StoredShelf(self._engine.store.database, attempt.owner, attempt), workspace.path):
                return await _bridge.a_run(self._play_or_fail(workspace))

    async def _play_or_fail(self, workspace: Workspace) -> Ending:
        try:
            return await self._play(workspace)
        except (asyncio.CancelledError, GeneratorExit, Lost):
            raise
        except BaseException as error:  # a tool's sys.exit() ends its turn, not the server
            return await self._failed(error)

    async def _play(self, workspace: Workspace) -> Ending:
        attempt, limits = self._attempt, self._attempt.limits
        team, journal = await _off_the_loop(partial(self._prepare, workspace))
        await self._state.seed((attempt.snapshot or {}).get("seed", []))
        log = Log(attempt, team, self._publish, inner_tokens=attempt.owner == OPERATOR)
        with (
            events.subscribe(log.hear, tokens=log.wants_tokens),
            effects.intercept(journal),
            _PricedOrNot(Budget(limits.usd, limits.tokens)).running(),
        ):
            async with _timeout(limits.seconds, self._engine.store.database) as clock:
                try:
                    answer = await team.a_ask(attempt.opening)
                except Waiting as waiting:
                    asked = {"text": log.question(waiting.request), "approval": bool(waiting.request.get("approval"))}
                    return Ending({"status": "waiting", "turn": attempt.turn, **asked}, question=waiting.question)
                except (BudgetSpent, Stopped, asyncio.CancelledError) as stop:
                    answer = await self._cut_short(stop, clock.expired())
        if answer.stop_reason in ("budget", "cancelled"):
            self._state.abandon_code()
        else:
            journal.check_used_up()
        # By the folder's name, since a file on record may have been made on another machine.
        files = [path.partition(f"/{attempt.conversation}/")[2] for path in answer.files]
        told = {"text": answer.text, "stop_reason": answer.stop_reason, "cost": answer.cost}
        result = {
            "status": "done",
            "turn": attempt.turn,
            **told,
            "files": [name for name in files if name and workspace.keeps(name)],
        }
        return Ending(result, await self._snapshot())

    def _prepare(self, workspace: Workspace) -> tuple[Team, Journal]:
        team = self._team = build(self._engine.factory)
        self._state = State(team)
        journal = Journal(self._attempt, self._state, workspace, self._engine.leaving)
        self._as_built: Marks = self._state.mark()
        if (snapshot := self._attempt.snapshot) and "seed" not in snapshot:
            self._state.restore(snapshot)
        self._journal = journal
        return team, journal

    async def _snapshot(self) -> Json:
        take = partial(self._state.take, self._as_built)
        is_long = len((self._attempt.snapshot or {}).get("messages", ())) > 50  # else the thread costs more
        return await _off_the_loop(take) if is_long else take()

    async def _cut_short(self, stop: BaseException, is_late: bool) -> Answer:
        attempt, task = self._attempt, asyncio.current_task()
        if isinstance(stop, asyncio.CancelledError) and not is_late:
            if task and not task.cancelling():  # else it would pass for a shutdown, and the turn would never end
                raise RuntimeError("The team's own code raised CancelledError.") from stop
            try:
                is_cancelled = await attempts.is_cancelled(
                    self._engine.store.database, attempt.conversation, attempt.turn
                )
            except Exception as error:  # the store's fault, and not the team's
                raise Lost from error
            if not is_cancelled:
                raise stop
        answer: Answer = stop.answer  # type: ignore[attr-defined]
        answer.stop_reason = "budget" if is_late or isinstance(stop, BudgetSpent) else "cancelled"
        return answer

    async def _failed(self, error: BaseException) -> Ending:
        attempt, is_model = self._attempt, is_model_failure(error)
        attempt.log("traceback", {"text": secrets.scrub("".join(traceback.format_exception(error)), self._secrets())})
        logger.warning("Turn %d of %s failed with %s.", attempt.turn, attempt.conversation, type(error).__name__)
        if is_model:
            detail = "The model did not answer. Try again shortly."
        elif isinstance(error, Diverged):
            detail = "The turn could not be resumed, because the team no longer acts as it did. Send a new message."
        else:
            detail = f"The team failed with {type(error).__name__}. The operator can see why."
        result = {"status": "failed", "turn": attempt.turn, "cause": "model" if is_model else "team", "detail": detail}
        # The agents forget a failed turn, so that it can be sent again, unless they need to know what it did.
        if self._journal and self._journal.has_acted and not isinstance(error, Diverged):
            with suppress(Exception):
                self._state.abandon_code()
                return Ending(result, await self._snapshot())
        return Ending(result)

    def _secrets(self) -> list[str]:
        configs = [agent.llm_config for agent in self._team.agents] if self._team else []
        return [*secrets.secrets_in(configs), *secrets.secrets_in(secrets.masked(dict(os.environ)))]


class _PricedOrNot(Meter):
    """The server's caps apply to any team, so a model with no price counts only towards the tokens."""

    def _count(self, event: events.Event) -> None:
        super()._count(event)
        self._unpriced = None


class Nobody(IOStream):
    """A served team has no terminal."""

    def print(self, *objects: Any, sep: str = " ", end: str = "\n", flush: bool = False) -> None:
        pass

    def input(self, prompt: str = "", *, password: bool = False) -> str:
        raise EOFError


def load_what_turns_need() -> None:
    """Else the first turn would load these on the loop, and stall everything else."""
    import tertulia.models.providers.openai_api  # noqa: F401

    usage.rates_for("gpt-4")


@contextmanager
def _served(shelf: StoredShelf, work_dir: Path) -> Iterator[None]:
    session = Session(id=work_dir.name, shelf=shelf, served=True)
    with session.use(), _bridge.bound(tenancy.shelf, shelf), forced_work_dir(work_dir), IOStream.set_default(Nobody()):
        yield


@asynccontextmanager
async def _timeout(seconds: float, database: Database) -> AsyncIterator[asyncio.Timeout]:
    """A time limit whose clock stands still while the store is away."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + seconds - database.seconds_away

    async def watch(clock: asyncio.Timeout) -> None:
        while (left := deadline + database.seconds_away - loop.time()) > 0:
            await asyncio.sleep(max(left, min(seconds, 1)))
        clock.reschedule(loop.time())

    async with asyncio.timeout(None) as clock:
        watching = asyncio.create_task(watch(clock))
        try:
            yield clock
        finally:
            watching.cancel()


async def _off_the_loop(function: Callable[[], T]) -> T:
    async def in_sync_style() -> T:
        return function()

    context = copy_context()
    return await asyncio.wrap_future(_builders.submit(context.run, lambda: _bridge.run(in_sync_style())))


def _on_loop(loop: asyncio.AbstractEventLoop, function: Callable[..., object], *arguments: Any) -> None:
    with suppress(RuntimeError):  # the loop has closed, so nobody listens
        loop.call_soon_threadsafe(function, *arguments)
