"""The reply pipeline: hooks, then each reply function in order until one decides."""

import copy
from collections.abc import Awaitable, Callable
from inspect import iscoroutinefunction
from typing import Any

from tertulia import _bridge, events
from tertulia.agents import scope
from tertulia.agents.base import BaseAgent, messages_to_answer
from tertulia.agents.chat import instruction_for, is_team_user, runs_async_parts
from tertulia.agents.hooks import HookMixin, apply_reading_hooks
from tertulia.agents.protocol import Agent
from tertulia.agents.scope import Instruction, Reply, ReplyContext, Scope, reply_context
from tertulia.errors import SenderRequired
from tertulia.messages import Json

ReplyFunction = Callable[..., tuple[bool, Any] | Awaitable[tuple[bool, Any]]]
Trigger = type | str | Agent | Callable[[Any], bool] | list[Any]

_ANYONE = [Agent, None]
_REPLY_METHODS = _bridge.Methods(
    "check_termination_and_human_reply", "generate_function_call_reply", "generate_tool_calls_reply",
    "generate_code_execution_reply", "generate_oai_reply",
)  # fmt: skip
_CALL_FIELDS = {"generate_function_call_reply": "function_call", "generate_tool_calls_reply": "tool_calls"}


async def ask_for_reply(agent: Agent, instruction: Instruction | None = None, **arguments: Any) -> ReplyContext:
    """Call the agent's `generate_reply`. Gives the reply, with what the reply functions noted about it."""
    _bridge.check_cancelled()
    events.emit(events.ReplyStarted(agent.name))
    context, outer = ReplyContext(agent, instruction or instruction_for(agent)), scope.current()
    try:
        with scope.enter(Scope(outer.path, outer.outbox, context)):
            context.reply = await _bridge.through(agent).a_generate_reply(**arguments)
    except BaseException as error:
        events.emit(events.ReplyEnded(agent.name, error))
        raise
    events.emit(events.ReplyEnded(agent.name))
    return context


class ReplyMixin(HookMixin):
    def _set_up_replies(self, default_auto_reply: Reply) -> None:
        self._default_auto_reply = default_auto_reply
        self._reply_func_list: list[Json] = []

    def generate_reply(self, messages: list[Json] | None = None, sender: Agent | None = None, **kwargs: Any) -> Reply:
        """Work out this agent's next message, without storing or sending it.

        Args:
            messages: What to answer. By default, the chat with `sender`.
            sender: Whom the reply is for. Reply functions' triggers are matched against it.
            **kwargs: `exclude`, a list of reply functions to skip.

        Returns:
            Text, a message as a dict, or None to end the chat.
        """
        return _bridge.run(self.__generate_reply(messages, sender, kwargs.get("exclude") or ()))

    async def a_generate_reply(
        self, messages: list[Json] | None = None, sender: Agent | None = None, **kwargs: Any
    ) -> Reply:
        """The async form of `generate_reply`."""
        return await _bridge.a_run(self.__generate_reply(messages, sender, kwargs.get("exclude") or ()))

    async def __generate_reply(self, messages: list[Json] | None, sender: Agent | None, exclude: Any) -> Reply:
        if messages is None and sender is None:
            raise AssertionError("generate_reply needs messages, a sender or both.")
        messages = await apply_reading_hooks(self, messages_to_answer(self, messages, sender))
        # The built-in entries are `check_termination_and_human_reply`, `generate_tool_calls_reply` and so on, to
        # `generate_oai_reply`: see `ConversableAgent`. With no override to look for, each is called straight away.
        direct = _REPLY_METHODS.names if _REPLY_METHODS.are_ours(self) else ()
        is_async = _bridge.is_async()
        for entry in tuple(self._reply_func_list):
            function, config = entry["reply_func"], entry["config"]
            if entry.get("placeholder") == function:
                continue
            name = function.__name__ if entry.get("built_in") == function else None
            if name in direct and _has_no_call_to_run(name, messages):
                continue
            if not self.__should_try(entry, sender, exclude):
                continue
            if name is None or name not in direct:
                result = await self.__call(entry, messages=messages, sender=sender, config=config)
            elif is_async:
                result = await getattr(self, f"a_{name}")(messages, sender, config)
            else:
                result = getattr(self, name)(messages, sender, config)
            if not isinstance(result, (tuple, list)) or len(result) != 2:
                raise TypeError(f"The reply function {function!r} must return (final, reply), not {result!r}.")
            if result[0]:
                reply: Reply = result[1]
                events.emit(events.ReplyMade(self.name, getattr(function, "__name__", type(function).__name__), reply))
                return reply
        return self._reply_of_last_resort(messages, sender)

    def _reply_of_last_resort(self, messages: list[Json], sender: Agent | None) -> Reply:
        """What the agent says when no reply function has decided."""
        if is_team_user(self):
            reply_context(self).stop_reason = "terminated"
            return None
        return self._default_auto_reply

    def __should_try(self, entry: Json, sender: Agent | None, exclude: Any) -> bool:
        function = entry["reply_func"]
        if function in exclude:
            return False
        if function is entry.get("built_in"):
            return entry["twin"] not in exclude and _matches(entry["trigger"], sender)
        return (not iscoroutinefunction(function) or runs_async_parts(self)) and _matches(entry["trigger"], sender)

    def __call(self, entry: Json, **arguments: Any) -> Awaitable[Any]:
        """A built-in reply function is looked up on the agent, so that a subclass's version takes its place."""
        function: ReplyFunction = entry["reply_func"]
        if entry.get("built_in") == function and not self.__has_registered_its_own(function):
            return _bridge.method(self, function.__name__)(**arguments)
        return _bridge.call(function, self, **arguments)

    def __has_registered_its_own(self, built_in: ReplyFunction) -> bool:
        """Classic subclasses register their override themselves, and it must not run twice."""
        own = getattr(type(self), built_in.__name__)
        return own is not built_in and any(entry["reply_func"] is own for entry in self._reply_func_list)

    def register_reply(
        self,
        trigger: Trigger,
        reply_func: ReplyFunction,
        position: int = 0,
        config: Any = None,
        reset_config: Callable[[Any], Any] | None = None,
        *,
        ignore_async_in_sync_chat: bool = False,
        remove_other_reply_funcs: bool = False,
    ) -> None:
        """Add a reply function.

        Args:
            trigger: Which senders it answers: a class, a name, an agent, a function of the sender, or a list of
                those. `[Agent, None]` is anyone.
            reply_func: A function of `(agent, messages, sender, config)` that returns `(True, reply)` to answer, or
                `(False, None)` to leave it to the next one.
            position: Its place in the order. 0 comes before everything; 2 comes after the termination check and before
                the other built-in replies.
            config: A copy of it is passed to the function.
            reset_config: Called with that copy by `reset`. Without it, `reset` makes a new copy.
            ignore_async_in_sync_chat: Let a sync chat skip an async function, instead of refusing to start.
            remove_other_reply_funcs: Make it the only reply function.
        """
        if not (isinstance(trigger, type | str | list) or callable(trigger) or isinstance(trigger, Agent)):
            raise ValueError("A trigger is a class, a name, an agent, a function or a list. For anyone: [Agent, None].")
        if remove_other_reply_funcs:
            self._reply_func_list.clear()
        entry = _entry(trigger, reply_func, config, reset_config)
        self._reply_func_list.insert(position, entry | {"ignore_async_in_sync_chat": ignore_async_in_sync_chat})

    def replace_reply_func(self, old_reply_func: ReplyFunction, new_reply_func: ReplyFunction) -> None:
        """Put `new_reply_func` wherever `old_reply_func` is registered, with the same trigger and config."""
        for entry in self._reply_func_list:
            if entry["reply_func"] == old_reply_func:
                entry["reply_func"] = new_reply_func

    def reset(self) -> None:
        """Forget histories, counters and usage, and restore each reply function's config."""
        super().reset()
        for entry in self._reply_func_list:
            if entry["reset_config"] is not None:
                entry["reset_config"](entry["config"])
            else:
                entry["config"] = copy.copy(entry["init_config"])

    def has_own_reply_functions(self) -> bool:
        """For the core: whether a program has registered a reply function, or replaced one."""
        return any(
            entry["reply_func"] not in (entry.get("built_in"), entry.get("twin")) for entry in self._reply_func_list
        )

    def _add_before_the_model(self, method: ReplyFunction, twin: ReplyFunction) -> None:
        """Add a subclass's reply method, to run when the model would otherwise be asked."""
        names = [getattr(entry.get("placeholder"), "__name__", None) for entry in self._reply_func_list]
        self._reply_func_list.insert(names.index("a_generate_oai_reply"), built_in(method, twin))

    def refuse_async_replies(self) -> None:
        """For the core: raise if there are async reply functions, which a sync chat would skip in silence."""
        for entry in self._reply_func_list:
            function = entry["reply_func"]
            if not entry.get("ignore_async_in_sync_chat") and iscoroutinefunction(function):
                raise RuntimeError(
                    f"{self.name} has the async reply function {getattr(function, '__name__', function)}. "
                    "Use a_initiate_chat, or register it with ignore_async_in_sync_chat=True."
                )


def built_in(method: ReplyFunction, twin: ReplyFunction, trigger: Any = None) -> Json:
    """The entry for one of our reply methods and its `a_` twin."""
    entry = _entry(trigger or _ANYONE, method, None, None)
    return entry | {"built_in": method, "twin": twin, "ignore_async_in_sync_chat": True}


def built_in_pair(method: ReplyFunction, twin: ReplyFunction, trigger: Any = None) -> list[Json]:
    """As `built_in`, after an idle entry for the twin: classic programs count both when they give a `position`."""
    entry = built_in(method, twin, trigger)
    return [entry | {"reply_func": twin, "placeholder": twin}, entry]


def _entry(trigger: Any, function: ReplyFunction, config: Any, reset_config: Any) -> Json:
    return {
        "trigger": trigger,
        "reply_func": function,
        "config": copy.copy(config),
        "init_config": config,
        "reset_config": reset_config,
    }


def _has_no_call_to_run(reply_method: Any, messages: list[Json]) -> bool:
    field = _CALL_FIELDS.get(reply_method)
    return field is not None and not (messages and messages[-1].get(field))


def _matches(trigger: Any, sender: Agent | None) -> bool:
    if trigger is _ANYONE:
        return True
    if isinstance(trigger, list):
        return any(_matches(member, sender) for member in trigger)
    if trigger is Agent:  # checking a protocol is slow, and only agents send
        return sender is not None
    if trigger is None or isinstance(trigger, BaseAgent):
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
