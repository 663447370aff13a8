"""What a team's agents know, part by part, and changes to those parts as versioned JSON."""

from collections.abc import Collection, Iterator
from dataclasses import fields
from typing import Any, NamedTuple

from tertulia.agents.base import all_agents
from tertulia.errors import ConfigError
from tertulia.messages import Json, Message, Origin, origin_of, plain

VERSION = 2  # version 1 replaced every list whole, and kept only two fields of an origin
HISTORIES = ("history", "group")  # the kinds of part that are lists of messages
ORIGIN_FIELDS = tuple(field.name for field in fields(Origin) if field.name != "announced")

Part = tuple[str, str, str]  # its kind, its agent's label, and the label of the peer that it concerns, if any
Marks = dict[Part, object]
_USUAL = Origin()


class Change(NamedTuple):
    part: Part
    value: Any
    keep: int = 0  # for a history: how many of its messages stay, before those in `value`


class LiveTeam:
    """A team's agents by label. A label is an agent's first name, and stays when the agent is renamed."""

    def __init__(self, agents: dict[str, Any]) -> None:
        self.agents = agents
        self.labels = {agent: label for label, agent in agents.items()}

    def parts(self) -> Iterator[tuple[Part, Any]]:
        for label, agent in self.agents.items():
            yield ("system", label, ""), agent.system_message
            yield ("memory", label, ""), agent.snapshot_state()
            if agent.hosts_group:
                yield ("group", label, ""), agent.groupchat.messages
            for kind, by_peer in (("history", agent.chat_messages), ("count", agent.auto_reply_counts())):
                for peer, value in list(by_peer.items()):
                    if peer in self.labels:
                        yield (kind, label, self.labels[peer]), value

    def has(self, part: Part) -> bool:
        kind, label, peer = part
        is_here = label in self.agents and (not peer or peer in self.agents)
        return is_here and (kind != "group" or self.agents[label].hosts_group)

    def put(self, part: Part, value: Any) -> None:
        """Lists are filled in place, since a running chat may hold them."""
        kind, label, peer = part
        agent = self.agents[label]
        if kind == "system":
            agent.update_system_message(plain(value))
        elif kind == "memory":
            agent.restore_state(plain(value))
        elif kind == "count":
            agent.auto_reply_counts()[self.agents[peer]] = value
        elif kind == "group":
            agent.groupchat.messages[:] = value
        else:
            agent.chat_messages[self.agents[peer]][:] = value

    # A replay skips a finished tool, so what the tool changed in the team is stored with its result.

    def mark(self) -> Marks:
        """Enough to tell later which parts have changed. Its cost does not grow with the histories."""
        return {part: _mark(part, value) for part, value in self.parts() if value or part[0] == "system"}

    def changes_since(self, marks: Marks, talkers: Collection[str]) -> Json | None:
        """Whole parts. Chats of other agents than the `talkers`, which may have overlapped, are left out."""
        now, live = self.mark(), dict(self.parts())
        changed = [part for part in now | marks if now.get(part) != marks.get(part)]
        if not changed:
            return None
        named = [agent for agent in self.agents.values() if agent.name in talkers]
        inside = {"", *(self.labels.get(agent) for agent in all_agents(*named))}
        theirs = [part for part in changed if part[0] in ("system", "memory") or inside.issuperset(part[1:])]
        return encoded([Change(part, live.get(part, emptied(part))) for part in theirs]) if theirs else None

    def redo(self, changes: Json) -> None:
        for part, value, _ in decoded(changes):
            if self.has(part):
                self.put(part, value)


def emptied(part: Part) -> Any:
    return [] if part[0] in HISTORIES else 0


def _mark(part: Part, value: Any) -> object:
    return (len(value), getattr(value[-1], "origin", None)) if part[0] in HISTORIES else plain(value)


def encoded(changes: list[Change]) -> Json:
    pool = _Pool()
    parts = [
        [*part, pool.add(value), keep] if part[0] in HISTORIES else [*part, plain(value)]
        for part, value, keep in changes
    ]
    return {"version": VERSION, "parts": parts, "messages": pool.messages()}


def decoded(changes: Json) -> Iterator[Change]:
    if changes["version"] > VERSION:
        raise ConfigError(f"The conversation was saved in format {changes['version']}. Upgrade Tertulia.")
    copies: list[tuple[Json, Origin]] = []
    for source, code_ran, variants, *others in changes["messages"]:
        origin = Origin(source, code_ran, announced=True, **(others[0] if others else {}))
        copies += [(body | role, origin) for body, roles in variants for role in roles]
    for kind, label, peer, value, *keep in changes["parts"]:
        if kind in HISTORIES:
            value = [Message.of(*copies[index]) for index in value]
        yield Change((kind, label, peer), value, *keep)


class _Pool:
    """Each message once, however many agents hold a copy. Copies mostly differ in nothing but their role."""

    def __init__(self) -> None:
        self._variants: dict[Origin, list[tuple[Json, list[Json]]]] = {}
        self._histories: list[list[Any]] = []

    def add(self, history: list[Json]) -> list[Any]:
        """Gives a list that `messages` fills with each copy's number."""
        self._histories.append([self._role_of(message) for message in history])
        return self._histories[-1]

    def _role_of(self, message: Json) -> Json:
        body = dict(message)
        role = {"role": body.pop("role")} if "role" in body else {}
        variants = self._variants.setdefault(origin_of(message), [])
        roles = next((roles for known, roles in variants if known == body), None)
        if roles is None:
            variants.append((body, roles := []))
        if role not in roles:
            roles.append(role)
        return roles[roles.index(role)]

    def messages(self) -> list[Any]:
        every = (role for variants in self._variants.values() for _, roles in variants for role in roles)
        numbers = {id(role): number for number, role in enumerate(every)}
        for history in self._histories:
            history[:] = [numbers[id(role)] for role in history]
        return [
            [origin.source, origin.code_ran, variants, _unusual(origin)] for origin, variants in self._variants.items()
        ]


def _unusual(origin: Origin) -> Json:
    values = {name: getattr(origin, name) for name in ORIGIN_FIELDS if name not in ("source", "code_ran")}
    return {name: plain(value) for name, value in values.items() if value != getattr(_USUAL, name)}
