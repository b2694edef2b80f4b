"""Runs, plans and evidence, for people."""

import json
import textwrap
from contextlib import suppress

import click
from click.shell_completion import CompletionItem

from harness_client.cli import workflow_text
from harness_client.cli.invocation import F, Invocation
from harness_client.cli.output import (
    coloured_diff,
    counted,
    duration,
    fields,
    first_line,
    safe,
    some,
    styled,
    visible,
)
from harness_protocol.errors import HarnessError
from harness_protocol.policy import Ruling
from harness_protocol.projects import CheckSummary, Evidence
from harness_protocol.runs import Approval, ListRuns, Plan, Run, Usage

EXIT_STATUSES = {"proved": 0, "unproved": 1, "waiting": 3}
_COLOURS = {
    "proved": "green",
    "unproved": "red",
    "waiting": "yellow",
    "working": "cyan",
    "passed": "green",
    "failed": "red",
    "stale": "yellow",
}
_SOURCES = {"detected": "detected; `hctl init` writes them to harness.toml", "--check": "from --check"}
_ON_BASE = {
    "failed": "failed on the base, which shows the change",
    "not_loaded": "could not load on the base, which proves nothing",
    "passed": "passed on the base too",
}
_MAX_EXCERPT_LINES = 25


def complete_run(ctx: click.Context, _: click.Parameter, start: str) -> list[CompletionItem]:
    invocation = Invocation(".", as_json=False)
    with suppress(HarnessError), invocation.connect(autostart=False) as client:
        runs = client.call(ListRuns(cwd=invocation.cwd, timeout_s=2)).runs
        return [
            CompletionItem(run.id, help=first_line(run.task, 60)) for run in runs if run.id.startswith(start)
        ]
    return []


def run_argument(function: F) -> F:
    def refuse_empty(_: click.Context, __: click.Parameter, run: str | None) -> str | None:
        # As from an unset shell variable, which must not come to mean the latest run.
        if run == "":
            raise click.BadParameter("it is empty. Give a run's id, or leave it out.")
        return run

    return click.argument("run", required=False, callback=refuse_empty, shell_complete=complete_run)(function)


def print_run(invocation: Invocation, run: Run) -> None:
    invocation.print(run, lambda: describe_run(run))


def state_of(run: Run) -> str:
    is_stale = run.state == "READY_FOR_QA" and run.outcome == "unproved"
    if run.is_imported:
        return styled(f"{safe(run.state)} (imported)", bold=True)
    return styled(run.state + (" (stale)" if is_stale else ""), _COLOURS.get(run.outcome), bold=True)


def describe_run(run: Run, *, with_next_step: bool = True) -> str:
    """The receipt."""
    facts = [
        ("Task", first_line(run.task, 100)),
        ("Issue", safe(run.issue.url) if run.issue else None),
        *(
            ("Rejected" if given.kind == "rejection" else "Revised", first_line(given.text, 100))
            for given in run.instructions
        ),
        (
            "Agent",
            safe(run.agent) + (f", attempt {run.attempt} of {run.max_attempts}" if run.attempt else ""),
        ),
        ("Branch", f"{run.branch}, from {_base(run.base, run.target, run.includes_dirty)}"),
        (
            "Defined by",
            ", ".join(safe(f"{used.name} {used.version or used.digest[:8]}") for used in run.definitions),
        ),
        ("Retry of", run.retry_of),
        ("Worktree", run.worktree and safe(run.worktree)),
        ("Tree", run.tree and run.tree[:12]),
        ("Phases", workflow_text.describe_route(run.phases)),
        ("Checks", "\n".join(map(describe_evidence, run.evidence))),
        ("Criteria", workflow_text.describe_criteria(run.criteria)),
        ("Findings", workflow_text.describe_findings(run.findings)),
        ("Pull request", workflow_text.describe_pull(run.pull_request) if run.pull_request else None),
        ("Production", "\n".join(map(describe_evidence, run.production))),
        ("Warning", "\n".join(some(run.warnings))),
        ("Must pass", "\n".join(some(run.must_pass))),
        ("On the base", "\n".join(_base_failures(run.base_evidence))),
        ("New tests", "\n".join(_new_tests(run))),
        ("Note", "\n".join(some(run.caveats))),
        ("Approval", "\n".join(filter(None, map(_decision, run.approvals)))),
        ("Denied", "\n".join(_denied(run.denied))),
        ("Usage", describe_usage(run.usage)),
    ]
    sections = [f"Run {run.id} is {state_of(run)}\n{fields(facts, '  ')}"]
    if run.outcome != "working":
        sections += excerpts(run.evidence + run.production)
    sections += map(workflow_text.describe_question, run.questions)
    sections += [describe_pending(approval) for approval in run.approvals if approval.status == "pending"]
    closing = [safe(run.reason or ""), next_step(run.hint) if with_next_step and run.hint else None]
    return "\n\n".join(filter(None, [*sections, "\n".join(filter(None, closing))]))


def next_step(hint: str) -> str:
    return f"{styled('Next:', 'cyan')} {safe(hint)}"


def describe_pending(approval: Approval) -> str:
    parts = [styled(f"Approval {approval.id} is needed:", "yellow", bold=True)]
    if approval.subject:
        return f"{parts[0]} {visible(approval.subject)}"
    if request := approval.request:
        facts = [
            (request.action.capitalize(), visible(request.subject) or "(it does not say what)"),
            ("In", visible(request.folder) if request.folder != "." else None),
            ("Asked because", visible(request.rule)),
            ("Rule to allow it", "\n".join(some(request.allowed_by, len(request.allowed_by)))),
        ]
        return f"{parts[0]}\n{fields(facts, '  ')}"
    for finding in approval.findings:
        details = [
            *some(finding.tests, len(finding.tests)),
            *([coloured_diff(finding.diff)] if finding.diff else []),
        ]
        parts.append(
            "\n".join([f"  {visible(finding.summary)}", *(textwrap.indent(text, "    ") for text in details)])
        )
    return "\n\n".join(parts)


def _decision(approval: Approval) -> str | None:
    if approval.decided_by is None or approval.status == "rejected":
        return None
    if approval.request:
        scope = {"run": "for this run"}.get(approval.scope or "", approval.scope)
        return some([f"given by {approval.decided_by}, {scope}: {operation_of(approval.request)}"])[0]
    heading = f"given by {safe(approval.decided_by)}" + (", but stale" if approval.status == "stale" else "")
    if approval.subject:
        return f"{heading}: {safe(approval.subject)}" if approval.status == "approved" else None
    return "\n  ".join([f"{heading}, for:", *some([finding.summary for finding in approval.findings])])


def operation_of(ruling: Ruling) -> str:
    subject = ruling.subject if len(ruling.subject) <= 100 else f"{ruling.subject[:100]}..."
    return subject if ruling.action == "shell" else f"{ruling.action} {subject}"


def _denied(rulings: list[Ruling]) -> list[str]:
    lines = some([f"{operation_of(ruling)} ({ruling.rule})" for ruling in rulings])
    if remedies := list(dict.fromkeys(rule for ruling in rulings for rule in ruling.allowed_by)):
        allow = visible(json.dumps(remedies[:10], ensure_ascii=False))
        lines.append(
            styled(f"To let later runs do so, under [policy] in your config.toml: allow = {allow}", dim=True)
        )
    return lines


def _base_failures(results: list[Evidence]) -> list[str]:
    failed = [result for result in results if result.status == "failed"]
    return some(
        [f"{what} fails" for result in failed for what in result.failures or [f"the check {result.check}"]], 5
    )


def _new_tests(run: Run) -> list[str]:
    lines = []
    for fate, meaning in _ON_BASE.items():
        if tests := [test.id for test in run.new_tests if test.on_base == fate]:
            lines += [f"{len(tests)} {meaning}", *(f"  {test}" for test in some(tests, 5))]
    return lines


def describe_evidence(evidence: Evidence) -> str:
    facts = [evidence.reason]
    if (tests := evidence.tests) and not evidence.reason:
        facts += [f"{tests.passed} passed", f"{tests.skipped} skipped" if tests.skipped else None]
    if evidence.duration_s is not None and evidence.status != "stale":
        facts.append(f"{evidence.duration_s:.1f} s")
    if (runtime := evidence.runtime) and runtime.name != "process":
        facts.append(f"in a {runtime.name}" + (f" of {runtime.digest[:19]}" if runtime.digest else ""))
    details = ", ".join(filter(None, facts))
    status = styled(evidence.status.replace("_", " "), _COLOURS.get(evidence.status))
    status += styled(" on a retry: flaky", "yellow") if evidence.flaky else ""
    lines = [f"{safe(evidence.check)}: {status}" + (f" ({safe(details)})" if details else "")]
    lines += [f"  flaky: {test}" for test in some(evidence.flaky_tests)]
    return "\n".join(lines + [f"  known failure: {test}" for test in some(evidence.known_failures)])


def excerpts(results: list[Evidence]) -> list[str]:
    shown = []
    for result in results:
        if result.excerpt:
            lines = safe(result.excerpt).splitlines()
            more = [f"[the rest is in {safe(result.log or '')}]"] if len(lines) > _MAX_EXCERPT_LINES else []
            shown.append(
                textwrap.indent("\n".join(lines[:_MAX_EXCERPT_LINES] + more), "  | ", lambda _: True)
            )
    return shown


def describe_checks(checks: list[CheckSummary]) -> str:
    return "\n".join(safe(f"{check.name}: {check.command}") for check in checks)


def source_of_checks(checks_from: str) -> str:
    return _SOURCES.get(checks_from, f"from {checks_from}")


def describe_plan(plan: Plan, *, with_route: bool) -> str:
    limits = [counted(plan.max_attempts, "attempt"), duration(plan.max_time_s)]
    limits += [f"${plan.max_cost_usd:g}"] if plan.max_cost_usd else []
    limits += [f"{plan.max_tokens:,} tokens"] if plan.max_tokens else []
    route = [
        step.phase + (f" (on failure: {step.repair}, then {step.phase} again)" if step.repair else "")
        for step in plan.route
    ]
    facts = [
        ("Issue", safe(f"{plan.issue.key}: {plan.issue.title}") if plan.issue else None),
        ("Base", _base(plan.base, plan.target, plan.includes_dirty)),
        ("Included" if plan.includes_dirty else "Left out", _uncommitted(plan)),
        ("Agent", safe(plan.agent + (f" (at a limit: {', '.join(plan.fallback)})" if plan.fallback else ""))),
        ("Route", safe((" -> " if len(route) < 4 else "\n").join(route)) if with_route else None),
        ("Copy", safe(", ".join(plan.copy))),
        ("Setup", safe(plan.setup or "")),
        ("Checks", f"{describe_checks(plan.checks)}\n({source_of_checks(plan.checks_from)})"),
        ("Must pass", "\n".join(some(plan.must_pass))),
        ("Limits", ", ".join(limits)),
        ("Warning", "\n".join(some(plan.warnings))),
    ]
    return fields(facts, "  ")


def _uncommitted(plan: Plan) -> str:
    names = ", ".join(some(plan.uncommitted))
    return (
        f"{names}\n(uncommitted; --include-dirty takes them in)"
        if names and not plan.includes_dirty
        else names
    )


def _base(commit: str, target: str | None, includes_dirty: bool) -> str:
    where = f"for {safe(target)}" if target else "a detached HEAD"
    return f"{commit[:8]} ({where}{', with your uncommitted changes' * includes_dirty})"


def describe_usage(usage: Usage, unknown: str = "unknown") -> str:
    known = [
        usage.input_tokens is not None and f"{usage.input_tokens:,} tokens in",
        usage.output_tokens is not None and f"{usage.output_tokens:,} out",
        usage.cost_usd is not None and f"${usage.cost_usd:.{2 if usage.cost_usd >= 0.1 else 4}f}",
    ]
    return ", ".join(part for part in known if part) or unknown
