"""Summing up a chat that has ended."""

from collections.abc import Callable
from typing import Any, Literal

from tertulia import _bridge
from tertulia.agents.base import BaseAgent
from tertulia.agents.chat import Chat
from tertulia.agents.model_replies import ask_model
from tertulia.messages import TERMINATE, Json, origin_of, text_of

SummaryMethod = Literal["last_msg", "reflection_with_llm"] | Callable[..., Any] | None


def check(chat: Chat, method: SummaryMethod) -> None:
    if method not in (None, "last_msg", "reflection_with_llm") and not callable(method):
        raise AssertionError('summary_method must be "last_msg", "reflection_with_llm", a function or None.')
    if method == "reflection_with_llm" and _summariser(chat) is None:
        raise AssertionError('"reflection_with_llm" needs an llm_config on the sender or the recipient.')


def last_words(chat: Chat, is_cut_short: bool) -> str:
    """The summary that costs nothing. It also stands in for one that could not be `written`."""
    transcript = _transcript(chat)
    if is_cut_short:  # the work so far is the last thing that a model wrote, not the prod that followed it
        transcript = [m for m in transcript if origin_of(m).source == "model" and m.get("content")] or transcript
    return text_of(transcript[-1]).replace(TERMINATE, "") if transcript else ""


async def written(chat: Chat, method: SummaryMethod, arguments: Json) -> Any:
    """By the program's own function, or else by a model."""
    if callable(method):
        return await _bridge.call(method, chat.sender, chat.recipient, {**arguments, "cache": chat.cache})
    prompt = arguments.get("summary_prompt") or chat.sender.DEFAULT_SUMMARY_PROMPT
    if not isinstance(prompt, str):
        raise ValueError(f"summary_prompt must be text, not {type(prompt).__name__}.")
    question = {"role": arguments.get("summary_role") or "user", "content": prompt}
    return await ask_model(_summariser(chat), "summary", [*_transcript(chat), question])


def _transcript(chat: Chat) -> list[Json]:
    if isinstance(chat.recipient, BaseAgent):
        return chat.recipient.chat_messages_for_summary(chat.sender)
    transcript: list[Json] = chat.sender.chat_messages[chat.recipient]
    return transcript


def _summariser(chat: Chat) -> Any:
    return next((agent for agent in (chat.recipient, chat.sender) if getattr(agent, "client", None)), None)
