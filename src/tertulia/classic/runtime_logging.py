"""A log of every agent, message, model call and tool call in the process, between `start()` and `stop()`."""

import sqlite3
import threading
import uuid
from dataclasses import fields
from typing import Any

from tertulia import events
from tertulia.classic.loggers import BaseLogger, FileLogger, Named, SqliteLogger, read_file, timestamp
from tertulia.errors import ConfigError
from tertulia.messages import Json
from tertulia.observe.shield import Shield
from tertulia.secrets import marked, redacted
from tertulia.tools import arguments_or_text

__all__ = [
    "BaseLogger", "FileLogger", "SqliteLogger", "get_connection", "log_event", "logging_enabled", "read_file",
    "start", "stop",
]  # fmt: skip

_LOGGERS = {"sqlite": SqliteLogger, "file": FileLogger}
_NAMES = {
    events.ChatStarted: "chat_started", events.ChatEnded: "chat_ended", events.SpeakerChosen: "speaker_chosen",
    events.CodeFinished: "code_executed", events.ContextTrimmed: "context_trimmed",
}  # fmt: skip
_lock = threading.RLock()


class _Recording:
    def __init__(self, logger: BaseLogger) -> None:
        self.logger, self.shield = logger, Shield(type(logger).__name__)
        self._wrappers: dict[int, int] = {}  # by the id of each of their entries

    def log(self, method: str, /, *arguments: Any, **details: Any) -> None:
        with self.shield():
            *clean, details = redacted([*arguments, details])
            clean = [Named(new) if isinstance(old, Named) else new for old, new in zip(arguments, clean, strict=True)]
            with _lock:
                if _active is self:
                    getattr(self.logger, method)(*clean, **details)

    def hear(self, event: events.Event) -> None:
        match event:
            case events.ModelCalled():
                self._log_call(event, event.response, event.usage.cached, event.usage.cost)
            case events.ModelFailed():
                self._log_call(event, f"{type(event.error).__name__}: {event.error}", False, 0)
            case events.MessageSent():
                details = {"message": event.message, "sender": event.sender, "valid": True}
                self.log("log_event", Named(event.recipient), "received_message", **details)
            case events.ReplyMade():
                details = {"reply_func_name": event.function, "final": True, "reply": event.reply}
                self.log("log_event", Named(event.agent), "reply_func_executed", **details)
            case events.ToolFinished():
                arguments = arguments_or_text(event.arguments)
                self.log("log_function_use", Named(event.agent), Named(event.name), arguments, event.result)
            case events.AgentCreated():
                settings = {"name": event.agent, "class": event.kind.__name__, **event.settings}
                self.log("log_new_agent", Named(event.agent), settings)
            case events.ModelConfigured():
                self._log_wrapper(event.wrapper_id, {key: marked(entry) for key, entry in event.entries.items()})
            case _ if name := _NAMES.get(type(event)):
                details = {field.name: getattr(event, field.name) for field in fields(event) if not field.kw_only}
                self.log("log_event", Named(str(next(iter(details.values())))), name, **details)

    def _log_call(
        self, call: events.ModelCalled | events.ModelFailed, response: Json | str, cached: bool, cost: float | None
    ) -> None:
        ids = (str(uuid.uuid4()), call.entry_id, self._wrappers.get(call.entry_id))
        outcome = (response, int(cached), cost, timestamp(call.seconds))
        self.log("log_chat_completion", *ids, Named(call.agent), marked(call.request), *outcome)

    def _log_wrapper(self, wrapper: int, entries: dict[int, Json]) -> None:
        self.log("log_new_wrapper", wrapper, {"config_list": [*entries.values()]})
        for entry, settings in entries.items():
            self._wrappers[entry] = wrapper  # ids are addresses, which come round again, so this stays small
            self.log("log_new_client", entry, wrapper, settings)


_active: _Recording | None = None


def _hear(event: events.Event) -> None:
    if (recording := _active) and not isinstance(event, events.Token):
        with recording.shield():
            recording.hear(event)


def start(logger: BaseLogger | None = None, logger_type: str = "sqlite", config: Json | None = None) -> str:
    """Begin a recording, in place of any that is running, and give its id.

    Args:
        logger: A logger of your own, instead of one of ours.
        logger_type: "sqlite" or "file".
        config: "sqlite" writes to its `dbname` (logs.db), and "file" to its `filename` (runtime.log) in autogen_logs.
    """
    global _active
    if logger is None:
        if str(logger_type).lower() not in _LOGGERS:
            raise ConfigError(f'logger_type must be "sqlite" or "file", not {logger_type!r}.')
        logger = _LOGGERS[logger_type.lower()](config or {})
    with _lock:
        stop()
        session_id = logger.start()
        _active = _Recording(logger)
        events.everywhere.append(_hear)
    return session_id


def stop() -> None:
    """End the recording, if one is running."""
    global _active
    with _lock:
        recording, _active = _active, None
        if recording:
            events.everywhere.remove(_hear)
            with recording.shield():
                recording.logger.stop()


def logging_enabled() -> bool:
    """Whether a recording is running."""
    return _active is not None


def get_connection() -> sqlite3.Connection | None:
    """The database of the running recording, if it has one."""
    return _active.logger.get_connection() if _active else None


def log_event(source: Any, name: str, **kwargs: Any) -> None:
    """Add an event of your own. `source` is an agent or a name."""
    if recording := _active:
        recording.log("log_event", Named(str(getattr(source, "name", source))), name, **kwargs)
