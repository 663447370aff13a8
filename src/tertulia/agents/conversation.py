"""Starting a chat, and running it to its end."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tertulia import _bridge
from tertulia.agents import replies, reply_registry, summaries
from tertulia.agents.budget import Budget
from tertulia.agents.chat import Chat
from tertulia.agents.delivery import Letter, post
from tertulia.agents.result import ChatResult
from tertulia.agents.state import AgentState, everyone
from tertulia.agents.summaries import SummaryMethod
from tertulia.agents.termination import ask_person
from tertulia.errors import ConfigError, InvalidCarryOverType
from tertulia.messages import Json, Origin, plain, text_of
from tertulia.models.cache import AbstractCache


async def initiate_chat(
    self: AgentState,
    recipient: Any,
    clear_history: bool = True,
    silent: bool | None = False,
    cache: AbstractCache | None = None,
    max_turns: int | None = None,
    summary_method: SummaryMethod = "last_msg",
    summary_args: Json | None = None,
    message: Json | str | Callable[..., Any] | None = None,
    *,
    budget: Budget | None = None,
    **kwargs: Any,
) -> ChatResult:
    """Open a chat with `message` and run it to its end.

    `message` is text, a dict, a function of `(sender, recipient, context)`, or None to ask the person; other keywords
    make up that context. `max_turns` counts round trips. `summary_method` is "last_msg", "reflection_with_llm", a
    function of `(sender, recipient, summary_args)`, or None.
    """
    chat = Chat(self, recipient, bool(silent), cache, budget, is_capped=max_turns is not None)
    return await converse(chat, message, kwargs, clear_history, max_turns, summary_method, summary_args)


async def converse(
    chat: Chat,
    message: Any,
    context: Json,
    clear_history: bool,
    max_turns: int | None = None,
    summary_method: SummaryMethod = None,
    summary_args: Json | None = None,
) -> ChatResult:
    sender, recipient = chat.sender, chat.recipient
    chat.given = message
    _check(chat, summary_method)
    result = ChatResult(chat_history=[], summary="", cost=chat.ledger, human_input=chat.human_input)

    async def talk() -> None:
        is_cut_short = True
        try:
            sender._prepare_chat(recipient, clear_history, reply_at_receive=max_turns is None)
            await _exchange(chat, await _opening(chat, message, context), max_turns)
            is_cut_short = False
        finally:  # while the seat is still ours
            result.chat_history = plain(sender._oai_messages[recipient])
            result.summary = summaries.last_words(chat, is_cut_short) if summary_method else ""
        if summary_method not in (None, "last_msg"):
            result.summary = await summaries.written(chat, summary_method, summary_args or {})

    try:
        await chat.hold(talk)
    except BaseException as error:
        with suppress(AttributeError):
            error.chat_result = result  # type: ignore[attr-defined]
        raise
    finally:
        result.stop_reason = chat.stop_reason
    return result


def _check(chat: Chat, summary_method: SummaryMethod) -> None:
    """Refuse, before anything is spent, what would fail later."""
    if not hasattr(chat.recipient, "receive"):
        raise TypeError(f"The recipient must be an agent, not {type(chat.recipient).__name__}.")
    summaries.check(chat, summary_method)
    if not _bridge.is_async():
        for agent in (chat.sender, chat.recipient):
            if isinstance(agent, AgentState):
                reply_registry.refuse_async_replies(agent)
    if not isinstance(chat.budget, Budget | None):
        raise ConfigError(f"budget must be a Budget, such as Budget(usd=0.50), not {chat.budget!r}.")
    if chat.budget:
        chat.budget.check_prices(
            client for agent in everyone(chat.sender, chat.recipient) for client in agent._model_clients()
        )


async def _exchange(chat: Chat, opening: Any, max_turns: int | None) -> None:
    sender, recipient = chat.sender, chat.recipient
    if opening is None:
        return None
    letter = Letter(sender, opening, recipient, Origin("opening"), {"silent": chat.silent})
    if max_turns is None:  # each side replies as it receives, so this returns when the chat is over
        return await post(letter)
    for turns_left in reversed(range(max_turns)):
        await post(letter._replace(options={"request_reply": True, "silent": chat.silent}))
        if chat.stop_reason or not turns_left:
            break
        turn = await replies.take_turn(sender, messages=sender._oai_messages[recipient], sender=recipient)
        if turn.reply is None:
            return chat.stop(turn.declined)
        letter = letter._replace(message=turn.reply, origin=Origin(turn.source))
    return chat.stop("max_turns")


async def _opening(chat: Chat, message: Any, context: Json) -> Any:
    if callable(message):
        return await _bridge.call(message, chat.sender, chat.recipient, context)
    # Programs for AutoGen 0.1 override it with keywords of their own and no `message`.
    own = _bridge.overridden(chat.sender, "generate_init_message")
    if own and message is None and "message" not in inspect.signature(own).parameters:
        return await _bridge.call(own, **context)
    return await _bridge.route(chat.sender, "generate_init_message", message=message, **context)


async def generate_init_message(self: AgentState, message: Json | str | None = None, **kwargs: Any) -> Json | str:
    """The opening message: what was given, or else what the person types, with any carryover."""
    if message is None:
        message = await ask_person(self, ">")
    items = carried(kwargs.get("carryover"))
    if not items:
        return message
    context = "\nContext: \n" + "\n".join(str(i.get("content", i) if isinstance(i, dict) else i) for i in items)
    if isinstance(message, str):
        return message + context
    if isinstance(message.get("content"), list):
        return {**message, "content": [{"type": "text", "text": context}, *message["content"]]}
    return {**message, "content": text_of(message) + context}


def carried(carryover: Any) -> list[Any]:
    if not carryover:
        return []
    if not isinstance(carryover, str | list):
        raise InvalidCarryOverType(f"carryover must be a string or a list, not {type(carryover).__name__}.")
    return [carryover] if isinstance(carryover, str) else carryover
