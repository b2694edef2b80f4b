"""Gathers the facts by which a group's candidates are ranked. The proved ones are tried on each other's new tests."""

from collections.abc import Sequence
from dataclasses import dataclass

from anyio import to_thread

from harness_protocol.candidates import Candidate, Proof
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.runs import Run, RunState
from harnessd.candidates import ranking
from harnessd.candidates.ranking import TriedTest
from harnessd.config.patterns import matcher
from harnessd.execution import schedule
from harnessd.git.repository import Saved
from harnessd.proof import cross_testing
from harnessd.proof.baseline import Baseline
from harnessd.proof.cross_testing import TestedChange
from harnessd.proof.tampering.protection import TEST_FILES
from harnessd.proof.tampering.reported_tests import Fate
from harnessd.runs.phases.run_workspaces import spec_for_run, tell
from harnessd.runs.state import approvals, records
from harnessd.runs.state.base_outcomes import StoredOutcomes
from harnessd.runs.state.snapshot import RunSnapshot
from harnessd.runs.views.run_views import RunViews
from harnessd.store.database import Store
from harnessd.workspace.workspaces import Workspaces


@dataclass(frozen=True)
class _Member:
    """A candidate that has stopped."""

    snapshot: RunSnapshot
    receipt: Run
    facts: Candidate


@dataclass(frozen=True)
class CandidateComparer:
    """Ranks the candidates of a group. It writes nothing but events and logs, so it can be repeated."""

    store: Store
    workspaces: Workspaces
    views: RunViews

    async def compare(self, run_ids: Sequence[str], *, runs_tests: bool) -> list[Candidate]:
        """Return these runs' facts, best first."""
        members = [await self._read(run_id) for run_id in run_ids]
        proved = [member for member in members if ranking.is_proved(member.facts)]
        tests = await self._try_on_each_other(proved) if runs_tests and len(proved) > 1 else []
        for member in proved:
            member.facts.others_tests = ranking.tally(member.facts.id, tests)
        return ranking.rank([member.facts for member in members])

    async def _read(self, run_id: str) -> _Member:
        snapshot = await self.store.read(lambda db: records.load(db, run_id))
        receipt = await self.views.show(run_id)
        facts = Candidate(
            id=run_id,
            agent=receipt.agent,
            state=receipt.state,
            proof=_proof_of(receipt),
            shown=receipt.shown,
            concerns=len(receipt.concerns),
            judged=receipt.judged,
            lines=await self._count_lines(snapshot),
            cost_usd=receipt.usage.cost_usd,
        )
        return _Member(snapshot, receipt, facts)

    async def _count_lines(self, snapshot: RunSnapshot) -> int | None:
        """The size of a change. Tests are left out, so that writing more of them is no loss."""
        try:
            diff = await self.views.diff(snapshot.run.id, snapshot.run.tree)
        except HarnessError:
            return None
        is_test = matcher([*TEST_FILES, *snapshot.contract.config.test_files])
        return sum((file.added or 0) + (file.removed or 0) for file in diff.files if not is_test(file.path))

    async def _try_on_each_other(self, proved: Sequence[_Member]) -> list[TriedTest]:
        changes = {}
        for member in proved:
            try:
                changes[member.facts.id] = await to_thread.run_sync(self._read_change, member)
            except HarnessError as error:
                await tell(
                    self.store, member.facts.id, "tests.crossed", f"Its tests cannot be read. {error.message}"
                )
        tried = []
        for author_id, author in changes.items():
            fates = {
                host.facts.id: await self._try(author_id, author, host.snapshot, changes[host.facts.id])
                for host in proved
                if author.new_tests and host.facts.id != author_id and host.facts.id in changes
            }
            for place, test in enumerate(author.new_tests):
                name = test.id or f"the check `{test.check}` with the tests of {author_id}"
                on_hosts = {host_id: on_host[place] for host_id, on_host in fates.items()}
                tried.append(TriedTest(author_id, name, test.on_base, on_hosts))
        return tried

    def _read_change(self, member: _Member) -> TestedChange:
        run = member.snapshot.run
        contract = member.snapshot.contract
        counted = {
            result.check for result in member.receipt.evidence if result.tests or result.status != "passed"
        }
        naming_no_tests = [
            name
            for name, check in contract.config.checks.items()
            if name not in counted and not check.hidden and not schedule.is_static(name, check)
        ]
        project_git = self.workspaces.git_runner.at(run.git_dir)
        return cross_testing.read_change(
            project_git,
            contract.config,
            run.base,
            run.head,
            contract.task,
            member.receipt.new_tests,
            naming_no_tests,
        )

    async def _try(
        self, author_id: str, author: TestedChange, snapshot: RunSnapshot, host: TestedChange
    ) -> list[Fate]:
        """Run an author's new tests on the run of `snapshot`. If that cannot be done, they say nothing of it."""
        run = snapshot.run
        workspaces = self.workspaces
        await tell(self.store, run.id, "tests.crossed", f"Running the new tests of {author_id} on its code")
        try:
            client_env = await to_thread.run_sync(workspaces.env_store.load, run.id)
            if client_env is None:
                raise HarnessError(ErrorCode.BLOCKED, "The environment that it ran in is gone.", "")
            runtime = await workspaces.open_runtime("checks", client_env.env)
            baseline = Baseline(
                StoredOutcomes(self.store, workspaces.clock), workspaces, Saved(run.base, run.base_tree)
            )
            async with workspaces.slots.worker(admitted=True) as slot:
                await workspaces.teardowns.leftovers_settled.wait()
                attempt = snapshot.history[-1].attempt
                spec = spec_for_run(
                    self.store,
                    workspaces,
                    snapshot,
                    client_env,
                    runtime,
                    slot=slot,
                    purpose="compare",
                    attempt=attempt,
                )
                return await cross_testing.try_tests(
                    workspaces, spec, baseline, author, host, f"tests-of-{author_id}-"
                )
        except (HarnessError, OSError) as error:
            await tell(
                self.store, run.id, "tests.crossed", f"The tests of {author_id} could not be run. {error}"
            )
            return ["not_loaded"] * len(author.new_tests)


def _proof_of(receipt: Run) -> Proof:
    """How far a run that has stopped has come."""
    if receipt.state == RunState.CANCELLED:
        return "cancelled"
    if receipt.state == RunState.FAILED:
        return "failed"
    # It is null unless the work, as it is now, has passed.
    if receipt.shown is None:
        return "unfinished"
    pending = {approval.kind for approval in receipt.approvals if approval.status == "pending"}
    awaits_publication = receipt.state == RunState.AWAITING_AUTHORIZATION and approvals.PUBLICATION in pending
    is_ready = receipt.state == RunState.READY_FOR_QA and receipt.outcome != "unproved"
    if is_ready or awaits_publication:
        return "faulted" if receipt.judged == "failed" else "proved"
    return "held" if receipt.state == RunState.AWAITING_HUMAN_APPROVAL else "unfinished"
