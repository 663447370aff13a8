"""A user's share of the server. Each job first locks its user's row, so the limits hold across processes."""

import math
import time

import sqlalchemy as sa

from tertulia.store.database import Database
from tertulia.store.limits import Limits
from tertulia.store.refusals import OverLimit
from tertulia.store.schema import conversations, users
from tertulia.store.statements import Statement

COUNT_RUNNING = sa.select(sa.func.count()).where(conversations.c.status == "running")
_BOTH_COUNTS = Statement(
    sa.select(
        COUNT_RUNNING.where(conversations.c.owner == sa.bindparam("owner")).scalar_subquery(),
        COUNT_RUNNING.scalar_subquery(),
    )
)
_PAID_UNTIL = Statement(sa.select(users.c.paid_until).where(users.c.name == sa.bindparam("owner")).with_for_update())
_CHARGE = Statement(users.update().where(users.c.name == sa.bindparam("owner")))


class Quotas:
    def __init__(self, database: Database, limits: Limits) -> None:
        self._limits = limits
        self._enrol = database.upsert(users).on_conflict_do_nothing()

    def lock(self, db: sa.Connection, owner: str) -> float:
        """Gives the time until which the user's requests so far have used up their rate."""
        while (user := _PAID_UNTIL.first(db, {"owner": owner})) is None:
            db.execute(self._enrol, {"name": owner, "paid_until": 0})
        return float(user.paid_until)

    def admit_turn(self, db: sa.Connection, owner: str, paid_until: float) -> None:
        limits = self._limits
        if min(limits.user_turns, limits.turns) < math.inf:
            theirs, everybodys = _BOTH_COUNTS.first(db, {"owner": owner})
            if theirs >= limits.user_turns:
                raise OverLimit(f"You may have {limits.user_turns:,} turns running at once. Wait for one to end.")
            if everybodys >= limits.turns:
                raise OverLimit(f"The server runs at most {limits.turns:,} turns at once. Try again shortly.")
        self.charge(db, owner, paid_until)

    def charge(self, db: sa.Connection, owner: str, paid_until: float) -> None:
        now, rate = time.time(), self._limits.per_minute
        if rate == math.inf:
            return
        paid_until = max(paid_until, now) + 60 / rate
        if (wait := paid_until - now - 60) > 0.001:
            raise OverLimit(f"You may send {rate:,} messages and new conversations a minute. Slow down.", wait)
        _CHARGE.run(db, {"owner": owner, "paid_until": paid_until})
