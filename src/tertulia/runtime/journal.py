"""The journal: records each effect of a turn, and on a later run gives back what it recorded."""

import sys
import threading
from contextvars import ContextVar
from typing import Any

from tertulia import _bridge, effects, events
from tertulia.errors import ConfigError
from tertulia.messages import Json
from tertulia.store.attempts import Attempt, Lost
from tertulia.store.conversations import digest
from tertulia.store.files import Workspace
from tertulia.teams.snapshot import State
from tertulia.usage import Usage

VERSION = 1
_PROMPTS = "prompts"  # the one entry that is no effect's

echoing = ContextVar("echoing", default=False)
"""Set while what happened inside a finished tool is announced again, for the cost report and the list of files."""
_unrepeatable: ContextVar[effects.Effect | None] = ContextVar("unrepeatable", default=None)


# These three unwind the whole turn. They are not Exceptions, so that no tool turns them into text.


class Waiting(BaseException):
    """A person must answer first."""

    def __init__(self, effect: effects.Effect, entry: Json) -> None:
        self.request, self.question = effect.request, {"key": effect.key, "entry": entry}


class Stopped(BaseException):
    """The replay of a cancelled turn has come to the first thing that had not happened."""


class Diverged(BaseException):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"The turn cannot be resumed, because {what}. Either the team has changed since the turn began, or it "
            "depends on something that differs from run to run, such as the time. Get such things with a tool."
        )


class Journal:
    innermost = True  # a budget must stop a replay where it stopped the first run

    def __init__(self, attempt: Attempt, state: State, workspace: Workspace, leaving: threading.Event) -> None:
        self._workspace, self._leaving = workspace, leaving
        self._attempt, self._state, self._entries = attempt, state, attempt.entries
        self._met = {_PROMPTS}
        self.has_acted = False  # whether something has run that must not run twice
        # A prompt that holds today's date must read the same when the reply comes tomorrow.
        if _PROMPTS in self._entries:
            state.restore(self._entries[_PROMPTS])
        else:
            attempt.note(_PROMPTS, state.prompts())

    async def __call__(self, effect: effects.Effect, work: effects.Work[Any]) -> Any:
        entry = {"version": VERSION, "request": digest(effect.kind, effect.agent, effect.request)}
        known, acts = self._entries.get(effect.key), effect.kind in ("tool", "code")
        self._met.add(effect.key)
        if known:
            self.has_acted |= not effect.idempotent
            if any(known[field] != value for field, value in entry.items()):
                raise Diverged(f"step {effect.key} ({effect.kind}, by {effect.agent}) is not the one on record")
            if "result" in known or "error" in known:
                return self._replay(known)
            if not effect.idempotent:
                raise effects.Interrupted
        if self._attempt.cancelled:
            raise Stopped
        if effect.kind == "input":
            if tool := _unrepeatable.get():
                raise ConfigError(
                    f"{tool.request.get('name', 'The tool')} asks a person, so when served it runs again from its "
                    "start once they answer. Mark it @tertulia.idempotent if that is safe, or use @needs_approval."
                )
            raise Waiting(effect, entry)
        if self._leaving.is_set() and not effects.place():  # between two steps, another process can take over cleanly
            raise Lost
        if not effect.idempotent:  # one that may simply run again needs no record of having begun
            await _bridge.call(self._attempt.record, effect.key, entry, False)
            if self._attempt.cancelled:
                raise Stopped
            self.has_acted = True
        outcome: Json = {}
        try:
            outcome["result"] = await (self._watched(effect, work, outcome) if acts else work())
        except Exception as error:
            await _bridge.call(self._attempt.record, effect.key, entry | outcome | {"error": _described(error)}, True)
            raise
        await _bridge.call(self._attempt.record, effect.key, entry | outcome, True)
        return outcome["result"]

    async def _watched(self, effect: effects.Effect, work: effects.Work[Any], outcome: Json) -> Any:
        """A replay skips a finished tool whole, so note what it spent, made and changed in the team."""
        before, talkers = self._state.mark(), set[str]()

        def hear(event: events.Event) -> None:
            if isinstance(event, events.ModelCalled):
                outcome.setdefault("calls", []).append([event.agent, event.purpose, event.usage])
            elif isinstance(event, events.CodeFinished):
                outcome.setdefault("files", []).extend(event.files)
            elif isinstance(event, events.MessageSent):
                talkers.update((event.sender, event.recipient))

        try:
            holder = _unrepeatable.get() if effect.idempotent else effect
            with events.subscribe(hear), _bridge.bound(_unrepeatable, holder):
                result = await work()
        except Exception:
            await self._workspace.save()
            raise
        else:
            await self._workspace.save(result if effect.kind == "code" else None)
            return result
        finally:
            if (changes := self._state.take(before, among=talkers))["parts"]:
                outcome["changes"] = changes

    def _replay(self, entry: Json) -> Any:
        with _bridge.bound(echoing, True):
            for agent, purpose, usage in entry.get("calls", ()):
                events.emit(events.ModelCalled(agent, purpose, {}, {}, Usage(*usage), 0))
            if "files" in entry:
                events.emit(events.CodeFinished("", 0, "", entry["files"], 0))
        if "changes" in entry:
            self._state.restore(entry["changes"])
        if "error" in entry:
            raise _revived(entry["error"])
        return entry["result"]

    def check_used_up(self) -> None:
        """A replay that ends early would silently drop what came later, such as the person's reply."""
        for key in self._entries:
            steps = key.split(".")
            if self._met.isdisjoint(".".join(steps[:length]) for length in range(1, len(steps) + 1)):
                raise Diverged(f"it ended before step {key}, which is on record")


def _described(error: Exception) -> Json:
    fields = {name: getattr(error, name, None) for name in ("code", "status_code", "message")}
    kinds = [[kind.__module__, kind.__name__] for kind in type(error).__mro__]
    return {"kinds": kinds, "text": str(error), "fields": {n: v for n, v in fields.items() if isinstance(v, str | int)}}


def _revived(described: Json) -> Exception:
    """An error of the same class, so that the same handlers take it: a config list falls back as it did before."""
    if any(module.partition(".")[0] == "openai" for module, _ in described["kinds"]):
        import openai  # noqa: F401 (the only module that a stored name can make us load)

    found: Any = (getattr(sys.modules.get(module), name, None) for module, name in described["kinds"])
    kind = next(kind for kind in found if isinstance(kind, type) and issubclass(kind, Exception))
    error = kind.__new__(kind)  # constructors differ, and some want a live response
    error.args = (described["text"],)
    vars(error).update(described["fields"])
    return error
