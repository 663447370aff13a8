"""Reading a picture of a page, where the extra `ocr` is installed."""

from functools import cache
from importlib.util import find_spec
from typing import Any

from tertulia.errors import require
from tertulia.knowledge.readers.layout import Word


@cache
def has_ocr() -> bool:
    return find_spec("rapidocr") is not None


def advice() -> str:
    return "OCR found none either" if has_ocr() else "a scan needs the extra `ocr`"


def recognise(image: Any) -> list[Word]:
    """The runs of text in a BGR array, in reading order."""
    found = _engine()(image)
    if not found.txts:
        return []
    return [_word(text, box) for text, box in zip(found.txts, found.boxes, strict=True)]


def _word(text: str, corners: Any) -> Word:
    height = max(corners[3, 1] - corners[0, 1], 1)
    margin = height / 4  # that the detector leaves round the letters
    return Word(text, corners[:, 0].min() + margin, corners[:, 0].max() - margin, -corners[:, 1].mean(), height)


@cache
def _engine() -> Any:
    return require("rapidocr", "ocr").RapidOCR(params={"Global.log_level": "error"})
