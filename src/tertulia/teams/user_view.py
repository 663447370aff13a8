"""What the user may see of a turn while it runs."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tertulia import _bridge, events
from tertulia.agents.chat import Chat
from tertulia.agents.termination import has_code_to_run
from tertulia.groups import rules
from tertulia.messages import TERMINATE, Json, origin_of, text_of, without_terminate

Show = Callable[[events.Event], object]

_BEGINNINGS = "|".join(TERMINATE[:length] for length in range(1, len(TERMINATE)))
_MAY_CLOSE = re.compile(rf"[\s*_`\"'~]*(?:{TERMINATE}[\s*_`\"'.!]*|{_BEGINNINGS})?\Z")
_FENCE = re.compile(r"```|~~~")
_REWRITING_METHODS = ("send", "receive", "generate_reply", "generate_oai_reply")


def speaks_only_to(speaker: Any, user: Any, group: Any) -> bool:
    """Whether the group's rules give the user the next word after this member."""
    if user not in group.agents or speaker not in group.agents:
        return False
    successors = rules.successors(group, speaker)
    if group.speaker_selection_method == "round_robin" and successors and not group.requires:
        successors = [group.next_agent(speaker, successors)]
    return successors == [user] and not callable(group.speaker_selection_method)


def sends_what_it_writes(agent: Any) -> bool:
    """Whether the agent's message is sure to be its model's words. If not, they may be redacted or thrown away."""
    if agent.client is None or agent.has_own_reply_functions():
        return False
    if agent.hook_lists["process_message_before_send"] or agent.hook_lists["a_process_message_before_send"]:
        return False
    if any(entry.settings.get(key) for entry in agent.client.entries for key in ("filter_func", "response_format")):
        return False
    return not any(_bridge.overridden(agent, name) for name in _REWRITING_METHODS)


@dataclass
class _Draft:
    """A reply that is being streamed."""

    shown: list[str] = field(default_factory=list)
    held: str = ""  # it may turn out to be a closing TERMINATE, or a fence
    is_in_code: bool = False


class UserView:
    """Turns the core's events into the user's.

    Args:
        chat: The turn's outermost chat. Words said in any other are inner talk.
        speakers: The agents whose words are for the user.
        shows_code: Whether code that is run, and its output, are shown.
        shows_calls: Whether each call's name and status are shown.
        show: Gets the user's events. With None, the view only keeps `text`.
    """

    def __init__(self, chat: Chat, speakers: list[Any], shows_code: bool, shows_calls: bool, show: Show | None) -> None:
        self._chat, self._shows_code, self._shows_calls = chat, shows_code, shows_calls
        self._show: Show = show or (lambda event: None)
        self._speakers = {agent.name for agent in speakers}
        self._live = {agent.name for agent in speakers if show and sends_what_it_writes(agent)}
        self._draft, self._last_message = _Draft(), ""

    @property
    def wants_tokens(self) -> bool:
        return bool(self._live)

    @property
    def text(self) -> str:
        """The newest words that the user could see."""
        return "".join(self._draft.shown) or self._last_message

    def hear(self, event: events.Event) -> None:
        is_outermost = event.chat_id == self._chat.id
        match event:
            case events.Token(agent, text, 0) if is_outermost and agent in self._live:
                self._stream(agent, text)
            case events.DraftWithdrawn(agent) | events.ModelFailed(agent, "reply") if is_outermost:
                self._withdraw(agent)
            case events.MessageSent(sender, _, message, source) if is_outermost and sender in self._speakers:
                if source not in ("tool", "code", "opening"):
                    self._complete(sender, message)
            case events.ToolCalled(agent, name, call_id) if self._shows_calls:
                self._show(events.CallStatus(agent, name, "running", call_id))
            case events.ToolFinished() if self._shows_calls:
                status: Any = "done" if event.succeeded else "failed"
                self._show(events.CallStatus(event.agent, event.name, status, event.call_id))
            case events.CodeStarted() | events.CodeFinished() if self._shows_code and is_outermost:
                self._show(event)

    def _stream(self, agent: str, piece: str) -> None:
        draft = self._draft
        if draft.is_in_code:
            return
        text = draft.held + piece if draft.shown else (draft.held + piece).lstrip()
        # Only the whole message tells whether its code will be run, so the rest waits for that.
        if not self._shows_code and (fence := _FENCE.search(text)) and self._chat_runs_code():
            text, draft.is_in_code = text[: fence.start()], True
        closing = _MAY_CLOSE.search(text, max(0, len(text) - 60))
        assert closing is not None
        draft.held = closing[0]
        self._add(agent, text[: closing.start()])

    def _complete(self, agent: str, message: Json) -> None:
        whole = without_terminate(text_of(message))
        is_unfinished_code = origin_of(message).cut_off and self._chat_runs_code()
        if not self._shows_code and (
            is_unfinished_code or has_code_to_run(message, self._chat.sender, self._chat.recipient)
        ):
            whole = _FENCE.split(whole)[0].rstrip()
        if not whole.startswith("".join(self._draft.shown)):
            self._withdraw(agent)
        self._add(agent, whole[sum(map(len, self._draft.shown)) :])
        self._draft = _Draft()
        if whole:
            self._last_message = whole
            self._show(events.TextEnded(agent, whole))

    def _add(self, agent: str, text: str) -> None:
        if text:
            self._draft.shown.append(text)
            self._show(events.Token(agent, text))

    def _withdraw(self, agent: str) -> None:
        if agent in self._speakers:
            if self._draft.shown:
                self._show(events.DraftWithdrawn(agent))
            self._draft = _Draft()

    def _chat_runs_code(self) -> bool:
        agents = (self._chat.sender, self._chat.recipient, *self._chat.members)
        return any(getattr(agent, "runs_code", False) for agent in agents)
