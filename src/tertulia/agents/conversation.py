"""Starting a chat, and running it to its end."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from tertulia import _bridge
from tertulia.agents import summaries
from tertulia.agents.base import all_agents
from tertulia.agents.budget import Budget
from tertulia.agents.chat import Chat
from tertulia.agents.delivery import DeliveryMixin, deliver
from tertulia.agents.human_input import HumanInputMixin, ask_person
from tertulia.agents.protocol import Agent
from tertulia.agents.replies import ReplyMixin, ask_for_reply
from tertulia.agents.result import ChatResult
from tertulia.agents.scope import Envelope
from tertulia.agents.summaries import SummaryMethod
from tertulia.errors import ConfigError, InvalidCarryOverType
from tertulia.messages import Json, Origin, as_dict, parts_of, plain, text_of
from tertulia.models.cache import AbstractCache

Opening = Json | str | Callable[..., Any] | None

_KEYWORDS = (
    "recipient", "clear_history", "silent", "cache", "max_turns", "summary_method", "summary_args", "message",
    "budget", "carryover",
)  # fmt: skip


class ChatMixin(DeliveryMixin, HumanInputMixin):
    DEFAULT_SUMMARY_METHOD = "last_msg"
    """How a chat is summed up unless `summary_method` says otherwise."""
    DEFAULT_SUMMARY_PROMPT = "State the outcome of the conversation above in a few sentences, with no preamble."
    """What "reflection_with_llm" asks, unless `summary_args` has a `summary_prompt`."""

    def initiate_chat(
        self,
        recipient: Agent,
        clear_history: bool = True,
        silent: bool | None = False,
        cache: AbstractCache | None = None,
        max_turns: int | None = None,
        summary_method: SummaryMethod = "last_msg",
        summary_args: Json | None = None,
        message: Opening = None,
        *,
        budget: Budget | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        """Open a chat and run it to its end.

        Args:
            recipient: The agent, or the manager of the group, to talk to.
            clear_history: Forget the two agents' earlier chat first.
            silent: Keep the whole chat off the console.
            cache: Where this chat's model answers are looked up and kept.
            max_turns: The most round trips.
            summary_method: "last_msg", "reflection_with_llm" (one more model call), a function of
                `(sender, recipient, summary_args)`, or None for no summary.
            summary_args: For "reflection_with_llm": `summary_prompt` and `summary_role`.
            message: Text, a dict, a function of `(sender, recipient, context)`, or None to ask the person.
            budget: Caps on what this chat may spend.
            **kwargs: The context for a `message` function or `generate_init_message`. `carryover`, text or a list,
                is added to the message.

        Returns:
            The history, summary, cost and stop reason. An error carries the same as `chat_result`.
        """
        chat = Chat(self, recipient, bool(silent), cache, budget, is_capped=max_turns is not None)
        return _bridge.run(run_chat(chat, message, kwargs, clear_history, max_turns, summary_method, summary_args))

    async def a_initiate_chat(
        self,
        recipient: Agent,
        clear_history: bool = True,
        silent: bool | None = False,
        cache: AbstractCache | None = None,
        max_turns: int | None = None,
        summary_method: SummaryMethod = "last_msg",
        summary_args: Json | None = None,
        message: Opening = None,
        *,
        budget: Budget | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        """The async form of `initiate_chat`."""
        chat = Chat(self, recipient, bool(silent), cache, budget, is_capped=max_turns is not None)
        work = run_chat(chat, message, kwargs, clear_history, max_turns, summary_method, summary_args)
        return await _bridge.a_run(work)

    def generate_init_message(self, message: Json | str | None = None, **kwargs: Any) -> Json | str:
        """The message that opens a chat.

        Args:
            message: What `initiate_chat` was given. With None, the person is asked.
            **kwargs: Its other keywords, of which `carryover` is added to the message.
        """
        return _bridge.run(self._opening_message(message, kwargs))

    async def a_generate_init_message(self, message: Json | str | None = None, **kwargs: Any) -> Json | str:
        """The async form of `generate_init_message`."""
        return await _bridge.a_run(self._opening_message(message, kwargs))

    async def _opening_message(self, message: Json | str | None, context: Json) -> Json | str:
        if message is None:
            message = await ask_person(self, ">")
        items = carryover_items(context.get("carryover"))
        if not items:
            return message
        texts = [str(item.get("content", item) if isinstance(item, dict) else item) for item in items]
        addition = "\nContext: \n" + "\n".join(texts)
        if isinstance(message, str):
            return message + addition
        if isinstance(message.get("content"), list):
            return {**message, "content": [{"type": "text", "text": addition}, *message["content"]]}
        return {**message, "content": text_of(message) + addition}


async def run_chat(
    chat: Chat,
    message: Opening,
    context: Json,
    clear_history: bool,
    max_turns: int | None = None,
    summary_method: SummaryMethod = None,
    summary_args: Json | None = None,
    copies_history: bool = True,
) -> ChatResult:
    """Open `chat` with the message, and run it to its end. The arguments are those of `initiate_chat`.

    A team has no use for `chat_history`, and copying it would make each turn cost more than the last.
    """
    sender, recipient = chat.sender, chat.recipient
    chat.given, chat.is_async = message, _bridge.is_async()
    _check(chat, summary_method)
    _refuse_misspelt_keywords(sender, message, context)
    result = ChatResult(chat_history=[], summary="", cost=chat.ledger, human_input=chat.human_input)

    async def talk() -> None:
        is_cut_short = True
        try:
            sender._prepare_chat(recipient, clear_history, reply_at_receive=max_turns is None)
            opening = await _opening(chat, message, context)
            await _exchange(chat, _with_attachments(opening, chat.attachment_parts), max_turns)
            is_cut_short = False
        finally:  # while the agents are still locked
            if copies_history or is_cut_short:
                result.chat_history = plain(sender.chat_messages[recipient])
            result.summary = summaries.last_words(chat, is_cut_short) if summary_method else ""
        if chat.stop_reason == "refused":
            result.summary = chat.refusal
        elif summary_method not in (None, "last_msg"):
            result.summary = await summaries.written(chat, summary_method, summary_args or {})

    try:
        await chat.run(talk)
    except BaseException as error:
        with suppress(AttributeError):
            error.chat_result = result  # type: ignore[attr-defined]
        raise
    finally:
        result.stop_reason, result.files = chat.stop_reason, [*chat.files]
    return result


def _check(chat: Chat, summary_method: SummaryMethod) -> None:
    """Refuse, before anything is spent, what would fail later."""
    if not hasattr(chat.recipient, "receive"):
        raise TypeError(f"The recipient must be an agent, not {type(chat.recipient).__name__}.")
    summaries.check(chat, summary_method)
    if not chat.is_async:
        for agent in (chat.sender, chat.recipient):
            if isinstance(agent, ReplyMixin):
                agent.refuse_async_replies()
    if not isinstance(chat.budget, Budget | None):
        raise ConfigError(f"budget must be a Budget, such as Budget(usd=0.50), not {chat.budget!r}.")
    if chat.budget:
        agents = all_agents(chat.sender, chat.recipient)
        chat.budget.check_prices(client for agent in agents for client in agent.model_clients())


def _refuse_misspelt_keywords(sender: ChatMixin, message: Opening, context: Json) -> None:
    """Other keywords are open, for a message function to read. Without one, `max_turn=1` would be lost in silence."""
    unknown = [keyword for keyword in context if keyword not in _KEYWORDS]
    if not unknown or callable(message) or _bridge.overridden(sender, "generate_init_message"):
        return
    from difflib import get_close_matches

    for keyword in unknown:
        if meant := get_close_matches(keyword.lower(), _KEYWORDS, 1, cutoff=0.8):
            raise ConfigError(f"A chat has no setting {keyword!r}. Did you mean {meant[0]!r}?")


async def _opening(chat: Chat, message: Opening, context: Json) -> Any:
    sender: ChatMixin = chat.sender
    if callable(message):
        return await _bridge.call(message, sender, chat.recipient, context)
    # Programs for AutoGen 0.1 override it with keywords of their own and no `message`.
    own = _bridge.overridden(sender, "generate_init_message")
    if own and message is None and "message" not in inspect.signature(own).parameters:
        return await _bridge.call(own, **context)
    return await _bridge.through(sender).a_generate_init_message(message=message, **context)


def _with_attachments(opening: Any, parts: Sequence[Json]) -> Any:
    """`parts` is a note and any pictures. Without pictures, text stays text."""
    if not parts:
        return opening
    message, (note, *pictures) = as_dict(opening), parts
    content = message.get("content") or ""
    if isinstance(content, str) and not pictures:
        return {**message, "content": f"{content}\n\n{note['text']}".lstrip()}
    return {**message, "content": [*parts_of(content), {**note, "text": f"\n\n{note['text']}"}, *pictures]}


async def _exchange(chat: Chat, opening: Any, max_turns: int | None) -> None:
    """Send the opening, and let the two sides answer each other until the chat is over."""
    sender, recipient = chat.sender, chat.recipient
    if opening is None:
        return
    if max_turns is None:  # each side replies as it receives
        await deliver(Envelope(sender, opening, recipient, Origin("opening"), {"silent": chat.silent}))
        return
    message, origin = opening, Origin("opening")
    for turns_left in reversed(range(max_turns)):
        await deliver(Envelope(sender, message, recipient, origin, {"request_reply": True, "silent": chat.silent}))
        if chat.stop_reason or not turns_left:
            break
        context = await ask_for_reply(sender, messages=sender.chat_messages[recipient], sender=recipient)
        if context.reply is None:
            chat.stop(context.stop_reason)
            break
        message, origin = context.reply, context.origin
    chat.stop("max_turns")


def carryover_items(carryover: Any) -> list[Any]:
    if not carryover:
        return []
    if not isinstance(carryover, str | list):
        raise InvalidCarryOverType(f"carryover must be a string or a list, not {type(carryover).__name__}.")
    return [carryover] if isinstance(carryover, str) else carryover
