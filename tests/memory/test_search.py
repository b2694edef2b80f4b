"""Finding things. Each lexical promise is tried in the overlay, and again in the index."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from harness_client import HarnessError
from harness_protocol.recall import Search
from tests.support.recall import Recall
from tests.support.tiers import thorough_except
from tests.support.waiting import is_alive, until

FOUND = {
    "doesn't": "it doesn't build",
    "src/app.py": "look at src/app.py first",
    "a AND": "a AND b are gates",
    "C++": "rewrite the parser in C++",
    'text:"(zebra* OR': "a zebra crossing",
    "why did the nightly invoice export fail": "invoice export fails on empty rows",
    "缓存": "我们决定把缓存放在本地",
    "データ": "このデータベースは遅い",
    "캐시": "우리는 캐시를 지웠다",
    "retry budget": "see computeRetryBudget",
    "MAX_POOL_SIZE": "the max pool size is nine",
    "CAFE zurich": "the Café in Zürich",
    "strasse": "die Straße",
}


def test_words_are_found_however_they_are_written(recall):
    recall.say(*FOUND.values(), "plain C is enough", "存款")
    for _ in range(2):
        assert {query: recall.texts(query)[0] for query in FOUND} == FOUND
        assert [recall.texts(query) for query in ('"', "*", "", "\0", "unheard")] == [[]] * 5
        assert recall.texts("缓存") == [FOUND["缓存"]]
        recall.wait()
    found = recall.call(Search, query="zebra")
    assert (found.mode, found.degraded, found.pending) == ("lexical", None, [])


def test_a_write_is_found_by_the_next_search(recall):
    assert recall.texts("note") == []
    for number in range(60):
        recall.say(f"note w{number}q", thread=f"t{number % 3}")
        assert (
            recall.texts(f"w{number}q")[0] == f"note w{number}q"
            and len(recall.hits("note", limit=99)) == number + 1
        )


@pytest.mark.thorough
def test_a_huge_message_gives_its_matching_part_and_hides_nothing_else(recall):
    lines = [f"{number} INFO worker finished a batch of rows\n" for number in range(210_000)]
    lines[123_456] = "ERROR quota exceeded for tenant\n"
    recall.say("the worker is slow, and also very long " + "and so on " * 40)
    recall.say("".join(lines), role="tool")
    until(lambda: recall.hits("quota exceeded"))
    [hit] = recall.hits("quota exceeded")
    assert (hit.seq, hit.is_part) == (2, True) and lines[123_456] in hit.text and len(hit.text) <= 1500
    assert [hit.seq for hit in recall.hits("worker")] == [2, 1]
    built = recall.context("quota exceeded", budget=200)
    assert lines[123_456] in built.text and len(built.truncated) == 1


def test_copies_are_collapsed_and_crowd_nothing_out(recall):
    recall.say("the build passed after a long and weary wait", *["build passed"] * 260)
    recall.wait()
    hits = recall.hits("build passed")
    assert [hit.seq == 1 for hit in hits] == [False, True] and hits[0].duplicates >= 100


def test_a_named_speaker_or_date_comes_first(recall):
    for speaker, day in [("Ada", 1), ("Bob", 9), ("Cy", 25)]:
        recall.say(
            f"the cache plan number {day}", thread=speaker, speaker=speaker, at=f"2026-03-{day:02}T12:00:00Z"
        )
    for _ in range(2):
        queries = [
            "what is Bob's cache plan",
            "cache plan of 1 March 2026",
            "cache plan 2026-03-09",
            "cache plan",
        ]
        assert [recall.hits(query)[0].speaker for query in queries] == ["Bob", "Ada", "Bob", "Cy"]
        recall.wait()


def test_meaning_is_found_and_items_without_a_vector_lose_nothing(hybrid, endpoint):
    hybrid.say("car needs oil", thread="a")
    hybrid.say("oil lamp history", thread="b")
    marks = hybrid.wait("embedded")
    assert (marks.recorded, marks.indexed, marks.embedded) == (2, 2, 2)
    assert hybrid.texts("automobile") == ["car needs oil"] and hybrid.context("weather tomorrow").text == ""
    endpoint.hold = "fresh"
    hybrid.say("fresh oil lamp wick", thread="c")
    marks = hybrid.wait(thread="c")
    found = hybrid.call(Search, query="oil lamp wick")
    assert (marks.indexed, marks.embedded, found.mode, found.pending[0].count) == (1, 0, "hybrid", 1)
    assert (found.hits[0].thread, found.hits[0].similarity) == ("c", None)
    hybrid.world.hctl("memory", "add", "fresh paint")
    assert "still being built" in hybrid.world.hctl("search", "zebra", "--kind", "memory").stdout
    with pytest.raises(HarnessError, match="did not finish"):
        hybrid.wait("embedded", thread="c", timeout_s=0.2)
    assert endpoint.holding.wait(60)
    daemon = hybrid.world.daemon()
    hybrid.world.hctl("daemon", "stop")
    assert not is_alive(daemon), "an embedder that hangs does not keep the daemon from stopping"


@pytest.mark.thorough
def test_a_thread_is_waited_for_ahead_of_any_backlog(hybrid, endpoint):
    hybrid.say("mine", thread="own")
    hybrid.wait("embedded")
    hybrid.say(
        *("".join(f"backlog {copy} line {number}\n" for number in range(150_000)) for copy in range(6))
    )
    hybrid.say("mine too", thread="own")
    assert hybrid.wait("embedded", thread="own").embedded == 2
    assert hybrid.wait("recorded", thread="t").embedded < 6


def test_an_embedder_outage_leaves_search_lexical_and_says_so(hybrid, endpoint):
    hybrid.remember("car needs oil")
    hybrid.wait("embedded")
    endpoint.status = 503
    hybrid.say("written during the outage")
    built = hybrid.context("oil")
    assert "car needs oil" in built.text and built.mode == "lexical" and "503" in built.degraded
    assert (
        "by words alone" in hybrid.world.hctl("search", "oil").stderr
        and "503" in hybrid.world.hctl("status").stdout
    )
    endpoint.status = 200
    assert hybrid.wait("embedded").embedded == 2 and hybrid.texts("vehicle") == ["car needs oil"]


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("settings", "words"), [("", "cannot be downloaded"), ('embedder = "/no/model"', "no file")]
)
def test_without_its_model_search_is_lexical_and_says_so(world, settings, words):
    world.write({"config.toml": settings}, world.home)
    world.commit({"a": ""})
    assert world.json("status")["embedder"]["state"] == "unused"
    world.hctl("memory", "add", "car needs oil")
    until(lambda: world.json("status")["embedder"]["state"] == "unavailable")
    found = world.json("search", "oil")
    assert (len(found["hits"]), found["mode"]) == (1, "lexical") and words in found["degraded"]


def test_an_endpoint_gets_its_key_and_prefixes(world, endpoint):
    world.write({"key": "\ufeffopen-sesame\r\n"}, world.scratch)
    world.settings(
        f'{endpoint.settings}key_file = "{world.scratch}/key"\nquery_prefix = "q: "\ntext_prefix = "t: "'
    )
    world.commit({"a": ""})
    world.hctl("memory", "add", "car")
    Recall(world).wait("embedded")
    world.hctl("search", "vehicle")
    assert endpoint.keys == {"Bearer open-sesame"} and {"t: car", "q: vehicle"} < set(endpoint.texts)


def fill(recall):
    recall.world.write({"code.py": "def invoice_total():\n    return 1\n"})
    recall.add_source()
    recall.say(*(f"invoice number {number}" for number in range(30)))
    recall.remember("invoice rules")
    recall.wait("embedded")
    return recall.hits("invoice", limit=50)


def spoil(index, pattern, how):
    files = [path for path in index.rglob(pattern) if path.is_file() and path.stat().st_size]
    assert files
    for path in files:
        path.write_bytes(how(path.read_bytes()))


DAMAGES = {
    "lost": shutil.rmtree,
    "garbage": lambda index: spoil(index, "*", lambda data: b"\x07" * len(data)),
    "emptied": lambda index: spoil(index, "*", lambda data: b""),
    "one bad byte": lambda index: spoil(
        index, "*.idx", lambda data: data[:9] + bytes([data[9] ^ 255]) + data[10:]
    ),
    "no catalog": lambda index: [path.unlink() for path in index.rglob("catalog.db*")],
    "bad vectors": lambda index: spoil(index, "vectors-*", lambda data: data[:8] + b"\1" + data[8:]),
}


@pytest.mark.parametrize("damage", thorough_except("lost", DAMAGES))
def test_a_damaged_index_rebuilds_itself(hybrid, damage):
    before = fill(hybrid)
    hybrid.world.hctl("daemon", "stop")
    DAMAGES[damage](hybrid.world.home / "index")
    hybrid.world.hctl("status")
    assert {hit.id for hit in hybrid.hits("invoice", limit=50)} == {hit.id for hit in before}
    assert hybrid.wait("embedded").embedded == 33 and [h.id for h in hybrid.hits("invoice", limit=50)] == [
        h.id for h in before
    ]


def test_an_index_is_rebuilt_while_the_daemon_serves(hybrid, endpoint):
    before = {hit.id for hit in fill(hybrid)}
    embedded = len(endpoint.texts)
    with ThreadPoolExecutor() as pool:
        rebuilt = pool.submit(hybrid.world.json, "reindex")
        while not rebuilt.done():
            assert {hit.id for hit in hybrid.hits("invoice", limit=50)} == before
    assert rebuilt.result() == {"items": 33} and hybrid.wait("embedded").embedded == 33
    assert len(endpoint.texts) == embedded, "vectors come from the cache"
    shutil.rmtree(hybrid.world.home / "index")
    assert {hit.id for hit in hybrid.hits("invoice", limit=50)} == before


def test_answers_are_identical_with_the_caches_off(hybrid, endpoint):
    world, queries = hybrid.world, ["invoice", "bill number 7", "total", "invoice"]
    fill(hybrid)

    def answers():
        return [
            (hybrid.hits(query), hybrid.hits(query, kinds=["chunk"], limit=3), hybrid.context(query))
            for query in queries
        ]

    def restart(sizes):
        world.hctl("daemon", "stop")
        world.settings(f"{endpoint.settings}[caches]\n{sizes}")
        world.hctl("status")
        hybrid.wait("embedded")

    cached = answers()
    assert world.json("status")["caches"]["results"]["hits"] >= 3
    restart("results_mb = 0\nembeddings_mb = 0")
    assert answers() == cached and {
        cache["hits"] + cache["bytes"] for cache in world.json("status")["caches"].values()
    } == {0}
    restart("results_mb = 0.01\nembeddings_mb = 0.03")
    assert answers() == cached
    hybrid.say(*(f"more {number}" for number in range(300)))
    hybrid.wait("embedded")
    assert all(
        0 < cache["bytes"] <= cache["limit_bytes"] for cache in world.json("status")["caches"].values()
    )


def test_searches_and_writes_do_not_wait_for_each_other(hybrid, endpoint):
    hybrid.say("car")
    hybrid.wait("embedded")
    endpoint.hold = "stuck"
    with ThreadPoolExecutor() as pool:
        searches = [pool.submit(hybrid.hits, f"stuck {number}") for number in range(4)]
        until(lambda: endpoint.holding.is_set())
        assert hybrid.say("written meanwhile") == 2 and not all(search.done() for search in searches)
        endpoint.released.set()


@pytest.fixture
def lexical(world):
    world.settings("")
    world.commit({"a": ""})


def test_a_search_does_not_wait_for_the_writer(world, lexical, embedded):
    recall, release = Recall(world), threading.Event()
    recall.say("car")
    recall.wait()
    embedded.start(embedded.daemon.store.write, lambda db: release.wait(60))
    try:
        assert recall.texts("car", timeout_s=20) == ["car"]
    finally:
        release.set()


def test_a_time_or_a_speaker_in_the_query_favours_their_messages(recall):
    now = datetime.now(UTC)
    said = {
        "Ada": now - timedelta(days=60),
        "Grace": now - timedelta(days=1),
        "Alan": now - timedelta(days=30),
    }
    for speaker, at in said.items():
        recall.say(
            f"we deployed the invoice job from desk {len(speaker)}",
            thread=f"t{len(speaker)}",
            speaker=speaker,
            at=at.isoformat(),
        )
    recall.wait()
    assert recall.hits("what was deployed yesterday")[0].thread == "t5"
    assert recall.hits(f"what was deployed on {said['Ada']:%Y-%m-%d}")[0].thread == "t3"
    assert recall.hits("what did Alan say was deployed")[0].thread == "t4"
