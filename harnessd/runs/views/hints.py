"""What a ready run waits for, where that is more than `hctl merge`. Pure."""

from harness_protocol.runs import RunState
from harnessd.runs.state.records import RunRecord, RunSnapshot


def hint_when_ready(snapshot: RunSnapshot, qa_approval: str | None) -> str | None:
    """The next step of a ready run that has a pull request or needs QA. `qa_approval` is the pending one."""
    run = snapshot.run
    if run.state != RunState.READY_FOR_QA or run.is_publishing:
        return None
    on_the_remote = _step_for_open_pull_request(run)
    if not snapshot.workflow.of_kind("qa"):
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
    return f"Merge {pull.url}."
