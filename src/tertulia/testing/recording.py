"""Record a chat's effects once, and replay it with no model, tool, sandbox or keyboard."""

import json
import os
import re
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from tertulia import effects
from tertulia.errors import ConfigError
from tertulia.messages import Json, plain
from tertulia.models.defaults import default_model
from tertulia.models.settings import PROVIDER_KEYS, modernised
from tertulia.runtime import replaying
from tertulia.secrets import marked, redacted
from tertulia.testing import differences, tape
from tertulia.testing.tape import Step, Tape

_OLD_PROMPTS = re.compile(  # those of release 0.1.0: an assistant's, a group's selector's, and a person's
    r"You are a capable assistant\. Answer in words when that is enough\. When a task needs computing"
    r"|Who speaks next\? Answer with one name from"
    r'|"(As [^"]+, r|R)eply to [^"]+\. Press Enter'
)


class Divergence(AssertionError):
    """The program did not do what it did when it was recorded."""


@contextmanager
def record(path: str | os.PathLike[str]) -> Iterator[None]:
    """Run a block for real, and write its effects to a JSON file. A block that raises is recorded too.

    Args:
        path: The file. A run that raises does not replace a recording of one that did not: it goes beside it, as
            NAME.failed.json.
    """
    recorder, file = _Recorder(), Path(path).absolute()
    try:
        with effects.intercept(recorder):
            yield
    except BaseException as error:
        recorder.tape.raised = type(error).__name__
        if file.exists() and not _is_of_a_failure(file):
            file = file.with_suffix(f".failed{file.suffix}")
        error.add_note(f"This run is recorded in {file}.")
        raise
    finally:
        recorder.tape.default_model = _default_model_if_used(recorder.tape)
        tape.write(recorder.tape, file)


def _is_of_a_failure(file: Path) -> bool:
    with suppress(ConfigError):
        return tape.read(file).raised is not None
    return False


@contextmanager
def replay(path: str | os.PathLike[str], *, run_tools: bool = False) -> Iterator[None]:
    """Answer a block's effects from a recording. A different, extra or missing one raises `Divergence`.

    Args:
        path: The file that `record` wrote.
        run_tools: Really run tools, which must give what they gave before. The effects inside them are replayed.
    """
    recorded = tape.read(Path(path))
    player = _Player(recorded, os.fspath(path), run_tools)
    with _as_default_model(recorded.default_model), effects.intercept(player):
        try:
            yield
        except Exception as error:
            if player.divergence is None or error is player.divergence:
                raise
    player.finish()


class _Recorder:
    innermost = True  # beneath any budget, which then works in a replay as it did for real

    def __init__(self) -> None:
        self.tape, self._transcriber = Tape(), tape.Transcriber()
        self._running: list[str] = []

    async def __call__(self, effect: effects.Effect, work: effects.Work[Any]) -> Any:
        step, root = self._transcriber.step(effect), effect.key.partition(".")[0]
        self.tape.overlapped |= any(other != root for other in self._running)
        self._running.append(root)
        try:
            result = await work()
            step.outcome = {"result": redacted(result)}
            return result
        except (Exception, KeyboardInterrupt) as error:  # a program may go on after either
            step.outcome = {"error": replaying.described(error)}
            raise
        finally:
            self._running.remove(root)
            if step.outcome:
                self.tape.steps.append(step)


class _Player:
    innermost = True

    def __init__(self, recorded: Tape, name: str, run_tools: bool) -> None:
        self._name, self._run_tools, self._transcriber = name, run_tools, tape.Transcriber()
        kinds = {step.key: step.kind for step in recorded.steps}
        self._overlapped, self._left = recorded.overlapped, replaying.Unused[Step]()
        for step in recorded.steps:
            if self._is_reached(step.key, kinds):
                self._left.add(step, self._lookup(step))
        self._has_old_prompts = any(map(_has_an_old_prompt, recorded.steps))
        self.divergence: Divergence | None = None

    def _lookup(self, step: Step) -> Hashable:
        """The places of chats that overlap depend on timing, so their effects are known by what they ask."""
        return step.question if self._overlapped else step.key

    def _is_reached(self, key: str, kinds: dict[str, str]) -> bool:
        """What happened inside an effect happens again only if that effect really runs."""
        around = {kinds.get(key[:index]) for index, char in enumerate(key) if char == "."}
        return around <= ({None, "tool"} if self._run_tools else {None})

    async def __call__(self, effect: effects.Effect, work: effects.Work[Any]) -> Any:
        __tracebackhide__ = True
        recorded = self._take(self._transcriber.step(effect))
        if effect.kind == "tool" and self._run_tools:
            result = await work()
            before, now = ([*differences.outline(o)] for o in (recorded.outcome, {"result": redacted(result)}))
            if self.divergence or before != now:
                raise self._diverged(f"{differences.title(recorded)} gave another result.", before, now)
            return result
        if "error" in recorded.outcome:
            error = recorded.outcome["error"]
            unknown = f"The recording holds an error of an unknown type, {error['type']}. Record it again."
            raise replaying.revived(error) or ConfigError(unknown)
        return plain(recorded.outcome["result"])

    def _take(self, step: Step) -> Step:
        if self.divergence:
            raise self.divergence
        recorded = self._left.take([self._lookup(step)])
        if recorded is None and self._overlapped:  # the nearest one, to show the difference
            alike = (other for other in self._left if (other.kind, other.agent) == (step.kind, step.agent))
            recorded = max(alike, key=lambda other: _likeness(other, step), default=None)
        if recorded is None:
            raise self._diverged(f"{differences.title(step)} is not in the recording.", [], differences.gist(step))
        if recorded.question != step.question:
            before, now = differences.lines_of(recorded), differences.lines_of(step)
            raise self._diverged(f"{differences.title(step)} is different.", before, now)
        return recorded

    def _diverged(self, what: str, before: list[str], now: list[str]) -> Divergence:
        """The first divergence is kept, because a tool or the program may swallow the exception."""
        advice = "If the change is meant, record it again."
        if self._has_old_prompts:
            advice = "Tertulia's default prompts have changed since this was recorded, so record it again."
        self.divergence = self.divergence or Divergence(
            f"The program diverged from {self._name}: {what}\n{differences.diff(before, now)}\n{advice}"
        )
        return self.divergence

    def finish(self) -> None:
        if self.divergence:
            raise self.divergence
        if self._left:
            first = next(iter(self._left))
            what = f"it ended with {len(self._left)} of the effects unused, from {differences.title(first)}."
            raise self._diverged(what, differences.gist(first), [])


def _has_an_old_prompt(step: Step) -> bool:
    return any(map(_OLD_PROMPTS.search, (step.request, *step.messages[:1], *step.messages[-1:])))


def _likeness(one: Step, other: Step) -> int:
    mine, theirs = Counter(one.messages), Counter(other.messages)
    return (mine & theirs).total() - (mine - theirs).total()


def _default_model_if_used(recorded: Tape) -> list[Json] | None:
    """Its settings without its key or address, since the machine that replays may have no default model, or another."""
    used = {json.loads(step.request).get("model") for step in recorded.steps if step.kind == "model"}
    with suppress(ConfigError):
        entries = [modernised(entry) for entry in default_model().entries]
        if any(entry.get("model") in used for entry in entries):
            private = PROVIDER_KEYS - {"api_type"}
            return [redacted(marked({k: v for k, v in entry.items() if k not in private})) for entry in entries]
    return None


def _as_default_model(entries: list[Json] | None) -> AbstractContextManager[object]:
    if entries is None:
        return nullcontext()
    from unittest.mock import patch

    setting: AbstractContextManager[object] = patch.dict(
        os.environ, TERTULIA_MODEL="", OAI_CONFIG_LIST=json.dumps(entries)
    )
    return setting
