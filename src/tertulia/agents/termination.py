"""The first step of every reply: stop, ask the person, or carry on."""

from typing import Any

from tertulia import _bridge, effects, events
from tertulia.agents import replies
from tertulia.agents.chat import Chat, current_chat
from tertulia.agents.code_replies import pending_code
from tertulia.agents.protocol import Agent
from tertulia.agents.state import AgentState, everyone, is_exactly_terminate
from tertulia.io import streams
from tertulia.messages import Json, calls_in, closes_with_terminate, origin_of, spelled_out, text_of


async def get_human_input(self: AgentState, prompt: str) -> str:
    """Ask the person behind this agent. Override it to ask some other way."""
    return await streams.read(prompt)


async def ask_person(agent: AgentState, prompt: str, about: str = "", **details: Any) -> str:
    """`about` is the text in question, for a person who has not seen the transcript."""
    effect = effects.Effect("input", agent.name, {"prompt": prompt, "about": about, **details}, idempotent=True)
    answer: str = await effects.perform(effect, lambda: _bridge.route(agent, "get_human_input", prompt)) or ""
    if (chat := current_chat.get()) and chat.sender is agent:
        chat.human_input.append(answer)
    return answer


async def check_termination_and_human_reply(
    self: AgentState, messages: list[Json] | None = None, sender: Agent | None = None, config: Any = None
) -> replies.Verdict:
    """Stop on a termination message or at the reply limit, and let the person answer where the input mode says so."""
    turn = replies.turn_of(self)
    messages = turn.heard or replies.history(self, messages, sender)
    last = messages[-1] if messages else {}
    is_answered = replies.has_the_floor_back(self) and not _has_work(self, messages)
    mode = "NEVER" if is_answered else self.human_input_mode  # a team's user answers with the next `ask`
    counter, limit = self._consecutive_auto_reply_counter, self.max_consecutive_auto_reply(sender)
    at_limit = counter[sender] >= limit
    is_over = await is_termination(self, messages, sender)

    typed = ""
    ending: events.StopReason | None = "terminated" if is_over else None
    if mode == "ALWAYS" or (mode == "TERMINATE" and (is_over or at_limit)):
        typed = await ask_person(self, _prompt(self, sender, is_over), spelled_out(last))
        if typed:
            ending = "exit" if typed.strip().lower() == "exit" else None
        else:
            events.emit(events.InputSkipped(self.name))
    elif at_limit and not is_over:
        ending = "terminated" if is_answered else "max_auto_reply"

    if ending:
        counter[sender], turn.declined = 0, ending
        return True, None
    if typed or limit == 0:
        counter[sender] = 0
        turn.source = "person" if typed else "program"
        return True, _typed_reply(typed, last)
    counter[sender] += 1
    if mode != "NEVER":
        events.emit(events.AutoReplying(self.name))
    return False, None


async def is_termination(agent: AgentState, messages: list[Json], sender: Agent | None) -> bool:
    if not messages:
        return False
    last = messages[-1]
    if agent._is_termination_msg is not is_exactly_terminate:
        return bool(await _bridge.inline(agent._is_termination_msg, {**last, "content": text_of(last)}))
    if calls_in(last):
        return False
    # In a group, one model finishing its part must not end the chat for the others.
    in_group = getattr(sender, "_hosts_group", False)
    is_strict = agent._hosts_group or (in_group and agent.client is not None)
    if is_strict or origin_of(last).source != "model":
        return is_exactly_terminate(last)
    runners = (sender, agent) if in_group else (agent,)
    return closes_with_terminate(text_of(last)) and not _awaits_a_run(last, *runners)


def closes_team_turn(chat: Chat, message: Json) -> bool:
    is_closing = closes_with_terminate(text_of(message)) and not calls_in(message)
    return is_closing and not _awaits_a_run(message, chat.sender, chat.recipient)


def _awaits_a_run(message: Json, *agents: Any) -> bool:
    received = {**message, "role": "user"}
    return not origin_of(message).code_ran and any(pending_code(agent, [received]) for agent in everyone(*agents))


def _has_work(agent: AgentState, messages: list[Json]) -> bool:
    return bool(messages and calls_in(messages[-1])) or pending_code(agent, messages) is not None


def _prompt(agent: AgentState, sender: Agent | None, is_over: bool) -> str:
    who = f"As {agent.name}, reply" if agent.human_input_mode == "ALWAYS" else "Reply"
    enter = "end the chat" if is_over else "use the automatic reply"
    return f"{who} to {sender.name if sender else 'the sender'}. Press Enter to {enter}, or type 'exit' to stop: "


def _typed_reply(typed: str, last: Json) -> Json:
    """Each call that the person cut off still needs a result."""
    cut_off = "USER INTERRUPTED"
    results = [
        {"role": "tool", "tool_call_id": call.get("id"), "content": cut_off} for call in last.get("tool_calls") or ()
    ]
    if call := last.get("function_call"):
        results.append({"role": "function", "name": call.get("name"), "content": cut_off})
    return {"role": "user", "content": typed, **({"tool_responses": results} if results else {})}
