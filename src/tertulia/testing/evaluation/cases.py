"""The cases of an evaluation, from a list, a JSON Lines file or a CSV file."""

import csv
import hashlib
import io
import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tertulia.errors import ConfigError
from tertulia.messages import Json

Cases = str | os.PathLike[str] | Iterable[Mapping[str, Any]]
_TASK_NAMES = ("task", "question", "input", "prompt")
_EXPECTED_NAMES = ("expected", "answer", "target")
_Row = tuple[str, Any]  # where it stands, for messages, and its fields


@dataclass(frozen=True)
class Case:
    """One task, and what a right answer to it holds.

    Args:
        id: The case's own `id` field, or else its number, from 1.
        task: What the team is asked.
        expected: The right answer. None if the case gives none.
        fields: Every field of the case, as it was written.
        folder: Where the paths in its `files` start from.
    """

    id: str
    task: str
    expected: Any
    fields: Json
    folder: Path

    @property
    def files(self) -> list[Path]:
        """What is attached to the task: the path, or the list of paths, in the field `files`."""
        given = _field(self.fields, ("files",)) or []
        return [self.folder / Path(name).expanduser() for name in (given if isinstance(given, list) else [given])]

    @property
    def fingerprint(self) -> str:
        """Changes when the case does, so that an old result is never taken for the new case's."""
        text = json.dumps(self.fields, sort_keys=True, default=str)
        return hashlib.sha256(text.encode()).hexdigest()[:16]


def load_cases(source: Cases) -> list[Case]:
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        rows, folder = _read(path), path.parent
    else:
        folder = Path()
        rows = ((f"Case {number}", row) for number, row in enumerate(source, 1))
    cases = [_case(number, place, row, folder) for number, (place, row) in enumerate(rows, 1)]
    if not cases:
        raise ConfigError('There are no cases. Each is like {"task": "What is 6 times 7?", "expected": "42"}.')
    if repeated := [name for name, count in Counter(case.id for case in cases).items() if count > 1]:
        raise ConfigError(f"Several cases have the id {repeated[0]!r}. Give each its own, or leave ids out.")
    return cases


def _case(number: int, place: str, row: Any, folder: Path) -> Case:
    if not isinstance(row, Mapping):
        raise ConfigError(f'{place} must be an object, like {{"task": "What is 6 times 7?", "expected": "42"}}.')
    task = _field(row, _TASK_NAMES)
    if not isinstance(task, str):
        raise ConfigError(f"{place} has no task. Put its text in a field called task; it has {list(row)}.")
    own_id = _field(row, ("id",))
    return Case(str(number if own_id is None else own_id), task, _field(row, _EXPECTED_NAMES), dict(row), folder)


def _field(row: Mapping[str, Any], names: tuple[str, ...]) -> Any:
    """The value under the first of these names that the row has, in any letter case. None if it is blank."""
    by_name = {str(name).strip().lower(): value for name, value in row.items()}
    value = next((by_name[name] for name in names if name in by_name), None)
    return value.strip() or None if isinstance(value, str) else value


def _read(path: Path) -> Iterator[_Row]:
    if not path.is_file():
        raise ConfigError(f"There is no file of cases at {path}.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8", or as JSON Lines in UTF-8.') from None
    if path.suffix.lower() in (".csv", ".tsv"):
        return _csv_rows(path, text)
    return _json_rows(path, text)


def _json_rows(path: Path, text: str) -> Iterator[_Row]:
    """One object a line, or one array of them."""
    if text.lstrip().startswith("["):
        yield from ((f"Case {number} of {path}", row) for number, row in enumerate(_parsed(str(path), text), 1))
        return
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            place = f"Line {number} of {path}"
            yield place, _parsed(place, line)


def _parsed(place: str, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{place} is not JSON ({error}). Write one object a line, or name a CSV file .csv.") from None


def _csv_rows(path: Path, text: str) -> Iterator[_Row]:
    lines = io.StringIO(text).readlines()
    start, separator = _find_header(path, lines)
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    try:
        header = [name.strip() for name in next(reader)]
        names = [name.lower() for name in header if name]
        if len(set(names)) < len(names):
            raise ConfigError(f"Two columns of {path} have the same name. Rename one of {header}.")
        for cells in reader:
            place = f"Line {start + reader.line_num} of {path}"
            if "".join(cells[len(header) :]).strip():
                raise ConfigError(f"{place} has more cells than the header. Quote any text that holds {separator!r}.")
            if "".join(cells).strip():
                yield place, {name: cell.strip() for name, cell in zip(header, cells, strict=False) if name}
    except csv.Error as error:
        raise ConfigError(f"Line {start + reader.line_num} of {path} is not CSV ({error}). Check its quotes.") from None


def _find_header(path: Path, lines: list[str]) -> tuple[int, str]:
    """The line that names the task column, below any title, and the separator that it uses."""
    for index, line in enumerate(lines):
        for separator in ",;\t|":
            if any(cell.strip(' "\n').lower() in _TASK_NAMES for cell in line.split(separator)):
                return index, separator
    raise ConfigError(f"{path} has no column called task. Begin it with a header, such as: task,expected")
