"""A pattern's tools: the handoffs that a model is offered, and the hidden member that runs every call."""

import copy
import json
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from tertulia import _bridge, effects
from tertulia.agents.base import BaseAgent
from tertulia.agents.chat import instruction_for
from tertulia.agents.conversable import ConversableAgent
from tertulia.agents.scope import Instruction
from tertulia.classic.ag2.conditions import OnCondition, is_open
from tertulia.classic.ag2.targets import AgentTarget, ReplyResult, TransitionTarget
from tertulia.messages import Json, Message, origin_of, safe_name
from tertulia.tools import Tool, ToolRunner, as_json_text, idempotent
from tertulia.tools.results import bounded

EXECUTOR = "_Group_Tool_Executor"
_PREFIX = "hand_off_to_"
_NO_PARAMETERS = {"type": "object", "properties": {}, "required": []}


def notice_of(target: TransitionTarget) -> str:
    return f"[Handing over to {target.display_name()}]"


def named_handoffs(agent: Any) -> dict[str, OnCondition]:
    """The handoffs that the agent's model may choose, by tool name. A name does not depend on which are open."""
    named: dict[str, OnCondition] = {}
    for number, handoff in enumerate(agent.handoffs.llm_conditions, 1):
        name = handoff.llm_function_name or _PREFIX + safe_name(handoff.target.display_name())[:45]
        named[f"{name}_{number}" if name in named else name] = handoff
    return named


class HandoffInstruction(Instruction):
    """For one reply: offers the open handoffs, and hides earlier calls of the tools in `hidden`."""

    is_state_updated = True

    def __init__(self, agent: Any, messages: list[Json], hidden: set[str]) -> None:
        self.open = {name: one for name, one in named_handoffs(agent).items() if is_open(one, agent, messages)}
        self.tools = [_schema(name, one.condition.get_prompt(agent, messages)) for name, one in self.open.items()]
        self._hidden = hidden
        if of_the_team := instruction_for(agent):
            self.text = of_the_team.text

    def shown(self, messages: list[Json]) -> list[Json]:
        if not self._hidden:
            return messages
        shown: list[Json] = []
        dropped: set[str] = set()  # the ids of the hidden calls that are about to be answered
        for message in messages:
            if calls := message.get("tool_calls"):
                dropped = {call["id"] for call in calls if call["function"]["name"] in self._hidden}
            if not dropped or not (calls or message.get("tool_responses")):
                shown.append(message)
            elif rest := _without_calls(message, dropped):
                shown.append(rest)
        return shown


def _schema(name: str, description: str) -> Json:
    return {"type": "function", "function": {"description": description, "name": name, "parameters": _NO_PARAMETERS}}


def _without_calls(message: Json, ids: set[str]) -> Json | None:
    """What is left of a message without these calls, or without their results."""
    key, id_key = ("tool_calls", "id") if message.get("tool_calls") else ("tool_responses", "tool_call_id")
    kept = [item for item in message[key] if item.get(id_key) not in ids]
    rest = Message.of({**message, key: kept}, origin_of(message))
    if message.get("role") == "tool":
        rest["content"] = "\n\n".join(result["content"] for result in kept)
    if kept:
        return rest
    return {"role": "user", "name": message.get("name"), "content": rest["content"]} if rest.get("content") else None


class GroupToolExecutor(ConversableAgent):
    """Runs the calls of a pattern's members, and passes on what their results say about the context and the route."""

    runs_calls_in_order = True

    def __init__(self, user_agent: Any) -> None:
        super().__init__(EXECUTOR, "Runs tools.", _never, sys.maxsize, "NEVER", llm_config=False)
        self._user_agent = user_agent
        self._caller: Any = None
        self._manager: Any = None
        self._made: dict[str, _GroupTool] = {}

    def prepare(self, manager: Any, caller: Any, names: Sequence[str], handoffs: dict[str, OnCondition]) -> None:
        """Get ready to run the tools of these names, as `caller` means them."""
        self._manager, self._caller = manager, caller
        self.function_map.clear()
        for name in names:
            if name in handoffs:
                self.function_map[name] = _GroupTool(_handing_over(handoffs[name].target), self._manager)
            elif (function := _function_for(name, caller, manager.members)) is not None:
                if name not in self._made or self._made[name].source is not function:
                    self._made[name] = _GroupTool(function, self._manager)
                self.function_map[name] = self._made[name]

    async def take_result(self, value: Any) -> str:
        """The text of a tool's result. It is called inside the tool's effect, so a stored turn keeps what it sets."""
        if isinstance(value, BaseAgent):
            value = AgentTarget(value)
        if isinstance(value, TransitionTarget):
            value = ReplyResult(message=notice_of(value), target=value)
        if not isinstance(value, ReplyResult):
            return "" if value is None else as_json_text(value)
        self.context_variables.update(value.context_variables or {})
        if value.target is not None:
            self._manager.notes["route"] = (await value.target.route(self._caller, self._manager)).as_json()
        return as_json_text(value.message)

    def get_human_input(self, prompt: str) -> str:
        """A call's approval is asked for as the user agent asks."""
        return _bridge.run(self._ask(prompt))

    async def a_get_human_input(self, prompt: str) -> str:
        """The async form of `get_human_input`."""
        return await _bridge.a_run(self._ask(prompt))

    async def _ask(self, prompt: str) -> str:
        answer: str = await _bridge.through(self._user_agent or self._caller).a_get_human_input(prompt)
        return answer


class _GroupTool(ToolRunner):
    """A replayed call does not run, so its route and its changes to the context are recorded with its result."""

    def __init__(self, source: Callable[..., Any], manager: Any) -> None:
        inner = source.func if isinstance(source, Tool) else source
        super().__init__(inner.function if isinstance(inner, ToolRunner) else inner)
        self.source = self.__wrapped__ = source  # marks are found through `__wrapped__`
        self._manager = manager
        self._before: dict[str, str | None] | None = None  # the context, while a call that may be recorded runs

    async def run(self, arguments: Json, agent: Any = None) -> str:
        self._before = _as_json_texts(self._manager.context_variables) if effects.place() else None
        return bounded(await agent.take_result(await self.value(arguments, agent)))

    def changes(self) -> Json | None:
        if self._before is None:
            return None
        after = _as_json_texts(self._manager.context_variables)
        return {
            "route": self._manager.notes.get("route"),
            "set": {key: json.loads(text) for key, text in after.items() if text and text != self._before.get(key)},
            "removed": [key for key in self._before if key not in after],
        }

    def restore(self, changes: Json) -> None:
        has_just_run, self._before = self._before is not None, None
        if has_just_run:
            return
        self._manager.context_variables.update(copy.deepcopy(changes["set"]))
        for key in changes["removed"]:
            self._manager.context_variables.remove(key)
        if changes["route"]:
            self._manager.notes["route"] = changes["route"]


def _as_json_texts(context: Any) -> dict[str, str | None]:
    """None stands for a value that is not JSON, such as a lock, which no record can bring back."""
    texts: dict[str, str | None] = dict.fromkeys(context.keys())
    for key, value in context.items():
        with suppress(TypeError, ValueError):
            texts[key] = json.dumps(value)
    return texts


def _handing_over(target: TransitionTarget) -> Callable[..., Any]:
    return idempotent(_bridge.nonblocking(lambda **_: target))  # models give arguments to tools that take none


def _function_for(name: str, caller: Any, members: list[Any]) -> Callable[..., Any] | None:
    """What was registered for execution, unless several members mean different functions by the name."""
    agents = [agent for agent in (caller, *members) if isinstance(agent, ConversableAgent)]
    executable = [agent.function_map[name] for agent in agents if name in agent.function_map]
    offered = [tools[name] for agent in agents if name in (tools := agent.offered_functions())]
    is_ambiguous = any(tool.func is not offered[0].func for tool in offered)
    if is_ambiguous and name not in caller.function_map:
        return offered[0]
    if executable:
        return executable[0]
    return offered[0] if offered else None


def _never(message: Json) -> bool:
    return False
