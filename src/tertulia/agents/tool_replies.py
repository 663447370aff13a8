"""The reply that runs a model's calls."""

import time
from functools import partial
from typing import Any

from tertulia import _bridge, effects, events, tenancy
from tertulia.agents.base import messages_to_answer
from tertulia.agents.chat import current_chat
from tertulia.agents.human_input import HumanInputMixin, ask_person
from tertulia.agents.protocol import Agent
from tertulia.agents.scope import MaybeReply, reply_context
from tertulia.agents.tool_registry import ToolRegistryMixin
from tertulia.errors import ToolError
from tertulia.messages import Json, text_of
from tertulia.tools import is_marked, parse_arguments

_EXITED = "Error: The person did not allow this call and ended the chat, so it was not run."


class ToolCallMixin(HumanInputMixin, ToolRegistryMixin):
    def generate_function_call_reply(
        self, messages: list[Json] | None = None, sender: Agent | None = None, config: Any = None
    ) -> MaybeReply:
        """The reply function that runs the old-style `function_call` of the last message."""
        return _bridge.run(self.__reply_to_function_call(messages_to_answer(self, messages, sender)))

    async def a_generate_function_call_reply(
        self, messages: list[Json] | None = None, sender: Agent | None = None, config: Any = None
    ) -> MaybeReply:
        """The async form of `generate_function_call_reply`."""
        return await _bridge.a_run(self.__reply_to_function_call(messages_to_answer(self, messages, sender)))

    async def __reply_to_function_call(self, messages: list[Json]) -> MaybeReply:
        call = messages[-1].get("function_call") if messages else None
        if not call:
            return False, None
        (result,) = await run_calls(self, [{"function": call}])
        return True, {"name": call.get("name"), "role": "function", "content": result}

    def generate_tool_calls_reply(
        self, messages: list[Json] | None = None, sender: Agent | None = None, config: Any = None
    ) -> MaybeReply:
        """The reply function that runs the `tool_calls` of the last message, in order."""
        return _bridge.run(self.__reply_to_tool_calls(messages_to_answer(self, messages, sender)))

    async def a_generate_tool_calls_reply(
        self, messages: list[Json] | None = None, sender: Agent | None = None, config: Any = None
    ) -> MaybeReply:
        """The async form of `generate_tool_calls_reply`, which runs the calls all at once."""
        return await _bridge.a_run(self.__reply_to_tool_calls(messages_to_answer(self, messages, sender)))

    async def __reply_to_tool_calls(self, messages: list[Json]) -> MaybeReply:
        calls = messages[-1].get("tool_calls") if messages else None
        if not calls:
            return False, None
        results = await run_calls(self, calls)
        responses = [
            {"tool_call_id": call.get("id"), "role": "tool", "content": result}
            for call, result in zip(calls, results, strict=True)
        ]
        return True, {"role": "tool", "tool_responses": responses, "content": "\n\n".join(results)}

    def execute_function(self, func_call: Json, verbose: bool = False) -> tuple[bool, Json]:
        """Run one call. A failure becomes the text of its result.

        Args:
            func_call: The function's `name`, and its `arguments` as JSON text.
            verbose: Accepted for classic programs. It has no effect.

        Returns:
            Whether it succeeded, and the result as a message.
        """
        return _bridge.run(self.__execute(func_call))

    async def a_execute_function(self, func_call: Json, verbose: bool = False) -> tuple[bool, Json]:
        """The async form of `execute_function`."""
        return await _bridge.a_run(self.__execute(func_call))

    async def __execute(self, func_call: Json) -> tuple[bool, Json]:
        name = func_call.get("name", "")
        try:
            if name not in self._function_map:
                raise ToolError(f"Function {name} not found.")
            tool, arguments = self._tool_named(name), parse_arguments(func_call.get("arguments"))
            events.emit(events.ToolStarted(self.name, name, arguments, tool.is_async))
            succeeded, content = True, await tool.run(arguments)
        except Exception as error:
            # A service's own faults are for its operator, and a model would pass their details on to the user.
            if tenancy.is_served() and not isinstance(error, ToolError):
                error.add_note(f"The tool {name} raised it. To tell the model instead, raise tertulia.ToolError.")
                raise
            succeeded, content = False, f"Error: {str(error) or type(error).__name__}"
        return succeeded, {"name": name, "role": "function", "content": content}

    def _str_for_tool_response(self, tool_response: Json) -> str:
        """Classic subclasses call it under this name."""
        return text_of(tool_response)


async def run_calls(agent: ToolCallMixin, calls: list[Json]) -> list[str]:
    """The result of each `{id, function}`. A person is asked one thing at a time, before anything runs."""
    refusals: list[str | None] = []
    for call in calls:
        refusals.append(await _refusal(agent, call.get("function") or {}))
        if refusals[-1] == _EXITED:
            refusals = [_EXITED] * len(calls)
            break
    works = [partial(_result_of, agent, call) for call, refusal in zip(calls, refusals, strict=True) if not refusal]
    results = iter(await effects.together(works))
    reply_context(agent).origin.source = "tool"
    return [refusal or next(results) for refusal in refusals]


async def _refusal(agent: ToolCallMixin, call: Json) -> str | None:
    if not is_marked(agent.function_map.get(call.get("name", "")), "needs_approval"):
        return None
    about = f"{call['name']}({call.get('arguments') or ''})"
    prompt = f"Run {about}? Type yes to allow it, or say what to do instead: "
    answer = (await ask_person(agent, prompt, about, approval=True)).strip()
    if answer.lower().rstrip(".!") in ("y", "yes"):
        return None
    if answer.lower() == "exit" and (chat := current_chat()):
        chat.stop("exit")
        return _EXITED
    reason = f" They said: {answer}" if answer.lower() not in ("", "n", "no", "exit") else ""
    return f"Error: The person did not allow this call, so it was not run.{reason}"


async def _result_of(agent: ToolCallMixin, tool_call: Json) -> str:
    call = tool_call.get("function") or {}
    name, arguments, started = call.get("name", ""), call.get("arguments", ""), time.perf_counter()
    is_idempotent = is_marked(agent.function_map.get(name), "idempotent")

    async def run() -> Json:
        succeeded, message = await _bridge.through(agent).a_execute_function(call)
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
