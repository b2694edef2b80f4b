"""The tables through which features join the daemon: agents, runtimes, subscriptions and kinds of phase.

Handlers are listed in api/handlers.py. A feature's long-lived parts, its jobs and its tasks are in wiring/.
"""

from collections.abc import Mapping
from functools import partial

from harnessd.adapters.agents.acp import AcpAgent
from harnessd.adapters.agents.claude import ClaudeAgent
from harnessd.adapters.agents.codex import CodexAgent
from harnessd.adapters.agents.command import CommandAgent
from harnessd.adapters.agents.opencode import OpenCodeAgent
from harnessd.adapters.runtimes import auto, bubblewrap, container, process
from harnessd.api.daemon_parts import Daemon
from harnessd.bridge import project_changes as bridge_records
from harnessd.candidates import choosing
from harnessd.config.settings import RuntimeName
from harnessd.delivery import project_changes as delivery_records
from harnessd.delivery import proposing, pull_requests
from harnessd.documents import item_runs
from harnessd.documents import project_changes as document_records
from harnessd.execution.runtimes import RuntimeOpener
from harnessd.memory import project_changes as memory_records
from harnessd.memory.building import ContextBuilder
from harnessd.projects import changes
from harnessd.quality import project_changes as quality_records
from harnessd.registry import project_changes as skill_records
from harnessd.runs.engine import cleanup, notifications
from harnessd.runs.phases import audit, checks, learn, production, review, run_memory
from harnessd.runs.phases.agent import AgentPhase
from harnessd.runs.phases.context import PerformPhase
from harnessd.runs.phases.policy_gate import PolicyGates
from harnessd.runs.state import base_outcomes, merge_queue, run_queue, transitions
from harnessd.runs.state import project_changes as run_records
from harnessd.runs.state.activity import RunActivity
from harnessd.runs.state.candidates import CandidateChosen
from harnessd.runs.state.closing import Completing
from harnessd.runs.state.gates import GateApproved
from harnessd.runs.state.records import RunCreated
from harnessd.runs.state.transitions import Transition
from harnessd.store.transaction import Subscription, Subscriptions
from harnessd.work import outbox
from harnessd.workspace.agents import Agent

# The adapter for each kind of agent program, by the name that `host` has in harness.toml.
AGENTS: Mapping[str, Agent] = {
    "claude": ClaudeAgent(),
    "codex": CodexAgent(),
    "opencode": OpenCodeAgent(),
    "acp": AcpAgent(),
    "command": CommandAgent(),
}

# What opens each runtime, by the name that it has under [runtime] in config.toml.
RUNTIMES: Mapping[RuntimeName, RuntimeOpener] = {
    "auto": auto.open_runtime,
    "process": process.open_runtime,
    "sandbox": bubblewrap.open_runtime,
    "container": container.open_runtime,
}

# What is called inside the transaction that publishes an event, in this order.
SUBSCRIPTIONS: Subscriptions = [
    Subscription(outbox.Quarantined, transitions.block_for_job),
    Subscription(RunCreated, pull_requests.inherit_on_retry),
    Subscription(RunCreated, item_runs.inherit_on_retry),
    Subscription(RunCreated, merge_queue.inherit_on_retry),
    Subscription(RunCreated, choosing.join_on_retry),
    Subscription(Transition, choosing.follow_transition),
    Subscription(Transition, merge_queue.follow_transition),
    Subscription(Transition, run_queue.review_after_transition),
    Subscription(Transition, run_memory.record_when_stopped),
    Subscription(Transition, cleanup.clean_up_after_transition),
    Subscription(Transition, item_runs.finish_when_landed),
    Subscription(Transition, pull_requests.sync_after_transition),
    Subscription(Transition, notifications.notify_after_transition),
    Subscription(merge_queue.LandingEnded, notifications.notify_after_landing),
    Subscription(run_queue.RunHeld, notifications.notify_when_at_rest),
    Subscription(transitions.CameToRest, notifications.notify_when_at_rest),
    Subscription(CandidateChosen, pull_requests.sync_after_choice),
    Subscription(GateApproved, choosing.refuse_publication),
    Subscription(GateApproved, pull_requests.publish_when_approved),
    Subscription(Completing, learn.learn_when_completing),
    # This one finds its runs by their old git directory, which the next one changes.
    Subscription(changes.RepositoryMoved, document_records.on_repository_moved),
    Subscription(changes.RepositoryMoved, run_records.on_repository_moved),
    Subscription(changes.RepositoryMoved, quality_records.on_repository_moved),
    Subscription(changes.RepositoryMoved, bridge_records.on_repository_moved),
    Subscription(changes.FilesMoved, memory_records.on_files_moved),
    Subscription(changes.FilesMoved, document_records.on_files_moved),
    Subscription(changes.FolderLeftProject, memory_records.on_folder_left),
    Subscription(changes.CaptureSwitched, memory_records.on_capture_switched),
    Subscription(changes.ProjectsJoined, memory_records.on_joined),
    Subscription(changes.ProjectsJoined, skill_records.on_joined),
    # Rows that refer to runs must go before the runs do.
    Subscription(changes.ProjectForgotten, quality_records.on_forgotten),
    Subscription(changes.ProjectForgotten, delivery_records.on_forgotten),
    Subscription(changes.ProjectForgotten, run_records.on_forgotten),
    Subscription(changes.ProjectForgotten, base_outcomes.on_forgotten),
    Subscription(changes.ProjectForgotten, bridge_records.on_forgotten),
    Subscription(changes.ProjectForgotten, document_records.on_forgotten),
    Subscription(changes.ProjectForgotten, memory_records.on_forgotten),
    Subscription(changes.ProjectForgotten, skill_records.on_forgotten),
]


def phase_kinds(daemon: Daemon) -> Mapping[str, PerformPhase]:
    """What performs each kind of phase. The names are those of `TRAITS` in workflow/phase_kinds.py."""
    gates = PolicyGates(AGENTS, daemon.settings_file, daemon.part(RunActivity).changed)
    agent_phase = AgentPhase(AGENTS, gates, daemon.part(ContextBuilder))
    return {
        "agent": agent_phase.work,
        "reading": agent_phase.read,
        "checks": checks.perform,
        "review": partial(review.perform, gates),
        "audit": audit.perform,
        "pull-request": proposing.perform_phase,
        "production": production.perform,
    }
