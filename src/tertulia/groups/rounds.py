"""A group's loop: pass a message round, choose a speaker, take its reply."""

import re
from typing import TYPE_CHECKING, Any

from tertulia import _bridge, events
from tertulia.agents import replies
from tertulia.agents.chat import Chat, current_chat, in_a_chat
from tertulia.agents.delivery import QUIETLY, Letter, post
from tertulia.agents.termination import is_termination
from tertulia.errors import NoEligibleSpeaker
from tertulia.groups import rules
from tertulia.groups.groupchat import GroupChat
from tertulia.groups.handoff import Handoff
from tertulia.groups.selection import Choice
from tertulia.groups.selector import PersonEnded
from tertulia.messages import Json, Message, Origin, as_dict, origin_of, start_of_last, text_of

if TYPE_CHECKING:
    from tertulia.groups.manager import GroupChatManager


async def run_chat(
    self: "GroupChatManager", messages: list[Json] | None = None, sender: Any = None, config: GroupChat | None = None
) -> replies.Verdict:
    """Run the group from the last of `messages` until it ends."""
    opening, group = replies.history(self, messages, sender)[-1], config or self.groupchat

    async def talk() -> None:
        chat = current_chat.get()
        assert chat is not None
        chat.members = group.agents
        with events.muted_if(self._silent):
            chat.stop(await _rounds(self, group, chat, opening, sender or self))

    await in_a_chat(sender or self, self, talk)
    return True, None


async def _rounds(
    manager: "GroupChatManager", group: GroupChat, chat: Chat, message: Json, speaker: Any
) -> events.StopReason:
    resumed, manager._resumed = manager._resumed, None
    group._spoken, group._is_opening, group._handed_to = set(resumed or ()), not resumed, None
    if group.send_introductions:
        await _tell(manager, group.agents, group.introductions_msg(), Origin(announced=True))
    rounds = 0
    while True:
        await share(manager, group, message, speaker)
        rounds += 1
        if chat.stop_reason or await is_termination(manager, group.messages, speaker):
            return "terminated"
        if rounds >= group.max_round:
            return "max_round"
        try:
            turn = await _next_turn(manager, group, speaker)
        except NoEligibleSpeaker as ending:
            return "terminated" if isinstance(ending, PersonEnded) else "no_speaker"
        if turn.reply is None:
            return turn.declined
        speaker, group._is_opening = turn.agent, False
        if group.enable_clear_history and isinstance(turn.reply, dict) and turn.source in ("person", "program"):
            turn.reply = {**turn.reply, "content": manager.clear_agents_history(turn.reply, group)}
        options = {"request_reply": False, "silent": events.muted.get()}
        await post(Letter(speaker, turn.reply, manager, Origin(turn.source), options))
        message = manager._oai_messages[speaker][-1]


async def share(manager: "GroupChatManager", group: GroupChat, message: Json, speaker: Any) -> None:
    """Record a message and pass it to every member but its author."""
    origin = origin_of(message)
    shared = Message.of(message, origin)
    group.append(shared, speaker)
    manager._last_speaker = speaker
    if origin.source != "tool":  # running another's call is not having one's say
        group._spoken.add(speaker)
    if isinstance(message.get("content"), list):  # the record is text, but members get the images
        shared = Message.of({**shared, "content": message["content"]}, origin)
    await _tell(manager, [agent for agent in group.agents if agent is not speaker], shared, origin)


async def recall(manager: "GroupChatManager", message: Json, author: Any, origin: Origin) -> None:
    """Put a message that was said earlier, or elsewhere, in everyone's history."""
    if author is not manager:
        await post(Letter(author, message, manager, origin, QUIETLY))
    await share(manager, manager.groupchat, Message.of(message, origin), author)


async def _tell(manager: "GroupChatManager", members: list[Any], message: Json | str, origin: Origin) -> None:
    # A send hook may change its message in place, so each member's is a copy.
    await post(*(Letter(manager, as_dict(message).copy(), member, origin, QUIETLY) for member in members))


async def _next_turn(manager: "GroupChatManager", group: GroupChat, last: Any) -> replies.Turn:
    try:
        group._choice = None
        speaker = await _bridge.route(group, "select_speaker", last, manager)
        if speaker is None:
            raise NoEligibleSpeaker
        choice: Choice | None = group._choice
        if choice is None or choice.speaker is not speaker:  # an override had the last word
            choice = Choice(speaker, "rule", "select_speaker")
        return await _turn(manager, group, choice)
    except KeyboardInterrupt:
        admin = group.agent_by_name(group.admin_name)
        if admin is None:
            raise
        return await _turn(manager, group, Choice(admin, "rule", "Ctrl-C gives the admin the floor"))


async def _turn(manager: "GroupChatManager", group: GroupChat, choice: Choice) -> replies.Turn:
    speaker = choice.speaker
    events.emit(events.SpeakerChosen(manager.name, speaker.name, choice.reason, choice.detail))
    if str(group.speaker_selection_method).lower() != "handoff":
        return await replies.take_turn(speaker, sender=manager)
    handoff = Handoff(group.agents, rules.ready(group, rules.successors(group, speaker), group._spoken | {speaker}))
    turn = await replies.take_turn(speaker, handoff, sender=manager)
    content = as_dict(turn.reply or "").get("content")
    if content and isinstance(content, str) and turn.source not in ("tool", "code"):
        text, owed = handoff.finish(content)
        turn.reply = {**turn.reply, "content": text} if isinstance(turn.reply, dict) else text
        if owed:
            events.emit(events.Token(speaker.name, owed))
    group._handed_to = handoff.named
    return turn


def clear_agents_history(self: "GroupChatManager", reply: Json, groupchat: GroupChat) -> Any:
    """Carry out any `clear history [agent] [n]` in the reply, and give its content without that."""
    either = "|".join(map(re.escape, sorted(groupchat.agent_names, key=len, reverse=True)))
    pattern = rf"\bclear history\b(?:[ \t]+({either})(?!\w))?(?:[ \t]+(\d{{1,9}})\b)?\.?[ \t]*"
    command = re.search(pattern, text_of(reply), re.IGNORECASE)
    if command is None:
        return reply.get("content")
    name, keep = command[1], int(command[2] or 0)
    if "tool_responses" in reply:  # results need their call
        keep = max(keep, 1)
    if name is None:
        del groupchat.messages[: start_of_last(groupchat.messages, keep)]
    for agent in groupchat.agents:
        if name is None or agent.name.lower() == name.lower():
            agent.clear_history(nr_messages_to_preserve=keep)
    return (command.string[: command.start()] + command.string[command.end() :]).strip()
