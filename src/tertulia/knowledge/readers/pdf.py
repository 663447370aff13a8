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
    with _pdfium, closing(pdfium.PdfDocument(data)) as document:
        document.init_forms()
        parts = []
        for number, page in enumerate(document, 1):
            with closing(page):
                _bridge.check_cancelled()
                text = "\n\n".join(
                    filter(str.strip, [_printed_text(page, pdfium.raw), *_annotations(page, pdfium.raw)])
                )
                parts.append(Part(text, "page" if text else "scan", f"page {number}"))
    if not any(part.text for part in parts):
        raise Unreadable(f"has no text: {ocr.NEEDS_OCR}")
    return parts


def _printed_text(page: Any, raw: Any) -> str:
    with closing(page.get_textpage()) as characters:
        text = PageText(characters, raw).read()
    if text.strip() or not ocr.has_ocr():
        return text
    picture = page.render(scale=_OCR_PIXELS / max(page.get_size())).to_numpy()
    return layout.arrange(ocr.recognise(picture[..., :3].copy()))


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
