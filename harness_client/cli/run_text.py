"""Formats runs, plans, approvals and evidence for people. `describe_run` is the receipt."""

import json
import textwrap
from typing import TypeVar

from harness_client.cli import merge_text, sandbox_text, workflow_text
from harness_client.cli.candidates_text import describe_candidates
from harness_client.cli.invocation import Invocation
from harness_client.cli.output import (
    coloured_diff,
    first_few,
    first_line,
    format_duration,
    format_fields,
    join_nonempty,
    one_line,
    pluralize,
    safe,
    styled,
    visible,
)
from harness_protocol.policy import Ruling
from harness_protocol.projects import CheckSummary, Evidence
from harness_protocol.proof_text import describe_concern
from harness_protocol.runs import Approval, Plan, Run, Usage

# By a run's outcome.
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
# By how a new test fared on the base: why it shows the change, or why it does not.
_WHY_SHOWN = {"failed": "new, fails on the base", "not_loaded": "new, fails if the change is broken"}
_WHY_NOT_SHOWN = {
    "passed": "New tests that pass on the base too",
    "not_loaded": "New tests that were only seen to need a name that the base lacks",
}
_VERDICTS: dict[str | None, str] = {"passed": "confirmed no fault", "failed": "found a fault"}
_PASSING = ("passed", "not_applicable")
_MAX_EXCERPT_LINES = 25
_MAX_SUMMARY_LINES = 8

Amount = TypeVar("Amount", int, float)


def print_run(invocation: Invocation, run: Run, *, in_full: bool = False) -> None:
    invocation.print(run, lambda: describe_run(run, in_full=in_full))


def format_state(run: Run) -> str:
    """Format a run's state, coloured by its outcome."""
    if run.is_imported:
        return styled(f"{safe(run.state)} (imported)", bold=True)
    state = str(run.state)
    if run.candidacy in ("passed_over", "discarded"):
        return styled(f"{state} (passed over)", dim=True)
    if run.candidacy == "competing":
        state += " (candidate)"
    elif run.state == "READY_FOR_QA" and run.outcome == "unproved":
        state += " (stale)"
    elif run.hold == "parents":
        state += f" (after {', '.join(first_few(run.after, 2))})"
    elif run.hold:
        state += " (held)"
    elif merge_text.describe_standing(run):
        state += f" ({merge_text.describe_standing(run)})"
        if run.outcome == "proved" and (run.conflicts or run.concerns or run.landing):
            return styled(state, "yellow", bold=True)
    elif run.state == "READY_FOR_QA" and run.concerns:
        return styled(f"{state} ({pluralize(len(run.concerns), 'concern')})", "yellow", bold=True)
    return styled(state, _COLOURS.get(run.outcome), bold=True)


def find_pending_approval(run: Run) -> Approval | None:
    """Return the approval that a run waits for, if there is one."""
    return next((approval for approval in run.approvals if approval.status == "pending"), None)


def describe_run(run: Run, *, with_next_step: bool = True, in_full: bool = False) -> str:
    """Format the receipt: a run's facts, its failures, what it asks of the user, and the next step."""
    fields = _list_receipt_fields(run)
    if in_full:
        fields += _list_further_fields(run)
    sections = [f"Run {run.id} is {format_state(run)}\n{format_fields(fields, '  ')}"]
    sections += map(merge_text.describe_resolution, run.resolutions)
    if run.outcome != "working":
        sections += quote_excerpts(run.evidence + run.production)
    if run.plan:
        sections.append(f"{styled('The plan:', bold=True)}\n{textwrap.indent(visible(run.plan), '  ')}")
    sections += map(workflow_text.describe_question, run.questions)
    sections += [describe_pending(approval) for approval in run.approvals if approval.status == "pending"]
    sections.append(describe_candidates(run))
    closing = [safe(run.reason or "")]
    if with_next_step and run.hint:
        closing.append(next_step(run.hint))
    return join_nonempty("\n\n", [*sections, join_nonempty("\n", closing)])


def _list_receipt_fields(run: Run) -> list[tuple[str, str | None]]:
    """Return the receipt's labels and values, in order. A field whose value is empty is not shown."""
    instructions = [
        ("Rejected" if given.kind == "rejection" else "Revised", first_line(given.text, 100))
        for given in run.instructions
    ]
    return [
        ("Title", _describe_title(run)),
        ("Task", first_line(run.task, 100)),
        ("After", ", ".join(first_few(run.after))),
        ("Issue", safe(run.issue.url) if run.issue else None),
        *instructions,
        ("Agent says", _describe_summary(run)),
        ("Files", ", ".join(first_few(run.files))),
        ("Shown by", _describe_shown(run)),
        ("Not shown", "\n".join([*first_few(run.not_shown, 5), *_list_idle_tests(run)])),
        ("Concerns", "\n".join(styled(line, "yellow") for line in _list_concerns(run))),
        ("Conflicts", ", ".join(first_few(run.conflicts))),
        ("Not done", "\n".join(first_few(run.undone_tasks))),
        ("Phases", workflow_text.describe_route(run.phases)),
        ("Checks", _describe_results(run.evidence)),
        ("Second reader", _describe_second_reader(run)),
        ("Criteria", workflow_text.describe_criteria(run.criteria)),
        ("Findings", workflow_text.describe_findings(run.findings)),
        ("Pull request", workflow_text.describe_pull(run.pull_request)),
        ("Production", "\n".join(map(describe_evidence, run.production))),
        ("Warning", "\n".join(first_few(run.warnings))),
        ("Must pass", "\n".join(first_few(run.must_pass))),
        ("On the base", "\n".join(_list_base_failures(run.base_evidence))),
        ("Note", "\n".join(first_few(run.caveats))),
        ("Approval", join_nonempty("\n", map(_describe_decision, run.approvals))),
        ("Denied", "\n".join(_list_denied(run.denied))),
        ("Agent", _describe_agent(run)),
    ]


def _list_further_fields(run: Run) -> list[tuple[str, str | None]]:
    """Return the fields that say where a run is and what it was made from, which a reviewer can do without."""
    definitions = [safe(f"{used.name} {used.version or used.digest[:8]}") for used in run.definitions]
    return [
        ("Branch", f"{run.branch}, from {_describe_base(run.base, run.target, run.includes_dirty)}"),
        ("Worktree", safe(run.worktree or "")),
        ("Tree", (run.tree or "")[:12]),
        ("Defined by", ", ".join(definitions)),
        ("Retry of", run.retry_of),
        ("Batch", run.batch),
    ]


def _describe_agent(run: Run) -> str:
    """Its name, its attempt, and what the run has cost."""
    agent = safe(run.agent)
    if run.attempt:
        agent += f", attempt {run.attempt} of {run.max_attempts}"
    return join_nonempty("; ", [agent, describe_usage(run.usage, unknown="")])


def _describe_results(results: list[Evidence]) -> str:
    """A line for each check, and one for the sandbox that they ran in."""
    lines = [describe_evidence(result) for result in results]
    sandbox = sandbox_text.describe_sandbox(results)
    if sandbox:
        lines.append(f"under {sandbox}")
    return "\n".join(lines)


def _describe_title(run: Run) -> str | None:
    """Nothing, for a title that is only the task's first line."""
    if run.task.strip().startswith(run.title):
        return None
    return styled(first_line(run.title, 100), bold=True)


def _describe_summary(run: Run) -> str | None:
    """The end of the agent's last answer, unless the run's reason or question has it already."""
    if not run.summary or run.questions or (run.reason or "").endswith(run.summary[-100:]):
        return None
    lines = [part for line in safe(run.summary).splitlines() for part in textwrap.wrap(line, 100)]
    if len(lines) > _MAX_SUMMARY_LINES:
        lines = ["[...]", *lines[-_MAX_SUMMARY_LINES:]]
    return "\n".join(lines)


def _describe_shown(run: Run) -> str | None:
    if run.shown is False:
        return "nothing: no test or check was seen to depend on this change"
    reasons = {test.id: _WHY_SHOWN.get(test.on_base) for test in run.new_tests}
    lines = [f"{test} ({reasons[test]})" if reasons.get(test) else test for test in run.shown_by]
    return "\n".join(first_few(lines, 5))


def _list_idle_tests(run: Run) -> list[str]:
    """Name the new tests that do not show the change, by how they fared on the base."""
    lines = []
    for on_base, heading in _WHY_NOT_SHOWN.items():
        tests = [test.id for test in run.new_tests if test.on_base == on_base and test.id not in run.shown_by]
        if tests:
            lines.append(f"{heading}: {', '.join(first_few(tests, 3))}")
    return lines


def _list_concerns(run: Run) -> list[str]:
    return first_few([describe_concern(concern) for concern in run.concerns])


def _describe_second_reader(run: Run) -> str | None:
    """Its verdict and its cost, for a run that has one and whose checks pass."""
    readers = {phase.phase for phase in run.phases if phase.is_second_reader}
    if not readers or not run.evidence or any(result.status not in _PASSING for result in run.evidence):
        return None
    verdict = _VERDICTS.get(run.judged)
    if verdict is None:
        verdict = "reading" if run.outcome == "working" else styled("no verdict, so unjudged", "yellow")
    turns = [turn.usage for turn in run.turns if turn.phase in readers]
    if not turns:
        return verdict
    spent = Usage(
        input_tokens=_total([usage.input_tokens for usage in turns]),
        output_tokens=_total([usage.output_tokens for usage in turns]),
        cost_usd=_total([usage.cost_usd for usage in turns]),
    )
    return f"{verdict} ({describe_usage(spent, 'its cost is unknown')})"


def _total(amounts: list[Amount | None]) -> Amount | None:
    """The sum, which is unknown if any part is."""
    known = [amount for amount in amounts if amount is not None]
    return sum(known) if len(known) == len(amounts) else None


def next_step(hint: str) -> str:
    return f"{styled('Next:', 'cyan')} {safe(hint)}"


def describe_pending(approval: Approval) -> str:
    """Describe in full what a person is asked to approve. Nothing is cut short or hidden."""
    heading = styled(f"Approval {approval.id} is needed:", "yellow", bold=True)
    if approval.subject:
        return f"{heading} {visible(approval.subject)}"
    request = approval.request
    if request:
        facts = [(request.action.capitalize(), visible(request.subject) or "(it does not say what)")]
        if request.folder != ".":
            facts.append(("In", visible(request.folder)))
        facts.append(("Asked because", visible(request.rule)))
        facts.append(("Rule to allow it", "\n".join(map(one_line, request.allowed_by))))
        return f"{heading}\n{format_fields(facts, '  ')}"
    parts = [heading]
    for finding in approval.findings:
        details = [one_line(test) for test in finding.tests]
        if finding.diff:
            details.append(coloured_diff(finding.diff))
        indented = [textwrap.indent(text, "    ") for text in details]
        parts.append("\n".join([f"  {visible(finding.summary)}", *indented]))
    return "\n\n".join(parts)


def _describe_decision(approval: Approval) -> str | None:
    """Say who granted an approval, and for what. Return None for one that the receipt leaves out."""
    if approval.decided_by is None or approval.status == "rejected":
        return None
    if approval.request:
        scope = "for this run" if approval.scope == "run" else approval.scope
        return one_line(f"given by {approval.decided_by}, {scope}: {describe_operation(approval.request)}")
    heading = f"given by {safe(approval.decided_by)}"
    if approval.subject:
        if approval.status != "approved":
            return None
        return f"{heading}: {safe(approval.subject)}"
    if approval.status == "stale":
        heading += ", but stale"
    return "\n  ".join([f"{heading}, for:", *first_few([finding.summary for finding in approval.findings])])


def describe_operation(ruling: Ruling) -> str:
    """Name an agent's operation briefly: a shell command as it is, and anything else with its action."""
    subject = ruling.subject
    if len(subject) > 100:
        subject = f"{subject[:100]}..."
    if ruling.action == "shell":
        return subject
    return f"{ruling.action} {subject}"


def _list_denied(rulings: list[Ruling]) -> list[str]:
    lines = first_few([f"{describe_operation(ruling)} ({ruling.rule})" for ruling in rulings])
    remedies = list(dict.fromkeys(rule for ruling in rulings for rule in ruling.allowed_by))
    if remedies:
        allow = visible(json.dumps(remedies[:10], ensure_ascii=False))
        lines.append(
            styled(f"To let later runs do so, under [policy] in your config.toml: allow = {allow}", dim=True)
        )
    return lines


def _list_base_failures(results: list[Evidence]) -> list[str]:
    lines = []
    for result in results:
        if result.refusals:
            lines.append(f"the sandbox stopped the check {result.check}")
        elif result.status == "failed":
            lines += [f"{what} fails" for what in result.failures or [f"the check {result.check}"]]
    return first_few(lines, 5)


def describe_evidence(evidence: Evidence) -> str:
    """Describe one check's result in a line, with its flaky tests and known failures below it."""
    status = styled(evidence.status.replace("_", " "), _COLOURS.get(evidence.status))
    if evidence.flaky:
        status += styled(" on a retry: flaky", "yellow")
    heading = f"{safe(evidence.check)}: {status}"
    details = ", ".join(_list_evidence_details(evidence))
    if details:
        heading += f" ({safe(details)})"
    flaky = [f"  flaky: {test}" for test in first_few(evidence.flaky_tests)]
    known = [f"  known failure: {test}" for test in first_few(evidence.known_failures)]
    return "\n".join([heading, *flaky, *known])


def _list_evidence_details(evidence: Evidence) -> list[str]:
    details = []
    if evidence.reason:
        details.append(evidence.reason)
    elif evidence.tests:
        details.append(f"{evidence.tests.passed} passed")
        if evidence.tests.skipped:
            details.append(f"{evidence.tests.skipped} skipped")
    if evidence.duration_s is not None and evidence.status != "stale":
        details.append(f"{evidence.duration_s:.1f} s")
    runtime = evidence.runtime
    if runtime and runtime.name != "process":
        where = f"in a {runtime.name}"
        if runtime.digest:
            where += f" of {runtime.digest[:19]}"
        details.append(where)
    return details


def quote_excerpts(results: list[Evidence]) -> list[str]:
    """Quote the start of each check's excerpt, and name the log that holds the rest."""
    quotes = []
    for result in results:
        if not result.excerpt:
            continue
        lines = safe(result.excerpt).splitlines()
        if len(lines) > _MAX_EXCERPT_LINES:
            lines = [*lines[:_MAX_EXCERPT_LINES], f"[the rest is in {safe(result.log or '')}]"]
        quotes.append(textwrap.indent("\n".join(lines), "  | ", lambda _: True))
    return quotes


def describe_checks(checks: list[CheckSummary]) -> str:
    return "\n".join(safe(f"{check.name}: {check.command}") for check in checks)


def describe_checks_source(checks_from: str) -> str:
    return _SOURCES.get(checks_from, f"from {checks_from}")


def describe_plan(plan: Plan, *, with_route: bool) -> str:
    """Describe what a run will do: its base, agent, checks and limits."""
    base = _describe_base(plan.base, plan.target, plan.includes_dirty)
    if plan.after:
        base = f"the proved work of {', '.join(first_few(plan.after))} (for {safe(plan.target or 'a detached HEAD')})"
    elif plan.takes_tip:
        base = f"the tip of {safe(plan.target or '')} when each run begins; now {plan.base[:8]}"
    agent = ", ".join(plan.candidates) or plan.agent
    if plan.model:
        agent += f", with {plan.model}"
    if plan.fallback:
        agent += f" (at a limit: {', '.join(plan.fallback)})"
    facts = [
        ("Issue", safe(f"{plan.issue.key}: {plan.issue.title}") if plan.issue else None),
        ("Base", base),
        _uncommitted_field(plan),
        ("Agent", safe(agent)),
        ("Route", _describe_route(plan) if with_route else None),
        ("Copy", safe(", ".join(plan.copy))),
        ("Install", safe(plan.install or "")),
        ("Setup", safe(plan.setup or "")),
        ("Checks", f"{describe_checks(plan.checks)}\n({describe_checks_source(plan.checks_from)})"),
        ("Must pass", "\n".join(first_few(plan.must_pass))),
        ("Limits", _describe_limits(plan)),
        ("Warning", "\n".join(first_few(plan.warnings))),
    ]
    return format_fields(facts, "  ")


def _describe_route(plan: Plan) -> str:
    steps = []
    for step in plan.route:
        if step.repair:
            steps.append(f"{step.phase} (on failure: {step.repair}, then {step.phase} again)")
        else:
            steps.append(step.phase)
    separator = " -> " if len(steps) < 4 else "\n"
    return safe(separator.join(steps))


def _describe_limits(plan: Plan) -> str:
    limits = [pluralize(plan.max_attempts, "attempt"), format_duration(plan.max_time_s)]
    if plan.max_cost_usd:
        limits.append(f"${plan.max_cost_usd:g}")
    if plan.max_tokens:
        limits.append(f"{plan.max_tokens:,} tokens")
    return ", ".join(limits)


def _uncommitted_field(plan: Plan) -> tuple[str, str]:
    """Return the label and value that say what becomes of the user's uncommitted files."""
    names = ", ".join(first_few(plan.uncommitted))
    if plan.includes_dirty:
        return "Included", names
    if names:
        names += "\n(uncommitted; --include-dirty takes them in)"
    return "Left out", names


def _describe_base(commit: str, target: str | None, includes_dirty: bool) -> str:
    where = "a detached HEAD"
    if target:
        where = f"for {safe(target)}"
    if includes_dirty:
        where += ", with your uncommitted changes"
    return f"{commit[:8]} ({where})"


def describe_usage(usage: Usage, unknown: str = "unknown") -> str:
    """List the tokens and cost that are known, or return `unknown` if none are."""
    known = []
    if usage.input_tokens is not None:
        known.append(f"{usage.input_tokens:,} tokens in")
    if usage.output_tokens is not None:
        known.append(f"{usage.output_tokens:,} out")
    if usage.cost_usd is not None:
        decimals = 2 if usage.cost_usd >= 0.1 else 4
        known.append(f"${usage.cost_usd:.{decimals}f}")
    return ", ".join(known) or unknown
