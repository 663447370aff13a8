"""The reply that runs code from a message."""

import time
import warnings
from collections.abc import Iterable
from itertools import islice, takewhile
from typing import Any

from tertulia import _bridge, effects, events
from tertulia.agents import replies
from tertulia.agents.protocol import Agent
from tertulia.agents.state import AgentState
from tertulia.errors import ConfigError
from tertulia.messages import Json, origin_of, text_of
from tertulia.sandbox.blocks import CodeBlock, filename_of, infer_lang, runnable_blocks

_AGENTS_OWN = ("last_n_messages", "idempotent")  # keys that the sandbox has no use for


def configure(agent: AgentState, config: Any) -> None:
    """Check a `code_execution_config`. Nothing is probed or made until code runs."""
    if config is None:
        warnings.warn("code_execution_config=None turns execution on. Say {} for on, False for off.", stacklevel=3)
        config = {}
    if config is False:
        return
    if not isinstance(config, dict):
        raise ConfigError("code_execution_config must be a dict or False.")
    last_n = config.get("last_n_messages", "auto")
    if last_n != "auto" and not (isinstance(last_n, int | float) and last_n >= 0):
        raise ConfigError(f'last_n_messages must be "auto" or a number that is not negative, not {last_n!r}.')
    agent._code_execution_config = dict(config)
    if config.get("executor") is None:
        from tertulia.sandbox.scripts import check_config

        check_config(_run_settings(agent))
    elif clashing := [key for key in ("work_dir", "timeout", "use_docker") if key in config]:
        raise ConfigError(f'Beside "executor", set {" and ".join(clashing)} on the executor itself.')
    else:
        from tertulia.sandbox import CodeExecutorFactory

        agent._code_executor = CodeExecutorFactory.create(_run_settings(agent))


def _run_settings(agent: AgentState) -> Json:
    return {key: value for key, value in (agent._code_execution_config or {}).items() if key not in _AGENTS_OWN}


def pending_code(agent: AgentState, messages: list[Json]) -> tuple[Json, list[CodeBlock]] | None:
    """The newest message in reach that has code, unless that code has run or is the agent's own."""
    if agent._code_execution_config is False:
        return None
    last_n = agent._code_execution_config.get("last_n_messages", "auto")
    recent: Iterable[Json] = reversed(messages)
    if last_n == "auto":
        recent = takewhile(lambda message: message.get("role", "user") == "user", recent)
    else:
        recent = islice(recent, int(min(last_n, len(messages))))
    for message in recent:
        origin = origin_of(message)
        # What a tool fetched or a program printed is data, whatever fences it holds.
        if message.get("role", "user") != "user" or origin.source in ("tool", "code") or not message.get("content"):
            continue
        if agent._code_executor is None:
            blocks = runnable_blocks(text_of(message))
        else:
            blocks = agent._code_executor.code_extractor.extract_code_blocks(message["content"])
        if blocks:
            return None if origin.code_ran else (message, blocks)
    return None


async def generate_code_execution_reply(
    self: AgentState, messages: list[Json] | None = None, sender: Agent | None = None, config: Any = None
) -> replies.Verdict:
    """Run the blocks of the newest message that has any, in order, until one fails."""
    found = pending_code(self, replies.turn_of(self).heard or replies.history(self, messages, sender))
    if found is None:
        return False, None
    (message, blocks), started = found, time.perf_counter()
    request = {"blocks": [[block.language, block.code] for block in blocks]}
    effect = effects.Effect("code", self.name, request, bool(self._code_execution_config.get("idempotent")))
    origin_of(message).code_ran = True
    try:
        result = await effects.perform(effect, lambda: _run(self, blocks))
    except effects.Interrupted as error:
        result = {"exit_code": 1, "output": str(error), "files": []}
    events.emit(events.CodeFinished(self.name, **result, seconds=time.perf_counter() - started))
    replies.turn_of(self).source = "code"
    outcome = "succeeded" if result["exit_code"] == 0 else "failed"
    return True, f"exitcode: {result['exit_code']} (execution {outcome})\nCode output: {result['output']}"


async def _run(agent: Any, blocks: list[CodeBlock]) -> Json:
    from tertulia.sandbox.folders import watch_files

    with watch_files() as files:
        if agent._code_executor is None:
            pairs = [(block.language, block.code) for block in blocks]
            exit_code, output = await _bridge.call(agent.execute_code_blocks, pairs)
        else:
            events.emit(events.CodeStarted(agent.name, [block.language for block in blocks]))
            result = await _bridge.call(agent._code_executor.execute_code_blocks, blocks)
            exit_code, output = result.exit_code, result.output
    return {"exit_code": exit_code, "output": output, "files": [str(path) for path in files]}


def execute_code_blocks(self: Any, code_blocks: list[tuple[str, str]]) -> tuple[int, str]:
    """Run `(language, code)` pairs until one fails. Gives the last exit code and all the output."""
    exit_code, output = 0, ""
    for index, (language, code) in enumerate(code_blocks):
        language = language or infer_lang(code)
        events.emit(events.CodeStarted(self.name, [language], index))
        exit_code, logs, _ = self.run_code(code, lang=language, filename=filename_of(code), **_run_settings(self))
        output += f"\n{logs}"
        if exit_code != 0:
            break
    return exit_code, output


def run_code(self: AgentState, code: str, **kwargs: Any) -> tuple[int, str, str | None]:
    """Run one block in the sandbox. Gives its exit code, its output and the Docker image, if any."""
    from tertulia.sandbox.scripts import execute_code

    return execute_code(code, **kwargs)
