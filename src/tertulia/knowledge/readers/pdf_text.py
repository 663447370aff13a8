"""One PDF page's text. PDFium's own is used unless the characters' positions show that it would mislead."""

import ctypes
import math
import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from tertulia.knowledge.readers import layout
from tertulia.knowledge.readers.layout import RIGHT_TO_LEFT, Word

_HYPHEN = re.compile("[\x02\ufffe]")  # PDFium's mark where it has joined a word that was split over two lines
_LINE = re.compile(r"\S(?:[^\r\n\x02\ufffe]*[^\s\x02\ufffe])?")
_WORD = re.compile(r"[^\s\x02\ufffe]+[\x02\ufffe]?")
_DIGITS = re.compile(r"\d+")
_IDEOGRAPH = re.compile("[\u3040-\u9fff]")
_WIDEST_PROSE = 0.55  # the mean width of a line's characters, as a share of their height


class PageText:
    """Asking for a position costs a call into the library, so it is done by line, then by word, then by character."""

    def __init__(self, characters: Any, raw: Any) -> None:
        self._handle, self._raw = characters.raw, raw
        self._text: str = characters.get_text_range(errors="replace")
        if len(self._text) != (count := characters.count_chars()):  # positions go by PDFium's count
            self._text = "".join(chr(raw.FPDFText_GetUnicode(self._handle, index) or 32) for index in range(count))
        self._box, self._x, self._y = raw.FS_RECTF(), ctypes.c_double(), ctypes.c_double()
        self._lines = [line.span() for line in _LINE.finditer(self._text)]
        turns = Counter(self._quarter_turns(start) for start, _ in self._lines[:: len(self._lines) // 5 + 1])
        self._turns = max(turns, key=turns.__getitem__, default=0)

    def read(self) -> str:
        if RIGHT_TO_LEFT.search(self._text) or self._needs_arranging():
            text = layout.arrange([word for line in self._lines for word in self._words(*line)])
            return re.sub("[\x02\ufffe]\n?", "", text)
        return _HYPHEN.sub("", _WORD.sub(lambda word: self._marked(*word.span()), self._text))

    def _quarter_turns(self, index: int) -> int:
        angle: float = self._raw.FPDFText_GetCharAngle(self._handle, index)
        return round(angle / (math.pi / 2)) % 4

    def _character(self, index: int) -> Word:
        """With the page turned so that most of its text is upright."""
        box, x, y = self._box, self._x, self._y
        self._raw.FPDFText_GetLooseCharBox(self._handle, index, box)
        self._raw.FPDFText_GetCharOrigin(self._handle, index, x, y)
        text = self._text[index]
        if self._turns == 0:
            return Word(text, box.left, box.right, y.value, box.top - box.bottom)
        if self._turns == 1:
            return Word(text, -box.top, -box.bottom, x.value, box.right - box.left)
        if self._turns == 2:
            return Word(text, -box.right, -box.left, -y.value, box.top - box.bottom)
        return Word(text, box.bottom, box.top, -x.value, box.right - box.left)

    def _needs_arranging(self) -> bool:
        """Whether there may be a table, or a raised mark that PDFium has put on a line of its own."""
        gappy, baselines, previous = 0, Counter[int](), None
        for start, end in self._lines:
            first, last = self._character(start), self._character(end - 1)
            if first.baseline - last.baseline > first.height and self._quarter_turns(start) == self._turns:
                return not _IDEOGRAPH.search(self._text, start, end)  # a column, unless the writing is vertical
            if previous and layout.is_raised(first, previous) and layout.touch(previous, first):
                return True
            is_wide = last.right - first.left > _WIDEST_PROSE * first.height * (end - start)
            follows_a_gap = previous is not None and abs(previous.baseline - first.baseline) < 1
            gappy += follows_a_gap or (is_wide and " " in self._text[start:end])
            baselines[round(first.baseline)] += 1
            previous = last
        return gappy >= 2 or max(baselines.values(), default=0) >= 3

    def _words(self, start: int, end: int) -> Iterator[Word]:
        if RIGHT_TO_LEFT.search(self._text, start, end):
            yield from self._words_by_position(start, end)
            return
        for word in _WORD.finditer(self._text, start, end + 1):
            yield from self._word(*word.span())

    def _word(self, start: int, end: int) -> Iterator[Word]:
        first, last = self._character(start), self._character(end - 1)
        body = max(first, last, key=lambda character: character.height)
        if first.baseline - last.baseline > body.height > 0 and self._quarter_turns(start) == self._turns:
            # PDFium runs together the cells of a column that it takes for vertical writing.
            cut = next(
                i for i in range(start + 1, end) if first.baseline - self._character(i).baseline > body.height / 2
            )
            yield from self._word(start, cut)
            yield from self._word(cut, end)
        else:
            yield Word(self._marked(start, end), first.left, last.right, body.baseline, body.height)

    def _marked(self, start: int, end: int) -> str:
        """A word, with carets round what is raised: 83,190,556^2^."""
        text = self._text[start:end]
        if text.isalpha() or len(text) < 2:
            return text
        samples = {start + digits.end() - 1 for digits in _DIGITS.finditer(text)}
        if not samples or len({round(self._character(index).baseline) for index in {start, *samples}}) == 1:
            return text
        return _with_carets([self._character(index) for index in range(start, end)])

    def _words_by_position(self, start: int, end: int) -> Iterator[Word]:
        """Each word as it is seen from left to right. Producers store such text in many orders."""
        characters = {index: self._character(index) for index in range(start, end)}
        height = max(character.height for character in characters.values())
        spaces = [_middle(one) for one in characters.values() if one.text.isspace() and one.right > one.left]
        stored_words = _WORD.finditer(self._text, start, end)
        stored_in = {index: word.start() for word in stored_words for index in range(*word.span())}
        order = sorted(stored_in, key=lambda index: round(_middle(characters[index]), 1))

        def is_break(before: int, after: int) -> bool:
            """A gap alone does not tell, since some characters' boxes are only as wide as their ink."""
            left, right = characters[before], characters[after]
            is_spaced = stored_in[before] != stored_in[after] or any(_middle(left) < x < _middle(right) for x in spaces)
            return right.left - left.right > (layout.SPACE if is_spaced else 0.5) * height

        for indexes in layout.split(order, is_break):
            word = [characters[index] for index in indexes]
            baseline = max(word, key=lambda character: character.height).baseline
            yield Word(_with_carets(word), word[0].left, word[-1].right, baseline, height)


def _middle(character: Word) -> float:
    return (character.left + character.right) / 2


def _with_carets(characters: list[Word]) -> str:
    body = max(characters, key=lambda character: character.height)
    by_level = groupby(characters, lambda character: layout.is_raised(character, body))
    runs = ((raised, "".join(character.text for character in run)) for raised, run in by_level)
    return "".join(f"^{text}^" if raised else text for raised, text in runs)
