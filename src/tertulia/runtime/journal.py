"""The journal: records each effect of a turn, and on a later run gives back what it recorded."""

import asyncio
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import ContextVar
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from tertulia import _bridge, effects, events
from tertulia.errors import ConfigError
from tertulia.messages import Json
from tertulia.runtime import replaying
from tertulia.runtime.record import Record, entry_for, is_finished, matters
from tertulia.runtime.state import StateWatcher
from tertulia.store.attempts import Attempt, Lost
from tertulia.store.workspaces import Workspace
from tertulia.teams.snapshot import LiveTeam
from tertulia.usage import Usage

echoing = ContextVar("echoing", default=False)
"""Set while what happened inside a finished tool is announced again, for the cost report and the list of files."""
_enclosing: ContextVar[tuple[Json, ...]] = ContextVar("enclosing", default=())  # the running tools' entries
_SETTLE = 0.01  # seconds in which other branches can take their next step


# These three unwind the whole turn. They are not Exceptions, so that no tool turns them into text.


class Waiting(BaseException):
    """A person must answer first."""


class Stopped(BaseException):
    """The turn is over, or was cancelled and has come to the first thing that had not happened."""


class Diverged(BaseException):
    """The team has taken another path than the one on record."""


def inside_a_tool() -> str:
    """Names the running tool call that this code is inside, the same in every run. Empty outside any."""
    return str(outer[-1]["inside"]) if (outer := _enclosing.get()) else ""


class Surroundings(NamedTuple):
    """What effects change, beside giving their results."""

    team: LiveTeam
    state: StateWatcher
    workspace: Workspace


class Journal:
    """An interceptor. With `at_keyboard`, a person is asked at once. Otherwise a question ends the turn.

    `on_begin(effect)` is called before each effect that really runs.
    """

    innermost = True  # a budget must stop a replay where it stopped the first run

    def __init__(
        self, attempt: Attempt, around: Surroundings, leaving: threading.Event, at_keyboard: bool = False
    ) -> None:
        self._attempt, self._around, self._leaving, self._at_keyboard = attempt, around, leaving, at_keyboard
        self.record = Record(attempt.entries, {agent.name for agent in around.team.labels})
        self.on_begin: Callable[[effects.Effect], object] = _ignore
        self.effects_seen: list[Json] = []  # each effect of this run, replayed or real
        self.question: Json | None = None  # the entry of the first that a person must answer
        self.is_live = not self.record  # whether the replay is over
        self.ended_by: BaseException | None = None  # raised by any further effect; branches can swallow the first
        self._to_redo = deque(e for e in self.record.entries if e.keys() & {"state", "user_state", "changes"})
        self._is_closed = False
        self._running: set[str] = set()
        self._held_up: set[str] = set()  # running effects that wait for a person
        self._numbers, self._times_met = count(), Counter[str]()
        self.main_task: asyncio.Task[Any] | None = None  # an effect in any other task is in a branch
        self._redo_until([0])

    async def __call__(self, effect: effects.Effect, work: effects.Work[Any]) -> Any:
        entry = self._describe(effect)
        known = await self._find(entry) if self.record else None
        if known and (is_finished(known) or not effect.idempotent):
            self.effects_seen.append(entry | known | {"kind": effect.kind})
            return self._replay(known)
        self._check_may_begin(effect, entry, is_new=known is None)
        entry["key"] = known["key"] if known else ".".join(map(str, entry["order"]))
        if effect.kind == "input" and not self._at_keyboard:
            await self._wait_for_a_person(entry)
        self._running.add(entry["key"])
        try:
            await self._begin(effect, entry, is_noted=known is not None)
            return await self._perform(effect, work, entry)
        finally:
            self._running.discard(entry["key"])

    def _describe(self, effect: effects.Effect) -> Json:
        outer = _enclosing.get()
        scope, top = (outer[-1]["inside"], f"{outer[-1]['place']}.") if outer else ("", "")
        is_other_task = _bridge.is_async() and asyncio.current_task() is not self.main_task
        in_branch = is_other_task or "." in effect.key.removeprefix(top) or bool(outer and outer[-1]["in_branch"])
        entry: Json = entry_for(effect, scope, in_branch) | {"turn": self._attempt.turn, "order": self._now()}
        if effect.kind in ("tool", "code"):
            self._times_met[name := f"{scope}{entry['gist'][:12]}"] += 1
            entry["inside"] = f"{name}#{self._times_met[name]}/"
        return entry

    def _now(self) -> list[int]:
        return [self._attempt.turn, self._attempt.number, next(self._numbers)]

    async def _find(self, entry: Json) -> Json | None:
        if known := self.record.take_same(entry):
            return known
        if entry["in_branch"] and _bridge.is_async():
            await asyncio.sleep(_SETTLE)  # so that the other branches take their own entries first
        return self.record.take_alike(entry, in_step=not self.is_live)

    def _check_may_begin(self, effect: effects.Effect, entry: Json, is_new: bool) -> None:
        if self._is_closed:
            raise Stopped
        if self.ended_by:
            raise self.ended_by
        if self._attempt.cancelled:
            raise self._end(Stopped())
        is_a_step = matters(entry) or effect.purpose == "reply"
        if (
            is_new
            and is_a_step
            and not entry["in_branch"]
            and any(not e.get("in_branch") for e in self.record.not_yet_replayed())
        ):
            raise self._end(Diverged())
        if self._leaving.is_set() and not self._running and effect.kind != "input":
            raise self._end(Lost())  # between two steps, another process can take over cleanly

    def _end(self, reason: BaseException) -> BaseException:
        self.ended_by = self.ended_by or reason
        return self.ended_by

    async def _wait_for_a_person(self, entry: Json) -> None:
        """Unwind the turn, once the other branches have gone as far as they can."""
        for outer in _enclosing.get():
            if not outer["idempotent"]:
                raise ConfigError(
                    f"{outer['request'].get('name', 'The tool')} asks a person, so when served it runs again from its "
                    "start once they answer. Mark it @tertulia.idempotent if that is safe, or use @needs_approval."
                )
            self._held_up.add(outer["key"])
        self.question = self.question or entry
        seen = -1
        while (
            entry["in_branch"]
            and _bridge.is_async()
            and (seen != len(self.effects_seen) or self._running - self._held_up)
        ):
            seen = len(self.effects_seen)
            await asyncio.sleep(_SETTLE)
        raise self._end(Waiting())

    async def _begin(self, effect: effects.Effect, entry: Json, is_noted: bool) -> None:
        """Store what has finished so far and, unless this effect may simply run again, that it has begun."""
        attempt, self.is_live = self._attempt, True
        # In a branch, the note keeps a model call that was in flight from taking a sibling's result.
        if not is_noted and (not effect.idempotent or (entry["in_branch"] and effect.kind == "model")):
            attempt.note(entry["key"], dict(entry), False)
        self.on_begin(effect)
        if not effect.idempotent or attempt.has_unstored_results:
            await self._store()
            if attempt.cancelled:
                raise self._end(Stopped())
        self.effects_seen.append(entry)

    async def _perform(self, effect: effects.Effect, work: effects.Work[Any], entry: Json) -> Any:
        """A model's result is stored with the next write, which comes before anything else happens."""
        is_act = effect.kind in ("tool", "code")
        try:
            entry["result"] = await (self._watched(effect, work, entry) if is_act else work())
        except Exception as error:
            entry["error"] = replaying.described(error)
            raise
        finally:
            if is_finished(entry):
                self._note_finished(entry, is_act)
        if effect.kind != "model":
            await self._store()
        self._around.state.check()
        return entry["result"]

    def _note_finished(self, entry: Json, is_act: bool) -> None:
        steps = []
        if is_act:
            patch, keys = self._around.state.look()
            entry |= ({"state": patch} if patch else {}) | ({"user_state": keys} if keys else {})
            steps = self._around.state.storing(keys)
        entry["order"] = self._now()
        self._attempt.note(entry["key"], entry, True, steps)

    async def _store(self) -> None:
        try:
            await self._attempt.store()
        except Lost as lost:
            self.ended_by = lost
            raise

    async def _watched(self, effect: effects.Effect, work: effects.Work[Any], entry: Json) -> Any:
        """A replay skips a finished tool whole, so note what it spent, made and changed in the team."""
        team, state, workspace = self._around
        marks, talkers, began = team.mark(), set[str](), time.perf_counter()
        if len(self._running) == 1:
            state.look()  # what has changed so far is not this effect's doing

        def hear(event: events.Event) -> None:
            if isinstance(event, events.ModelCalled):
                entry.setdefault("calls", []).append([event.agent, event.purpose, event.usage])
            elif isinstance(event, events.CodeFinished | events.FilesChanged):
                entry.setdefault("files", []).extend(event.files)
            elif isinstance(event, events.MessageSent):
                talkers.update((event.sender, event.recipient))

        try:
            with events.subscribe(hear), _bridge.bound(_enclosing, (*_enclosing.get(), entry)):
                entry["result"] = await work()
        except Exception:
            await workspace.save()
            raise
        except BaseException:
            if effect.late and effect.late.done():
                entry["result"] = effect.late.result()
            elif effect.late:
                effect.late.add_done_callback(partial(self._store_late, entry, began))
            raise
        finally:
            if changes := team.changes_since(marks, talkers):
                entry["changes"] = changes
        await workspace.save(entry["result"] if effect.kind == "code" else None)
        return entry["result"]

    def _store_late(self, entry: Json, began: float, late: Future[Json]) -> None:
        """On the thread of a tool that has outlived its turn."""
        change, keys = self._around.state.look_late()
        outcome = {"result": late.result()["content"], "succeeded": late.result()["succeeded"], "state": change}
        told = {"agent": entry["agent"], **entry["request"], **outcome, "seconds": time.perf_counter() - began}
        self._attempt.store_late(told, self._around.state.storing(keys))

    def _replay(self, entry: Json) -> Any:
        with _bridge.bound(echoing, True):
            for agent, purpose, usage in entry.get("calls", ()):
                events.emit(events.ModelCalled(agent, purpose, {}, {}, Usage(*usage), 0))
            if "files" in entry:
                events.emit(events.FilesChanged(entry["files"]))
        self._redo_until(entry["order"])
        if not is_finished(entry):
            raise effects.Interrupted
        if "error" in entry:
            raise replaying.revived(entry["error"]) or RuntimeError(entry["error"]["text"])
        return entry["result"]

    def _redo_until(self, order: list[int]) -> None:
        """Changes are made in the order in which they happened, whatever the order of the branches now."""
        while self._to_redo and self._to_redo[0]["order"] <= order:
            entry = self._to_redo.popleft()
            self._around.state.redo(entry)
            if "changes" in entry:
                self._around.team.redo(entry["changes"])

    async def drain(self) -> None:
        """After `close`, wait for the branches that are still at work, so that their results are kept."""
        await _bridge.until(lambda: not self._running - self._held_up)

    def close(self, reason: BaseException | None = None) -> None:
        """Let nothing more begin."""
        self.ended_by, self._is_closed = self.ended_by or reason, True
        self.on_begin = _ignore  # which also lets the log go without the garbage collector

    @property
    def is_busy(self) -> bool:
        return bool(self._running)

    def errors_to_repeat(self) -> tuple[str, ...]:
        """The keys of the errors that the team did not get past, as it does when a config list falls back."""
        seen = self.effects_seen
        answered = {(entry.get("agent"), entry.get("gist")) for entry in seen if "result" in entry}
        got_past = max((n for n, entry in enumerate(seen) if "result" in entry and not entry["in_branch"]), default=-1)
        errors = [entry for n, entry in enumerate(seen) if "error" in entry and n > got_past]
        return tuple(entry["key"] for entry in errors if (entry.get("agent"), entry.get("gist")) not in answered)


def _ignore(effect: effects.Effect) -> None:
    pass
