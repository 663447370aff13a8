import io
import os
import shutil
import sqlite3
import subprocess
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from multiprocessing import get_context
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import reserved_port

from tertulia import secrets
from tertulia.context.tokens import count_token
from tertulia.errors import ConfigError
from tertulia.knowledge import DocumentIndex, Embedder, Hit, progress, updates
from tertulia.knowledge.chunks import Chunker
from tertulia.knowledge.readers import Part


def everything(index):
    return sorted(hit[:3] for hit in index.search("anything", 1000))


def pdf(*pages):
    from matplotlib import rc_context
    from matplotlib.backends.backend_pdf import PdfPages
    from matplotlib.figure import Figure

    data = io.BytesIO()
    with rc_context({"pdf.fonttype": 42}), PdfPages(data) as document:
        for text in pages:
            figure = Figure()
            figure.text(0.1, 0.5, text)
            document.savefig(figure)
    return data.getvalue()


def docx(heading, text):
    body = (
        '<w:document xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"><w:body>'
        f'<w:p><w:pPr><w:pStyle w:val="Heading1"/></w:pPr><w:r><w:t>{heading}</w:t></w:r></w:p>'
        f"<w:p><w:r><w:t>{text}</w:t></w:r></w:p></w:body></w:document>"
    )
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr("word/document.xml", body)
    return data.getvalue()


def test_it_finds_by_meaning_and_by_exact_word(docs, call):
    index = DocumentIndex(docs)
    assert call(index.search, "Can I bring my puppy to work?")[0].citation == "docs/pets.md, lines 1-3"
    assert call(index.search, "zx-4417")[0].source == "docs/ops/errors.md"
    assert [hit.source for hit in call(index.search, "puppy", containing="euros")] == ["docs/travel.txt"]
    assert call(index.search, "puppy", containing="no such words") == []


def test_a_keyword_wins_among_texts_that_mean_the_same(write):
    for number in range(130):
        write(f"parts/{number}.txt", f"Part K{7000 + number} is in stock.")
    assert DocumentIndex("parts").search("Where is K7077?")[0].source == "parts/77.txt"


@pytest.mark.parametrize("query", ['"', "a AND (b", "content: x*", "NEAR(", "", "\0", "\ud83d", "word " * 5000])
def test_a_query_is_only_text(docs, counting, query):
    assert len(DocumentIndex(docs, embedder=counting).search(query)) == 3


def test_each_format_is_cited_by_its_own_kind_of_place(write, counting, notices):
    write("d/a.PDF", pdf("Intro", "", "The boiler is serviced in May."))
    write("d/b.docx", docx("Leave", "Staff get 28 days."))
    write("d/c.html", "<script>evil()</script><nav>Home</nav><h2>Fees</h2><p>10<sup>3</sup> a_b &amp; more</p>")
    write("d/d.py", "# not a heading\nx = 1\n")
    write("d/README", "Read me.")
    assert everything(DocumentIndex("d", embedder=counting)) == [
        ("d/README", "line 1", "Read me."),
        ("d/a.PDF", "page 1", "Intro"),
        ("d/a.PDF", "page 3", "The boiler is serviced in May."),
        ("d/b.docx", 'section "Leave"', "# Leave\n\nStaff get 28 days."),
        ("d/c.html", 'section "Fees"', "## Fees\n\n10^3^ a_b & more"),
        ("d/d.py", "lines 1-2", "# not a heading\nx = 1"),
    ]
    assert notices == ["d/a.PDF has no text on page 2: a scan needs the extra `ocr`."]


@pytest.mark.parametrize("above", ["", "Price list\n\n", "Price list;;\n;;\n", "sep=;\n", "Goods;Sales;\n"])
def test_every_chunk_of_a_table_has_its_header(write, counting, above):
    write("t.csv", above + "item;price;town\n" + "".join(f"thing {n};{n},50;Oslo\n" for n in range(200)))
    texts = [text for _, _, text in everything(DocumentIndex("t.csv", embedder=counting))]
    assert len(texts) > 3 and all(text.count("item;price;town\n") == 1 for text in texts)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_text_reads_the_same_however_it_was_saved(write, counting, encoding, newline):
    write("a.txt", f"Cafe\u0301{newline}5 €{newline}".encode(encoding))
    assert everything(DocumentIndex("a.txt", embedder=counting)) == [("a.txt", "lines 1-2", "Café\n5 €")]


def test_unreadable_files_are_named_once_and_skipped(docs, write, counting, notices):
    write("docs/old.csv", "name\nJosé\n".encode("cp1252"))
    write("docs/wide.txt", "no mark".encode("utf-16-le"))
    write("docs/broken.pdf", b"%PDF-1.4 and no more")
    write("docs/scan.pdf", pdf(""))
    write("docs/broken.docx", "plain text")
    write("docs/sheet.xlsx", "PK")
    os.mkfifo("docs/pipe.txt")
    index = DocumentIndex([docs, "missing.md"], embedder=counting)
    report = index.update()
    assert len(report.indexed) == 3 and len(report.skipped) == 8
    assert "Skipped docs/old.csv: it is not UTF-8 text (see line 2): save it as UTF-8." in notices
    assert index.update().skipped == report.skipped
    assert all(sum(name in notice for notice in notices) == 1 for name in report.skipped)


def test_a_mistyped_path_is_an_error(counting):
    with pytest.raises(ConfigError, match=r"dcos cannot be opened \(No such file"):
        DocumentIndex("dcos", embedder=counting).search("x")


def test_files_with_keys_are_never_indexed(docs, write, counting):
    names = [".env", ".env.local", "OAI_CONFIG_LIST", "OAI_CONFIG_LIST.json", "models.json", ".aws/config"]
    paths = [write(f"docs/{name}", "sk-canary") for name in names]
    secrets.hide("docs/models.json")
    Path("docs/innocent.txt").symlink_to(".env")
    Path("docs/outside.txt").symlink_to(write("elsewhere.txt", "sk-canary").resolve())
    Path("docs/loop").symlink_to(".")
    assert len(DocumentIndex([docs, "docs/.aws", *paths], embedder=counting).update().indexed) == 3
    assert "canary" not in str(counting.texts)


def test_only_what_has_changed_is_embedded_and_nothing_stale_stays(docs, write, counting):
    sections = [f"# Part {n}\n\n" + f"Words about topic {n}. " * 20 for n in range(6)]
    write("docs/long.md", "\n\n".join(sections))
    assert DocumentIndex(docs, embedder=counting).search("pets")
    Path("docs/travel.txt").touch()
    assert DocumentIndex(docs, embedder=counting).update().embedded == 0

    write("docs/long.md", "\n\n".join([*sections[:5], "# Part 5\n\nRewritten."]))
    write("docs/travel.txt", b"\xff")
    Path("docs/pets.md").unlink()
    index = DocumentIndex(docs, embedder=counting)
    report = index.update()
    assert (report.embedded, sorted(report.removed)) == (1, ["docs/pets.md", "docs/travel.txt"])
    assert everything(index) == everything(DocumentIndex(docs, embedder=counting, store="afresh"))
    assert b"Fridays" not in index.store.path.read_bytes()


def test_an_interrupted_file_is_taken_up_where_it_stopped(write, counting):
    write("big.txt", "".join(f"Line {n}\n" for n in range(200)))
    index, counting.fail_after = DocumentIndex("big.txt", embedder=counting, by_line=True), 90
    with pytest.raises(KeyboardInterrupt):
        index.update()
    counting.fail_after = None
    assert index.update().embedded == 200 - 96
    assert len(everything(index)) == 200


def test_slow_indexing_shows_progress(docs, counting, notices, monkeypatch):
    clock = count(0, 3)
    monkeypatch.setattr(progress, "time", type("Slow", (), {"monotonic": lambda: next(clock)}))
    DocumentIndex(docs, embedder=counting).update()
    assert notices.progress[0] == "Indexing file 1 of 3: docs/pets.md"
    assert notices.progress[-1] == "Indexed 3 files, 3 new chunks."


def test_another_embedder_of_the_same_name_and_width_is_noticed(docs, counting, notices):
    DocumentIndex(docs, embedder=counting).update()
    other = type(counting)("salted")
    with pytest.raises(ConfigError, match="another embedder"):
        DocumentIndex(embedder=other).search("x")
    assert DocumentIndex(docs, embedder=other).update().embedded == 3
    assert notices == ["The embedder has changed, so the documents are indexed afresh."]
    assert len(DocumentIndex(embedder=other).search("x")) == 3


def test_indexes_of_different_folders_never_mix(docs, write, counting):
    ours, theirs = (
        DocumentIndex(path, embedder=counting) for path in (docs, write("other/docs/a.md", "Private").parent)
    )
    assert [len(everything(index)) for index in (ours, theirs, ours)] == [3, 1, 3]
    assert ours.update().indexed == []


def test_threads_and_processes_share_an_index(write):
    for number in range(30):
        write(f"docs/{number}.txt", f"Note {number}")
    program = "from tertulia.knowledge import DocumentIndex as D\n"
    program += "found = D('docs', embedder=lambda texts: [[1, len(t)] for t in texts]).search('note', 99)\n"
    program += "assert len(found) == 30"
    with ThreadPoolExecutor(8) as pool:
        runs = [pool.submit(subprocess.run, [sys.executable, "-c", program], check=True) for _ in range(2)]
        for run in [*runs, *(pool.submit(exec, program, {}) for _ in range(6))]:
            run.result()
    assert len(list(Path(".tertulia/knowledge").glob("*.db"))) == 1


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_search(docs):
    index = DocumentIndex(docs)
    index.update()
    child = get_context("fork").Process(target=lambda: sys.exit(len(DocumentIndex(docs).search("pets"))), daemon=True)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 3


def test_a_deleted_store_is_rebuilt_and_a_newer_one_refused(docs, counting):
    index = DocumentIndex(docs, embedder=counting)
    before = everything(index)
    shutil.rmtree(".tertulia")
    assert everything(index) == before
    shutil.copytree(".tertulia/knowledge", "later")
    sqlite3.connect(Path("later", index.store.path.name)).execute("PRAGMA user_version = 3").connection.close()
    with pytest.raises(ConfigError, match="format 3"):
        DocumentIndex(docs, embedder=counting, store="later").update()


def test_urls(write, counting, notices, monkeypatch):
    page = write("site/index.html", '<meta charset="iso-8859-1"><h1>Menu</h1>Café, 5 €'.encode("cp1252"))
    write("site/b.txt", "Stays.")
    site = ThreadingHTTPServer(("127.0.0.1", reserved_port()), partial(SimpleHTTPRequestHandler, directory="site"))
    threading.Thread(target=site.serve_forever, args=(0.005,), daemon=True).start()
    monkeypatch.setattr(updates, "_URL_SECONDS", 0)
    url = f"http://127.0.0.1:{site.server_port}"
    index = DocumentIndex([f"{url}/index.html?token=canary", f"{url}/b.txt"], embedder=counting)
    _, (source, place, text) = everything(index)
    assert source.startswith(f"{url}/index.html#") and (place, text) == ('section "Menu"', "# Menu\n\nCafé, 5 €")
    page.unlink()
    assert everything(index) == [(f"{url}/b.txt", "line 1", "Stays.")]
    site.shutdown()
    site.server_close()
    assert len(everything(index)) == 1
    assert "HTTP 404" in notices[0] and "Kept the last copy" in notices[1] and "canary" not in str(notices)


def test_a_store_of_ones_own(docs, counting):
    class Own(dict):
        def stamps(self):
            return {source: stamp for source, (stamp, _) in self.items()}

        def vectors(self, source):
            return {}

        def replace(self, source, stamp, chunks, vectors):
            self[source] = stamp, list(zip(chunks, vectors, strict=True))

        remove = dict.pop

        def search(self, query, vector, limit, containing):
            hits = [Hit(s, c.place, c.content, 1 - v @ vector) for s, (_, rows) in self.items() for c, v in rows]
            return sorted(hits, key=lambda hit: hit.distance)[:limit]

    index = DocumentIndex(docs, store=Own(), embedder=counting)
    assert index.search("the pump has lost pressure.")[0].source == "docs/ops/errors.md"
    assert index.update().embedded == 0 and not Path(".tertulia").exists()


def test_a_classic_vector_database(docs):
    class Classic:
        rows = {"theirs": {"id": "theirs", "content": "Put here by someone else."}}

        def create_collection(self, collection_name, overwrite=False, get_or_create=True):
            assert not overwrite

        def insert_docs(self, docs, collection_name=None, upsert=False):
            self.rows |= {document["id"]: document for document in docs}

        def delete_docs(self, ids, collection_name=None):
            self.rows = {id: row for id, row in self.rows.items() if id not in ids}

        def get_docs_by_ids(self, ids=None, collection_name=None):
            return list(self.rows.values())

        def retrieve_docs(self, queries, collection_name=None, n_results=10):
            return [[(row, 0.5) for row in self.rows.values()][:n_results]]

    index = DocumentIndex(docs, store=Classic())
    assert len(index.update().indexed) == 3 and index.update().indexed == []
    Path("docs/pets.md").unlink()
    assert [source for source, *_ in everything(index)] == ["docs/ops/errors.md", "docs/travel.txt", "theirs"]


def test_chunks_fit_the_real_embedders_window():
    embedder = Embedder()
    text = "# Title\n" + "antidisestablishmentarian " * 900 + "\n" + "漢字" * 900 + "\n" + "QUJD" * 9000
    chunks = list(Chunker(254, embedder.count)(Part(text, "prose")))
    assert max(embedder.count(chunk.content) for chunk in chunks) <= 254
    assert max(len(chunk.text) for chunk in chunks) < 2600


WORDS = st.sampled_from(["word ", "Done. ", "\n", "\n\n", "# Head ", "```\n", "=====\n", "a,b;c", "x" * 90, "漢", " "])


@given(st.lists(WORDS, max_size=120).map("".join), st.integers(8, 60), st.sampled_from(["prose", "code", "table"]))
def test_chunking_loses_nothing_and_cites_the_right_lines(text, size, kind):
    def letters(text):
        return len("".join(text.split()))

    chunks, lines = list(Chunker(size, letters)(Part(text, kind))), text.split("\n")
    assert "".join("".join(chunk.text for chunk in chunks).split()) == "".join(text.split())
    for chunk in chunks:
        numbers = [int(number) for number in chunk.place.split()[1].split("-")]
        assert chunk.text.strip() in "\n".join(lines[numbers[0] - 1 : numbers[-1]])
        assert letters(chunk.content) <= size


def test_classic_helpers(docs, write):
    from autogen import retrieve_utils

    chunks = retrieve_utils.split_text_to_chunks("One two three.\n\n" * 50, max_tokens=40)
    assert len(chunks) > 3 and max(map(count_token, chunks)) <= 50
    assert retrieve_utils.get_files_from_dir(docs, ["MD"], recursive=False) == [os.path.abspath("docs/pets.md")]
    assert retrieve_utils.extract_text_from_pdf(write("a.pdf", pdf("Hello"))) == "Hello"
    assert retrieve_utils.split_files_to_chunks(["docs/travel.txt"], custom_text_split_function=str.splitlines)[1] == [
        {"source": "travel.txt", "place": "line 1"},
        {"source": "travel.txt", "place": "line 2"},
    ]
