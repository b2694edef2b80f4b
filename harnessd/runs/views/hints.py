"""The next step and the warnings on a run's receipt, where they depend on more than its state."""

from harness_protocol.runs import RunState
from harnessd.runs.state import artifacts, dependencies, past_events, records
from harnessd.runs.state.snapshot import RunRecord, RunSnapshot
from harnessd.store.transaction import Reader
from harnessd.workflow import states
from harnessd.workflow.artifact_kinds import TASKS

_MAX_WARNINGS = 3


def hint_when_ready(snapshot: RunSnapshot, qa_approval: str | None) -> str | None:
    """The next step of a ready run that has a pull request or needs QA. `qa_approval` is the pending one."""
    run = snapshot.run
    if run.state != RunState.READY_FOR_QA or run.is_publishing:
        return None
    on_the_remote = _step_for_open_pull_request(run)
    if not snapshot.workflow.qa_phases:
        return on_the_remote and f'{on_the_remote} For changes: `hctl revise {run.id} "WHAT"`.'
    verdict = "QA has passed."
    if qa_approval:
        verdict = (
            f'After QA: `hctl approve {run.id} --id {qa_approval}`, or `hctl reject {run.id} --reason "WHY"`.'
        )
    if run.merged_commit or (run.pull_request and run.pull_request.status == "merged"):
        return verdict
    landing = on_the_remote or f"Land it with `hctl pr {run.id}` or `hctl merge {run.id}`."
    return f"{verdict} {landing}"


def _step_for_open_pull_request(run: RunRecord) -> str | None:
    pull = run.pull_request
    if pull is None or pull.status != "open":
        return None
    if pull.checks == "failed":
        return f"See the failed checks of {pull.url}."
    if pull.below:
        return f"Merge {pull.below} first, and then {pull.url}."
    return f"Merge {pull.url}."


def warnings(db: Reader, snapshot: RunSnapshot) -> list[str]:
    """What a person should know about a run, though it does not stop it."""
    warned = past_events.payloads(db, snapshot.run.id, "delivery.warning")
    found = [event["summary"] for event in warned[-_MAX_WARNINGS:]]
    lines = sum(task.changed_lines for task in artifacts.load_value(db, snapshot, TASKS) or [])
    limit = snapshot.contract.config.review.max_lines
    if lines > limit:
        found.append(
            f"The tasks come to about {lines:,} changed lines, too many to review well "
            f"(review.max_lines = {limit}). Consider splitting the change."
        )
    found += _warnings_about_parents(db, snapshot.run)
    about_pull_request = _warning_about_pull_request(snapshot.run)
    if about_pull_request:
        found.append(about_pull_request)
    return found


def _warnings_about_parents(db: Reader, run: RunRecord) -> list[str]:
    if not run.has_begun or run.state in states.FINAL or run.merged_commit:
        return []
    parents = [records.get(db, parent) for parent in dependencies.parents(db, run.id)]
    return [
        f"It is built on run {parent.id}, which is {parent.state}. It follows a retry: `hctl retry {parent.id}`."
        for parent in parents
        if parent.state in (RunState.FAILED, RunState.CANCELLED) and not parent.merged_commit
    ]


def _warning_about_pull_request(run: RunRecord) -> str | None:
    pull = run.pull_request
    if pull is None:
        return None
    if pull.status in ("open", "publishing") and (run.state in states.FINAL or run.merged_commit):
        what = f"{pull.url} was still open" if pull.url else f"The branch {pull.branch} was being published"
        ending = "was merged here" if run.merged_commit else "ended"
        return f"{what} when the run {ending}, and is no longer followed."
    if run.state != RunState.READY_FOR_QA:
        return None
    if pull.status == "closed":
        return f"Its pull request is closed. Reopen it and run `hctl pr {run.id}`, or give that another --branch."
    if pull.status == "open" and pull.checks == "failed":
        return "A check of its pull request still fails, and the repair found nothing to change."
    return None
