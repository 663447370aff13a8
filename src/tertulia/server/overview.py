"""Routes about the server as a whole: the caller, the team, health and metrics."""

import asyncio
from typing import Any

import prometheus_client as prometheus
from fastapi import APIRouter, HTTPException, Request, Response

from tertulia import usage
from tertulia.errors import ConfigError
from tertulia.groups import rules
from tertulia.messages import Json, text_of
from tertulia.runtime.engine import Engine
from tertulia.runtime.log import traceback_of
from tertulia.server.access import Calling, Serving, for_the_operator
from tertulia.server.shapes import Health, JsonResponse, Me, TeamOutline
from tertulia.teams.team import Team

router, public = APIRouter(tags=["Server"]), APIRouter(tags=["Server"])


class Metrics:
    """Counts and timings only, since anybody who can reach the port may read them."""

    def __init__(self) -> None:
        self.registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        own: Any = {"namespace": "tertulia", "registry": registry}
        self.running = prometheus.Gauge("turns_running", "Turns accepted and not ended.", **own)
        self.responses = prometheus.Counter("responses", "HTTP responses.", ["status"], **own)
        self._turns = prometheus.Counter("turns", "Turns ended.", ["status", "reason"], **own)
        self._tokens = prometheus.Counter("tokens", "Tokens of the turns that are done.", ["kind"], **own)
        buckets = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 320, 640)
        self._seconds = prometheus.Histogram("turn_seconds", "How long turns ran.", buckets=buckets, **own)

    @classmethod
    def serve_for(cls, engine: Engine, host: str, port: int) -> None:
        """For a worker, which has no routes."""
        metrics = cls()
        metrics.registry.unregister(metrics.running)
        engine.on_end.append(metrics.count_turn)
        try:
            prometheus.start_http_server(port, host, metrics.registry)
        except OSError as error:
            raise ConfigError(f"Cannot listen on {host}:{port} ({error}). Give another --metrics-port.") from None

    def count_turn(self, result: Json, seconds: float) -> None:
        self._turns.labels(result["status"], result.get("stop_reason") or result.get("cause", "")).inc()
        self._seconds.observe(seconds)
        for row in usage.rows(result.get("cost", {}).get(usage.ACTUAL)).values():
            for kind in ("prompt", "completion"):
                self._tokens.labels(kind).inc(row[f"{kind}_tokens"])


@router.get("/me", response_model=Me)
async def me(caller: Calling, service: Serving) -> JsonResponse:
    """Who is signed in."""
    role = "operator" if caller.is_operator else "user"
    return JsonResponse({"name": caller.name, "role": role, "roles": caller.roles, "team": service.name})


@router.get("/team", response_model=TeamOutline)
async def team(caller: Calling, service: Serving) -> JsonResponse:
    """For the operator: the agents, and who may speak after whom. If the team cannot be built, a 500 says why."""
    for_the_operator(caller)
    try:
        sample = await asyncio.to_thread(service.engine.sample_team)
    except (Exception, SystemExit) as error:
        raise HTTPException(500, "{cause}\n\n{text}".format(**traceback_of(error, None))) from None
    return JsonResponse({"name": service.name, **_described(sample)})


def _described(team: Team) -> Json:
    agents: list[Any] = team.agents
    lead: Any = team.lead
    edges = [] if lead.hosts_group else [(team.user, lead), (lead, team.user)]
    for agent in agents:
        edges += [(agent, other) for other in agent.inner_agents() if other is not agent and not agent.hosts_group]
        if agent.hosts_group:
            group = agent.groupchat
            edges += [(one, other) for one in group.agents for other in rules.successors(group, one)]
            opener = team.user if agent is lead else agent
            first = [group.first_speaker] if group.first_speaker else rules.successors(group, opener)
            edges += [(opener, member) for member in first]
    return {
        "user": team.user.name,
        "lead": lead.name,
        "answer_from": team.answer_from and team.answer_from.name,
        "agents": [
            {
                "name": agent.name,
                "kind": "user" if agent is team.user else "manager" if agent.hosts_group else "agent",
                "description": agent.description,
                "system_message": text_of({"content": agent.system_message}),
            }
            for agent in agents
        ],
        "edges": list(dict.fromkeys((one.name, other.name) for one, other in edges)),
    }


@public.get("/healthz", response_model=Health)
async def health(service: Serving) -> JsonResponse:
    """Whether this server can take a message."""
    await service.check_health()
    return JsonResponse({"status": "ok"})


@public.get("/metrics", response_class=Response)
async def read_metrics(request: Request, service: Serving) -> Response:
    """Counts and timings, in Prometheus's text format."""
    metrics: Metrics = request.app.state.metrics
    metrics.running.set(await service.store.count_running())
    return Response(prometheus.generate_latest(metrics.registry), media_type=prometheus.CONTENT_TYPE_LATEST)
