"""A real cluster on loopback: PostgreSQL, Temporal's development server, front ends and workers."""

import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

from runtime.postgres import running_postgres
from support import missing, reserved_port


class Temporal:
    """Its state is in a file, so it survives a restart."""

    def __init__(self, home):
        self._program = shutil.which("temporal") or missing("The Temporal CLI is not on PATH")
        self.home, self.port = home, reserved_port()
        self.address = f"127.0.0.1:{self.port}"

    def start(self):
        command = [self._program, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(self.port)]
        command += ["--db-filename", str(self.home / "temporal.db"), "--sqlite-pragma", "journal_mode=WAL"]
        command += ["--dynamic-config-value", "frontend.enableServerVersionCheck=false"]
        env = {"HOME": str(self.home), "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
        log = self.home / "temporal.log"
        with log.open("w") as output:
            self.process = subprocess.Popen(command, env=env, stdout=output, stderr=output)
        while self.address not in re.findall(r"Server: +(\S+)", log.read_text().replace("localhost", "127.0.0.1")):
            assert self.process.poll() is None, log.read_text()
            time.sleep(0.05)

    def stop(self):
        self.process.kill()
        self.process.wait()


class Part:
    """One `tertulia` process."""

    def __init__(self, home, env, *arguments):
        self._errors = home / "errors.txt"
        with self._errors.open("a") as errors:
            command = [sys.executable, "-m", "tertulia", *arguments]
            self.process = subprocess.Popen(
                command, cwd=home, env=env, stdout=subprocess.PIPE, stderr=errors, text=True
            )
        self.banner = None

    def ready(self):
        self.banner = self.banner or self.process.stdout.readline()
        assert self.banner, self._errors.read_text()
        return self

    @property
    def url(self):
        return re.search(r"http://[^/]+", self.banner)[0]

    def stop(self):
        """Kill it, and give what it printed after its first line."""
        self.process.kill()
        return self.process.communicate()[0] if not self.process.stdout.closed else ""


class Cluster:
    def __init__(self, home, postgres, temporal, team, env):
        self.home, self.postgres, self.temporal, self.team = home, postgres, temporal, team
        self.store, self.parts = postgres.new_database(), []
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(("TERTULIA_", "TEMPORAL_"))} | env
        self.env["TEMPORAL_CONFIG_FILE"] = str(home / "none.toml")  # not the developer's own

    def _run(self, command, *options):
        where = ("--store", self.store, "--temporal", self.temporal.address)
        self.parts.append(Part(self.home, self.env, command, self.team, *where, *options))
        return self.parts[-1]

    def front_end(self, *options):
        return self._run("serve", "--port", "0", *options)

    def worker(self, *options):
        return self._run("worker", *options)

    def start(self, front_ends, workers):
        self.front_ends = [self.front_end() for _ in range(front_ends)]
        self.workers = [self.worker() for _ in range(workers)]
        for part in (*self.front_ends, *self.workers):
            part.ready()
        return self

    def close(self):
        return "".join(part.stop() for part in self.parts)


@contextmanager
def running_servers(home, durable=False):
    with ExitStack() as running:
        postgres, temporal = running.enter_context(running_postgres(durable)), Temporal(home)
        running.callback(temporal.stop)
        temporal.start()
        yield postgres, temporal
