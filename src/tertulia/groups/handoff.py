"""A speaker names its successor in a closing line, `NEXT: <name>`, which nobody else sees."""

import re
from collections.abc import Sequence
from typing import Any

from tertulia import events
from tertulia.agents.replies import ask_for_reply
from tertulia.agents.scope import Instruction, ReplyContext
from tertulia.groups import rules
from tertulia.groups.group import Group
from tertulia.groups.mentions import mentions
from tertulia.messages import as_dict

_REACH = 300  # characters from the end that a closing line may start
_BULLET, _LABEL = r"(?:[->]|#{1,6}) *+", r"[*_` ]*+:"
_LINE = re.compile(
    rf"\s*+(?:(?<=\n){_BULLET})?[*_`]*+(?<![^\W_])(?P<word>next){_LABEL}"
    rf"(?P<name>\s*?(?:(?!next{_LABEL})[^\n]){{0,100}}?)(?P<end>\s*+\bTERMINATE)?\s*+\Z",
    re.IGNORECASE,
)
_START_OF_LINE = re.compile(
    rf"\s*+(?:{_BULLET})?[*_`]*+(n|ne|nex|next[*_` ]*+(:\s*+[^\n]{{0,100}}\s*+(t[a-z]{{0,8}})?)?)?\s*+\Z", re.IGNORECASE
)


async def ask_with_handoff(group: Group, speaker: Any, manager: Any) -> ReplyContext:
    """Ask a member for its reply, take the closing line off it, and note whom that line names."""
    successors = rules.ready(group, rules.successors(group, speaker), group.run_progress.spoken | {speaker})
    # A closing line would spoil a reply that must be JSON, so the selector chooses after such a speaker.
    handoff = Handoff(group.agents, [] if _answers_in_json(speaker) else successors)
    context = await ask_for_reply(speaker, handoff, sender=manager)
    content = as_dict(context.reply or "").get("content")
    if content and isinstance(content, str) and context.origin.source not in ("tool", "code"):
        text, held_back = handoff.finish(content)
        context.reply = {**context.reply, "content": text} if isinstance(context.reply, dict) else text
        if held_back:
            events.emit(events.Token(speaker.name, held_back))
    group.run_progress.handed_to = handoff.named
    return context


def _answers_in_json(speaker: Any) -> bool:
    settings = getattr(speaker, "llm_config", None) or {}
    formats = [entry.get("response_format") for entry in (settings, *(settings.get("config_list") or ()))]
    return any(wanted and wanted != {"type": "text"} for wanted in formats)


class Handoff(Instruction):
    """Asks one speaker for the closing line, and finds it in the reply."""

    def __init__(self, members: Sequence[Any], successors: Sequence[Any]) -> None:
        self._names = [agent.name for agent in members]
        self.named: str | None = None
        self.restart()
        roster = "".join(f"\n- {agent.name}: {agent.description}".rstrip(": ") for agent in successors)
        ask = f'Unless you call a tool, end your reply with the line "NEXT: <name>" to choose who speaks next:{roster}'
        self.text = ask if len(successors) > 1 else ""

    def restart(self) -> None:
        """Forget the pieces that were streamed so far."""
        self._held, self._shown, self._streamed = "", 0, False

    def visible(self, piece: str) -> str:
        """Hold back whatever may turn out to be the closing line."""
        text, self._streamed = self._held + piece, True
        doubtful = _START_OF_LINE.search(text, max(0, len(text) - _REACH))
        cut = doubtful.start() if doubtful else len(text)
        self._held, self._shown = text[cut:], self._shown + cut
        return text[:cut]

    def finish(self, text: str) -> tuple[str, str]:
        """The reply without its closing line, and the part of it that the stream still owes."""
        if line := _LINE.search(text, max(0, len(text) - _REACH)):
            named = [*mentions(line["name"], self._names)]
            # "Next: pack your bags" is prose, unless all that follows is a name.
            is_name = len(named) == 1 and len(line["name"].strip(" \r\n*_`<>.@\"'")) <= len(named[0])
            if is_name or (line["word"] == "NEXT" and "\n" not in line["name"]):
                self.named = named[0] if len(named) == 1 else None
                text = "\n".join(filter(None, [text[: line.start()], (line["end"] or "").strip()]))
        return text, text[self._shown :] if self._streamed else ""
