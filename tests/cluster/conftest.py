import asyncio
import socket
from contextlib import closing

import pytest
from cluster import drills
from cluster.rig import Cluster, running_servers
from runtime.postgres import running_postgres


@pytest.fixture(scope="module")
def postgres():
    with running_postgres() as running:
        yield running


@pytest.fixture(scope="module")
def drill(tmp_path_factory):
    """`drill(failure)` breaks a part of two front ends and three workers, with 20 conversations in flight."""
    home = tmp_path_factory.mktemp("cluster")
    with socket.create_server(("127.0.0.1", 0)) as listener, running_servers(home) as servers:
        cluster = Cluster(home, *servers, drills.TEAM, drills.settings(listener, tool_seconds=0.2))
        with closing(cluster):
            cluster.start(front_ends=2, workers=3)
            yield lambda failure: asyncio.run(drills.run(cluster, listener, failure, 20, model_seconds=1))
