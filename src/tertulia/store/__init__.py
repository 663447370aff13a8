"""Stored conversations: tables, migrations, database drivers and files. Nothing here knows a team.

`database` and `schema` hold the tables; `conversations` is what a front end does to them and `attempts` what a worker
does. Work files stay in folders with SQLite (`files`), and are kept in the store with PostgreSQL (`stored_files`).
"""
