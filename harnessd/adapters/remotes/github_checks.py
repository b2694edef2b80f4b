"""Reads the checks of a commit from GitHub, as far as the token may."""

import re
from contextlib import suppress

from msgspec import Struct, field

from harness_protocol import user_text
from harness_protocol.errors import HarnessError
from harnessd.adapters.remotes.github_rest import Rest
from harnessd.delivery.remotes import CheckStatus, RemoteCheck, RemoteChecks, RemoteUnavailable

_LOG_BYTES = 256 * 1024
_MAX_WORKFLOW_RUNS = 30
# Any other conclusion, such as cancelled, stale or action_required, ends a check without a verdict.
_CONCLUSIONS: dict[str | None, CheckStatus] = {
    None: "pending",
    "success": "passed",
    "neutral": "passed",
    "skipped": "passed",
    "failure": "failed",
    "timed_out": "failed",
    "startup_failure": "failed",
}
_STATES: dict[str, CheckStatus] = {"success": "passed", "pending": "pending"}


class _Output(Struct):
    title: str | None = None
    summary: str | None = None
    text: str | None = None


class _App(Struct):
    slug: str = ""


class _CheckRun(Struct):
    """A check run. A job of Actions is one too, and has the same id."""

    id: int
    name: str
    conclusion: str | None = None
    output: _Output = field(default_factory=_Output)
    app: _App | None = None

    def described(self, has_log: bool) -> RemoteCheck:
        """Convert it to the form that `delivery/` uses."""
        status = _CONCLUSIONS.get(self.conclusion, "stopped")
        details = "\n".join(filter(None, [self.output.title, self.output.summary, self.output.text]))
        if status == "stopped":
            details = str(self.conclusion).replace("_", " ")
        return RemoteCheck(f"check:{self.id}", self.name, status, details, self.id if has_log else None)


class _CheckRuns(Struct):
    check_runs: list[_CheckRun]


class _WorkflowRun(Struct):
    id: int
    name: str | None = None
    conclusion: str | None = None


class _WorkflowRuns(Struct):
    workflow_runs: list[_WorkflowRun]


class _Jobs(Struct):
    jobs: list[_CheckRun]


class _Status(Struct):
    id: int
    context: str
    state: str
    description: str | None = None


class _Statuses(Struct):
    statuses: list[_Status]


async def checks_of(rest: Rest, repository: str, commit: str) -> RemoteChecks:
    """Read a commit's check runs and statuses. A kind that the token may not read becomes a notice."""
    found = RemoteChecks([], [])
    try:
        found.checks.extend(_without_superseded(await _check_runs(rest, repository, commit)))
    except HarnessError as refusal:
        # A fine-grained token cannot be given access to check runs, but it can to Actions.
        unread = "check runs"
        with suppress(HarnessError):
            found.checks.extend(_without_superseded(await _actions_jobs(rest, repository, commit)))
            unread = "check runs, other than those of Actions,"
        found.notices.append(f"The pull request's {unread} cannot be read with this token. {refusal.message}")
    try:
        found.checks.extend(await _statuses(rest, repository, commit))
    except HarnessError as refusal:
        found.notices.append(f"The pull request's statuses cannot be read with this token. {refusal.message}")
    return found


async def log_of(rest: Rest, repository: str, job: int) -> str:
    """Download the end of a job's log, less its timestamps. Empty if it cannot be had."""
    with suppress(HarnessError, RemoteUnavailable):
        body = await rest.download(f"/repos/{repository}/actions/jobs/{job}/logs")
        return re.sub(
            r"(?m)^\d{4}-\S+Z ", "", body[-_LOG_BYTES:].decode(user_text.ENCODING, errors="replace")
        )
    return ""


async def _check_runs(rest: Rest, repository: str, commit: str) -> list[RemoteCheck]:
    pages = await rest.pages(f"/repos/{repository}/commits/{commit}/check-runs", _CheckRuns)
    return [
        run.described(has_log=run.app == _App("github-actions")) for page in pages for run in page.check_runs
    ]


async def _actions_jobs(rest: Rest, repository: str, commit: str) -> list[RemoteCheck]:
    """Read the jobs of a commit's workflow runs, for a token that may not read check runs."""
    path = f"/repos/{repository}/actions/runs"
    runs = [
        run for page in await rest.pages(path, _WorkflowRuns, head_sha=commit) for run in page.workflow_runs
    ]
    checks = []
    for run in runs[:_MAX_WORKFLOW_RUNS]:
        jobs = [job for page in await rest.pages(f"{path}/{run.id}/jobs", _Jobs) for job in page.jobs]
        checks += [job.described(has_log=True) for job in jobs]
        if not jobs:
            # It waits for a runner or an approval, or its file is invalid.
            checks.append(_CheckRun(run.id, run.name or "workflow", run.conclusion).described(has_log=False))
    return checks


async def _statuses(rest: Rest, repository: str, commit: str) -> list[RemoteCheck]:
    pages = await rest.pages(f"/repos/{repository}/commits/{commit}/status", _Statuses)
    return [
        RemoteCheck(
            f"status:{status.id}",
            status.context,
            _STATES.get(status.state, "failed"),
            status.description or "",
        )
        for page in pages
        for status in page.statuses
    ]


def _without_superseded(checks: list[RemoteCheck]) -> list[RemoteCheck]:
    """Drop stopped checks that have a namesake which did not stop. A workflow often cancels its earlier run."""
    not_stopped = {check.name for check in checks if check.status != "stopped"}
    return [check for check in checks if check.status != "stopped" or check.name not in not_stopped]
