"""Real `tertulia serve` processes. The API's tests run on each kind of `deployment`."""

import itertools
import json
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx2
import pytest
from cluster.rig import Cluster, running_servers
from runtime.postgres import running_postgres

TEAM = f"{Path(__file__).with_name('served_teams.py')}:team"
USERS = [f"user{number}" for number in range(200)]
KEYS = {"TERTULIA_API_KEYS": ",".join(f"{u}:key-{u}" for u in USERS), "TERTULIA_OPERATOR_KEY": "key-operator"}


class Client(httpx2.Client):
    """Given several front ends, it sends each request to the next one."""

    def __init__(self, url, name, *others):
        super().__init__(base_url=url, headers={"Authorization": f"Bearer key-{name}"}, timeout=60, trust_env=False)
        self.name, self._ports = name, itertools.cycle(httpx2.URL(one).port for one in (url, *others))

    def send(self, request, **options):
        request.url = request.url.copy_with(port=next(self._ports))
        return super().send(request, **options)

    def start(self):
        return f"/conversations/{self.post('/conversations').json()['id']}"

    def say(self, chat, content, key=None, **params):
        headers = {"Idempotency-Key": key} if key else {}
        return self.post(f"{chat}/messages", content=json.dumps({"content": content}), params=params,
                         headers={"Content-Type": "application/json", **headers})  # fmt: skip

    def events(self, chat, after=0):
        stream = self.get(f"{chat}/events?follow=false", headers={"Last-Event-ID": str(after)})
        return list(self.parsed(stream.iter_lines()))

    @staticmethod
    def parsed(lines):
        fields = {}
        for line in lines:
            name, _, value = line.partition(": ")
            fields[name] = value
            if not line and "data" in fields:
                yield {**json.loads(fields["data"]), "id": int(fields.get("id", 0))}
                fields = {}


class Deployment:
    """One process. Another kind of deployment overrides `start` and `stop`."""

    def __init__(self, home, *options, team=TEAM, env=KEYS):
        self.home, self.url, self._users = home, None, itertools.cycle(USERS)
        self.command = [sys.executable, "-m", "tertulia", "serve", team, "--port", "0", *options]
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("TERTULIA_")} | env
        self.stage("plain", "http://127.0.0.1:1/v1")

    def stage(self, team, model_url):
        endpoint = {"base_url": model_url, "api_key": "sk-canary-0123456789"}
        (self.home / "scene.json").write_text(json.dumps({"team": team, "endpoint": endpoint}))
        (self.home / "deeds.txt").write_text("")
        return self

    def start(self):
        with (self.home / "errors.txt").open("a") as errors:
            self.process = subprocess.Popen(
                self.command, cwd=self.home, env=self.env, stdout=subprocess.PIPE, stderr=errors, text=True
            )
        self.banner = self.process.stdout.readline()
        assert self.banner, (self.home / "errors.txt").read_text()
        self.url = re.search(r"http://[^/]+", self.banner)[0]
        return self

    def stop(self):
        """Kill it, and give what it printed after its first line."""
        self.process.kill()
        return self.process.communicate()[0] if not self.process.stdout.closed else ""

    def client(self, name=None):
        """By default, a user that no other test has been."""
        return Client(self.url, name or next(self._users))

    @property
    def deeds(self):
        return (self.home / "deeds.txt").read_text().splitlines()

    @staticmethod
    def until(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.005)


class Clustered(Deployment):
    def __init__(self, home, postgres, temporal, front_ends=2, workers=2):
        super().__init__(home)
        self.cluster, self._size = Cluster(home, postgres, temporal, TEAM, KEYS), (front_ends, workers)

    def start(self):
        self.cluster.start(*self._size)
        return self

    def stop(self):
        return self.cluster.close()

    def client(self, name=None):
        first, *others = (part.url for part in self.cluster.front_ends)
        return Client(first, name or next(self._users), *others)


@contextmanager
def _running(deployment):
    try:
        yield deployment.start()
    finally:
        assert deployment.stop() == "", "A served chat printed."


@pytest.fixture(scope="session", params=["sqlite", "postgresql", "cluster"])
def deployment(request, tmp_path_factory):
    home = tmp_path_factory.mktemp(request.param)
    if request.param == "sqlite":
        with _running(Deployment(home)) as running:
            yield running
    elif request.param == "cluster":
        with running_servers(home) as servers, _running(Clustered(home, *servers)) as running:
            yield running
    else:
        with running_postgres() as postgres, _running(Deployment(home, "--store", postgres.new_database())) as running:
            yield running


@pytest.fixture
def serve(deployment, server):
    """`serve("group")` makes the deployment's team that one, and gives a new user's client."""
    return lambda team: deployment.stage(team, server.url).client()


@pytest.fixture
def own_process(tmp_path):
    """Makes deployments that the test starts, with its own options, and may kill."""
    made = []

    def make(*options, **settings):
        made.append(Deployment(tmp_path, *options, **settings))
        return made[-1]

    yield make
    for one in made:
        if one.url:
            one.stop()
