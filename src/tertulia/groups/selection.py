"""Choosing the next speaker, by the group's method, from those whom its rules allow."""

from typing import Any, get_args

from tertulia import _bridge, effects, events
from tertulia.agents.chat import current_chat
from tertulia.errors import ConfigError, NoEligibleSpeaker
from tertulia.groups import rules, selector
from tertulia.groups.group import Choice, Group, SelectionMethod
from tertulia.messages import origin_of

METHODS = get_args(SelectionMethod)


async def choose(group: Group, last: Any, manager: Any) -> Choice:
    method: Any = group.speaker_selection_method
    if callable(method):
        method = await _bridge.call(method, last, group)
        if method is None:
            raise NoEligibleSpeaker("The selection function returned None.")
        if method in group.agents:
            return Choice(method, "rule", "the selection function")
        if not isinstance(method, str):
            raise ValueError(f"A selection function returns a member, a method's name or None, not {method!r}.")
    method = str(method).lower()
    if method not in METHODS:
        raise ConfigError(
            f"speaker_selection_method must be a function or one of {', '.join(METHODS)}, not {method!r}."
        )
    if len(group.agents) < 2:
        raise ConfigError("A group needs at least two agents. With fewer, use initiate_chat directly.")

    candidates, rule = rules.candidates(group, last)
    if len(candidates) == 1:
        return Choice(candidates[0], "rule", rule)
    return await among(group, method, last, manager, candidates)


async def among(group: Group, method: str, last: Any, manager: Any, candidates: list[Any]) -> Choice:
    """Choose one of these candidates by the named method."""
    if len(candidates) == 1:
        return Choice(candidates[0], "rule", "the only one allowed")
    if method == "round_robin":
        return Choice(group.next_agent(last, candidates), "rule", "round robin")
    if method == "random":
        return Choice(await _drawn(group, manager, candidates), "rule", "drawn at random")
    if method == "manual":
        chosen = await _bridge.through(group).a_manual_select_speaker(candidates)
        return Choice(chosen, "rule", "picked by the person") if chosen else _in_order(group, last, candidates)
    if method == "handoff":
        return await _handed_to(group, last, manager, candidates)
    return await _by_model(group, last, manager, candidates)


def _in_order(group: Group, last: Any, candidates: list[Any]) -> Choice:
    return Choice(group.next_agent(last, candidates), "fallback", "nobody was named, so the next in order")


async def _by_model(group: Group, last: Any, manager: Any, candidates: list[Any]) -> Choice:
    client = group.selector_client(manager)
    if client is None:
        raise ConfigError(
            f"{manager.name} must choose a speaker but has no model. Give the GroupChatManager an llm_config, "
            'or use speaker_selection_method="round_robin".'
        )
    if chosen := await selector.ask(group, manager, client, candidates):
        return Choice(chosen, "model", "chosen by the selector")
    choice = _in_order(group, last, candidates)
    events.emit(events.Notice(f"The selector named no single candidate, so {choice.speaker.name} speaks next."))
    return choice


async def _handed_to(group: Group, last: Any, manager: Any, candidates: list[Any]) -> Choice:
    by_name = {agent.name: agent for agent in candidates}
    if group.run_progress.handed_to in by_name:
        return Choice(by_name[group.run_progress.handed_to], "model", f"handed over by {last.name}")
    if len(group.messages) > 1 and origin_of(group.messages[-1]).source == "tool":
        caller = by_name.get(group.messages[-2].get("name"))
        if caller is not None:
            return Choice(caller, "rule", "it made the call")
    is_for_user = group.run_progress.handed_to is None and not group.run_progress.is_opening
    if is_for_user and selector.asks_a_question(group.messages[-1]):
        user, chat = selector.user_of(group), current_chat()
        if user in candidates and user is not last:
            return Choice(user, "rule", f"{last.name} asked a question and named nobody")
        if chat and chat.user is not None and chat.user not in group.agents:
            chat.stop("terminated")  # the question is the team's answer
            raise NoEligibleSpeaker
    if group.selector_client(manager) is None:
        return _in_order(group, last, candidates)
    choice = await _by_model(group, last, manager, candidates)
    return choice._replace(reason="fallback", detail=f"no legal handoff; {choice.detail}")


async def _drawn(group: Group, manager: Any, candidates: list[Any]) -> Any:
    async def draw() -> int:  # an effect's result is JSON
        return group.agents.index(group.random_select_speaker(candidates))

    effect = effects.Effect("random", manager.name, {"among": [agent.name for agent in candidates]}, idempotent=True)
    return group.agents[await effects.perform(effect, draw)]
