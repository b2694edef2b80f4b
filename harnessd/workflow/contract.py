"""The contract: all that a run must do and may spend, read from the user's checkout and then frozen."""

from msgspec import Struct, field

from harness_protocol.remotes import Issue
from harness_protocol.runs import Instruction, Mode
from harnessd.config import subfolders
from harnessd.config.project import Check, ProjectConfig
from harnessd.registry.personas import Persona
from harnessd.workflow.definition import REVISE, Workflow

# How evidence and prompts show the repository's pre-commit hook. The daemon starts the hook itself.
PRE_COMMIT_CHECK = Check(run="git hook run pre-commit", allow_no_tests=True)


class Choices(Struct, kw_only=True):
    """What the command line set. It wins over harness.toml, in later revisions and retries too."""

    agent: str | None = None
    workflow: str | None = None
    mode: Mode | None = None
    checks: list[str] = []
    must_pass: list[str] = []
    profile: str | None = None
    judge: bool | None = None
    title: str | None = None
    model: str | None = None
    max_attempts: int | None = None
    gates: list[str] = []
    # Where the project lies in its repository, as found from where the command was typed.
    subfolder: str = subfolders.ROOT


class AgentChoice(Struct):
    """The agent that takes a phase, and its model if that is not the agent's own."""

    agent: str
    model: str | None = None


class Ticket(Struct, kw_only=True):
    """An issue as it was when its run started. `text` is a stranger's: it is shown to agents, and nothing more.

    `states` holds the tracker's own id for each stage to which the issue may be moved.
    `host` is the GitHub server that it is on.
    """

    issue: Issue
    id: str
    host: str = ""
    text: str
    states: dict[str, str] = {}
    warnings: list[str] = []

    @property
    def task(self) -> str:
        return f"{self.issue.key}: {self.issue.title}"


class Contract(Struct, kw_only=True):
    """All that a run must do and may spend. It is stored by its hash, and a change makes a new revision.

    The task is redacted, as all recorded text is. Commands are kept exactly, since they are to be run.
    """

    task: str
    revision: int = 1
    config: ProjectConfig
    checks_from: str
    workflow: Workflow
    choices: Choices
    instructions: list[Instruction] = []
    # The id of the last phase record that began before the latest instruction.
    instructed_after: int = 0
    agent_by_phase: dict[str, AgentChoice] = field(default_factory=dict, name="cast")  # as it is stored
    personas: dict[str, Persona] = {}
    ticket: Ticket | None = None
    # The agent is told the task and nothing else, as it would be with no harness.
    is_bare: bool = False
    # Whether the repository's pre-commit hook must pass, besides the checks of `config`.
    has_pre_commit: bool = False

    @property
    def pre_commit_name(self) -> str:
        """The name of the hook's evidence."""
        return "pre-commit hook" if "pre-commit" in self.config.checks else "pre-commit"

    @property
    def all_checks(self) -> dict[str, Check]:
        """All that a proof needs evidence of."""
        if self.has_pre_commit:
            return {**self.config.checks, self.pre_commit_name: PRE_COMMIT_CHECK}
        return self.config.checks

    def agent_for(self, phase: str) -> AgentChoice:
        if phase == self.workflow.resolver:
            phase = REVISE
        return self.agent_by_phase.get(phase) or AgentChoice(self.config.agent)

    @property
    def model(self) -> str | None:
        """The model of the agent that begins the work. None if that is left to its host."""
        choice = self.agent_for(self.workflow.agent_phases()[0])
        return choice.model or self.config.agents[choice.agent].model
