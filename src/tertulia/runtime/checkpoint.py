"""Going on when a turn's record cannot be replayed.

Its checkpoint is the log's entry from when it last waited or failed. What has happened since is put into words.
"""

from collections.abc import Iterable

from tertulia.agents.tool_replies import is_yes
from tertulia.messages import Json, plain
from tertulia.runtime import recap, state
from tertulia.runtime.record import Record, matters
from tertulia.store.attempts import Attempt

_NOTICE = "The team has taken another path than the one on record, so it goes on from the messages so far."
_CHANGES = ("state", "user_state", "changes")


class SinceCheckpoint:
    """`seen` are the entries of this attempt's own effects."""

    def __init__(self, attempt: Attempt, seen: Iterable[Json]) -> None:
        self._attempt = attempt
        entries = {entry["key"]: entry for entry in (*Record(attempt.entries).entries, *seen)}
        self._entries = sorted(entries.values(), key=lambda entry: entry["order"])
        last = attempt.checkpoint.number if attempt.checkpoint else -1
        # An answer's entry has the number of the turn that asked.
        later = [entry for entry in self._entries if entry["turn"] + (entry["kind"] == "input") > last]
        self._words = recap.of(entry for entry in later if matters(entry) and not entry.get("is_spare"))
        if self._words and not attempt.checkpoint:
            self._words = f"{attempt.opening}\n\n{self._words}"
        self._patch = state.combined(entry.get("state") for entry in later)

    def log_entry(self) -> Json | None:
        """For a turn that ends here."""
        checkpoint = self._attempt.checkpoint
        entry: Json = plain(checkpoint.changes) if checkpoint else {}
        if self._words:
            entry["seed"] = [*entry.get("seed", ()), {"role": "user", "content": self._words}]
            entry["state"] = state.combined([entry.get("state"), self._patch])
        return entry or None

    async def reopen(self) -> None:
        """Begin the turn anew. What ran, and what was approved, still answers the very same call."""
        attempt = self._attempt
        entries = {entry["key"]: _spare(entry) for entry in self._entries if _still_answers(entry)}
        logged = [event for event in attempt.logged if event["type"] in ("tool", "code")]
        reopened = {"kind": "reopened", "order": [0], "turn": attempt.turn, "state": self._patch, "logged": logged}
        opening = self._words or ("Go on." if attempt.checkpoint else attempt.opening)
        await attempt.reopen(opening, entries | {"reopened": reopened}, _NOTICE)


def _still_answers(entry: Json) -> bool:
    if entry["kind"] == "input":
        return bool(entry["request"].get("approval")) and is_yes(entry["result"])
    return matters(entry)


def _spare(entry: Json) -> Json:
    """Its changes have been made already."""
    return {name: value for name, value in entry.items() if name not in _CHANGES} | {"is_spare": True}
