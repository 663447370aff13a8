"""Asking a model who speaks next, in as few tokens as the choice needs."""

import json
from contextlib import suppress
from typing import Any

from tertulia import _bridge, events
from tertulia.agents.model_replies import ask_model
from tertulia.errors import NoEligibleSpeaker
from tertulia.groups import prompts
from tertulia.groups.group import Group
from tertulia.messages import TERMINATE, Json, origin_of, plain, spelled_out

_SHORT_CHAT = 8_000  # characters: about 2,000 tokens
_OPENING, _CLOSE = 120, 80
_MAY_END = f" If the person has just asked to end the conversation, answer {TERMINATE} instead."


class PersonEnded(NoEligibleSpeaker):
    """The person asked, in their own words, for the chat to stop."""


async def ask(group: Group, manager: Any, client: Any, candidates: list[Any]) -> Any | None:
    """The candidate that the model names, or None once its tries are used up."""
    names = [agent.name for agent in candidates]
    may_end = bool(group.messages) and origin_of(group.messages[-1]).source == "person"
    role = group.role_for_select_speaker_messages
    messages = [{"role": "system", "content": group.select_speaker_msg(_described(group, candidates))}]
    messages += await _transcript(group)
    if prompt := (group.select_speaker_prompt(candidates) or "") + (_MAY_END if may_end else ""):
        messages.append({"role": role, "content": prompt.strip()})
    optional = {"response_format": _one_of([*names, TERMINATE] if may_end else names)}
    for _ in range(1 + (group.max_retries_for_selecting_speaker or 0)):
        answer = await ask_model(manager, "selection", messages, client, optional)
        if group.select_speaker_auto_verbose:
            events.emit(events.MessageShown(manager.name, manager.name, {"content": answer}))
        said = _unwrapped(answer)
        named = [said] if said in names else group.names_in(said, candidates)
        if len(named) == 1:
            return candidates[names.index(named[0])]
        if may_end and not named and TERMINATE in said.upper():
            raise PersonEnded
        template = group.select_speaker_auto_multiple_template if named else group.select_speaker_auto_none_template
        correction = {"role": role, "content": template.format(agentlist=names)}
        messages = [*messages, {"role": "assistant", "content": answer}, correction]
    return None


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
    return answer.rpartition("</think>")[2].strip()  # a reasoning model may weigh every name first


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
