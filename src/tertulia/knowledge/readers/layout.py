"""From words and their positions to text in which a table keeps its columns.

Words join into phrases. Phrases that line up in three or more columns become a Markdown table, and the others stay in
the order in which the document gives them, which is the order of reading.
"""

import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, count, groupby, pairwise, starmap
from typing import NamedTuple, TypeVar

from tertulia.errors import require
from tertulia.knowledge.readers.parts import table_lines

RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")
# Distances are in heights of the text.
SPACE = 0.12
_COLUMN_GAP = 0.6
_ROW_GAP = 3.5
_SAME_LINE = 0.45
_SAME_ROW = 0.8  # a cell that is centred beside one of two lines lies half a line from each

T = TypeVar("T")


class Word(NamedTuple):
    text: str  # as it is seen, from left to right
    left: float
    right: float
    baseline: float  # grows upwards
    height: float


@dataclass(eq=False)
class _Phrase:
    words: list[Word]
    order: int

    def __post_init__(self) -> None:
        self.left, self.right = self.words[0].left, self.words[-1].right
        self.baseline, self.height = max(self.words, key=lambda word: word.height)[3:]
        self.text = _in_reading_order(self.words[0].text + "".join(starmap(_addition, pairwise(self.words))))


_Row = list[_Phrase]


@dataclass(eq=False)
class _Column:
    left: float
    right: float
    cells: dict[int, list[_Phrase]] = field(default_factory=dict)  # by row

    def take(self, other: "_Column") -> None:
        self.left, self.right = min(self.left, other.left), max(self.right, other.right)
        for row, phrases in other.cells.items():
            self.cells.setdefault(row, []).extend(phrases)


def arrange(words: list[Word]) -> str:
    """The text of a page whose words are given in the document's order."""
    lines = list(_lines(words))
    blocks: dict[int, str] = {}
    in_tables: set[_Phrase] = set()
    for table in _tables(_rows(list(_outside_paragraphs(lines)))):
        phrases = [phrase for row in table for phrase in row]
        in_tables.update(phrases)
        blocks[min(phrase.order for phrase in phrases)] = "\n".join(["", *table_lines(_grid(table)), ""])
    for line in lines:
        if rest := [phrase for phrase in line if phrase not in in_tables]:
            texts = [phrase.text for phrase in rest]
            blocks[rest[0].order] = " ".join(texts[::-1] if _is_right_to_left("".join(texts)) else texts)
    return "\n".join(blocks[order] for order in sorted(blocks))


def split(items: Sequence[T], is_break: Callable[[T, T], bool]) -> Iterator[list[T]]:
    """The runs of items, cut between each two for which `is_break` holds."""
    cuts = [index for index, pair in enumerate(pairwise(items), 1) if is_break(*pair)]
    for start, end in pairwise([0, *cuts, len(items)] if items else []):
        yield list(items[start:end])


def is_raised(mark: Word, body: Word) -> bool:
    is_small = mark.height < 0.9 * body.height and not unicodedata.combining(mark.text[0])
    return is_small and 0.15 * body.height < mark.baseline - body.baseline < body.height


def touch(before: Word, after: Word) -> bool:
    return abs(after.left - before.right) < SPACE * before.height


def _addition(before: Word, word: Word) -> str:
    return f"^{word.text}^" if is_raised(word, before) and touch(before, word) else f" {word.text}"


def _lines(words: list[Word]) -> Iterator[_Row]:
    order = count()
    for line in split(words, lambda before, after: not _on_one_line(before, after)):
        line.sort(key=lambda word: word.left)
        yield [_Phrase(phrase, next(order)) for phrase in _phrases(line)]


def _phrases(line: list[Word]) -> Iterator[list[Word]]:
    height = max(word.height for word in line)
    widest_space = _COLUMN_GAP * height
    gaps = sorted(after.left - before.right for before, after in pairwise(line))
    is_sentence = len(line) > 5 and 2 * sum(word.text.islower() for word in line) > len(line)
    if is_sentence and gaps[len(gaps) // 2] < min(1.1 * gaps[0], 2 * height):  # justified, with stretched spaces
        widest_space = max(widest_space, 1.5 * gaps[0])

    def is_break(before: Word, after: Word) -> bool:
        gap = after.left - before.right
        first, second = ((word.right - word.left) / len(word.text) for word in (before, after))
        is_typewriter_space = math.isclose(first, second, rel_tol=0.003) and gap < 1.3 * min(first, height)
        return gap > widest_space and not is_typewriter_space

    return split(line, is_break)


def _on_one_line(first: Word | _Phrase, second: Word | _Phrase) -> bool:
    return abs(first.baseline - second.baseline) < _SAME_LINE * max(first.height, second.height)


def _outside_paragraphs(lines: list[_Row]) -> Iterator[_Phrase]:
    """Running text is left out, since columns of it line up as well."""
    for is_prose, group in groupby(lines, _is_prose):
        run = list(group)
        if not is_prose or len(run) < 4:
            yield from (phrase for line in run for phrase in line)


def _is_prose(line: _Row) -> bool:
    return len(line) == 1 and line[0].right - line[0].left > 9 * line[0].height


def _rows(phrases: list[_Phrase]) -> list[_Row]:
    rows: list[_Row] = []
    for phrase in sorted(phrases, key=lambda phrase: -phrase.baseline):
        if not rows or not _on_one_line(rows[-1][0], phrase):
            rows.append([])
        rows[-1].append(phrase)
    return [sorted(row, key=lambda phrase: phrase.left) for row in rows]


def _tables(rows: list[_Row]) -> Iterator[list[_Row]]:
    """Each grows up and down from the fullest row that is left."""
    spans = [(0, len(rows))]
    for low, high in spans:
        seed = max(range(low, high), key=lambda index: len(rows[index]), default=None)
        if seed is None or len(rows[seed]) < 3:
            continue
        top, end = seed, seed + 1
        while top > low and _continues(rows[top - 1], rows[top], rows[seed]):
            top -= 1
        while end < high and _continues(rows[end], rows[end - 1], rows[seed]):
            end += 1
        while 2 * len(rows[top]) < len(rows[seed]):  # a caption, and not the header
            top += 1
        while _is_text_below(rows[end - 1], rows[end - 2], rows[seed]):
            end -= 1
        if _has_columns(rows[top:end], rows[seed]):
            yield rows[top:end]
        spans += [(low, top), (end, high)]


def _has_columns(rows: list[_Row], seed: _Row) -> bool:
    """Gaps that happen in running text or in formulas do not go on from one row to the next."""
    others = [row for row in rows if len(row) > 1 and row is not seed]
    crossing = sum(any(_is_spanning(cell, seed) for one in row for cell in _cells(one, seed)) for row in others)
    return 2 * crossing < len(others)


def _is_spanning(phrase: _Phrase, seed: _Row) -> bool:
    return sum(_overlap(phrase, cell) for cell in seed) > 1


def _is_text_below(row: _Row, above: _Row, seed: _Row) -> bool:
    is_words = row[0].left < seed[0].right or len(row[0].words) > 3
    return len(row) == 1 and is_words and _distance(above, row) > _SAME_ROW


def _distance(first: _Row, second: _Row) -> float:
    return abs(first[0].baseline - second[0].baseline) / (max(first[0].height, second[0].height) or 1)


def _continues(row: _Row, neighbour: _Row, seed: _Row) -> bool:
    if _distance(row, neighbour) > _ROW_GAP:
        return False
    is_heading = row[0].height > 1.2 * max(cell.height for cell in seed)
    return len(row) > 1 or not (is_heading or _is_spanning(row[0], seed))


def _overlap(first: _Phrase | _Column, second: _Phrase | _Column) -> bool:
    return first.left < second.right and second.left < first.right


def _grid(lines: list[_Row]) -> list[list[str]]:
    seed = max(lines, key=len)
    table = [list(chain(*row)) for row in split(lines, _is_new_row)]
    columns = [_Column(phrase.left, phrase.right) for phrase in seed]
    cells = [(number, cell) for number, row in enumerate(table) for phrase in row for cell in _cells(phrase, seed)]
    for number, cell in sorted(cells, key=lambda pair: pair[1].right - pair[1].left):
        own = _Column(cell.left, cell.right, {number: [cell]})
        under = [column for column in columns if _overlap(cell, column)]
        if len(under) > 1:  # it spans columns, and must not widen one
            under[0].cells.setdefault(number, []).append(cell)
        elif under:
            under[0].take(own)
        else:
            columns = sorted([*columns, own], key=lambda column: column.left)
    _join_to_headers(columns)
    return [[_cell_text(column.cells.get(number, [])) for column in columns] for number in range(len(table))]


def _is_new_row(above: _Row, below: _Row) -> bool:
    return _distance(above, below) > _SAME_ROW or any(_overlap(upper, lower) for upper in above for lower in below)


def _cell_text(phrases: list[_Phrase]) -> str:
    return " ".join(phrase.text for phrase in sorted(phrases, key=lambda phrase: phrase.order))


def _cells(phrase: _Phrase, seed: _Row) -> Iterator[_Phrase]:
    """Cells that nearly touch make one phrase. It is cut where a word lines up with a column's edge."""
    if not _is_spanning(phrase, seed):
        return iter([phrase])

    def is_edge(before: Word, after: Word) -> bool:
        return any(min(abs(after.left - cell.left), abs(before.right - cell.right)) < 0.5 for cell in seed)

    return (_Phrase(words, phrase.order) for words in split(phrase.words, is_edge))


def _join_to_headers(columns: list[_Column]) -> None:
    """Values that are aligned differently from their header may lie beside it instead of under it."""
    for column in [column for column in columns if 0 not in column.cells]:
        index = columns.index(column)
        neighbours = [*columns[max(index - 1, 0) : index], *columns[index + 1 : index + 2]]
        if free := [other for other in neighbours if not other.cells.keys() & column.cells.keys()]:
            nearest = min(free, key=lambda other: max(other.left - column.right, column.left - other.right))
            (free[0] if _is_right_aligned(column) else nearest).take(column)
            columns.remove(column)


def _is_right_aligned(column: _Column) -> bool:
    cells = [phrase for phrases in column.cells.values() for phrase in phrases]
    if any(abs(cell.right - column.right) > 1 for cell in cells):
        return False
    # Where the cells are all as wide, only custom tells: figures are set to the right.
    return any(cell.left - column.left > 1 for cell in cells) or all(re.search(r"\d", cell.text) for cell in cells)


def _is_right_to_left(text: str) -> bool:
    return 2 * len(RIGHT_TO_LEFT.findall(text)) > sum(map(str.isalpha, text))


def _in_reading_order(seen: str) -> str:
    if not RIGHT_TO_LEFT.search(seen):
        return seen
    # Reordering for display is, for lines as people write them, its own inverse.
    text: str = require("bidi", "knowledge").get_display(seen, base_dir="R" if _is_right_to_left(seen) else "L")
    brackets = re.findall(r"[()]", text)
    if brackets[:1] == [")"] and brackets[-1] == "(":  # producers differ on which of a mirrored pair they store
        text = text.translate(str.maketrans("()[]", ")(]["))
    return re.sub("[\ufb1d-\ufdff\ufe70-\ufefc]", lambda shape: unicodedata.normalize("NFKC", shape[0]), text)
