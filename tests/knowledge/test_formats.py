import datetime
import io
import json
import zipfile
from email.message import EmailMessage

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tertulia.knowledge import DocumentIndex
from tertulia.knowledge.readers import has_ocr, read


@pytest.fixture
def passages(write, counting):
    """The text at each place of a file."""

    def index(name, content):
        hits = DocumentIndex(write(name, content), embedder=counting).search("anything", 1000)
        found = {}
        for hit in sorted(hits):
            found[hit.place] = f"{found.get(hit.place, '')}\n{hit.text}".strip()
        return found

    return index


def zipped(members):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def workbook(**sheets):
    import xlsxwriter

    data = io.BytesIO()
    with xlsxwriter.Workbook(data, {"default_date_format": "dd/mm/yy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in rows.items():
                sheet.write_row(number - 1, 1, row)
    return data.getvalue()


def pdf(*texts, annotations="", turned=False, letters=""):
    """One page with each `(x, y, text[, size[, font]])`. The bytes from 1 up stand for `letters`."""
    codes = {letter: number for number, letter in enumerate(letters, 1)}

    def shown(x, y, text, size=10, font="F"):
        return f"BT /{font} {size} Tf {x} {y} Td <{bytes(codes.get(c, ord(c)) for c in text).hex()}> Tj ET"

    stream = ("0 1 -1 0 800 0 cm " if turned else "") + " ".join(shown(*text) for text in texts)
    glyphs = "".join(f"/uni{ord(letter):04X}" for letter in letters)
    own_letters = (
        f"/Encoding<</Differences[1{glyphs}]>>/FirstChar 1/LastChar 126/Widths[{'500 ' * 126}]" if letters else ""
    )
    fonts = f"/F<</Subtype/Type1/BaseFont/Helvetica{own_letters}>>/Mono<</Subtype/Type1/BaseFont/Courier>>"
    fields = " ".join(f"{number} 0 R" for number in range(5, 5 + len(annotations)))
    objects = [
        f"<</Type/Catalog/Pages 2 0 R/AcroForm<</Fields[{fields}]>>>>",
        "<</Type/Pages/Count 1/Kids[3 0 R]>>",
        "<</Type/Page/Parent 2 0 R/MediaBox[0 0 800 800]"
        f"/Resources<</Font<<{fonts}>>>>/Contents 4 0 R/Annots[{fields}]>>",
        f"<</Length {len(stream)}>>stream\n{stream}\nendstream",
        *(f"<</Type/Annot/Rect[9 9 99 29]{annotation}>>" for annotation in annotations),
    ]
    body = "".join(f"{number} 0 obj\n{text}\nendobj\n" for number, text in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer<</Root 1 0 R>>\n%%EOF".encode()


def cells(rows):
    return [(50 + 90 * x, 700 - 16 * y, text) for y, row in enumerate(rows) for x, text in enumerate(row) if text]


def markdown(rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]])


STOCK = [["Item", "In", "Out", "Left over"], ["Bolts", "450", "", "12"], ["Nuts", "", "289", ""], ["", "7", "", "3"]]


@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize("by_column", [False, True])
def test_a_pdf_table_keeps_its_empty_cells(passages, turned, by_column):
    texts = sorted(cells(STOCK), key=lambda cell: cell[0]) if by_column else cells(STOCK)
    assert passages("a.pdf", pdf(*texts, turned=turned)) == {"page 1": markdown(STOCK)}


def test_figures_set_to_the_right_stay_under_their_own_header(passages):
    figures = [(50, 684, "Bolts"), (200, 684, "450"), (50, 668, "Nuts"), (290, 668, "289")]
    expected = [STOCK[0], ["Bolts", "450", "", ""], ["Nuts", "", "289", ""]]
    assert passages("a.pdf", pdf(*cells(STOCK[:1]), *figures)) == {"page 1": markdown(expected)}


CELL = st.sampled_from(["", "", "7", "1,250.00", "-3", "Late again"])


@settings(max_examples=40)
@given(st.lists(st.lists(CELL, min_size=3, max_size=3).filter(any), min_size=1, max_size=6))
def test_any_pattern_of_empty_cells_is_read_back(body):
    rows = [STOCK[0], *([f"Part {number}", *row] for number, row in enumerate(body))]
    assert read(pdf(*cells(rows)), "pdf")[0].text.strip() == markdown(rows)


def test_columns_of_running_text_and_listings_are_not_tables(passages):
    lines = [(x, 700 - 12 * y, f"this is line {y} of the column at {x}") for x in (50, 250, 450) for y in range(5)]
    listing = [(50, 500 - 12 * y, "let total be one more", 10, "Mono") for y in range(3)]
    assert passages("a.pdf", pdf(*lines, *listing))["page 1"].split("\n") == [line[2] for line in lines + listing]


def test_a_pdf_forms_values_and_comments_are_read(passages):
    annotations = [
        "/Subtype/Widget/FT/Tx/T(f1)/TU(First name)/V(Alice)",
        "/Subtype/Widget/FT/Tx/T(Last name)",
        "/Subtype/Widget/FT/Btn/T(Agreed)/V/Yes/AS/Yes/AP<</N<</Yes 4 0 R>>>>",
        "/Subtype/Text/Contents(Check this)",
    ]
    assert passages("a.pdf", pdf((50, 700, "Application"), annotations=annotations)) == {
        "page 1": "Application\n\nFirst name: Alice\n\nAgreed: ticked\n\n[Comment: Check this]"
    }


@pytest.mark.parametrize(
    ("seen", "meant"),
    [
        (["םויה", "Acme", "Ltd", "לצא", "1,250", "ריחמה"], "המחיר 1,250 אצל Acme Ltd היום"),
        (["We", "say", "םלוע", "םולש", "to", "everyone"], "We say שלום עולם to everyone"),
        (["2024", "ﻡﺎﻋ"], "عام 2024"),
    ],
)
def test_right_to_left_text_comes_out_in_reading_order(passages, seen, meant):
    line = " ".join(seen)
    letters = "".join(sorted({letter for letter in line if not letter.isascii()}))
    if len(letters) > 8:  # the codes from 9 on are white space
        letters = letters[:8] + "?" * 5 + letters[8:]
    assert passages("a.pdf", pdf((50, 700, line), letters=letters)) == {"page 1": meant}


def docx(body, **parts):
    namespace = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
    parts["document"] = f"<w:body>{body}</w:body>"
    return zipped({f"word/{name}.xml": f"<w:{name} {namespace}>{xml}</w:{name}>" for name, xml in parts.items()})


def run(text, style=""):
    return f"<w:r><w:rPr>{style}</w:rPr><w:t>{text}</w:t></w:r>"


def odt(body):
    names = " ".join(f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "text", "style"))
    raised = '<style:style style:name="T1"><style:text-properties style:text-position="super 58%"/></style:style>'
    content = (
        f"<office:document-content {names}><office:automatic-styles>{raised}</office:automatic-styles>"
        f"<office:body><office:text>{body}</office:text></office:body></office:document-content>"
    )
    return zipped(
        {"mimetype": "application/vnd.oasis.opendocument.text", "META-INF/manifest.xml": "", "content.xml": content}
    )


def epub(*chapters):
    items = "".join(f'<item id="c{n}" href="c%20{n}.xhtml" media-type="application/xhtml+xml"/>' for n in range(9))
    spine = "".join(f'<itemref idref="c{n}"/>' for n in range(len(chapters)))
    members = {
        "META-INF/container.xml": '<container><rootfile full-path="book/all.opf"/></container>',
        "book/all.opf": f"<package><manifest>{items}</manifest><spine>{spine}</spine></package>",
        "book/look.css": "p { margin: 0 } span.up { vertical-align: super }",
    }
    return zipped(members | {f"book/c {n}.xhtml": f'<?xml version="1.0"?>{html}' for n, html in enumerate(chapters)})


def deck(fill):
    from pptx import Presentation

    data, slides = io.BytesIO(), Presentation()
    fill(lambda: slides.slides.add_slide(slides.slide_layouts[5]))
    slides.save(data)
    return data.getvalue()


def raised_on_a_slide(add_slide):
    paragraph = add_slide().shapes.title.text_frame.paragraphs[0]
    paragraph.add_run().text = "83,190,556"
    (mark := paragraph.add_run()).text = "2"
    mark.font._element.set("baseline", "30000")


MARKED = {
    "a.pdf": lambda: pdf((50, 700, "83,190,556"), (100, 704, "2", 6), (106, 700, "people")),
    "a.docx": lambda: docx("<w:p>" + run("83,190,556") + run("2", '<w:vertAlign w:val="superscript"/>') + "</w:p>"),
    "b.docx": lambda: docx("<w:p>" + run("83,190,556") + run("2", '<w:position w:val="8"/>') + "</w:p>"),
    "a.odt": lambda: odt('<text:p>83,190,556<text:span text:style-name="T1">2</text:span></text:p>'),
    "a.rtf": lambda: r"{\rtf1\ansi 83,190,556{\super\fs16 2} people\par}",
    "a.epub": lambda: epub('<p>83,190,556<span class="up">2</span></p>'),
    "a.html": lambda: '<p>83,190,556<a href="#note-2">2</a></p>',
    "a.pptx": lambda: deck(raised_on_a_slide),
}


@pytest.mark.parametrize("name", MARKED)
def test_a_notes_mark_does_not_join_its_number(passages, name):
    [text] = passages(name, MARKED[name]()).values()
    assert "83,190,556^2^" in text


def test_comments_and_notes_stand_where_they_were_made(passages):
    marks = '<w:r><w:commentReference w:id="1"/></w:r><w:r><w:footnoteReference w:id="2"/></w:r>'
    word = docx(
        f"<w:p>{run('Pay 40')}{marks}</w:p>",
        comments=f'<w:comment w:id="1"><w:p>{run("Too low")}</w:p></w:comment>',
        footnotes=f'<w:footnote w:id="2"><w:p>{run("Net")}</w:p></w:footnote>',
    )
    assert list(passages("a.docx", word).values()) == ["Pay 40 [Comment: Too low] [Note: Net]"]
    comment = "<office:annotation><text:p>Too low</text:p></office:annotation>"
    [text] = passages("a.odt", odt(f"<text:p>Pay 40{comment}</text:p>")).values()
    assert text.replace("\\", "") == "Pay 40 [Comment: Too low]"


def test_a_cell_that_spans_rows_or_holds_a_bar_moves_no_other(passages):
    html = "<table><tr><th>Team</th><th>Name</th></tr><tr><td rowspan=2>Ops</td><td>A|B</td></tr><tr><td>C</td></tr>"
    assert list(passages("a.html", html).values()) == [markdown([["Team", "Name"], ["Ops", r"A\|B"], ["Ops", "C"]])]


def test_a_workbook_is_cited_by_sheet_and_row(passages):
    prices = {2: ["Price list"], 4: ["Item", "Price", "Since"], 5: ["Tea", None, datetime.date(2024, 2, 1)]}
    prices |= {7: ["Rum", 0.1 + 0.2, True], 9: ["Tax", "Rate"], 10: ["VAT", 4006381333931]}
    first = [["row", "Item", "Price", "Since"], ["5", "Tea", "", "2024-02-01"], ["7", "Rum", "0.3", "True"]]
    second = [["row", "Tax", "Rate"], ["10", "VAT", "4006381333931"]]
    assert passages("a.XLSX", workbook(Empty={}, Prices=prices)) == {
        'sheet "Prices", rows 2-10': f"Price list\n{markdown(first)}\n\n{markdown(second)}"
    }


def test_every_chunk_of_a_long_or_wide_sheet_names_its_columns(passages):
    long = {1: ["Item", "Price"]} | {number: [f"thing {number}", number] for number in range(2, 200)}
    wide = {1: [f"Measure {n}" for n in range(90)], 2: [n or None for n in range(90)]}
    found = passages("a.xlsx", workbook(Long=long, Wide=wide))
    for place, text in found.items():
        if "Long" in place:
            assert (
                text.startswith("| row | Item | Price |\n") and f"thing {place.replace('-', ' ').split()[-1]} |" in text
            )
    assert len(found) > 5 and all(f"Measure {n}: {n}" in "".join(found.values()) for n in range(1, 90))


def test_a_deck_is_cited_by_slide(passages):
    def fill(add_slide):
        add_slide()
        slide = add_slide()
        slide.shapes.title.text = "Plan"
        slide.shapes.add_group_shape().shapes.add_textbox(0, 0, 9, 9).text = "Grouped"
        table = slide.shapes.add_table(2, 2, 0, 0, 9, 9).table
        table.cell(0, 0).text, table.cell(0, 1).text, table.cell(1, 1).text = "In", "Out", "7"
        slide.notes_slide.notes_text_frame.text = "Speak slowly"

    assert passages("a.pptx", deck(fill)) == {
        "slide 2": f"# Plan\n\nGrouped\n\n{markdown([['In', 'Out'], ['', '7']])}\n\nNotes: Speak slowly"
    }


def test_books_and_open_documents_are_cited_by_section(passages):
    expected = {'section "Fees"': "# Fees\n\nCafé", 'section "Leave"': "# Leave\n\n28 days"}
    assert passages("a.epub", epub("<h1>Fees</h1><p>Café</p>", "<h1>Leave</h1><p>28 days</p>")) == expected
    section = '<text:h text:outline-level="1">{}</text:h><text:p>{}</text:p>'.format
    assert passages("a.odt", odt(section("Fees", "Café") + section("Leave", "28 days"))) == expected
    assert passages("rtf.doc", r"{\rtf1\ansi\ansicpg1251 \'c4\'e0\par}") == {'from "Да"': "Да"}


def test_a_notebook_gives_its_cells_and_what_they_printed(passages):
    outputs = [
        {"output_type": "stream", "text": ["42\n"]},
        {"output_type": "display_data", "data": {"image/png": "iVB"}},
    ]
    code = {"cell_type": "code", "source": ["x = 6\n", "print(x * 7)"], "outputs": outputs}
    notebook = json.dumps({"cells": [{"cell_type": "markdown", "source": "Sums"}, code], "nbformat": 4})
    assert passages("a.ipynb", notebook) == {
        "cell 1": "Sums",
        "cell 2": "```\nx = 6\nprint(x * 7)\n```\nOutput:\n```\n42\n```",
    }


def test_mail_is_read_with_its_attachments(passages, notices):
    message = EmailMessage()
    message["Subject"], message["From"] = "Счёт", "ana@example.com"
    message.set_content("Оплатите до мая.", charset="koi8-r", cte="base64")
    for name, content in {"bill.pdf": pdf((50, 700, "Total 90")), "bad.xlsx": b"no", "logo.png": b"\x89PNG"}.items():
        message.add_attachment(content, "application", "octet-stream", filename=name)
    expected = {
        'section "Счёт"': "# Счёт\nFrom: ana@example.com\n\nОплатите до мая.",
        'attachment "bill.pdf", page 1': "Total 90",
    }
    assert passages("a.eml", bytes(message)) == expected
    assert len(notices) == 1 and notices[0].startswith('Skipped a.eml, attachment "bad.xlsx": it cannot be read')
    mailbox = (b"From ana@example.com Mon Jan  1 10:00:00 2024\n" + bytes(message) + b"\n") * 2
    assert passages("a.mbox", mailbox) == {f"message {n}, {at}": text for n in (1, 2) for at, text in expected.items()}


def test_what_cannot_be_read_gets_advice_that_fits(docs, write, counting):
    office = b"\xd0\xcf\x11\xe0\xa1\xb1"
    files = {"a.doc": office, "b.xlsx": office + "EncryptedPackage".encode("utf-16-le"), "c.png": b"\x89PNG\r\n"}
    report = DocumentIndex([docs, *(write(*file) for file in files.items())], embedder=counting).update()
    assert report.skipped == {
        "a.doc": "is in a format that is not read: save it as DOCX",
        "b.xlsx": "is locked: save a copy with no password",
        "c.png": "is not text, nor a document of the type that its name says",
    }


def test_a_scan_is_read_where_ocr_is_installed(passages):
    if not has_ocr():
        pytest.skip("The extra `ocr` is not installed.")
    import pypdfium2

    scan = io.BytesIO()
    pypdfium2.PdfDocument(pdf((50, 700, "The boiler is serviced in May.", 20)))[0].render().to_pil().save(scan, "PDF")
    assert passages("scan.pdf", scan.getvalue()) == {"page 1": "The boiler is serviced in May."}
