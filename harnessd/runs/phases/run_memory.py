"""What a run is told of the project's memory, and the short record that it leaves there."""

from collections.abc import Sequence
from contextlib import suppress

from harness_protocol.errors import HarnessError
from harness_protocol.memories import Scope
from harness_protocol.recall import Hit
from harness_protocol.runs import RunState
from harness_protocol.threads import AppendMessage
from harnessd.git.repository import listed
from harnessd.memory import building, learned_rules, threads
from harnessd.projects import project_records
from harnessd.projects.project_records import Place
from harnessd.runs.state import evidence, records
from harnessd.runs.state.snapshot import RunSnapshot
from harnessd.runs.state.transitions import Transition
from harnessd.store.database import Store
from harnessd.store.transaction import Transaction
from harnessd.workflow.states import Trigger

RECORDED_IN = (RunState.READY_FOR_QA, RunState.FAILED, RunState.CANCELLED, RunState.COMPLETE)
_MAX_QUERY_CHARS = 4000
_MAX_SAID_CHARS = 400
_MAX_LINE_CHARS = 160
_MAX_FAILURES = 3


async def recall_for_prompt(
    store: Store,
    context_builder: building.ContextBuilder,
    snapshot: RunSnapshot,
    worktree: str,
    scopes: Sequence[str],
    host: str,
) -> str:
    """Return the memories that bear on a run's task, packed as text. A run goes on without them if it must.

    Whether a memory is stale is judged against `worktree`.
    """
    run = snapshot.run
    contract = snapshot.contract
    if not contract.config.context_tokens or not scopes:
        return ""
    latest_instruction = [instruction.text for instruction in contract.instructions[-1:]]
    query = "\n".join([*latest_instruction, contract.task])[:_MAX_QUERY_CHARS]
    project_key = await store.read(lambda db: project_records.key_of_repository(db, run.git_dir))
    tolerated = [test for check in contract.config.checks.values() for test in check.known_failures]

    def is_wanted(hit: Hit) -> bool:
        """An earlier run's record must not point at a test that is now tolerated, or give an eval's answer away.

        The run's own would only repeat the prompt, with a state that it has left.
        """
        if hit.thread == threads.RUN_PREFIX + run.id:
            return False
        if not (hit.thread or "").startswith(threads.RUN_PREFIX):
            return True
        return not run.is_trial and not any(test in hit.text for test in tolerated)

    cache_hits: list[bool] = []
    request = building.ContextRequest(
        Place(project_key, worktree, worktree),
        query,
        contract.config.context_tokens,
        is_wanted=is_wanted,
        scope=_only_scope(scopes),
        on_ranked=cache_hits.append,
        changed=run.files,
        is_for_a_run=True,
        host=host,
    )
    text = ""
    included = []
    try:
        built = await context_builder.build(request)
    except HarnessError as error:
        summary = f"The prompt has no context: {error.message}"
    else:
        if not built.text:
            return ""
        text = built.text
        included = [item.id for item in built.included]
        summary = f"Added context to the prompt: {listed(included, 4)}"

    def record_context(db: Transaction) -> None:
        is_cached = all(cache_hits) if cache_hits else None
        records.record_event(db, run.id, "context.built", summary, included=included, is_cached=is_cached)

    await store.write(record_context)
    return text


def _only_scope(scopes: Sequence[str]) -> Scope | None:
    """Return the one scope that a persona may recall from, or None if it may from both."""
    if "project" not in scopes:
        return "personal"
    if "personal" not in scopes:
        return "project"
    return None


def record_when_stopped(db: Transaction, transition: Transition) -> None:
    """Leave a record of a run that is ready or has ended."""
    run = transition.before.run
    if run.is_trial or run.is_sidelined:
        return
    if transition.state in RECORDED_IN and transition.trigger != Trigger.RESUME:
        leave_record(db, run.id)


def record_feedback(db: Transaction, run_id: str, text: str) -> None:
    """Keep a person's own words on a run's work in its thread, where they teach as a typed prompt does."""
    run = records.get(db, run_id)
    if text.strip() and not run.is_trial:
        project_key = project_records.key_of_repository(db, run.git_dir)
        learned_rules.record_feedback(db, project_key, run.root, run_id, text)


def forget_record(db: Transaction, run_id: str) -> None:
    """Delete what a run has left, unless a person has forked that thread. It may have left nothing."""
    project = project_records.find_id(
        db, project_records.key_of_repository(db, records.get(db, run_id).git_dir)
    )
    with suppress(HarnessError):
        threads.forget(db, project, threads.RUN_PREFIX + run_id, with_forks=False)


def leave_record(db: Transaction, run_id: str) -> None:
    """Append a few lines on how a run went to its thread, where later runs can recall them."""
    snapshot = records.load(db, run_id)
    run = snapshot.run
    contract = snapshot.contract
    lines = [
        f"Run {run.id} is {run.state}. {_shorten(run.reason or '')}".strip(),
        f"Task: {_shorten(contract.task)}",
    ]
    if run.state != RunState.COMPLETE:
        lines += [
            f"{given.kind.capitalize()}: {_shorten(given.text)}" for given in contract.instructions[-2:]
        ]
        if run.files:
            lines.append(f"Changed on {run.branch}: {listed(run.files)}")
        lines += _describe_failures(evidence.list_recorded(db, run_id))
    message = AppendMessage(
        cwd=run.root, thread=threads.RUN_PREFIX + run.id, role="system", text="\n".join(lines)
    )
    threads.append(db, [threads.draft(message, project_records.key_of_repository(db, run.git_dir))])


def _describe_failures(recorded: Sequence[evidence.Recorded]) -> list[str]:
    failed = (result for _, result in recorded if result.status == "failed")
    lines = (
        f"Failed on the way: {result.check}, {listed(result.failures, 3) or result.reason}. "
        f"{_telling_line(result.excerpt)}"
        for result in failed
    )
    return list(dict.fromkeys(line.strip() for line in lines))[:_MAX_FAILURES]


def _telling_line(excerpt: str | None) -> str:
    """Pick the first line of a failure's output that names an error, or else its last."""
    lines = [line for line in (excerpt or "").splitlines() if line.strip()]
    for line in lines:
        if "error" in line.lower() or line.startswith("E "):
            return _shorten(line, _MAX_LINE_CHARS)
    return _shorten("".join(lines[-1:]), _MAX_LINE_CHARS)


def _shorten(text: str, most: int = _MAX_SAID_CHARS) -> str:
    """Put a text on one line, and cut it."""
    text = " ".join(text[: 4 * most].split())
    if len(text) <= most:
        return text
    return f"{text[:most]}..."
