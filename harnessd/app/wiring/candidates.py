"""Builds what ranks the candidates of `hctl run --best-of`."""

from harnessd.api.daemon_parts import Daemon
from harnessd.app.wiring.feature import Feature
from harnessd.candidates.chooser import Chooser
from harnessd.candidates.comparing import CandidateComparer
from harnessd.runs.state.activity import RunActivity
from harnessd.runs.state.candidates import CandidateChosen
from harnessd.runs.views.run_views import RunViews
from harnessd.workspace.workspaces import Workspaces


def wire(daemon: Daemon) -> Feature:
    store = daemon.store
    activity = daemon.part(RunActivity)
    store.listen(CandidateChosen, activity.announce_change)
    comparer = CandidateComparer(store, daemon.part(Workspaces), daemon.part(RunViews))
    return Feature(tasks=[Chooser(store, comparer, activity).run])
