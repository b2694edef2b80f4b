"""Methods on what is learned from runs. No proposal or suggestion takes effect until a person accepts it."""

from typing import Literal

from msgspec import Struct

from harness_protocol.calls import Call, Cwd, Environment, Name, Write


class Lesson(Struct, kw_only=True):
    """Something that happened in several runs. `kind` is failure, repair or rejection."""

    kind: str
    summary: str
    runs: list[str]
    samples: list[str] = []


class Proposal(Struct, kw_only=True):
    """A change to a skill or a workflow, drafted by `agent`. `state` is proposed, active, rejected or rolled_back.

    `eval` is the id of its latest eval against the active version, and `verdict` is that eval's state.
    """

    id: str
    kind: str
    name: str
    path: str
    state: str
    rationale: str
    diff: str
    lessons: list[Lesson]
    agent: str
    eval: str | None = None
    verdict: str | None = None
    decided_by: str | None = None
    created_at: str


class Propose(Write[Proposal], kw_only=True):
    """Have an agent draft a change from what went wrong repeatedly in recent runs. Its output comes as progress.

    With neither `skill` nor `workflow`, it is for the skill that those runs used most, or else their workflow.
    """

    method = "proposal.draft"
    human_only = True

    cwd: Cwd
    env: Environment
    skill: Name | None = None
    workflow: Name | None = None
    agent: Name | None = None
    model: Name | None = None


class Proposals(Struct, kw_only=True):
    """A list of proposals."""

    proposals: list[Proposal]


class ListProposals(Call[Proposals], kw_only=True):
    """List the project's latest 20 proposals, or the one whose id starts with `id`."""

    method = "proposal.list"

    cwd: Cwd
    id: Name | None = None


class DecideProposal(Write[Proposal], kw_only=True):
    """Approve, reject or roll back a proposal.

    To be approved, it must have passed its eval. A file that has been edited meanwhile is never replaced.
    """

    method = "proposal.decide"
    human_only = True

    cwd: Cwd
    id: Name
    action: Literal["approve", "reject", "rollback"]


class Suggestion(Struct, kw_only=True):
    """Advice to protect or release a memory.

    `action` is protect or release, and `id` the memory's.
    """

    action: str
    id: str
    text: str
    reason: str


class Suggestions(Struct, kw_only=True):
    """A list of suggestions."""

    suggestions: list[Suggestion]


class SuggestMemories(Call[Suggestions], kw_only=True):
    """Say which memories may be worth protecting or releasing. It changes none."""

    method = "memory.suggest"

    cwd: Cwd
