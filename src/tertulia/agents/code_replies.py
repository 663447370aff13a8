"""The reply that runs code from a message."""

import time
import warnings
from collections.abc import Iterable
from itertools import islice, takewhile
from typing import Any, Literal

from tertulia import _bridge, effects, events
from tertulia.agents.base import BaseAgent, messages_to_answer
from tertulia.agents.protocol import Agent
from tertulia.agents.scope import MaybeReply, reply_context
from tertulia.errors import ConfigError
from tertulia.messages import Json, origin_of, text_of
from tertulia.sandbox.blocks import CodeBlock, CodeExecutor, filename_of, infer_lang, runnable_blocks

CodeSettings = Json | Literal[False] | None

_AGENTS_OWN = ("last_n_messages", "idempotent")  # keys that the sandbox has no use for


class CodeMixin(BaseAgent):
    def _set_up_code(self, config: CodeSettings) -> None:
        """Check a `code_execution_config`. Nothing is probed or made until code runs."""
        self._code_execution_config: Any = False
        self._code_executor: CodeExecutor | None = None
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
        self._code_execution_config = dict(config)
        if config.get("executor") is None:
            from tertulia.sandbox.scripts import check_config

            check_config(self.__run_settings())
        elif clashing := [key for key in ("work_dir", "timeout", "use_docker") if key in config]:
            raise ConfigError(f'Beside "executor", set {" and ".join(clashing)} on the executor itself.')
        else:
            from tertulia.sandbox import CodeExecutorFactory

            self._code_executor = CodeExecutorFactory.create(self.__run_settings())

    def __run_settings(self) -> Json:
        return {key: value for key, value in (self._code_execution_config or {}).items() if key not in _AGENTS_OWN}

    @property
    def runs_code(self) -> bool:
        """Whether this agent runs the code blocks that it receives."""
        return self._code_execution_config is not False

    @property
    def code_executor(self) -> CodeExecutor | None:
        """The executor that `code_execution_config` names, if it names one."""
        return self._code_executor

    @property
    def use_docker(self) -> bool | str | list[str] | None:
        """That setting of `code_execution_config`."""
        return self._code_execution_config.get("use_docker") if self._code_execution_config else None

    @property
    def code_work_dir(self) -> Any:
        """For the core: the `work_dir` that its code runs in. None stands for the default folder."""
        return getattr(self._code_executor, "work_dir", None) or (self._code_execution_config or {}).get("work_dir")

    def pending_code(self, messages: list[Json]) -> tuple[Json, list[CodeBlock]] | None:
        """For the core: the newest message in reach that has code, unless that code has run or is the agent's own."""
        if self._code_execution_config is False:
            return None
        last_n = self._code_execution_config.get("last_n_messages", "auto")
        recent: Iterable[Json] = reversed(messages)
        if last_n == "auto":
            recent = takewhile(lambda message: message.get("role", "user") == "user", recent)
        else:
            recent = islice(recent, int(min(last_n, len(messages))))
        for message in recent:
            origin = origin_of(message)
            is_data = origin.source in ("tool", "code")  # what a tool fetched or a program printed, fences and all
            if message.get("role", "user") != "user" or is_data or not message.get("content"):
                continue
            if self._code_executor is None:
                blocks = runnable_blocks(text_of(message))
            else:
                blocks = self._code_executor.code_extractor.extract_code_blocks(message["content"])
            if blocks:
                return None if origin.code_ran else (message, blocks)
        return None

    def generate_code_execution_reply(
        self, messages: list[Json] | None = None, sender: Agent | None = None, config: Any = None
    ) -> MaybeReply:
        """The reply function that runs the blocks of the newest message that has any, in order, until one fails."""
        return _bridge.run(self.__reply_with_output(messages, sender))

    async def a_generate_code_execution_reply(
        self, messages: list[Json] | None = None, sender: Agent | None = None, config: Any = None
    ) -> MaybeReply:
        """The async form of `generate_code_execution_reply`."""
        return await _bridge.a_run(self.__reply_with_output(messages, sender))

    async def __reply_with_output(self, messages: list[Json] | None, sender: Agent | None) -> MaybeReply:
        context = reply_context(self)
        found = self.pending_code(context.full_history or messages_to_answer(self, messages, sender))
        if found is None:
            return False, None
        (message, blocks), started = found, time.perf_counter()
        request = {"blocks": [[block.language, block.code] for block in blocks]}
        effect = effects.Effect("code", self.name, request, bool(self._code_execution_config.get("idempotent")))
        origin_of(message).code_ran = True
        try:
            result = await effects.perform(effect, lambda: self.__run_blocks(blocks))
        except effects.Interrupted as error:
            result = {"exit_code": 1, "output": str(error), "files": []}
        events.emit(events.CodeFinished(self.name, **result, seconds=time.perf_counter() - started))
        context.origin.source = "code"
        outcome = "succeeded" if result["exit_code"] == 0 else "failed"
        return True, f"exitcode: {result['exit_code']} (execution {outcome})\nCode output: {result['output']}"

    async def __run_blocks(self, blocks: list[CodeBlock]) -> Json:
        from tertulia.sandbox.folders import watch_files

        with watch_files() as files:
            if self._code_executor is None:
                pairs = [(block.language, block.code) for block in blocks]
                exit_code, output = await _bridge.call(self.execute_code_blocks, pairs)
            else:
                events.emit(events.CodeStarted(self.name, [block.language for block in blocks]))
                result = await _bridge.call(self._code_executor.execute_code_blocks, blocks)
                exit_code, output = result.exit_code, result.output
        return {"exit_code": exit_code, "output": output, "files": [str(path) for path in files]}

    def execute_code_blocks(self, code_blocks: list[tuple[str, str]]) -> tuple[int, str]:
        """Run `(language, code)` pairs until one fails. Gives the last exit code and all the output."""
        exit_code, output = 0, ""
        for index, (language, code) in enumerate(code_blocks):
            language = language or infer_lang(code)
            events.emit(events.CodeStarted(self.name, [language], index))
            exit_code, logs, _ = self.run_code(code, lang=language, filename=filename_of(code), **self.__run_settings())
            output += f"\n{logs}"
            if exit_code != 0:
                break
        return exit_code, output

    def run_code(self, code: str, **kwargs: Any) -> tuple[int, str, str | None]:
        """Run one block in the sandbox.

        Args:
            code: The program's text.
            **kwargs: `lang`, `filename`, and the settings of `code_execution_config`.

        Returns:
            The exit code, the output and the Docker image, if one was used.
        """
        from tertulia.sandbox.scripts import execute_code

        return execute_code(code, **kwargs)
