"""What a run is told of the project's memory, and the short record that it leaves there."""

from collections.abc import Sequence

import msgspec

from harness_protocol.errors import HarnessError
from harness_protocol.memories import Scope
from harness_protocol.recall import Hit
from harness_protocol.runs import RunState
from harness_protocol.threads import AppendMessage
from harnessd.git.repository import listed
from harnessd.memory import building, threads
from harnessd.projects import project_records
from harnessd.projects.project_records import Place
from harnessd.runs.state import evidence, records
from harnessd.runs.state.records import RunSnapshot
from harnessd.runs.state.transitions import Transition
from harnessd.store.database import Store
from harnessd.store.transaction import Transaction
from harnessd.workflow.states import Trigger

RECORDED_IN = (RunState.READY_FOR_QA, RunState.FAILED, RunState.CANCELLED, RunState.COMPLETE)
_THREAD = "run:"
_MAX_QUERY_CHARS = 4000
_MAX_SAID_CHARS = 400
_MAX_FAILURES = 3


async def recall_for_prompt(
    store: Store,
    context_builder: building.ContextBuilder,
    snapshot: RunSnapshot,
    worktree: str,
    scopes: Sequence[str],
) -> str:
    """Memories are judged stale against the run's worktree. A run goes on without them if it must."""
    run, contract = snapshot.run, snapshot.contract
    if not contract.config.context_tokens or not scopes:
        return ""
    query = "\n".join([*(given.text for given in contract.instructions[-1:]), contract.task])[
        :_MAX_QUERY_CHARS
    ]
    project = await store.read(lambda db: project_records.key_of_repository(db, run.project))
    place = Place(project, worktree, worktree)
    tolerated = [test for check in contract.config.checks.values() for test in check.known_failures]

    def is_wanted(hit: Hit) -> bool:
        """An earlier run's record must not point at a test that is now tolerated, or give an eval's answer away."""
        is_record = (hit.thread or "").startswith(_THREAD)
        return not is_record or not (run.is_trial or any(test in hit.text for test in tolerated))

    text, included, cached = "", [], list[bool]()
    scope: Scope | None = (
        "personal" if "project" not in scopes else None if "personal" in scopes else "project"
    )
    try:
        built = await context_builder.build(
            building.ContextRequest(
                place,
                query,
                contract.config.context_tokens,
                is_wanted=is_wanted,
                scope=scope,
                on_ranked=cached.append,
            ),
        )
        text, included = built.text, [item.id for item in built.included]
        summary = f"Added context to the prompt: {listed(included, 4)}" if text else ""
    except HarnessError as error:
        summary = f"The prompt has no context: {error.message}"

    def record_context(db: Transaction) -> None:
        records.record_event(
            db, run.id, "context.built", summary, included=included, is_cached=all(cached) if cached else None
        )

    if summary:
        await store.write(record_context)
    return text


def record_when_stopped(db: Transaction, transition: Transition) -> None:
    """Leave a record of a run that is ready or has ended."""
    is_trial = transition.before.run.is_trial
    if transition.state in RECORDED_IN and transition.trigger != Trigger.RESUME and not is_trial:
        leave_record(db, transition.run_id)


def leave_record(db: Transaction, run_id: str) -> None:
    """In the transaction in which the run stops."""
    snapshot = records.load(db, run_id)
    run, contract = snapshot.run, snapshot.contract
    lines = [
        f"Run {run.id} is {run.state}. {_short(run.reason or '')}".strip(),
        f"Task: {_short(contract.task)}",
    ]
    if run.state != RunState.COMPLETE:
        lines += [f"{given.kind.capitalize()}: {_short(given.text)}" for given in contract.instructions[-2:]]
        changed = msgspec.json.decode(run.changed_paths, type=list[str])
        lines += [f"Changed on {run.branch}: {listed(changed)}"] if changed else []
        lines += _failures(evidence.of_run(db, run_id))
    message = AppendMessage(cwd=run.root, thread=_THREAD + run.id, role="system", text="\n".join(lines))
    threads.append(db, [threads.draft(message, project_records.key_of_repository(db, run.project))])


def _failures(recorded: Sequence[evidence.Recorded]) -> list[str]:
    failed = (result for _, result in recorded if result.status == "failed")
    lines = (
        f"Failed on the way: {result.check}, {listed(result.failures, 3) or result.reason}. "
        f"{_last_words(result.excerpt)}"
        for result in failed
    )
    return list(dict.fromkeys(line.strip() for line in lines))[:_MAX_FAILURES]


def _last_words(excerpt: str | None) -> str:
    lines = [line for line in (excerpt or "").splitlines() if line.strip()]
    return _short(
        next(
            (line for line in lines if "error" in line.lower() or line.startswith("E ")), "".join(lines[-1:])
        ),
        160,
    )


def _short(text: str, most: int = _MAX_SAID_CHARS) -> str:
    text = " ".join(text[: 4 * most].split())
    return text if len(text) <= most else f"{text[:most]}..."
