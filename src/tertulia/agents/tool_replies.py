"""The reply that runs a model's calls."""

import inspect
import time
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any

from tertulia import _bridge, effects, events, session
from tertulia.agents.base import messages_to_answer
from tertulia.agents.chat import current_chat
from tertulia.agents.human_input import HumanInputMixin, ask_person
from tertulia.agents.protocol import Agent
from tertulia.agents.scope import MaybeReply, reply_context
from tertulia.agents.tool_registry import ToolRegistryMixin
from tertulia.errors import ToolError
from tertulia.messages import Json, Origin, origin_of, text_of
from tertulia.tools import ToolRunner, approval_for, arguments_or_text, is_marked, parse_arguments
from tertulia.tools.signature import is_async

NOT_BEGUN = "Not run: the turn ended before this call began."
UNKNOWN = f"Error: {effects.Interrupted()}"
_EXITED = "Error: The person did not allow this call and ended the chat, so it was not run."
_CUT_OFF = (
    "Not run: your reply was cut off at the token limit, so this call may be incomplete. Make it again, more briefly."
)


@dataclass(slots=True)
class ToolRaised(events.Event):
    """A served tool raised an exception, of which the model is told only the class."""

    agent: str
    name: str
    error: BaseException


class ToolCallMixin(HumanInputMixin, ToolRegistryMixin):
    runs_calls_in_order = False
    """Whether a message's calls run one after another in an async chat too."""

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
        (result,) = await run_calls(self, [{"function": call}], origin_of(messages[-1]))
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
        results = await run_calls(self, calls, origin_of(messages[-1]))
        responses = [
            {"tool_call_id": call.get("id"), "role": "tool", "content": result}
            for call, result in zip(calls, results, strict=True)
        ]
        return True, {"role": "tool", "tool_responses": responses, "content": "\n\n".join(results)}

    def execute_function(self, func_call: Json, verbose: bool = False, call_id: str | None = None) -> tuple[bool, Json]:
        """Run one call. A failure becomes the text of its result.

        Args:
            func_call: The function's `name`, and its `arguments` as JSON text.
            verbose: Accepted for classic programs. It has no effect.
            call_id: The model's id for the call. Accepted for AG2's programs.

        Returns:
            Whether it succeeded, and the result as a message.
        """
        return _bridge.run(self.__execute(func_call))

    async def a_execute_function(
        self, func_call: Json, verbose: bool = False, call_id: str | None = None
    ) -> tuple[bool, Json]:
        """The async form of `execute_function`."""
        return await _bridge.a_run(self.__execute(func_call))

    async def __execute(self, func_call: Json) -> tuple[bool, Json]:
        name = func_call.get("name", "")
        try:
            if name not in self._function_map:
                raise ToolError(f"Function {name} not found.")
            tool, arguments = self._tool_named(name), parse_arguments(func_call.get("arguments"))
            events.emit(events.ToolStarted(self.name, name, arguments, tool.is_async))
            succeeded, content = True, await tool.run(arguments, self)
        except (Exception, SystemExit) as error:
            if session.is_served() and not isinstance(error, ToolError):
                # A service's own faults are for its operator, and a model would pass their details on to the user.
                events.emit(ToolRaised(self.name, name, error))
                succeeded, content = False, f"Error: The tool failed with {type(error).__name__}."
            elif isinstance(error, SystemExit):
                raise
            else:
                succeeded, content = False, f"Error: {str(error) or type(error).__name__}"
        return succeeded, {"name": name, "role": "function", "content": content}

    def _str_for_tool_response(self, tool_response: Json) -> str:
        """Classic subclasses call it under this name."""
        return text_of(tool_response)


async def run_calls(agent: ToolCallMixin, calls: list[Json], origin: Origin | None = None) -> list[str]:
    """The result of each `{id, function}`. A person is asked one thing at a time, before anything runs.

    If the chat is stopped meanwhile, `origin`, that of the message which made the calls, keeps what is known of each.
    """
    origin = origin or Origin()
    reply_context(agent).origin.source = "tool"
    if origin.cut_off:
        return [_CUT_OFF] * len(calls)
    outcomes = origin.outcomes = [NOT_BEGUN] * len(calls)
    allowed: list[effects.Work[None]] = []
    for index, call in enumerate(calls):
        refusal = await _refusal(agent, call.get("function") or {})
        if refusal == _EXITED:
            outcomes[:], allowed = [_EXITED] * len(calls), []
            break
        if refusal:
            outcomes[index] = refusal
        else:
            allowed.append(_ToolCall(agent, call, outcomes, index).perform)
    if agent.runs_calls_in_order:
        for perform in allowed:
            await perform()
    else:
        await effects.together(allowed)
    origin.outcomes = None
    return outcomes


def is_yes(answer: str) -> bool:
    """Whether a reply approves. One that says anything more, such as "yes, but only half", does not."""
    return answer.strip().lower().rstrip(".!") in ("y", "yes")


async def _refusal(agent: ToolCallMixin, call: Json) -> str | None:
    function = agent.function_map.get(call.get("name", ""))
    if not is_marked(function, "needs_approval"):
        return None
    arguments = arguments_or_text(call.get("arguments"))
    if not isinstance(arguments, dict) or not (approval := await approval_for(function, arguments, agent)):
        return None  # a call whose arguments cannot be read fails before the tool runs
    about = f"{call['name']}({call.get('arguments') or ''})"
    prompt = f"Run {about}? Type yes to allow it, or say what to do instead: "
    role = {"by": approval.by} if approval.by else {}
    answer = (await ask_person(agent, prompt, about, approval=True, **role)).strip()
    if is_yes(answer):
        return None
    if answer.lower() == "exit" and (chat := current_chat()):
        chat.stop("exit")
        return _EXITED
    reason = f" They said: {answer}" if answer.lower() not in ("", "n", "no", "exit") else ""
    who = f"The {approval.by}" if approval.by else "The person"
    return f"Error: {who} did not allow this call, so it was not run.{reason}"


class _ToolCall:
    """One call of a message. `outcomes[index]` says at each moment what is known of it."""

    def __init__(self, agent: ToolCallMixin, call: Json, outcomes: list[str], index: int) -> None:
        self._agent, self._outcomes, self._index = agent, outcomes, index
        self._id, self._call = call.get("id"), call.get("function") or {}
        self._name, self._arguments = self._call.get("name", ""), self._call.get("arguments", "")
        self._function = agent.function_map.get(self._name)
        request = {"name": self._name, "arguments": self._arguments}
        self._effect = effects.Effect("tool", agent.name, request, is_marked(self._function, "idempotent"))

    async def perform(self) -> None:
        agent, started = self._agent.name, time.perf_counter()
        events.emit(events.ToolCalled(agent, self._name, self._id))
        try:
            result = await effects.perform(self._effect, self._begin)
        except effects.Interrupted:
            result = {"succeeded": False, "content": UNKNOWN}
        except BaseException:
            if self._effect.late:
                self._effect.late.add_done_callback(self._learn_late)
            raise
        if "changes" in result and isinstance(self._function, ToolRunner):
            self._function.restore(result["changes"])
        self._outcomes[self._index] = result["content"]
        outcome = result["content"], result["succeeded"], time.perf_counter() - started
        events.emit(events.ToolFinished(agent, self._name, self._arguments, *outcome, self._id))

    async def _begin(self) -> Json:
        self._outcomes[self._index] = UNKNOWN
        if self._needs_a_thread():
            result = await effects.on_a_thread(self._effect, self._execute)
        else:
            result = await self._execute()
        self._outcomes[self._index] = result["content"]
        return result

    def _needs_a_thread(self) -> bool:
        if self._function is None or not _bridge.is_async():
            return False
        if override := _bridge.overridden(self._agent, "execute_function"):
            return not inspect.iscoroutinefunction(override)
        function = getattr(self._function, "function", self._function)
        is_awaited = self._function.is_async if isinstance(self._function, ToolRunner) else is_async(function)
        return not (is_awaited or is_marked(function, "nonblocking") or _bridge.core_of(function))

    async def _execute(self) -> Json:
        override = _bridge.overridden(self._agent, "execute_function")
        takes_id = override is not None and "call_id" in inspect.signature(override).parameters
        execute = partial(_bridge.through(self._agent).a_execute_function, self._call)
        succeeded, message = await (execute(call_id=self._id) if takes_id else execute())
        result: Json = {"succeeded": bool(succeeded), "content": text_of(message)}
        if isinstance(self._function, ToolRunner) and (changes := self._function.changes()):
            result["changes"] = changes
        return result

    def _learn_late(self, late: Future[Json]) -> None:
        self._outcomes[self._index] = late.result()["content"]
