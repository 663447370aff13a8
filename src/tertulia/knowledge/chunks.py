"""Cutting text into chunks that fit a window, at the most natural break in reach."""

import csv
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from statistics import mode
from typing import NamedTuple

from tertulia.knowledge.readers import Part
from tertulia.knowledge.store import Chunk

_WORD, _SENTENCE, _LINE, _PARAGRAPH, _SECTION = range(5)
_MOST_CHARACTERS = 10  # to a token: a tokenizer may make one token of a megabyte of base64


class _Piece(NamedTuple):
    text: str
    line: int
    tokens: int
    gap: int  # how good a place it is to cut, just before this piece
    section: str  # its heading
    section_line: int
    heading: str  # what a chunk that starts here needs above it: that heading, and a table's header row


@dataclass
class Chunker:
    """Cuts a part into chunks of at most `size` tokens, as `count` counts them."""

    size: int
    count: Callable[[str], int]
    by_line: bool = False
    split: Callable[[str], list[str]] | None = None  # the user's own way, whose pieces are kept as they are

    def __call__(self, part: Part) -> Iterator[Chunk]:
        if part.kind == "unreadable":
            return
        if self.split:
            yield from _located(part, self.split(part.text))
            return
        held: list[_Piece] = []
        used = 0  # by the pieces held and their heading
        for piece in self._pieces(part):
            is_new_section = piece.gap == _SECTION and (part.kind == "converted" or used > self.size // 4)
            ends = (self.by_line and piece.gap >= _LINE) or (is_new_section and held[-1:] and _is_body(held[-1]))
            while held and (ends or used + piece.tokens > self.size):
                cut = len(held) if ends else self._best_cut([*held, piece])
                yield from _chunk(part, held[:cut])
                held = held[cut:]
                used = self._tokens(held[0].heading) + sum(one.tokens for one in held) if held else 0
            used = (used if held else self._tokens(piece.heading)) + piece.tokens
            held.append(piece)
        yield from _chunk(part, held)

    def _tokens(self, text: str) -> int:
        least = len(text) // _MOST_CHARACTERS
        return least if least > self.size or not text.strip() else max(least, self.count(text))

    def _best_cut(self, pieces: list[_Piece]) -> int:
        """The last of the best gaps that leave a chunk of a fair size."""
        best, used = (_WORD - 1, len(pieces) - 1), 0
        for index, piece in enumerate(pieces):
            if used > self.size // 3:
                best = max(best, (piece.gap, index))
            used += piece.tokens
        return best[1]

    def _pieces(self, part: Part) -> Iterator[_Piece]:
        lines = part.text.split("\n")
        headings = (
            _header_row(lines) if part.kind == "table" else {} if part.kind in ("code", "sheet") else _headings(lines)
        )
        tables = {} if part.kind in ("code", "table") else _markdown_headers(lines)
        section, section_line, header, heading, room = "", 0, "", "", self.size
        for number, line in enumerate(lines, 1):
            gap = _PARAGRAPH if number > 1 and line.strip() and not lines[number - 2].strip() else _LINE
            if part.kind == "code" and gap == _PARAGRAPH and not line[0].isspace():
                gap += 1 if re.match(r"(async )?(def|class|func|function|fn) |@", line) else 0
            if number in headings:
                section, section_line = self._shortened(headings[number], self.size // 3), number
                gap = gap if part.kind == "table" else _SECTION
            if number in headings or tables.get(number, "") != header:
                header = tables.get(number, "")
                header_row = self._shortened(header, self.size * 2 // 3 - self._tokens(section))
                heading = "\n".join(filter(None, (section, header_row)))
                room = self.size - self._tokens(heading)
            for text, tokens, before in self._fitted(f"{line}\n", room, gap):
                yield _Piece(text, number, tokens, before, section, section_line, heading)

    def _shortened(self, text: str, room: int) -> str:
        return next(self._fitted(text, room, _WORD))[0].strip()

    def _fitted(self, text: str, room: int, gap: int) -> Iterator[tuple[str, int, int]]:
        """A line whole if it fits; else its sentences, and those that are still too long in halves."""
        if (tokens := self._tokens(text)) <= room or len(text) < 2:
            yield text, tokens, gap
            return
        pieces, between = [piece for piece in re.split(r"(?<=[.!?؟۔।։።|] )|(?<=[。！？])", text) if piece], _SENTENCE
        if len(pieces) == 1:
            middle = text.rfind(" ", len(text) // 4, len(text) // 2) + 1 or len(text) // 2
            pieces, between = [text[:middle], text[middle:]], _WORD
        for index, piece in enumerate(pieces):
            yield from self._fitted(piece, room, between if index else gap)


def _is_body(piece: _Piece) -> bool:
    """Whether a section has had any text by this piece: a heading alone makes no chunk."""
    return not piece.section_line or piece.line > piece.section_line + 1


def _chunk(part: Part, pieces: list[_Piece]) -> Iterator[Chunk]:
    if filled := [piece for piece in pieces if piece.text.strip()]:
        first = filled[0]
        text = re.sub(r"\A\s*\n", "", "".join(piece.text for piece in pieces)).rstrip()
        place = _place(part, first.line, filled[-1].line, filled[-1].section, text)
        yield Chunk(place, text, "" if text.lstrip().startswith(first.heading) else first.heading)


def _place(part: Part, first: int, last: int, section: str = "", text: str = "") -> str:
    if part.kind == "page":
        return part.label
    if part.kind == "converted":
        within = f'section "{section.strip("#* ¶")}"' if section else f'from "{" ".join(text.split()[:5])[:50]}"'
    elif part.kind == "sheet":
        within = _span("row", part.rows[first - 1], part.rows[last - 1])
    else:
        within = _span("line", first, last)
    return f"{part.label}, {within}" if part.label else within


def _span(unit: str, first: int, last: int) -> str:
    return f"{unit} {first}" if first == last else f"{unit}s {first}-{last}"


def _markdown_headers(lines: list[str]) -> dict[int, str]:
    """For each line below the header of a Markdown table, that header."""
    found, header = {}, ""
    for number, (before, line) in enumerate(pairwise(["", *lines]), 1):
        if not line.startswith("|"):
            header = ""
        elif before.startswith("|") and "-" in line and not line.strip("|:- "):
            header = before
        if header:
            found[number] = header
    return found


def _headings(lines: list[str]) -> dict[int, str]:
    """Markdown's and reStructuredText's, by line number."""
    found, in_code = {}, False
    for number, (before, line, after) in enumerate(zip(["", *lines], lines, [*lines[1:], ""], strict=False), 1):
        in_code ^= bool(re.fullmatch(r"\s*(```|~~~)[^`~]*", line))
        is_underlined = re.fullmatch(r'([-=~^*"])\1{3,}\s*', after) and not before[:1].isalnum() and line.strip()
        if not in_code and (re.match(r"#{1,6} +\S", line) or is_underlined):
            found[number] = line.strip()
    return found


def _header_row(lines: list[str]) -> dict[int, str]:
    """Rows are kept as they are written, so all that a table needs is its header: the first row as full as most."""
    widths: list[list[int]] = [[0]]
    for separator in ",;\t|":
        with suppress(csv.Error):
            rows = (next(csv.reader([line], delimiter=separator)) for line in lines[:30])
            # A column of row labels often has no name.
            widths.append([sum(bool(cell.strip()) for cell in row[1:]) + any(row) for row in rows])
    best = max(widths, key=sum)
    usual = mode([width for width in best if width] or [1])
    number = next((number for number, width in enumerate(best, 1) if width >= usual), 0)
    return {number: lines[number - 1].strip()} if number else {}


def _located(part: Part, texts: list[str]) -> Iterator[Chunk]:
    position, line = 0, 1
    for number, text in enumerate(filter(str.strip, texts), 1):
        start = part.text.find(text.strip(), position)
        if start >= 0:
            position, line = start, line + part.text.count("\n", position, start)
        is_known = part.kind == "page" or (start >= 0 and part.kind != "converted")
        unknown = ", ".join(filter(None, (part.label, f"part {number}")))
        yield Chunk(_place(part, line, line + text.strip().count("\n")) if is_known else unknown, text)
