"""Gathers the rules that hold for an agent: from both config files, and those given through hctl."""

import glob
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import cast

from harness_protocol import policy as wire
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.redaction import redact
from harnessd.config import hosts
from harnessd.config import rules as written
from harnessd.config.project import FILE_NAME, ProjectConfig
from harnessd.config.rules import EFFECTS, Effect, PolicyConfig
from harnessd.policy.acts import AgentFolders, Operation
from harnessd.policy.analysis import OperationAnalyzer
from harnessd.policy.decision import PolicyDecision
from harnessd.policy.rules import Author, PolicyRule, with_absolute_path
from harnessd.registry.personas import Persona
from harnessd.store import events
from harnessd.store.transaction import Reader, Transaction
from harnessd.workflow.contract import Contract

USERS_FILE = "config.toml"
FOR_THIS_RUN = "approved for this run"
_MAX_SUBJECT_CHARS = 100_000


def list_stored(db: Reader, git_dir: Path) -> list[wire.Rule]:
    """The rules that were given through hctl: those for every project, and those of this project's repositories."""
    sql = """SELECT *, git_dir IS NULL AS everywhere FROM rules WHERE git_dir IS NULL OR git_dir = ?1 OR git_dir IN (
        SELECT theirs.git_dir FROM project_folders own JOIN project_folders theirs USING (project)
        WHERE own.git_dir = ?1
    ) ORDER BY id"""
    return db.records(wire.Rule, sql, git_dir)


def approved_hosts(stored: Sequence[wire.Rule]) -> list[str]:
    """The hosts that `hctl approve --always` has allowed. A check needs what its agent did, such as a dependency."""
    approved = (written.split(rule.rule) for rule in stored if rule.source == "approval")
    return hosts.entries_for(pattern for action, pattern in approved if action == "network")


def list_configured(policy: PolicyConfig, source: str) -> list[wire.Rule]:
    """The rules of a config file's [policy] table."""
    return [
        wire.Rule(effect=effect, rule=rule, source=source, agent=agent, everywhere=source == USERS_FILE)
        for agent, table in [(None, policy), *policy.agents.items()]
        for effect in EFFECTS
        for rule in getattr(table, effect)
    ]


def in_force(
    users: PolicyConfig, contract: Contract, others: Sequence[wire.Rule], agent: str, home: str
) -> list[PolicyRule]:
    """All the rules that hold for one agent of a run. Does blocking I/O, to follow symlinks."""
    names = (None, agent.lower(), contract.config.agents[agent].host)
    every = [
        *list_configured(users, USERS_FILE),
        *list_configured(contract.config.policy, FILE_NAME),
        *others,
    ]
    if agent in contract.personas:
        every += _of_persona(contract.personas[agent])
    return [
        PolicyRule(
            cast(Effect, rule.effect), with_absolute_path(rule.rule, home), _author(rule), _origin(rule)
        )
        for rule in every
        if (rule.agent and rule.agent.lower()) in names
    ]


def _of_persona(persona: Persona) -> Iterator[wire.Rule]:
    source = f"the agent {persona.name}"
    for effect in EFFECTS:
        for rule in getattr(persona.rules, effect):
            yield wire.Rule(effect=effect, rule=rule, source=source, everywhere=persona.scope == "user")
    yield from allow_reading(persona.folders, source)


def allow_reading(folders: Sequence[str | Path], source: str) -> list[wire.Rule]:
    """Rules that allow reading these folders, though they lie outside the checkout."""
    return [
        wire.Rule(
            effect="allow", rule=f"outside:read {glob.escape(str(folder))}", source=source, everywhere=True
        )
        for folder in folders
    ]


def allow_agents_own(texts: Sequence[str]) -> list[wire.Rule]:
    """Rules that allow what an adapter names as its agent's own."""
    return [wire.Rule(effect="allow", rule=text, source="the agent's own", everywhere=True) for text in texts]


def make_analyzer(config: ProjectConfig, workspace: AgentFolders) -> OperationAnalyzer:
    return OperationAnalyzer(
        workspace,
        [check.shell_line for check in config.checks.values() if not check.hidden],
        config.formatters or [],
    )


def make_ruling(operation: Operation, decision: PolicyDecision, workspace: AgentFolders) -> wire.Ruling:
    """A decision as clients see it. Does blocking I/O.

    It has the paths that the operation really leads to, since a person may decide by it.
    """
    subjects = operation.subjects
    if operation.action in ("read", "edit") and "\0" not in operation.subject + operation.folder:
        subjects = tuple(workspace.display_path(operation.folder, path) for path in subjects)
    allowed_by = decision.allowed_by or ()
    return wire.Ruling(
        action=operation.action,
        subject=redact(", ".join(subjects))[:_MAX_SUBJECT_CHARS],
        effect=decision.effect,
        rule=decision.rule,
        folder=operation.folder
        if "\0" in operation.folder
        else workspace.display_path(".", operation.folder),
        # A rule is stored as it is, so none is made that would hold a secret.
        allowed_by=list(allowed_by) if all(redact(rule) == rule for rule in allowed_by) else [],
    )


def add(db: Transaction, git_dir: Path, rules: Sequence[wire.NewRule], source: str) -> list[wire.Rule]:
    """Store rules, and return those that are new."""
    known = {rule.id for rule in list_stored(db, git_dir)}
    for new in rules:
        sql = "INSERT OR IGNORE INTO rules (git_dir, effect, rule, source, created_at) VALUES (?, ?, ?, ?, ?)"
        db.execute(sql, None if new.everywhere else git_dir, new.effect, new.rule, source, db.now)
    added = [rule for rule in list_stored(db, git_dir) if rule.id not in known]
    if added:
        summary = f"Rules added by {source}: {len(added)}"
        events.append(db, events.Scope(None, git_dir), "policy.changed", None, summary=summary, added=added)
    return added


def remove(db: Transaction, ids: Sequence[int]) -> list[wire.Rule]:
    """Delete rules, and return them."""
    removed = []
    for rule_id in dict.fromkeys(ids):
        sql = "DELETE FROM rules WHERE id = ? RETURNING *, git_dir IS NULL AS everywhere"
        found = db.records(wire.Rule, sql, rule_id)
        if not found:
            raise HarnessError(ErrorCode.NOT_FOUND, f"There is no rule {rule_id}.", "See `hctl policy ls`.")
        removed += found
    summary = f"Rules removed: {len(removed)}"
    events.append(db, events.Scope(None, None), "policy.changed", None, summary=summary, removed=removed)
    return removed


def require_valid(rules: Sequence[wire.NewRule]) -> None:
    for new in rules:
        fix = written.fix_for(new.rule)
        if fix:
            raise HarnessError(ErrorCode.INVALID_PARAMS, f"{new.rule!r} is not a rule.", fix)


def _author(rule: wire.Rule) -> Author:
    if rule.source in ("approval", FOR_THIS_RUN):
        return Author.APPROVAL
    return Author.USER if rule.everywhere else Author.PROJECT


def _origin(rule: wire.Rule) -> str:
    return f"rule {rule.id}, from an {rule.source}" if rule.id else rule.source
