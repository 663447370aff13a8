"""Asking a model to design a team for a task. `AgentBuilder` and `tertulia new` share it."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tertulia.agents.model_replies import ask_model
from tertulia.errors import ConfigError, ModelError
from tertulia.messages import Json, safe_name

_TRIES = 3
_RESERVED = ("user", "chat_manager", "computer_terminal")

_DESIGN = """\
Design a team of AI agents for the task below. They will work in one group chat. Use as few as the task needs, and at \
most {most}, each with a different job. List first the one who should speak first. Do not do the task yourself.
For each agent give:
- name: its job in one or two words, such as Data_Analyst
- description: one sentence that tells the others when to turn to it
- system_message: its instructions, beginning "You are"
Set "coding" to true only if the team must run programs.

Task: {task}"""
_PICK = """\
Choose the experts that the task below needs: as few as will do, and at most {most}. Set "coding" to true only if they \
must run programs.

Experts:
{experts}

Task: {task}"""

WITH_CODE = (
    "When the work needs computing or files, write one complete program in a ```python block. "
    "It is run for you, and you get the output. Never guess at output."
)
CLOSING = "When the whole task is done and has been answered, reply with the single word TERMINATE."


@dataclass
class Expert:
    name: str
    description: str
    system_message: str


@dataclass
class Design:
    experts: list[Expert]
    coding: bool


async def design_team(designer: Any, task: str, most: int) -> Design:
    """A new team for the task, from one call to the designer's model."""
    text = {"type": "string"}
    expert = _object({"name": text, "description": text, "system_message": text})
    schema = _object({"agents": {"type": "array", "items": expert}, "coding": {"type": "boolean"}})

    def read(answer: Json) -> Design:
        experts = [Expert(*(_text(one, key) for key in expert["required"])) for one in answer["agents"][:most]]
        return Design(_named_apart(experts), answer.get("coding") is True)

    return await _ask(designer, _DESIGN.format(most=_checked(task, most), task=task), schema, read)


async def pick_team(designer: Any, task: str, library: list[Expert], most: int) -> Design:
    """The experts of the library that the designer's model picks for the task."""
    by_name = {expert.name: expert for expert in _named_apart(library)}
    names = {"type": "array", "items": {"type": "string", "enum": list(by_name)}}
    schema = _object({"agents": names, "coding": {"type": "boolean"}})

    def read(answer: Json) -> Design:
        if unknown := [name for name in answer["agents"] if name not in by_name]:
            raise ValueError(f"there is no expert called {unknown[0]}")
        return Design([by_name[name] for name in dict.fromkeys(answer["agents"])][:most], answer.get("coding") is True)

    listed = "\n".join(f"- {expert.name}: {expert.description}" for expert in by_name.values())
    return await _ask(designer, _PICK.format(most=_checked(task, most), experts=listed, task=task), schema, read)


def _checked(task: str, most: int) -> int:
    if not isinstance(task, str) or not task.strip():
        raise ConfigError("Say what the team is for: the task is empty.")
    if most < 1:
        raise ConfigError(f"A team needs at least one agent, so the most cannot be {most}.")
    return most


async def _ask(designer: Any, prompt: str, schema: Json, read: Callable[[Json], Design]) -> Design:
    messages = [
        {"role": "user", "content": f"{prompt}\n\nAnswer with JSON alone, in this schema: {json.dumps(schema)}"}
    ]
    shape = {"type": "json_schema", "json_schema": {"name": "team", "strict": True, "schema": schema}}
    for _ in range(_TRIES):
        text = await ask_model(designer, "design", [*messages], optional={"response_format": shape})
        try:
            answer, _ = json.JSONDecoder(strict=False).raw_decode(text, max(text.find("{"), 0))
            design = read(answer)
            if design.experts:
                return design
            problem = "it lists no agent"
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            problem = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        messages += [
            {"role": "assistant", "content": text},
            {"role": "user", "content": f"That cannot be used: {problem}. Answer again, with JSON alone."},
        ]
    raise ModelError(f"The model gave no usable team in {_TRIES} tries: {problem}. Try a stronger model.")


def _object(properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _text(fields: Json, key: str) -> str:
    if not isinstance(fields[key], str) or not fields[key].strip():
        raise ValueError(f"each agent's {key} must be text")
    return str(fields[key]).strip()


def _named_apart(experts: list[Expert]) -> list[Expert]:
    """With names that every provider takes, and that differ from each other and from our own agents'."""
    taken, renamed = set(_RESERVED), []
    for expert in experts:
        name = base = re.sub(r"[_-]+", "_", safe_name(expert.name)).strip("_")[:60] or "expert"
        number = 1
        while name.lower() in taken:
            number += 1
            name = f"{base}_{number}"
        taken.add(name.lower())
        renamed.append(Expert(name, expert.description, expert.system_message))
    return renamed
