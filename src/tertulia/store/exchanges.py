"""Finding the conversation that a client of another protocol means."""

from typing import NamedTuple

import sqlalchemy as sa

from tertulia.messages import Json
from tertulia.store import rows
from tertulia.store.refusals import Conflict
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
    """The one that it names, or whose last turn failed on these messages, or whose last answer it quotes."""
    if exchange.name:
        return rows.named(db, owner, exchange.name)
    quotation = quotation_in(exchange)
    # Version 1 stored the digest with the answer in it.
    wanted = threads[-3:] if quotation is not None and len(exchange.earlier) > 1 else threads[-2:]
    alike = sa.select(conversations).where(conversations.c.thread.in_(wanted))
    for row in db.execute(alike.order_by(conversations.c.updated_at.desc()).limit(_MOST_ALIKE).with_for_update()).all():
        if row.thread == threads[-1] or quotation is None:
            if row.failed:
                return row
        elif any(_is_quoted(result, quotation) for result in _results_of_the_thread(db, row)):
            return row
    return None


def quotation_in(exchange: Exchange) -> str | None:
    """What the client says that it was last told."""
    is_an_answer = exchange.earlier and exchange.earlier[-1]["role"] == "assistant"
    return str(exchange.earlier[-1]["as_sent"]) if is_an_answer else None


def check_reply(db: sa.Connection, row: Row, quotation: str, thread: str) -> None:
    """Refuse a reply to another question than the waiting one, such as a yes that is sent twice."""
    asked = _last_result(db, row)
    if not row.approver and (row.thread == thread or not _is_quoted(asked, quotation)):
        raise Conflict(f"That replies to an earlier question. The one that is waiting is: {asked['text']}")


def with_forgotten(db: sa.Connection, row: Row, exchange: Exchange, threads: list[str], content: str) -> str:
    """The agents forget a failed turn in which nothing ran, but the client still counts on its message."""
    if (
        row.failed
        and row.thread == threads[-2]
        and rows.TURN.first(db, {"one": row.id, "turn": row.turn}).changes is None
    ):
        return f"{exchange.earlier[-1]['content']}\n\n{content}"
    return content


def _results_of_the_thread(db: sa.Connection, row: Row) -> list[Json]:
    """A decision, a retry or a cancellation may have followed the turn whose result the client has."""
    theirs = (turns.c.thread == row.thread) | (turns.c.number == row.turn)
    return list(filter(None, db.scalars(sa.select(turns.c.result).where(turns.c.conversation == row.id, theirs))))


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
