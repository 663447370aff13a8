"""From the core's events to a conversation's: what is stored, what is only passed on, and what a user is shown."""

import os
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterable

from tertulia import effects, events, secrets
from tertulia.agents.tool_replies import UNKNOWN, ToolRaised
from tertulia.messages import Json, spelled_out, without_terminate
from tertulia.runtime.journal import Journal, echoing, inside_a_tool
from tertulia.store.attempts import Attempt
from tertulia.teams.team import Team

ENDINGS = ("done", "waiting", "failed")
FOR_USERS = ("message", "retry", "decision", "progress", "token", "withdrawn", "call", "output", *ENDINGS)
"""The types of event that a user may see. Any other is the operator's."""

_ACTIVITIES = {"model": "thinking", "tool": "tool", "code": "code"}
# The fields by which a replay knows an event again. They leave out times, and agents, who can be renamed.
_IDENTIFYING = {
    "inner": ("content", "source"),
    "speaker": ("reason",),
    "model": ("purpose", "prompt_tokens", "completion_tokens"),
    "model_error": ("purpose", "error"),
    "tool": ("name", "arguments", "result"),
    "code": ("exit_code", "output"),
    "notice": ("text",),
    "call": ("name", "status"),
    "output": ("exit_code", "output"),
}


def for_a_user(event: Json) -> Json:
    """Who decided, and about which arguments, is the operator's to see."""
    return {name: event[name] for name in ("type", "turn", "at", "approve")} if event["type"] == "decision" else event


def traceback_of(error: BaseException, team: Team | None) -> Json:
    configs = [agent.llm_config for agent in team.agents] if team else []
    keys = [*secrets.secrets_in(configs), *secrets.secrets_in(secrets.masked(dict(os.environ)))]
    return {"text": secrets.scrub("".join(traceback.format_exception(error)), keys)}


def _identity(kind: str, data: Json) -> tuple[object, ...]:
    return kind, data.get("inside"), *(str(data[name]) for name in _IDENTIFYING[kind])


class Log:
    """`publish` passes live events to listeners; without it, events wait for the next write that must be made.
    `show` is given the core's events that the user may see, less those that a replay brings up again."""

    def __init__(
        self,
        attempt: Attempt,
        team: Team,
        journal: Journal,
        publish: Callable[[Json], object] | None,
        show: Callable[[events.Event], object] | None,
    ) -> None:
        self._attempt, self._team, self._journal, self._publish, self._show = attempt, team, journal, publish, show
        self.inner_tokens = publish is not None and "operator" in attempt.caller.get("roles", ())
        earlier = [*attempt.logged, *(event for entry in attempt.entries.values() for event in entry.get("logged", ()))]
        self._stored_before = Counter(_identity(e["type"], e) for e in earlier if e["type"] in _IDENTIFYING)
        self._reported = Counter[tuple[str, str]]()
        self._activity = self._output = ""
        self._drafts, self._is_drafting = 0, False
        journal.on_begin = self._begin

    def _begin(self, effect: effects.Effect) -> None:
        activity = _ACTIVITIES.get(effect.kind, self._activity)
        if activity != self._activity:
            self._activity = activity
            self._attempt.log("progress", {"activity": activity})
        if self._publish and effect.idempotent:  # before any other, the journal stores everything anyway
            self._attempt.flush()

    def hear(self, event: events.Event) -> None:
        """Every event of the core's."""
        if isinstance(event, events.Token):
            if self.inner_tokens and event.choice == 0:
                draft = f"{self._attempt.turn}.{self._attempt.number}.{effects.place()}"
                self._pass_on("inner_token", agent=event.agent, text=event.text, draft=draft)
        elif isinstance(event, ToolRaised):
            self._attempt.log("traceback", {"name": event.name, **traceback_of(event.error, self._team)})
        elif not echoing.get() and (described := _described(event)):
            if isinstance(event, events.MessageSent):
                self._output = spelled_out(event.message) if event.source in ("tool", "code") else ""
            elif isinstance(event, events.ToolFinished):
                self._reported[event.name, str(event.arguments)] += 1
            self._store(*described)

    def show(self, event: events.Event) -> None:
        """The events that the team lets its user see."""
        is_new = self._journal.is_live
        match event:
            case events.Token(text=text) if is_new:
                self._pass_on("token", text=text, draft=self._draft, first=not self._is_drafting)
                self._is_drafting = True
            case events.DraftWithdrawn() | events.TextEnded() if self._is_drafting:
                if isinstance(event, events.DraftWithdrawn):
                    self._pass_on("withdrawn", draft=self._draft)
                self._drafts, self._is_drafting = self._drafts + 1, False
            case events.CallStatus(name=name, status=status, call_id=call_id):
                is_new = self._store("call", {"name": name, "status": status, "call_id": call_id})
                if self._publish and status != "running" and self._journal.is_busy:
                    self._attempt.flush()
            case events.CodeFinished(exit_code=exit_code, output=output):
                is_new = not echoing.get() and self._store("output", {"exit_code": exit_code, "output": output})
        if self._show and is_new:
            self._show(event)

    def result_fields(self, result: Json, why: BaseException | None, runs: list[Json] | None = None) -> Json:
        """What the events add to a turn's result. `why` is the error or the server's limit that ended it, if any.
        For a turn that was cut short, `runs` are the journal's entries of its tools and code."""
        unfinished = self._report_cut_short(runs or ())
        return {"unfinished": unfinished} if unfinished else {}

    def _report_cut_short(self, runs: Iterable[Json]) -> list[str]:
        """Store what is known of the runs whose end nobody announced. Gives the names of those that did not finish."""
        unfinished = []
        for entry in runs:
            request, result = entry.get("request", {}), entry.get("result")
            if entry["kind"] == "code" and result is None:
                self._store("code", {"agent": entry["agent"], "exit_code": None, "output": UNKNOWN, "seconds": 0})
                unfinished.append("code")
            elif entry["kind"] == "tool":
                self._reported[call := (request["name"], str(request["arguments"]))] -= 1
                if self._reported[call] >= 0:
                    continue
                succeeded, text = (result.get("succeeded"), result.get("content")) if result else (None, UNKNOWN)
                self._store(
                    "tool", {"agent": entry["agent"], **request, "result": text, "succeeded": succeeded, "seconds": 0}
                )
                if self._team.streams is not False:
                    status = "unknown" if succeeded is None else "done" if succeeded else "failed"
                    self._store("call", {"name": request["name"], "status": status, "call_id": None})
                unfinished += [] if result else [request["name"]]
        return unfinished

    def question(self, about: str) -> str:
        """What a person is shown when asked: the one message that they must judge, unless it is a run's raw output."""
        return (about != self._output and without_terminate(about)) or "The team needs your go-ahead to continue."

    @property
    def _draft(self) -> str:
        return f"{self._attempt.turn}.{self._attempt.number}.{self._drafts}"

    def _store(self, kind: str, data: Json) -> bool:
        """Gives False for an event that an earlier run of the turn has stored."""
        if call := inside_a_tool():  # a replay skips a finished tool, and so these events
            data["inside"] = call
        if self._stored_before and self._stored_before[identity := _identity(kind, data)] > 0:
            self._stored_before[identity] -= 1
            return False
        self._attempt.log(kind, data)
        return True

    def _pass_on(self, kind: str, **fields: object) -> None:
        if self._publish:
            self._publish({"type": kind, "turn": self._attempt.turn, "at": time.time(), **fields})


def _described(event: events.Event) -> tuple[str, Json] | None:
    """The operator's event for one of the core's."""

    def fields(*names: str) -> Json:
        return {name: getattr(event, name) for name in names}

    match event:
        case events.MessageSent():
            content = spelled_out(event.message)
            return "inner", {"agent": event.sender, "to": event.recipient, "content": content, "source": event.source}
        case events.SpeakerChosen():
            return "speaker", {"agent": event.speaker, **fields("manager", "reason", "detail")}
        case events.ModelCalled(usage=usage):
            used = {name: getattr(usage, name) for name in ("model", "prompt_tokens", "completion_tokens", "cached")}
            return "model", {**fields("agent", "purpose", "seconds"), **used, "usd": usage.cost}
        case events.ModelFailed():
            return "model_error", {**fields("agent", "purpose", "seconds"), "error": str(event.error)}
        case events.ToolFinished():
            return "tool", fields("agent", "name", "arguments", "result", "succeeded", "seconds")
        case events.CodeFinished():
            return "code", fields("agent", "exit_code", "output", "seconds")
        case events.Notice():
            return "notice", fields("text")
        case events.ContextTrimmed():
            return "notice", {"text": f"{event.agent} left out its {event.dropped} oldest messages to fit its model."}
    return None
