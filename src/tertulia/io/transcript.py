"""The classic console transcript, as a subscriber to events."""

import logging

from tertulia import events
from tertulia.io.streams import IOStream, printable
from tertulia.messages import Json, text_of

logger = logging.getLogger("tertulia")
_mid_line: set[int] = set()  # the ids of streams on which a reply is arriving
# Most events are of these kinds, so they are turned away first.
_NEVER_SHOWN = frozenset({
    events.MessageSent, events.ReplyStarted, events.ReplyMade, events.ReplyEnded, events.ToolCalled,
    events.ToolFinished, events.AgentCreated, events.ModelConfigured, events.ChatStarted,
})  # fmt: skip


def show(event: events.Event) -> None:
    if type(event) in _NEVER_SHOWN:
        return
    if isinstance(event, events.MessageShown):  # the agent has already weighed `silent`
        _write(_message(event.sender, event.recipient, event.message))
    elif isinstance(event, events.Notice):
        _write("", end="")  # ends a streamed line
        logger.warning("%s", printable(event.text))
    elif events.is_muted():
        return
    elif isinstance(event, events.Token):
        if event.choice == 0 and not events.wants_tokens():  # else they are for whoever asked for them
            _write(event.text, end="", ends_line=False)
    elif isinstance(event, events.DraftWithdrawn):
        if id(IOStream.get_default()) in _mid_line:
            _write(">>>>>>>> THE REPLY ABOVE BROKE OFF, AND IS WITHDRAWN.")
    elif isinstance(event, events.ModelCalled) and not event.agent:  # no message will follow to end the line
        _write("", end="", ends_line=True)
    elif line := _status(event):
        _write(line)


def _write(text: str, end: str = "\n", ends_line: bool = True) -> None:
    stream = IOStream.get_default()
    if not ends_line:
        _mid_line.add(id(stream))
    elif id(stream) in _mid_line:
        _mid_line.discard(id(stream))
        text = f"\n{text}"
    if text:
        stream.print(printable(text), end=end, flush=True)


def _status(event: events.Event) -> str | None:
    match event:
        case events.SpeakerChosen():
            return f"\nNext speaker: {event.speaker}\n"
        case events.ToolStarted():
            return f"\n>>>>>>>> EXECUTING {'ASYNC ' * event.is_async}FUNCTION {event.name}..."
        case events.AutoReplying():
            return "\n>>>>>>>> USING AUTO REPLY..."
        case events.InputSkipped():
            return "\n>>>>>>>> NO HUMAN INPUT RECEIVED."
        case events.CodeStarted(languages=[language]):
            number = "" if event.index is None else f"{event.index} "
            return f"\n>>>>>>>> EXECUTING CODE BLOCK {number}(inferred language is {language})..."
        case events.CodeStarted(languages=languages):
            listed = ", ".join(languages)
            return f"\n>>>>>>>> EXECUTING {len(languages)} CODE BLOCKS (inferred languages are [{listed}])..."
        case events.ContextTrimmed():
            return f"\n>>>>>>>> LEFT OUT THE {event.dropped} OLDEST MESSAGES TO FIT {event.model}."
        case events.ChatEnded(stop_reason="stalled" | "budget" | "refused" as reason):
            return f"\n>>>>>>>> CHAT STOPPED: {reason.upper()}."
        case events.ChatQueued():
            return f"\n{'*' * 80}\nStarting a new chat....\n\n{'*' * 80}"
    return None


def _message(sender: str, recipient: str, message: Json) -> str:
    results = [_message(sender, recipient, result) for result in message.get("tool_responses") or ()]
    role, text = message.get("role"), text_of(message)
    if results and role == "tool":
        return "\n".join(results)
    lines = [*results, f"{sender} (to {recipient}):\n"]
    if role in ("function", "tool"):
        source = message.get("name" if role == "function" else "tool_call_id")
        lines.append(_boxed(f"Response from calling {role} ({source})", text))
    elif message.get("content") is not None:
        lines.append(text)
    if call := message.get("function_call"):
        lines.append(_suggested("function call", call))
    lines += [
        _suggested(f"tool call ({c.get('id')})", c.get("function") or {}) for c in message.get("tool_calls") or ()
    ]
    return "\n".join([*lines, "", "-" * 80])


def _suggested(kind: str, call: Json) -> str:
    return _boxed(f"Suggested {kind}: {call.get('name')}", f"Arguments: \n{call.get('arguments')}")


def _boxed(title: str, body: str) -> str:
    heading = f"***** {title} *****"
    return f"{heading}\n{body}\n{'*' * len(heading)}"
