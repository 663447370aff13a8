"""The reply pipeline: hooks, then each reply function in order until one is final."""

import copy
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from inspect import iscoroutinefunction
from typing import Any, Protocol

from tertulia import _bridge, events
from tertulia.agents.chat import current_chat
from tertulia.agents.protocol import Agent
from tertulia.agents.state import AgentState
from tertulia.errors import SenderRequired
from tertulia.messages import Json, Message, Source, copied, origin_of

Reply = str | Json | None
Verdict = tuple[bool, Reply]  # whether it is final, and the reply


class Brief(Protocol):
    """What a group asks of a model for one turn."""

    instruction: str

    def visible(self, piece: str) -> str:
        """Take the next piece of the streamed reply, and give what may be shown so far."""


@dataclass(slots=True)
class Turn:
    """A reply, with what its text cannot tell: where it came from, or why there is none."""

    agent: object
    brief: "Brief | None" = None
    reply: Reply = None
    source: Source = "program"
    declined: events.StopReason = "no_reply"
    heard: list[Json] | None = None  # the history before transforms, which shape only what a model reads


_turn: ContextVar[Turn | None] = ContextVar("turn", default=None)


async def take_turn(agent: Any, brief: Brief | None = None, **arguments: Any) -> Turn:
    """Call the agent's `generate_reply`, or an override of it, and collect what the reply functions note."""
    _bridge.check_cancelled()
    events.emit(events.ReplyStarted(agent.name))
    turn = Turn(agent, brief)
    try:
        with _bridge.bound(_turn, turn):
            turn.reply = await _bridge.route(agent, "generate_reply", **arguments)
    except BaseException as error:
        events.emit(events.ReplyEnded(agent.name, error))
        raise
    events.emit(events.ReplyEnded(agent.name))
    return turn


def turn_of(agent: AgentState) -> Turn:
    """Where a built-in reply function leaves its notes. They go nowhere when a program calls it directly."""
    turn = _turn.get()
    return turn if turn and turn.agent is agent else Turn(agent)


def history(agent: AgentState, messages: list[Json] | None, sender: Agent | None) -> list[Json]:
    return agent._oai_messages[sender] if messages is None else messages


def has_the_floor_back(agent: AgentState) -> bool:
    """Whether this is the user of a team, for whom nothing may make up an answer."""
    chat = current_chat.get()
    return chat is not None and chat.user is agent


async def generate_reply(
    self: AgentState, messages: list[Json] | None = None, sender: Agent | None = None, **kwargs: Any
) -> Reply:
    """The reply to these messages, or to the chat with `sender`. Stores nothing. `exclude` lists functions to skip."""
    if messages is None and sender is None:
        raise AssertionError("generate_reply needs messages, a sender or both.")
    messages = await process_last_received_message(self, history(self, messages, sender))
    messages = await process_all_messages_before_reply(self, messages)
    excluded = [_bridge.core_of(function) or function for function in kwargs.get("exclude") or ()]
    for entry in tuple(self._reply_func_list):
        function = entry["reply_func"]
        core = _bridge.core_of(function)
        if function is entry.get("placeholder") or (core or function) in excluded:
            continue
        if not core and iscoroutinefunction(function) and not _runs_async_parts(self):
            continue
        if _matches(entry["trigger"], sender):
            verdict = await _bridge.call(function, self, messages=messages, sender=sender, config=entry["config"])
            if not isinstance(verdict, tuple | list) or len(verdict) != 2:
                raise TypeError(f"The reply function {function!r} must return (final, reply), not {verdict!r}.")
            if verdict[0]:
                reply: Reply = verdict[1]
                events.emit(events.ReplyMade(self.name, getattr(function, "__name__", type(function).__name__), reply))
                return reply
    if has_the_floor_back(self):
        turn_of(self).declined = "terminated"
        return None
    return self._default_auto_reply


def _runs_async_parts(agent: AgentState) -> bool:
    """They run throughout an async chat, even beneath a sync override."""
    chat = current_chat.get()
    return _bridge.is_async() or (chat is not None and chat.is_async and chat.includes(agent))


def _matches(trigger: Any, sender: Agent | None) -> bool:
    if isinstance(trigger, list):
        return any(_matches(member, sender) for member in trigger)
    if trigger is Agent:  # checking a protocol is slow, and only agents send
        return sender is not None
    if trigger is None or isinstance(trigger, AgentState):
        return sender is trigger
    if isinstance(trigger, str):
        if sender is None:
            raise SenderRequired
        return trigger == sender.name
    if isinstance(trigger, type):
        return isinstance(sender, trigger)
    if not callable(trigger):
        return sender is trigger
    matched = trigger(sender)
    if matched not in (True, False):
        raise AssertionError(f"The trigger {trigger!r} must return True or False, not {matched!r}.")
    return bool(matched)


def hooks_of(agent: AgentState, name: str) -> list[Callable[..., Any]]:
    always, in_async_chats = agent.hook_lists[name], agent.hook_lists[f"a_{name}"]
    return always + in_async_chats if in_async_chats and _runs_async_parts(agent) else always


async def process_last_received_message(self: AgentState, messages: list[Json]) -> list[Json]:
    """The messages, with the last one's content as its hooks rewrite it. The list that was given is left alone."""
    hooks = hooks_of(self, "process_last_received_message")
    if not hooks or not messages:
        return messages
    last, content = messages[-1], messages[-1].get("content")
    if not isinstance(content, str | list) or content == "exit" or last.keys() & {"function_call", "context"}:
        return messages
    for hook in hooks:
        content = await _bridge.inline(hook, copy.deepcopy(content))
    return [*messages[:-1], Message.of({**last, "content": content}, origin_of(last))]


async def process_all_messages_before_reply(self: AgentState, messages: list[Json]) -> list[Json]:
    """The messages as their hooks rewrite them. The list that was given is left alone."""
    hooks = hooks_of(self, "process_all_messages_before_reply")
    if not hooks or not messages:
        return messages
    # A hook that is marked `copies` changes nothing in place, which saves copying a long history at every turn.
    view = messages if all(getattr(hook, "copies", False) for hook in hooks) else copied(messages)
    for hook in hooks:
        view = await _bridge.inline(hook, view)
    return _with_origins(view, messages)


def _with_origins(messages: list[Json], stored: list[Json]) -> list[Json]:
    """Hooks make new dicts. They mostly keep the newest messages in place, so origins are matched from the end."""
    matched = list(messages)
    for back in range(1, min(len(matched), len(stored)) + 1):
        if not isinstance(matched[-back], Message) and matched[-back].get("role") == stored[-back].get("role"):
            matched[-back] = Message.of(matched[-back], origin_of(stored[-back]))
    return matched
