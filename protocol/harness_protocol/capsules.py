"""Methods on capsules: the record of a conversation that is handed on to the next."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from harness_protocol.calls import Call, Cwd, Environment, Name, Write

# What an item of a capsule is:
#   objective   what the conversation is for
#   constraint  what the user forbids or demands
#   decision    what was chosen or approved
#   open        work that is unfinished
#   done        work that is finished, which ends the open items that it matches
#   progress    the edited files, the last command and the last answer
ItemKind = Literal["objective", "constraint", "decision", "open", "done", "progress"]


class CapsuleItem(Struct, kw_only=True):
    """A statement, and the `seq` of the message that it comes from. Unless it `is_distilled`, it is a quotation."""

    kind: ItemKind
    text: str
    seq: int
    is_distilled: bool = False


class Capsule(Struct, kw_only=True):
    """One version of a conversation's capsule. Version 0 has not been stored: no handoff has needed it yet.

    It covers the messages up to `through_seq`, and is `stale` once there are later ones. `distilled_by` names the
    agent that improved this version. `problem` says why the latest try at that failed.
    """

    thread: str
    branch: str
    version: int
    created_at: str
    through_seq: int
    stale: bool = False
    distilled_by: str | None = None
    problem: str | None = None
    items: list[CapsuleItem]


class Capsules(Struct, kw_only=True):
    """A list of capsules, the latest first."""

    capsules: list[Capsule]


class ListCapsules(Call[Capsules], kw_only=True):
    """List the capsule of each of the project's latest conversations or, given a `thread`, that one's versions."""

    method = "capsule.list"

    cwd: Cwd
    thread: Name | None = None
    limit: Annotated[int, Meta(ge=1, le=100)] = 10


class DistillCapsule(Write[Capsule], kw_only=True):
    """Have an agent improve a conversation's capsule, and return the new version.

    By default the agent is the project's, and the conversation is the one that would be handed on at `cwd`. The work
    is an outbox job, and goes on if the client leaves.
    """

    method = "capsule.distill"
    human_only = True

    cwd: Cwd
    env: Environment
    thread: Name | None = None
    agent: Name | None = None
    model: Name | None = None
