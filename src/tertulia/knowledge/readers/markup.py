"""HTML, and books made of it, as Markdown."""

import io
import posixpath
import re
import zipfile
from typing import Any
from urllib.parse import unquote

from tertulia.errors import require
from tertulia.knowledge.readers.parts import Part, Unreadable, decoded

_FONT_OBFUSCATION = (".otf", ".ttf", ".woff", ".woff2")
_WIDEST_SPAN = 100
_RAISING_STYLE = re.compile(r"vertical-align\s*:\s*(super|top|text-top|0?\.\d|[1-9])")


def parse(markup: str | bytes, parser: str) -> Any:
    return require("bs4", "knowledge").BeautifulSoup(markup, parser)


def decoded_html(data: bytes, charset: str | None = None) -> str:
    declared = require("bs4.dammit", "knowledge").EncodingDetector.find_declared_encoding(data, is_html=True)
    return decoded(data, charset or declared)


def markdown(html: str, style_sheets: str = "") -> str:
    page = parse(html.partition("?>")[2] if html.startswith("<?xml") else html, "html.parser")
    raising = _raising_classes(style_sheets + "".join(style.get_text() for style in page.find_all("style")))
    for element in page.select("script, style, template, svg, nav, [role=navigation]"):
        element.decompose()
    for element in page.find_all(["a", "span"]):
        if _is_raised_number(element, raising) and not element.find_parent("sup") and not element.sup:
            element.wrap(page.new_tag("sup"))
    for table in page.select("table:has([rowspan])"):
        _repeat_tall_cells(page, table)
    converter = require("markdownify", "knowledge").MarkdownConverter(
        heading_style="ATX", strip=["a", "img"], escape_underscores=False, escape_asterisks=False,
        table_infer_header=True, sup_symbol="^", sub_symbol="~",
    )  # fmt: skip
    for text in page.find_all(string=lambda text: "|" in text):
        if text.find_parent(["td", "th"]) and type(text).__name__ == "NavigableString":
            text.replace_with(text.replace("|", "\\|"))
    return str(converter.convert_soup(page))


def _raising_classes(css: str) -> set[str]:
    rules = (rule.rpartition("{") for rule in css.split("}"))
    selectors = " ".join(selector for selector, _, style in rules if _RAISING_STYLE.search(style))
    return set(re.findall(r"\.([\w-]+)", selectors))


def _is_raised_number(element: Any, raising_classes: set[str]) -> bool:
    """A note's mark or an exponent, which only its style keeps off the number before it."""
    is_styled = _RAISING_STYLE.search(element.get("style", "")) or raising_classes & set(element.get("class", ()))
    return bool(is_styled or "#" in element.get("href", "")) and element.get_text().lstrip("-−").isdigit()


def _repeat_tall_cells(page: Any, table: Any) -> None:
    """Markdown has no cell that spans rows, and without it those to its right would move a column to the left."""
    above: dict[int, tuple[int, Any]] = {}  # by column: the last row that a cell covers, and the cell
    rows = [row for row in table.find_all("tr") if row.find_parent("table") is table]
    for number, row in enumerate(rows):
        own, column = row.find_all(["td", "th"], recursive=False), 0
        while True:
            last_row, tall = above.get(column, (-1, None))
            if last_row >= number:
                cell = page.new_tag("td", string=tall.get_text(" "), colspan=str(_span(tall, "colspan")))
            elif own:
                cell = own.pop(0)
                above[column] = number + _span(cell, "rowspan", len(rows)) - 1, cell
            else:
                break
            row.append(cell)
            column += _span(cell, "colspan")


def _span(cell: Any, attribute: str, most: int = _WIDEST_SPAN) -> int:
    value = cell.get(attribute, "")
    return min(max(int(value), 1), most) if value.isdecimal() else 1


def read_epub(data: bytes) -> list[Part]:
    with zipfile.ZipFile(io.BytesIO(data)) as book:
        if "META-INF/encryption.xml" in book.namelist():
            locked = parse(book.read("META-INF/encryption.xml"), "xml").find_all("CipherReference")
            if not all(file["URI"].lower().endswith(_FONT_OBFUSCATION) for file in locked):
                raise Unreadable("is locked by DRM")
        path = parse(book.read("META-INF/container.xml"), "xml").rootfile["full-path"]
        package, folder = parse(book.read(path), "xml"), posixpath.dirname(path)
        files = {item["id"]: unquote(item["href"]) for item in package.find_all("item") if "html" in item["media-type"]}
        chapters = [files[entry["idref"]] for entry in package.find_all("itemref") if entry["idref"] in files]
        pages = [book.read(posixpath.normpath(posixpath.join(folder, chapter))) for chapter in chapters]
        css = b"".join(book.read(name) for name in book.namelist() if name.endswith(".css")).decode("latin-1")
    return [Part(markdown(decoded_html(page), css), "converted") for page in pages]
