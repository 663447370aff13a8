"""What a team's agents have come to know, as versioned JSON."""

import json
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

from tertulia.agents.base import all_agents
from tertulia.agents.delivery import STORE_ONLY, deliver
from tertulia.agents.scope import Envelope
from tertulia.errors import ConfigError
from tertulia.groups.run import GroupRun
from tertulia.messages import Json, Message, Origin, origin_of, plain
from tertulia.teams.team import Team

VERSION = 1
_HISTORIES = ("history", "group")  # the kinds of part that are lists of messages

Part = tuple[str, str, str]  # its kind, its agent, and the peer that it concerns, if any
Marks = dict[Part, object]


class State:
    """A snapshot holds only the parts that differ from a mark, so a later deployment's new prompts still apply."""

    def __init__(self, team: Team) -> None:
        self._team, seen = team, Counter[str]()
        self.agents: dict[str, Any] = {}
        for agent in team.agents:
            seen[agent.name] += 1
            self.agents[agent.name if seen[agent.name] == 1 else f"{agent.name}#{seen[agent.name]}"] = agent
        self._labels = {agent: label for label, agent in self.agents.items()}

    def _parts(self) -> Iterator[tuple[Part, Any]]:
        for label, agent in self.agents.items():
            yield ("system", label, ""), agent.system_message
            yield ("memory", label, ""), agent.snapshot_state()
            if agent.hosts_group:
                yield ("group", label, ""), agent.groupchat.messages
            for kind, by_peer in (("history", agent._oai_messages), ("count", agent._consecutive_auto_reply_counter)):
                for peer, value in list(by_peer.items()):
                    if value and peer in self._labels:
                        yield (kind, label, self._labels[peer]), value

    def mark(self) -> Marks:
        """Enough to tell later which parts have changed. Its cost does not grow with the histories."""
        return {part: _mark(part, value) for part, value in self._parts()}

    def take(self, since: Marks, among: Collection[str] | None = None) -> Json:
        """What has changed since a mark. With `among`, other agents' chats with each other are left out."""
        now = dict(self._parts())
        emptied: dict[Part, Any] = {part: [] if part[0] == "history" else 0 for part in since.keys() - now.keys()}
        changed = {part: value for part, value in now.items() if since.get(part) != _mark(part, value)} | emptied
        if among is not None:
            named = [agent for agent in self.agents.values() if agent.name in among]
            inside = {self._labels.get(agent) for agent in all_agents(*named)}
            changed = {part: value for part, value in changed.items() if _is_within(part, inside)}
        pool = _Pool()
        parts = [[*part, pool.add(value) if part[0] in _HISTORIES else plain(value)] for part, value in changed.items()]
        return {"version": VERSION, "parts": parts, "messages": pool.messages()}

    def restore(self, snapshot: Json) -> None:
        """Lists are filled in place, since a running chat may hold them. Agents that have left the team are skipped."""
        if snapshot["version"] != VERSION:
            raise ConfigError(f"The conversation was saved in format {snapshot['version']}. Upgrade Tertulia.")
        copies: list[tuple[Json, Origin]] = []
        for source, code_ran, variants in snapshot["messages"]:
            origin = Origin(source, code_ran, announced=True)
            copies += [(body | role, origin) for body, roles in variants for role in roles]
        for kind, label, peer, value in snapshot["parts"]:
            agent = self.agents.get(label)
            if agent is None or (peer and peer not in self.agents):
                continue
            if kind == "system":
                agent._oai_system_message[0]["content"] = value
            elif kind == "memory":
                agent.restore_state(value)
            elif kind == "count":
                agent._consecutive_auto_reply_counter[self.agents[peer]] = value
            elif kind == "history" or agent.hosts_group:
                history = agent._oai_messages[self.agents[peer]] if peer else agent.groupchat.messages
                history[:] = [Message.of(*copies[index]) for index in value]

    def prompts(self) -> Json:
        """A snapshot of every system message, and nothing else."""
        parts = [["system", label, "", plain(agent.system_message)] for label, agent in self.agents.items()]
        return {"version": VERSION, "parts": parts, "messages": []}

    def abandon_code(self) -> None:
        """Code that was proposed in a turn which was cut short must not run in a later one."""
        for part, history in self._parts():
            for message in history if part[0] == "history" else ():
                origin_of(message).code_ran = True

    async def seed(self, messages: list[Json]) -> None:
        """Give the agents an exchange of `{role, content}` that took place elsewhere."""
        user: Any = self._team.user
        lead: Any = self._team.lead
        for message in messages:
            author = user if message["role"] == "user" else self._team.answer_from or lead
            origin = Origin(code_ran=True, announced=True)
            if lead.hosts_group:
                await GroupRun(lead, lead.groupchat).add_earlier(
                    {"content": message["content"], "role": "user"}, author, origin
                )
            else:
                sender, recipient = (user, lead) if author is user else (lead, user)
                await deliver(Envelope(sender, message["content"], recipient, origin, STORE_ONLY))


def _is_within(part: Part, labels: set[str | None]) -> bool:
    kind, label, peer = part
    return kind in ("system", "memory") or (label in labels and (not peer or peer in labels))


def _mark(part: Part, value: Any) -> object:
    if part[0] in _HISTORIES:
        return len(value), getattr(value[-1], "origin", None) if value else None
    return json.dumps(value, default=str)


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
        return [[origin.source, origin.code_ran, variants] for origin, variants in self._variants.items()]
