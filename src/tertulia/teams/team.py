"""`Team` and its `Answer`."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tertulia import _bridge, events
from tertulia.agents.base import BaseAgent, all_agents
from tertulia.agents.budget import Budget
from tertulia.agents.chat import Chat
from tertulia.agents.conversation import run_chat
from tertulia.errors import ConfigError
from tertulia.messages import Json, spelled_out, text_of, without_terminate


@dataclass
class Answer:
    text: str
    stop_reason: events.StopReason | None
    cost: Json
    """As in `ChatResult`."""
    files: list[str]
    """What generated code made or changed in this turn."""
    transcript: list[Json]
    """Every message of this turn, inner talk too, as `{name, role, content}`."""


class Team:
    """A conversation in which `user` stands for the user and talks to `lead`, an agent or a group's manager.

    The user sees the words of `answer_from`: by default the lead or, in a group, whoever spoke last.
    """

    def __init__(self, user: Any, lead: Any, answer_from: Any = None, *, budget: Budget | None = None) -> None:
        if not isinstance(user, BaseAgent) or not isinstance(lead, BaseAgent) or user is lead:
            raise ConfigError("Team takes two agents: the user's proxy, and the agent or GroupChatManager it talks to.")
        if answer_from is not None and (answer_from is user or answer_from not in all_agents(user, lead)):
            raise ConfigError(f"answer_from must be one of the team's agents other than the user, not {answer_from!r}.")
        self.user: Any = user
        self.lead, self.budget = lead, budget
        answer_from = answer_from or lead
        self.answer_from = None if answer_from.hosts_group else answer_from

    @property
    def agents(self) -> list[Any]:
        return all_agents(self.user, self.lead)

    async def _ask(self, text: str, *, budget: Budget | None = None, silent: bool = True) -> Answer:
        """Run until the floor returns to the user. The next call goes on with the same conversation.

        An error, or Ctrl-C, carries the turn so far as `answer`.
        """
        chat = Chat(
            self.user, self.lead, silent, budget=budget or self.budget, user=self.user, answer_from=self.answer_from
        )
        record = _Record(self, chat)
        try:
            with events.subscribe(record.hear):
                await run_chat(chat, text, {}, clear_history=False)
        except BaseException as error:
            with suppress(AttributeError):
                error.answer = record.answer()  # type: ignore[attr-defined]
            raise
        return record.answer()

    ask, a_ask = _bridge.twins(_ask)

    def is_for_user(self, message: events.MessageSent) -> bool:
        """Whether this message would be the answer if the turn ended with it."""
        if self.answer_from is not None:
            return message.sender == self.answer_from.name and message.source != "opening"
        return message.recipient == self.lead.name and message.sender != self.user.name


class _Record:
    def __init__(self, team: Team, chat: Chat) -> None:
        self._team, self._chat = team, chat
        self._text = ""
        self._files: dict[str, None] = {}
        self._transcript: list[Json] = []

    def hear(self, event: events.Event) -> None:
        if isinstance(event, events.CodeFinished):
            self._files.update(dict.fromkeys(event.files))
        elif isinstance(event, events.MessageSent):
            is_result = event.source in ("tool", "code")
            role = "tool" if is_result else "user" if event.sender == self._team.user.name else "assistant"
            self._transcript.append({"name": event.sender, "role": role, "content": spelled_out(event.message)})
            if not is_result and self._team.is_for_user(event):
                self._text = without_terminate(text_of(event.message)) or self._text

    def answer(self) -> Answer:
        return Answer(self._text, self._chat.stop_reason, self._chat.ledger.report(), [*self._files], self._transcript)
