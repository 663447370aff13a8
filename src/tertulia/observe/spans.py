"""OpenTelemetry spans: a chat holds replies, and a reply holds model calls, tool calls, code runs and inner chats."""

import json
import os
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

from tertulia import events
from tertulia.errors import require
from tertulia.messages import Json
from tertulia.observe import conventions
from tertulia.observe.shield import Shield
from tertulia.secrets import redacted

_FRAME = "tertulia.frame"


@dataclass(eq=False)
class _Frame:
    """An open span. It rides in OpenTelemetry's context, which tasks and worker threads inherit."""

    span: Any
    opened_by: type
    outer: Any  # the context to go back to
    parent: "_Frame | None"
    conversation: str
    children: set["_Frame"] = field(default_factory=set)


class Tracing:
    """Turns events into spans until `stop()`, or the end of a `with` block."""

    def __init__(self, tracer_provider: Any, include_text: bool) -> None:
        self._trace, self._context = require("opentelemetry.trace", "otel"), require("opentelemetry.context", "otel")
        self._tracer = self._trace.get_tracer("tertulia", tracer_provider=tracer_provider)
        self._include_text, self._shield = include_text, Shield("Tracing")

    def stop(self) -> None:
        """Make no more spans."""
        with suppress(ValueError):
            events.everywhere.remove(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __call__(self, event: events.Event) -> None:
        if not isinstance(event, events.Token):
            with self._shield():
                self._hear(event)

    def _hear(self, event: events.Event) -> None:
        match event:
            case events.ChatStarted():
                self._open(event, "invoke_workflow", event.recipient, {"gen_ai.agent.name": event.recipient})
            case events.ChatEnded():
                self._close(events.ChatStarted, {"tertulia.stop_reason": event.stop_reason}, event.error)
            case events.ReplyStarted():
                self._open(event, "invoke_agent", event.agent, {"gen_ai.agent.name": event.agent})
            case events.ReplyEnded():
                self._close(events.ReplyStarted, {}, event.error)
            case events.ToolCalled():
                attributes = _of_tool(event.agent, event.name) | {"gen_ai.tool.call.id": event.call_id}
                self._open(event, "execute_tool", event.name, attributes)
            case events.ToolFinished():
                text = self._text_of_tool(event.arguments, event.result)
                self._close(events.ToolCalled, text, None if event.succeeded else "tool_error")
            case events.CodeFinished():
                attributes = _of_tool(event.agent, "run_code") | {"process.exit.code": event.exit_code}
                span = self._start("execute_tool", "run_code", attributes, event.seconds)
                self._end(span, self._text_of_tool(None, event.output), "nonzero_exit" if event.exit_code else None)
            case events.ModelCalled() | events.ModelFailed():
                self._model_call(event)
            case events.SpeakerChosen():
                self._note("tertulia.speaker_chosen", speaker=event.speaker, reason=event.reason)
            case events.ContextTrimmed():
                self._note("tertulia.context_trimmed", model=event.model, dropped=event.dropped)

    def _model_call(self, call: events.ModelCalled | events.ModelFailed) -> None:
        operation = "chat" if "messages" in call.request else "text_completion"
        model = call.request.get("model") or ""
        span = self._start(operation, model, conventions.of_request(call), call.seconds, "CLIENT")
        ending: Json = {}
        if self._include_text and span.is_recording():
            ending["gen_ai.input.messages"] = _as_json(conventions.input_messages(call.request))
            if isinstance(call, events.ModelCalled):
                ending["gen_ai.output.messages"] = _as_json(conventions.output_messages(call.response))
        if isinstance(call, events.ModelFailed):
            self._end(span, ending, call.error)
        else:
            self._end(span, ending | conventions.of_response(call), None)

    def _text_of_tool(self, arguments: str | None, result: str) -> Json:
        text = {"gen_ai.tool.call.arguments": arguments, "gen_ai.tool.call.result": result}
        return redacted(text) if self._include_text else {}

    def _note(self, name: str, **attributes: Any) -> None:
        if frame := self._context.get_value(_FRAME):
            frame.span.add_event(name, attributes)

    def _start(self, operation: str, subject: str, attributes: Json, seconds: float = 0, kind: str = "INTERNAL") -> Any:
        frame = self._context.get_value(_FRAME)
        shared = {"gen_ai.operation.name": operation, "gen_ai.conversation.id": frame and frame.conversation}
        return self._tracer.start_span(
            f"{operation} {subject}".strip(),
            kind=self._trace.SpanKind[kind],
            attributes=_present(shared | attributes),
            start_time=time.time_ns() - int(seconds * 1e9),
        )

    def _end(self, span: Any, attributes: Json, error: BaseException | str | None) -> None:
        span.set_attributes(_present(attributes))
        if error is not None:
            span.set_attribute("error.type", error if isinstance(error, str) else type(error).__qualname__)
            # An error may quote a message.
            span.set_status(self._trace.StatusCode.ERROR, redacted(str(error)) if self._include_text else None)
        span.end()

    def _open(self, event: events.Event, operation: str, subject: str, attributes: Json) -> None:
        parent: _Frame | None = self._context.get_value(_FRAME)
        conversation = parent.conversation if parent else str(uuid.uuid4())
        span = self._start(operation, subject, attributes | {"gen_ai.conversation.id": conversation})
        frame = _Frame(span, type(event), self._context.get_current(), parent, conversation)
        if parent:
            parent.children.add(frame)
        self._context.attach(self._context.set_value(_FRAME, frame, self._trace.set_span_in_context(span)))

    def _close(self, opened_by: type, attributes: Json, error: BaseException | str | None) -> None:
        frame: _Frame | None = self._context.get_value(_FRAME)
        while frame and frame.opened_by is not opened_by:  # a tool that was cut short never reports its end
            frame = frame.parent
        if frame:
            self._context.attach(frame.outer)
            self._finish(frame, attributes, error)

    def _finish(self, frame: _Frame, attributes: Json, error: BaseException | str | None) -> None:
        if error is not None:
            for child in list(frame.children):
                self._finish(child, {}, error)
        if frame.parent:
            frame.parent.children.discard(frame)
        if frame.span.is_recording():
            self._end(frame.span, attributes, error)


def instrument(tracer_provider: Any = None, *, include_text: bool | None = None) -> Tracing:
    """Trace every chat in this process, to the global tracer provider unless one is given.

    Messages, tools' arguments and results, and the text of errors are left out unless `include_text` is true or,
    where it is not given, OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT asks for them.
    """
    if include_text is None:
        wish = os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "")
        include_text = wish.strip().lower() in ("true", "span_only", "span_and_event")
    tracing = Tracing(tracer_provider, include_text)
    for earlier in [subscriber for subscriber in events.everywhere if isinstance(subscriber, Tracing)]:
        earlier.stop()
    events.everywhere.append(tracing)
    return tracing


def _of_tool(agent: str, name: str) -> Json:
    return {"gen_ai.agent.name": agent, "gen_ai.tool.name": name, "gen_ai.tool.type": "function"}


def _present(attributes: Json) -> Json:
    return {name: value for name, value in attributes.items() if value is not None}


def _as_json(messages: list[Json]) -> str:
    return json.dumps(redacted(messages), ensure_ascii=False)
