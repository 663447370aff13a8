"""Stored conversations: tables, migrations, database drivers and files. Nothing here knows a team.

`database` and `schema` hold the tables. A front end reads through `conversations` and begins turns through `inbox`;
whoever runs a turn writes through `attempts`. `lineage` is how a fork shares its parent's log. Files are kept by
content (`contents`) and lent to a turn as a folder (`workspaces`).

Coroutines here follow the bridge's calling style: they block in a sync call, and suspend under `_bridge.a_run`.
"""
