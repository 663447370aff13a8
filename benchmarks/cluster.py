"""Two front ends, three workers, PostgreSQL and Temporal, all on this machine, with a loopback model.

python benchmarks/cluster.py failures [CONVERSATIONS [NAME]]   break each part in turn, with that many in flight
python benchmarks/cluster.py overhead [TURNS]                  the time that the cluster adds to a turn
python benchmarks/cluster.py cost [CONVERSATIONS]              each part's CPU, memory and disk for a turn

It needs PostgreSQL, `temporal` on PATH and the `dev` extra. The drills and their checks are those of the tests.
"""

import asyncio
import os
import socket
import statistics
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import psycopg

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
sys.path.pop(1)  # this file would pass for the folder tests/cluster

from cluster import drills
from cluster.rig import Cluster, Part, running_servers

from tertulia.server.process import allow_many_connections

MODEL_SECONDS = 2


async def failures(cluster, listener, conversations=200, name=None):
    for failure in drills.FAILURES:
        if name in (None, failure.__name__):
            began = time.monotonic()
            figures = await drills.run(cluster, listener, failure, int(conversations), MODEL_SECONDS)
            print(f"{failure.__name__}: nothing lost, doubled or repeated, in {time.monotonic() - began:.0f} s")
            print("".join(f"  {what}: {figure}\n" for what, figure in sorted(figures.items())), end="", flush=True)


async def overhead(cluster, listener, turns=200):
    """One turn at a time, each the first of its conversation, with a model that answers at once."""
    lone = Part(cluster.home, cluster.env, "serve", cluster.team, "--port", "0")
    cluster.parts.append(lone)
    model = drills.Model(0)
    async with model.serving(listener) as http:
        for name, site in (("One process on SQLite", SimpleNamespace(front_ends=[lone.ready()])), ("Cluster", cluster)):
            drill = drills.Drill(site, model, http)
            for number in range(20 + int(turns)):
                await drill.converse(number, 1)
                await asyncio.sleep(0.1)
            times = [1000 * seconds for seconds in drill.seconds[20:]]
            print(
                f"{name}: median {statistics.median(times):.0f} ms, p95 {statistics.quantiles(times, n=20)[-1]:.0f} ms"
            )


async def cost(cluster, listener, conversations=200, turns=5):
    postmaster = psutil.Process(cluster.postgres.pid)
    parts = {
        "front ends": lambda: [psutil.Process(part.process.pid) for part in cluster.front_ends],
        "workers": lambda: [psutil.Process(part.process.pid) for part in cluster.workers],
        "PostgreSQL": lambda: [postmaster, *postmaster.children()],
        "Temporal": lambda: [psutil.Process(cluster.temporal.process.pid)],
    }

    def cpu(processes):
        total = 0
        for process in processes():
            with suppress(psutil.NoSuchProcess):
                total += sum(process.cpu_times()[:4])
        return total

    def stored():
        with psycopg.connect(cluster.store, autocommit=True) as connection:
            connection.execute("VACUUM FULL")
            return connection.execute("SELECT pg_database_size(current_database())").fetchone()[0]

    async def joining(number):
        await asyncio.sleep(number / count * MODEL_SECONDS * 3)
        await drill.converse(number, turns)

    model, count = drills.Model(MODEL_SECONDS), int(conversations)
    async with model.serving(listener) as http:
        await asyncio.gather(*(drills.Drill(cluster, model, http).converse(number, 1) for number in range(20)))
        drill, size = drills.Drill(cluster, model, http), stored()
        before, began = {name: cpu(processes) for name, processes in parts.items()}, time.monotonic()
        await asyncio.gather(*map(joining, range(count)))
    done, p95 = len(drill.seconds), statistics.quantiles(drill.seconds, n=20)[-1]
    print(
        f"{done:,} turns, {count} at once, {done / (time.monotonic() - began):.0f} a second: "
        f"median {statistics.median(drill.seconds):.2f} s, p95 {p95:.2f} s (the model takes {3 * MODEL_SECONDS} s)"
    )
    for name, processes in parts.items():
        largest = max(process.memory_info().rss for process in processes()) / 1e6
        print(
            f"  {name}: {(cpu(processes) - before[name]) / done * 1000:.1f} ms of CPU a turn, {largest:.0f} MB at most"
        )
    with psycopg.connect(cluster.store) as connection:
        query = "SELECT count(*) - 1 FROM pg_stat_activity WHERE datname = current_database()"
        print(f"  connections: {connection.execute(query).fetchone()[0]}")
    print(f"  store: {(stored() - size) / done / 1000:.1f} kB a turn")


def main(name="failures", *arguments):
    allow_many_connections()
    scene = {"failures": failures, "overhead": overhead, "cost": cost}[name]
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")
    with (
        tempfile.TemporaryDirectory() as home,
        socket.create_server(("127.0.0.1", 0), backlog=4096) as listener,
        running_servers(Path(home), durable=True) as servers,
    ):
        cluster = Cluster(Path(home), *servers, drills.TEAM, drills.settings(listener, 0.2 * (scene is failures)))
        try:
            asyncio.run(scene(cluster.start(front_ends=2, workers=3), listener, *arguments))
        finally:
            cluster.close()
            if logged := (cluster.home / "errors.txt").read_text():
                print(
                    f"The processes logged {len(logged.splitlines()):,} lines, ending:\n{logged[-2000:]}",
                    file=sys.stderr,
                )


if __name__ == "__main__":
    main(*sys.argv[1:])
