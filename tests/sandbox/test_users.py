"""Root passes checks that others fail, and the reverse, so the confinement tests run as both."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from support import missing

import tertulia

NOBODY = {"user": 65534, "group": 65534, "extra_groups": []}


def works(*command):
    with suppress(OSError):
        return subprocess.run(command, cwd="/", capture_output=True, **NOBODY).returncode == 0


@pytest.mark.timeout(600)  # it runs a whole file
def test_confinement_holds_for_an_ordinary_user():
    if os.geteuid():
        pytest.skip("this whole run is already an ordinary user's")
    choices = sys.executable, "/usr/bin/python{}.{}".format(*sys.version_info)
    if not (python := next((choice for choice in choices if works(choice, "-c", "import json")), None)):
        missing("no Python of this version that an ordinary user may run")
    with tempfile.TemporaryDirectory() as folder:
        # The checkout may lie in root's private home folder.
        here, packages = Path(__file__).parent, sysconfig.get_path("purelib")
        shutil.copytree(Path(tertulia.__file__).parent, f"{folder}/src/tertulia")
        shutil.copytree(here, f"{folder}/tests")
        shutil.copy(here.parent / "support.py", f"{folder}/tests")
        if not works("test", "-r", packages):
            packages = shutil.copytree(packages, f"{folder}/site-packages")
        os.chown(folder, NOBODY["user"], NOBODY["group"])
        env = {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": f"{folder}/home", "CI": os.environ.get("CI", "")}
        env |= {"PYTHONPATH": f"{folder}/src:{packages}", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        command = [python, "-m", "pytest", "-q", f"--basetemp={folder}/tmp", "tests/test_confinement.py"]
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, **NOBODY)
    assert done.returncode == 0, done.stdout + done.stderr
    if "skipped" in done.stdout:
        missing("a backend does not start for an ordinary user")
