"""Bodies, for checking what comes in and for the OpenAPI schema."""

import json
from typing import Any, Literal

from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field, StrictBool

from tertulia.events import StopReason

LARGEST = 2**31 - 1  # of a number that the store can compare with


class JsonResponse(JSONResponse):
    """ASCII, so that even half a surrogate pair from a model can be sent."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content).encode()


class NewMessage(BaseModel):
    content: str = Field(description="May be empty only in reply to a waiting question, where it means: go ahead.")
    reply_to: int | None = Field(None, description="The turn whose question this answers. A stale one is a 409.")


class Renaming(BaseModel):
    title: str


class Fork(BaseModel):
    turn: int | None = Field(None, ge=0, le=LARGEST, description="The last turn to keep. By default the latest.")


class Decision(BaseModel):
    approve: StrictBool
    reason: str | None = Field(None, max_length=10_000, description="For the record. The model is told a refusal's.")


class Decided(BaseModel):
    id: str
    approve: bool
    by: str
    turn: int
    status: Literal["running", "done", "waiting", "failed"] = Field(description="Of the turn that went on.")


class Approval(BaseModel):
    id: str
    conversation: str
    owner: str
    text: str = Field(description="The call, with its arguments.")
    turn: int
    role: str
    asked_at: float


class Approvals(BaseModel):
    approvals: list[Approval]


class File(BaseModel):
    path: str
    size: int


class FileList(BaseModel):
    files: list[File]


class Summary(BaseModel):
    id: str
    owner: str
    title: str
    status: Literal["idle", "running", "waiting"]
    failed: bool = Field(description="Whether the last turn failed, and can be retried.")
    approver: str | None = Field(description="The role whose decision it waits for.")
    parent: str | None = Field(description="The conversation that it was forked from.")
    created_at: float
    updated_at: float


class Page(BaseModel):
    conversations: list[Summary]
    next_cursor: str | None


class Whole(Summary):
    messages: list[dict[str, Any]] = Field(description="What the user said, and each turn's result.")
    last_event_id: int


class Step(BaseModel):
    id: str
    kind: Literal["text", "call", "code"]
    text: str | None = Field(None, description="What was said on the way to the answer.")
    name: str | None = Field(None, description="Of the tool that was called.")
    status: Literal["running", "done", "failed", "stopped", "unknown"] | None = None
    exit_code: int | None = None
    output: str | None = None


class Result(BaseModel):
    status: Literal["running", "done", "waiting", "failed", "idle"]
    turn: int | None = None
    text: str | None = Field(None, description="The answer, or what the person is asked about.")
    stop_reason: StopReason | None = None
    cost: dict[str, Any] | None = None
    files: list[str] | None = None
    approval: bool | None = Field(None, description='Whether the question is one that "yes" approves.')
    by: str | None = Field(None, description="The role that must decide, if the user may not.")
    stopped_by: str | None = Field(None, description="Who cancelled the turn.")
    cut_off: bool | None = Field(None, description="Whether the model reached its token limit before the text's end.")
    value: Any = Field(None, description="The answer of a team that has an `output` model.")
    unfinished: list[str] | None = Field(None, description="Calls cut short, which may or may not have taken effect.")
    steps: list[Step] | None = Field(None, description="What the user could see the team do.")
    limit: Literal["seconds", "usd", "tokens"] | None = Field(None, description="The one that ended the turn.")
    waiting_for: Literal["model"] | None = Field(None, description="Set if a model had not answered by then.")
    cause: Literal["model", "team"] | None = None
    detail: str | None = Field(None, description="Why the turn failed.")


class Me(BaseModel):
    name: str
    role: Literal["user", "operator"]
    roles: list[str] = Field(description="Those whose approvals they may decide.")
    team: str


class Member(BaseModel):
    name: str
    kind: Literal["user", "manager", "agent"]
    description: str
    system_message: str


class TeamOutline(BaseModel):
    name: str
    user: str
    lead: str
    answer_from: str | None
    agents: list[Member]
    edges: list[list[str]] = Field(description="Pairs of names: the second may speak after the first.")


class Health(BaseModel):
    status: Literal["ok"]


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
