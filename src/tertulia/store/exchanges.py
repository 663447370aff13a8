"""Finding the conversation that a client of another protocol means."""

from typing import NamedTuple

import sqlalchemy as sa

from tertulia.messages import Json
from tertulia.store import rows
from tertulia.store.rows import INSERT, Row, digest, extended
from tertulia.store.schema import conversations, turns

_MOST_ALIKE = 20  # conversations with the same messages from the user, of which the newest are tried


class Exchange(NamedTuple):
    """What a client sends beside its new message."""

    earlier: list[Json]  # each has `role`, `content` and `as_sent`
    name: str | None = None  # the conversation's id, or the client's own name for it


def digests(owner: str, exchange: Exchange, new_message: str) -> list[str]:
    """The exchange's digest at each length, the new message included."""
    threads = [digest(owner)]
    for said in exchange.earlier:
        threads.append(extended(threads[-1], said["role"], said["as_sent"]))
    return [*threads, extended(threads[-1], "user", new_message)]


def find(db: sa.Connection, owner: str, exchange: Exchange, threads: list[str]) -> Row | None:
    """The one that it names, or whose last turn failed on this very exchange, or whose last answer it quotes."""
    if exchange.name:
        return rows.named(db, owner, exchange.name)
    earlier = exchange.earlier
    quotes_an_answer = len(earlier) > 1 and earlier[-1]["role"] == "assistant"
    wanted = threads[-3:] if quotes_an_answer else threads[-1:]  # version 1 stored the digest with the answer in it
    alike = sa.select(conversations).where(conversations.c.thread.in_(wanted))
    for row in db.execute(alike.order_by(conversations.c.updated_at.desc()).limit(_MOST_ALIKE).with_for_update()).all():
        is_sent_again = row.thread == threads[-1]
        if row.failed if is_sent_again else _is_quoted(_last_result(db, row), earlier[-1]["as_sent"]):
            return row
    return None


def create(db: sa.Connection, owner: str, exchange: Exchange) -> Row:
    """A new conversation, whose agents are given the earlier messages."""
    row = rows.create(db, owner, **({"id": rows.id_for(owner, exchange.name)} if exchange.name else {}))
    seed = [{"role": said["role"], "content": said["content"]} for said in exchange.earlier]
    INSERT[turns].run(db, {"conversation": row.id, "number": 0, "opened": 0, "changes": {"seed": seed}})
    return row


def as_reply(db: sa.Connection, row: Row, content: str) -> str:
    """These clients cannot send a bare Enter, so a yes lets the team go ahead."""
    is_yes = row.status == "waiting" and content.strip().lower() == "yes"
    return "" if is_yes and not _last_result(db, row).get("approval") else content


def _last_result(db: sa.Connection, row: Row) -> Json:
    result: Json = rows.TURN.first(db, {"one": row.id, "turn": row.turn}).result
    return result


def _is_quoted(result: Json, quotation: str) -> bool:
    """The client was sent the turn's steps before an answer, and an explanation around a question."""
    text = result.get("text", "").strip()
    return text in quotation if result["status"] == "waiting" else quotation.rstrip().endswith(text)
