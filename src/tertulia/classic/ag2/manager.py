"""A pattern as a group: its manager, and the steps of our group loop that it does in its own way."""

from typing import Any

from tertulia import _bridge, events
from tertulia.agents.chat import current_chat
from tertulia.agents.conversable import ConversableAgent
from tertulia.agents.replies import ask_for_reply
from tertulia.agents.scope import ReplyContext
from tertulia.classic.ag2.conditions import OnCondition, first_that_holds
from tertulia.classic.ag2.executor import GroupToolExecutor, HandoffInstruction, named_handoffs, notice_of
from tertulia.classic.ag2.inner_chats import InnerChatTarget
from tertulia.classic.ag2.targets import Route, TransitionTarget, to_member
from tertulia.errors import ConfigError, NoEligibleSpeaker
from tertulia.groups import prompts, selection
from tertulia.groups.group import Choice
from tertulia.groups.groupchat import GroupChat
from tertulia.groups.manager import GroupChatManager
from tertulia.groups.run import GroupRun
from tertulia.messages import Json, Origin, calls_in
from tertulia.session import Session


class PatternRun(GroupRun):
    """Chooses speakers by handoffs, and gives each reply its handoff tools."""

    manager: "PatternManager"

    async def _begin(self) -> None:
        await super()._begin()
        self.manager.share_context()
        self.manager.context_variables.add_new_variables(self.manager.notes.setdefault("variables", []))
        self.manager.notes.pop("route", None)
        self._is_opening = True
        self._caller: Any = None
        self._open_handoffs: dict[str, OnCondition] = {}
        self._hidden_tools: set[str] = set()

    async def _choose(self, last_speaker: Any) -> Choice:
        manager = self.manager
        if not self._is_opening and calls_in(self.group.messages[-1]):
            return Choice(manager.executor, "rule", "it runs the calls")
        route, why = await self._route_after(last_speaker)
        self._is_opening = False
        if route.method == "end":
            if chat := current_chat():
                chat.stop("terminated")
            raise NoEligibleSpeaker
        choice = await self._follow(route, why, last_speaker)
        for name, text in route.notes:
            await self._tell([manager.member(name) if name else choice.speaker], text, Origin(announced=True))
        return choice

    async def _route_after(self, speaker: Any) -> tuple[Route, str]:
        manager, notes = self.manager, self.manager.notes
        # A team's next message is the user's reply, if the last turn ended by turning to the user.
        if self._is_opening and not (
            notes.pop("waits_for_user", False) and manager.has_member(notes.get("last_agent"))
        ):
            notes["last_agent"] = None
            return to_member(manager.pattern.initial_agent.name), "the initial agent"
        if route := notes.pop("route", None):
            return Route(*route), "a handoff"
        if speaker is manager.executor:
            return to_member(self._caller.name), "it made the call"
        if owner := manager.owner_of(speaker):
            return to_member(owner.name), "its nested chat is over"
        target = manager.pattern.after_work_of(speaker, manager, self.group.messages)
        if target is None and speaker is manager.user_agent and notes["last_agent"]:
            return to_member(notes["last_agent"]), "the user answered it"
        return await (target or manager.pattern.group_after_work).route(speaker, manager), "after-work"

    async def _follow(self, route: Route, why: str, last_speaker: Any) -> Choice:
        candidates = [self.manager.member(name) for name in route.candidates] or self.manager.members
        if len(candidates) == 1:
            return Choice(candidates[0], "rule", why)
        self.group.select_speaker_prompt_template = _as_template(route.question) or prompts.SELECTOR_QUESTION
        return await selection.among(self.group, route.method, last_speaker, self.manager, candidates)

    async def _reply_of(self, choice: Choice) -> ReplyContext:
        manager, speaker = self.manager, choice.speaker
        events.emit(events.SpeakerChosen(manager.name, speaker.name, choice.reason, choice.detail))
        if speaker is manager.executor:
            names = [str(call.get("name")) for call in calls_in(self.group.messages[-1])]
            speaker.prepare(manager, self._caller, names, self._open_handoffs)
            return await ask_for_reply(speaker, sender=manager)
        if manager.owner_of(speaker):
            return await ask_for_reply(speaker, sender=manager)
        context = await self._members_reply(speaker)
        if speaker is not manager.user_agent:
            manager.notes["last_agent"] = speaker.name
        elif context.reply is None:
            manager.notes["waits_for_user"] = True
        if context.reply is not None:
            manager.last_member = self._caller = speaker
        return context

    async def _members_reply(self, speaker: ConversableAgent) -> ReplyContext:
        manager, messages = self.manager, speaker.chat_messages[self.manager]
        await _bridge.through(speaker).a_update_agent_state_before_reply(messages)
        if target := first_that_holds(speaker.handoffs.context_conditions, speaker, messages):
            manager.notes["route"] = (await target.route(speaker, manager)).as_json()
            # As a tool's, the notice is never taken for the answer to the user.
            return ReplyContext(speaker, reply=notice_of(target), origin=Origin("tool"))
        if manager.pattern.exclude_transit_message:
            self._hidden_tools = self._hidden_tools or {name for one in manager.members for name in named_handoffs(one)}
            self._hidden_tools.update(named_handoffs(speaker))  # the program may have added one meanwhile
        instruction = HandoffInstruction(speaker, messages, self._hidden_tools)
        self._open_handoffs = instruction.open
        return await ask_for_reply(speaker, instruction, sender=manager)


def _as_template(question: str | None) -> str:
    return (question or "").replace("{", "{{").replace("}", "}}").replace("{{agentlist}}", "{agentlist}")


class PatternManager(GroupChatManager):
    """The manager of a pattern's group. Beside the members, the group holds agents that are never candidates.

    Args:
        pattern: The pattern.
        user_agent: Who stands for the user, if anyone does.
        max_rounds: The most messages in one run.
        in_session: Keep the context in the `Session`, so that it is stored and forked with the conversation.
    """

    run_class = PatternRun

    def __init__(self, pattern: Any, user_agent: Any, max_rounds: int, in_session: bool = False) -> None:
        self.pattern, self.user_agent = pattern, user_agent
        self.members = list(dict.fromkeys([*pattern.agents, *([user_agent] if user_agent else [])]))
        self.executor = GroupToolExecutor(user_agent)
        self.last_member: Any = None
        self._notes: Json | None = None if in_session else {}
        self._hosts: dict[tuple[Any, TransitionTarget], ConversableAgent] = {}
        self._owners: dict[ConversableAgent, Any] = {}
        group = GroupChat(list(self.members), max_round=max_rounds)
        group.agents.append(self.executor)  # after the speaker graph is drawn, so that no selector hears of it
        super().__init__(group, **pattern.group_manager_args)
        self.context_variables = pattern.context_variables
        if in_session:
            self.context_variables.keep_in_session()
        self._check()
        self.share_context()

    @property
    def notes(self) -> Json:
        """What the choice of the next speaker depends on, beside the messages."""
        if self._notes is not None:
            return self._notes
        notes: Json = Session.current().state.setdefault("_pattern", {})
        return notes

    def share_context(self) -> None:
        """Give every agent of the group this manager's context variables."""
        for agent in self.groupchat.agents:
            agent.context_variables = self.context_variables

    def has_member(self, name: str | None) -> bool:
        """Whether one of the pattern's own agents has this name."""
        return any(member.name == name for member in self.members)

    def member(self, name: str) -> Any:
        """The group's agent of this name, or else `ValueError`."""
        if agent := self.groupchat.agent_by_name(name):
            return agent
        names = ", ".join(member.name for member in self.members)
        raise ConfigError(f"A handoff leads to {name}, but the pattern's agents are {names}. Add it to `agents`.")

    def add_hidden(self, name: str) -> ConversableAgent:
        """Add an agent that hears the group, but that only the pattern itself makes speak."""
        agent = ConversableAgent(name, "", lambda _: False, human_input_mode="NEVER", llm_config=False)
        agent.context_variables = self.context_variables
        agent.chat_messages[self] += self.executor.chat_messages[self]
        self.groupchat.agents.append(agent)
        return agent

    def host_of(self, target: InnerChatTarget, owner: Any) -> ConversableAgent:
        """The hidden member that holds this target's chat for `owner`."""
        if (owner, target) not in self._hosts:
            number = 1 + sum(one is owner for one in self._owners.values())
            host = self._hosts[owner, target] = self.add_hidden(f"{owner.name}_nested_{number}")
            self._owners[host] = owner
            target.set_up(host)
        return self._hosts[owner, target]

    def owner_of(self, agent: Any) -> Any:
        """Whose nested chat this agent holds, if anyone's."""
        return self._owners.get(agent)

    def _check(self) -> None:
        names = [member.name for member in self.members]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ConfigError(f"Several of the pattern's agents are called {repeated[0]}. Give each its own name.")
        if self.pattern.initial_agent not in self.members:
            raise ConfigError(f"initial_agent must be one of the pattern's agents: {', '.join(names)}.")
        self.pattern.check(self)
        for member in self.members:
            if member.handoffs.llm_conditions and member.client is None:
                raise ConfigError(f"{member.name} has an OnCondition, but no model to judge it. Give it an llm_config.")
            for target in (*member.handoffs.targets(), self.pattern.group_after_work):
                target.check(self)
                if isinstance(target, InnerChatTarget):
                    self.host_of(target, member)
