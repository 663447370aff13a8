"""PDFs: a part for each page, with its tables, its form's values and its comments."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from tertulia import _bridge
from tertulia.errors import require
from tertulia.knowledge.readers import layout, ocr
from tertulia.knowledge.readers.parts import Part, Unreadable
from tertulia.knowledge.readers.pdf_text import PageText

_pdfium = threading.Lock()  # the library is not thread-safe
_OCR_PIXELS = 2000  # along a page's longer side


def read(data: bytes) -> list[Part]:
    pdfium = require("pypdfium2", "knowledge")
    with _pdfium:
        document = pdfium.PdfDocument(data)
        document.init_forms()
        page_count = len(document)
    try:
        texts = [_page_text(document, index, pdfium.raw) for index in range(page_count)]
    finally:
        with _pdfium:
            document.close()
    if not any(texts):
        raise Unreadable(f"has no text: {ocr.advice()}")
    return [Part(text, "page" if text else "scan", f"page {number}") for number, text in enumerate(texts, 1)]


def _page_text(document: Any, index: int, raw: Any) -> str:
    """The lock is held for one page, and not for OCR, so that a long file keeps nobody else waiting."""
    _bridge.check_cancelled()
    with _pdfium, closing(document[index]) as page, closing(page.get_textpage()) as characters:
        printed, annotations = PageText(characters, raw).read(), list(_annotations(page, raw))
        picture = _picture(page) if not printed.strip() and ocr.has_ocr() else None
    if picture is not None:
        printed = layout.arrange(ocr.recognise(picture))
    return "\n\n".join(filter(str.strip, [printed, *annotations]))


def _picture(page: Any) -> Any:
    with closing(page.render(scale=_OCR_PIXELS / max(page.get_size()))) as bitmap:
        return bitmap.to_numpy()[..., :3].copy()


def _annotations(page: Any, raw: Any) -> Iterator[str]:
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        try:
            kind = raw.FPDFAnnot_GetSubtype(annotation)
            if kind == raw.FPDF_ANNOT_WIDGET and page.formenv:
                yield _field(page.formenv, annotation, raw)
            elif kind not in (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP, raw.FPDF_ANNOT_WIDGET):
                comment = _string(raw.FPDFAnnot_GetStringValue, annotation, b"Contents")
                yield comment and f"[Comment: {comment}]"
        finally:
            raw.FPDFPage_CloseAnnot(annotation)


def _field(form: Any, annotation: Any, raw: Any) -> str:
    name = _string(raw.FPDFAnnot_GetFormFieldAlternateName, form, annotation)  # its tooltip, meant for people
    name = name or _string(raw.FPDFAnnot_GetFormFieldName, form, annotation)
    value = _string(raw.FPDFAnnot_GetFormFieldValue, form, annotation)
    kind = raw.FPDFAnnot_GetFormFieldType(form, annotation)
    if kind == raw.FPDF_FORMFIELD_CHECKBOX:
        value = "ticked" if raw.FPDFAnnot_IsChecked(form, annotation) else "not ticked"
    elif kind == raw.FPDF_FORMFIELD_RADIOBUTTON and not raw.FPDFAnnot_IsChecked(form, annotation):
        value = ""
    return value and f"{name}: {value}"


def _string(getter: Any, *arguments: Any) -> str:
    size = getter(*arguments, None, 0)
    buffer = (ctypes.c_ushort * (size // 2))()
    getter(*arguments, buffer, size)
    return bytes(buffer).decode("utf-16-le", "replace").strip("\0 ")
