"""What each user's model calls have cost, by day."""

import time
from collections.abc import Iterable
from functools import cache

import sqlalchemy as sa

from tertulia.messages import Json
from tertulia.store import drivers
from tertulia.store.schema import spend
from tertulia.store.statements import Statement

_SUMS = ("calls", "unpriced", "prompt_tokens", "completion_tokens", "usd")


def add(db: sa.Connection, events: Iterable[tuple[str, Json]]) -> None:
    """Count the model calls among these events, each given with its owner."""
    totals: dict[tuple[str, str], Json] = {}
    for owner, event in events:
        if event["type"] == "model" and not event["cached"]:
            day = time.strftime("%Y-%m-%d", time.gmtime(event["at"]))
            total = totals.setdefault((owner, day), {"owner": owner, "day": day, **dict.fromkeys(_SUMS, 0)})
            call = {**event, "calls": 1, "unpriced": event["usd"] is None}
            for name in _SUMS:
                total[name] += call[name] or 0
    if totals:
        _adding(db.dialect.name).run(db, *(totals[key] for key in sorted(totals)))


@cache
def _adding(dialect: str) -> Statement:
    insert = drivers.upsert_for(dialect)(spend)
    sums = {name: spend.c[name] + insert.excluded[name] for name in _SUMS}
    return Statement(insert.on_conflict_do_update(index_elements=["owner", "day"], set_=sums))
