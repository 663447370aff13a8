"""`Conversation`: a team's conversation for a script, a notebook or an app, run as a server runs it."""

import math
import os
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self

from tertulia import _bridge, events
from tertulia.errors import ConfigError, Refused
from tertulia.messages import Json
from tertulia.runtime import approvals, local_stores
from tertulia.runtime.callers import Caller
from tertulia.runtime.engine import Engine, this_process
from tertulia.runtime.turn import LocalCaller
from tertulia.sandbox import attachments
from tertulia.session import OPERATOR
from tertulia.store.attempts import Attempt, Claim
from tertulia.store.contents import Files
from tertulia.store.conversations import Conversations
from tertulia.store.inbox import Accepted, Inbox, Incoming
from tertulia.store.limits import Limits
from tertulia.store.refusals import Busy, Conflict, Missing
from tertulia.store.rows import Row
from tertulia.teams.answer import Answer
from tertulia.teams.loading import Factory
from tertulia.usage import Ledger

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
_NO_LIMITS = Limits(**dict.fromkeys(("per_minute", "user_turns", "turns", "seconds", "usd", "tokens"), math.inf))


@dataclass
class TurnAnswer(Answer):
    """The `Answer` of a `Conversation`. While it is "waiting", `text` is the question."""

    status: Literal["done", "waiting", "failed"] = "done"
    """How the turn ended. A failed one is found on its error, as `answer`."""
    turn: int | None = None
    """Its number, from 1. None for a message that `check_input` refused."""
    approval: bool = False
    """Whether the question is one that "yes" approves."""
    unfinished: list[str] = field(default_factory=list)
    """The calls that were running when the turn was cut short, and may or may not have taken effect."""


class Conversation:
    """A stored conversation with a team. It never reads the keyboard: a question is an answer that is "waiting".

    Args:
        team: A function that builds the `Team`, with no arguments or with a `Session`. It is called for each turn.
        store: "sqlite:///PATH" or "postgresql://USER@HOST/DATABASE". By default nothing outlives this object.
        id: A stored conversation to go on with. By default a new one is made.
        user: Whose conversation it is. Another user's `id` is not found. By default "user", or the owner of `id`.
        roles: The user's roles, for `Session.roles`.
        claims: What else is known about the user, as JSON, for `Session.claims`.
        limits: As a server's. By default only the size of the files is limited.

    Attributes:
        id: Names the conversation in its store.
        user: Its owner.
    """

    def __init__(
        self,
        team: Factory,
        store: str | None = None,
        id: str | None = None,
        user: str | None = None,
        *,
        roles: Iterable[str] = (),
        claims: Mapping[str, Any] | None = None,
        limits: Limits | None = None,
    ) -> None:
        if id is not None and store is None:
            raise ConfigError("A conversation's id needs the store that holds it: pass store= too.")
        caller = Caller("user" if user is None else user, roles, claims)
        self._opened, limits = local_stores.opened(store), limits or _NO_LIMITS
        database = self._opened.database
        self._store, self._inbox = Conversations(database, limits), Inbox(database, limits, this_process())
        self._files = Files(database, limits)
        self._engine = self._make_engine(team)
        self._engine.histories = self._opened.histories
        row = _bridge.run(self._store.create(caller.name) if id is None else self._store.find(id))
        if user is not None and row.owner != user:
            raise Missing
        self.id: str = row.id
        self.user: str = row.owner
        self._caller = caller.stored()

    def __repr__(self) -> str:
        return f"<Conversation {self.id} of {self.user!r}>"

    # Turns

    def ask(self, text: str, *, files: Paths = (), reply_to: int | None = None) -> TurnAnswer:
        """Run one turn, or reply to the waiting question. Ctrl-C stops the turn, and what ran is kept.

        Args:
            text: The user's message.
            files: Files or folders to attach. The conversation keeps copies.
            reply_to: The `turn` of the question that this answers. If that one no longer waits, an error is raised.

        Raises:
            Exception: Whatever failed the turn, with the turn's `answer` on it. `retry` goes on from there.
        """
        return _bridge.run(self._ask(text, files, reply_to))

    async def a_ask(self, text: str, *, files: Paths = (), reply_to: int | None = None) -> TurnAnswer:
        """The async form of `ask`. Cancelling it stops the turn."""
        return await _bridge.a_run(self._ask(text, files, reply_to))

    def stream(
        self, text: str, *, files: Paths = (), reply_to: int | None = None
    ) -> Generator[events.Event | TurnAnswer, None, None]:
        """As `ask`, but yield the events that the user may see, and then the answer. Closing it stops the turn."""
        return _bridge.iterate(self.a_stream(text, files=files, reply_to=reply_to))

    def a_stream(
        self, text: str, *, files: Paths = (), reply_to: int | None = None
    ) -> AsyncGenerator[events.Event | TurnAnswer, None]:
        """The async form of `stream`."""

        def turn(show: Callable[[events.Event], object]) -> Awaitable[TurnAnswer]:
            return self._ask(text, files, reply_to, show)

        return _bridge.stream(turn)

    def retry(self) -> TurnAnswer:
        """Go on with the last turn from where it failed. Nothing that had finished runs again."""
        return _bridge.run(self._begin(self._inbox.retry))

    async def a_retry(self) -> TurnAnswer:
        """The async form of `retry`."""
        return await _bridge.a_run(self._begin(self._inbox.retry))

    def resume(self) -> TurnAnswer | None:
        """Finish the turn that a crash left running, even if its process cannot be seen to have ended.

        Returns:
            That turn's answer, or the question that is waiting. None if there is neither.
        """
        return _bridge.run(self._resume())

    async def a_resume(self) -> TurnAnswer | None:
        """The async form of `resume`."""
        return await _bridge.a_run(self._resume())

    def withdraw(self) -> TurnAnswer | None:
        """Stop the turn that is waiting, so that the next message is no reply. None if no turn is."""
        is_waiting = _bridge.run(self._store.find(self.id)).status == "waiting"
        return _bridge.run(self._begin(self._inbox.cancel)) if is_waiting else None

    # Approvals by role

    @property
    def approvals(self) -> list[Json]:
        """What waits for someone with a role. Each has an `id`, the call as `text`, and the `role`."""
        return [approvals.described(row) for row in _bridge.run(self._store.approvals(None, self.id))]

    def approve(self, id: str, approve: bool = True, reason: str = "", *, by: str = OPERATOR) -> TurnAnswer:
        """Decide on one of `approvals`, and go on with the turn. The program must have checked who may.

        Args:
            id: The approval's.
            approve: False refuses the call.
            reason: What the model is told of a refusal.
            by: Who decided, for the record.
        """
        return _bridge.run(self._decide(id, approve, reason, by))

    async def a_approve(self, id: str, approve: bool = True, reason: str = "", *, by: str = OPERATOR) -> TurnAnswer:
        """The async form of `approve`."""
        return await _bridge.a_run(self._decide(id, approve, reason, by))

    # The conversation as a whole

    def fork(self, turn: int | None = None) -> Self:
        """A new conversation with this one's history, state and files, and with no waiting question.

        Args:
            turn: The last turn that it has. By default the latest; 0 for none.
        """
        other = copy(self)
        other.id = _bridge.run(self._store.fork(self._row(), turn)).id
        return other

    @property
    def messages(self) -> list[Json]:
        """What the user said and was told, as the HTTP API gives it."""
        row = self._row()
        if row.status == "waiting":
            _bridge.run(self._store.mark_given(self.id, row.turn))
        return _bridge.run(self._store.messages(row))

    @property
    def state(self) -> Json:
        """A copy of `Session.state`, as the last turn left it."""
        return self._engine.state_of(self._row())

    @property
    def title(self) -> str:
        """The start of the first message, until `rename`."""
        return str(self._row().title)

    def rename(self, title: str) -> None:
        """Give the conversation this title."""
        _bridge.run(self._store.rename(self._row(), title))

    def read_file(self, path: str, turn: int | None = None) -> bytes:
        """One of the conversation's files.

        Args:
            path: Its name in the conversation's folder, or one of an answer's `files`.
            turn: Give it as it was when this turn ended. By default, as it is now.
        """
        name = path.removeprefix(f"{self._engine.workspaces.root / self.id}/")
        return b"".join(_bridge.run(self._files.read(self._row(), name, turn)))

    def delete(self) -> None:
        """Erase the conversation, but for what its forks still have."""
        row = self._row()
        _bridge.run(self._store.hide(row))
        if not _bridge.run(self._engine.delete(row)):
            raise OSError(f"{self._engine.workspaces.root / self.id} could not be removed.")

    # What the terminal does differently

    def _make_engine(self, team: Factory) -> Engine:
        return Engine(team, self._store, workspaces=self._opened.workspaces)

    def _local_caller(self) -> LocalCaller:
        return LocalCaller()

    async def _attach(self, row: Row, files: Paths) -> list[str]:
        """Gives the names of any that the store will not tell the turn of."""
        with ExitStack() as stack:
            named = await _bridge.call(attachments.named, files)
            await self._files.upload(row, {name: stack.enter_context(path.open("rb")) for name, path in named.items()})
        return []

    # The core

    def _row(self) -> Row:
        return _bridge.run(self._store.find(self.id))

    async def _ask(
        self, text: str, files: Paths, reply_to: int | None, show: Callable[[events.Event], object] | None = None
    ) -> TurnAnswer:
        async def accept(row: Row) -> Accepted:
            message = Incoming(text, self._caller, reply_to)
            if self._engine.may_check_input:
                (content,) = await self._engine.checked(row, self.user, self._caller, [text])
                message = message._replace(content=content, is_checked=True)
            if files:
                message = message._replace(attached=await self._attach(row, files))
            return await self._inbox.accept(row, message)

        if not isinstance(text, str):
            raise ConfigError(f"A message must be text, not {type(text).__name__}.")
        try:
            return await self._begin(accept, show)
        except Refused as refusal:
            return TurnAnswer(str(refusal), "refused", Ledger().report(), [], [])

    async def _decide(self, id: str, approve: bool, reason: str, by: str) -> TurnAnswer:
        conversation, turn = approvals.located(id)
        if conversation != self.id:
            raise Missing("approval")
        if not isinstance(approve, bool):
            raise ConfigError(f"approve must be True or False, not {approve!r}. Give a reason as reason=.")
        return await self._begin(lambda row: self._inbox.decide(row, turn, by, approve, reason))

    async def _resume(self) -> TurnAnswer | None:
        with self._alone():
            row = await self._store.find(self.id)
            if row.status == "running":
                return await self._run(row.turn, self._local_caller())
            result = await self._store.result(self.id, row.turn) if row.status == "waiting" else None
            return await self._given(result, self._local_caller()) if result else None

    async def _begin(
        self, accept: Callable[[Row], Awaitable[Accepted | None]], show: Callable[[events.Event], object] | None = None
    ) -> TurnAnswer:
        with self._alone():
            row = await self._store.find(self.id)
            if row.status == "running":
                if not local_stores.has_ended(row.process):
                    raise Conflict(f"Process {row.process} is running a turn here. If it has died, call resume().")
                await self._engine.play(self._claim(row.turn), self._local_caller())  # its answer is in `messages`
            accepted = await accept(row)
            if accepted is None or not accepted.is_new:
                raise Conflict("The question has been answered meanwhile.")
            local = self._local_caller()
            local.show = show
            return await self._run(accepted.turn, local, accepted.attempt)

    @contextmanager
    def _alone(self) -> Iterator[None]:
        ours = object()
        if self._opened.running.setdefault(self.id, ours) is not ours:
            raise Busy
        try:
            yield
        finally:
            del self._opened.running[self.id]

    def _claim(self, turn: int) -> Claim:
        return Claim(self.id, turn, process=this_process())

    async def _run(self, turn: int, local: LocalCaller, attempt: Attempt | None = None) -> TurnAnswer:
        result = await self._engine.play(self._claim(turn), local, attempt)
        if result is None:
            raise Conflict("Another process has taken this turn over, or has deleted the conversation.")
        answer = await self._given(result, local)
        if local.error:
            local.error.answer = answer  # type: ignore[attr-defined]
            raise local.error
        return answer

    async def _given(self, result: Json, local: LocalCaller) -> TurnAnswer:
        if result["status"] == "waiting":
            await self._store.mark_given(self.id, result["turn"])
        whole = local.answer or getattr(local.error, "answer", None) or Answer("", None, Ledger().report(), [], [])
        told: Json = {
            name: result[name] for name in ("status", "turn", "text", "approval", "unfinished") if name in result
        }
        known: Json = {one.name: getattr(whole, one.name) for one in fields(Answer)}
        known["stop_reason"] = result.get("stop_reason")
        answer = TurnAnswer(**known | told)
        if answer.files:  # a temporary store must last as long as they may be wanted
            weakref.finalize(answer, id, self._opened)
        return answer
