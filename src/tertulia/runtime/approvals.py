"""Questions that wait for someone with a role. An approval's id names its conversation and its turn."""

import re
from typing import Any

from tertulia.messages import Fields
from tertulia.store.refusals import Missing


def described(row: Any) -> Fields:
    """From a row of `Conversations.approvals`."""
    named = {"id": f"{row.id}-{row.turn}", "conversation": row.id, "owner": row.owner, "text": row.question["about"]}
    return Fields(named, turn=row.turn, role=row.approver, asked_at=row.updated_at)


def located(approval: str) -> tuple[str, int]:
    """The conversation and the turn."""
    if not (match := re.fullmatch(r"([0-9a-f]{32})-([0-9]{1,9})", approval)):
        raise Missing("approval")
    return match[1], int(match[2])
