"""The files in version_1 were written by Tertulia 0.1.0, with its default embedder."""

import gzip
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tertulia.knowledge import DocumentIndex, Teachability
from tertulia.knowledge.updates import digest

DOGS, HOTELS = "Dogs may come to the office on Fridays.", "Гостиницы оплачиваются до 140 евро за ночь."


def released(name):
    return gzip.decompress((Path(__file__).parent / "version_1" / f"{name}.db.gz").read_bytes())


@pytest.fixture
def old_index(write):
    key = digest([str(Path("docs").absolute())], None, True, 254, False, None, "all-MiniLM-L6-v2")
    return write(f".tertulia/knowledge/autogen-docs.{key}.db", released("index"))


def test_an_index_without_its_documents_is_embedded_again_from_its_own_text(old_index):
    hits = DocumentIndex().search("What may a hotel room cost?")
    assert [hit.text for hit in hits] == [HOTELS, DOGS] and hits[0].distance < 0.6 and not hits.partial


def test_an_index_follows_its_documents_and_leaves_no_old_file(old_index, write):
    write("docs/hotels.txt", HOTELS)
    index = DocumentIndex("docs")
    assert index.update().removed == ["docs/pets.md"]
    assert [hit.text for hit in index.search("гостиница")] == [HOTELS]
    assert list(old_index.parent.iterdir()) == [index.store.path.relative_to(Path.cwd())]
    with closing(sqlite3.connect(index.store.path)) as db:
        db.execute("INSERT INTO terms (terms) VALUES ('integrity-check')")


def test_the_former_embedder_keeps_its_vectors_when_it_is_named(old_index, write):
    write("docs/pets.md", DOGS)
    index = DocumentIndex("docs", embedder="all-MiniLM-L6-v2")
    assert index.update().embedded == 0 and index.search("puppy")[0].text == DOGS


def test_memories_open_whole_and_catch_up(write):
    write("old/memories.db", released("memories"))
    [(_, text, _)] = Teachability(path_to_db_dir="old").memo_store.get_related_memos("Когда выходит релиз?", 5, 1.5)
    assert text == "Релизы выходят по вторникам."
