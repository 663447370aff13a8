"""A conversation's log, folded into what its agents know. The log belongs to the conversation, not to a team.

Each entry holds what one turn changed: `parts` and `messages` as `snapshot` writes them, the `cast` if that changed, a
patch to the session's `state`, the `turn` of its message, and a `seed` of messages that the agents have yet to hear.
`late` has the ids of the late results that it took in.
"""

import threading
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import asdict
from operator import attrgetter
from typing import Any

from tertulia.messages import Json, Message, Origin, origin_of, plain
from tertulia.runtime import cast, recap, state
from tertulia.runtime.cast import Cast
from tertulia.store import user_state
from tertulia.teams import snapshot
from tertulia.teams.snapshot import HISTORIES, ORIGIN_FIELDS, Change, LiveTeam, Part
from tertulia.teams.team import Team

_fields_of_origin = attrgetter(*ORIGIN_FIELDS)
_BYTES_A_MESSAGE = 800  # in memory, beside its text


class _Stored:
    """Copies of the messages and their origins as the log has them, by which even a change in place is noticed."""

    def __init__(self) -> None:
        self.bodies: dict[Part, list[Json]] = {}
        self._origins: dict[Origin, tuple[Any, ...]] = {}

    def change(self, part: Part, keep: int, added: list[Message]) -> None:
        self.bodies.setdefault(part, [])[keep:] = map(plain, added)
        for message in added:
            self._origins[message.origin] = tuple(map(plain, _fields_of_origin(message.origin)))

    def changed_origins(self) -> set[Origin]:
        now = list(map(_fields_of_origin, self._origins))
        if now == list(self._origins.values()):
            return set()
        return {origin for (origin, was), fields in zip(self._origins.items(), now, strict=True) if fields != was}

    def shared_with(self, part: Part, messages: list[Json], changed: set[Origin]) -> int:
        """How many of the first messages are as stored."""
        bodies = self.bodies.get(part, [])
        start = messages[: len(bodies)]
        if changed or start != bodies:
            for index, (message, body) in enumerate(zip(start, bodies, strict=False)):
                if message != body or origin_of(message) in changed:
                    return index
        return len(start)


class History:
    """Its messages are lent to one team at a time, uncopied. So after a turn, `advance` it or let it go."""

    def __init__(self, entries: Iterable[Json], turn: int) -> None:
        self.turn = turn  # the last that it covers
        self.last_heard = 0  # the last whose message the agents remember
        self.state: Json = {}
        self._late_heard: set[str] = set()
        self.size = 0  # roughly, in bytes
        self._parts: dict[Part, Any] = {}
        self._stored = _Stored()
        self._cast = Cast()
        self._seed: list[Json] = []
        for entry in entries:
            self._fold(entry, snapshot.decoded(entry) if "parts" in entry else ())

    def _fold(self, entry: Json, changes: Iterable[Change]) -> None:
        for part, value, keep in changes:
            if part[0] in HISTORIES:
                self._parts.setdefault(part, [])[keep:] = value
                self._stored.change(part, keep, value)
                self.size += sum(_BYTES_A_MESSAGE + len(str(message.get("content"))) // 2 for message in value)
            else:
                self._parts[part] = value
        if "cast" in entry:
            self._cast = Cast(**entry["cast"])
        elif "parts" in entry and not self._cast.names:
            self._cast = Cast.guessed(list(self._parts))
        state.apply(entry.get("state"), self.state)
        self._late_heard.update(entry.get("late", ()))
        self.last_heard = entry.get("turn", self.last_heard)
        self._seed = [*(() if "parts" in entry else self._seed), *entry.get("seed", ())]

    def unheard(self, late: Iterable[Json]) -> list[Json]:
        """Those of these results, which came after their turn was stopped, that the log does not have yet."""
        return [result for result in late if result["id"] not in self._late_heard]

    def state_with(self, late: Iterable[Json]) -> Json:
        """A copy of the state, with the changes that came with those results merged in."""
        merged = self.state
        for before, after in (result["state"] for result in self.unheard(late)):
            merged = user_state.merged(before, after, merged)
        copy: Json = plain(merged)
        return copy

    async def restore(self, team: Team, late: Iterable[Json] = ()) -> LiveTeam:
        """Give a newly built team all that has been said. Parts of agents who have left stay here."""
        self._team = team
        self._live = live = self._cast.labelled(team)
        for part, value in self._parts.items():
            if live.has(part):
                live.put(part, value)
        # Only a prompt that a turn changes is stored, so that a later deployment's new prompts apply.
        self._at_start = {part: plain(value) for part, value in live.parts() if part[0] not in HISTORIES}
        self._new_cast = self._cast.after(team, live)
        if self._cast.lead and self._new_cast != self._cast:
            await cast.catch_up(self._cast, self._new_cast, live, self._parts)
        await cast.seed(team, self._seed)
        self._lengths = {part: len(value) for part, value in live.parts() if part[0] in HISTORIES}
        self._late = self.unheard(late)
        if words := recap.of_late(self._late, self.main_chat()):
            await cast.seed(team, [{"role": "user", "content": words}])
        self._main_length = len(self.main_chat())
        return live

    def main_chat(self) -> list[Json]:
        lead = self._team.lead
        messages: list[Json] = lead.groupchat.messages if lead.hosts_group else lead.chat_messages[self._team.user]
        return messages

    def said_in_this_turn(self) -> list[Json]:
        """All that the lead has heard since `restore`."""
        return self.main_chat()[self._main_length :]

    def abandon_code(self) -> None:
        """Code that was proposed in a turn which was cut short must not run in a later one."""
        for part, messages in self._live.parts():
            for message in messages[self._lengths.get(part, 0) :] if part[0] == "history" else ():
                origin_of(message).code_ran = True

    def entry(self, state_now: Json, turn: int) -> Json:
        """The log's entry for all that has changed since `restore`. `turn` is that of the message."""
        live = dict(self._live.parts())
        gone = {part: snapshot.emptied(part) for part in self._parts if part not in live and self._live.has(part)}
        origins = self._stored.changed_origins()
        changes = (self._change(part, value, origins) for part, value in (live | gone).items())
        self._changes = list(filter(None, changes))
        entry = snapshot.encoded(self._changes) | {"turn": turn}
        if self._new_cast != self._cast:
            entry["cast"] = asdict(self._new_cast)
        if self._late:
            entry["late"] = [result["id"] for result in self._late]
        if patch := state.patch(self.state, state_now):
            entry["state"] = patch
        return entry

    def _change(self, part: Part, value: Any, changed_origins: set[Origin]) -> Change | None:
        if part[0] not in HISTORIES:
            return Change(part, plain(value)) if value != self._at_start.get(part, 0) else None
        keep = self._stored.shared_with(part, value, changed_origins)
        if keep == len(value) == len(self._stored.bodies.get(part, ())):
            return None
        added = [one if isinstance(one, Message) else Message.of(one, origin_of(one)) for one in value[keep:]]
        return Change(part, added, keep)

    def advance(self, entry: Json, turn: int) -> None:
        """Take in the latest `entry`, now that it is stored, and let the team go."""
        self._fold(entry, self._changes)
        self.turn = turn
        del self._team, self._live, self._changes


class Histories:
    """The latest long conversations, so that a turn need not read and decode all that came before it."""

    SMALLEST, ROOM = 10_000, 64_000_000  # bytes

    def __init__(self) -> None:
        self._kept: OrderedDict[str, History] = OrderedDict()
        self._size, self._lock = 0, threading.Lock()

    def take(self, conversation: str, turn: int | None = None) -> History | None:
        """The history through that turn, if it is here. It is then the caller's alone."""
        with self._lock:
            history = self._kept.pop(conversation, None)
            self._size -= history.size if history else 0
        return history if history and history.turn == turn else None

    def put(self, conversation: str, history: History) -> None:
        self.take(conversation)
        if history.size >= self.SMALLEST:
            with self._lock:
                self._kept[conversation] = history
                self._size += history.size
                while self._size > self.ROOM and len(self._kept) > 1:
                    self._size -= self._kept.popitem(last=False)[1].size
