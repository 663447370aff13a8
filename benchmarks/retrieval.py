"""How well and how fast documents are searched.

    apt-get download python3.11-doc && dpkg -x python3.11-doc_*.deb python-doc
    python benchmarks/retrieval.py recall python-doc/usr/share/doc/python3.11/html/_sources
    python benchmarks/retrieval.py indexing python-doc/usr/share/doc/python3.11/html/_sources
    python benchmarks/retrieval.py latency python-doc/usr/share/doc/python3.11/html/_sources

The documents are six parts of the Python 3.11 manual (copyright the Python Software Foundation, PSF License 2).
The questions in retrieval_questions.tsv are model-labelled: paragraphs were drawn at random, and a language model wrote
a question for each that could stand alone, with a phrase from the paragraph as evidence. They were fixed before the
search was written. For every method, a hit is a returned chunk from the right file that holds the phrase.
"""

import csv
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from tertulia.context.tokens import count_token
from tertulia.knowledge import Chunk, DocumentIndex, Embedder
from tertulia.knowledge.sqlite import SqliteStore

PARTS = ["tutorial", "faq", "howto", "reference", "using", "extending"]
CLASSIC_TOKENS = int(0.4 * 8192)  # 40% of the window of gpt-4, the default model

with Path(__file__).with_name("retrieval_questions.tsv").open(encoding="utf-8") as file:
    QUESTIONS = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


def files(root):
    return [path for part in PARTS for path in sorted((root / part).glob("*.txt"))]


def classic_chunks(text):
    """As many whole paragraphs as fit: "multi_lines", breaking only at empty lines."""
    held, used = [], 0
    for paragraph in text.split("\n\n"):
        tokens = count_token(paragraph) + 1
        if held and used + tokens > CLASSIC_TOKENS:
            yield "\n\n".join(held)
            held, used = [], 0
        held.append(paragraph)
        used += tokens
    yield "\n\n".join(held)


def by_vector(chunks, matrix, embedder):
    return lambda question: [chunks[i] for i in np.argsort(-(matrix @ embedder.embed([question])[0]))[:100]]


def score(name, search):
    """Prints recall by rank, and within a budget of tokens, which takes away what big chunks gain by size alone."""
    at_1, at_5, in_budget, sent = [], [], [], []
    for row in QUESTIONS:
        found = search(row["question"])
        hits = [
            source == f"{row['file']}.rst.txt" and row["evidence"] in " ".join(text.split()) for source, text in found
        ]
        totals = np.cumsum([count_token(text) for _, text in found])
        at_1.append(hits[0])
        at_5.append(any(hits[:5]))
        in_budget.append(any(hit for hit, total in zip(hits, totals, strict=True) if total <= 0.8 * 8192))
        sent.append(totals[4])
    shares = [f"{np.mean(column):.1%}" for column in (at_1, at_5, in_budget)]
    print(f"| {name} | {' | '.join(shares)} | {np.mean(sent):,.0f} |", flush=True)
    return np.array(at_5)


def recall(root):
    index = DocumentIndex([root / part for part in PARTS], name="benchmark")  # kept, so that a second run is quick
    index.update()
    embedder, store = index.embedder, index.store
    small = {(source, text): v for source in store.stamps() for text, v in store.vectors(source).items()}
    big = [(f"{p.parent.name}/{p.name}", text) for p in files(root) for text in classic_chunks(p.read_text("utf-8"))]
    print(f"{len(QUESTIONS)} questions, {len(files(root))} files, {len(small)} chunks (classic: {len(big)})")
    print("| Method | Recall@1 | Recall@5 | Recall in 6,553 tokens | Tokens in the top 5 |\n|---|---|---|---|---|")
    ours = score("Fused", lambda question: [(hit.source, hit.text) for hit in index.search(question, 100)])
    score("Embeddings only, same chunks", by_vector([*small], np.array([*small.values()]), embedder))
    # sentence-transformers, which classic uses, reads 256 tokens of a chunk; this build of the model reads 512.
    for name, cut in (("256", lambda text: first(text, 254, embedder)), ("512", str)):
        matrix = embedder.embed([cut(text) for _, text in big])
        theirs = score(f"Embeddings only, classic chunks, first {name} tokens read", by_vector(big, matrix, embedder))
        print(f"  in the top 5, only fused: {sum(ours & ~theirs)}; only this: {sum(theirs & ~ours)}")


def first(text, tokens, embedder):
    words = text.split()
    fitting = np.searchsorted(np.cumsum([embedder.count(word) for word in words[:tokens]]), tokens, side="right")
    return " ".join(words[:fitting])


def indexing(root):
    everything = files(root)
    random.Random(0).shuffle(everything)
    sizes = np.cumsum([path.stat().st_size for path in everything])
    Embedder().embed(["Load the model first."])
    for paths in (everything[: np.abs(sizes - size).argmin() + 1] for size in (1e5, 1e6)):
        with tempfile.TemporaryDirectory() as folder:
            index, times = DocumentIndex(paths, store=folder), [time.perf_counter()]
            cpu = time.process_time()
            chunks = index.update().embedded
            times.append(time.perf_counter())
            index.update()
            times.append(time.perf_counter())
        (first_time, again), cpu = np.diff(times), time.process_time() - cpu
        print(
            f"{len(paths)} files, {sizes[len(paths) - 1] / 1e6:.2f} MB, {chunks} chunks: {first_time:.1f} s "
            f"({chunks / first_time:.0f} chunks/s, {cpu / chunks * 1000:.0f} ms of CPU each); "
            f"unchanged: {again * 1000:.0f} ms"
        )


def latency(root):
    """Random vectors, but real text, each chunk 14 lines drawn from the manual, so that keywords cost what they do."""
    lines = [line for path in files(root) for line in path.read_text("utf-8").splitlines() if len(line) > 40]
    draw, noise, embedder = random.Random(0), np.random.default_rng(0), Embedder()
    with tempfile.TemporaryDirectory() as folder:
        store = SqliteStore(Path(folder, "index.db"))
        for source in range(100):
            chunks = [Chunk("line 1", "\n".join(draw.choices(lines, k=14))) for _ in range(1000)]
            store.replace(str(source), "", chunks, noise.standard_normal((1000, 384), np.float32) / 384**0.5)
        embedder.embed(["Load the model first."])
        times = []
        for row in [QUESTIONS[0], *QUESTIONS]:
            began = time.perf_counter()
            assert len(store.search(row["question"], embedder.embed([row["question"]])[0], 5)) == 5
            times.append((time.perf_counter() - began) * 1000)
    loading, *times = times
    print(
        f"100,000 chunks, with embedding the question: median {statistics.median(times):.0f} ms, "
        f"95th percentile {np.percentile(times, 95):.0f} ms; the first query, which loads the vectors: {loading:.0f} ms"
    )


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] not in ("recall", "indexing", "latency"):
        sys.exit(__doc__)
    {"recall": recall, "indexing": indexing, "latency": latency}[sys.argv[1]](Path(sys.argv[2]))
