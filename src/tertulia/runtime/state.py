"""A session's `state` and `user_state`: noticing what has changed, so that it is stored with the effect that did it.

A change made outside any effect, by a hook for one, is made again in a replay. It is stored when the turn is done.
"""

import threading
from collections.abc import Iterable
from functools import partial
from typing import Any

from tertulia.errors import ConfigError
from tertulia.messages import Json, plain
from tertulia.session import Session
from tertulia.store import user_state
from tertulia.store.batches import Step


def patch(before: Json, after: Json) -> Json | None:
    """What turns one dict into the other: `set` has the changed keys, and `drop` the removed ones."""
    changed = {key: value for key, value in after.items() if key not in before or repr(before[key]) != repr(value)}
    dropped = [key for key in before if key not in after]
    return {"set": changed, "drop": dropped} if changed or dropped else None


def apply(change: Json | None, target: Json) -> None:
    if change:
        target.update(plain(change["set"]))
        for key in change["drop"]:
            target.pop(key, None)


def combined(patches: Iterable[Json | None]) -> Json:
    """One patch that does what these do in turn."""
    changed: Json = {}
    dropped: set[str] = set()
    for change in filter(None, patches):
        apply(change, changed)
        dropped = dropped - change["set"].keys() | set(change["drop"])
    return {"set": changed, "drop": sorted(dropped)}


def _as_json(value: Any) -> Any:
    """A deep copy. Raises TypeError for anything that would not come back from the store as it is."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in list(value)]
    if not isinstance(value, dict):
        raise TypeError(f"holds a {type(value).__name__}")
    items = list(value.items())
    if odd := [key for key, _ in items if not isinstance(key, str)]:
        raise TypeError(f"has a key of type {type(odd[0]).__name__}")
    return {key: _as_json(item) for key, item in items}


class StateWatcher:
    def __init__(self, session: Session, owner: str, stored: Json) -> None:
        """`stored` is the user's state as it was read, before the team's function could change it."""
        self._session, self._owner = session, owner
        self._lock = threading.Lock()
        self._problem: str | None = None
        self._state: Json = plain(session.state)
        self._user_state: Json = plain(session.user_state)
        self._stored: Json = plain(stored)  # the user's state, as far as the store has it from us

    def look(self) -> tuple[Json | None, list[str]]:
        """What has changed since the last look: a patch to the state, and the keys of the user's state."""
        with self._lock:
            state, theirs = self._copy("state", self._state), self._copy("user_state", self._user_state)
            changed, theirs_changed = patch(self._state, state), patch(self._user_state, theirs)
            self._state, self._user_state = state, theirs
        return changed, [*theirs_changed["set"], *theirs_changed["drop"]] if theirs_changed else []

    def look_late(self) -> tuple[list[Json], list[str]]:
        """As `look`, but gives the changed part of the state before and after, to be merged into a newer state."""
        before = self._state
        change, keys = self.look()
        changed = [*change["set"], *change["drop"]] if change else []
        return [{key: side[key] for key in changed if key in side} for side in (before, self._state)], keys

    def _copy(self, name: str, last: Json) -> Json:
        """A key that cannot be stored keeps its last value, and `check` then raises."""
        copy = {}
        for key, value in list(getattr(self._session, name).items()):
            try:
                copy.update(_as_json({key: value}))
            except (TypeError, RecursionError) as error:
                self._problem = f"session.{name}[{key!r}] {error if isinstance(error, TypeError) else 'holds itself'}"
                copy.update({key: last[key]} if key in last else {})
        return copy

    def check(self) -> None:
        if self._problem:
            raise ConfigError(f"{self._problem}. Keep only JSON there: text, numbers, lists, and dicts with text keys.")

    @property
    def state(self) -> Json:
        """As of the last look."""
        return self._state

    def storing(self, keys: Iterable[str] | None = None) -> list[Step]:
        """What stores these keys of the user's state, or all of them, as of the last look."""
        with self._lock:
            wanted = self._stored.keys() | self._user_state.keys() if keys is None else set(keys)
            before = {key: value for key, value in self._stored.items() if key in wanted}
            after = {key: value for key, value in self._user_state.items() if key in wanted}
            change = patch(before, after)
            apply(change, self._stored)
        return [partial(user_state.write, self._owner, before, after)] if change else []

    def redo(self, entry: Json) -> None:
        """Make the changes of an effect that is being replayed. Those to the user's state were read from the store."""
        keys = entry.get("user_state", ())
        theirs = {"set": {key: self._stored[key] for key in keys if key in self._stored}}
        theirs_patch = {**theirs, "drop": [key for key in keys if key not in self._stored]}
        with self._lock:
            for target in (self._session.state, self._state):
                apply(entry.get("state"), target)
            for target in (self._session.user_state, self._user_state):
                apply(theirs_patch, target)
