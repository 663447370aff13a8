"""From a file's bytes to its text, or to the reason why it has none."""

import codecs
import io
import re
import threading
import unicodedata
import zipfile
from contextlib import closing
from typing import Literal, NamedTuple

from tertulia.errors import MissingExtra, require

MOST_BYTES = 100_000_000
_PROSE = ["txt", "text", "md", "markdown", "mdx", "qmd", "rst", "adoc", "org", "tex"]
_CODE = re.findall(
    r"\w+",
    "py pyi js jsx mjs ts tsx vue java kt scala go rs c h cc cpp hpp cs swift rb php pl lua r jl dart ex hs sh bash "
    "ps1 sql css proto tf json jsonl xml yaml yml toml ini cfg log",
)
TEXT_FORMATS = [*_PROSE, "csv", "tsv", "html", "htm", "xhtml", "pdf", "docx", *_CODE]

_BOMS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16",
}  # fmt: skip
_pdfium = threading.Lock()  # the library is not thread-safe


class Unreadable(ValueError):
    """Its message finishes a sentence that begins with the file's name."""


class Part(NamedTuple):
    """A whole file, or one page. A converted file's line numbers mean nothing to its reader."""

    text: str
    kind: Literal["prose", "code", "table", "converted", "page"]
    page: int = 0


def read(data: bytes, extension: str, charset: str | None = None) -> list[Part]:
    try:
        if extension == "pdf" or data.startswith(b"%PDF-"):
            parts = _pdf(data)
        elif extension == "docx":
            parts = [Part(_markdown(_docx(data)), "converted")]
        elif extension in ("html", "htm", "xhtml"):
            declared = require("bs4.dammit", "knowledge").EncodingDetector.find_declared_encoding(data, is_html=True)
            parts = [Part(_markdown(_decoded(data, charset or declared)), "converted")]
        elif extension in ("csv", "tsv"):
            parts = [Part(_decoded(data, charset), "table")]
        else:
            parts = [Part(_decoded(data, charset), "code" if extension in _CODE else "prose")]
    except (Unreadable, MissingExtra):
        raise
    except Exception as error:  # each parser has errors of its own
        raise Unreadable(f"cannot be read as {extension.upper() or 'text'} ({error})") from error
    return [part._replace(text=unicodedata.normalize("NFC", re.sub(r"\r+\n|\r", "\n", part.text))) for part in parts]


def _decoded(data: bytes, charset: str | None) -> str:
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


def _pdf(data: bytes) -> list[Part]:
    with _pdfium, closing(require("pypdfium2", "knowledge").PdfDocument(data)) as document:
        pages = []
        for page in document:
            with closing(page):
                # PDFium puts a mark where it has joined a word that was split over two lines.
                pages.append(re.sub("[\x02\ufffe]", "", page.get_textpage().get_text_bounded()))
    if not any(map(str.strip, pages)):
        raise Unreadable("has no text: a scan needs OCR first")
    return [Part(text, "page", number) for number, text in enumerate(pages, 1)]


def _docx(data: bytes) -> str:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(member.file_size for member in archive.infolist()) > 2 * MOST_BYTES:
            raise Unreadable(f"unpacks to more than {2 * MOST_BYTES // 10**6} MB")
    mammoth = require("mammoth", "knowledge")
    return str(mammoth.convert_to_html(io.BytesIO(data), convert_image=lambda image: []).value)


def _markdown(html: str) -> str:
    page = require("bs4", "knowledge").BeautifulSoup(html, "html.parser")
    for element in page.select("script, style, template, svg, nav, [role=navigation]"):
        element.decompose()
    converter = require("markdownify", "knowledge").MarkdownConverter(
        heading_style="ATX", strip=["a", "img"], escape_underscores=False, escape_asterisks=False,
        table_infer_header=True, sup_symbol="^", sub_symbol="~",
    )  # fmt: skip
    return str(converter.convert_soup(page))
