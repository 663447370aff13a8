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
from tertulia.runtime.relay import Relay
from tertulia.runtime.steps import Run, Steps
from tertulia.runtime.trace import ModelCallsInFlight, chat_fields
from tertulia.store.attempts import Attempt
from tertulia.teams.team import Team

ENDINGS = ("done", "waiting", "failed")
FOR_USERS = ("message", "retry", "decision", "progress", "token", "withdrawn", "step", *ENDINGS)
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
}


def for_a_user(event: Json) -> Json:
    """Who decided, and about which arguments, is the operator's to see."""
    return {name: event[name] for name in ("type", "turn", "at", "approve")} if event["type"] == "decision" else event


def traceback_of(error: BaseException, team: Team | None) -> Json:
    configs = [agent.llm_config for agent in team.agents] if team else []
    keys = [*secrets.secrets_in(configs), *secrets.secrets_in(secrets.masked(dict(os.environ)))]
    cause = "".join(traceback.format_exception_only(error)).strip()
    text = "".join(traceback.format_exception(error))
    return {"cause": secrets.scrub(cause, keys), "text": secrets.scrub(text, keys)}


def _identity(kind: str, data: Json) -> tuple[object, ...]:
    return kind, data.get("inside"), *(str(data[name]) for name in _IDENTIFYING[kind])


class Log:
    """`relay` passes live events to listeners; without it, events wait for the next write that must be made.
    `show` is given the core's events that the user may see, less those that a replay brings up again."""

    def __init__(
        self,
        attempt: Attempt,
        team: Team,
        journal: Journal,
        relay: Relay | None,
        show: Callable[[events.Event], object] | None,
    ) -> None:
        self._attempt, self._team, self._journal, self._relay, self._show = attempt, team, journal, relay, show
        self.inner_tokens = relay is not None and "operator" in attempt.caller.get("roles", ())
        earlier = [*attempt.logged, *(event for entry in attempt.entries.values() for event in entry.get("logged", ()))]
        self._stored_before = Counter(_identity(e["type"], e) for e in earlier if e["type"] in _IDENTIFYING)
        self._reported = Counter[tuple[str, str]]()
        self._activity = self._output = ""
        self._drafts, self._is_drafting = 0, False
        self._steps, self._unanswered = Steps(attempt), ModelCallsInFlight()
        self._limit: str | None = None
        journal.on_begin = self._begin

    def _begin(self, effect: effects.Effect) -> None:
        self._steps.release_words()
        if effect.kind == "model":
            self._unanswered.begin(effect)
        elif effect.kind == "tool" and self._relay:
            self._attempt.log("tool_started", {"agent": effect.agent, **effect.request, **chat_fields()})
        activity = _ACTIVITIES.get(effect.kind, self._activity)
        if activity != self._activity:
            self._activity = activity
            self._attempt.log("progress", {"activity": activity})
        if self._relay and effect.idempotent:  # before any other, the journal stores everything anyway
            self._attempt.flush()

    def hear(self, event: events.Event) -> None:
        """Every event of the core's."""
        if isinstance(event, events.Token):
            if self.inner_tokens and event.choice == 0:
                draft = f"{self._attempt.turn}.{self._attempt.number}.{effects.place()}"
                self._pass_on("inner_token", agent=event.agent, text=event.text, draft=draft)
        elif isinstance(event, ToolRaised):
            raised = {"agent": event.agent, "name": event.name, **traceback_of(event.error, self._team)}
            self._attempt.log("traceback", raised | chat_fields())
        elif isinstance(event, events.LimitReached):
            self._limit = event.limit
        elif not echoing.get() and (described := _described(event)):
            self._note(event)
            self._store(*described)

    def _note(self, event: events.Event) -> None:
        """Keep what later steps need to know of an event."""
        match event:
            case events.MessageSent():
                self._output = spelled_out(event.message) if event.source in ("tool", "code") else ""
            case events.ToolFinished():
                self._reported[event.name, str(event.arguments)] += 1
                self._steps.is_outcome_known = event.result != UNKNOWN
            case events.ModelCalled() | events.ModelFailed():
                self._unanswered.end(event)

    def show(self, event: events.Event) -> None:
        """The events that the team lets its user see."""
        if isinstance(event, Run):
            is_new = not echoing.get() and self._steps.note_run(event)
            if is_new and self._relay and self._journal.is_busy:  # else the next write is about to be made
                self._attempt.flush()
        elif is_new := self._journal.is_live:
            self._show_words(event)
        if self._show and is_new:
            self._show(event)

    def _show_words(self, event: events.Event) -> None:
        if isinstance(event, events.Token):
            self._steps.release_words()
            self._pass_on("token", text=event.text, draft=self._draft, first=not self._is_drafting)
            self._is_drafting = True
            return
        if isinstance(event, events.TextEnded):
            self._steps.hold_words(event.text, self._draft)
        elif isinstance(event, events.DraftWithdrawn) and self._is_drafting:
            self._pass_on("withdrawn", draft=self._draft)
        self._drafts, self._is_drafting = self._drafts + 1, False

    def result_fields(self, result: Json, why: BaseException | None, runs: list[Json] | None = None) -> Json:
        """What the events add to a turn's result. `why` is the error or the server's limit that ended it, if any.
        For a turn that was cut short, `runs` are the journal's entries of its tools and code."""
        fields: Json = {}
        if result.get("stop_reason") == "budget":
            fields["limit"] = "seconds" if isinstance(why, TimeoutError) else self._limit
            fields["waiting_for"] = "model" if self._unanswered else None
        if runs is not None:
            for error in self._unanswered.as_errors():
                self._attempt.log("model_error", error)
            outcomes = self._report_cut_short(runs)
            fields["unfinished"] = [name or "code" for name, status in outcomes if status == "unknown"]
            self._steps.cut_short(outcomes)
        fields["steps"] = self._steps.before(result.get("text"))
        return {name: value for name, value in fields.items() if value}

    def _report_cut_short(self, runs: Iterable[Json]) -> list[tuple[str | None, str]]:
        """Store what is known of the runs whose end nobody announced. Gives each one's name, if any, and status."""
        outcomes: list[tuple[str | None, str]] = []
        for entry in runs:
            request, result = entry.get("request", {}), entry.get("result")
            if entry["kind"] == "code" and result is None:
                self._store("code", {"agent": entry["agent"], "exit_code": None, "output": UNKNOWN, "seconds": 0})
                outcomes.append((None, "unknown"))
            elif entry["kind"] == "tool":
                self._reported[call := (request["name"], str(request["arguments"]))] -= 1
                if self._reported[call] >= 0:
                    continue
                succeeded, text = (result.get("succeeded"), result.get("content")) if result else (None, UNKNOWN)
                self._store(
                    "tool", {"agent": entry["agent"], **request, "result": text, "succeeded": succeeded, "seconds": 0}
                )
                outcomes.append((request["name"], "unknown" if result is None else "done" if succeeded else "failed"))
        return outcomes

    def question(self, about: str) -> str:
        """What a person is shown when asked: the one message that they must judge, unless it is a run's raw output."""
        return (about != self._output and without_terminate(about)) or "The team needs your go-ahead to continue."

    @property
    def _draft(self) -> str:
        return f"{self._attempt.turn}.{self._attempt.number}.{self._drafts}"

    def _store(self, kind: str, data: Json) -> None:
        """Store an event, unless an earlier run of the turn has."""
        if call := inside_a_tool():  # a replay skips a finished tool, and so these events
            data["inside"] = call
        if self._stored_before and self._stored_before[identity := _identity(kind, data)] > 0:
            self._stored_before[identity] -= 1
        else:
            self._attempt.log(kind, data | chat_fields())

    def _pass_on(self, kind: str, **fields: object) -> None:
        if self._relay:
            signal = {"type": kind, "turn": self._attempt.turn, "at": time.time(), **fields}
            self._relay.live(signal, after=self._attempt.events_flushed)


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
