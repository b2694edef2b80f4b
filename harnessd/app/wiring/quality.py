"""Builds what runs evals, drafts proposals and distills capsules."""

from harnessd.api.daemon_parts import Daemon
from harnessd.app.wiring.feature import Feature
from harnessd.quality import distilling
from harnessd.quality.distilling import Distiller
from harnessd.quality.drafts import ProposalDrafter
from harnessd.quality.evaluator import Evaluator
from harnessd.quality.grading import Grader
from harnessd.quality.launching import EvalLauncher
from harnessd.quality.trials import TrialRunner
from harnessd.registry.catalogs import Catalogs
from harnessd.runs.commands.creation import RunCreator
from harnessd.runs.phases.one_shot_turn import OneShotTurns
from harnessd.runs.views.run_views import RunViews
from harnessd.runs.worktrees.worktrees import Worktrees
from harnessd.work.dispatcher import JobKind
from harnessd.workspace.workspaces import Workspaces


def wire(daemon: Daemon) -> Feature:
    store = daemon.store
    catalogs, workspaces = daemon.part(Catalogs), daemon.part(Workspaces)
    views, turns = daemon.part(RunViews), daemon.part(OneShotTurns)
    grader = Grader(store, workspaces, views, turns)
    trials = TrialRunner(
        store, daemon.dispatcher, daemon.part(Worktrees), daemon.part(RunCreator), views, grader
    )
    evaluator = daemon.add(Evaluator(store, daemon.folders, trials))
    daemon.add(EvalLauncher(store, daemon.clock, daemon.folders, daemon.git_runner, catalogs))
    daemon.add(ProposalDrafter(store, catalogs, workspaces, turns))
    distiller = daemon.add(Distiller(store, catalogs, workspaces, turns))
    return Feature(
        job_kinds=[JobKind(distilling.JOB, distiller.do_job, needs_worker=False)],
        awaited_tasks=[evaluator.run],
    )
