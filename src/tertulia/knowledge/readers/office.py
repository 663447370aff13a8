"""Word, OpenDocument and RTF texts as Markdown."""

import io
import re
import zipfile
from collections.abc import Callable
from typing import Any

from tertulia.errors import require
from tertulia.knowledge.readers.markup import markdown, parse
from tertulia.knowledge.readers.parts import Part, Unreadable

# \super, any further formatting, and the digits that it raises
_RAISED_IN_RTF = re.compile(rb"(\\(?:super|up[1-9]\d*)(?![a-z])(?:\s|\\[a-z]+-?\d*+)*+)(-?\d+)")
_RAISED_IN_WORD = re.compile(rb'<w:position w:val="(?:[4-9]|[1-9]\d+)"\s*/>')  # by two points or more
_WORD_STYLES = "comment-reference => sup\nr[style-name='footnote reference'] => sup"


def read_docx(data: bytes) -> list[Part]:
    superscript = b'<w:vertAlign w:val="superscript"/>'
    file = _edited(data, "word/document.xml", lambda xml: _RAISED_IN_WORD.sub(superscript, xml))
    html = require("mammoth", "knowledge").convert_to_html(file, convert_image=lambda image: [], style_map=_WORD_STYLES)
    page = parse(html.value, "html.parser")
    # Mammoth lists notes and comments at the end. In place, they are found with what they are about.
    bodies = {body["id"]: body for body in page.select("li[id], dt[id]")}
    for mark in page.select("sup > a[href^='#']"):
        if (body := bodies.pop(mark["href"][1:], None)) is not None:
            mark.find_parents("sup")[-1].replace_with(_as_remark(body))
    return [Part(markdown(str(page)), "converted")]


def _as_remark(body: Any) -> str:
    """The text of a note or a comment, which is taken out of its list."""
    kind = "Comment" if body.name == "dt" else "Note"
    text = body.find_next_sibling("dd") if body.name == "dt" else body
    body.extract()
    words = " ".join(markdown(text.extract().decode_contents()).replace("↑", "").split())
    return f" [{kind}: {words}]"


def read_open_document(data: bytes) -> list[Part]:
    """The converter drops comments and runs raised digits into their neighbours, so both are made text first."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if b"encryption-data" in archive.read("META-INF/manifest.xml"):
            raise Unreadable("is locked: save a copy with no password")
        styles = parse(archive.read("styles.xml") if "styles.xml" in archive.namelist() else "", "xml")

    def edit(xml: bytes) -> bytes:
        content = parse(xml, "xml")
        _mark_raised_text(content, styles)
        for comment in content.find_all("office:annotation"):
            words = " ".join(paragraph.get_text() for paragraph in comment.find_all("text:p"))
            comment.replace_with(f" [Comment: {words}] ")
        return bytes(content.encode())

    return _converted(_edited(data, "content.xml", edit).getvalue())


def _edited(data: bytes, member: str, edit: Callable[[bytes], bytes]) -> io.BytesIO:
    """A copy of a ZIP file with one member changed."""
    copy = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(copy, "w") as target:
        for name in source.namelist():
            target.writestr(name, edit(source.read(name)) if name == member else source.read(name))
    return copy


def _mark_raised_text(content: Any, styles: Any) -> None:
    is_raised = {"style:text-position": re.compile(r"\A(super|[1-9])")}
    raised = {found.parent.get("style:name") for tree in (content, styles) for found in tree.find_all(attrs=is_raised)}
    for span in content.find_all("text:span"):
        if span.get("text:style-name", "") in raised and span.get_text().strip() and not span.find("text:note"):
            span.insert(0, "^")
            span.append("^")


def read_rtf(data: bytes) -> list[Part]:
    return _converted(_RAISED_IN_RTF.sub(rb"\1^\2^", data))


def _converted(data: bytes) -> list[Part]:
    return [Part(require("anydoc", "knowledge").to_markdown_bytes(data), "converted")]
