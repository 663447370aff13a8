"""The routes for a conversation's files."""

import os
import tempfile
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse

from tertulia.server.access import Owned, Readable, Serving
from tertulia.server.shapes import LARGEST, File, FileList, JsonResponse
from tertulia.store.refusals import Busy

router = APIRouter(prefix="/conversations/{id}/files", tags=["Files"])

_PICTURES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".gif": "gif", ".webp": "webp"}
_BYTES = {"requestBody": {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}}
_AsOf = Annotated[int | None, Query(ge=0, le=LARGEST, description="As it was when this turn ended.")]


@router.get("", response_model=FileList)
async def list_files(conversation: Readable, service: Serving, turn: _AsOf = None) -> JsonResponse:
    """The files that the user has uploaded and generated code has made."""
    return JsonResponse({"files": await service.files.listing(conversation, turn)})


@router.get("/{path:path}", response_class=Response)
async def download(conversation: Readable, path: str, service: Serving, turn: _AsOf = None) -> StreamingResponse:
    """One file, as an attachment. Only plain pictures keep their type, so that no browser runs one."""
    pieces = await service.files.read(conversation, path, turn)
    picture = _PICTURES.get(os.path.splitext(path)[1].lower())
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(os.path.basename(path), safe='')}",
        "Content-Security-Policy": "sandbox; default-src 'none'",
    }
    return StreamingResponse(pieces, 200, headers, f"image/{picture}" if picture else "application/octet-stream")


@router.put("/{path:path}", response_model=File, openapi_extra=_BYTES)
async def upload(request: Request, conversation: Owned, path: str, service: Serving) -> JsonResponse:
    """Attach a file, as the body's bytes. The agents are told of it with the next message."""
    declared = request.headers.get("content-length", "")
    service.files.check_upload(path, int(declared) if declared.isdecimal() else 0)
    if conversation.status == "running":
        raise Busy
    spool: Any
    with tempfile.SpooledTemporaryFile(1 << 20) as spool:
        async for piece in request.stream():
            spool.write(piece)
            if spool.tell() > service.limits.file_bytes:
                break  # the upload refuses it
        (kept,) = await service.files.upload(conversation, {path: spool})
    return JsonResponse(kept)


@router.delete("/{path:path}", status_code=204)
async def remove(conversation: Owned, path: str, service: Serving) -> None:
    """Take a file out of the conversation. Earlier answers keep their versions of it."""
    await service.files.remove(conversation, path)
