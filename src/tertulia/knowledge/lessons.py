"""What there is to learn from a chat: a model's reading of a person's message, and code that has worked."""

import json
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from tertulia.knowledge.memos import Memory
from tertulia.knowledge.store import inert
from tertulia.messages import Json, origin_of, text_of
from tertulia.sandbox.blocks import runnable_blocks

KINDS = ("fact", "preference", "advice")
MOST_RECIPE_CHARACTERS = 6000

_PROMPT = """\
You keep an assistant's long-term notes. Read the user's new message and note only what it teaches that will still \
matter in later conversations:
- fact: something true of the user, their work or their world
- preference: how they want all answers to be
- advice: how to go about some kind of task
A request, a question or small talk teaches nothing: most messages need no note. Never note passwords or keys.
Each note has a "text" that makes sense alone, and a "topic": the question or the kind of task that it helps with.
Under "remove", give the number of each existing note that the message corrects, contradicts or asks to forget. \
If part of such a note is still true, note that part again.
Reply with JSON only: {"add": [{"kind": "...", "topic": "...", "text": "..."}], "remove": []}"""


def _object(**properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}


_NOTE = _object(kind={"type": "string", "enum": list(KINDS)}, topic={"type": "string"}, text={"type": "string"})
_SCHEMA = _object(add={"type": "array", "items": _NOTE}, remove={"type": "array", "items": {"type": "integer"}})
FORMAT = {"type": "json_schema", "json_schema": {"name": "notes", "strict": True, "schema": _SCHEMA}}

_COURTESY = re.compile(
    r"(\W|hi|hey|hello|thanks|thank you|okay|ok|great|good|nice|please|bye|goodbye|go on|continue|exit|terminate)*+",
    re.IGNORECASE,
)
_TEACHING = re.compile(
    r"\b(remember|forget|note|always|never|prefer|rather|stop|from now|in (the )?future|next time|call me|know that"
    r"|my \w+( \w+)? (is|are)|i am|i['’]m|actually|since|because|given that|now that)\b",
    re.IGNORECASE,
)
_ASKING = re.compile(r"\W*(wh(o|at|en|ere|ich|y)|how|is|are|do|does|did|can|could|will|would|should)\b", re.IGNORECASE)


class Garbled(ValueError):
    """The model's notes cannot be read."""


def may_teach(text: str) -> bool:
    """False for what plainly has no lesson, and so needs no model call: courtesies and bare questions."""
    for sentence in re.split(r"(?<=[.!?;])\s+|\n", text.strip()):
        is_question = sentence.rstrip().endswith("?") and _ASKING.match(sentence) and not _TEACHING.search(sentence)
        if not is_question and not _COURTESY.fullmatch(sentence):
            return True
    return False


def request(text: str, said_before: str, known: Sequence[Memory]) -> list[Json]:
    notes = "\n".join(f"{number}. {_described(memory)}" for number, memory in enumerate(known, 1))
    parts = [
        f"Existing notes:\n{notes or '(none)'}",
        said_before and f"The assistant's last words, as background only:\n{said_before[-500:]}",
        f"The user's new message:\n{text if len(text) < 12_000 else f'{text[:8000]} [...] {text[-4000:]}'}",
    ]
    return [{"role": "system", "content": _PROMPT}, {"role": "user", "content": "\n\n".join(filter(None, parts))}]


def _described(memory: Memory) -> str:
    return f"(code that worked for: {memory.topic[:200]})" if memory.kind == "recipe" else memory.text


def parse(answer: str, known: Sequence[Memory]) -> tuple[list[Memory], list[str]]:
    """The memories to add and the ids to drop. All or nothing: half of a correction would lose a memory."""
    answer = answer.rpartition("</think>")[2]
    try:
        said: Any = json.JSONDecoder(strict=False).raw_decode(answer, answer.index("{"))[0]
        add = [_note(note) for note in said["add"] or ()]
        numbers = [int(number) for number in said.get("remove") or ()]
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError):
        raise Garbled("the model's answer was not the JSON that was asked for.") from None
    return add, [known[number - 1].id for number in numbers if 1 <= number <= len(known)]


def _note(note: Json) -> Memory:
    kind, text = str(note.get("kind")).lower(), note["text"].strip()
    if not text:
        raise ValueError
    return Memory.of(kind if kind in KINDS else "fact", str(note.get("topic") or "").strip(), text)


def has_run_well(message: Json) -> bool:
    return origin_of(message).source == "code" and text_of(message).startswith("exitcode: 0 ")


def recipe(task: str, since: Sequence[Json]) -> Memory | None:
    """The code that has run without error since a task was set: as many of the last steps as fit."""
    steps = [
        "\n".join(f"```{block.language}\n{block.code}\n```" for block in runnable_blocks(text_of(message)))
        for message, result in pairwise(since)
        if has_run_well(result)
    ]
    steps = list(dict.fromkeys(filter(None, steps)))
    while sum(map(len, steps)) > MOST_RECIPE_CHARACTERS:
        del steps[0]
    return Memory.of("recipe", task[:800], "\n".join(steps)) if steps else None


def reminder(memories: Sequence[Memory]) -> str:
    lines = [f'Code that ran for "{m.topic}":\n{m.text}' if m.kind == "recipe" else m.text for m in memories]
    return inert("\n\n# Memories that might help\n" + "\n".join(f"- {line}" for line in lines))
