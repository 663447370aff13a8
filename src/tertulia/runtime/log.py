"""From the core's events to a conversation's: what is stored, what is only passed on, and what a user is shown."""

import re
import time
from collections import Counter
from collections.abc import Callable

from tertulia import _bridge, effects, events
from tertulia.agents.chat import current_chat
from tertulia.agents.conversable import ConversableAgent
from tertulia.agents.hooks import hooks_of
from tertulia.messages import TERMINATE, Json, spelled_out, text_of, without_terminate
from tertulia.runtime.journal import echoing
from tertulia.store.attempts import Attempt
from tertulia.teams.team import Team

_BEGINNINGS = "|".join(TERMINATE[:length] for length in range(1, len(TERMINATE)))
_MAY_CLOSE = re.compile(rf"[\s*_`\"']*(?:{TERMINATE}[\s*_`\"'.!]*|{_BEGINNINGS})?\Z")


def answers_at_once(team: Team) -> bool:
    """Whether the lead's first reply is sure to be the answer, word for word. Only then may a user watch it form."""
    user, lead = team.user, team.lead
    if team.answer_from is not lead or lead.client is None or user._code_execution_config is not False:
        return False
    detours = ("tools", "functions", "filter_func", "response_format")
    if any(entry.settings.get(key) for entry in lead.client.entries for key in detours):
        return False
    for agent in (user, lead):
        functions = [entry["reply_func"] for entry in agent._reply_func_list]
        if any(getattr(ConversableAgent, getattr(f, "__name__", ""), None) is not f for f in functions):
            return False
        if any(_bridge.overridden(agent, name) for name in ("send", "receive", "generate_reply")):
            return False
    return not hooks_of(lead, "process_message_before_send")


class Log:
    def __init__(self, attempt: Attempt, team: Team, publish: Callable[[Json], object], inner_tokens: bool) -> None:
        self._attempt, self._team, self._publish = attempt, team, publish
        self._is_direct, self._inner_tokens = answers_at_once(team), inner_tokens
        self.wants_tokens = self._is_direct or inner_tokens
        self._counts = Counter[str]()
        self._activity = self._draft = self._held = self._output = ""
        self._shown: list[str] = []

    def hear(self, event: events.Event) -> None:
        if isinstance(event, events.Token):
            if event.choice == 0:
                self._stream(event)
        elif not echoing.get():
            if isinstance(event, events.MessageSent):
                self._output = spelled_out(event.message) if event.source in ("tool", "code") else ""
                self._end_stream(event)
            if activity := _ACTIVITIES.get(type(event)):
                self._store("progress", {"activity": activity}, wanted=activity != self._activity)
                self._activity = activity
            elif described := _described(event):
                self._store(*described)

    def question(self, request: Json) -> str:
        """What a person is shown when asked: the one message that they must judge, unless it is a run's raw output."""
        about: str = request.get("about") or request["prompt"]
        if request.get("approval"):
            return about
        return (about != self._output and without_terminate(about)) or "The team needs your go-ahead to continue."

    def _store(self, kind: str, data: Json, wanted: bool = True) -> None:
        # Parallel branches interleave differently in each run, but within one place the order is fixed.
        series = f"{effects.place()}{kind}"
        self._counts[series] += 1
        mark = f"{series}#{self._counts[series]}"
        if wanted and mark not in self._attempt.marks:
            self._attempt.log(kind, data, mark)

    def _stream(self, token: events.Token) -> None:
        draft, chat = f"{self._attempt.turn}.{self._attempt.number}.{effects.place()}", current_chat()
        if self._inner_tokens:
            self._pass_on("inner_token", agent=token.agent, text=token.text, draft=draft)
        if self._is_direct and token.agent == self._team.lead.name and chat and chat.user is self._team.user:
            if draft != self._draft:
                self._draft, self._held, self._shown = draft, "", []
            text = self._held + token.text if self._shown else (self._held + token.text).lstrip()
            closing = _MAY_CLOSE.search(text, max(0, len(text) - 60))
            assert closing is not None
            self._held = closing[0]
            self._show(text[: closing.start()])

    def _end_stream(self, event: events.MessageSent) -> None:
        if self._draft and self._team.is_for_user(event):
            whole, shown = without_terminate(text_of(event.message)), "".join(self._shown)
            self._show(whole[len(shown) :] if whole.startswith(shown) else "")
            self._draft = ""

    def _show(self, text: str) -> None:
        if text:
            self._pass_on("token", text=text, draft=self._draft, first=not self._shown)
            self._shown.append(text)

    def _pass_on(self, kind: str, **fields: object) -> None:
        self._publish({"type": kind, "turn": self._attempt.turn, "at": time.time(), **fields})


_ACTIVITIES = {events.ReplyStarted: "thinking", events.ToolStarted: "tool", events.CodeStarted: "code"}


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
