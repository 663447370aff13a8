"""Stored conversations, and the engine that runs their turns so that a crash loses nothing and repeats nothing.

`database` and `schema` hold the tables; `store` is what a front end does to them and `attempts` what a worker does.
`engine` runs one turn, through the `replay` journal and the event `log`. `dispatch` is what a deployment supplies.
Work files stay in folders with SQLite (`files`), and are kept in the store with PostgreSQL (`stored_files`).
"""
