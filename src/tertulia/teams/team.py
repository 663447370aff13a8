"""`Team`: agents behind one question-and-answer call."""

import os
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tertulia import _bridge, events, session
from tertulia.agents.base import all_agents
from tertulia.agents.budget import Budget
from tertulia.agents.chat import Chat
from tertulia.agents.conversable import ConversableAgent
from tertulia.agents.conversation import run_chat
from tertulia.errors import ConfigError, Refused
from tertulia.messages import Json, origin_of, spelled_out, text_of, without_terminate
from tertulia.teams import attachments
from tertulia.teams.answer import Answer
from tertulia.teams.output import Output
from tertulia.teams.user_view import Show, UserView, speaks_only_to
from tertulia.usage import Ledger

Check = Callable[[str], str | Awaitable[str]]
Files = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


class Team:
    """A conversation between a user and some agents. Each `ask` is one turn, and goes on from the last.

    Args:
        user: The proxy that stands for the user. It runs the team's code and calls.
        lead: The agent that it talks to: an assistant, a group's manager or an AG2 pattern.
        answer_from: Whose words are the answer. By default the lead or, in a group, whoever spoke last.
        budget: Caps on each turn.
        output: A pydantic model. The answer must be JSON that fits it, and is given as `Answer.value`.
        check_input: Takes the user's message before anything reads or stores it. It returns the text to use, or raises
            `Refused`.
        check_answer: The same for the answer, before any of it is shown.
        stream: What the user sees while a turn runs. By default, the words that are addressed to them and the name
            and status of each call. True adds code and its output, and a group's `answer_from`. False shows nothing.
    """

    def __init__(
        self,
        user: ConversableAgent,
        lead: Any,
        answer_from: ConversableAgent | None = None,
        *,
        budget: Budget | None = None,
        output: type | None = None,
        check_input: Check | None = None,
        check_answer: Check | None = None,
        stream: bool | None = None,
    ) -> None:
        self._runs_own_tools = hasattr(lead, "manager_for")
        if self._runs_own_tools:  # an AG2 pattern
            lead = lead.manager_for(user)
        if not isinstance(user, ConversableAgent) or not isinstance(lead, ConversableAgent) or user is lead:
            raise ConfigError("Team takes two agents: the user's proxy, and the agent or GroupChatManager it talks to.")
        if answer_from is not None and (answer_from is user or answer_from not in all_agents(user, lead)):
            raise ConfigError(f"answer_from must be one of the team's agents other than the user, not {answer_from!r}.")
        if not all(check is None or callable(check) for check in (check_input, check_answer)):
            raise ConfigError(
                "check_input and check_answer must be functions that take text and return the text to use."
            )
        self.user: ConversableAgent = user
        self.lead: Any = lead
        answer_from = answer_from or lead
        self.answer_from: Any = None if answer_from.hosts_group else answer_from
        self.budget, self.check_input, self.check_answer, self.streams = budget, check_input, check_answer, stream
        self.output = None if output is None else Output(output)
        self.session = session.Session()

    @property
    def agents(self) -> list[Any]:
        """The user's proxy, the lead, and the members of their groups and nested chats."""
        return all_agents(self.user, self.lead)

    def ask(self, text: str, *, files: Files = (), budget: Budget | None = None, silent: bool = True) -> Answer:
        """Run one turn: until it is the user's turn to speak again.

        Args:
            text: The user's message.
            files: Files or folders to attach. They are copied into the work folder, so the originals never change.
            budget: Caps on this turn, instead of the team's.
            silent: With False, the classic transcript is printed.

        Returns:
            The answer. An error, or Ctrl-C, carries the turn so far as `answer`.
        """
        return _bridge.run(self._ask(text, files, None, budget, silent))

    async def a_ask(self, text: str, *, files: Files = (), budget: Budget | None = None, silent: bool = True) -> Answer:
        """The async form of `ask`."""
        return await _bridge.a_run(self._ask(text, files, None, budget, silent))

    def stream(
        self, text: str, *, files: Files = (), budget: Budget | None = None
    ) -> Generator[events.Event | Answer, None, None]:
        """As `ask`, but yield the events that the user may see, and then the `Answer`. Closing it stops the turn.

        The turn runs as an async one does, so sync tools are called on a worker thread.
        """
        return _bridge.iterate(self.a_stream(text, files=files, budget=budget))

    def a_stream(
        self, text: str, *, files: Files = (), budget: Budget | None = None
    ) -> AsyncGenerator[events.Event | Answer, None]:
        """The async form of `stream`."""

        def turn(show: Show) -> Awaitable[Answer]:
            return self._ask(text, files, show, budget, True)

        return _bridge.stream(turn)

    async def _ask(self, text: str, files: Files, show: Show | None, budget: Budget | None, silent: bool) -> Answer:
        with (session.active() or self.session).use():
            try:
                text = await self.checked_input(text)
            except Refused as refusal:
                return Answer(str(refusal), "refused", Ledger().report(), [], [])
            attached = await _bridge.call(attachments.copy_in, files, self.agents) if files else []
            return await self.take_turn(text, attached=attached, show=show, budget=budget, silent=silent)

    # The steps of `ask`, for a runtime that stores the conversation between them

    async def checked_input(self, text: str) -> str:
        """For the core: the message as `check_input` passes it. Raises `Refused`."""
        return await _checked("check_input", self.check_input, text)

    async def checked_answer(self, text: str) -> str:
        """For the core: words for the user, as `check_answer` passes them. Raises `Refused`."""
        return await _checked("check_answer", self.check_answer, text)

    async def take_turn(
        self,
        text: str,
        *,
        attached: Sequence[str] = (),
        show: Show | None = None,
        budget: Budget | None = None,
        silent: bool = True,
    ) -> Answer:
        """For the core: one turn, on a checked message and on files that are already in the work folder."""
        self._find_executors()
        chat = Chat(self.user, self.lead, silent, budget=budget or self.budget)
        chat.user, chat.answer_from, chat.instruction = self.user, self.answer_from, self.output
        if attached:
            chat.attached = attachments.paths_of(attached, self.agents)
            chat.attachment_parts = await _bridge.call(attachments.describe, attached, self.agents)
            session.Session.current().attachments.update(zip(attached, chat.attached, strict=True))
        chat.attachment_parts = await attachments.with_passages(chat.attachment_parts, text, self.agents)
        view = UserView(chat, self._visible_speakers(), self._shows_code, self.streams is not False, show)
        turn = _TurnRecord(self, chat, view)
        try:
            with events.subscribe(turn.hear, tokens=view.wants_tokens):
                fit = turn.fit_output if self.output else None
                await run_chat(chat, text, {}, clear_history=False, summary_method=fit, copies_history=False)
            return await turn.answer()
        except BaseException as error:
            with suppress(AttributeError):
                error.answer = turn.so_far()  # type: ignore[attr-defined]
            raise

    def is_for_user(self, message: events.MessageSent) -> bool:
        """For the core: whether this message would be the answer if the turn ended with it."""
        if self.answer_from is not None:
            return message.sender == self.answer_from.name and message.source != "opening"
        return message.sender != self.user.name and message.recipient == str(self.lead.name)

    @property
    def _shows_code(self) -> bool:
        return bool(self.streams) and self.check_answer is None

    def _visible_speakers(self) -> list[Any]:
        """The agents whose words the user may see before the turn has ended."""
        if self.streams is False or self.output or self.check_answer:
            return []
        if not self.lead.hosts_group:
            return [self.lead] if self.answer_from is self.lead else []
        group = self.lead.groupchat
        if self.answer_from is None:
            return [member for member in all_agents(*group.agents) if member is not self.user] if self.streams else []
        return [self.answer_from] if self.streams or speaks_only_to(self.answer_from, self.user, group) else []

    def _find_executors(self) -> None:
        """Those of an agent's `functions` that nobody runs go to the user's proxy, or else to the agent itself."""
        if self._runs_own_tools:
            return
        present = self.lead.groupchat.agents if self.lead.hosts_group else [self.user, self.lead]
        ours = [agent for agent in present if isinstance(agent, ConversableAgent)]
        for agent in ours:
            for name, function in agent.offered_functions().items():
                if name in agent.own_function_names and not any(other.can_execute_function(name) for other in ours):
                    (self.user if self.user in ours else agent).register_for_execution(name)(function)


async def _checked(name: str, check: Check | None, text: str) -> str:
    if check is None:
        return text
    passed = await _bridge.call(check, text)
    if not isinstance(passed, str):
        raise ConfigError(f"{name} must return the text to use, or raise Refused. It returned {type(passed).__name__}.")
    return passed


class _TurnRecord:
    """Collects one turn's events into its `Answer`."""

    def __init__(self, team: Team, chat: Chat, view: UserView) -> None:
        self._team, self._chat, self._view = team, chat, view
        self._transcript: list[Json] = []
        self._text, self._is_cut_off, self._is_typed = "", False, False
        self._author_name = team.lead.name

    def hear(self, event: events.Event) -> None:
        self._view.hear(event)
        if not isinstance(event, events.MessageSent):
            return
        is_result = event.source in ("tool", "code")
        role = "tool" if is_result else "user" if event.sender == self._team.user.name else "assistant"
        self._transcript.append({"name": event.sender, "role": role, "content": spelled_out(event.message)})
        if not is_result and self._team.is_for_user(event) and (text := without_terminate(text_of(event.message))):
            self._text, self._is_cut_off, self._author_name = text, origin_of(event.message).cut_off, event.sender

    @_bridge.callback
    async def fit_output(self, *_: object) -> None:
        """Runs as the chat's summary does, so that its model calls count in the turn's cost and budget."""
        team = self._team
        if team.output is None or self._chat.stop_reason == "exit":
            return
        author = next((agent for agent in team.agents if agent.name == self._author_name), team.lead)
        history = author.chat_messages[team.user if author is team.lead else team.lead]
        try:
            self._text, self._is_typed = await team.output.repaired(self._text, author, history), True
        except Refused as refusal:
            self._chat.stop_reason, self._chat.refusal = "refused", str(refusal)

    def so_far(self) -> Answer:
        """A turn that was cut short has no answer, so its text is only what the user could already see."""
        chat = self._chat
        return Answer(self._view.text, chat.stop_reason, chat.ledger.report(), [*chat.files], self._transcript)

    async def answer(self) -> Answer:
        answer, output = self.so_far(), self._team.output
        if answer.stop_reason == "budget":
            return answer
        text = self._chat.refusal if answer.stop_reason == "refused" else self._text
        try:
            text = await self._team.checked_answer(text) if text else ""
        except Refused as refusal:
            return replace(answer, text=str(refusal), stop_reason="refused")
        value = output.parse(text) if output and self._is_typed else None
        text = text if output else attachments.with_links(text)
        return replace(answer, text=text, value=value, cut_off=self._is_cut_off and not self._is_typed)
