"""A group's loop: pass a message round, choose a speaker, take its reply."""

import re
from dataclasses import dataclass
from typing import Any

from tertulia import _bridge, events
from tertulia.agents.chat import Chat, current_chat, in_a_chat
from tertulia.agents.conversable import ConversableAgent
from tertulia.agents.delivery import STORE_ONLY, broadcast, deliver
from tertulia.agents.replies import ask_for_reply
from tertulia.agents.scope import Envelope, ReplyContext
from tertulia.errors import NoEligibleSpeaker
from tertulia.groups.group import Choice, Progress
from tertulia.groups.groupchat import GroupChat
from tertulia.groups.handoff import ask_with_handoff
from tertulia.groups.selector import PersonEnded
from tertulia.messages import Json, Message, Origin, origin_of, start_of_last, text_of


@dataclass
class GroupRun:
    """One group, from an opening message until it stops."""

    manager: ConversableAgent
    group: GroupChat

    async def run(self, opening: Json, opener: Any, silent: bool) -> None:
        """Hold the rounds, in the chat that the opener has with the manager."""

        async def talk() -> None:
            chat = current_chat()
            assert chat is not None
            chat.members = self.group.agents
            with events.muted_if(silent):
                await self._begin()
                chat.stop(await self._rounds(chat, opening, opener))

        await in_a_chat(opener, self.manager, talk)

    async def _begin(self) -> None:
        earlier = self.group.run_progress
        self.group.run_progress = Progress(earlier.spoken) if earlier.is_resumed else Progress(is_opening=True)
        if self.group.send_introductions:
            await self._tell(self.group.agents, self.group.introductions_msg(), Origin(announced=True))

    async def _rounds(self, chat: Chat, message: Json, speaker: Any) -> events.StopReason:
        rounds = 0
        while True:
            await self.share(message, speaker)
            rounds += 1
            if chat.stop_reason or await self.manager.is_chat_over(self.group.messages, speaker):
                return "terminated"
            if rounds >= self.group.max_round:
                return "max_round"
            try:
                context = await self._next_reply(speaker)
            except NoEligibleSpeaker as ending:
                return "terminated" if isinstance(ending, PersonEnded) else "no_speaker"
            if context.reply is None:
                return context.stop_reason
            speaker, self.group.run_progress.is_opening = context.agent, False
            message = await self._send_to_manager(speaker, context.reply, context.origin)

    async def _next_reply(self, last_speaker: Any) -> ReplyContext:
        try:
            return await self._reply_of(await self._choose(last_speaker))
        except KeyboardInterrupt:
            admin = self.group.agent_by_name(self.group.admin_name)
            if admin is None:
                raise
            return await self._reply_of(Choice(admin, "rule", "Ctrl-C gives the admin the floor"))

    async def _choose(self, last_speaker: Any) -> Choice:
        self.group.run_progress.choice = None
        speaker = await _bridge.through(self.group).a_select_speaker(last_speaker, self.manager)
        if speaker is None:
            raise NoEligibleSpeaker
        choice = self.group.run_progress.choice
        is_our_choice = choice is not None and choice.speaker is speaker  # or else an override had the last word
        return choice if choice and is_our_choice else Choice(speaker, "rule", "select_speaker")

    async def _reply_of(self, choice: Choice) -> ReplyContext:
        events.emit(events.SpeakerChosen(self.manager.name, choice.speaker.name, choice.reason, choice.detail))
        if str(self.group.speaker_selection_method).lower() == "handoff":
            return await ask_with_handoff(self.group, choice.speaker, self.manager)
        return await ask_for_reply(choice.speaker, sender=self.manager)

    async def _send_to_manager(self, speaker: Any, reply: Json | str, origin: Origin) -> Json:
        """Gives the manager's copy, which is as the speaker's send hooks left it."""
        if self.group.enable_clear_history and isinstance(reply, dict) and origin.source in ("person", "program"):
            clear = getattr(self.manager, "clear_agents_history", clear_history_on_command)  # any agent may run a group
            reply = {**reply, "content": clear(reply, self.group)}
        options = {"request_reply": False, "silent": events.is_muted()}
        await deliver(Envelope(speaker, reply, self.manager, origin, options))
        return self.manager.chat_messages[speaker][-1]

    async def share(self, message: Json, speaker: Any) -> None:
        """Record a message and pass it to every member but its author."""
        origin, progress = origin_of(message), self.group.run_progress
        shared = Message.of(message, origin)
        self.group.append(shared, speaker)
        progress.last_speaker = speaker
        if origin.source != "tool":  # running another's call is not having one's say
            progress.spoken.add(speaker)
        if isinstance(message.get("content"), list):  # the record is text, but members get the images
            shared = Message.of({**shared, "content": message["content"]}, origin)
        await self._tell([agent for agent in self.group.agents if agent is not speaker], shared, origin)

    async def load(self, messages: list[Json], authors: list[Any]) -> None:
        """Put a saved chat, but for its last message, in everyone's history. Code that has run will not run again."""
        results = [index for index, message in enumerate(messages) if text_of(message).startswith("exitcode: ")]
        last_run = max(results, default=-1)
        for index, (message, author) in enumerate(zip(messages[:-1], authors, strict=False)):
            await self.add_earlier(message, author, Origin(code_ran=index <= last_run, announced=True))

    async def add_earlier(self, message: Json, author: Any, origin: Origin) -> None:
        """Put a message that was said earlier, or elsewhere, in everyone's history."""
        if author is not self.manager:
            await deliver(Envelope(author, message, self.manager, origin, STORE_ONLY))
        await self.share(Message.of(message, origin), author)

    async def _tell(self, members: list[Any], message: Json | str, origin: Origin) -> None:
        await broadcast(self.manager, message, origin, members)


def clear_history_on_command(reply: Json, groupchat: GroupChat) -> Any:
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
