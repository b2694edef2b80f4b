"""The queue's invariants under seeded sequences of events, on its real tables, with no daemon and no git."""

import random
from contextlib import closing
from pathlib import Path

import pytest

from harness_protocol.errors import HarnessError
from harness_protocol.runs import RunState
from harnessd.config.project import AgentDefinition, Check, ProjectConfig
from harnessd.git.repository import Checkout, Saved
from harnessd.runs.commands import creation
from harnessd.runs.engine import following
from harnessd.runs.state import dependencies, parent_work, records, run_queue, transitions
from harnessd.store import schema
from harnessd.store.transaction import Origin, Subscription, Transaction
from harnessd.workflow import loader, states
from harnessd.workflow.contract import Choices, Contract
from harnessd.workflow.states import Trigger

BASE = Saved("base", "tree")
CONTRACT = Contract(
    task="Task",
    config=ProjectConfig(
        agent="a", agents={"a": AgentDefinition(command=["a"])}, checks={"c": Check(run="c")}
    ),
    checks_from="test",
    workflow=loader.load(loader.shipped("quick")),
    choices=Choices(),
)


class Model:
    """Plays the engine and the user. It knows of the queue only what is announced, as the engine does."""

    def __init__(self, db, seed):
        self.db = db
        self.random = random.Random(seed)
        self.ids = []
        self.places = {}

    def runs(self, condition=lambda run: True):
        return [run for run in (records.get(self.db, run_id) for run_id in self.ids) if condition(run)]

    def pick(self, condition):
        found = self.runs(condition)
        return self.random.choice(found).id if found else None

    def move(self, run_id, *triggers):
        for trigger in triggers if run_id else ():
            transitions.move(self.db, run_id, trigger)

    def create(self, retry_of=None):
        after = (
            [] if retry_of else self.random.sample(self.ids, min(len(self.ids), self.random.randint(0, 2)))
        )
        start = creation.StartPoint(
            Checkout(Path("/r"), Path("/r/.git")), "main", BASE, BASE, retry_of=retry_of
        )
        request = creation.RunRequest(
            "", Choices(), {}, True, after=after, goes_first=self.random.random() < 0.2
        )
        self.ids.append(f"{len(self.ids):08}")
        creation.record_run(self.db, self.ids[-1], None, start, CONTRACT, None, request)

    def retry(self):
        ended = self.pick(lambda run: run.state in (RunState.FAILED, RunState.CANCELLED))
        if ended and dependencies.standing_for(self.db, ended) == ended:
            self.create(ended)

    def begin(self):
        startable = sorted((place.rank, run_id) for run_id, place in self.places.items() if place.may_start)
        for run_id in [run_id for rank, run_id in startable if rank != run_queue.BEGUN][:1]:
            family = following.read_family(self.db, run_id)
            assert all(map(parent_work.is_proved, family.parents))
            following.record_intake(self.db, family, following.Intake())
            run_queue.mark_begun(self.db, run_id)
            self.move(run_id, Trigger.IMPLEMENT)

    def prove(self):
        run_id = self.pick(lambda run: run.state == RunState.IMPLEMENTING)
        if run_id:
            records.update(self.db, run_id, tree=f"tree {self.random.random()}")
            self.move(run_id, Trigger.VERIFY, Trigger.PROVE)

    def follow(self):
        run_id = self.pick(lambda run: run.has_follow_job)
        if run_id:
            family = following.read_family(self.db, run_id)
            if parent_work.must_follow(self.db, family.run, family.parents):
                following.record_intake(self.db, family, following.Intake())
            run_queue.finish_following(self.db, run_id)

    def land(self):
        run_id = self.pick(lambda run: run.state == RunState.READY_FOR_QA)
        if run_id:
            records.update(self.db, run_id, merged_commit=f"landed {run_id}")
            self.move(run_id, Trigger.COMPLETE)

    def need_no_change(self):
        run_id = self.pick(lambda run: run.state == RunState.IMPLEMENTING)
        self.move(run_id, Trigger.ASK_APPROVAL, Trigger.ACCEPT_NO_CHANGE)

    def step_in(self):
        trigger = self.random.choice(
            [Trigger.FAIL, Trigger.CANCEL, Trigger.PAUSE, Trigger.RESUME, Trigger.REVISE]
        )
        self.move(self.pick(lambda run: trigger in states.TABLE[run.state]), trigger)

    def link(self):
        run_id = self.pick(lambda run: not run.has_begun and run.state in states.LIVE)
        if run_id:
            parent = self.random.choice(self.ids)
            is_a_cycle = run_id in (parent, *dependencies.ancestors(self.db, parent))
            try:
                run_queue.come_after(self.db, run_id, parent)
            except HarnessError:
                assert is_a_cycle
            run_queue.review(self.db, [run_id])

    def hear(self):
        for notice in self.db.notices:
            if isinstance(notice, run_queue.PlaceChanged):
                self.places[notice.run_id] = notice.place
        self.db.notices.clear()

    def check(self):
        runs = {run.id: run for run in self.runs()}

        def is_stopped(run):
            if parent_work.is_proved(run):
                return False
            if run.has_begun or not run.is_driven:
                return not run.is_working
            return any(is_stopped(runs[parent]) for parent in dependencies.parents(self.db, run.id))

        waiting = [run for run in runs.values() if not run.has_begun and run.state in states.LIVE]
        # A restart would find the same queue.
        assert run_queue.places(self.db) == {run.id: self.places[run.id] for run in waiting}
        for run in runs.values():
            ancestors = dependencies.ancestors(self.db, run.id)
            assert run.id not in ancestors
            parents = [runs[parent] for parent in dependencies.parents(self.db, run.id)]
            if run.state in states.FINAL:
                assert run.has_begun or not self.places[run.id].may_start
            elif run.has_begun:
                assert run.awaits_parents == any(
                    p.is_working and not parent_work.is_proved(p) for p in parents
                )
                assert run.has_follow_job or not parent_work.must_follow(self.db, run, parents)
                assert transitions.needs_client_env(self.db, run.id) or all(
                    map(parent_work.has_landed, parents)
                )
            elif run.is_driven:
                assert self.places[run.id].may_start == all(map(parent_work.is_proved, parents))
                assert run.is_held == is_stopped(run) != run.is_working
                if run.is_held:
                    assert run.held_by in ancestors and not runs[run.held_by].is_working
                    assert run.held_by in run.hold_reason and runs[run.held_by].state in run.hold_reason
        assert records.ids_held(self.db) == {run.id for run in waiting if run.is_held}


@pytest.mark.parametrize("seed", range(6))
def test_the_queue_keeps_its_invariants(tmp_path, seed):
    with closing(schema.open_for_writing(tmp_path / "db", schema.shipped_migrations())) as connection:
        connection.execute("BEGIN")
        subscription = Subscription(transitions.Transition, run_queue.review_after_transition)
        model = Model(Transaction(connection, Origin(), 0.0, [subscription]), seed)
        work = [model.begin, model.prove, model.follow]
        others = [model.retry, model.land, model.need_no_change, model.step_in, model.step_in, model.link]
        for _ in range(70):
            model.random.choice([*work, *work, *others, model.create, model.create, model.create])()
            model.hear()
            model.check()

        # Once a person has dealt with all that stopped, nothing is left waiting.
        for _ in range(10 * len(model.ids)):
            model.move(model.pick(lambda run: run.state == RunState.PAUSED), Trigger.RESUME)
            for action in (model.retry, *work):
                action()
                model.hear()
            if not model.runs(lambda run: run.state in states.LIVE and not parent_work.is_proved(run)):
                break
        else:
            pytest.fail(f"still waiting: {model.runs(lambda run: run.is_driven)}")
        model.check()
