"""The events that a program reads from `run()`, in AG2's shapes."""

import json
import re
import uuid
from typing import Any, ClassVar

from tertulia import events
from tertulia.io import IOStream, printable
from tertulia.messages import Fields, Json, plain
from tertulia.tools import arguments_or_text

__all__ = [
    "BaseEvent",
    "ErrorEvent",
    "ExecuteFunctionEvent",
    "ExecutedFunctionEvent",
    "FunctionCallEvent",
    "FunctionResponseEvent",
    "GroupChatRunChatEvent",
    "InputRequestEvent",
    "RunCompletionEvent",
    "StreamEvent",
    "TerminationEvent",
    "TextEvent",
    "ToolCallEvent",
    "ToolResponseEvent",
    "UsingAutoReplyEvent",
]


class BaseEvent:
    """One thing that happened in a run.

    Args:
        **fields: They become the attributes of `content`.
    """

    type: ClassVar[str]
    """The class's name in snake case, without `Event`."""

    def __init_subclass__(cls) -> None:
        cls.type = re.sub(r"(?<!^)(?=[A-Z])", "_", cls.__name__.removesuffix("Event")).lower()

    def __init__(self, **fields: Any) -> None:
        self.content: Any = Fields.around({"uuid": uuid.uuid4(), **fields})

    def __repr__(self) -> str:
        return f"{self.__class__.__name__}({self.content!r})"

    def model_dump(self, **_: Any) -> Json:
        """The type and the fields, as plain dicts."""
        fields = {name: value for name, value in self.content.items() if name != "respond"}
        return {"type": self.type, "content": plain(fields)}

    def model_dump_json(self, **_: Any) -> str:
        """The same, as JSON text."""
        return json.dumps(self.model_dump(), default=lambda value: getattr(value, "data", str(value)))

    def print(self, f: Any = None) -> None:
        """Show the event's text, if it has any, with the function `f` or else on the console."""
        text = self.content.get("content")
        if isinstance(text, str) and (sender := self.content.get("sender")):
            (f or IOStream.get_default().print)(printable(f"{sender} (to {self.content.recipient}):\n\n{text}\n"))


class TextEvent(BaseEvent):
    """A message: `content`, `sender` and `recipient`."""


class ToolCallEvent(BaseEvent):
    """A message with `tool_calls`."""


class FunctionCallEvent(BaseEvent):
    """A message with an old-style `function_call`."""


class ToolResponseEvent(BaseEvent):
    """A message with `tool_responses`."""


class FunctionResponseEvent(BaseEvent):
    """The result of an old-style call."""


class ExecuteFunctionEvent(BaseEvent):
    """A call begins: `func_name`, `call_id` and `arguments`."""


class ExecutedFunctionEvent(BaseEvent):
    """A call has ended: the same, with `content` and `is_exec_success`."""


class GroupChatRunChatEvent(BaseEvent):
    """A group has chosen its next `speaker`."""


class UsingAutoReplyEvent(BaseEvent):
    """The `recipient` answers by itself, where a person could have."""


class StreamEvent(BaseEvent):
    """A piece of a streamed reply, as `content`."""


class InputRequestEvent(BaseEvent):
    """The run waits until the `prompt` is answered with `content.respond(text)`."""


class TerminationEvent(BaseEvent):
    """The chat is over. `termination_reason` is its stop reason."""


class RunCompletionEvent(BaseEvent):
    """The last event: `summary`, `history`, `cost`, `last_speaker` and `context_variables`."""


class ErrorEvent(BaseEvent):
    """The run failed with `error`. Reading on raises it."""


def translated(event: events.Event) -> BaseEvent | None:
    """One of our own events in AG2's shape, if it has one."""
    match event:
        case events.MessageSent(sender, recipient, message):
            return _class_for(message)(**{**plain(message), "sender": sender, "recipient": recipient})
        case events.AutoReplying(agent):
            return UsingAutoReplyEvent(recipient=agent)
        case events.ToolStarted():
            return ExecuteFunctionEvent(**_call_fields(event))
        case events.ToolFinished():
            return ExecutedFunctionEvent(**_call_fields(event), content=event.result, is_exec_success=event.succeeded)
        case events.SpeakerChosen(speaker=speaker):
            return GroupChatRunChatEvent(speaker=speaker)
        case events.Token(text=text, choice=0):
            return StreamEvent(content=text)
    return None


def _class_for(message: Json) -> type[BaseEvent]:
    kinds = {"tool_calls": ToolCallEvent, "function_call": FunctionCallEvent, "tool_responses": ToolResponseEvent}
    otherwise = FunctionResponseEvent if message["role"] == "function" else TextEvent
    return next((kind for key, kind in kinds.items() if message.get(key)), otherwise)


def _call_fields(event: events.ToolStarted | events.ToolFinished) -> Json:
    arguments = arguments_or_text(event.arguments)
    return {
        "func_name": event.name,
        "call_id": getattr(event, "call_id", None),
        "arguments": arguments if isinstance(arguments, dict) else {},
        "recipient": event.agent,
    }
