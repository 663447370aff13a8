"""A real PostgreSQL server on loopback, for one test run."""

import glob
import os
import shutil
import subprocess
import tempfile
import uuid
from contextlib import contextmanager, suppress

from support import missing, reserved_port


class Postgres:
    def __init__(self, programs, folder, durable):
        self._fsync = "on" if durable else "off"
        self._programs, self._folder, self.port = programs, folder, reserved_port()

    def run(self, program, *arguments):
        user = "postgres" if os.getuid() == 0 else None  # it refuses to run as root
        command = [f"{self._programs}/{program}", "-D", f"{self._folder}/data", *arguments]
        subprocess.run(command, user=user, cwd=self._folder, check=True, stdout=subprocess.DEVNULL)

    def control(self, action):
        options = f"-h 127.0.0.1 -p {self.port} -k {self._folder} -c fsync={self._fsync}"
        self.run("pg_ctl", action, "-w", "-m", "immediate", "-l", f"{self._folder}/log", "-o", options)

    @property
    def pid(self):
        with open(f"{self._folder}/data/postmaster.pid") as file:
            return int(file.readline())

    def new_database(self):
        import psycopg

        server, name = f"postgresql://tertulia@127.0.0.1:{self.port}", f"test_{uuid.uuid4().hex}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"


@contextmanager
def running_postgres(durable=False):
    found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    if not found:
        missing("PostgreSQL is not installed")
    with tempfile.TemporaryDirectory() as folder:
        if os.getuid() == 0:
            shutil.chown(folder, "postgres")
        server = Postgres(os.path.dirname(os.path.realpath(found)), folder, durable)
        server.run("initdb", "-U", "tertulia", "-A", "trust", "-E", "UTF8", "--no-sync")
        server.control("start")
        try:
            yield server
        finally:
            with suppress(subprocess.CalledProcessError):  # a failed test may have left it stopped
                server.control("stop")
