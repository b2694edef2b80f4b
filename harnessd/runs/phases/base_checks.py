"""Obtains and records what the checks do on a run's base, so that its agent and its user know what already fails."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import msgspec
from anyio import to_thread
from msgspec import structs

from harness_protocol.errors import HarnessError
from harness_protocol.projects import Evidence
from harnessd.clock import Stopwatch
from harnessd.config.project import Check
from harnessd.execution import concealing, verdicts
from harnessd.execution.sandbox import refusals
from harnessd.execution.verdicts import CheckOutcome
from harnessd.git.repository import listed
from harnessd.proof.baseline import unconditional_checks
from harnessd.runs.phases.context import PhaseContext
from harnessd.runs.state import records
from harnessd.runs.state.snapshot import RunRecord
from harnessd.store.transaction import Reader, Transaction, as_json


def recorded_evidence(run: RunRecord) -> list[Evidence]:
    """Return what has been recorded of a run's base."""
    return msgspec.json.decode(run.base_evidence, type=list[Evidence])


async def recall_base(context: PhaseContext) -> None:
    """Record what the cache knows of the base, so that it can go into the prompt. Nothing is run."""
    await context.baseline.recall(context.spec, unconditional_checks(context.spec.config))
    await record_base(context)


async def check_base_meanwhile(context: PhaseContext) -> None:
    """Check the base beside an agent's turn. Whatever goes wrong here will again, when the checks ask for the base."""
    # A stopwatch of its own, or its waits would stop the agent's.
    spec = replace(context.spec, stopwatch=Stopwatch(context.workspaces.clock))
    with suppress(HarnessError, OSError):
        await context.baseline.obtain(spec, unconditional_checks(spec.config))
        await record_base(context)


async def record_base(context: PhaseContext) -> None:
    """Record what is known of the run's base, with an event that tells whatever is new."""
    run_id = context.snapshot.run.id
    baseline = context.baseline
    spec = context.spec
    judged = await to_thread.run_sync(baseline.evidence, spec)
    judged = [structs.replace(result, excerpt=None) for result in judged]
    results = [concealing.evidence(result) for result in judged]
    absent = await to_thread.run_sync(
        _absent_tests, context.snapshot.contract.choices.must_pass, spec.config.checks, baseline.known(spec)
    )

    def find_news(db: Reader) -> list[Evidence]:
        told = {_gist(result) for result in recorded_evidence(records.get(db, run_id))}
        return [result for result in results if _gist(result) not in told]

    def record_base(db: Transaction) -> None:
        news = find_news(db)
        if not news:
            return
        records.update(
            db, run_id, base_evidence=as_json([concealing.for_storage(result) for result in judged])
        )
        summary = _summarize(run_id, news, absent)
        if any(result.status == "failed" and baseline.is_from_cache(spec, result.check) for result in news):
            summary += (
                "\nThat result is from the cache. If its cause was outside the code, `hctl gc` empties it"
            )
        records.record_event(db, run_id, "base.checked", summary, evidence=news)

    if results and await context.store.read(find_news):
        await context.store.write(record_base)


def _gist(result: Evidence) -> tuple[str, str, int, int]:
    """Return the part of a result whose change is worth telling."""
    return result.check, result.status, len(result.failures), len(result.known_failures)


def _absent_tests(
    must_pass: Sequence[str], checks: Mapping[str, Check], outcomes: Mapping[str, CheckOutcome]
) -> list[str]:
    """List the tests that must pass and that the base lacks, each with a likely spelling if there is one."""
    if any(check.may_list_tests and (check.hidden or name not in outcomes) for name, check in checks.items()):
        return []
    test_ids = [test.id for outcome in outcomes.values() for test in outcome.tests]
    absent = []
    for entry in must_pass:
        if verdicts.named_tests(entry, checks, outcomes):
            continue
        similar = [test_id for test_id in test_ids if entry in test_id]
        if similar:
            absent.append(f"{entry} (did you mean {similar[0]}?)")
        else:
            absent.append(entry)
    return absent


def _summarize(run_id: str, results: Sequence[Evidence], absent: Sequence[str]) -> str:
    refused = list(dict.fromkeys(refusal for result in results for refusal in result.refusals))
    if refused:
        return f"The base cannot be checked. {refusals.describe(refused)}\n{refusals.describe_fix(refused)}"
    failed = [result for result in results if result.status == "failed"]
    lines = _describe_failures(run_id, failed) if failed else [_describe_passes(results)]
    if absent:
        lines.append(f"The base has no test {listed(absent)}, so the agent will have to write it")
    return "\n".join(lines)


def _describe_failures(run_id: str, failed: Sequence[Evidence]) -> list[str]:
    lines = [
        f"On the base, `{result.check}` already fails: {listed(result.failures, 5) or result.reason}"
        for result in failed
    ]
    ways = []
    if any(not result.failures for result in failed):
        ways.append("change the check")
    if any(result.failures for result in failed):
        ways.append("list such tests under `known_failures`")
    lines.append(
        f"Fixing that is part of this job. If it should not be, {', or '.join(ways)} in harness.toml, "
        f"then: hctl pause {run_id}; hctl resume {run_id} --reload"
    )
    return lines


def _describe_passes(results: Sequence[Evidence]) -> str:
    names = ", ".join(result.check for result in results if result.status == "passed")
    excused = [f"`{result.check}`: {result.reason}" for result in results if result.status != "passed"]
    if excused:
        names += f" ({'; '.join(excused)})"
    tolerated = sum(len(result.known_failures) for result in results)
    if tolerated:
        return f"The base passes, but for known failures ({tolerated}): {names}"
    return f"The base passes: {names}"
