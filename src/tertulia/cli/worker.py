"""`tertulia worker`: runs the turns that a cluster's front ends accept."""

import asyncio
import os
import threading
from contextlib import closing
from typing import Annotated

import typer

from tertulia.cli.chat import Model, use_model
from tertulia.cli.serve import TeamName, check_models
from tertulia.teams.loading import load_factory


def worker(
    team: TeamName,
    store: Annotated[str, typer.Option(metavar="URL", help="postgresql://USER@HOST/DATABASE, as the front ends have.")],
    temporal: Annotated[str, typer.Option(metavar="HOST:PORT", help="Temporal's address.")],
    model: Model = None,
    max_turns: Annotated[int, typer.Option(min=1, help="Turns at once in this process. More wait in Temporal.")] = 200,
    grace: Annotated[float, typer.Option(min=0, help="Seconds that running turns get after SIGTERM.")] = 25,
    team_version: Annotated[
        str | None, typer.Option(metavar="LABEL", help="Names this build, in place of a digest of its source.")
    ] = None,
    metrics_port: Annotated[int | None, typer.Option(min=1, max=65535, help="Serve Prometheus metrics here.")] = None,
    host: Annotated[str, typer.Option(help="Where the metrics listen.")] = "127.0.0.1",
) -> None:
    """Run the turns that `tertulia serve --temporal` accepts. Start as many as you need."""
    from tertulia.cluster import connection, versions
    from tertulia.cluster.worker import TurnWorker
    from tertulia.server.overview import Metrics
    from tertulia.server.process import allow_many_connections, calm_the_collector
    from tertulia.store.database import Database

    connection.check(store, temporal)
    use_model(model)
    factory = load_factory(team)
    version = versions.team_version(team, team_version)

    def on_ready() -> None:
        calm_the_collector()
        print(f"Working for {getattr(factory, '__name__', 'team')}, version {version}, at {temporal}", flush=True)

    with closing(Database(store)) as database:
        taker = TurnWorker(factory, database, version)
        if sample := taker.engine.check_team():
            check_models(sample)
        if metrics_port:
            Metrics.serve_for(taker.engine, host, metrics_port)
        allow_many_connections()
        asyncio.run(taker.run(temporal, max_turns, grace, on_ready))
    # Python would wait for a tool's thread, though its turn has gone to another worker.
    last_resort = threading.Timer(3, os._exit, [0])
    last_resort.daemon = True
    last_resort.start()
