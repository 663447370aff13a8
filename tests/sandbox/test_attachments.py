import io
import os
from pathlib import Path

import pytest

from tertulia.errors import ConfigError
from tertulia.sandbox.attachments import attach, attach_stream
from tertulia.sandbox.scripts import execute_code


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    return name


def test_code_changes_the_copy_and_never_the_original(project):
    assert attach([write("data/año 1.csv", "a,b")]) == [project / "coding/año 1.csv"]
    assert execute_code("cat a*.csv; echo x > a*.csv", lang="sh")[:2] == (0, "a,b")
    assert Path("data/año 1.csv").read_text() == "a,b"


def test_a_newer_attachment_replaces_its_copy_but_no_other_file_of_the_users():
    write("coding/own.csv", "own")
    attach(write("sales.csv", "old"))
    copies = attach([write("sales.csv", "new"), write("other/sales.csv", "other"), write("own.csv", "sent")])
    assert [(copy.name, copy.read_text()) for copy in copies] == [
        ("sales.csv", "new"),
        ("sales-2.csv", "other"),
        ("own-2.csv", "sent"),
    ]
    assert Path("coding/own.csv").read_text() == "own"


def test_a_folder_comes_without_its_secrets_and_caches(project):
    for name in ("a.csv", "sub/b.csv", ".env", ".git/config", ".pytest_cache/x"):
        write(f"data/{name}", "x")
    assert attach("data") == [project / "coding/data/a.csv", project / "coding/data/sub/b.csv"]


@pytest.mark.parametrize(("name", "reason"), [("absent.csv", "no readable file"), (".env", "keys")])
def test_nothing_is_attached_unless_all_can_be(name, reason):
    write(".env", "x")
    with pytest.raises(ConfigError, match=reason):
        attach([write("good.csv", "x"), name])
    assert not Path("coding").exists()


@pytest.mark.parametrize(
    "name", ["../a", "/a", "a//b", "", "a\n", ".git/config", ".tertulia-env/a", "x" * 300, "link/a"]
)
def test_an_upload_stays_in_its_folder(name):
    assert attach_stream("in/a.csv", io.BytesIO(b"1")).read_bytes() == b"1"
    os.symlink("..", "coding/link")
    with pytest.raises(ConfigError):
        attach_stream(name, io.BytesIO(b"1"))
    assert os.listdir() == ["coding"]
