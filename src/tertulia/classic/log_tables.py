"""The runtime log's SQLite schema.

Every request repeats the history, so each message is stored once, linked to the one before it, and the view
`chat_completions` puts requests back together. A request's first message stays with its call, since a system message
that changes would otherwise start a new chain at every turn.
"""

import sqlite3

VERSION = 2

_CALL_COLUMNS = (
    "invocation_id TEXT, client_id INTEGER, wrapper_id INTEGER, source_name TEXT, request TEXT, response TEXT, "
    "is_cached INTEGER, cost REAL, start_time DATETIME, end_time DATETIME"
)
_VERSION_1_TABLES = {
    "chat_completions": _CALL_COLUMNS,
    "agents": "wrapper_id INTEGER, name TEXT, class TEXT, init_args TEXT, timestamp DATETIME",
    "oai_wrappers": "wrapper_id INTEGER, init_args TEXT, timestamp DATETIME",
    "oai_clients": "client_id INTEGER, wrapper_id INTEGER, init_args TEXT, timestamp DATETIME",
    "events": "event_name TEXT, source_name TEXT, json_state TEXT, timestamp DATETIME",
    "function_calls": "source_name TEXT, function_name TEXT, args TEXT, returns TEXT, timestamp DATETIME",
}
_WHOLE_REQUEST = """
    CASE WHEN last_message IS NULL THEN request ELSE json_set(request, '$.messages', json((
        WITH RECURSIVE chain(previous, message, depth) AS (
            SELECT previous, message, 0 FROM request_messages WHERE digest = last_message
            UNION ALL
            SELECT m.previous, m.message, depth + 1 FROM request_messages m JOIN chain ON m.digest = chain.previous
        )
        SELECT '[' || json_extract(request, '$.messages[0]') || ',' || group_concat(message) || ']'
        FROM (SELECT message FROM chain ORDER BY depth DESC)
    ))) END"""
_TO_VERSION_2 = [
    *(f"ALTER TABLE {table} ADD COLUMN chat_id TEXT" for table in _VERSION_1_TABLES),
    "ALTER TABLE chat_completions RENAME TO model_calls",
    "ALTER TABLE model_calls ADD COLUMN last_message TEXT",
    "CREATE INDEX model_calls_by_session ON model_calls (session_id)",
    "CREATE TABLE request_messages (digest TEXT PRIMARY KEY, session_id TEXT, previous TEXT, message TEXT)",
    f"""CREATE VIEW chat_completions AS
        SELECT id, session_id, invocation_id, client_id, wrapper_id, source_name, {_WHOLE_REQUEST} AS request,
            response, is_cached, cost, start_time, end_time, chat_id
        FROM model_calls""",
    """CREATE TRIGGER delete_chat_completion INSTEAD OF DELETE ON chat_completions BEGIN
        DELETE FROM model_calls WHERE id = OLD.id;
        DELETE FROM request_messages WHERE NOT EXISTS (SELECT 1 FROM model_calls WHERE session_id = OLD.session_id)
            AND session_id = OLD.session_id;
    END""",
    "UPDATE version SET version_number = 2",
]


def prepare(database: sqlite3.Connection) -> None:
    """Make the tables, or bring an older log's up to date. On any error the file stays as it was."""
    run = database.execute
    with database:
        run("BEGIN IMMEDIATE")
        run("CREATE TABLE IF NOT EXISTS version (id INTEGER PRIMARY KEY, version_number INTEGER NOT NULL)")
        run("INSERT OR IGNORE INTO version VALUES (1, 1)")
        found = run("SELECT version_number FROM version").fetchone()[0]
        if found not in (1, VERSION):
            raise ValueError(f"its format is version {found}, and this Tertulia writes version {VERSION}")
        if found == 1:
            for table, columns in _VERSION_1_TABLES.items():
                run(f"CREATE TABLE IF NOT EXISTS {table} (id INTEGER PRIMARY KEY, session_id TEXT, {columns})")
                run(f"SELECT session_id, {', '.join(columns.split()[::2])} FROM {table} LIMIT 0")  # another program's?
            for statement in _TO_VERSION_2:
                run(statement)
    # Readers do not block the chat, and no row waits for the disk.
    run("PRAGMA journal_mode = WAL")
    run("PRAGMA synchronous = NORMAL")
