"""The web page and the API's reference. Neither loads anything from elsewhere, since this origin holds a key."""

import mimetypes
from pathlib import Path

from fastapi import APIRouter
from fastapi.responses import FileResponse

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
async def reference() -> FileResponse:
    return FileResponse(WEB / "reference.html")
