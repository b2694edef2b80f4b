"""Methods on learned rules, and on memories that contradict each other."""

from typing import Annotated

from msgspec import Meta, Struct

from harness_protocol.calls import Call, Cwd, Write


class RuleEvidence(Struct, kw_only=True):
    """A sentence of the user's, and the message that it is in."""

    thread: str
    seq: int
    at: str
    text: str


class LearnedRule(Struct, kw_only=True):
    """A standing instruction or a repeated correction, in the user's own words. `memory.forget` drops it.

    `state` is active; faded, since the user has contradicted it; or overruled by a protected memory. `cause` is the
    id of that message or memory. Only an active rule is given to agents. `evidence` is oldest first.
    """

    id: str
    text: str
    state: str
    cause: str | None
    evidence: list[RuleEvidence]


class LearnedRules(Struct, kw_only=True):
    """A project's learned rules, the latest confirmed first."""

    rules: list[LearnedRule]


class ListLearnedRules(Call[LearnedRules], kw_only=True):
    """List the rules that have been learned from what the user typed in this project."""

    method = "memory.rules"

    cwd: Cwd


class ConflictSide(Struct, kw_only=True):
    """A memory, or a sentence of one of the user's messages."""

    id: str
    kind: str
    text: str
    at: str


class Conflict(Struct, kw_only=True):
    """A memory, and something later that contradicts it. Unless it is protected, the later wins for now."""

    earlier: ConflictSide
    later: ConflictSide


class Conflicts(Struct, kw_only=True):
    """The conflicts that are not settled."""

    conflicts: list[Conflict]


class ListConflicts(Call[Conflicts], kw_only=True):
    """List the memories that a later memory, or the user's later words, contradict."""

    method = "memory.conflicts"

    cwd: Cwd


class Settled(Struct, kw_only=True):
    """How many conflicts were settled, and the ids of the memories that lost."""

    settled: int
    expired: list[str]


class SettleConflicts(Write[Settled], kw_only=True):
    """Say which memories or messages hold. A memory that conflicts with them expires, unless it is named too."""

    method = "memory.settle"
    human_only = True

    cwd: Cwd
    keep: Annotated[
        list[Annotated[str, Meta(min_length=1, max_length=1000)]], Meta(min_length=1, max_length=100)
    ]
