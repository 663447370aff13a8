"""One attempt at a turn, from building its team to its result."""

import asyncio
import logging
import math
import threading
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, ExitStack, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tertulia import _bridge, effects, events
from tertulia.agents.budget import Budget, BudgetSpent, Meter
from tertulia.errors import Refused
from tertulia.messages import Json
from tertulia.models import deadline
from tertulia.models.failures import is_model_failure
from tertulia.runtime import recap
from tertulia.runtime.checkpoint import SinceCheckpoint
from tertulia.runtime.clock import time_limit
from tertulia.runtime.history import History
from tertulia.runtime.journal import Diverged, Journal, Stopped, Surroundings, Waiting
from tertulia.runtime.log import Log, traceback_of
from tertulia.runtime.record import ACTS, matters, must_be_remembered
from tertulia.runtime.relay import Relay
from tertulia.runtime.state import StateWatcher
from tertulia.session import Session
from tertulia.store.attempts import Attempt, Lost
from tertulia.store.batches import Ending
from tertulia.store.database import Database
from tertulia.store.workspaces import Workspace
from tertulia.teams.answer import Answer
from tertulia.teams.team import Team
from tertulia.usage import Ledger

logger = logging.getLogger("tertulia")
_SEE = "The operator can see why."


@dataclass
class LocalCaller:
    """A caller in this process who runs a turn for its own sake. Interrupting it stops the turn."""

    show: Callable[[events.Event], object] | None = None  # is given the events that the user may see
    budget: Budget | None = None
    at_keyboard: bool = False
    answer: Answer | None = None  # these two are set once the turn has ended
    error: BaseException | None = None


class Turn:
    """`prepare`, then `play` or, if that cannot be, `failed`. Either gives the ending to store."""

    def __init__(self, attempt: Attempt, database: Database, workspace: Workspace, local: LocalCaller | None) -> None:
        self._attempt, self._database, self._workspace, self._local = attempt, database, workspace, local
        self._team: Team | None = None
        self._is_prepared = False
        self.is_history_reusable = False

    async def prepare(self, team: Team, history: History, session: Session) -> None:
        """Give the team its past."""
        self._team, self._history = team, history
        self._live = await history.restore(team, self._attempt.late_results)
        self._state = StateWatcher(session, self._attempt.owner, self._attempt.user_state)

    async def play(self, leaving: threading.Event, relay: Relay | None) -> Ending:
        """Raises `Diverged` if the turn must be reopened."""
        attempt, team, local = self._attempt, self._team, self._local or LocalCaller()
        assert team is not None
        around = Surroundings(self._live, self._state, self._workspace)
        journal = self._journal = Journal(attempt, around, leaving, local.at_keyboard)
        log = self._log = Log(attempt, team, journal, relay, local.show)
        self._is_prepared = True
        clock = None
        try:
            with self._attached():
                async with self._time_limit() as clock:
                    talk = partial(self._answer, team, log.show if relay or local.show else None, local.budget)
                    answer = await (_bridge.as_async(talk) if _needs_a_loop(team) else talk())
        except BaseException as error:  # even a team's sys.exit() ends its turn, not the server
            return await self._interrupted(error, is_late=bool(clock and clock.expired()))
        finally:
            journal.close()
        return await self._done(answer)

    def _attached(self) -> ExitStack:
        limits, stack = self._attempt.limits, ExitStack()
        stack.enter_context(events.subscribe(self._log.hear, tokens=self._log.inner_tokens))
        stack.enter_context(effects.intercept(self._journal))
        seconds = math.inf if _bridge.is_async() else limits.seconds  # only a budget can stop a sync turn
        caps: list[Any] = [None if cap == math.inf else cap for cap in (limits.usd, limits.tokens, seconds)]
        if any(caps):
            stack.enter_context(Meter(Budget(*caps), needs_prices=False).running())
        if limits.seconds < math.inf:
            away = self._database.seconds_away
            stack.enter_context(deadline.within(limits.seconds, extra=lambda: self._database.seconds_away - away))
        return stack

    def _time_limit(self) -> AbstractAsyncContextManager[asyncio.Timeout | None]:
        seconds = self._attempt.limits.seconds
        return time_limit(seconds, self._database) if _bridge.is_async() and seconds < math.inf else nullcontext()

    async def _answer(self, team: Team, show: Any, budget: Budget | None) -> Answer:
        attempt, journal = self._attempt, self._journal
        journal.main_task = asyncio.current_task() if _bridge.is_async() else None
        unheard = range(self._history.last_heard + 1, attempt.opened + 1)  # a failed turn may have been forgotten
        files = self._workspace.manifest
        attached = [name for name, turn in files.uploads.items() if turn in unheard and name not in files.withdrawn]
        attached += attempt.intake.get("attached", ())
        try:
            text = attempt.opening if attempt.intake.get("is_checked") else await team.checked_input(attempt.opening)
            answer = await team.take_turn(text, attached=attached, show=show, budget=budget)
        except Refused as refusal:
            return Answer(str(refusal), "refused", Ledger().report(), [], [])
        except BaseException as error:
            if not isinstance(error, asyncio.CancelledError | KeyboardInterrupt | GeneratorExit | Lost | Stopped):
                journal.close(error)
                await journal.drain()
            raise
        if reason := journal.ended_by or (journal.question and answer.stop_reason != "budget" and Waiting()):
            reason.answer = answer  # type: ignore[attr-defined]
            raise reason  # a branch, or the program, swallowed it
        self._state.look()
        self._state.check()
        return answer

    async def _interrupted(self, error: BaseException, is_late: bool) -> Ending:
        unwound = error.__cause__ if is_late else error  # the time limit raises an error of its own
        answer = getattr(unwound, "answer", None) or Answer("", None, Ledger().report(), [], [])
        is_outside = isinstance(error, asyncio.CancelledError | KeyboardInterrupt | GeneratorExit | TimeoutError)
        reason = error if is_outside else self._journal.ended_by or error  # a TaskGroup wraps it
        if is_late or isinstance(reason, BudgetSpent):
            return await self._done(replace(answer, stop_reason="budget"), reason)
        if isinstance(reason, GeneratorExit | Lost) or (isinstance(reason, Diverged) and not self._attempt.cancelled):
            raise reason
        if isinstance(reason, Waiting):
            return await self._waiting(answer)
        if isinstance(reason, asyncio.CancelledError | KeyboardInterrupt):
            if isinstance(reason, asyncio.CancelledError) and not _is_being_cancelled():
                return self.failed(RuntimeError("The team's own code raised CancelledError."))
            if self._local:
                self._local.error = reason
            elif not await self._is_cancelled():
                raise reason  # the process is stopping, and the turn will be resumed
        elif not isinstance(reason, Stopped | Diverged):
            return self.failed(error)
        return await self._done(replace(answer, stop_reason="cancelled"))

    async def _is_cancelled(self) -> bool:
        try:
            return await self._attempt.look_for_a_cancel()
        except Exception as error:  # the store's fault, and not the team's
            raise Lost from error

    async def _done(self, answer: Answer, limit: BaseException | None = None) -> Ending:
        attempt, is_cut_short = self._attempt, answer.stop_reason in ("budget", "cancelled")
        if (
            self._journal.record.not_yet_replayed() and not is_cut_short
        ):  # else what came later, such as a reply, would be dropped
            raise Diverged
        await self._workspace.save()
        result: Json = {"status": "done", "turn": attempt.turn, "text": answer.text, "stop_reason": answer.stop_reason}
        result |= {"cost": answer.cost, "files": self._workspace.results_among(answer.files), "cut_off": answer.cut_off}
        if answer.stop_reason == "cancelled" and attempt.stopped_by:
            result["stopped_by"] = attempt.stopped_by
        if answer.value is not None:
            from pydantic_core import to_jsonable_python

            result["value"] = to_jsonable_python(answer.value)
        result |= self._log.result_fields(result, limit, self._runs() if is_cut_short else None)
        if is_cut_short:
            changes = self._changes_so_far()
        else:
            changes, self.is_history_reusable = self._history.entry(self._state.state, self._attempt.opened), True
        for step in self._state.storing():
            attempt.add_write(step)
        if self._local:
            self._local.answer = answer
        return Ending(result, changes)

    async def _waiting(self, answer: Answer) -> Ending:
        entry, team = self._journal.question, self._team
        assert entry is not None and team is not None
        about, is_approval, role = (entry["request"][name] for name in ("about", "approval", "by"))
        result = {"status": "waiting", "turn": self._attempt.turn, "text": about, "approval": bool(is_approval)}
        if role:  # the user sees no call's arguments, unless they are the one to judge them
            result |= {"text": f"{about.partition('(')[0]} is waiting for approval by: {role}.", "by": role}
        elif not is_approval:
            try:
                result["text"] = await team.checked_answer(self._log.question(about))
            except Refused as refusal:
                result["text"] = str(refusal)
        result |= self._log.result_fields(result, None)
        if self._local:
            self._local.answer = answer
        return Ending(result, self._changes_so_far(), {"key": entry["key"], "entry": entry, "about": about, "by": role})

    def failed(self, error: BaseException) -> Ending:
        attempt, is_model = self._attempt, is_model_failure(error)
        attempt.log("traceback", traceback_of(error, self._team))
        if self._local:
            self._local.error = error
        else:
            logger.warning("Turn %d of %s failed with %s.", attempt.turn, attempt.conversation, type(error).__name__)
        result: Json = {"status": "failed", "turn": attempt.turn, "cause": "model" if is_model else "team"}
        result["detail"] = _why_no_reply(error) if is_model else f"The team failed with {type(error).__name__}. {_SEE}"
        if not self._is_prepared:
            return Ending(result, self.since_checkpoint().log_entry())
        so_far = getattr(error, "answer", None)
        if isinstance(so_far, Answer):
            result |= {"text": so_far.text, "files": self._workspace.results_among(so_far.files)}
        result |= self._log.result_fields(result, error, self._runs())
        # The agents forget a turn in which nothing was called, run or answered, so that its message can be sent again.
        changes = None
        if any(map(must_be_remembered, [*self._journal.effects_seen, *self._journal.record.entries])):
            with suppress(Exception):  # the fault may be in an agent's own `snapshot_state`
                changes = self._changes_so_far()
            changes = changes or self.since_checkpoint().log_entry()
        return Ending(result, changes, to_repeat=self._journal.errors_to_repeat())

    def _runs(self) -> list[Json]:
        return [
            entry
            for entry in self._journal.effects_seen
            if entry["kind"] in ACTS and matters(entry) and not (entry["kind"] == "code" and "error" in entry)
        ]

    def _changes_so_far(self) -> Json | None:
        """The log's entry for a turn that did not reach its end. What ran and is in no message is put into words."""
        if self._journal.record.not_yet_replayed():
            return self.since_checkpoint().log_entry()
        self._history.abandon_code()
        self._state.look()
        changes, said = self._history.entry(self._state.state, self._attempt.opened), self._history.said_in_this_turn()
        if words := recap.of(recap.not_shown(self._runs(), said)):
            changes["seed"] = [{"role": "user", "content": words}]
        return changes

    def release_team(self) -> None:
        """Part the agents, who refer to each other, so that their memory is freed now and not in a long collection."""
        if self._team and self.is_history_reusable:  # else some of its work may still be running
            for agent in self._team.agents:
                for peer in {*agent.chat_messages, *agent.reply_at_receive, *agent.auto_reply_counts()}:
                    agent.forget_peer(peer)

    def since_checkpoint(self) -> SinceCheckpoint:
        return SinceCheckpoint(self._attempt, self._journal.effects_seen if self._is_prepared else ())


def _needs_a_loop(team: Team) -> bool:
    """A team with async reply functions works when it is served, so it must work for a sync caller too."""
    try:
        for agent in () if _bridge.is_async() else team.agents:
            agent.refuse_async_replies()
    except RuntimeError:
        return True
    return False


def _why_no_reply(error: BaseException) -> str:
    """For the user, so with none of the provider's words."""
    status = getattr(error, "status_code", None) or 0
    if isinstance(error, TimeoutError):
        return "The model did not answer in time. Try again shortly."
    if status in (401, 403):
        return "The model's provider refused this server's key. The operator must correct it."
    if status == 429:
        return "The model is over its rate limit or quota. Try again shortly."
    if 400 <= status < 500:
        return f"The model did not answer: it refused the request as it was made. {_SEE}"
    return "The model did not answer: it could not be reached, or broke off. Try again shortly."


def _is_being_cancelled() -> bool:
    task = asyncio.current_task() if _bridge.is_async() else None
    return bool(task.cancelling()) if task else _bridge.cancelled()
