"""Search at 100k and 1M chunks, beside its peers. The indexes take about an hour to build, and are kept."""

import re
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil

from benchmarks import corpus
from benchmarks.daemon import scratch_daemon
from benchmarks.figures import Figure, p95
from harness_client import Client
from harness_protocol.recall import AddSource, Search, WaitForIndex
from harnessd.adapters.models.local import LocalEmbedder
from harnessd.config.settings import DEFAULT_EMBEDDER, Embedding
from harnessd.memory import terms
from harnessd.memory.index import layout
from harnessd.memory.index.shard import Edition, Generation
from harnessd.memory.index.vectors import Vectors, quantized

SMALL = 100_000
WARM_UP, QUERIES, RECALL_QUERIES = 20, 500, 200
# Each synthetic vector is a real one, with this much noise: about as far from it as its nearest real neighbours.
NOISE = 0.6


@contextmanager
def serving(folder: Path, level: str) -> Iterator[tuple[Client, psutil.Process]]:
    """Start a daemon on the folder's project, and wait until its index has reached `level`."""
    with scratch_daemon(folder) as (env, daemon), Client(home=env["HARNESSD_HOME"]) as client:
        client.call(AddSource(cwd=str(folder / "project"), path=str(folder / "project")))
        client.call(WaitForIndex(cwd=str(folder / "project"), level=level))
        yield client, daemon


def edition_in(folder: Path) -> Edition:
    [shard] = (folder / "state/index").glob("chunk-*")
    return Edition(Generation(layout.published(shard)))


def real_vectors(edition: Edition, embedder: LocalEmbedder) -> np.ndarray:
    rows = edition.generation.vectors(embedder)._read(0, edition.marker.count)
    return rows["codes"] * rows["scale"][:, None]


def build_small(small: Path) -> None:
    """Build the project of 100k real chunks and its index, unless they exist."""
    if not (small / "project").exists() and corpus.write(small / "project", SMALL) < SMALL:
        raise SystemExit(
            "This Python has too little text. Install the `bench` extra, and use a new --corpus."
        )
    with serving(small, "embedded"):
        pass


def build_large(small: Path, large: Path) -> None:
    """Build the project of 1M chunks, from copies of the real text. Each lacks other lines, so that none is a
    duplicate.
    """
    if (large / "indexed").exists():
        return
    for copy in range(11):
        for path in (small / "project").rglob("*.py"):
            lines = path.read_text().splitlines(keepends=True)
            target = large / "project" / str(copy) / path.relative_to(small / "project")
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_text("".join(line for number, line in enumerate(lines) if (number + copy) % 17))
    (large / "state").mkdir(exist_ok=True)
    (large / "state/config.toml").write_text('embedder = "none"')
    with serving(large, "indexed"):
        (large / "state/config.toml").unlink()
    (large / "indexed").touch()


def invent_vectors(small: Path, large: Path, embedder: LocalEmbedder) -> None:
    """Give the large index synthetic vectors, since embedding 1M chunks would take hours."""
    if (large / "embedded").exists():
        return
    real = real_vectors(edition_in(small), embedder)
    edition = edition_in(large)
    random = np.random.default_rng(1)
    vectors = edition.generation.vectors(embedder)
    for start in range(0, edition.marker.count, 10_000):
        numbers = np.arange(start, min(start + 10_000, edition.marker.count))
        noise = (
            random.standard_normal((len(numbers), real.shape[1]), np.float32) * NOISE / real.shape[1] ** 0.5
        )
        vectors.put(numbers.tolist(), list(map(quantized, real[numbers % len(real)] + noise)))
    (large / "embedded").touch()


def latencies_ms(queries: Sequence[str], *rivals: Callable[[str], object]) -> list[list[float]]:
    """Time each rival on each query. They take turns, in rounds long enough for each to warm the processor's
    caches.
    """
    samples: list[list[float]] = [[] for _ in rivals]
    for start in range(0, len(queries), WARM_UP):
        for rival, own in zip(rivals, samples, strict=True):
            for query in queries[start : start + WARM_UP]:
                began = time.perf_counter()
                rival(query)
                own.append((time.perf_counter() - began) * 1000)
    return [own[WARM_UP:] for own in samples]


def fts5_and_scan(
    folder: Path, edition: Edition, real: np.ndarray, vectors: dict[str, np.ndarray]
) -> Callable[[str], object]:
    """Return a rival search: SQLite's FTS5 for words, and a scan of f32 vectors for meaning."""
    is_new = not (folder / "fts5.db").exists()
    db = sqlite3.connect(folder / "fts5.db")
    if is_new:
        db.execute("CREATE VIRTUAL TABLE texts USING fts5(text, tokenize = 'porter unicode61')")
        texts = edition.catalog.texts(list(range(edition.marker.count))).values()
        db.executemany("INSERT INTO texts VALUES (?)", ((each.text,) for each in texts))
        db.execute("INSERT INTO texts (texts) VALUES ('optimize')")
        db.commit()

    def search(query: str) -> object:
        words = [word for word in re.findall(r"\w+", query) if not terms.is_stop_word(word)]
        match = " OR ".join(f'"{word}"' for word in words)
        rows = db.execute(
            "SELECT rowid FROM texts WHERE texts MATCH ? ORDER BY rank LIMIT 10", (match,)
        ).fetchall()
        return rows, np.argpartition(-(real @ vectors[query]), 10)[:10]

    return search


def chroma(folder: Path, real: np.ndarray, vectors: dict[str, np.ndarray]) -> Callable[[str], object]:
    """Return a rival search: chromadb, with a filter that keeps a tenth of the chunks."""
    import chromadb

    client = chromadb.PersistentClient(str(folder / "chroma"), chromadb.Settings(anonymized_telemetry=False))
    collection = client.get_or_create_collection("chunks", embedding_function=None)
    for start in range(collection.count(), len(real), 5000):
        numbers = range(start, min(start + 5000, len(real)))
        tenths = [{"tenth": number % 10} for number in numbers]
        collection.add(list(map(str, numbers)), real[start : start + 5000], tenths)
    return lambda query: collection.query(
        [vectors[query]], n_results=10, where={"tenth": 3}, include=["distances"]
    )


def recall(vectors: Vectors, edition: Edition, queries: Sequence[np.ndarray]) -> float:
    """Return the share of the exact ten nearest vectors that the approximate search finds."""
    shares = []
    for query in queries:
        tenth = min(vectors.nearest(query, edition.live, 10, exact=True).values())
        # By score, since equal texts have equal vectors.
        shares.append(sum(score >= tenth for score in vectors.nearest(query, edition.live, 10).values()) / 10)
    return float(np.mean(shares))


def resident_mb(daemon: psutil.Process) -> float:
    return sum(process.memory_info().rss for process in (daemon, *daemon.children(recursive=True))) / 1e6


def measure(folder: Path) -> Iterator[Figure]:
    """Measure the latency, vector recall and memory of search at both sizes."""
    small, large = folder / "100k", folder / "1m"
    build_small(small)
    embedder = LocalEmbedder(DEFAULT_EMBEDDER, Embedding(), lambda: None)
    build_large(small, large)
    invent_vectors(small, large, embedder)
    queries = corpus.queries(small / "project", WARM_UP + QUERIES)
    vectors = dict(zip(queries, embedder.embed(queries, is_query=True), strict=True))
    edition, large_edition = edition_in(small), edition_in(large)
    real = real_vectors(edition, embedder)
    peers = fts5_and_scan(folder, edition, real, vectors), chroma(folder, real, vectors)
    with (
        serving(small, "embedded") as (client, daemon),
        serving(large, "embedded") as (large_client, large_daemon),
    ):
        ours, ours_large, fts5, filtered = map(
            p95,
            latencies_ms(
                queries,
                lambda query: client.call(Search(cwd=str(small / "project"), query=query)),
                lambda query: large_client.call(Search(cwd=str(large / "project"), query=query)),
                *peers,
            ),
        )
        memory, large_memory = resident_mb(daemon), resident_mb(large_daemon)
    size, large_size = (f"{each.marker.count:,} chunks" for each in (edition, large_edition))
    for name, theirs in (("FTS5 and an f32 scan", fts5), ("chromadb with a 10% filter", filtered)):
        yield Figure(
            f"Query at 100k, p95: {name}, to ours",
            theirs / ours,
            "x",
            f"{theirs:.1f} ms to {ours:.1f} ms",
            at_least=3,
        )
    yield Figure(
        "Query at 1M, p95, to that at 100k", ours_large / ours, "x", f"{ours_large:.1f} ms", at_most=4
    )
    sample = list(vectors.values())[:RECALL_QUERIES]
    yield Figure(
        "Vector recall@10 at 100k",
        recall(edition.generation.vectors(embedder), edition, sample),
        "",
        size,
        at_least=0.98,
    )
    large_recall = recall(large_edition.generation.vectors(embedder), large_edition, sample[:40])
    yield Figure("Vector recall@10 at 1M, synthetic", large_recall, "", large_size, at_least=0.98)
    yield Figure("Resident memory at 100k", memory, " MB", at_most=200)
    yield Figure("Resident memory at 1M", large_memory, " MB", at_most=320)
