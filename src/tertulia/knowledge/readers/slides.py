"""PowerPoint decks: a part for each slide, with its tables, charts, diagrams and notes."""

import io
from collections.abc import Iterable, Iterator
from typing import Any

from tertulia.errors import require
from tertulia.knowledge.readers.markup import parse
from tertulia.knowledge.readers.parts import Part, table_lines


def read(data: bytes) -> list[Part]:
    deck = require("pptx", "knowledge").Presentation(io.BytesIO(data))
    return [Part(_slide(slide), "page", f"slide {number}") for number, slide in enumerate(deck.slides, 1)]


def _slide(slide: Any) -> str:
    for run in slide.element.xpath(".//a:r[number(a:rPr/@baseline) > 0]"):
        run.text = f"^{run.text}^"
    title = slide.shapes.title
    blocks = [f"# {' '.join(title.text.split())}"] if title is not None and title.text.strip() else []
    blocks += _shapes(shape for shape in slide.shapes if shape != title)
    for link in slide.part.rels.values():
        if link.reltype.endswith("/diagramData"):  # SmartArt
            blocks += [paragraph.get_text() for paragraph in parse(link.target_part.blob, "xml").find_all("a:p")]
    notes = slide.notes_slide.notes_text_frame if slide.has_notes_slide else None
    if notes is not None and notes.text.strip():
        blocks.append(f"Notes: {notes.text}")
    return "\n\n".join(filter(str.strip, blocks)).replace("\v", "\n")


def _shapes(shapes: Iterable[Any]) -> Iterator[str]:
    for shape in shapes:
        if hasattr(shape, "shapes"):
            yield from _shapes(shape.shapes)
        elif shape.has_text_frame:
            yield shape.text_frame.text
        elif getattr(shape, "has_table", False):
            yield "\n".join(table_lines([[cell.text for cell in row.cells] for row in shape.table.rows]))
        elif getattr(shape, "has_chart", False):
            yield from _chart(shape.chart)


def _chart(chart: Any) -> Iterator[str]:
    if chart.has_title:
        yield chart.chart_title.text_frame.text
    try:
        plots = [(list(plot.categories), list(plot.series)) for plot in chart.plots]
    except (ValueError, NotImplementedError):  # a kind that the library does not know, such as a stock chart
        return
    for categories, all_series in plots:
        for series in all_series:
            points = zip(categories, series.values, strict=False)
            yield f"{series.name}: " + "; ".join(f"{name}: {value:.15g}" for name, value in points if value is not None)
