"""The operator's accounts: what each agent used in a conversation, and what each user spent by day."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Annotated

import sqlalchemy as sa
from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from tertulia.messages import Json
from tertulia.server.access import Calling, Readable, Serving, for_the_operator
from tertulia.server.shapes import JsonResponse
from tertulia.store import schema

router = APIRouter(tags=["Operator"])

_TIMED = ("model", "model_error", "tool", "code")


class Used(BaseModel):
    calls: int = Field(default=0, description="Model calls.")
    unpriced: int = Field(default=0, description="The calls whose price is not known.")
    prompt_tokens: int = 0
    completion_tokens: int = 0
    known_usd: float = Field(default=0, description="The cost of the other calls.")


class AgentUsage(Used):
    name: str
    usd: float | None = Field(default=0, description="The whole cost, or null if any call is unpriced.")
    seconds: float = Field(default=0, description="In model calls, tools and code. A chat inside a tool counts once.")

    def count(self, call: Json) -> None:
        self.calls += 1
        if not call["cached"]:
            self.prompt_tokens += call["prompt_tokens"]
            self.completion_tokens += call["completion_tokens"]
            self.unpriced += call["usd"] is None
            self.known_usd += call["usd"] or 0
            self.usd = None if self.unpriced else self.known_usd


class UsageByAgent(BaseModel):
    agents: list[AgentUsage]


class DailySpend(Used):
    owner: str
    day: str = Field(description="YYYY-MM-DD, in UTC.")


class Spend(BaseModel):
    spend: list[DailySpend]


@router.get("/conversations/{id}/usage", response_model=UsageByAgent)
async def usage(conversation: Readable, caller: Calling, service: Serving) -> JsonResponse:
    """Each agent's tokens, cost and time."""
    for_the_operator(caller)
    events: list[Json] = []
    after = 0
    while stored := await service.store.events(conversation.id, _TIMED, after):
        after = stored[-1][0]
        events += [event for _, event in stored]
    return JsonResponse(_by_agent(events).model_dump())


def _by_agent(events: list[Json]) -> UsageByAgent:
    agents: dict[str, AgentUsage] = {}
    for index, event in enumerate(events):
        agent = agents.setdefault(event["agent"], AgentUsage(name=event["agent"]))
        agent.seconds += event["seconds"]
        if event["type"] == "model":
            agent.count(event)
        elif event["type"] == "tool":
            earlier = (events[before] for before in reversed(range(index)))
            agent.seconds -= _seconds_of_chats_in(event, earlier)
    return UsageByAgent(agents=list(agents.values()))


def _seconds_of_chats_in(tool: Json, latest_first: Iterable[Json]) -> float:
    """How much of a tool's time is already counted, for the agents of the chats that it held."""
    began, counted_from, seconds = tool["at"] - tool["seconds"], tool["at"], 0.0
    for event in latest_first:
        if event["at"] <= began:
            break
        start = max(began, event["at"] - event["seconds"])
        is_sibling = event["type"] == "tool" and event.get("depth", 0) <= tool.get("depth", 0)
        if start < counted_from and not is_sibling:
            seconds += min(event["at"], counted_from) - start
            counted_from = start
    return seconds


@router.get("/spend", response_model=Spend)
async def spend(caller: Calling, service: Serving, days: Annotated[int, Query(ge=1, le=366)] = 30) -> JsonResponse:
    """What each user's model calls cost on each of the last `days` days. Deleted conversations count too."""
    for_the_operator(caller)
    first_day = (datetime.now(UTC).date() - timedelta(days - 1)).isoformat()
    table = schema.spend
    query = sa.select(table).where(table.c.day >= first_day).order_by(table.c.day.desc(), table.c.owner)
    rows = [DailySpend(**row._asdict(), known_usd=row.usd) for row in await service.database.rows(query)]
    return JsonResponse(Spend(spend=rows).model_dump())
