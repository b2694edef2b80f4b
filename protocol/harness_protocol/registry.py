"""Methods on the definitions of agents and skills, and on profiles."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from harness_protocol.calls import Call, Cwd, Environment, Name, Write
from harness_protocol.conversations import Host

Kind = Literal["agent", "skill"]


class Definition(Struct, kw_only=True):
    """The definition of an agent or a skill.

    `scope` is project, user or built-in. `shadows` lists the scopes whose definition of the same name it hides.
    `digest` covers a skill's `attachments` too, and `source` is where it was added from. One that has a `problem`
    cannot be used. `ignored` names what in an agent's file means something only to its host.
    """

    kind: str
    name: str
    scope: str
    path: str
    description: str = ""
    digest: str = ""
    version: str | None = None
    source: str | None = None
    attachments: list[str] = []
    shadows: list[str] = []
    problem: str | None = None
    ignored: list[str] = []


class Definitions(Struct, kw_only=True):
    """A list of definitions."""

    definitions: list[Definition]


class ListDefinitions(Call[Definitions], kw_only=True):
    """List and validate the agents or skills that hold at `cwd`."""

    method = "registry.list"

    cwd: Cwd
    kind: Kind


class AddDefinition(Write[Definition], kw_only=True):
    """Copy in the agent's file or skill's folder at `path`, or else create a definition called `name`.

    `source` is recorded for a skill, in place of `path`. A definition that `replace` displaces is kept as a backup.
    """

    method = "registry.add"
    human_only = True

    cwd: Cwd
    kind: Kind
    scope: Literal["user", "project"] = "user"
    path: Cwd | None = None
    name: Name | None = None
    description: Annotated[str, Meta(max_length=1024)] | None = None
    source: Annotated[str, Meta(max_length=4096)] | None = None
    replace: bool = False


class SkillUse(Struct, kw_only=True):
    """One use of a skill, in the thread `by`. Only a run records the `digest` of what it used."""

    by: str
    at: str
    digest: str | None = None


class Resolution(Struct, kw_only=True):
    """The agent or skill that was chosen.

    `reasons` explain the choice. `definition` is null for a host or a command agent, which has none.
    """

    name: str
    reasons: list[str]
    definition: Definition | None = None
    instructions: str = ""
    model: str | None = None
    use_count: int = 0
    uses: list[SkillUse] = []


class Resolve(Call[Resolution], kw_only=True):
    """Choose an agent or a skill: by `name`, else the best fit for `task`, else the one that a run has in `phase`."""

    method = "registry.resolve"

    cwd: Cwd
    kind: Kind = "agent"
    name: Name | None = None
    task: Annotated[str, Meta(max_length=20_000)] | None = None
    phase: Name | None = None


class Rendering(Struct, kw_only=True):
    """An agent's definition in a host's own format.

    `path` is where `registry.sync` would put it. `warnings` say what the host cannot express.
    """

    path: str
    text: str
    warnings: list[str]


class Render(Call[Rendering], kw_only=True):
    """Write out an agent in a host's own format."""

    method = "registry.render"

    cwd: Cwd
    env: Environment
    name: Name
    host: Host


class SyncedFile(Struct, kw_only=True):
    """What `registry.sync` did with one file.

    `outcome` is written, unchanged, removed or kept, which comes with a `reason`.
    """

    path: str
    outcome: str
    reason: str | None = None


class Synced(Struct, kw_only=True):
    """What `registry.sync` did with each file."""

    files: list[SyncedFile]
    warnings: list[str]


class Sync(Write[Synced], kw_only=True):
    """Put agents and skills where these hosts load them. A file that the user owns or has edited is kept."""

    method = "registry.sync"
    human_only = True

    cwd: Cwd
    env: Environment
    hosts: list[Host]
    dry_run: bool = False


class Casting(Struct, kw_only=True):
    """The agent and model that a profile names for one phase. `source` is config.toml or harness.toml."""

    profile: str
    phase: str
    agent: str | None
    model: str | None
    source: str


class Profiles(Struct, kw_only=True):
    """All profiles, and which is active.

    `phases` are those that an agent takes in the project's workflow.
    """

    active: str
    phases: list[str] = []
    castings: list[Casting]


class ListProfiles(Call[Profiles], kw_only=True):
    """Give the agent and model that each profile names for each phase."""

    method = "profile.list"

    cwd: Cwd
