"""What users' editors see: types, stubs and the reference."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
PROGRAMS = ["good_program.py", "bad_program.py"]


def run(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)


def pyright():
    report = json.loads(run("-m", "pyright", "--outputjson", "--pythonpath", sys.executable, *PROGRAMS).stdout)
    errors = [found for found in report["generalDiagnostics"] if found["severity"] == "error"]
    return {(Path(found["file"]).name, found["range"]["start"]["line"] + 1): found["message"] for found in errors}


def mypy():
    output = run("-m", "mypy", "--strict", "--cache-dir", HERE.parents[1] / ".mypy_cache/users", *PROGRAMS).stdout
    return {(name, int(line)): text for name, line, text in re.findall(r"^(.+?):(\d+): error: (.*)", output, re.M)}


@pytest.mark.timeout(400)
@pytest.mark.parametrize("checker", [pyright, mypy])
def test_a_type_checker_finds_each_slip_and_nothing_else(checker):
    for name in PROGRAMS:
        shutil.copy(HERE / name, name)  # outside the project, so that it is found as an installed package is
    lines = Path("bad_program.py").read_text().splitlines()
    slips = {("bad_program.py", number) for number, line in enumerate(lines, 1) if line.endswith("# slip")}
    found = checker()
    assert found.keys() == slips, found


@pytest.mark.parametrize("script", ["stubs.py", "reference.py"])
def test_generated_files_are_up_to_date(script):
    done = run(HERE.parents[1] / "scripts" / script, "--check")
    assert (done.returncode, done.stderr) == (0, "")
