"""The file that holds a recorded chat.

Each request repeats most of an earlier one, so a stretch of messages that is already in the file is written as a
reference, such as "1-40 of 17": messages 1 to 40 of the effect whose key is 17.
"""

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tertulia.effects import Effect
from tertulia.errors import ConfigError
from tertulia.messages import Json
from tertulia.models.cache import is_an_answer
from tertulia.secrets import known, marked, redacted

FORMAT, VERSION = "tertulia-recording", 1
_STRETCH = re.compile(r"(\d+)-(\d+) of ([\d.]+)")


@dataclass
class Step:
    """One effect. Its request is held as canonical JSON text, with a model's messages apart."""

    key: str
    kind: str
    agent: str
    request: str
    messages: tuple[str, ...]
    outcome: Json = field(default_factory=dict)  # "result" or "error"

    @property
    def question(self) -> tuple[object, ...]:
        return self.kind, self.agent, self.request, self.messages


@dataclass
class Tape:
    steps: list[Step] = field(default_factory=list)
    overlapped: bool = False  # the program ran chats side by side, so their keys depend on timing
    default_model: list[Json] | None = None
    raised: str | None = None  # the class of the error that ended the recorded block


def _canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True, ensure_ascii=False)


class Transcriber:
    """Turns effects into steps, and each message into text only the first time that it is seen."""

    def __init__(self) -> None:
        self._texts: dict[object, str] = {}

    def step(self, effect: Effect) -> Step:
        request, keys = effect.request, known()
        messages: list[Json] = []
        if effect.kind == "model":
            request = marked(request)
            messages = request.pop("messages", [])
        settings = _canonical(redacted(request, keys))
        return Step(effect.key, effect.kind, effect.agent, settings, tuple(self._text(m, keys) for m in messages))

    def _text(self, message: Json, keys: list[str]) -> str:
        is_flat = isinstance(message.get("content"), str) and message.keys() <= {"content", "role", "name"}
        look = tuple(message.items()) if is_flat else json.dumps(message, default=str)
        if look not in self._texts:
            self._texts[look] = _canonical(redacted(message, keys))
        return self._texts[look]


def write(tape: Tape, path: Path) -> None:
    rows = []
    last_seen: dict[tuple[str, str], tuple[Step, int]] = {}
    first_with: dict[str, str] = {}
    for step in sorted(tape.steps, key=lambda step: [*map(int, step.key.split("."))]):
        row: Json = {"key": step.key, "kind": step.kind, "agent": step.agent, "request": json.loads(step.request)}
        if step.messages:
            if len(step.request) > 100 and (first := first_with.setdefault(step.request, step.key)) != step.key:
                row["request"] = f"as in {first}"
            row["messages"] = _packed(step, last_seen)
            for index in reversed(range(len(step.messages))):
                last_seen[step.agent, step.messages[index]] = step, index
        rows.append(row | step.outcome)
    head = {"format": FORMAT, "version": VERSION, "overlapped": tape.overlapped, "default_model": tape.default_model}
    text = json.dumps(
        {**head, **({"raised": tape.raised} if tape.raised else {}), "effects": rows}, indent=1, ensure_ascii=False
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.{os.getpid()}.tmp")
    draft.write_bytes(f"{text}\n".encode(errors="backslashreplace"))  # which is JSON's own escape for a lone surrogate
    draft.replace(path)


def _packed(step: Step, last_seen: dict[tuple[str, str], tuple[Step, int]]) -> list[Any]:
    packed: list[Any] = []
    index, messages = 0, step.messages
    while index < len(messages):
        if (step.agent, messages[index]) not in last_seen:
            packed.append(json.loads(messages[index]))
            index += 1
            continue
        earlier, start = last_seen[step.agent, messages[index]]
        end = start
        while index < len(messages) and end < len(earlier.messages) and messages[index] == earlier.messages[end]:
            index, end = index + 1, end + 1
        packed.append(f"{start + 1}-{end} of {earlier.key}")
    return packed


def read(path: Path) -> Tape:
    if not path.is_file():
        raise ConfigError(f"There is no recording at {path}. Make it first, in `with record({str(path)!r}):`.")
    try:
        data = json.loads(path.read_bytes())
        if (data["format"], data["version"]) != (FORMAT, VERSION):
            raise ValueError(f"it is {data['format']} version {data['version']}, not {FORMAT} version {VERSION}")
        steps: dict[str, Step] = {}
        for row in data["effects"]:
            steps[row["key"]] = _unpacked(row, steps)
        if not isinstance(data["default_model"], list | None):
            raise ValueError("its default_model is not a list")
        return Tape([*steps.values()], data["overlapped"], data["default_model"], data.get("raised"))
    except (ValueError, LookupError, TypeError) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ConfigError(f"{path} cannot be replayed: {reason}. Record it again.") from None


def _unpacked(row: Json, earlier: dict[str, Step]) -> Step:
    if not (_has_a_request(row) and _has_an_outcome(row)):
        raise ValueError(f"effect {row['key']} is malformed")
    request = row["request"]
    request = earlier[request.removeprefix("as in ")].request if isinstance(request, str) else _canonical(request)
    messages: list[str] = []
    for item in row.get("messages", ()):
        if isinstance(item, str) and (stretch := _STRETCH.fullmatch(item)):
            messages += earlier[stretch[3]].messages[int(stretch[1]) - 1 : int(stretch[2])]
        else:
            messages.append(_canonical(item))
    outcome = {"error": row["error"]} if "error" in row else {"result": row["result"]}
    return Step(row["key"], row["kind"], row["agent"], request, tuple(messages), outcome)


def _has_a_request(row: Json) -> bool:
    return isinstance(row["request"], dict | str) and all(isinstance(row[key], str) for key in ("key", "kind", "agent"))


def _has_an_outcome(row: Json) -> bool:
    match row:
        case {"error": error}:
            return isinstance(error, dict) and all(isinstance(error.get(key), str) for key in ("type", "text"))
        case {"kind": "model", "result": {"response": response, "cached": bool()}}:
            return is_an_answer(response)
        case (
            {"kind": "tool", "result": dict()}
            | {"kind": "code", "result": {"exit_code": _, "output": _, "files": list()}}
            | {"kind": "input", "result": str()}
            | {"kind": "random", "result": int()}
        ):
            return True
    return False
