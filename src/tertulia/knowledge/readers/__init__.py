"""From a file's bytes to its text, or to the reason why it has none."""

import io
import re
import unicodedata
import zipfile
from collections.abc import Callable

from tertulia.errors import MissingExtra
from tertulia.knowledge.readers import mail, markup, notebooks, office, pdf, sheets, slides
from tertulia.knowledge.readers.ocr import has_ocr
from tertulia.knowledge.readers.parts import MOST_BYTES, Part, Unreadable, decoded

__all__ = ["MOST_BYTES", "SAVE_AS", "TEXT_FORMATS", "Part", "Unreadable", "has_ocr", "is_plain_text", "read"]

_PROSE = ["txt", "text", "md", "markdown", "mdx", "qmd", "rst", "adoc", "org", "tex"]
_CODE = re.findall(
    r"\w+",
    "py pyi js jsx mjs ts tsx vue java kt scala go rs c h cc cpp hpp cs swift rb php pl lua r jl dart ex hs sh bash "
    "ps1 sql css proto tf json jsonl xml yaml yml toml ini cfg log",
)
_HTML = ["html", "htm", "xhtml"]
_READERS: dict[str, Callable[[bytes], list[Part]]] = {
    "pdf": pdf.read,
    **dict.fromkeys(["docx", "docm"], office.read_docx),
    **dict.fromkeys(["odt", "odp"], office.read_open_document),
    "rtf": office.read_rtf,
    **dict.fromkeys(["xlsx", "xlsm", "xlsb", "xls", "ods"], sheets.read),
    **dict.fromkeys(["pptx", "pptm"], slides.read),
    "epub": markup.read_epub,
    "ipynb": notebooks.read,
    "eml": lambda data: mail.read_message(data, _read_attachment),
    "mbox": lambda data: mail.read_mailbox(data, _read_attachment),
}
TEXT_FORMATS = [*_PROSE, "csv", "tsv", *_HTML, *_READERS, *_CODE]
"""The extensions of the files that are read from a folder."""
SAVE_AS = {
    "doc": "DOCX", "pages": "DOCX", "ppt": "PPTX", "pps": "PPTX", "ppsx": "PPTX", "numbers": "XLSX", "msg": "EML",
}  # fmt: skip
"""Documents that no reader takes, and what their own programs can save them as."""

_ZIP, _OLE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_OTHER_FILES = (_ZIP, _OLE, b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"\x1f\x8b")


def read(data: bytes, extension: str, charset: str | None = None) -> list[Part]:
    if data.startswith(b"%PDF-"):
        extension = "pdf"
    elif data.startswith(b"{\\rtf"):  # as many a .doc is
        extension = "rtf"
    try:
        _check_container(data, extension)
        parts = _READERS[extension](data) if extension in _READERS else [_read_text(data, extension, charset)]
    except (Unreadable, MissingExtra):
        raise
    except Exception as error:  # each parser has errors of its own
        raise Unreadable(f"cannot be read as {extension.upper() or 'text'} ({error})") from error
    return [part._replace(text=_tidy(part.text)) for part in parts]


def is_plain_text(extension: str) -> bool:
    """Whether such a file makes sense as it is."""
    return extension not in (*_READERS, *_HTML, *SAVE_AS)


def _check_container(data: bytes, extension: str) -> None:
    if extension in SAVE_AS:
        raise Unreadable(f"is in a format that is not read: save it as {SAVE_AS[extension]}")
    if extension not in _READERS and data.startswith(_OTHER_FILES):
        raise Unreadable("is not text, nor a document of the type that its name says")
    if data.startswith(_OLE) and "EncryptedPackage".encode("utf-16-le") in data:
        raise Unreadable("is locked: save a copy with no password")
    if data.startswith(_ZIP):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(member.file_size for member in archive.infolist()) > 2 * MOST_BYTES:
                raise Unreadable(f"unpacks to more than {2 * MOST_BYTES // 10**6} MB")


def _read_text(data: bytes, extension: str, charset: str | None) -> Part:
    if extension in _HTML:
        return Part(markup.markdown(markup.decoded_html(data, charset)), "converted")
    if extension in ("csv", "tsv"):
        return Part(decoded(data, charset), "table")
    return Part(decoded(data, charset), "code" if extension in _CODE else "prose")


def _read_attachment(data: bytes, extension: str, charset: str | None) -> list[Part]:
    """Pictures and the like are passed over, as they are inside other documents."""
    return read(data, extension, charset) if extension in TEXT_FORMATS or extension in SAVE_AS else []


def _tidy(text: str) -> str:
    """Also joins surrogate pairs, which PDFs give, and replaces lone ones, which SQLite refuses."""
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return unicodedata.normalize("NFC", re.sub(r"\r+\n|\r", "\n", text))
