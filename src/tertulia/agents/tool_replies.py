"""The reply that runs a model's calls."""

import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from tertulia import _bridge, effects, events, tenancy
from tertulia.agents import replies
from tertulia.agents.chat import current_chat
from tertulia.agents.protocol import Agent
from tertulia.agents.state import AgentState
from tertulia.agents.termination import ask_person
from tertulia.errors import ToolError
from tertulia.messages import Json, text_of
from tertulia.tools import Tool, is_marked, parse_arguments

_EXITED = "Error: The person did not allow this call and ended the chat, so it was not run."


async def generate_function_call_reply(
    self: AgentState, messages: list[Json] | None = None, sender: Agent | None = None, config: Any = None
) -> replies.Verdict:
    """Run the old-style `function_call` of the last message."""
    messages = replies.history(self, messages, sender)
    if not messages or not messages[-1].get("function_call"):
        return False, None
    call = messages[-1]["function_call"]
    (result,) = await run_calls(self, [{"function": call}])
    return True, {"name": call.get("name"), "role": "function", "content": result}


async def generate_tool_calls_reply(
    self: AgentState, messages: list[Json] | None = None, sender: Agent | None = None, config: Any = None
) -> replies.Verdict:
    """Run the `tool_calls` of the last message: in order in a sync chat, all at once in an async one."""
    messages = replies.history(self, messages, sender)
    calls = messages[-1].get("tool_calls") if messages else None
    if not calls:
        return False, None
    results = await run_calls(self, calls)
    responses = [
        {"tool_call_id": call.get("id"), "role": "tool", "content": result}
        for call, result in zip(calls, results, strict=True)
    ]
    return True, {"role": "tool", "tool_responses": responses, "content": "\n\n".join(results)}


async def run_calls(agent: AgentState, calls: list[Json]) -> list[str]:
    """The result of each `{id, function}`. A person is asked one thing at a time, before anything runs."""
    refusals: list[str | None] = []
    for call in calls:
        refusals.append(await _refusal(agent, call.get("function") or {}))
        if refusals[-1] == _EXITED:
            refusals = [_EXITED] * len(calls)
            break
    works = [partial(_result_of, agent, call) for call, refusal in zip(calls, refusals, strict=True) if not refusal]
    results = iter(await effects.together(works))
    replies.turn_of(agent).source = "tool"
    return [refusal or next(results) for refusal in refusals]


async def _refusal(agent: AgentState, call: Json) -> str | None:
    if not is_marked(agent._function_map.get(call.get("name", "")), "needs_approval"):
        return None
    about = f"{call['name']}({call.get('arguments') or ''})"
    prompt = f"Run {about}? Type yes to allow it, or say what to do instead: "
    answer = (await ask_person(agent, prompt, about, approval=True)).strip()
    if answer.lower().rstrip(".!") in ("y", "yes"):
        return None
    if answer.lower() == "exit" and (chat := current_chat.get()):
        chat.stop("exit")
        return _EXITED
    reason = f" They said: {answer}" if answer.lower() not in ("", "n", "no", "exit") else ""
    return f"Error: The person did not allow this call, so it was not run.{reason}"


async def _result_of(agent: AgentState, tool_call: Json) -> str:
    call = tool_call.get("function") or {}
    name, arguments, started = call.get("name", ""), call.get("arguments", ""), time.perf_counter()
    is_idempotent = is_marked(agent._function_map.get(name), "idempotent")

    async def run() -> Json:
        succeeded, message = await _bridge.route(agent, "execute_function", call)
        return {"succeeded": bool(succeeded), "content": text_of(message)}

    events.emit(events.ToolCalled(agent.name, name, tool_call.get("id")))
    try:
        effect = effects.Effect("tool", agent.name, {"name": name, "arguments": arguments}, is_idempotent)
        result = await effects.perform(effect, run)
    except effects.Interrupted as error:
        result = {"succeeded": False, "content": f"Error: {error}"}
    content: str = result["content"]
    events.emit(
        events.ToolFinished(agent.name, name, arguments, content, result["succeeded"], time.perf_counter() - started)
    )
    return content


async def execute_function(self: AgentState, func_call: Json, verbose: bool = False) -> tuple[bool, Json]:
    """Run one `{name, arguments}`. Gives whether it succeeded, and the result message; a failure becomes its text."""
    name = func_call.get("name", "")
    try:
        if name not in self._function_map:
            raise ToolError(f"Function {name} not found.")
        tool, arguments = _tool(self, name), parse_arguments(func_call.get("arguments"))
        events.emit(events.ToolStarted(self.name, name, arguments, tool.is_async))
        succeeded, content = True, await tool.run(arguments)
    except Exception as error:
        # A service's own faults are for its operator, and a model would pass their details on to the user.
        if tenancy.is_served() and not isinstance(error, ToolError):
            error.add_note(f"It was raised by the tool {name}. To tell the model instead, raise tertulia.ToolError.")
            raise
        succeeded, content = False, f"Error: {str(error) or type(error).__name__}"
    return succeeded, {"name": name, "role": "function", "content": content}


def _tool(agent: AgentState, name: str) -> Tool:
    """`function_map` keeps plain functions as they were given, so their converters are kept beside it."""
    function = agent._function_map[name]
    if isinstance(function, Tool):
        return function
    if name not in agent._plain_tools or agent._plain_tools[name]._origin is not function:
        agent._plain_tools[name] = Tool(function, str)
    return agent._plain_tools[name]


def can_execute_function(self: AgentState, name: str | Sequence[str]) -> bool:
    return all(one in self._function_map for one in ([name] if isinstance(name, str) else name))
