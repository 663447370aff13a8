"""Transition graphs: for each agent, who may speak next."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from tertulia.agents.base import BaseAgent
from tertulia.agents.protocol import Agent
from tertulia.errors import ConfigError, require

__all__ = [
    "check_graph_validity",
    "has_self_loops",
    "invert_disallowed_to_allowed",
    "visualize_speaker_transitions_dict",
]

Graph = dict[Any, list[Any]]
logger = logging.getLogger("tertulia")


def names(agents: Any) -> str:
    return ", ".join(str(getattr(agent, "name", agent)) for agent in agents)


def has_self_loops(allowed_speaker_transitions: Graph) -> bool:
    """Whether the graph lets some agent speak twice running."""
    return any(agent in successors for agent, successors in allowed_speaker_transitions.items())


def check_shape(graph: Graph, agents: Sequence[Any]) -> None:
    if not isinstance(graph, Mapping) or not all(isinstance(successors, list) for successors in graph.values()):
        raise ConfigError("Speaker transitions must be a dict from an agent to a list of agents.")
    if outsiders := [agent for agent in graph if agent not in agents]:
        raise ConfigError(f"The speaker transitions begin at {names(outsiders)}, which the group does not hold.")
    if strays := [a for successors in graph.values() for a in successors if not isinstance(a, BaseAgent | Agent)]:
        raise ConfigError(f"Speaker transitions must list the agents themselves, not {names(strays)}.")


def check_graph_validity(allowed_speaker_transitions_dict: Graph, agents: Sequence[Any]) -> None:
    """Refuse a malformed graph, and log what looks like a slip."""
    graph = allowed_speaker_transitions_dict
    check_shape(graph, agents)
    reached = {agent for successors in graph.values() for agent in successors}
    if isolated := [agent for agent in agents if agent not in reached and not graph.get(agent)]:
        logger.warning("No speaker transition leads to or from %s.", names(isolated))
    if repeating := [agent for agent, successors in graph.items() if len(set(successors)) < len(successors)]:
        logger.warning("The speaker transitions of %s list an agent twice.", names(repeating))
    if outsiders := reached.difference(agents):
        logger.warning("Speaker transitions lead to %s, which the group does not hold.", names(outsiders))


def invert_disallowed_to_allowed(disallowed_speaker_transitions_dict: Graph, agents: Sequence[Any]) -> Graph:
    """The graph of every transition among `agents` that the given one does not have."""
    forbidden = disallowed_speaker_transitions_dict
    return {agent: [other for other in agents if other not in forbidden.get(agent, ())] for agent in agents}


def visualize_speaker_transitions_dict(
    speaker_transitions_dict: Graph, agents: Sequence[Any], export_path: str | None = None
) -> None:
    """Draw the graph with matplotlib, on screen or into a file."""
    networkx, pyplot = require("networkx", "plot"), require("matplotlib.pyplot", "plot")
    drawing = networkx.DiGraph({a.name: [b.name for b in speaker_transitions_dict.get(a, ())] for a in agents})
    networkx.draw(drawing, with_labels=True)
    if export_path:
        pyplot.savefig(export_path)
    else:
        pyplot.show()


def mermaid(graph: Graph, first: Any, requires: Graph) -> str:
    ids = {agent: f"a{index}" for index, agent in enumerate(graph)}
    lines = [f'{ids[agent]}["{_escaped(agent.name)}"]' for agent in graph]
    lines += [f"start((start)) --> {ids[first]}"] if first else []
    lines += [f"{ids[agent]} --> {ids[successor]}" for agent in graph for successor in graph[agent]]
    lines += [f"{ids[need]} -. before .-> {ids[agent]}" for agent, needs in requires.items() for need in needs]
    return "\n    ".join(["flowchart LR", *lines])


def _escaped(name: str) -> str:
    return "".join(char if char.isalnum() or char in " _-" else f"#{ord(char)};" for char in name)
