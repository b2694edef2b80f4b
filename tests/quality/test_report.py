from datetime import UTC, datetime
from html.parser import HTMLParser

from harnessd.quality import report_figures
from harnessd.quality.facts import RunFacts
from harnessd.workflow.progress import PhaseRecord
from tests.support.world import FIX


class Tags(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.names, self.attributes = set(), set()
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.names.add(tag)
        self.attributes.update(name for name, _ in attrs)


def test_a_report_counts_what_happened_and_leaves_unknown_what_was_not_measured(world):
    agent = f'case "$(grep -A2 "^# Task" $SCRATCH/prompt-1) $HARNESS_ATTEMPT" in *Easy*|*Hard*" 2") {FIX};; *Lost*) exit 9;; esac'
    other = f'[agents.other]\ncommand = ["{world.scratch / "agent"}"]\nmodel = "<script>m</script>"'
    world.project(agent, settings=f"max_attempts = 2\n{other}", files={"notes.txt": "one\n"})
    world.settings("")
    useful = world.json("memory", "add", "The value file is what the tests check")["id"]
    stale = world.json("memory", "add", "Notes count from one", "--about", "notes.txt", "--protect")["id"]
    world.hctl("memory", "add", "Deploys go out on Tuesdays")
    world.run(task="Easy: the value file that the tests check")
    world.run(task="Hard: the value file that the tests check")
    world.run("--agent", "other", task="Lost: the value file that the tests check", status=1)

    found = world.json("report")
    lost, usual = found["groups"]
    assert usual["key"] == {"agent": "script", "model": None, "workflow": "quick"}
    assert (usual["outcomes"], usual["first_attempt_passes"], usual["judged"]) == ({"ready": 2}, 1, 2)
    assert usual["failures"] == {"checks": 1} and lost["failures"].keys() == {
        "agent crash",
        "checks",
        "no progress",
    }
    phases = {each["phase"]: each for each in usual["phases"]}
    assert {name: each["attempts"] for name, each in phases.items()} == {
        "implement": 2,
        "verify": 3,
        "repair": 1,
        "base": 0,
    }
    spent = phases["implement"]["spending"]
    assert spent["cost_usd"] == {"total": None, "at_least": None, "measured": 0, "unknown": 2}
    assert spent["cpu_s"]["measured"] == 2 and spent["peak_memory_bytes"] > 0 and spent["time_s"]["total"] > 0
    caches = found["total"]["caches"]
    assert caches["result"]["hits"] + caches["result"]["misses"] == 3 and caches["result"]["saved_s"] > 0
    assert (
        caches["context"]["hits"] + caches["context"]["misses"] == 5 and caches["context"]["saved_s"] is None
    )
    assert (
        caches["provider_prefix_tokens"]["total"] is None and found["total"]["parallelism"]["peak_runs"] == 1
    )

    [week] = world.json("report", "--by", "Week", "--agent", "OTHER", "--since", "1h")["groups"]
    assert (week["key"], week["runs"]) == ({"week": f"{datetime.now():%G-W%V}"}, 1)
    assert "No run matches" in world.hctl("report", "--until", "2020-01-01").stdout
    assert (
        "1/2 (50%)" in (text := world.hctl("report").stdout) and "unknown model" in text and "$0" not in text
    )
    world.hctl("report", "--html", str(world.scratch / "report.html"))
    tags = Tags(page := (world.scratch / "report.html").read_text())
    assert (
        {"svg", "table"} <= tags.names
        and "script" not in tags.names
        and not {"src", "href"} & tags.attributes
    )
    assert "&lt;script&gt;m" in page and world.error("report", "--html", "notes.txt")["code"] == "CONFLICT"

    world.write({"notes.txt": "zero\n"})
    suggested = world.json("memory", "suggest")["suggestions"]
    assert [(each["action"], each["id"]) for each in suggested] == [("release", stale), ("protect", useful)]
    assert "3 of the last 3 runs" in suggested[1]["reason"]
    assert [each["id"] for each in world.json("memory", "ls")["memories"] if each["protected"]] == [stale]


def run_of(*phases):
    history = [
        PhaseRecord(
            id=1,
            name="work",
            kind="agent",
            attempt=1,
            contract_hash="",
            started_at=f"2026-01-01T00:00:{start:02}Z",
            **{"status": "passed"} | facts,
        )
        for start, facts in phases
    ]
    return RunFacts("a", None, "quick", datetime.now(UTC), "ready", None, set(), history, [], [], 0, [])


def test_a_sum_with_an_unknown_part_is_only_a_lower_bound():
    known = run_of((0, {"duration_s": 4, "cost_usd": 0.25, "input_tokens": 10, "cached_tokens": 6}))
    crashed = run_of((10, {"status": "crashed"}), (20, {"duration_s": 8, "input_tokens": 5}))
    found = report_figures.figures([known, crashed], {})
    spent = found.spending
    assert [(each.total, each.at_least) for each in (spent.input_tokens, spent.cost_usd, spent.time_s)] == [
        (15, 15),
        (None, 0.25),
        (None, 12),
    ]
    assert (found.median_time_s, found.caches.provider_prefix_tokens.at_least) == (4, 6)


def test_parallelism_counts_only_the_time_in_which_something_was_at_work():
    ten = {"duration_s": 10}
    found = report_figures.figures(
        [run_of((0, ten), (0, ten), (10, ten)), run_of((5, ten)), run_of((50, ten))], {}
    ).parallelism
    assert (found.mean, found.peak_phases, found.peak_runs) == (1.67, 3, 2)
