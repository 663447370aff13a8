"""Who may speak next. No model is asked here."""

from collections.abc import Set
from typing import Any

from tertulia.errors import ConfigError, NoEligibleSpeaker
from tertulia.groups import graphs
from tertulia.groups.graphs import names
from tertulia.groups.group import Group
from tertulia.messages import calls_in

_MOST_STATES = 20_000  # past this, `requires` is taken on trust, and a dead end stops the chat when it is met


def transitions(group: Group) -> graphs.Graph:
    """The graph that the group's settings describe."""
    given, kind = group.allowed_or_disallowed_speaker_transitions, str(group.speaker_transitions_type).lower()
    repeats = group.allow_repeat_speaker
    if kind not in ("allowed", "disallowed", "none") or (given is not None and kind == "none"):
        raise ConfigError('speaker_transitions_type must say whether the transitions are "allowed" or "disallowed".')
    if not isinstance(repeats, bool | list | None):
        raise ConfigError("allow_repeat_speaker must be True, False or a list of agents.")
    if given is None:
        return {agent: [a for a in group.agents if a is not agent or _may_repeat(group, a)] for agent in group.agents}
    if repeats is not None:
        raise ConfigError(
            "With speaker transitions, leave allow_repeat_speaker out: an edge to itself lets one repeat."
        )
    graphs.check_shape(given, group.agents)
    graph = given if kind == "allowed" else graphs.invert_disallowed_to_allowed(given, group.agents)
    graphs.check_graph_validity(graph, group.agents)
    return graph


def _may_repeat(group: Group, agent: Any) -> bool:
    repeats = group.allow_repeat_speaker
    return agent in repeats if isinstance(repeats, list) else repeats is not False


def successors(group: Group, last: Any) -> list[Any]:
    """Whom the graph and the repeat rule allow after `last`, in group order."""
    if last not in group.agents:
        return list(group.agents)
    graph = group.allowed_speaker_transitions_dict
    edges = set(graph.get(last, ()))
    if group.allowed_or_disallowed_speaker_transitions is None:  # members added since are free
        edges.update(agent for agent in group.agents if agent not in graph or last not in graph)
    return [agent for agent in group.agents if agent in edges and (agent is not last or _may_repeat(group, last))]


def ready(group: Group, agents: list[Any], spoken: Set[Any]) -> list[Any]:
    """Those whose `requires` have all spoken."""
    if not group.requires:
        return agents
    return [agent for agent in agents if all(need in spoken for need in group.requires.get(agent, ()))]


def candidates(group: Group, last: Any) -> tuple[list[Any], str]:
    """Who may speak now, and the rule that would explain it if that is one agent."""
    runners, progress = _runners(group), group.run_progress
    if len(runners) == 1:
        return runners, "it can run the call"
    if not runners and group.first_speaker and progress.is_opening and group.first_speaker not in progress.spoken:
        return [group.first_speaker], "first_speaker"
    legal = successors(group, last)
    legal = [agent for agent in legal if agent in runners] if runners else ready(group, legal, progress.spoken)
    if not legal:
        raise NoEligibleSpeaker(f"The group's rules leave nobody to speak after {last.name}.")
    return legal, "the only one allowed"


def _runners(group: Group) -> list[Any]:
    calls = calls_in(group.messages[-1]) if group.func_call_filter and group.messages else []
    if not calls:
        return []
    called = [str(call.get("name")) for call in calls]
    with_functions = [agent for agent in group.agents if getattr(agent, "function_map", None)]
    if not with_functions:
        raise ValueError(f"No member can run {', '.join(called)}. Register it for execution with one of the agents.")
    return [agent for agent in with_functions if agent.can_execute_function(called)] or with_functions


def check_order(group: Group) -> None:
    """Refuse a `first_speaker` or `requires` that no chat could satisfy."""
    first, requires = group.first_speaker, group.requires or {}
    if not all(isinstance(needs, list | tuple | set) for needs in requires.values()):
        raise ConfigError("requires must be a dict from an agent to a list of agents.")
    needed = {need for needs in requires.values() for need in needs}
    if outsiders := [agent for agent in (*([first] if first else []), *requires, *needed) if agent not in group.agents]:
        raise ConfigError(f"first_speaker and requires take members of the group themselves, not {names(outsiders)}.")
    if first and requires.get(first):
        raise ConfigError(f"{first.name} is the first speaker, so it cannot wait for {names(requires[first])}.")
    if stuck := _never_speak(group, needed):
        waits = "; ".join(f"{agent.name} waits for {names(requires[agent])}" for agent in stuck)
        raise ConfigError(f"No order of speakers lets {names(stuck)} speak ({waits}). Loosen requires or the graph.")


def _never_speak(group: Group, needed: set[Any]) -> list[Any]:
    """Walk every (speaker, who has spoken) that a turn can reach, and see which waiting agents never come up."""
    waiting = [agent for agent, needs in (group.requires or {}).items() if needs]
    if not waiting:
        return []
    edges = {agent: successors(group, agent) for agent in group.agents}
    first = [group.first_speaker] if group.first_speaker else ready(group, group.agents, set())
    # Whoever opens a turn has spoken. With a first speaker, that is taken to be a member whom nobody hands over to.
    openers = frozenset(needed.difference(*edges.values())) if group.first_speaker else frozenset()
    stack = [(agent, openers | (needed & {agent})) for agent in first]
    seen = set(stack)
    while stack and waiting:
        speaker, spoken = stack.pop()
        waiting = [agent for agent in waiting if agent is not speaker]
        states = [(agent, spoken | (needed & {agent})) for agent in ready(group, edges[speaker], spoken)]
        stack += sorted((state for state in states if state not in seen), key=lambda state: len(state[1]))
        seen.update(states)
        if len(seen) > _MOST_STATES:
            return _in_a_circle(group)
    return waiting


def _in_a_circle(group: Group) -> list[Any]:
    spoken: set[Any] = set()
    while more := set(ready(group, group.agents, spoken)) - spoken:
        spoken |= more
    return [agent for agent in group.agents if agent not in spoken]
