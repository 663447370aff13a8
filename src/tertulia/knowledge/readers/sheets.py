"""Workbooks: a part for each sheet, in which every row begins with its number."""

import datetime
import io
from collections.abc import Iterator
from statistics import mode
from typing import Any

from tertulia.errors import require
from tertulia.knowledge.readers.parts import Part, table_lines

_Row = tuple[int, dict[int, Any]]  # its number, and its filled cells by column


def read(data: bytes) -> list[Part]:
    with require("python_calamine", "knowledge").CalamineWorkbook.from_filelike(io.BytesIO(data)) as book:
        return [_part(name, _rows(*_sheet(book, name))) for name in book.sheet_names]


def _sheet(book: Any, name: str) -> tuple[Any, Any]:
    """The sheet, and the corners of its merged cells."""
    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        return sheet, sheet.merged_cell_ranges or ()
    except require("python_calamine", "knowledge").MergedCellsNotSupported:  # in ODS
        return book.get_sheet_by_name(name, load_merged_cells=False), ()


def _rows(sheet: Any, merged: Any) -> list[_Row]:
    if sheet.start is None:
        return []
    rows = enumerate(sheet.to_python(preserve_errors=True), sheet.start[0] + 1)
    filled = {number: {column: value for column, value in enumerate(row) if value != ""} for number, row in rows}
    for (top, left), (bottom, _) in merged:  # a label beside several rows holds for each
        column = left - sheet.start[1]
        if column in filled.get(top + 1, {}):
            for number in range(top + 2, min(bottom, sheet.end[0]) + 2):
                if filled[number]:
                    filled[number][column] = filled[top + 1][column]
    return [(number, cells) for number, cells in filled.items() if cells]


def _part(name: str, rows: list[_Row]) -> Part:
    lines, numbers = [], []
    for table in _tables(rows):
        start = _header_index(table)
        for number, cells in table[:start]:
            lines.append(" | ".join(map(_text, cells.values())))
            numbers.append(number)
        columns = sorted({column for _, cells in table[start:] for column in cells})
        grid = [[str(number), *(_text(cells.get(column, "")) for column in columns)] for number, cells in table[start:]]
        grid[0][0] = "row"
        lines += [*table_lines(grid), ""]
        numbers += [table[start][0], *(number for number, _ in table[start:]), table[-1][0]]
    return Part("\n".join(lines), "sheet", f'sheet "{name}"', numbers)


def _tables(rows: list[_Row]) -> Iterator[list[_Row]]:
    """A new table begins where, after figures and an empty row, there is a row of nothing but words."""
    table: list[_Row] = []
    for number, cells in rows:
        if table and number > table[-1][0] + 1 and _is_words(cells) and not _is_words(table[-1][1]):
            yield table
            table = []
        table.append((number, cells))
    if table:
        yield table


def _is_words(cells: dict[int, Any]) -> bool:
    return all(isinstance(value, str) for value in cells.values())


def _header_index(table: list[_Row]) -> int:
    """The first row that is as full as most. Titles come before it, and a column of row labels often has no name."""
    first_column = min(min(cells) for _, cells in table[:30])
    widths = [len(cells.keys() | {first_column}) for _, cells in table[:30]]
    usual = mode([width for width in widths if width > 1] or [1])
    return next(index for index, width in enumerate(widths) if width >= usual)


def _text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"  # as many digits as Excel keeps
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    return str(getattr(value, "value", value))  # an error, such as #DIV/0!, has its text there
