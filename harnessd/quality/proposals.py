"""Proposals as the database holds them, and what a person's decision does to the file."""

import difflib
import secrets
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from harness_protocol import files, user_text
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.proposals import Lesson, Proposal
from harnessd.config import toml_file
from harnessd.registry.catalog import Catalog
from harnessd.registry.definitions import SKILL_FILE
from harnessd.store import events
from harnessd.store.transaction import Reader, Transaction, Verbatim, as_json
from harnessd.workflow import loader

_MAX_LISTED = 20
_STATE_AFTER = {"approve": "active", "reject": "rejected", "rollback": "rolled_back"}


class ActiveVersion(NamedTuple):
    """The version of a skill or workflow that is in force. A built-in one is changed by a new file, at `path`."""

    kind: str
    name: str
    text: str
    path: Path
    is_built_in: bool


class ProposalRecord(Struct, kw_only=True):
    """A row of `proposals`: a change to one skill or workflow, with the file's whole text before and after."""

    id: str
    git_dir: str
    kind: str
    name: str
    path: str
    is_new_file: bool
    state: str
    rationale: str
    lessons: str
    agent: str
    decided_by: str | None
    created_at: str
    before: str
    after: str
    eval: str | None  # its latest eval that was not stopped
    verdict: str | None  # that eval's state

    def describe(self) -> Proposal:
        old, new = (plain(text).splitlines() for text in (self.before, self.after))
        diff = difflib.unified_diff(old, new, f"{self.name} (active)", f"{self.name} (proposed)", lineterm="")
        parts = {"diff": "\n".join(diff) + "\n", "lessons": msgspec.json.decode(self.lessons)}
        return msgspec.convert(msgspec.structs.asdict(self) | parts, Proposal)


def plain(text: str) -> str:
    """Return a text with no BOM, and with LF for its line ends."""
    return user_text.without_bom(text).replace("\r\n", "\n")


def active(catalog: Catalog, kind: str, name: str) -> ActiveVersion:
    """Load the version of a skill or workflow that is in force. Does blocking I/O."""
    name = name.strip().lower()
    known = loader.available(catalog)
    if kind == "skill":
        entry = catalog.require("skill", name)
        file = catalog.skill(entry).file
        scope = entry.scope
        relative = Path(name, SKILL_FILE)
    elif name in known:
        loader.load(known[name].path)
        file = known[name].path
        scope = known[name].scope
        relative = Path(f"{name}.toml")
    else:
        fix = f"{toml_file.did_you_mean(name, list(known))} A file must be in .harness/workflows."
        raise HarnessError(ErrorCode.NOT_FOUND, f"There is no workflow {name!r}.", fix)
    is_built_in = scope == "built-in"
    path = file
    if is_built_in:
        path = catalog.folder(kind, "project") / relative
    return ActiveVersion(kind, name, file.read_bytes().decode(), path, is_built_in)


def create(
    db: Transaction,
    git_dir: Path,
    old: ActiveVersion,
    text: str,
    rationale: str,
    lessons: Sequence[Lesson],
    agent: str,
) -> str:
    """Store a proposal to replace `old` with `text`, and return its id."""
    proposal_id = secrets.token_hex(4)
    db.insert(
        "proposals",
        id=proposal_id,
        git_dir=git_dir,
        kind=old.kind,
        name=Verbatim(old.name),
        path=old.path,
        is_new_file=old.is_built_in,
        state="proposed",
        rationale=rationale,
        lessons=as_json(lessons),
        agent=agent,
        created_at=db.now,
        before=Verbatim(old.text),
        after=Verbatim(text),
    )
    _record_event(db, find(db, git_dir, proposal_id))
    return proposal_id


def of_project(db: Reader, git_dir: Path, prefix: str = "") -> list[ProposalRecord]:
    """List a project's latest proposals whose ids start with `prefix`, each with its last eval."""
    sql = f"""SELECT p.*, e.id AS eval, e.state AS verdict FROM proposals p LEFT JOIN evals e ON e.number =
        (SELECT max(number) FROM evals WHERE proposal = p.id AND state != 'stopped')
        WHERE p.git_dir = ? AND substr(p.id, 1, ?) = ? ORDER BY p.number DESC LIMIT {_MAX_LISTED}"""
    return db.records(ProposalRecord, sql, git_dir, len(prefix), prefix)


def find(db: Reader, git_dir: Path, prefix: str) -> ProposalRecord:
    """Find the one proposal whose id starts with `prefix`. An empty prefix matches none."""
    found = of_project(db, git_dir, prefix.strip().lower() or "?")
    if len(found) == 1:
        return found[0]
    message = f"No proposal of this project starts with {prefix!r}."
    if found:
        message = f"Several proposals start with {prefix!r}."
    raise HarnessError(ErrorCode.NOT_FOUND, message, "See `hctl skill proposals`.")


def require_open(proposal: ProposalRecord, catalog: Catalog) -> None:
    """Raise unless a proposal is undecided or rolled back, and its file is as it was. Does blocking I/O."""
    _require_state(proposal, "proposed", "rolled_back")
    in_force = active(catalog, proposal.kind, proposal.name)
    if (plain(in_force.text), str(in_force.path)) != (plain(proposal.before), proposal.path):
        message = f"The {proposal.kind} {proposal.name} has changed since proposal {proposal.id} was drafted."
        raise HarnessError(ErrorCode.STALE, message, "Draft another with `hctl skill propose`.")


def carry_out(proposal: ProposalRecord, action: str, catalog: Catalog) -> None:
    """Change the file as a decision requires. Does blocking I/O.

    It can be repeated, after a crash that came before the decision was recorded.
    """
    path = Path(proposal.path)
    present = None
    if path.exists():
        present = plain(path.read_bytes().decode(errors="replace"))
    if action == "reject":
        _require_state(proposal, "proposed")
    elif action == "approve":
        _require_state(proposal, "proposed", "rolled_back")
        _require_passed(proposal)
        if present != plain(proposal.after):
            require_open(proposal, catalog)
            files.replace(path, proposal.after.encode(), 0o644)
    else:
        _require_state(proposal, "active")
        rolled_back = None if proposal.is_new_file else plain(proposal.before)
        if present not in (plain(proposal.after), rolled_back):
            fix = (
                f"Roll back any later proposal first, or undo it by hand: hctl skill proposals {proposal.id}"
            )
            raise HarnessError(ErrorCode.CONFLICT, f"{path} has changed since it was approved.", fix)
        _roll_back(proposal, path)


def record_decision(db: Transaction, proposal: ProposalRecord, action: str) -> str:
    db.update("proposals", proposal.id, state=_STATE_AFTER[action], decided_by=db.origin.actor)
    _record_event(db, find(db, Path(proposal.git_dir), proposal.id))
    return proposal.id


def _roll_back(proposal: ProposalRecord, path: Path) -> None:
    if not proposal.is_new_file:
        files.replace(path, proposal.before.encode())
        return
    path.unlink(missing_ok=True)
    # Otherwise an empty skill would hide the built-in one.
    with suppress(OSError):
        path.parent.rmdir()


def _require_state(proposal: ProposalRecord, *states: str) -> None:
    if proposal.state not in states:
        message = f"Proposal {proposal.id} is {proposal.state.replace('_', ' ')}."
        raise HarnessError(ErrorCode.CONFLICT, message, "See `hctl skill proposals`.")


def _require_passed(proposal: ProposalRecord) -> None:
    if proposal.verdict == "passed":
        return
    message = f"Proposal {proposal.id} has not passed an eval against the active version."
    fix = f"Run `hctl eval --proposal {proposal.id}`."
    if proposal.eval:
        fix = f"See `hctl eval show {proposal.eval}`."
    raise HarnessError(ErrorCode.CONFLICT, message, fix)


def _record_event(db: Transaction, proposal: ProposalRecord) -> None:
    summary = f"The change {proposal.id} to the {proposal.kind} {proposal.name} is {proposal.state.replace('_', ' ')}"
    scope = events.Scope(None, Path(proposal.git_dir))
    events.append(
        db, scope, "proposal.changed", None, summary=summary, proposal=proposal.id, state=proposal.state
    )
