"""The web page and the API's reference. Neither loads anything from elsewhere, since this origin holds a key."""

import json
import mimetypes
from html import escape
from pathlib import Path

from fastapi import APIRouter, Request
from fastapi.responses import FileResponse, HTMLResponse

WEB = Path(__file__).with_name("web")
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; font-src 'self'; connect-src 'self'; "
    "img-src 'self' blob: data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)

for _suffix in (".js", ".mjs"):  # Windows' registry can say text/plain, which browsers refuse to run
    mimetypes.add_type("text/javascript", _suffix)

router = APIRouter(include_in_schema=False)


@router.get("/")
async def page() -> FileResponse:
    return FileResponse(WEB / "index.html")


@router.get("/docs")
async def reference(request: Request) -> HTMLResponse:
    schema = request.app.openapi()
    parts = ['<h1>HTTP API</h1><p>Send Authorization: Bearer KEY. <a href="openapi.json">The OpenAPI schema</a></p>']
    for path, methods in schema["paths"].items():
        for method, route in methods.items():
            parts.append(f"<h2><code>{method.upper()} {escape(path)}</code></h2><p>{escape(route['description'])}</p>")
            if parameters := [f"{p['name']} ({p['in']})" for p in route.get("parameters", ())]:
                parts.append(f"<p>Parameters: {escape(', '.join(parameters))}</p>")
            parts.append(
                _folded("Request and responses", {k: route[k] for k in ("requestBody", "responses") if k in route})
            )
    parts += ["<h2>Bodies</h2>", *(_folded(name, body) for name, body in schema["components"]["schemas"].items())]
    return HTMLResponse(f'<!doctype html><html lang="en"><title>HTTP API</title>{"".join(parts)}</html>')


def _folded(title: str, value: object) -> str:
    return f"<details><summary>{escape(title)}</summary><pre>{escape(json.dumps(value, indent=2))}</pre></details>"
