"""The file of an evaluation's results: a header line, then a line for each case as it finishes."""

import json
import os
from dataclasses import asdict
from pathlib import Path

from tertulia.errors import ConfigError
from tertulia.messages import Json
from tertulia.secrets import redacted
from tertulia.testing.evaluation.cases import Case
from tertulia.testing.evaluation.report import CaseResult, Report

_FORMAT, _VERSION = "tertulia-evaluation", 1


def load_report(path: str | os.PathLike[str]) -> Report:
    """The report of an earlier evaluation, finished or not.

    Args:
        path: The file that it wrote.
    """
    path = Path(path).expanduser()
    header, results = _read(path)
    latest = {(result.id, result.fingerprint): result for result in results}
    wanted = [(case_id, fingerprint) for case_id, fingerprint in header["cases"]]
    return Report(header["team"], header["scorer"], len(wanted), [latest[key] for key in wanted if key in latest], path)


def begin(report: Report, cases: list[Case], resume: bool) -> list[CaseResult]:
    """Start the report's file, or take it up again. Gives the results in it that still stand."""
    path = report.path
    assert path is not None
    header = {"format": _FORMAT, "version": _VERSION, "team": report.team, "scorer": report.scorer}
    header["cases"] = [[case.id, case.fingerprint] for case in cases]
    results: list[CaseResult] = []
    if path.exists():
        if not resume:
            raise ConfigError(f"{path} already exists. Resume that run, or name another file.")
        earlier, results = _read(path)
        if (earlier["team"], earlier["scorer"]) != (report.team, report.scorer):
            raise ConfigError(
                f"{path} is a run of {earlier['team']}, scored by {earlier['scorer']}. "
                "Resume it with the same, or name another file."
            )
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.new")  # a crash here must not cost the earlier results
    draft.write_text(json.dumps(header) + "\n" + "".join(map(_line, results)), encoding="utf-8")
    draft.replace(path)
    return [result for result in load_report(path).results if result.error is None]


def append(path: Path, result: CaseResult) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(_line(result))


def _line(result: CaseResult) -> str:
    return json.dumps(redacted(asdict(result)) | {"id": result.id}) + "\n"


def _read(path: Path) -> tuple[Json, list[CaseResult]]:
    if not path.is_file():
        raise ConfigError(f"There is no file of results at {path}.")
    try:
        first, *lines = path.read_text(encoding="utf-8-sig").split("\n")
        header = json.loads(first)
        is_ours = header["format"] == _FORMAT
        is_newer = is_ours and header["version"] > _VERSION
        # What follows the last newline is nothing, or a line that a crash cut short.
        results = [] if is_newer else [CaseResult(**json.loads(line)) for line in lines[:-1] if line.strip()]
    except (ValueError, LookupError, TypeError):
        is_ours = False
    if not is_ours:
        raise ConfigError(f"{path} does not hold the results of an evaluation, or is damaged. Name another file.")
    if is_newer:
        raise ConfigError(f"{path} was written by a later Tertulia. Upgrade to read it.")
    return header, results
