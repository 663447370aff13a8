"""Bodies, for checking what comes in and for the OpenAPI schema."""

import json
from typing import Any, Literal

from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from tertulia.events import StopReason


class Reply(JSONResponse):
    """ASCII, so that even half a surrogate pair from a model can be sent."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content).encode()


class NewMessage(BaseModel):
    content: str = Field(description="May be empty only in reply to a waiting question, where it means: go ahead.")


class Summary(BaseModel):
    id: str
    owner: str
    title: str
    status: Literal["idle", "running", "waiting"]
    created_at: float
    updated_at: float


class Page(BaseModel):
    conversations: list[Summary]
    next_cursor: str | None


class Whole(Summary):
    messages: list[dict[str, Any]] = Field(description="What the user said, and each turn's result.")
    last_event_id: int


class Result(BaseModel):
    status: Literal["running", "done", "waiting", "failed", "idle"]
    turn: int | None = None
    text: str | None = Field(None, description="The answer, or what the person is asked about.")
    stop_reason: StopReason | None = None
    cost: dict[str, Any] | None = None
    files: list[str] | None = None
    approval: bool | None = Field(None, description='Whether the question is one that "yes" approves.')
    cause: Literal["model", "team"] | None = None
    detail: str | None = Field(None, description="Why the turn failed.")


class Problem(BaseModel):
    detail: str


class OpenAIProblem(BaseModel):
    error: dict[str, str | None]


def problems(shape: type[BaseModel]) -> dict[int | str, dict[str, Any]]:
    return {
        "4XX": {"model": shape, "description": "A wrong key, id or request, or a limit. The text says which."},
        "5XX": {"model": shape, "description": "The turn failed, or the server cannot take it now."},
    }


def status_of(result: dict[str, Any]) -> int:
    if result["status"] == "failed":
        return 502 if result["cause"] == "model" else 500
    return 200
