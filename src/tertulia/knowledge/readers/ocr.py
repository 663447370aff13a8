"""Reading a picture of a page, where the extra `ocr` is installed."""

from functools import cache
from importlib.util import find_spec
from typing import Any

from tertulia.errors import require
from tertulia.knowledge.readers.layout import Word

NEEDS_OCR = "a scan needs OCR first"


@cache
def has_ocr() -> bool:
    return find_spec("rapidocr") is not None


def recognise(image: Any) -> list[Word]:
    """The runs of text in a BGR array, in reading order."""
    found = _engine()(image)
    if not found.txts:
        return []
    return [
        Word(text, box[:, 0].min(), box[:, 0].max(), -box[:, 1].mean(), box[3, 1] - box[0, 1])
        for text, box in zip(found.txts, found.boxes, strict=True)
    ]


@cache
def _engine() -> Any:
    return require("rapidocr", "ocr").RapidOCR(params={"Global.log_level": "error"})
