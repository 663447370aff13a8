"""Where `runtime_logging` writes: SQLite, JSON lines, or a logger of your own."""

import json
import os
import sqlite3
import uuid
from abc import abstractmethod
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from tertulia import secrets
from tertulia.errors import ConfigError
from tertulia.messages import Json

VERSION = 1

_TABLES = {
    "chat_completions": "invocation_id TEXT, client_id INTEGER, wrapper_id INTEGER, source_name TEXT, request TEXT, "
    "response TEXT, is_cached INTEGER, cost REAL, start_time DATETIME, end_time DATETIME",
    "agents": "wrapper_id INTEGER, name TEXT, class TEXT, init_args TEXT, timestamp DATETIME",
    "oai_wrappers": "wrapper_id INTEGER, init_args TEXT, timestamp DATETIME",
    "oai_clients": "client_id INTEGER, wrapper_id INTEGER, init_args TEXT, timestamp DATETIME",
    "events": "event_name TEXT, source_name TEXT, json_state TEXT, timestamp DATETIME",
    "function_calls": "source_name TEXT, function_name TEXT, args TEXT, returns TEXT, timestamp DATETIME",
}
_AS_JSON = ("request", "response", "init_args", "json_state", "args", "returns")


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

    def log_new_agent(self, agent: Named, init_args: Json) -> None: ...

    def log_new_wrapper(self, wrapper: int, init_args: Json) -> None: ...

    def log_new_client(self, client: int, wrapper: int, init_args: Json) -> None: ...

    def log_event(self, source: Named, name: str, /, **kwargs: Any) -> None: ...

    def log_function_use(self, source: Named, function: Named, args: Any, returns: str) -> None: ...

    def stop(self) -> None: ...

    def get_connection(self) -> sqlite3.Connection | None:
        return None


class _RowLogger(BaseLogger):
    """Both stored formats hold the same rows."""

    session_id = ""

    @abstractmethod
    def _write(self, table: str, row: Json) -> None: ...

    def start(self) -> str:
        self.session_id = super().start()
        return self.session_id

    def _add(self, table: str, **row: Any) -> None:
        now = "end_time" if "start_time" in row else "timestamp"
        self._write(table, {"session_id": self.session_id, **row, now: timestamp()})

    def log_chat_completion(
        self, invocation_id: str, client_id: int, wrapper_id: int | None, source: Named, request: Json,
        response: Json | str, is_cached: int, cost: float | None, start_time: str,
    ) -> None:  # fmt: skip
        self._add(
            "chat_completions", invocation_id=invocation_id, client_id=client_id, wrapper_id=wrapper_id,
            source_name=source, request=request, is_cached=is_cached, cost=cost, start_time=start_time,
            response={"response": response} if isinstance(response, str) else response,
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
    def __init__(self, config: Json) -> None:
        self.dbname = os.fspath(config.get("dbname", "logs.db"))

    def start(self) -> str:
        if self.dbname != ":memory:":
            _make_private(Path(self.dbname), "", "-wal", "-shm")
        self._db = sqlite3.connect(self.dbname, check_same_thread=False, isolation_level=None)
        try:
            self._prepare()
        except (sqlite3.Error, ValueError) as error:
            self._db.close()
            raise ConfigError(f'Cannot log to {self.dbname}: {error}. Give another config["dbname"].') from None
        return super().start()

    def _prepare(self) -> None:
        run = self._db.execute
        run("CREATE TABLE IF NOT EXISTS version (id INTEGER PRIMARY KEY, version_number INTEGER NOT NULL)")
        run("INSERT OR IGNORE INTO version VALUES (1, ?)", [VERSION])
        if (found := run("SELECT version_number FROM version").fetchone()[0]) != VERSION:
            raise ValueError(f"its format is version {found}, and this Tertulia writes version {VERSION}")
        for table, columns in _TABLES.items():
            run(f"CREATE TABLE IF NOT EXISTS {table} (id INTEGER PRIMARY KEY, session_id TEXT, {columns})")
            run(f"SELECT session_id, {', '.join(columns.split()[::2])} FROM {table} LIMIT 0")  # another program's?
        # Readers do not block the chat, and no row waits for the disk.
        run("PRAGMA journal_mode = WAL")
        run("PRAGMA synchronous = NORMAL")

    def _write(self, table: str, row: Json) -> None:
        values = [json.dumps(value) if column in _AS_JSON else value for column, value in row.items()]
        self._db.execute(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})", values)

    def stop(self) -> None:
        self._db.close()

    def get_connection(self) -> sqlite3.Connection:
        return self._db


class FileLogger(_RowLogger):
    def __init__(self, config: Json) -> None:
        self.log_file = Path("autogen_logs", config.get("filename", "runtime.log")).absolute()

    def start(self) -> str:
        _make_private(self.log_file, "")
        self._file = self.log_file.open("ab", buffering=0)  # one write a line, so that processes can share the file
        return super().start()

    def _write(self, table: str, row: Json) -> None:
        self._file.write(f"{json.dumps({'version': VERSION, 'table': table, **row})}\n".encode())

    def stop(self) -> None:
        self._file.close()


def _make_private(path: Path, *suffixes: str) -> None:
    """A log holds every conversation, so neither other accounts nor generated code may read it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o600)
    for suffix in suffixes:
        secrets.hide(f"{path}{suffix}")
