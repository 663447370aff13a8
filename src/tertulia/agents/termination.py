"""The first step of every reply: stop, ask the person, or carry on."""

from collections.abc import Callable
from typing import Any

from tertulia import _bridge, events
from tertulia.agents.base import all_agents, messages_to_answer
from tertulia.agents.chat import Chat, is_team_user
from tertulia.agents.code_replies import CodeMixin
from tertulia.agents.human_input import HumanInputMixin, ask_person
from tertulia.agents.protocol import Agent
from tertulia.agents.scope import MaybeReply, reply_context
from tertulia.errors import ConfigError
from tertulia.messages import TERMINATE, Json, calls_in, closes_with_terminate, origin_of, spelled_out, text_of


def is_exactly_terminate(message: Json) -> bool:
    return text_of(message) == TERMINATE


class TerminationMixin(HumanInputMixin, CodeMixin):
    def _set_up_termination(self, is_termination_msg: Callable[[Json], Any] | None) -> None:
        if not (is_termination_msg is None or callable(is_termination_msg)):
            raise ConfigError(
                'is_termination_msg must be a function, like lambda message: "DONE" in message["content"].'
            )
        self._is_termination_msg = is_termination_msg or is_exactly_terminate

    def check_termination_and_human_reply(
        self, messages: list[Json] | None = None, sender: Agent | None = None, config: Any = None
    ) -> MaybeReply:
        """The reply function that stops on a termination message or at the reply limit, or lets the person answer."""
        return _bridge.run(self.__check_termination(messages, sender))

    async def a_check_termination_and_human_reply(
        self, messages: list[Json] | None = None, sender: Agent | None = None, config: Any = None
    ) -> MaybeReply:
        """The async form of `check_termination_and_human_reply`."""
        return await _bridge.a_run(self.__check_termination(messages, sender))

    async def __check_termination(self, messages: list[Json] | None, sender: Agent | None) -> MaybeReply:
        context = reply_context(self)
        messages = context.full_history or messages_to_answer(self, messages, sender)
        last = messages[-1] if messages else {}
        is_answered = is_team_user(self) and not self.__has_work(messages)
        mode = "NEVER" if is_answered else self.human_input_mode  # a team's user answers with the next `ask`
        counter, limit = self._consecutive_auto_reply_counter, self.max_consecutive_auto_reply(sender)
        at_limit = counter[sender] >= limit
        is_over = await self.is_chat_over(messages, sender)

        typed = ""
        ending: events.StopReason | None = "terminated" if is_over else None
        if mode == "ALWAYS" or (mode == "TERMINATE" and (is_over or at_limit)):
            typed = await ask_person(self, self.__prompt(sender, is_over), spelled_out(last))
            if typed:
                ending = "exit" if typed.strip().lower() == "exit" else None
            else:
                events.emit(events.InputSkipped(self.name))
        elif at_limit and not is_over:
            ending = "terminated" if is_answered else "max_auto_reply"

        if ending:
            counter[sender], context.stop_reason = 0, ending
            return True, None
        if typed or limit == 0:
            counter[sender] = 0
            context.origin.source = "person" if typed else "program"
            return True, _typed_reply(typed, last)
        counter[sender] += 1
        if mode != "NEVER":
            events.emit(events.AutoReplying(self.name))
        return False, None

    async def is_chat_over(self, messages: list[Json], sender: Agent | None) -> bool:
        """For the core: whether the last message ends the chat, by `is_termination_msg` or else by our own test."""
        if not messages:
            return False
        last = messages[-1]
        if self._is_termination_msg is not is_exactly_terminate:
            return bool(await _bridge.inline(self._is_termination_msg, {**last, "content": text_of(last)}))
        if calls_in(last):
            return False
        # In a group, one model finishing its part must not end the chat for the others.
        in_group = getattr(sender, "hosts_group", False)
        is_strict = self.hosts_group or (in_group and self.client is not None)
        if is_strict or origin_of(last).source != "model":
            return is_exactly_terminate(last)
        runners = (sender, self) if in_group else (self,)
        return closes_with_terminate(text_of(last)) and not has_code_to_run(last, *runners)

    def __has_work(self, messages: list[Json]) -> bool:
        return bool(messages and calls_in(messages[-1])) or self.pending_code(messages) is not None

    def __prompt(self, sender: Agent | None, is_over: bool) -> str:
        """Chat front ends look for its first words, to show their buttons."""
        opening = f"Provide feedback to {sender.name if sender else 'the sender'}"
        enter = "end the chat" if is_over else "use the automatic reply"
        return f"{opening}. Press Enter to {enter}, or type 'exit' to stop: "


def closes_team_turn(chat: Chat, message: Json) -> bool:
    """Whether a message from the team's `answer_from` is its last of this turn."""
    is_closing = closes_with_terminate(text_of(message)) and not calls_in(message)
    return is_closing and not has_code_to_run(message, chat.sender, chat.recipient)


def has_code_to_run(message: Json, *agents: Any) -> bool:
    if origin_of(message).code_ran:
        return False
    received = [{**message, "role": "user"}]
    return any(isinstance(agent, CodeMixin) and agent.pending_code(received) for agent in all_agents(*agents))


def _typed_reply(typed: str, last: Json) -> Json:
    """Each call that the person interrupted still needs a result."""
    interrupted = {"content": "USER INTERRUPTED"}
    results = [{"role": "tool", "tool_call_id": call.get("id"), **interrupted} for call in last.get("tool_calls") or ()]
    if call := last.get("function_call"):
        results.append({"role": "function", "name": call.get("name"), **interrupted})
    return {"role": "user", "content": typed, **({"tool_responses": results} if results else {})}
