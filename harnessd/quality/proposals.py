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

_LISTED = 20
_DECIDED = {"approve": "active", "reject": "rejected", "rollback": "rolled_back"}


class Active(NamedTuple):
    """The version in force. One that is built in is changed by a new file of the project's, at `path`."""

    kind: str
    name: str
    text: str
    path: Path
    is_built_in: bool


class ProposalRecord(Struct, kw_only=True):
    """`eval` is its latest that was not stopped, and `verdict` that eval's state."""

    id: str
    project: str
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
    eval: str | None
    verdict: str | None

    def describe(self) -> Proposal:
        old, new = (plain(text).splitlines() for text in (self.before, self.after))
        diff = difflib.unified_diff(old, new, f"{self.name} (active)", f"{self.name} (proposed)", lineterm="")
        parts = {"diff": "\n".join(diff) + "\n", "lessons": msgspec.json.decode(self.lessons)}
        return msgspec.convert(msgspec.structs.asdict(self) | parts, Proposal)


def plain(text: str) -> str:
    return user_text.without_bom(text).replace("\r\n", "\n")


def active(catalog: Catalog, kind: str, name: str) -> Active:
    """Blocks."""
    name, known = name.strip().lower(), loader.available(catalog)
    if kind == "skill":
        entry = catalog.require("skill", name)
        file, scope, own = catalog.skill(entry).file, entry.scope, Path(name, SKILL_FILE)
    elif name in known:
        loader.load(known[name].path)
        file, scope, own = known[name].path, known[name].scope, Path(f"{name}.toml")
    else:
        fix = f"{toml_file.did_you_mean(name, list(known))} A file must be in .harness/workflows."
        raise HarnessError(ErrorCode.NOT_FOUND, f"There is no workflow {name!r}.", fix)
    is_built_in = scope == "built-in"
    path = catalog.folder(kind, "project") / own if is_built_in else file
    return Active(kind, name, file.read_bytes().decode(), path, is_built_in)


def create(
    db: Transaction,
    project: Path,
    old: Active,
    text: str,
    rationale: str,
    lessons: Sequence[Lesson],
    agent: str,
) -> str:
    proposal_id = secrets.token_hex(4)
    db.insert(
        "proposals",
        id=proposal_id,
        project=project,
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
    _tell(db, find(db, project, proposal_id))
    return proposal_id


def of_project(db: Reader, project: Path, prefix: str = "") -> list[ProposalRecord]:
    sql = f"""SELECT p.*, e.id AS eval, e.state AS verdict FROM proposals p LEFT JOIN evals e ON e.number =
        (SELECT max(number) FROM evals WHERE proposal = p.id AND state != 'stopped')
        WHERE p.project = ? AND substr(p.id, 1, ?) = ? ORDER BY p.number DESC LIMIT {_LISTED}"""
    return db.records(ProposalRecord, sql, project, len(prefix), prefix)


def find(db: Reader, project: Path, prefix: str) -> ProposalRecord:
    if len(found := of_project(db, project, prefix.strip().lower() or "?")) != 1:
        message = (
            f"{'Several proposals start' if found else 'No proposal of this project starts'} with {prefix!r}."
        )
        raise HarnessError(ErrorCode.NOT_FOUND, message, "See `hctl skill proposals`.")
    return found[0]


def require_open(proposal: ProposalRecord, catalog: Catalog) -> None:
    """Blocks."""
    _require_state(proposal, "proposed", "rolled_back")
    now = active(catalog, proposal.kind, proposal.name)
    if (plain(now.text), str(now.path)) != (plain(proposal.before), proposal.path):
        message = f"The {proposal.kind} {proposal.name} has changed since proposal {proposal.id} was drafted."
        raise HarnessError(ErrorCode.STALE, message, "Draft another with `hctl skill propose`.")


def carry_out(proposal: ProposalRecord, action: str, catalog: Catalog) -> None:
    """It can be repeated, after a crash that came before the decision was recorded. Blocks."""
    path = Path(proposal.path)
    present = plain(path.read_bytes().decode(errors="replace")) if path.exists() else None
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
        if present not in (plain(proposal.after), None if proposal.is_new_file else plain(proposal.before)):
            fix = (
                f"Roll back any later proposal first, or undo it by hand: hctl skill proposals {proposal.id}"
            )
            raise HarnessError(ErrorCode.CONFLICT, f"{path} has changed since it was approved.", fix)
        _roll_back(proposal, path)


def record_decision(db: Transaction, proposal: ProposalRecord, action: str) -> str:
    db.update("proposals", proposal.id, state=_DECIDED[action], decided_by=db.origin.actor)
    _tell(db, find(db, Path(proposal.project), proposal.id))
    return proposal.id


def _roll_back(proposal: ProposalRecord, path: Path) -> None:
    if not proposal.is_new_file:
        return files.replace(path, proposal.before.encode())
    path.unlink(missing_ok=True)
    # Or an empty skill would hide the built-in one.
    with suppress(OSError):
        path.parent.rmdir()
    return None


def _require_state(proposal: ProposalRecord, *states: str) -> None:
    if proposal.state not in states:
        message = f"Proposal {proposal.id} is {proposal.state.replace('_', ' ')}."
        raise HarnessError(ErrorCode.CONFLICT, message, "See `hctl skill proposals`.")


def _require_passed(proposal: ProposalRecord) -> None:
    if proposal.verdict != "passed":
        message = f"Proposal {proposal.id} has not passed an eval against the active version."
        fix = (
            f"See `hctl eval show {proposal.eval}`."
            if proposal.eval
            else f"Run `hctl eval --proposal {proposal.id}`."
        )
        raise HarnessError(ErrorCode.CONFLICT, message, fix)


def _tell(db: Transaction, proposal: ProposalRecord) -> None:
    summary = f"The change {proposal.id} to the {proposal.kind} {proposal.name} is {proposal.state.replace('_', ' ')}"
    scope = events.Scope(None, Path(proposal.project))
    events.append(
        db, scope, "proposal.changed", None, summary=summary, proposal=proposal.id, state=proposal.state
    )
