"""Summing up a chat that has ended."""

from collections.abc import Callable
from typing import Any, Literal

from tertulia import _bridge
from tertulia.agents import feedback
from tertulia.agents.base import BaseAgent
from tertulia.agents.chat import Chat
from tertulia.agents.hooks import as_first_read
from tertulia.agents.model_replies import ask_model
from tertulia.messages import TERMINATE, Json, calls_in, origin_of, text_of
from tertulia.session import is_served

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
    if not transcript:
        return ""
    last = len(transcript) - 1
    if last > 1 and calls_in(transcript[last]) and calls_in(transcript[last]) == calls_in(transcript[last - 2]):
        last_result = _last_answer(chat, transcript[:last])  # the model was only asking for it again
        return last_result or text_of(transcript[last])
    if _only_closes(transcript, last) and (answer := _last_answer(chat, transcript)):
        return answer
    return text_of(transcript[last]).replace(TERMINATE, "")


def _only_closes(transcript: list[Json], index: int) -> bool:
    """Whether a message says no more than that the chat is over."""
    message = transcript[index]
    has_words = text_of(message).replace(TERMINATE, "").strip(" \t\r\n*_`\"'.!")
    return not (has_words or calls_in(message)) or feedback.is_sign_off(transcript, index)


def _last_answer(chat: Chat, transcript: list[Json]) -> str:
    """The last reply that answered, going back past closing words and whatever prompted them."""
    for index in reversed(range(len(transcript))):
        message, source = transcript[index], origin_of(transcript[index]).source
        if source == "opening" or calls_in(message):
            break
        if source in ("code", "tool"):  # a served user may be shown a summary, and results are not for them
            return "" if is_served() else feedback.result_in(message)
        is_prompting = source == "person" or (source == "program" and message.get("name") == chat.sender.name)
        if not is_prompting and not _only_closes(transcript, index):
            return text_of(message).replace(TERMINATE, "")
    return ""


async def written(chat: Chat, method: SummaryMethod, arguments: Json) -> Any:
    """By the program's own function, or else by a model."""
    if callable(method):
        return await _bridge.call(method, chat.sender, chat.recipient, {**arguments, "cache": chat.cache})
    prompt = arguments.get("summary_prompt") or chat.sender.DEFAULT_SUMMARY_PROMPT
    if not isinstance(prompt, str):
        raise ValueError(f"summary_prompt must be text, not {type(prompt).__name__}.")
    question = {"role": arguments.get("summary_role") or "user", "content": prompt}
    summariser = _summariser(chat)
    transcript = [as_first_read(summariser.name, message) for message in _transcript(chat)]
    return await ask_model(summariser, "summary", [*transcript, question]) or last_words(chat, is_cut_short=False)


def _transcript(chat: Chat) -> list[Json]:
    if isinstance(chat.recipient, BaseAgent):
        return chat.recipient.chat_messages_for_summary(chat.sender)
    transcript: list[Json] = chat.sender.chat_messages[chat.recipient]
    return transcript


def _summariser(chat: Chat) -> Any:
    return next((agent for agent in (chat.recipient, chat.sender) if getattr(agent, "client", None)), None)
