"""`tertulia serve`: a team behind an HTTP API and a web page."""

from contextlib import closing, suppress
from typing import Annotated

import typer

from tertulia import Budget, Team
from tertulia.cli.chat import Model, Seconds, Tokens, Usd, use_model
from tertulia.errors import ConfigError, require
from tertulia.store.limits import Limits
from tertulia.teams.loading import load_factory, load_function

TeamName = Annotated[str, typer.Argument(metavar="TEAM", help="coder, debate or file.py:function.")]
Store = Annotated[str, typer.Option(metavar="URL", help="sqlite:///PATH or postgresql://USER@HOST/DATABASE.")]


def serve(
    team: TeamName,
    host: Annotated[str, typer.Option(help="0.0.0.0 lets other machines in.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    store: Store = "sqlite:///.tertulia/store.db",
    temporal: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Be a cluster's front end: `tertulia worker` runs the turns."),
    ] = None,
    authenticate: Annotated[
        str | None,
        typer.Option(metavar="FILE.py:FUNCTION", help="A FastAPI dependency that returns a Caller, in place of keys."),
    ] = None,
    model: Model = None,
    show_costs: Annotated[
        bool, typer.Option("--show-costs/--hide-costs", help="Whether users are sent each answer's cost and models.")
    ] = True,
    usd: Usd = None,
    tokens: Tokens = int(Limits.tokens),
    seconds: Seconds = Limits.seconds,
    max_body: Annotated[int, typer.Option(min=1, help="Bytes in a request.")] = int(Limits.body_bytes),
    max_per_minute: Annotated[int, typer.Option(min=1, help="A user's messages, uploads and new chats.")] = int(
        Limits.per_minute
    ),
    max_user_turns: Annotated[int, typer.Option(min=1, help="A user's turns at once.")] = int(Limits.user_turns),
    max_turns: Annotated[int, typer.Option(min=1, help="Everybody's turns at once.")] = int(Limits.turns),
    max_file_bytes: Annotated[int, typer.Option(min=1, help="A conversation's files, uploads included.")] = int(
        Limits.file_bytes
    ),
) -> None:
    """Serve a team over HTTP, with a web page. Conversations are private, and survive a crash."""
    require("uvicorn", "server")
    from tertulia.server.app import service_for
    from tertulia.server.keys import Keys
    from tertulia.server.process import Server, allow_many_connections

    if temporal and model:
        raise ConfigError("A front end calls no model. Give --model to `tertulia worker`.")
    use_model(model)
    caps = {name: cap for name, cap in {"usd": usd, "tokens": tokens, "seconds": seconds}.items() if cap is not None}
    limits = Limits(max_body, max_per_minute, max_user_turns, max_turns, **caps, file_bytes=max_file_bytes)
    factory = load_factory(team)
    sign_in = load_function(authenticate) if authenticate else Keys()
    service = service_for(factory, store, limits, temporal)
    with closing(service.database), suppress(KeyboardInterrupt):
        sample = service.engine.check_team()
        if sample and (not temporal or usd is not None):  # else a front end needs no provider's key
            check_models(sample, usd)
        allow_many_connections()
        Server(service, sign_in, host, port, show_costs).run()


def check_models(team: Team, usd: float | None = None) -> None:
    """Refuse now what would fail every turn: no model, or a stated dollar cap that could not be kept."""
    clients = [client for agent in team.agents for client in agent.model_clients() if client]
    for client in clients:
        getattr(client, "entries", None)
    Budget(usd).check_prices(clients)
