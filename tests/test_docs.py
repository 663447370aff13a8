"""Every Python example in the manual runs, and every link leads somewhere."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import missing

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def anything(request):
    """Fits a requested schema, and otherwise ends the chat."""
    schema = request.get("response_format", {}).get("json_schema", {}).get("schema")
    return json.dumps(instance(schema)) if schema else "Here it is.\nTERMINATE"


def instance(schema):
    if "properties" in schema:
        return {name: instance(part) for name, part in schema["properties"].items()}
    blanks = {"string": "text", "integer": 1, "number": 1, "boolean": False, "array": []}
    return schema["enum"][-1] if "enum" in schema else blanks.get(schema.get("type"))


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, server):
    server.afterwards["gpt-4o-mini"] = anything
    Path("page.py").write_text("\n".join(examples(page)))
    model = {"TERTULIA_MODEL": "openai:gpt-4o-mini", "OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "sk-manual"}
    done = subprocess.run(
        [sys.executable, "page.py"], env=os.environ | model, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    if "MissingExtra" in done.stderr:
        missing(done.stderr.splitlines()[-1])
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
