"""How well and how fast documents are searched.

    python benchmarks/retrieval.py recall xquad.en.json xquad.ru.json xquad.zh.json
    python benchmarks/retrieval.py speed xquad.en.json
    python benchmarks/retrieval.py manual python-doc/usr/share/doc/python3.11/html/_sources

XQuAD (google-deepmind/xquad, CC BY-SA 4.0; the files may be gzipped) has passages and people's questions, translated
by professionals. Each article is one file. A question counts when a passage that is found comes from its article and
holds its labelled answer. The search was designed on the questions of the even articles, counting from 0, and is
scored on those of the odd ones, over all 48 files.

The Python manual (PSF License 2) comes from `apt-get download python3.11-doc && dpkg -x python3.11-doc_*.deb
python-doc`. Its questions, in retrieval_questions.tsv, are model-labelled, and also helped to choose the design.
"""

import argparse
import csv
import gzip
import json
import random
import statistics
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import numpy as np

from tertulia.knowledge import Chunk, DocumentIndex, Embedder
from tertulia.knowledge.embedder import DEFAULT
from tertulia.knowledge.sqlite import SqliteStore

FIRST_SEARCH = """
import sys
from tertulia.knowledge import DocumentIndex
hits = DocumentIndex(sys.argv[1], store=sys.argv[2]).search("Who keeps the key of the Zugspitze observatory?")
print(hits[0].place, hits.pending, flush=True)
"""


def articles(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
        return [article["paragraphs"] for article in json.load(file)["data"]]


def held_out(data):
    return [
        (f"{number}.txt", item["question"], item["answers"][0]["text"])
        for number, article in enumerate(data)
        for paragraph in article
        for item in paragraph["qas"]
        if number % 2
    ]


def indexed(data, folder, embedder):
    folder.mkdir()
    for number, article in enumerate(data):
        (folder / f"{number}.txt").write_text("\n\n".join(paragraph["context"] for paragraph in article), "utf-8")
    index = DocumentIndex(folder, store=folder.parent / "store", embedder=embedder)
    index.update()
    return index


def recall_at(questions, search):
    """At 1 and at 5."""
    found = [
        [
            hit.source.endswith(f"/{file}") and " ".join(answer.split()) in " ".join(hit.text.split())
            for hit in search(question)
        ]
        for file, question, answer in questions
    ]
    return np.mean([any(hits[:1]) for hits in found]), np.mean([any(hits[:5]) for hits in found])


def recall(paths, embedder):
    """Each language alone, then the first one's questions over the others' files, and the reverse."""
    data = {path.name.split(".")[1]: articles(path) for path in paths}
    first, *others = data
    pairs = [
        *zip(data, data, strict=True),
        *((first, other) for other in others),
        *((other, first) for other in others),
    ]
    print(
        "| Questions | Documents | Count | Recall@1 | Recall@5 | Keywords alone, recall@5 |\n|---|---|---|---|---|---|"
    )
    with tempfile.TemporaryDirectory() as folder:
        indexes = {language: indexed(data[language], Path(folder, language), embedder) for language in data}
        for asked, written in pairs:
            both = zip(held_out(data[asked]), held_out(data[written]), strict=True)
            questions = [(file, question, answer) for (_, question, _), (file, _, answer) in both]
            index = indexes[written]
            at_1, at_5 = recall_at(questions, index.search)
            no_meaning = 0 * index.embedder.embed(["."])[0]
            _, by_keyword = recall_at(questions, lambda text, s=index.store, v=no_meaning: s.search(text, v, 5, ""))
            print(
                f"| {asked} | {written} | {len(questions)} | {at_1:.1%} | {at_5:.1%} | {by_keyword:.1%} |", flush=True
            )


def manual(paths, embedder):
    with Path(__file__).with_name("retrieval_questions.tsv").open(encoding="utf-8") as file:
        rows = csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        questions = [(f"{row['file'].split('/')[1]}.rst.txt", row["question"], row["evidence"]) for row in rows]
    parts = [paths[0] / part for part in ("tutorial", "faq", "howto", "reference", "using", "extending")]
    with tempfile.TemporaryDirectory() as folder:
        index = DocumentIndex(parts, store=folder, embedder=embedder)
        chunks = index.update().embedded
        at_1, at_5 = recall_at(questions, index.search)
    print(f"{len(questions)} questions, {chunks} chunks: recall@1 {at_1:.1%}, recall@5 {at_5:.1%}")


def pdf(pages):
    """A plain PDF with these lines on each page."""
    objects = ["<</Type/Catalog/Pages 2 0 R>>", "", "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>"]
    for lines in pages:
        shown = " ".join(f"<{line.encode('ascii', 'ignore').hex()}> '" for line in lines)
        stream = f"BT /F 11 Tf 15 TL 60 780 Td {shown} ET"
        objects.append(f"<</Length {len(stream)}>>stream\n{stream}\nendstream")
        objects.append(f"<</Type/Page/Parent 2 0 R/Resources<</Font<</F 3 0 R>>>>/Contents {len(objects)} 0 R>>")
    kids = " ".join(f"{number} 0 R" for number in range(5, len(objects) + 1, 2))
    objects[1] = f"<</Type/Pages/MediaBox[0 0 595 842]/Count {len(pages)}/Kids[{kids}]>>"
    body = "".join(f"{number} 0 obj\n{text}\nendobj\n" for number, text in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer<</Root 1 0 R>>\n%%EOF".encode()


def first_answer(lines, folder, page_count):
    draw = random.Random(0)
    pages = [draw.choices(lines, k=36) for _ in range(page_count)]
    pages[-1][5] = "The key of the Zugspitze observatory is kept by the night porter."
    (folder / "book.pdf").write_bytes(pdf(pages))
    command, began = [sys.executable, "-c", FIRST_SEARCH, folder / "book.pdf", folder / "book"], time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        place, pending = process.stdout.readline().rsplit(maxsplit=1)
        seconds = time.perf_counter() - began
    assert place == f"page {page_count}" and process.returncode == 0
    words = sum(len(line.split()) for page in pages for line in page)
    print(
        f"First search of a {page_count}-page PDF ({words:,} words), from a new process: "
        f"{seconds:.1f} s; {pending} chunks pending"
    )


def indexing(data, folder, embedder):
    began, cpu = time.perf_counter(), time.process_time()
    index = indexed(data, folder / "articles", embedder)
    seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
    chunks = sum(len(index.store.vectors(source)) for source in index.store.stamps())
    began = time.perf_counter()
    index.update()
    unchanged = (time.perf_counter() - began) * 1000
    print(
        f"Indexing {chunks} chunks: {seconds:.1f} s, {cpu / chunks * 1000:.0f} ms of CPU each; "
        f"unchanged: {unchanged:.0f} ms"
    )


def latency(lines, questions, folder, embedder, chunk_count):
    """Random vectors, but real text, so that keywords cost what they do."""
    draw, noise, store = random.Random(0), np.random.default_rng(0), SqliteStore(folder / "large.db")
    width = len(embedder.embed(["."])[0])
    for source in range(chunk_count // 1000):
        chunks = [Chunk("line 1", "\n".join(draw.choices(lines, k=10))) for _ in range(1000)]
        store.replace(str(source), "", chunks, noise.standard_normal((1000, width), np.float32) / width**0.5)
    times = []
    for _, question, _ in questions[:101]:
        began = time.perf_counter()
        assert len(store.search(question, embedder.embed([question])[0], 5)) == 5
        times.append((time.perf_counter() - began) * 1000)
    loading, *times = times
    print(
        f"A query over {chunk_count:,} chunks, with embedding it: median {statistics.median(times):.0f} ms, "
        f"95th percentile {np.percentile(times, 95):.0f} ms; the first, which loads the vectors: {loading:.0f} ms"
    )


def speed(paths, embedder, pages, chunks):
    data = articles(paths[0])
    lines = [line for article in data for paragraph in article for line in textwrap.wrap(paragraph["context"], 90)]
    embedder.embed(["Download and load the model first."])
    with tempfile.TemporaryDirectory() as folder:
        first_answer(lines, Path(folder), pages)
        indexing(data, Path(folder), embedder)
        latency(lines, held_out(data), Path(folder), embedder, chunks)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["recall", "speed", "manual"])
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--embedder", type=Embedder, default=DEFAULT)
    parser.add_argument("--pages", type=int, default=1000)
    parser.add_argument("--chunks", type=int, default=100_000)
    given = parser.parse_args()
    if given.what == "speed":
        speed(given.paths, given.embedder, given.pages, given.chunks)
    else:
        {"recall": recall, "manual": manual}[given.what](given.paths, given.embedder)
