"""Record a chat once through the effect seam, and replay it with no model, tool, sandbox or keyboard."""

import json
import os
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from tertulia import effects
from tertulia.errors import ConfigError
from tertulia.messages import Json, plain
from tertulia.models.defaults import default_model
from tertulia.models.settings import PROVIDER_KEYS, modernised
from tertulia.secrets import marked, redacted
from tertulia.testing import differences, tape
from tertulia.testing.tape import Step, Tape

_ERROR_MODULES = ("builtins", "openai", "tertulia.errors")  # a file cannot name anything else to import
_ERROR_FIELDS = ("message", "status_code", "code", "body", "limit", "needed")


class Divergence(AssertionError):
    """The program did not do what it did when it was recorded."""


@contextmanager
def record(path: str | os.PathLike[str]) -> Iterator[None]:
    """Run a block for real, and write its effects to a JSON file. A block that raises leaves the file as it was."""
    recorder, file = _Recorder(), Path(path).absolute()
    with effects.intercept(recorder):
        yield
    recorder.tape.default_model = _default_model_if_used(recorder.tape)
    tape.write(recorder.tape, file)


@contextmanager
def replay(path: str | os.PathLike[str], *, run_tools: bool = False) -> Iterator[None]:
    """Answer a block's effects from a recording. A different, extra or missing one raises `Divergence`.

    With `run_tools`, tools really run and must give what they gave before. The effects inside them are replayed.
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
            step.outcome = {"error": _described(error)}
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
        self._left = {step.key: step for step in recorded.steps if self._is_reached(step.key, kinds)}
        self._by_question: dict[object, deque[Step]] | None = None
        if recorded.overlapped:
            self._by_question = defaultdict(deque)
            for step in self._left.values():
                self._by_question[step.question].append(step)
        self.divergence: Divergence | None = None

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
            raise _rebuilt(recorded.outcome["error"])
        return plain(recorded.outcome["result"])

    def _take(self, step: Step) -> Step:
        if self.divergence:
            raise self.divergence
        if self._by_question is None:
            recorded = self._left.get(step.key)
        elif same := self._by_question.get(step.question):
            recorded = same.popleft()
        else:
            alike = (other for other in self._left.values() if (other.kind, other.agent) == (step.kind, step.agent))
            recorded = max(alike, key=lambda other: _likeness(other, step), default=None)
        if recorded is None:
            raise self._diverged(f"{differences.title(step)} is not in the recording.", [], differences.gist(step))
        if recorded.question != step.question:
            before, now = differences.lines_of(recorded), differences.lines_of(step)
            raise self._diverged(f"{differences.title(step)} is different.", before, now)
        return self._left.pop(recorded.key)

    def _diverged(self, what: str, before: list[str], now: list[str]) -> Divergence:
        """The first divergence is kept, because a tool or the program may swallow the exception."""
        advice = "If the change is meant, record it again."
        self.divergence = self.divergence or Divergence(
            f"The program diverged from {self._name}: {what}\n{differences.diff(before, now)}\n{advice}"
        )
        return self.divergence

    def finish(self) -> None:
        if self.divergence:
            raise self.divergence
        if self._left:
            first = next(iter(self._left.values()))
            what = f"it ended with {len(self._left)} of the effects unused, from {differences.title(first)}."
            raise self._diverged(what, differences.gist(first), [])


def _likeness(one: Step, other: Step) -> int:
    mine, theirs = Counter(one.messages), Counter(other.messages)
    return (mine & theirs).total() - (mine - theirs).total()


def _described(error: BaseException) -> Json:
    kind = next(kind for kind in type(error).__mro__ if kind.__module__ in _ERROR_MODULES)
    fields = {name: value for name, value in vars(error).items() if name in _ERROR_FIELDS}
    described: Json = redacted({"type": f"{kind.__module__}.{kind.__name__}", "text": str(error), **fields})
    return described


def _rebuilt(described: Json) -> BaseException:
    module, _, name = described["type"].rpartition(".")
    kind = getattr(import_module(module), name, None) if module in _ERROR_MODULES else None
    if not (isinstance(kind, type) and issubclass(kind, BaseException)):
        return ConfigError(f"The recording holds an error of an unknown type, {described['type']}. Record it again.")
    error = kind.__new__(kind)  # the SDK's constructors want the HTTP response
    error.args = (described["text"],)
    vars(error).update({name: described[name] for name in _ERROR_FIELDS if name in described})
    return error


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
