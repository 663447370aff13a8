"""Where `runtime_logging` writes: SQLite, JSON lines, or a logger of your own."""

import hashlib
import json
import os
import sqlite3
import uuid
from abc import abstractmethod
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from tertulia import events, secrets
from tertulia.classic import log_tables
from tertulia.errors import ConfigError
from tertulia.messages import Json

_AS_JSON = ("request", "response", "init_args", "json_state", "args", "returns", "message")
_MOST_REMEMBERED = 200_000  # messages that a file log knows it has written


def timestamp(seconds_ago: float = 0) -> str:
    return f"{datetime.now(UTC) - timedelta(seconds=seconds_ago):%Y-%m-%d %H:%M:%S.%f}"


class Named(str):
    """The name of an agent or a function. It has the attributes that loggers read from the thing itself."""

    def __init__(self, name: str) -> None:
        self.name = self.__name__ = str(name)


class BaseLogger:
    """Override what you want to hear. Calls come one at a time, from any thread, with JSON data and no credentials."""

    def start(self) -> str:
        """Gives the id of this recording."""
        return str(uuid.uuid4())

    def log_chat_completion(
        self, invocation_id: str, client_id: int, wrapper_id: int | None, source: Named, request: Json,
        response: Json | str, is_cached: int, cost: float | None, start_time: str,
    ) -> None:  # fmt: skip
        """`response` is text if the call failed. `cost` is None if the price is unknown."""

    def log_new_agent(self, agent: Named, init_args: Json) -> None:
        """An agent was built, with these settings."""

    def log_new_wrapper(self, wrapper: int, init_args: Json) -> None:
        """An `OpenAIWrapper` with this id was built or reconfigured."""

    def log_new_client(self, client: int, wrapper: int, init_args: Json) -> None:
        """That wrapper has an entry with this id and these settings."""

    def log_event(self, source: Named, name: str, /, **kwargs: Any) -> None:
        """Something else happened to the agent `source`, such as a received message."""

    def log_function_use(self, source: Named, function: Named, args: Any, returns: str) -> None:
        """The agent `source` ran a tool."""

    def stop(self) -> None:
        """The recording has ended."""

    def get_connection(self) -> sqlite3.Connection | None:
        """The database that is written to, if there is one."""
        return None


class _RowLogger(BaseLogger):
    """Both stored formats hold the same rows."""

    session_id = ""

    @abstractmethod
    def _write(self, table: str, row: Json) -> None: ...

    @abstractmethod
    def _has_message(self, digest: str) -> bool: ...

    def start(self) -> str:
        """Gives the id of this recording."""
        self.session_id = super().start()
        return self.session_id

    def _add(self, table: str, **row: Any) -> None:
        now = "end_time" if "start_time" in row else "timestamp"
        self._write(
            table, {"session_id": self.session_id, "chat_id": events.current_chat_id(), **row, now: timestamp()}
        )

    def _add_messages(self, messages: list[Json]) -> str | None:
        """Store those that this recording does not have yet, each linked to the one before. Gives the last's digest."""
        digests: list[str | None] = [None]
        for message in messages:
            link = f"{self.session_id} {digests[-1]} {json.dumps(message)}"
            digests.append(hashlib.sha256(link.encode()).hexdigest()[:32])
        known = next((n for n in range(len(messages), 0, -1) if self._has_message(str(digests[n]))), 0)
        for index in range(known, len(messages)):
            link_row = {"digest": digests[index + 1], "previous": digests[index], "message": messages[index]}
            self._write("request_messages", {"session_id": self.session_id, **link_row})
        return digests[-1]

    def log_chat_completion(
        self, invocation_id: str, client_id: int, wrapper_id: int | None, source: Named, request: Json,
        response: Json | str, is_cached: int, cost: float | None, start_time: str,
    ) -> None:  # fmt: skip
        last_message = self._add_messages(request.get("messages", [])[1:])
        if last_message:
            request = {**request, "messages": request["messages"][:1]}
        self._add(
            "chat_completions", invocation_id=invocation_id, client_id=client_id, wrapper_id=wrapper_id,
            source_name=source, request=request, is_cached=is_cached, cost=cost, start_time=start_time,
            response={"response": response} if isinstance(response, str) else response, last_message=last_message,
        )  # fmt: skip

    def log_new_agent(self, agent: Named, init_args: Json) -> None:
        columns = {key: init_args.get(key) for key in ("wrapper_id", "class")}
        self._add("agents", name=agent, init_args=init_args, **columns)

    def log_new_wrapper(self, wrapper: int, init_args: Json) -> None:
        self._add("oai_wrappers", wrapper_id=wrapper, init_args=init_args)

    def log_new_client(self, client: int, wrapper: int, init_args: Json) -> None:
        self._add("oai_clients", client_id=client, wrapper_id=wrapper, init_args=init_args)

    def log_event(self, source: Named, name: str, /, **kwargs: Any) -> None:
        self._add("events", event_name=name, source_name=source, json_state=kwargs)

    def log_function_use(self, source: Named, function: Named, args: Any, returns: str) -> None:
        self._add("function_calls", source_name=source, function_name=function, args=args, returns=returns)


class SqliteLogger(_RowLogger):
    """Writes to the database `config["dbname"]`, by default logs.db."""

    def __init__(self, config: Json) -> None:
        self.dbname = os.fspath(config.get("dbname", "logs.db"))

    def start(self) -> str:
        if self.dbname != ":memory:":
            _make_private(Path(self.dbname), "", "-wal", "-shm")
        self._db = sqlite3.connect(self.dbname, check_same_thread=False, isolation_level=None)
        try:
            log_tables.prepare(self._db)
        except (sqlite3.Error, ValueError) as error:
            self._db.close()
            raise ConfigError(f'Cannot log to {self.dbname}: {error}. Give another config["dbname"].') from None
        return super().start()

    def _has_message(self, digest: str) -> bool:
        return bool(self._db.execute("SELECT 1 FROM request_messages WHERE digest = ?", [digest]).fetchone())

    def _write(self, table: str, row: Json) -> None:
        values = [json.dumps(value) if column in _AS_JSON else value for column, value in row.items()]
        table = "model_calls" if table == "chat_completions" else table  # the table behind that view
        self._db.execute(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})", values)

    def stop(self) -> None:
        self._db.close()

    def get_connection(self) -> sqlite3.Connection:
        return self._db


class FileLogger(_RowLogger):
    """Writes JSON lines to `autogen_logs/<config["filename"]>`, by default runtime.log."""

    def __init__(self, config: Json) -> None:
        self.log_file = Path("autogen_logs", config.get("filename", "runtime.log")).absolute()

    def start(self) -> str:
        _make_private(self.log_file, "")
        self._file = self.log_file.open("ab", buffering=0)  # one write a line, so that processes can share the file
        self._written: set[str] = set()
        return super().start()

    def _has_message(self, digest: str) -> bool:
        return digest in self._written

    def _write(self, table: str, row: Json) -> None:
        if table == "request_messages":
            if len(self._written) >= _MOST_REMEMBERED:
                self._written.clear()
            self._written.add(row["digest"])
        self._file.write(f"{json.dumps({'version': log_tables.VERSION, 'table': table, **row})}\n".encode())

    def stop(self) -> None:
        self._file.close()


def read_file(path: str | os.PathLike[str]) -> Iterator[Json]:
    """The rows of a log in JSON lines, of any version, with each request whole."""
    links: dict[str, Json] = {}
    with open(path, encoding="utf-8-sig") as lines:
        for row in map(json.loads, filter(str.strip, lines)):
            if row["table"] == "request_messages":
                links[row["digest"]] = row
                continue
            digest = row.pop("last_message", None)
            newest_first = []
            while digest:
                newest_first.append(links[digest]["message"])
                digest = links[digest]["previous"]
            if newest_first:
                row["request"]["messages"] += reversed(newest_first)
            yield row


def _make_private(path: Path, *suffixes: str) -> None:
    """A log holds every conversation, so neither other accounts nor generated code may read it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o600)
    for suffix in suffixes:
        secrets.hide(f"{path}{suffix}")
