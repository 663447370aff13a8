"""Adding reply functions and hooks to an agent. `replies` runs them."""

import copy
from collections.abc import Callable
from inspect import iscoroutinefunction
from typing import Any

from tertulia import _bridge
from tertulia.agents.model_replies import generate_oai_reply
from tertulia.agents.protocol import Agent
from tertulia.agents.state import AgentState
from tertulia.messages import Json

ReplyFunction = Callable[..., Any]


def register_reply(
    self: AgentState,
    trigger: Any,
    reply_func: ReplyFunction,
    position: int = 0,
    config: Any = None,
    reset_config: Callable[[Any], Any] | None = None,
    *,
    ignore_async_in_sync_chat: bool = False,
    remove_other_reply_funcs: bool = False,
) -> None:
    """Add `reply_func(agent, messages, sender, config) -> (final, reply)` for senders that match the trigger.

    Position 0 comes before everything; 2 comes after the termination check and before the other built-in replies.
    """
    if not (isinstance(trigger, type | str | list) or callable(trigger) or isinstance(trigger, Agent)):
        raise ValueError("A trigger is a class, a name, an agent, a function or a list. For anyone: [Agent, None].")
    if remove_other_reply_funcs:
        self._reply_func_list.clear()
    entry = _entry(trigger, reply_func, config, reset_config)
    self._reply_func_list.insert(position, entry | {"ignore_async_in_sync_chat": ignore_async_in_sync_chat})


def built_in(function: ReplyFunction, twin: ReplyFunction | None = None, trigger: Any = None) -> list[Json]:
    """Entries for one of our reply functions. Programs count on the `a_` twin's slot, but only one of the two runs."""
    entry = _entry(trigger or [Agent, None], function, None, None) | {"ignore_async_in_sync_chat": True}
    return [entry | {"reply_func": twin, "placeholder": twin}, entry] if twin else [entry]


def add_before_the_model(agent: AgentState, function: ReplyFunction) -> None:
    """Add one of our reply functions, to run when the model would otherwise be asked."""
    cores = [_bridge.core_of(entry["reply_func"]) for entry in agent._reply_func_list]
    place = cores.index(generate_oai_reply)
    agent._reply_func_list[place:place] = built_in(function)


def _entry(trigger: Any, function: ReplyFunction, config: Any, reset_config: Any) -> Json:
    return {
        "trigger": trigger,
        "reply_func": function,
        "config": copy.copy(config),
        "init_config": config,
        "reset_config": reset_config,
    }


def replace_reply_func(self: AgentState, old_reply_func: ReplyFunction, new_reply_func: ReplyFunction) -> None:
    for entry in self._reply_func_list:
        if entry["reply_func"] == old_reply_func:
            entry["reply_func"] = new_reply_func


def refuse_async_replies(agent: AgentState) -> None:
    """A sync chat skips async reply functions, which would be a silent surprise."""
    for entry in agent._reply_func_list:
        function = entry["reply_func"]
        if not entry.get("ignore_async_in_sync_chat") and iscoroutinefunction(function):
            raise RuntimeError(
                f"{agent.name} has the async reply function {getattr(function, '__name__', function)}. "
                "Use a_initiate_chat, or register it with ignore_async_in_sync_chat=True."
            )


def register_hook(self: AgentState, hookable_method: str, hook: Callable[..., Any]) -> None:
    if hookable_method not in self.hook_lists:
        raise AssertionError(f"{hookable_method!r} is not hookable. These are: {', '.join(self.hook_lists)}.")
    if hook in self.hook_lists[hookable_method]:
        raise AssertionError(f"{hook!r} is already registered for {hookable_method}.")
    self.hook_lists[hookable_method].append(hook)
