"""The executor form of kept variables, as classic AutoGen's Jupyter executors behave."""

import os
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, Self

from tertulia.sandbox import folders, kernels
from tertulia.sandbox.blocks import EXTENSIONS, CodeBlock, IPythonCodeResult
from tertulia.sandbox.executors import SandboxedExecutor
from tertulia.sandbox.settings import check_timeout, check_work_dir


class IPythonCodeExecutor(SandboxedExecutor):
    """Runs each block as a cell of one lasting IPython, in the sandbox.

    Args:
        timeout: Seconds for each cell. It is then interrupted, and variables are kept.
        kernel_name: Only "python3", which is this program's Python.
        output_dir: An existing folder for the pictures and pages that cells display.
        work_dir: The folder that cells start in and may write to.
        sandbox: The sandbox's settings, or False to run on the host.
    """

    keeps_variables = True
    """Tells an agent that each block sees the variables of those before it."""

    def __init__(
        self,
        *,
        timeout: float = 60,
        kernel_name: str = "python3",
        output_dir: str | os.PathLike[str] = ".",
        work_dir: str | os.PathLike[str] = ".",
        sandbox: dict[str, Any] | bool | None = None,
    ) -> None:
        super().__init__(sandbox)
        check_timeout(timeout)
        check_work_dir(work_dir)
        if kernel_name != "python3":
            raise ValueError(f'There is no kernel {kernel_name!r}. The sandbox has "python3": this program\'s Python.')
        if not os.path.isdir(output_dir):
            raise ValueError(f"output_dir {os.fspath(output_dir)!r} does not exist. Make the folder first.")
        self.timeout, self.kernel_name = timeout, kernel_name
        self.output_dir, self.work_dir = Path(output_dir).resolve(), Path(work_dir).expanduser().absolute()
        self._owner = kernels.KernelOwner()  # Shared with the copies that `with_sandbox` makes.

    def execute_code_blocks(self, code_blocks: list[CodeBlock]) -> IPythonCodeResult:
        """Run the blocks in order until one fails, whose error is then the output's first line.

        Args:
            code_blocks: The cells. A shell block runs as a script.
        """
        from tertulia.sandbox.runner import BlockRunner

        runner = BlockRunner(self.work_dir, self.timeout, self._settings, keep_variables=True)
        if not folders.forced.get():  # A served conversation keeps its displays in its own folder.
            runner.displays = f"{folders.ENVIRONMENT}/displays/{os.urandom(8).hex()}"
        outputs, exit_code = [], 0
        with kernels.conversation(self._owner), folders.watch_files() as changed:
            for block in code_blocks:
                is_script = EXTENSIONS.get(block.language.lower()) == "sh" and block.code.lstrip()[:1] not in "!%"
                cell = runner.run(block.code, "sh" if is_script else "py")
                outputs.append(cell.output.removesuffix("\n"))
                if cell.exit_code:
                    error = "Timeout" if cell.timed_out else cell.error or f"exit code {cell.exit_code}"
                    outputs.insert(0, f"ERROR: {error}")
                    exit_code = 1
                    break
        result = IPythonCodeResult(exit_code, "\n".join(filter(None, outputs)))
        if runner.displays:
            self._move_displays(runner.displays, result)
        else:
            result.output_files = [str(path) for path in changed if path.name.startswith(("figure_", "display_"))]
        return result

    def restart(self) -> None:
        """Forget every variable. The next cell starts a new IPython."""
        kernels.end_for(self._owner)

    def stop(self) -> None:
        """End the IPython. That also happens when the executor is dropped or the program ends."""
        self.restart()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _move_displays(self, displays: str, result: IPythonCodeResult) -> None:
        work = folders.work_folder(self.work_dir)
        said = f" saved to {displays}/"
        for name in [line.partition(said)[2] for line in result.output.splitlines() if said in line]:
            source = f"{displays}/{os.path.basename(name)}"
            kind, extension = Path(source).stem.partition("_")[0], Path(source).suffix
            if kind not in ("figure", "display") or extension not in (".png", ".jpg", ".svg", ".html"):
                continue  # Code can print any name, and output_dir may lie outside the sandbox.
            names = (f"{kind}_{number}{extension}" for number in count(1))
            target = self.output_dir / next(name for name in names if not os.path.lexists(self.output_dir / name))
            with suppress(OSError), folders.open_file(work, source) as file:
                folders.place(self.output_dir, target.name, file)
                result.output_files.append(str(target))
                result.output = result.output.replace(source, str(target))
            folders.remove(work, source)
        folders.remove(work, displays)
        folders.report_files([Path(path) for path in result.output_files])
