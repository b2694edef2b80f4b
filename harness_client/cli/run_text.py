"""Runs, plans and evidence, for people."""

import textwrap
from contextlib import suppress

import click
from click.shell_completion import CompletionItem

from harness_client.cli.invocation import F, Invocation
from harness_client.cli.output import duration, fields, first_line, safe, styled
from harness_protocol.errors import HarnessError
from harness_protocol.projects import CheckSummary, Evidence
from harness_protocol.runs import ListRuns, Plan, Run, Usage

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
_MAX_EXCERPT_LINES = 25


def run_argument(function: F) -> F:
    def complete(ctx: click.Context, _: click.Parameter, start: str) -> list[CompletionItem]:
        invocation = Invocation(".", as_json=False)
        with suppress(HarnessError), invocation.connect(autostart=False) as client:
            runs = client.call(ListRuns(cwd=invocation.cwd, timeout_s=2)).runs
            return [
                CompletionItem(run.id, help=first_line(run.task, 60))
                for run in runs
                if run.id.startswith(start)
            ]
        return []

    return click.argument("run", required=False, shell_complete=complete)(function)


def print_run(invocation: Invocation, run: Run) -> None:
    invocation.print(run, lambda: describe_run(run))


def state_of(run: Run) -> str:
    is_stale = run.state == "READY_FOR_QA" and run.outcome != "proved"
    return styled(run.state + (" (stale)" if is_stale else ""), _COLOURS.get(run.outcome), bold=True)


def describe_run(run: Run) -> str:
    facts = [
        ("Task", first_line(run.task, 100)),
        (
            "Agent",
            safe(run.agent) + (f", attempt {run.attempt} of {run.max_attempts}" if run.attempt else ""),
        ),
        ("Branch", f"{run.branch}, from {_base(run.base, run.target)}"),
        ("Retry of", run.retry_of),
        ("Worktree", run.worktree and safe(run.worktree)),
        ("Tree", run.tree and run.tree[:12]),
        ("Checks", "\n".join(map(describe_evidence, run.evidence))),
        ("Usage", _usage(run.usage)),
    ]
    sections = [f"Run {run.id} is {state_of(run)}\n{fields(facts, '  ')}"]
    if run.outcome != "working":
        sections += excerpts(run.evidence)
    closing = [safe(run.reason or ""), run.hint and f"{styled('Next:', 'cyan')} {safe(run.hint)}"]
    return "\n\n".join(filter(None, [*sections, "\n".join(filter(None, closing))]))


def describe_evidence(evidence: Evidence) -> str:
    facts = [evidence.reason]
    if (tests := evidence.tests) and not evidence.reason:
        facts += [f"{tests.passed} passed", f"{tests.skipped} skipped" if tests.skipped else None]
    if evidence.duration_s is not None and evidence.status != "stale":
        facts.append(f"{evidence.duration_s:.1f} s")
    details = ", ".join(filter(None, facts))
    lines = [f"{safe(evidence.check)}: {styled(evidence.status, _COLOURS.get(evidence.status))}"]
    lines[0] += f" ({safe(details)})" if details else ""
    return "\n".join(lines + [f"  known failure: {safe(test)}" for test in evidence.known_failures])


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
    limits = [f"{plan.max_attempts} attempt{'s' * (plan.max_attempts != 1)}", duration(plan.max_time_s)]
    limits += [f"${plan.max_cost_usd:g}"] if plan.max_cost_usd else []
    route = [
        step.phase + (f" (on failure: {step.repair}, then {step.phase} again)" if step.repair else "")
        for step in plan.route
    ]
    facts = [
        ("Base", _base(plan.base, plan.target)),
        ("Agent", safe(plan.agent)),
        ("Route", safe(" -> ".join(route)) if with_route else None),
        ("Copy", safe(", ".join(plan.copy))),
        ("Setup", safe(plan.setup or "")),
        ("Checks", f"{describe_checks(plan.checks)}\n({source_of_checks(plan.checks_from)})"),
        ("Limits", ", ".join(limits)),
    ]
    return fields(facts, "  ")


def _base(commit: str, target: str | None) -> str:
    return f"{commit[:8]} (for {safe(target)})" if target else f"{commit[:8]} (a detached HEAD)"


def _usage(usage: Usage) -> str:
    known = [
        usage.input_tokens is not None and f"{usage.input_tokens:,} tokens in",
        usage.output_tokens is not None and f"{usage.output_tokens:,} out",
        usage.cost_usd is not None and f"${usage.cost_usd:.{2 if usage.cost_usd >= 0.1 else 4}f}",
    ]
    return ", ".join(part for part in known if part) or "unknown"
