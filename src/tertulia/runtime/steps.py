"""The steps of a turn as its user sees them: words on the way to the answer, calls and code runs."""

from collections import Counter

from tertulia import events
from tertulia.messages import Json
from tertulia.runtime.journal import inside_a_tool
from tertulia.store.attempts import Attempt
from tertulia.store.rows import digest

Run = events.CallStatus | events.CodeStarted | events.CodeFinished
_FIELDS = ("id", "kind", "text", "name", "status", "exit_code", "output")


class Steps:
    """Each change to a step is stored as a `step` event. A replay gives a run the id that it had, and so adds none."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._stored: dict[str, Json] = {}
        self._of_this_turn: dict[str, Json] = {}
        for event in attempt.logged:
            if event["type"] == "step" and not event.get("late"):
                step = self._stored[event["id"]] = {name: event[name] for name in _FIELDS if name in event}
                if event["turn"] == attempt.turn:
                    self._of_this_turn[step["id"]] = step
        self._begun = Counter[object]()
        self._running: list[tuple[object, Json]] = []
        self._held: tuple[str, str] | None = None
        self.is_outcome_known = True  # of the call that has just finished; not if a crash cut it short

    def hold_words(self, text: str, draft: str) -> None:
        """A whole message is the answer unless more follows, so it is not a step yet."""
        self.release_words()
        self._held = text, draft

    def release_words(self) -> None:
        if held := self._held:
            self._held = None
            text, draft = held
            self._store({"id": draft, "kind": "text", "text": text}, draft=draft)

    def note_run(self, event: Run) -> bool:
        """Gives False for what a replay brings up again."""
        if isinstance(event, events.CallStatus):
            key = inside_a_tool(), event.name, event.call_id
            if event.status == "running":
                return self._begin(key, kind="call", name=event.name)
            return self._finish(key, status=event.status if self.is_outcome_known else "unknown")
        if all(key != "code" for key, _ in self._running):  # each block is announced, and in a replay none
            self._begin("code", kind="code")
        if isinstance(event, events.CodeStarted):
            return True
        status = "failed" if event.exit_code else "done"
        return self._finish("code", status=status, exit_code=event.exit_code, output=event.output)

    def _begin(self, key: object, **fields: object) -> bool:
        """`key` tells a run from others that overlap it."""
        self._begun[key] += 1
        step: Json = {"id": digest(key, self._begun[key])[:12], **fields, "status": "running"}
        self._running.append((key, step))
        is_known = step["id"] in self._stored and self._stored[step["id"]]["status"] != "stopped"
        return not is_known and self._store(step)

    def _finish(self, key: object, **outcome: object) -> bool:
        for index, (other, step) in enumerate(self._running):
            if other == key:
                del self._running[index]
                return self._store(step | outcome)
        return False

    def cut_short(self, outcomes: list[tuple[str | None, str]]) -> None:
        """End the runs that are left. `outcomes` has a tool's name, or None for code, and a status, for those known."""
        for key, step in [*self._running]:
            outcome = next((known for known in outcomes if known[0] == step.get("name")), None)
            if outcome:
                outcomes.remove(outcome)
            self._finish(key, status=outcome[1] if outcome else "stopped")

    def before(self, answer: str | None) -> list[Json]:
        """The turn's steps, for its result. Last words that are its text are left out."""
        if self._held and self._held[0] != answer:
            self.release_words()
        steps = [step for step in self._of_this_turn.values() if step.get("status") != "running"]
        if steps and answer and steps[-1].get("text") == answer:
            steps.pop()
        return steps

    def _store(self, step: Json, **extra: object) -> bool:
        if self._stored.get(step["id"]) == step:
            return False
        self.release_words()
        self._stored[step["id"]] = self._of_this_turn[step["id"]] = step
        self._attempt.log("step", step | extra)
        return True
