"""What an agent may do: the rules, and the methods on them."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from harness_protocol.calls import Call, Cwd, Environment, Name, Write

Subject = Annotated[str, Meta(min_length=1, max_length=100_000, pattern=r"^[^\x00]*$")]


class Ruling(Struct, kw_only=True):
    """What the policy says of an operation. `effect` is allow, ask or deny, and `rule` what decided.

    `action` is read, edit, shell, network or tool, done in `folder`. `allowed_by` holds the rules that would
    allow it, and is empty if none can.
    """

    action: str
    subject: str
    effect: str
    rule: str
    folder: str = "."
    allowed_by: list[str] = []


class Rule(Struct, kw_only=True):
    """A rule of the policy, and where it comes from.

    `source` is config.toml, harness.toml, approval or import. Only the last two have an `id`.
    """

    effect: str
    rule: str
    source: str
    id: int | None = None
    agent: str | None = None
    everywhere: bool = False


class Rules(Struct, kw_only=True):
    """A list of rules."""

    rules: list[Rule]


class ListRules(Call[Rules], kw_only=True):
    """List the rules that hold in the project at `cwd`."""

    method = "policy.list"

    cwd: Cwd


class NewRule(Struct, kw_only=True):
    """A rule to import. One that holds `everywhere` counts as the user's own; any other counts as a project's."""

    effect: Literal["allow", "ask", "deny"]
    rule: Subject
    everywhere: bool = False


class ImportRules(Write[Rules], kw_only=True):
    """Store rules that were read from an agent's settings, and return those that are new."""

    method = "policy.import"
    human_only = True

    cwd: Cwd
    rules: Annotated[list[NewRule], Meta(max_length=5000)]
    dry_run: bool = False


class RemoveRules(Write[Rules], kw_only=True):
    """Remove rules that an approval or an import made."""

    method = "policy.remove"
    human_only = True

    ids: Annotated[list[Annotated[int, Meta(ge=1, le=2**53)]], Meta(min_length=1, max_length=5000)]


class CheckOperation(Call[Ruling], kw_only=True):
    """Say what a run in the project at `cwd` would do about an operation. Nothing is run."""

    method = "policy.check"

    cwd: Cwd
    env: Environment
    subject: Subject
    action: Literal["read", "edit", "shell", "network", "tool"] = "shell"
    agent: Name | None = None
    mode: Literal["safe", "yolo"] | None = None
    detach: bool = False
