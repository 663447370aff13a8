"""Runs one turn, given only its ids: builds the team, gives it its past, replays what is on record and goes on."""

import asyncio
import math
import os
import socket
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import copy_context
from importlib import import_module
from typing import Any, TypeVar
from urllib.parse import quote

from tertulia import _bridge, usage
from tertulia.agents.tool_replies import is_yes
from tertulia.errors import TertuliaError
from tertulia.io import IOStream
from tertulia.messages import Json, plain
from tertulia.runtime.history import Histories, History
from tertulia.runtime.journal import Diverged
from tertulia.runtime.relay import Relay
from tertulia.runtime.signals import Signals
from tertulia.runtime.turn import LocalCaller, Turn
from tertulia.sandbox.folders import forced_work_dir
from tertulia.session import OPERATOR, SHARED, Session
from tertulia.store import attempts, user_state
from tertulia.store.attempts import Attempt, Claim, Lost, Superseded
from tertulia.store.batches import Ending
from tertulia.store.conversations import Conversations
from tertulia.store.rows import Row
from tertulia.store.shelf import StoredShelf
from tertulia.store.workspaces import Workspace, Workspaces
from tertulia.teams import loading
from tertulia.teams.team import Team

T = TypeVar("T")
MOST_ATTEMPTS = 50  # a turn that brings its process down must not do so for ever

_builders = ThreadPoolExecutor(32, "tertulia-builder")


class Engine:
    """With `signals`, listeners are told of each event as it happens. `version` names the team's code in a cluster."""

    def __init__(
        self,
        factory: loading.Factory,
        store: Conversations,
        signals: Signals | None = None,
        version: str | None = None,
        workspaces: Workspaces | None = None,
    ) -> None:
        self.factory, self.store, self.signals, self._version = factory, store, signals, version
        self._takes_session = loading.session_parameter(factory) is not None
        self.checks_input: bool | None = None  # whether a team has had such a check; None before the first
        self.workspaces, self.histories = workspaces or Workspaces(store.database), Histories()
        self.on_end: list[Callable[[Json, float], object]] = []  # each is given a result and its seconds
        self.running_turns = 0  # of those that `run` was called for
        self.leaving = threading.Event()  # once it is set, turns stop before their next step, to be resumed

    # Teams

    def build(self) -> Team:
        """A new team for the current session. It blocks."""
        team = loading.build(self.factory)
        loading.claim_agents(team)
        self.checks_input = bool(self.checks_input) or team.check_input is not None
        return team

    def discard_team(self) -> None:
        """Called when the last team's agents are no longer fit for use. Here, each turn has its own anyway."""

    def new_session(self, conversation: str, owner: str, caller: Json, attempt: Attempt | None = None) -> Session:
        shelf = StoredShelf(self.store.database, owner, attempt)
        session = Session(
            owner, caller.get("roles", ()), caller.get("claims"), id=conversation, shelf=shelf, served=True
        )
        session.cache_folder = self.workspaces.cache_of(conversation)
        if "base" in caller:
            session.link = lambda name: f"{caller['base']}/conversations/{conversation}/files/{quote(name)}"
        return session

    @contextmanager
    def surroundings(self, session: Session, **folder: Any) -> Iterator[None]:
        """What a team's code finds around it: its session, its own folder, and no terminal."""
        with (
            session.use(),
            forced_work_dir(self.workspaces.root / session.id, **folder),
            IOStream.set_default(_Nobody()),
        ):
            yield

    def sample_team(self) -> Team:
        """A team to look at, built as the operator's would be. It blocks."""
        with self.surroundings(self.new_session("sample", OPERATOR, {"roles": [OPERATOR]})):
            return self.build()

    def check_team(self) -> Team | None:
        """Build two teams, to refuse now a function that shares agents between them. It blocks.

        Gives one of them, or None if the function takes a session and can make nothing of the operator's.
        """
        try:
            team = self.sample_team()
        except Exception as error:
            if self._takes_session and not isinstance(error, TertuliaError):
                return None
            raise
        loading.check_apart(team, self.sample_team())
        return team

    @property
    def may_check_input(self) -> bool:
        return self._takes_session or self.checks_input is not False

    async def checked(self, conversation: Row | None, owner: str, caller: Json, texts: list[str]) -> list[str]:
        """The user's texts as the team's `check_input` passes them. Raises `Refused`."""
        session = self.new_session(conversation.id if conversation else "new", owner, caller)

        async def build() -> Team:
            session.user_state = self.store.database.read_now(lambda db: user_state.read(db, owner))
            if conversation:
                session.state = self.state_of(conversation)
            return self.build()

        with self.surroundings(session):
            team = await _off_the_loop(build)
            is_reply = conversation is not None and conversation.status == "waiting"
            # A check that rewrites text must not turn a yes into a refusal, or a bare Enter into words.
            return [text if is_reply and is_a_bare_reply(text) else await team.checked_input(text) for text in texts]

    def state_of(self, conversation: Row) -> Json:
        """A copy of the session's state after the last turn that has ended. It blocks."""
        history = self._history(conversation.id, conversation.turn - (conversation.status == "running"))
        copy = history.state_with(conversation.late or ())
        self.histories.put(conversation.id, history)
        return copy

    def _history(self, conversation: str, turn: int) -> History:
        kept = self.histories.take(conversation, turn)
        return kept or History(self.store.log(conversation, turn + 1), turn)

    # Turns

    async def run(
        self,
        conversation: str,
        turn: int,
        ticket: float | None = None,
        any_version: bool = True,
        claimed: Attempt | None = None,
    ) -> bool:
        """Gives True when it has ended the turn, and False when that is no longer ours. If it raises, call it again.

        To cancel, mark the turn in the store and then cancel this task. Without the mark, the turn is left to resume.
        Each call takes the turn over from the one before, unless that one had a higher `ticket`. `claimed` is an
        attempt that the inbox claimed along with the turn's message.
        """
        claim = Claim(conversation, turn, ticket, self._version, any_version, this_process())

        async def run() -> bool:
            try:
                return await self.play(claim, claimed=claimed) is not None
            except asyncio.CancelledError:
                if not await attempts.is_cancelled(self.store.database, conversation, turn):
                    raise
                return await self.play(claim) is not None

        self.running_turns += 1
        try:
            return await _bridge.a_run(run())
        finally:
            self.running_turns -= 1

    async def play(self, claim: Claim, local: LocalCaller | None = None, claimed: Attempt | None = None) -> Json | None:
        """For the core: run a turn in the caller's style. Gives its result, or None if it is no longer ours."""
        started, result = time.monotonic(), None
        with suppress(Superseded):
            while result is None:
                attempt, claimed = claimed or await attempts.take(self.store.database, claim), None
                try:
                    result = await self._attempt(attempt, local)
                except Lost as lost:
                    raise lost.__cause__ or Superseded from None
                finally:
                    attempt.close()
            for observer in self.on_end:
                observer(result, time.monotonic() - started)
        return result

    async def _attempt(self, attempt: Attempt, local: LocalCaller | None) -> Json | None:
        """None if the turn was reopened, and needs another attempt."""
        relay = Relay(self.signals.publisher(attempt.conversation)) if self.signals else None
        if relay:
            attempt.on_stored = relay.stored
        async with self.workspaces.lend(attempt) as workspace:
            turn = Turn(attempt, self.store.database, workspace, local)
            try:
                ending, history = await self._ending(turn, attempt, workspace, relay)
            except Diverged:
                self.discard_team()
                await turn.since_checkpoint().reopen()
                return None
        await attempt.finish(ending)
        if history and ending.changes and turn.is_history_reusable:
            history.advance(ending.changes, attempt.turn)
            self.histories.put(attempt.conversation, history)
        if local is None:  # a program may still look at its own agents
            turn.release_team()
        return ending.result

    async def _ending(
        self, turn: Turn, attempt: Attempt, workspace: Workspace, relay: Relay | None
    ) -> tuple[Ending, History | None]:
        if attempt.number > MOST_ATTEMPTS:
            return turn.failed(RuntimeError(f"The turn was begun {MOST_ATTEMPTS} times, and never ended.")), None
        session = self.new_session(attempt.conversation, attempt.owner, attempt.caller, attempt)
        uploads = workspace.manifest.uploads
        session.attachments = {name: workspace.path / name for name in uploads if name in workspace.manifest.current}
        room = attempt.limits.file_bytes + attempt.limits.scratch_bytes

        async def prepare() -> History:
            history = self._history(attempt.conversation, attempt.opened - 1)
            session.state, session.user_state = history.state_with(attempt.late_results), plain(attempt.user_state)
            await turn.prepare(self.build(), history, session)
            if attempt.caller.get(SHARED) is not None:
                session.state[SHARED] = plain(attempt.caller[SHARED])
            return history

        with self.surroundings(session, attached=uploads, max_bytes=None if room == math.inf else int(room)):
            try:
                history = await _off_the_loop(prepare)
            except (Exception, SystemExit) as error:
                return turn.failed(error), None
            try:
                return await turn.play(self.leaving, relay), history
            except Exception as error:  # in the team's own code, after its chat
                return turn.failed(error), None

    async def delete(self, conversation: Row) -> bool:
        """Erase a conversation that has been hidden. Gives whether its folder could be removed too."""
        self.histories.take(conversation.id)
        # The row goes last, so that the next start finishes what a crash cut short.
        if is_gone := await _bridge.call(self.workspaces.remove, conversation.id):
            await self.store.purge(conversation)
        return bool(is_gone)


class _Nobody(IOStream):
    def print(self, *objects: Any, sep: str = " ", end: str = "\n", flush: bool = False) -> None:
        pass

    def input(self, prompt: str = "", *, password: bool = False) -> str:
        raise EOFError


def is_a_bare_reply(text: str) -> bool:
    return is_yes(text) or text.strip().lower() in ("", "n", "no", "exit")


def this_process() -> str:
    return f"{os.getpid()}@{socket.gethostname()}"


def load_what_turns_need(engine: Engine) -> None:
    """Else the first turn would load these on the loop, and stall everything else. It blocks."""
    for module in ("exchange", "providers.ollama", "providers.openai_sdk"):
        import_module(f"tertulia.models.{module}")

    usage.rates_for("gpt-4")
    with suppress(Exception):  # a team that cannot be built fails its turns, which tell the operator why
        for agent in engine.sample_team().agents:
            for client in agent.model_clients():
                for entry in client.entries:
                    getattr(entry, "provider", None)


async def _off_the_loop(work: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Run core work that blocks, in the sync style."""
    if not _bridge.is_async():
        return await work()
    return await asyncio.wrap_future(_builders.submit(copy_context().run, lambda: _bridge.run(work())))
