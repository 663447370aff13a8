"""What every reader gives, and the few tools that they share."""

import codecs
from collections.abc import Sequence
from typing import Literal, NamedTuple

MOST_BYTES = 100_000_000
_WIDEST_HEADER = 160  # characters: a longer one would not fit above each chunk of its table
_BOMS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16",
}  # fmt: skip


class Unreadable(ValueError):
    """Its message finishes a sentence that begins with the file's name."""


class Part(NamedTuple):
    """A whole file, or a piece of one that is cited by `label`, such as "page 2".

    Within it, "prose", "code" and "table" are cited by line, "sheet" by row, "converted" by section, and a "page" not
    at all. A "scan" has no text. The text of an "unreadable" part is the reason.
    """

    text: str
    kind: Literal["prose", "code", "table", "sheet", "converted", "page", "scan", "unreadable"]
    label: str = ""
    rows: Sequence[int] = ()  # of a sheet: the number of the row on each line


def decoded(data: bytes, charset: str | None = None) -> str:
    encoding = next((name for bom, name in _BOMS.items() if data.startswith(bom)), charset or "utf-8")
    try:
        # On the web, Latin-1 means Windows-1252.
        text = data.decode("cp1252" if codecs.lookup(encoding).name == "iso8859-1" else encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Unreadable(f"is not {encoding.upper()} text (see line {line}): save it as UTF-8") from None
    if "\0" in text:
        raise Unreadable("is binary, or UTF-16 with no byte order mark: save it as UTF-8")
    return text


def table_lines(rows: Sequence[Sequence[str]]) -> list[str]:
    """Two lines for the first row, which is the header, and one for each other row.

    They are a Markdown table. If that would be too wide to keep a header with each chunk, each value names its column.
    """
    header, *body = [[" ".join(cell.split()).replace("|", "\\|") for cell in row] for row in rows]
    if len(table_row(header)) <= _WIDEST_HEADER:
        return [table_row(header), table_row(["---"] * len(header)), *map(table_row, body)]
    named = [
        [f"{name}: {cell}" if name else cell for name, cell in zip(header, row, strict=True) if cell] for row in body
    ]
    return [" | ".join(header), "", *map(" | ".join, named)]


def table_row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"
