import zlib
from importlib.util import find_spec
from pathlib import Path

import pytest
from support import missing

from tertulia import events


@pytest.fixture(autouse=True, scope="session")
def _has_the_extra():
    if not find_spec("fastembed"):
        missing("The extra `knowledge` is not installed.")


class Counting:
    """A quick embedding function, by hashed words, for tests that count work and need no meaning."""

    def __init__(self, salt=""):
        self.salt, self.texts, self.fail_after = salt, [], None

    def __call__(self, texts):
        if self.fail_after is not None and len(self.texts) >= self.fail_after:
            raise KeyboardInterrupt
        self.texts += texts
        rows = [[0.0] * 64 for _ in texts]
        for row, text in zip(rows, texts, strict=True):
            for word in text.lower().split():
                row[zlib.crc32((self.salt + word).encode()) % 64] += 1
        return rows


@pytest.fixture
def counting():
    return Counting()


@pytest.fixture
def write():
    def file(name, content):
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return file


@pytest.fixture
def docs(write):
    write("docs/pets.md", "# Pets\n\nDogs may come to the office on Fridays.\n")
    write("docs/travel.txt", "Flights must be booked two weeks ahead.\nHotels are capped at 140 euros a night.\n")
    write("docs/ops/errors.md", "# Errors\n\nZX-4417 means that the pump has lost pressure.\n")
    return "docs"


@pytest.fixture
def notices():
    """Reports of progress depend on the machine's speed, so they are kept apart, in `notices.progress`."""

    class Heard(list):
        progress = []

    def hear(event):
        if isinstance(event, events.Notice):
            (heard.progress if event.text.startswith("Index") else heard).append(event.text)

    heard = Heard()
    with events.subscribe(hear):
        yield heard
