"""What an agent is told of an update that it must resolve, and what is recorded of its resolution."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from anyio import to_thread

from harness_protocol.runs import Concern, ConflictResolution
from harnessd.git import diffs
from harnessd.git.repository import Git, printable
from harnessd.proof import dropped_sides
from harnessd.runs.phases.context import PhaseContext
from harnessd.runs.state import records, updates
from harnessd.runs.state.snapshot import RunRecord, UpdateRecord
from harnessd.store.transaction import Reader, Transaction

_MAX_COMMITS = 20
_MAX_MESSAGE_CHARS = 2000
_MAX_PATCH_CHARS = 20_000
_MAX_SHOWN_FILES = 30
_MAX_JUDGED_PATHS = 100
_MAX_COMPARED_BYTES = 4_000_000
_RUN_TRAILER = re.compile(r"^Harness-Run: (\w+)$", re.MULTILINE)
_OUR_TRAILERS = re.compile(r"^Harness-\w+: .*\n?", re.MULTILINE)


@dataclass(frozen=True)
class OtherSide:
    """The work that an update has brought in."""

    conflicts: Sequence[str]
    intents: Sequence[str]  # the message of each commit, oldest first, with the task of the run that made it
    patch: str
    # The files that it changed and `patch` has no room for, and the command that shows one of them.
    left_out: Sequence[str]
    diff_command: str


async def describe_other_side(context: PhaseContext) -> OtherSide | None:
    """What the last update brought in, if this turn is to resolve it."""
    snapshot = context.snapshot
    update = snapshot.last_update
    if update is None or context.step.phase != snapshot.workflow.resolver:
        return None
    git = context.workspaces.project_git(context.spec)
    messages = await to_thread.run_sync(_messages, git, update)
    patch, left_out = await to_thread.run_sync(_other_sides_patch, git, snapshot.run, update)
    intents = await context.store.read(lambda db: [_with_task(db, message) for message in messages])
    conflicts = update.conflicted_paths if snapshot.progress.has_untouched_conflicts else []
    return OtherSide(
        conflicts=[printable(path) for path in conflicts],
        intents=intents,
        patch=patch,
        left_out=[printable(path) for path in left_out],
        diff_command=f"git diff {update.old_base} {update.new_base} -- FILE",
    )


def _messages(git: Git, update: UpdateRecord) -> list[str]:
    """The messages of the commits that touch the conflicts or, if there are none, of the latest."""
    literal = git.with_env(GIT_LITERAL_PATHSPECS="1")
    options = (
        "-z",
        "--format=%B",
        "--no-merges",
        "--no-show-signature",
        "--reverse",
        f"--max-count={_MAX_COMMITS}",
    )
    paths = update.conflicted_paths[:_MAX_JUDGED_PATHS]
    return literal.entries("log", *options, f"{update.old_base}..{update.onto}", "--", *paths)


def _other_sides_patch(git: Git, run: RunRecord, update: UpdateRecord) -> tuple[str, list[str]]:
    """Its patch, and the files left out of that. Of a long one, the conflicts come first, and then the run's files."""
    old, new = str(update.old_base), str(update.new_base)
    whole = _patch_within(_MAX_PATCH_CHARS, git, "--find-renames", old, new)
    if whole is not None:
        return whole, []
    conflicted, own = set(update.conflicted_paths), set(run.files)
    paths = sorted(git.changed_paths(old, new), key=lambda path: (path not in conflicted, path not in own))
    literal = git.with_env(GIT_LITERAL_PATHSPECS="1")
    patch = ""
    left_out = []
    for path in paths[:_MAX_SHOWN_FILES]:
        piece = _patch_within(_MAX_PATCH_CHARS - len(patch), literal, old, new, "--", path)
        if piece is None:
            left_out.append(path)
        else:
            patch += piece
    return patch, left_out + paths[_MAX_SHOWN_FILES:]


def _patch_within(max_bytes: int, git: Git, *arguments: str) -> str | None:
    """What `git diff-tree` prints for these arguments, or None if that is longer."""
    patch = git.stream(lambda output: output.read(max_bytes + 1), "diff-tree", "-r", "--patch", *arguments)
    return patch.decode(errors="replace") if len(patch) <= max_bytes else None


def _with_task(db: Reader, message: str) -> str:
    """A commit's message and, if a run made the commit, that run's task. A run's own commits name it too."""
    text = _OUR_TRAILERS.sub("", message).strip()[:_MAX_MESSAGE_CHARS]
    for named in _RUN_TRAILER.findall(message) or re.findall(r" of run (\w+)$", text):
        if records.ids_with_prefix(db, named, 1) == [named]:
            task = records.load(db, named).contract.task.strip()
            if task != text:
                text += f"\n\nIts task was: {task[:_MAX_MESSAGE_CHARS]}"
    return text


async def record_resolution(context: PhaseContext, tree: str) -> list[Concern]:
    """Note how `tree`, which has passed, was fitted to the last update. Return what makes that doubtful."""
    snapshot = context.snapshot
    update = snapshot.last_update
    if update is None or (update.resolution and not snapshot.progress.is_fitting_to_update):
        return []
    turns = [
        record
        for record in snapshot.history
        if record.id > update.after_phase and record.name == snapshot.workflow.resolver and record.is_finished
    ]
    if not turns and not update.conflicted_paths:
        return []
    git = context.workspaces.project_git(context.spec)
    edits = await to_thread.run_sync(diffs.between, git, snapshot.run.id, str(update.merged), tree)
    resolution = ConflictResolution(
        onto=update.onto,
        reason=update.reason,
        conflicts=[printable(path) for path in update.conflicted_paths],
        files=[file.path for file in edits.files[:_MAX_JUDGED_PATHS]],
        patch=edits.patch if edits.patch and len(edits.patch) <= _MAX_PATCH_CHARS else None,
    )
    if turns:
        resolution.summary = turns[-1].conclusion.text[-_MAX_MESSAGE_CHARS:] or None

    def record_resolution(db: Transaction) -> None:
        updates.record_resolution(db, update, resolution)

    await context.store.write(record_resolution)
    if context.step.is_recheck:
        return []
    return await to_thread.run_sync(_find_dropped_sides, git, update, tree)


def _find_dropped_sides(git: Git, update: UpdateRecord, tree: str) -> list[Concern]:
    concerns = []
    for path in update.conflicted_paths[:_MAX_JUDGED_PATHS]:
        file = dropped_sides.Versions(
            base=_content(git, update.old_base, path),
            own=_content(git, update.old_head, path),
            other=_content(git, update.new_base, path),
            marked=_content(git, update.merged, path),
            resolved=_content(git, tree, path),
        )
        loss = dropped_sides.describe_loss(file)
        if loss:
            concerns.append(Concern(kind="dropped_side", path=printable(path), text=loss))
    return concerns


def _content(git: Git, version: str | None, path: str) -> bytes | None:
    """A file in one version, or None if it lacks it. A file too large to have markers is stood for by its id."""
    blob = git.maybe("rev-parse", "--quiet", "--verify", f"{version}:{path}")
    if blob is None:
        return None
    size = git.maybe("cat-file", "-s", blob)
    if size is None or int(size) > _MAX_COMPARED_BYTES:
        return blob.encode()
    return git.attempt("cat-file", "blob", blob).output
