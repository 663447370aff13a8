"""Our events, in the shapes that AG2 classic programs read from `run()`."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from tertulia import events
from tertulia.agents.result import ChatResult
from tertulia.io import IOStream
from tertulia.messages import Fields, plain
from tertulia.tools import parse_arguments


class RunEvent(NamedTuple):
    type: str
    content: Any


def _event(type: str, **content: Any) -> RunEvent:
    return RunEvent(type, Fields.around(content))


class Translator(IOStream):
    """Also the run's stream: a question becomes an event, and the console stays quiet."""

    def __init__(self, put: Callable[[RunEvent], object]) -> None:
        self._put = put

    def print(self, *objects: Any, sep: str = " ", end: str = "\n", flush: bool = False) -> None:
        pass

    async def input(self, prompt: str = "", *, password: bool = False) -> str:  # type: ignore[override]
        answer: asyncio.Future[str] = asyncio.get_running_loop().create_future()

        def respond(text: str) -> asyncio.Future[str]:  # async programs await it
            answer.get_loop().call_soon_threadsafe(answer.set_result, text)
            return answer

        self._put(_event("input_request", prompt=prompt, password=password, respond=respond))
        return await answer

    def hear(self, event: events.Event) -> None:
        match event:
            case events.MessageSent(sender, recipient, message):
                kinds = {"tool_calls": "tool_call", "function_call": "function_call", "tool_responses": "tool_response"}
                kind = "function_response" if message["role"] == "function" else "text"
                kind = next((name for key, name in kinds.items() if message.get(key)), kind)
                self._put(_event(kind, **plain(message), sender=sender, recipient=recipient))
            case events.AutoReplying(agent):
                self._put(_event("using_auto_reply", recipient=agent))
            case events.ToolStarted(agent, name, arguments):
                self._put(_event("execute_function", func_name=name, arguments=arguments, recipient=agent))
            case events.ToolFinished(agent, name, text, result, succeeded):
                fields = {"func_name": name, "arguments": {}, "recipient": agent, "is_exec_success": succeeded}
                with suppress(ValueError):
                    fields["arguments"] = parse_arguments(text)
                self._put(_event("executed_function", content=result, **fields))
            case events.SpeakerChosen(speaker=speaker):
                self._put(_event("group_chat_run_chat", speaker=speaker))
            case events.Token(text=text, choice=0):
                self._put(_event("stream", content=text))

    def ending(self, result: ChatResult, last_speaker: str | None) -> list[RunEvent]:
        outcome = {"summary": result.summary, "history": result.chat_history, "cost": result.cost}
        return [
            _event("termination", termination_reason=result.stop_reason),
            _event("run_completion", **outcome, last_speaker=last_speaker, context_variables=None),
        ]
