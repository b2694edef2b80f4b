"""Whatever people, agents and crashes do, the target only moves to trees that pass, with one commit for each run."""

import os
import random
from contextlib import suppress

import pytest

from harness_client import HarnessError
from harness_protocol.batches import StartBatch, WaitForAll
from harness_protocol.merging import MergeRuns, UpdateRun, WithdrawRun
from harness_protocol.runs import CancelRun, ListRuns, StartRun
from tests.support import night
from tests.support.crashing import Ordeal
from tests.support.waiting import until

pytestmark = pytest.mark.thorough

SEEDS = [int(seed) for seed in os.environ.get("MERGE_QUEUE_SEEDS", "1 4").split()]
STEPS = 14
PATIENCE_S = 60
# Each commit and git effect that updating and landing have of their own.
WRITES = (
    "queue_merge", "update_at_head", "intend_update", "finish_update", "record_resolution", "begin_merge_checks",
    "record_merge_evidence", "record_merge_failure", "intend_merge", "complete_merge", "resolve_merge",
)  # fmt: skip
POINTS = [
    *(f"commit.{write}.{side}#1" for write in WRITES for side in ("before", "after")),
    *(f"git.merge.{moment}#1" for moment in ("before", "during", "after")),
]
TEN_THAT_CONFLICT = """\
- list one
- list two
  - add base three
    - need base four
- fail now five
  - list six
- add tool seven
- forbid tool eight
- list nine
- list ten
"""


def assert_invariants(world, runs):
    night.assert_target_always_passed(world)
    landed = night.landed(world)
    assert sorted(landed) == sorted(run.id for run in runs if run.merged_commit), (
        "a commit is lost or doubled"
    )
    assert world.git("rev-list", "--merges", "main") == ""
    listed = world.git("show", "main:list.txt").split()
    for run in runs:
        verb, word, *more = run.task.split()
        for line in [word] if verb == "list" else more:
            assert listed.count(line) == (run.id in landed), (run.task, listed)
        if run.id in landed:
            assert world.git("log", "-1", "--format=%s", run.merged_commit) == f"Do {run.task}"
            assert all(
                landed.index(parent) < landed.index(run.id) for parent in run.after if parent in landed
            )
    assert world.git("status", "--porcelain") == ""


@pytest.mark.parametrize("seed", SEEDS)
def test_the_target_only_moves_to_trees_that_pass_whatever_happens(world, seed):
    choose = random.Random(seed)
    night.project(world, settings="max_attempts = 1")
    here = {"cwd": str(world.repo), "env": world.env}
    daemons = [world.start_daemon()]
    run_ids = []

    def call(request):
        """A refusal is a fair answer, and a client that goes away leaves its request to the daemon."""
        try:
            with world.client() as client:
                return client.call(request)
        except HarnessError as error:
            if error.code not in ("CONFLICT", "DEADLINE", "INVALID_PARAMS"):
                raise
            return None

    def start(step):
        word = choose.choice("xy")
        task = choose.choice(
            [
                f"list l{step}",
                f"list l{step}",
                f"add {word}{step}",
                f"add {word} l{step}",
                f"forbid {word} l{step}",
            ]
        )
        after = choose.sample(run_ids, 1) if run_ids and choose.random() < 0.3 else []
        started = call(StartRun(**here, task=task, land=choose.random() < 0.6, after=after, detach=True))
        if started:
            run_ids.append(started.run.id)

    def commit(step):
        # The daemon may be using the index just now.
        with suppress(AssertionError):
            world.git("commit", "--allow-empty", "--only", "--message", f"Mine {step}")

    def crash(_):
        daemons[-1].kill()
        daemons[-1].wait()
        daemons.append(world.start_daemon())

    def wait_for_all(_=None):
        assert call(WaitForAll(cwd=here["cwd"], timeout_s=PATIENCE_S)), world.hctl("ls").stdout

    def on_a_run(request):
        return lambda _: run_ids and call(request(choose.choice(run_ids)))

    actions = [
        *[start] * 5,
        commit,
        crash,
        wait_for_all,
        lambda _: call(MergeRuns(**here, resolve=choose.random() < 0.5, timeout_s=0.3)),
        on_a_run(lambda run: UpdateRun(run=run, env=world.env)),
        on_a_run(lambda run: choose.choice([CancelRun, WithdrawRun])(run=run)),
    ]
    for step in range(STEPS):
        choose.choice(actions)(step)
    wait_for_all()
    call(MergeRuns(**here, resolve=True, timeout_s=PATIENCE_S))
    wait_for_all()

    runs = call(ListRuns(cwd=here["cwd"], limit=100)).runs
    assert_invariants(world, runs)
    left = [(run.task, run.reason) for run in runs if run.state == "READY_FOR_QA"]
    assert night.landed(world) and not left


def test_a_batch_of_ten_that_all_conflict_lands_through_a_kill_at_each_new_point(world):
    night.project(world, settings="max_attempts = 1")
    world.settings("slots = 8")
    ordeal = Ordeal(world, POINTS)
    here = {"cwd": str(world.repo), "env": world.env}

    started = ordeal.call(StartBatch(**here, text=TEN_THAT_CONFLICT, land=True, key="batch"))
    ordeal.call(WaitForAll(cwd=here["cwd"]))

    by_id = {run.id: run for run in ordeal.call(ListRuns(cwd=here["cwd"])).runs}
    runs = [by_id[run.id] for run in started.runs]
    assert len(by_id) == 10
    assert [run.task for run in runs if not run.merged_commit] == ["fail now five", "list six"]
    assert runs[4].state == "FAILED" and runs[4].id in runs[5].reason
    assert_invariants(world, runs)
    assert all(len(run.resolutions) <= 1 for run in runs) and sum(bool(run.resolutions) for run in runs) >= 4
    assert "forbidden/tool.lifted" in world.git("ls-files")
    until(lambda: len(world.git("worktree", "list").splitlines()) == 2, "the landed runs' worktrees to go")

    # A pair that merges cleanly, so that it is the queue's own checks which fail.
    pair = [ordeal.call(StartRun(**here, task=f"{verb} pair", key=verb)).run.id for verb in ("add", "forbid")]
    ordeal.call(WaitForAll(cwd=here["cwd"]))
    ordeal.call(MergeRuns(**here, runs=pair, resolve=True, key="pair"))
    assert night.landed(world)[-2:] == pair and ordeal.waiting == []
    assert_invariants(world, ordeal.call(ListRuns(cwd=here["cwd"])).runs)
