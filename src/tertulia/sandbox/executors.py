"""The executor form of code execution."""

import copy
import os
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from string import Template
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Self

from tertulia.sandbox import folders
from tertulia.sandbox.blocks import (
    EXTENSIONS,
    CodeBlock,
    CodeExecutor,
    CommandLineCodeResult,
    MarkdownCodeExtractor,
    filename_of,
)
from tertulia.sandbox.functions import Function, module_source, packages, to_stub
from tertulia.sandbox.settings import DEFAULT_IMAGE, Docker, check_timeout, check_work_dir, parse_sandbox

if TYPE_CHECKING:
    from tertulia.sandbox.runner import BlockRunner

_RUN = EXTENSIONS | {"pwsh": "ps1", "powershell": "ps1", "ps1": "ps1"}
_SAVED = {"javascript": "js", "js": "js", "html": "html", "css": "css"}


class SandboxedExecutor:
    """What our executors share: the "sandbox" setting, which a `code_execution_config` may replace."""

    def __init__(self, sandbox: dict[str, Any] | bool | None) -> None:
        self.code_extractor = MarkdownCodeExtractor()
        self._settings = parse_sandbox(sandbox)

    def with_sandbox(self, sandbox: dict[str, Any] | bool) -> Self:
        """A copy of this executor, which other agents may share, with other settings.

        Args:
            sandbox: The sandbox's settings, or False to run on the host.
        """
        other = copy.copy(self)
        SandboxedExecutor.__init__(other, sandbox)
        other.code_extractor = self.code_extractor
        return other


class LocalCommandLineCodeExecutor(SandboxedExecutor):
    """Saves each block in `work_dir` and runs it in the sandbox.

    Args:
        timeout: Seconds for each block.
        virtual_env_context: An environment from `create_virtual_env`, for code to use and write to.
        work_dir: The folder that code may write to; ./coding by default.
        functions: Functions that code can import. See `with_requirements`.
        functions_module: The name of the module that holds them.
        execution_policies: For each language, whether its blocks are run (True) or only saved.
        sandbox: The sandbox's settings, or False to run on the host.
    """

    SUPPORTED_LANGUAGES = [*_RUN, *_SAVED]
    DEFAULT_EXECUTION_POLICY = dict.fromkeys(_RUN, True) | dict.fromkeys(_SAVED, False)
    FUNCTION_PROMPT_TEMPLATE = (
        "Your Python code can import these functions from the module `$module_name`, "
        "as in `from $module_name import some_function`.\n\n$functions"
    )

    def __init__(
        self,
        timeout: float = 60,
        virtual_env_context: SimpleNamespace | None = None,
        work_dir: str | os.PathLike[str] | None = None,
        functions: Sequence[Function] = (),
        functions_module: str = "functions",
        execution_policies: dict[str, bool] | None = None,
        sandbox: dict[str, Any] | bool | None = None,
    ) -> None:
        super().__init__(sandbox)
        check_timeout(timeout)
        check_work_dir(work_dir)
        if not functions_module.isidentifier():
            raise ValueError(f"functions_module must be a Python module name, not {functions_module!r}.")
        self.timeout, self.functions, self.functions_module = timeout, list(functions), functions_module
        self.work_dir = Path(work_dir or folders.DEFAULT_WORK_DIR)
        if work_dir and not folders.forced.get():
            with suppress(OSError):  # Programs put their data there next. The first run explains a failure.
                folders.work_folder(work_dir).mkdir(parents=True, exist_ok=True)
        self.execution_policies = dict(self.DEFAULT_EXECUTION_POLICY)
        for language, run in (execution_policies or {}).items():
            if language.lower() not in self.execution_policies:
                raise ValueError(f"execution_policies names {language!r}; it takes {self.SUPPORTED_LANGUAGES}.")
            family = _RUN | _SAVED  # A rule for "python" must also hold for "py".
            self.execution_policies |= {name: run for name in family if family[name] == family[language.lower()]}
        self._venv = Path(virtual_env_context.bin_path).absolute().parent if virtual_env_context else None
        self._docker: Docker | None = None
        self._prepared: set[Path] = set()

    def format_functions_for_prompt(self, prompt_template: str = FUNCTION_PROMPT_TEMPLATE) -> str:
        """Text for a system message that tells the model of the `functions`.

        Args:
            prompt_template: The text, in which `$module_name` and `$functions` are filled in.
        """
        stubs = "\n\n".join(map(to_stub, self.functions))
        return Template(prompt_template).substitute(module_name=self.functions_module, functions=stubs)

    def execute_code_blocks(self, code_blocks: list[CodeBlock]) -> CommandLineCodeResult:
        """Run or save the blocks in order until one fails. A timeout gives the exit code 124.

        Args:
            code_blocks: The blocks. One in a language that is not supported is saved if it names its file.
        """
        from tertulia.sandbox.runner import BlockRunner
        from tertulia.sandbox.saving import keeping_files_for

        runner = BlockRunner(self.work_dir, self.timeout, self._settings, self._docker, self._venv)
        runner.classic_executor = True
        self._prepare_functions(runner)
        result = CommandLineCodeResult(0, "")
        with keeping_files_for([block.code for block in code_blocks], self.work_dir):
            for block in code_blocks:
                step = self._run(runner, block)
                result.exit_code, result.output = step.exit_code, result.output + step.output
                result.code_file = result.code_file or step.code_file
                if result.exit_code:
                    break
        return result

    def restart(self) -> None:
        """Nothing to do: every block starts a new process."""

    def _run(self, runner: "BlockRunner", block: CodeBlock) -> CommandLineCodeResult:
        language, code, filename = block.language.lower(), block.code, filename_of(block.code)
        extension = (_RUN | _SAVED).get(language)
        if not extension and not filename:
            return CommandLineCodeResult(1, f"\nunknown language {block.language}")
        if extension == "sh":
            code = re.sub(r"(?m)^([ \t]*pip3? install)(?!.* -qqq)", r"\1 -qqq", code)
        done = runner.run(code, extension or "txt", filename, self.execution_policies.get(language, False))
        exit_code, output = (124, f"{done.output}\nTimeout") if done.timed_out else (done.exit_code, done.output)
        return CommandLineCodeResult(exit_code, output, str(done.file) if done.file else None)

    def _prepare_functions(self, runner: "BlockRunner") -> None:
        work, name = folders.work_folder(self.work_dir), f"{self.functions_module}.py"
        if not self.functions or (work in self._prepared and (work / name).exists()):
            return
        steps: list[tuple[str, str, str | None]] = [(module_source(self.functions), "py", name)]
        if needed := packages(self.functions):
            steps.insert(0, (shlex.join(["python", "-m", "pip", "install", "-qq", *needed]), "sh", None))
        with folders.unwatched():
            for step in steps:
                if (outcome := runner.run(*step)).exit_code:
                    reason = "Timeout" if outcome.timed_out else outcome.output
                    raise ValueError(f"The executor's functions could not be set up: {reason}")
        self._prepared.add(work)


class DockerCommandLineCodeExecutor(LocalCommandLineCodeExecutor):
    """Runs each block in a container. With the default image and no daemon, another sandbox stands in.

    Args:
        image: The container's image.
        container_name: The start of each container's name.
        timeout: Seconds for each block.
        work_dir: The folder that code may write to; ./coding by default.
        bind_dir: The same folder as the Docker daemon sees it, if that differs.
        auto_remove: Remove each container after its block.
        stop_container: Accepted for classic programs. A container always ends with its block.
        execution_policies: For each language, whether its blocks are run (True) or only saved.
        sandbox: The sandbox's settings.
    """

    def __init__(
        self,
        image: str = DEFAULT_IMAGE,
        container_name: str | None = None,
        timeout: float = 60,
        work_dir: str | os.PathLike[str] | None = None,
        bind_dir: str | os.PathLike[str] | None = None,
        auto_remove: bool = True,
        stop_container: bool = True,
        execution_policies: dict[str, bool] | None = None,
        sandbox: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(timeout, work_dir=work_dir, execution_policies=execution_policies, sandbox=sandbox)
        self.bind_dir = Path(bind_dir or self.work_dir)
        images = () if image == DEFAULT_IMAGE else (image,)
        self._docker = Docker(images, container_name, os.path.abspath(bind_dir) if bind_dir else None, auto_remove)

    def stop(self) -> None:
        """Nothing to do: a container ends with its block."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


class CodeExecutorFactory:
    """Makes the executor of a `code_execution_config`."""

    @staticmethod
    def create(code_execution_config: dict[str, Any]) -> CodeExecutor:
        """The executor that a config names or holds, with the config's "sandbox" setting applied.

        Args:
            code_execution_config: Its "executor" is an object, "commandline-local" or "ipython-embedded". A name's
                arguments go under a key of that name.
        """
        executor = code_execution_config.get("executor")
        if executor == "commandline-local":
            executor = LocalCommandLineCodeExecutor(**code_execution_config.get(executor) or {})
        elif executor == "ipython-embedded":
            from tertulia.sandbox.cell_executor import IPythonCodeExecutor

            executor = IPythonCodeExecutor(**code_execution_config.get(executor) or {})
        elif not isinstance(executor, CodeExecutor):
            raise ValueError(
                f'Unknown code executor {executor!r}. Give an object, "commandline-local" or "ipython-embedded".'
            )
        if (sandbox := code_execution_config.get("sandbox")) is not None:
            if not isinstance(executor, SandboxedExecutor):
                raise ValueError(f'"sandbox" cannot apply to a {type(executor).__name__}, which runs code its own way.')
            return executor.with_sandbox(sandbox)
        return executor
