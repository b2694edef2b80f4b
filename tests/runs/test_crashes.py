"""SIGKILL at every named point: around each commit, spawn and git effect of a run and of its merge.

A first run, with no crash, lists the points. Each is then tried in a world of its own.
"""

import json
import os
import re
import signal
from contextlib import suppress

import pytest

from harness_client import HarnessError
from harness_protocol.decisions import ApproveRun
from harness_protocol.events import SubscribeEvents, first_broken_link
from harness_protocol.runs import (
    CancelRun,
    MergeRun,
    ResumeRun,
    ReviseRun,
    ShowRun,
    StartRun,
    TakeOverRun,
    WaitForRun,
)
from harness_protocol.upkeep import CollectGarbage, ListJobs
from tests.support.waiting import is_alive, until
from tests.support.world import CHECK, FIX, World

# The points are shared out, so that several workers can try them.
SHARDS = 8
# Each turn leaves a line of work and a child, which would sleep on if nothing ended it.
AGENT = f"""
sleep 600 & echo $! >> "$SCRATCH/family"
echo "$HARNESS_ATTEMPT $$" | tee -a work.txt >> "$SCRATCH/work"
if [ "$HARNESS_ATTEMPT" = 1 ]; then echo wrong > value.txt; else {FIX}; fi
"""


class Trial:
    """A client that sends each request again, under its key, to a new daemon if the old one dies."""

    def __init__(self, folder, **crash):
        self.world = World(folder.resolve())
        self.world.settings("")
        self.daemon = self.world.start_daemon(**crash)
        self.crashes = 0

    def call(self, call):
        with suppress(HarnessError), self.world.client() as client:
            return client.call(call)
        assert self.daemon.wait(10) == -signal.SIGKILL
        self.crashes += 1
        self.daemon = self.world.start_daemon()
        with self.world.client() as client:
            return client.call(call)

    def start(self, **options):
        return self.call(
            StartRun(cwd=str(self.world.repo), env=self.world.env, task="Fix it", key="start", **options)
        ).run

    def finish(self, run):
        """What must hold at the end of any story. Returns the run's events."""
        world = self.world
        until(lambda: all("index" in job.kind for job in self.call(ListJobs()).jobs), "the outbox to drain")
        with world.client() as client:
            events = list(client.stream(SubscribeEvents(follow=False)))
        assert {event.run for event in events} == {run.id} and first_broken_link(events) is None
        assert [event.type for event in events].count("worktree.removed") == 1
        assert not any(map(is_alive, world.recorded("family")))
        for folder in ("children", "callers", "checkouts", "worktrees", "tenancies", "partial"):
            assert (folder, list((world.home / folder).iterdir())) == (folder, [])
        assert (
            len(world.git("worktree", "list").splitlines()) == 1 and world.git("status", "--porcelain") == ""
        )
        world.git("fsck", "--no-dangling")
        world.close()
        assert (
            world.sql("PRAGMA integrity_check") == [("ok",)] and world.sql("PRAGMA foreign_key_check") == []
        )
        return events


def repair_and_merge(trial):
    world = trial.world.project(AGENT, CHECK, 'max_attempts = 2\nsetup = "touch made"')
    run = trial.call(WaitForRun(run=trial.start().id))
    assert (run.state, run.attempt, run.evidence[0].status) == ("READY_FOR_QA", 2, "passed"), run.reason
    assert world.git("rev-parse", f"{run.branch}^{{tree}}") == run.evidence[0].tree
    moved = world.commit({"other.txt": "the target moves"})
    merged = trial.call(MergeRun(run=run.id, env=world.env, key="merge"))
    events = trial.finish(run)

    assert (
        world.git("log", "-1", "--format=%H %P %T")
        == f"{merged.merged_commit} {moved} {merged.evidence[0].tree}"
    )
    assert world.git("ls-files").split() == ["harness.toml", "other.txt", "value.txt", "work.txt"]
    assert set((world.scratch / "work").read_text().splitlines()) <= set(
        world.git("show", "main:work.txt").splitlines()
    )
    states = [event.payload["state"] for event in events if event.type == "run.state_changed"]
    assert world.sql("SELECT count(*) FROM messages") == [(2,)], "one record when ready, and one when merged"
    assert states == ["PLANNED", *["IMPLEMENTING", "VERIFYING"] * 2, "READY_FOR_QA", "COMPLETE"]
    finished = [
        (event.payload["phase"], event.payload["attempt"])
        for event in events
        if event.type == "phase.finished"
    ]
    assert finished == [("implement", 1), ("verify", 1), ("repair", 2), ("verify", 2)]


def cancel_and_collect(trial):
    world = trial.world.project(f"{AGENT}\n{World.gate('turn')}")
    run = trial.start()
    world.reached("turn")
    # The base is checked beside the turn, and its points must not mingle with those of the cancel.
    until(lambda: trial.call(ShowRun(run=run.id)).base_evidence, "the base")
    assert trial.call(CancelRun(run=run.id, key="cancel")).state == "CANCELLED"
    trial.call(CollectGarbage(key="gc"))
    trial.finish(run)
    assert set((world.scratch / "work").read_text().splitlines()) <= set(
        world.git("show", f"{run.branch}:work.txt").splitlines()
    )


def steer_and_merge(trial):
    world = trial.world.project(f"{AGENT}\n{FIX}; touch pytest.ini; echo agent > shared.txt")
    world.write({"shared.txt": "mine\n"})
    run = trial.call(WaitForRun(run=trial.start(include_dirty=True).id))
    here = {"run": run.id, "env": world.env}
    trial.call(ApproveRun(run=run.id, id=run.approvals[0].id, key="approve"))
    trial.call(ReviseRun(**here, text="Again", key="revise"))
    assert trial.call(WaitForRun(run=run.id)).state == "READY_FOR_QA"
    (world.repo / "shared.txt").rename(world.scratch / "aside")
    trial.call(TakeOverRun(**here, cwd=str(world.repo), here=True, key="takeover"))
    world.write({"by-hand.txt": "mine too\n"})
    trial.call(ResumeRun(**here, key="resume"))
    run = trial.call(WaitForRun(run=run.id))
    assert (run.revision, [approval.status for approval in run.approvals]) == (2, ["approved"])
    (world.scratch / "aside").rename(world.repo / "shared.txt")
    trial.call(MergeRun(**here, key="merge"))
    trial.finish(run)
    assert world.git("branch", "--show-current") == "main"
    assert [world.git("show", f"main:{name}") for name in ("shared.txt", "by-hand.txt")] == [
        "agent",
        "mine too",
    ]


def points_of(story, folder):
    trace = folder / "trace"
    story(Trial(folder / "traced", HARNESSD_CRASH_TRACE=str(trace)))
    # The orderly stop comes after the story. Indexing goes on beside it, and has tests of its own.
    return [
        point
        for point in trace.read_text().split()
        if not re.search("interrupt_running_phases|release_jobs|index", point)
    ]


def chosen(points):
    """With EVERY_CRASH=1, all. Otherwise the last time that each is passed, less the points before commits.

    What a kill leaves there is what it leaves after the effect before, which has a point of its own.
    """
    last = {point.partition("#")[0]: point for point in points if not re.match(r"commit\..*\.before", point)}
    return points if os.environ.get("EVERY_CRASH") else list(last.values())


def crash_at(point, story, folder):
    trial = Trial(folder / point.replace("#", "-"), HARNESSD_CRASH_AT=point)
    try:
        story(trial)
    except BaseException as error:
        error.add_note(f"with a crash at {point}")
        raise
    finally:
        trial.world.close()
    # How often the dispatcher wakes varies, so its later commits may not come. Every other point must.
    assert trial.crashes == 1 or "exchange_jobs" in point, point


@pytest.mark.thorough
@pytest.mark.parametrize("shard", range(SHARDS))
def test_a_run_finishes_and_merges_after_a_kill_at_any_point(tmp_path, shard):
    points = points_of(repair_and_merge, tmp_path)
    assert {"commit.create_run.after#1", "spawn.after#8", "git.worktree.during#1", "git.merge.after#1"} < set(
        points
    )
    for point in sorted(chosen(points))[shard::SHARDS]:
        crash_at(point, repair_and_merge, tmp_path)


@pytest.mark.thorough
def test_cancelled_work_reaches_the_branch_after_a_kill_at_any_point(tmp_path):
    points = points_of(cancel_and_collect, tmp_path)
    for point in chosen(points[points.index("commit.cancel_run.before#1") :]):
        crash_at(point, cancel_and_collect, tmp_path)


@pytest.mark.thorough
@pytest.mark.parametrize("shard", range(2))
def test_commands_on_a_run_lose_nothing_after_a_kill_at_any_of_their_own_points(tmp_path, shard):
    own = re.compile(r"approve|revise|takeover|resume|git\.(switch|restore|merge)")
    points = list(filter(own.search, points_of(steer_and_merge, tmp_path)))
    assert {"git.switch.during#4", "git.restore.after#1", "commit.approve_run.after#1"} < set(points)
    for point in chosen(points)[shard::2]:
        crash_at(point, steer_and_merge, tmp_path)


@pytest.mark.thorough
def test_a_checkout_that_release_0_1_0_left_is_torn_down_and_removed(world):
    world.project(agent=FIX)
    checkout = world.scratch / "left-0"
    world.git("worktree", "add", "--detach", str(checkout))
    record = {
        "checkout": str(checkout),
        "git_dir": str(world.repo / ".git"),
        "home": str(world.scratch / "left-0-home"),
        "run": None,
        "logs": str(world.scratch / "verify" / "logs"),
        "pass_env": [],
        "is_temporary": True,
        "variables": {"HARNESS_SLOT": "7"},
        "teardown": f"echo $HARNESS_SLOT > {world.scratch / 'torn-down'}",
        "timeout": "1m",
    }
    world.home.mkdir(mode=0o700, exist_ok=True)
    (world.home / "tenancies").mkdir(mode=0o700)
    record_file = world.home / "tenancies" / "left-0.json"
    record_file.write_text(json.dumps(record))

    world.hctl("ls")

    until(lambda: not record_file.exists(), "the leftover to be settled")
    assert (world.scratch / "torn-down").read_text() == "7\n"
    assert not checkout.exists()


def test_a_kill_during_recovery_is_recovered_from(world):
    world.project(agent=f"{world.gate('turn')}; {FIX}").run("--detach")
    world.reached("turn")
    world.kill_daemon()
    for name in ("begin_epoch", "record_crashed_phases"):
        for side in ("before", "after"):
            assert world.start_daemon(HARNESSD_CRASH_AT=f"commit.{name}.{side}#1").wait() == -signal.SIGKILL
    world.open("turn")
    assert world.json("wait")["attempt"] == 1


def test_hctl_run_follows_its_run_through_a_crash(world):
    follower = world.project(agent=f"{world.gate('turn')}; {FIX}").spawn("run", "Fix it")
    world.reached("turn")
    world.kill_daemon()
    world.reached("turn", count=2)
    world.open("turn")
    output = follower.communicate()[0]
    assert follower.returncode == 0 and "The daemon died during implement" in output
    assert output.count("Attempt 1 of 3") == 2 and "READY_FOR_QA" in output
