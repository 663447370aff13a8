"""Many machines: the journal's engine on PostgreSQL, with Temporal to queue turns, notice a lost worker and retry.

A front end stores a message and has its `runner` start the turn's `workflow`. A `worker` runs that as one activity.
`signals` carries live tokens and wake-ups back. Temporal is given ids, and never text.
"""

from tertulia.errors import require

for _package in ("temporalio", "psycopg", "sqlalchemy"):
    require(_package, "cluster")
