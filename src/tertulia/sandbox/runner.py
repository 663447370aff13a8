"""Running one block: the steps that the dict form and the executors share."""

import hashlib
import os
import shutil
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from tertulia import events
from tertulia.sandbox import backends, blocks, bytecode, environment, folders, hints, kernels, policy, saving
from tertulia.sandbox.confinement import Confinement
from tertulia.sandbox.folders import SCRIPT_PREFIX, RunRefused
from tertulia.sandbox.ownership import Ownership
from tertulia.sandbox.process import Job
from tertulia.sandbox.settings import Docker, Settings
from tertulia.sandbox.watcher import TIMEOUT, ProcessEnd, watch

_PROGRAMS = {"py": ["python"], "sh": ["bash", "sh"], "ps1": ["pwsh"], "js": ["node"]}


@dataclass
class BlockResult:
    """`error` is the type and message of a cell's exception, and `image` the Docker image, if one was used."""

    exit_code: int
    output: str
    file: Path | None = None
    timed_out: bool = False
    image: str | None = None
    error: str = ""


@dataclass
class _Block:
    """`code` is None for a file that is there already; `name` is None for a block that is not saved under one."""

    code: str | None
    extension: str
    name: str | None = None
    preface: str = ""


@dataclass
class BlockRunner:
    """Runs blocks in one work folder.

    Args:
        settings: The "sandbox" setting, or None for the host.
        classic_executor: Keep unnamed scripts, and put stderr before stdout.
        keep_variables: Run Python as cells of the conversation's kernel.
        displays: Where cells save every picture and page that they display. By default they save them in the work
            folder, and skip a page that only repeats the text.
    """

    work_dir: str | os.PathLike[str] | None
    timeout: float
    settings: Settings | None
    docker: Docker | None = None
    venv: Path | None = None
    classic_executor: bool = False
    keep_variables: bool = False
    displays: str | None = None

    def run(self, code: str | None, extension: str, filename: str | None = None, execute: bool = True) -> BlockResult:
        """Save the code (None: the file is there already) and run it. Raises only when there is no sandbox."""
        work = folders.work_folder(self.work_dir)
        backend = backends.choose(self.docker) if execute and (self.settings or self.docker) else backends.HOST
        if self.docker and execute and backend != "docker":
            _announce_stand_in(backend, work)
        try:
            if self.settings or self.docker:
                policy.check_work_folder(work)
            work.mkdir(parents=True, exist_ok=True)
            ownership = Ownership(work)
            with ownership.code_running():
                rules = Confinement(backend, ownership, self.settings, self.docker, self.venv)
                block = _Block(code, extension)
                if filename:
                    _save_as(filename, block, ownership, rules)
                return self._execute(block, rules) if execute else self._only_save(block, work)
        except RunRefused as reason:
            return BlockResult(1, str(reason))
        except OSError as error:
            return BlockResult(1, f"Could not prepare the run in {work}: {error}")

    def _only_save(self, block: _Block, work: Path) -> BlockResult:
        name = block.name or self._script_name(block)
        if not block.name:
            folders.place(work, name, block.code or "")
        return BlockResult(0, f"{block.preface}Code saved to {work / name}\n", work / name)

    def _execute(self, block: _Block, rules: Confinement) -> BlockResult:
        is_cell = self.keep_variables and block.extension == "py" and block.code is not None
        if is_cell and rules.backend == "docker":
            is_cell, block.preface = False, f"{block.preface}Sandbox: Docker keeps no variables between blocks.\n"
        script = self._script_name(block)
        with ExitStack() as cleanup:
            if block.code is not None and not is_cell:
                folders.place(rules.work, script, block.code)
                if block.name or not self.classic_executor:
                    cleanup.callback(folders.remove, rules.work, script)
            rules.prepare()
            dropped = cleanup.enter_context(rules.copy.in_use()) if rules.copy else []
            if is_cell:
                job, ending = kernels.run_cell(block.code or "", block.name, self.displays, rules, self.timeout)
            else:
                job = rules.job([_program(block.extension, rules.venv), f"./{script}"], cleanup)
                job.merge_output = not self.classic_executor
                ending = watch(job, backends.start(rules.backend, job), self.timeout)
            bytecode.compile_listed(job.temp, rules.view)
        ending.output = ending.output.replace(str(job.work), str(rules.work)).replace(script, block.name or script)
        return _result(block, ending, _advice(block, ending, rules, job, dropped), rules.work / script, job)

    def _script_name(self, block: _Block) -> str:
        """A named block runs from a copy beside its file, since another chat may replace that at any moment."""
        if block.code is None:
            return block.name or ""
        is_kept = self.classic_executor and not block.name
        seed = block.code.encode(errors="replace") if is_kept else os.urandom(16)
        name = f"{SCRIPT_PREFIX}{hashlib.md5(seed, usedforsecurity=False).hexdigest()}.{block.extension}"
        return os.path.join(os.path.dirname(block.name or ""), name)


def _save_as(filename: str, block: _Block, ownership: Ownership, rules: Confinement) -> None:
    name = saving.name_inside(ownership.work, filename)
    if block.code is not None:
        is_named_inside = blocks.filename_of(block.code) == filename
        if ownership.is_users(name) and is_named_inside and not blocks.explicit_filename(block.code):
            block.preface = (
                f"{name} is the user's and was left as it is. Only a block that says `filename:` replaces it.\n"
            )
            return
        # The line would be out of place in the user's file, and an error in JSON.
        if is_named_inside and (ownership.is_users(name) or block.extension not in (*_PROGRAMS, "html", "css")):
            block.code = blocks.without_first_line(block.code)
        block.preface = saving.save(ownership, rules.view, name, block.code.encode(errors="replace"))
    block.name = name


def _program(extension: str, venv: Path) -> str:
    if extension == "py":
        return str(venv / "bin/python")
    if not (programs := _PROGRAMS.get(extension)):
        raise RunRefused(f"A .{extension} file can be saved but not run.")
    found = (shutil.which(program, path=environment.SYSTEM_PATH) for program in programs)
    return next(filter(None, found), programs[-1])


def _advice(block: _Block, ending: ProcessEnd, rules: Confinement, job: Job, dropped: list[str]) -> list[str]:
    """What the sandbox has to say after a run. A folder over its cap is cut back here."""
    advice = [ending.note] if ending.note else []
    if rules.cap and (trimmed := rules.cap.trim()):
        ending.stopped = rules.cap.reason
        advice.append(f"to make room, what this block added was removed from: {_listed(trimmed)}.")
    if dropped:
        advice.append(f"changes to protected files were not kept: {_listed(dropped)}.")
    if rules.copy and "Permission denied" in ending.output and str(rules.work) in ending.output:
        advice.append("code works on a copy of the folder here, so write to it by relative paths.")
    if rules.backend != backends.HOST:
        failed = ending.exit_code != 0
        advice += hints.about_network(job, ending.output, failed)
        advice += hints.about_files(rules.view, str(rules.work), block.code or "", ending.output, failed)
    return advice


def _result(block: _Block, ending: ProcessEnd, advice: list[str], script: Path, job: Job) -> BlockResult:
    output = block.preface + ending.output + "".join(f"\nSandbox: {line}" for line in advice)
    if ending.stopped and ending.stopped != TIMEOUT:
        output += f"\n{ending.stopped}"
    file = script.with_name(os.path.basename(block.name)) if block.name else script
    exit_code = 1 if ending.stopped else ending.exit_code
    return BlockResult(exit_code, output, file, ending.stopped == TIMEOUT, job.image, ending.error)


def _listed(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if names[5:] else "")


@lru_cache(maxsize=1024)
def _announce_stand_in(backend: str, work: Path) -> None:
    """Said once for each folder."""
    events.emit(events.Notice(f"Docker is not available, so code runs in the {backend} sandbox."))
