"""The reply that runs code from a message."""

import time
import warnings
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from itertools import islice, takewhile
from typing import TYPE_CHECKING, Any, Literal

from tertulia import _bridge, effects, events
from tertulia.agents import feedback
from tertulia.agents.base import BaseAgent, messages_to_answer
from tertulia.agents.protocol import Agent
from tertulia.agents.scope import MaybeReply, reply_context
from tertulia.errors import ConfigError
from tertulia.messages import Json, origin_of, text_of
from tertulia.sandbox.blocks import (
    EXTENSIONS,
    CodeBlock,
    CodeExecutor,
    filename_of,
    has_open_fence,
    infer_lang,
    runnable_blocks,
)

if TYPE_CHECKING:
    from tertulia.sandbox.kernels import KernelOwner

CodeSettings = Json | Literal[False] | None

_AGENTS_OWN = ("last_n_messages", "idempotent")  # keys that the sandbox has no use for
_CUT_OFF = (
    "Nothing was run: your reply reached the token limit in the middle of a code block. "
    "Send the code again, with fewer words or in smaller steps."
)


class CodeMixin(BaseAgent):
    def _set_up_code(self, config: CodeSettings) -> None:
        """Check a `code_execution_config`. Nothing is probed or made until code runs."""
        self._code_execution_config: Any = False
        self._code_executor: CodeExecutor | None = None
        self._kernel_owners: dict[str | None, KernelOwner] = {}  # by partner, the latest last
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
        elif "keep_variables" in config:
            raise ConfigError('"keep_variables" cannot go beside "executor". Leave one of them out.')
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
    def keeps_variables(self) -> bool:
        """Whether each Python block that this agent runs sees the variables of those before it."""
        config = self._code_execution_config or {}
        return bool(config.get("keep_variables") or getattr(self._code_executor, "keeps_variables", False))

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
            if blocks or _is_cut_off_in_a_block(message):
                return None if origin.code_ran else (message, blocks)
        return None

    def generate_code_execution_reply(
        self, messages: list[Json] | None = None, sender: Agent | None = None, config: Any = None
    ) -> MaybeReply:
        """The reply function that runs the blocks of the newest message that has any, in order, until one fails.

        Args:
            messages: The history to look in. By default, the one with `sender`.
            sender: The agent to reply to.
            config: Unused; every reply function takes it.
        """
        return _bridge.run(self.__reply_with_output(messages, sender))

    async def a_generate_code_execution_reply(
        self, messages: list[Json] | None = None, sender: Agent | None = None, config: Any = None
    ) -> MaybeReply:
        """The async form of `generate_code_execution_reply`."""
        return await _bridge.a_run(self.__reply_with_output(messages, sender))

    async def __reply_with_output(self, messages: list[Json] | None, sender: Agent | None) -> MaybeReply:
        context = reply_context(self)
        history = context.full_history or messages_to_answer(self, messages, sender)
        found = self.pending_code(history)
        if found is None:
            return False, None
        message, blocks = found
        is_repeat = feedback.repeats_timed_out_code(history)
        origin_of(message).code_ran, context.origin.source = True, "code"
        with self.__kernel_for(sender.name if sender else "", history, message):
            if _is_cut_off_in_a_block(message):
                return True, _report(1, _CUT_OFF)
            if is_repeat:
                return True, feedback.NOT_RUN_AGAIN
            result = await self.__perform(blocks)
        return True, _report(result["exit_code"], result["output"])

    async def __perform(self, blocks: list[CodeBlock]) -> Json:
        request, started = {"blocks": [[block.language, block.code] for block in blocks]}, time.perf_counter()
        effect = effects.Effect("code", self.name, request, bool(self._code_execution_config.get("idempotent")))
        try:
            result = await effects.perform(effect, lambda: self.__run_blocks(blocks))
        except effects.Interrupted as error:
            result = {"exit_code": 1, "output": str(error), "files": []}
        events.emit(events.CodeFinished(self.name, **result, seconds=time.perf_counter() - started))
        return result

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

    def __kernel_for(self, partner: str, history: list[Json], message: Json) -> AbstractContextManager[None]:
        """Each partner's conversation has its own variables. The first takes over those that the program set up."""
        if not self.keeps_variables or not _has_python(message):
            return nullcontext()
        from tertulia.sandbox import kernels

        owners = self._kernel_owners
        known = partner if partner in owners else None
        owners[partner] = owners.pop(known, kernels.KernelOwner())
        earlier_runs = sum(origin_of(one).code_ran and _has_python(one) for one in history if one is not message)
        return kernels.conversation(owners[partner], earlier_runs)

    def __latest_kernel(self) -> AbstractContextManager[None]:
        """A program that runs blocks itself shares the variables of the latest chat."""
        from tertulia.sandbox import kernels

        if not self.keeps_variables or kernels.is_in_conversation():
            return nullcontext()
        if not self._kernel_owners:
            self._kernel_owners[None] = kernels.KernelOwner()
        return kernels.conversation([*self._kernel_owners.values()][-1])

    def execute_code_blocks(self, code_blocks: list[tuple[str, str]]) -> tuple[int, str]:
        """Run blocks in order until one fails.

        Args:
            code_blocks: `(language, code)` pairs. An empty language is guessed from the code.

        Returns:
            The last exit code, and all the output.
        """
        from tertulia.sandbox.saving import keeping_files_for

        exit_code, output, settings = 0, "", self.__run_settings()
        with self.__latest_kernel(), keeping_files_for([code for _, code in code_blocks], self.code_work_dir):
            for index, (language, code) in enumerate(code_blocks):
                language = language or infer_lang(code)
                events.emit(events.CodeStarted(self.name, [language], index))
                exit_code, logs, _ = self.run_code(code, lang=language, filename=filename_of(code), **settings)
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


def _report(exit_code: int, output: str) -> str:
    return f"exitcode: {exit_code} (execution {'failed' if exit_code else 'succeeded'})\nCode output: {output}"


def _is_cut_off_in_a_block(message: Json) -> bool:
    return origin_of(message).cut_off and has_open_fence(text_of(message))


def _has_python(message: Json) -> bool:
    return any(EXTENSIONS.get(block.language.lower()) == "py" for block in runnable_blocks(text_of(message)))
