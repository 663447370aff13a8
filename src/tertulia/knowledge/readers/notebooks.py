"""Jupyter notebooks: a part for each cell, with what it printed."""

import json
import re

from tertulia.knowledge.readers.parts import Part, decoded
from tertulia.messages import Json

_NOT_TEXT = re.compile(r"\x1b\[[\d;]*m|data:[\w/+.-]+;base64,[\w+/=]+")  # colours, and pictures within Markdown


def read(data: bytes) -> list[Part]:
    cells = json.loads(decoded(data))["cells"]
    return [Part(_NOT_TEXT.sub("", _cell(cell)), "page", f"cell {number}") for number, cell in enumerate(cells, 1)]


def _cell(cell: Json) -> str:
    source = "".join(cell["source"])  # a text, or a list of its lines
    if cell["cell_type"] != "code" or not source.strip():
        return source
    printed = "\n".join(filter(None, (_output(output).rstrip() for output in cell.get("outputs", ()))))
    return f"```\n{source}\n```" + (f"\nOutput:\n```\n{printed}\n```" if printed else "")


def _output(output: Json) -> str:
    if output["output_type"] == "error":
        return f"{output['ename']}: {output['evalue']}"
    forms = output.get("data", {})
    return "".join(output.get("text") or forms.get("text/markdown") or forms.get("text/plain") or "")
