"""Asking a model who speaks next, in as few tokens as the choice needs."""

import json
import math
import re
from collections import Counter
from contextlib import suppress
from typing import Any

from tertulia import _bridge, events
from tertulia.agents.chat import current_chat
from tertulia.agents.model_replies import ask_model
from tertulia.errors import NoEligibleSpeaker
from tertulia.groups import prompts
from tertulia.groups.group import Group
from tertulia.messages import TERMINATE, Json, origin_of, plain, spelled_out, text_of

_SHORT_CHAT = 8_000  # characters: about 2,000 tokens
_OPENING, _CLOSE = 120, 80
_LAST_SENTENCE = 300  # characters, at most
_SAME_SPEAKER = "same speaker"
_MAY_END = f" If the person has just asked to end the conversation, answer {TERMINATE} instead."


class PersonEnded(NoEligibleSpeaker):
    """The person asked, in their own words, for the chat to stop."""


async def ask(group: Group, manager: Any, client: Any, candidates: list[Any]) -> Any | None:
    """The candidate that the model names, or None once its tries are used up."""
    names = [agent.name for agent in candidates]
    may_end = bool(group.messages) and origin_of(group.messages[-1]).source == "person"
    role = group.role_for_select_speaker_messages
    question, answers = _question(group, candidates)
    messages = [{"role": "system", "content": group.select_speaker_msg(_described(group, candidates))}]
    messages += await _transcript(group)
    if prompt := question + (_MAY_END if may_end else ""):
        messages.append({"role": role, "content": prompt.strip()})
    optional = {"response_format": _one_of([*answers, TERMINATE] if may_end else [*answers])}
    for _ in range(1 + (group.max_retries_for_selecting_speaker or 0)):
        answer = await ask_model(manager, "selection", messages, client, optional)
        if group.select_speaker_auto_verbose:
            events.emit(events.MessageShown(manager.name, manager.name, {"content": answer}))
        said = _unwrapped(answer)
        said = answers.get(said) or answers.get(said.lower().strip("\"'.")) or said
        named = [said] if said in names else group.names_in(said, candidates)
        if len(named) == 1:
            return candidates[names.index(named[0])]
        if may_end and not named and TERMINATE in said.upper():
            raise PersonEnded
        template = group.select_speaker_auto_multiple_template if named else group.select_speaker_auto_none_template
        correction = {"role": role, "content": template.format(agentlist=names)}
        messages = [*messages, {"role": "assistant", "content": answer}, correction]
    return None


def _question(group: Group, candidates: list[Any]) -> tuple[str, dict[str, str]]:
    """What closes the request, and each answer that it offers with the name that this answer stands for.

    Small models echo the last speaker's name, or keep to one favourite. So ours says where the chat stands, suggests
    the likeliest, and offers the last speaker in other words. Every candidate can still be chosen.
    """
    names = [agent.name for agent in candidates]
    answers = {name: name for name in names}
    is_ours = getattr(group.select_speaker_prompt, "__func__", None) is Group.select_speaker_prompt
    is_ours = is_ours and group.select_speaker_prompt_template is prompts.SELECTOR_QUESTION
    last = group.messages[-1].get("name") if group.messages else None
    if not is_ours or last is None or names == [last]:
        return group.select_speaker_prompt(candidates) or "", answers
    situation, likely = _situation(group, last)
    others = [name for name in dict.fromkeys([*likely, *names]) if name in names and name != last]
    choices = f"one name from {others}"
    if last in names:
        answers[_SAME_SPEAKER] = answers.pop(last)
        choices += f', or with "{_SAME_SPEAKER}"'
    suggestion = json.dumps({"speaker": others[0]}, ensure_ascii=False)
    return (
        f"{situation} Answer with {choices}. Unless the messages call for someone else, answer {suggestion}.",
        answers,
    )


def _situation(group: Group, last: str) -> tuple[str, list[Any]]:
    """A sentence on where the chat stands, and the names that it makes likely, in order."""
    messages, user = group.messages, getattr(user_of(group), "name", None)
    speakers = [message.get("name") for message in messages]
    previous = speakers[-2] if len(messages) > 1 and speakers[-2] != last else None
    if previous and origin_of(messages[-1]).source in ("tool", "code"):
        return f"{last} has given {previous} a result. Who should carry on?", [previous]
    if last != user and asks_a_question(messages[-1]):
        return f"{last} has asked a question. Who should answer it?", [user]
    if previous and len(messages) > 2 and asks_a_question(messages[-2]):
        return f"{last} has answered {previous}'s question. Who should carry on?", [previous]
    # Work that was sent back to an earlier speaker returns to whoever sent it.
    was_sent_back = previous and user not in (last, previous) and speakers.index(last) < speakers.index(previous)
    called_for = _called_for(group)
    members = [agent.name for agent in group.agents if agent.name != user]
    ranked = sorted(members, key=lambda name: (-called_for[name], name in speakers))
    return f"{last} has just spoken. Whose job is the next step?", [previous, *ranked] if was_sent_back else ranked


def _called_for(group: Group) -> dict[str, float]:
    """How much the last sentence spoken has in common with each member. A word that many share counts for less."""
    closing = re.split(r"(?<=[.!?:])\s", text_of(group.messages[-1]).strip()[-_LAST_SENTENCE:])[-1]
    said = _stems(closing)
    shared = {agent.name: said & _stems(f"{agent.name} {agent.description}") for agent in group.agents}
    members_with = Counter(stem for stems in shared.values() for stem in stems)
    return {name: math.fsum(1 / members_with[stem] for stem in stems) for name, stems in shared.items()}


def _stems(text: str) -> set[str]:
    return {word[:4] for word in re.findall(r"[^\W_]{4,}", text.lower())}


def user_of(group: Group) -> Any | None:
    """The member who stands for the user: a team's own, else a person, else one with no model who opened the chat."""
    chat = current_chat()
    if chat and chat.user in group.agents:
        return chat.user
    opener = group.messages[0].get("name") if group.messages else None
    people = [agent for agent in group.agents if getattr(agent, "human_input_mode", None) == "ALWAYS"]
    proxies = [agent for agent in group.agents if agent.name == opener and getattr(agent, "client", None) is None]
    return next(iter([*people, *proxies]), None)


def asks_a_question(message: Json) -> bool:
    is_result = origin_of(message).source in ("tool", "code")
    return not is_result and text_of(message).rstrip(" \t\r\n*_\"')”").endswith(("?", "？", "؟"))


def _described(group: Group, candidates: list[Any]) -> list[Any]:
    """Whom the selector's system message describes. Ours is the same in every round, so provider caches hit."""
    is_ours = getattr(group.select_speaker_msg, "__func__", None) is Group.select_speaker_msg
    is_ours = is_ours and group.select_speaker_message_template is prompts.SELECTOR_ROLE
    if not (is_ours and group.select_speaker_prompt_template):
        return candidates
    reachable = set(candidates).union(*group.allowed_speaker_transitions_dict.values())
    return [agent for agent in group.agents if agent in reachable]


def _one_of(answers: list[str]) -> Json:
    speaker = {"speaker": {"type": "string", "enum": answers}}
    schema = {"type": "object", "properties": speaker, "required": ["speaker"], "additionalProperties": False}
    return {"type": "json_schema", "json_schema": {"name": "next_speaker", "strict": True, "schema": schema}}


def _unwrapped(answer: str) -> str:
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        return str(json.loads(answer)["speaker"])
    return answer.strip()


async def _transcript(group: Group) -> list[Json]:
    if transform := group.select_speaker_transform_messages:
        messages = await _bridge.call(getattr(transform, "_transform_messages", transform), plain(group.messages))
        return [_labelled(message, spelled_out(message)) for message in messages]
    texts = [spelled_out(message) for message in group.messages]
    if sum(map(len, texts)) > _SHORT_CHAT:
        # A turn shrinks the same way every time, so the start of the request stays put and provider caches hit.
        for index in range(1, len(texts) - 2):
            text = texts[index]
            if len(text) > _OPENING + _CLOSE and origin_of(group.messages[index]).source not in ("person", "opening"):
                texts[index] = f"{text[:_OPENING]} [...] {text[-_CLOSE:]}"
    return [_labelled(message, text) for message, text in zip(group.messages, texts, strict=True)]


def _labelled(message: Json, text: str) -> Json:
    """The speaker goes in the text, because many servers never show `name` to the model."""
    return {"role": "user", "content": f"{message['name']}: {text}" if message.get("name") else text}
