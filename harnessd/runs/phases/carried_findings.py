"""Keeps the findings that an update has only carried along the same, so that their approval still holds.

A finding's digest covers whole files, and so changes when the target has edited another part of one of them.
"""

from collections.abc import Collection, Sequence

from anyio import to_thread
from msgspec import structs

from harness_protocol.runs import Finding
from harnessd.git.repository import printable
from harnessd.proof.changed_files import MAX_LISTED
from harnessd.runs.phases.context import PhaseContext
from harnessd.runs.state import approvals


async def with_earlier_digests(context: PhaseContext, findings: list[Finding], tree: str) -> list[Finding]:
    """The findings of `tree`. One whose files only git's clean merge has changed gets the digest that it had."""
    update = context.snapshot.last_update
    if not findings or update is None or not (update.old_head and update.merged):
        return findings
    git = context.workspaces.project_git(context.spec)
    old_tree = await to_thread.run_sync(git.tree_of, update.old_head)
    run_id = context.snapshot.run.id
    earlier = await context.store.read(lambda db: approvals.findings_of_tree(db, run_id, old_tree))
    edited = await to_thread.run_sync(git.changed_paths, update.merged, tree)
    touched = {printable(path) for path in (*edited, *update.conflicted_paths)}
    return [_as_earlier(finding, earlier, touched) for finding in findings]


def _as_earlier(finding: Finding, earlier: Sequence[Finding], touched: Collection[str]) -> Finding:
    may_be_cut_short = max(len(finding.paths), len(finding.tests)) >= MAX_LISTED
    if not finding.paths or may_be_cut_short or any(path in touched for path in finding.paths):
        return finding
    # The diff has line numbers, which the merge may have moved.
    digests = {
        old.digest
        for old in earlier
        if structs.replace(old, digest=finding.digest, diff=finding.diff) == finding
    }
    if len(digests) != 1:
        return finding
    return structs.replace(finding, digest=digests.pop())
