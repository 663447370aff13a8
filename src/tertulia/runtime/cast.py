"""Fitting a stored conversation to a team that may have changed since: who is who, and what newcomers have missed."""

from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

from tertulia.agents.delivery import STORE_ONLY, deliver
from tertulia.agents.scope import Envelope
from tertulia.groups.run import GroupRun
from tertulia.messages import Json, Message, Origin, origin_of
from tertulia.teams.snapshot import LiveTeam, Part
from tertulia.teams.team import Team


@dataclass
class Cast:
    """The labels of a conversation's agents, and their places in its team."""

    user: str = ""
    lead: str = ""
    names: dict[str, str] = field(default_factory=dict)  # by label, of those who have left too
    members: dict[str, list[str]] = field(default_factory=dict)  # by their manager's label

    @classmethod
    def guessed(cls, parts: list[Part]) -> "Cast":
        """From a snapshot of version 1, whose first history is the user's with the lead."""
        pairs = [(label, peer) for kind, label, peer in parts if kind == "history"]
        names = {label: label.partition("#")[0] for part in parts for label in part[1:] if label}
        hosts = [label for kind, label, _ in parts if kind == "group"]
        user, lead = pairs[0] if pairs else ("", "")
        members = {host: [label for label, peer in pairs if peer == host and label != user] for host in hosts}
        return cls(user, lead, names, members)

    def labelled(self, team: Team) -> LiveTeam:
        """An agent has the label that went with its name, or else with its place, or else a new one."""
        agents, free = team.agents, dict(self.names)
        labels: dict[Any, str] = {}
        for agent in agents:
            if label := next((label for label, name in free.items() if name == agent.name), None):
                labels[agent] = label
                del free[label]
        places = {team.user: self.user, team.lead: self.lead}
        for agent in agents:  # a manager comes before its members
            if agent not in labels:
                is_heir = free.pop(places.get(agent, ""), None) is not None
                labels[agent] = places[agent] if is_heir else _unused(agent.name, {*self.names, *labels.values()})
            if agent.hosts_group:
                places = dict(zip(agent.groupchat.agents, self.members.get(labels[agent], ()), strict=False)) | places
        return LiveTeam({labels[agent]: agent for agent in agents})

    def after(self, team: Team, live: LiveTeam) -> "Cast":
        """The cast once this team has had a turn."""
        hosts = {label: agent.groupchat.agents for label, agent in live.agents.items() if agent.hosts_group}
        members = {host: [live.labels[one] for one in group if one in live.labels] for host, group in hosts.items()}
        names = self.names | {label: agent.name for label, agent in live.agents.items()}
        return Cast(live.labels[team.user], live.labels[team.lead], names, members)


def _unused(name: str, taken: set[str]) -> str:
    return next(label for n in count(1) if (label := name if n == 1 else f"{name}#{n}") not in taken)


async def catch_up(before: Cast, now: Cast, live: LiveTeam, parts: dict[Part, Any]) -> None:
    """Give each agent what its place in the team would have heard."""
    renamed = {name: now.names[label] for label, name in before.names.items() if name != now.names[label]}
    if renamed:
        _rename_readers(parts, renamed)
    was_group, lead = before.lead in before.members, live.agents[now.lead]
    is_same_chat = (before.user, before.lead, was_group) == (now.user, now.lead, lead.hosts_group)
    if not is_same_chat:
        said = parts.get(("group", before.lead, "") if was_group else ("history", before.lead, before.user), [])
        authors = renamed | {before.names[before.user]: now.names[now.user]}
        record = [_retold(message, now.names[before.lead], authors) for message in said]
        user = live.agents[now.user]
        if lead.hosts_group:
            lead.groupchat.messages[:] = record
        await _tell(user, lead, record)
    for host, members in now.members.items():
        manager = live.agents[host]
        present = before.members.get(host, ()) if is_same_chat or host != now.lead else ()
        for label in members:
            if label not in present and label != now.user:
                record = [_retold(message, manager.name, renamed) for message in manager.groupchat.messages]
                await _tell(live.agents[label], manager, record)


def _rename_readers(parts: dict[Part, Any], renamed: dict[str, str]) -> None:
    """What an agent's hooks rewrote must stay rewritten under its new name."""
    origins = {origin_of(message) for part, messages in parts.items() if part[0] == "history" for message in messages}
    for origin in origins:
        origin.read_as = {renamed.get(name, name): content for name, content in origin.read_as.items()}


def _retold(message: Json, usual_author: str, authors: dict[str, str]) -> Message:
    name = message.get("name") or usual_author
    return Message.of({**message, "name": authors.get(name, name)}, replace(origin_of(message), code_ran=True))


async def _tell(agent: Any, peer: Any, record: list[Message]) -> None:
    """Make a chat between two agents from these messages. Those that the first did not write come from the second."""
    agent.chat_messages[peer].clear()
    peer.chat_messages[agent].clear()
    for message in record:
        sender, recipient = (agent, peer) if message["name"] == agent.name else (peer, agent)
        await deliver(Envelope(sender, dict(message), recipient, message.origin, STORE_ONLY))


async def seed(team: Team, exchange: list[Json]) -> None:
    """Give the agents messages of `{role, content}` that were said outside their chat."""
    user, lead = team.user, team.lead
    for message in exchange:
        author = user if message["role"] == "user" else team.answer_from or lead
        origin = Origin(code_ran=True, announced=True)
        if lead.hosts_group:
            said = {"content": message["content"], "role": "user"}
            await GroupRun(lead, lead.groupchat).add_earlier(said, author, origin)
        else:
            sender, recipient = (user, lead) if author is user else (lead, user)
            await deliver(Envelope(sender, message["content"], recipient, origin, STORE_ONLY))
