"""Probes the runtimes that a run would get, with no daemon, for `hctl doctor` and `hctl demo`."""

import os
from pathlib import Path

from harness_protocol.errors import HarnessError
from harness_protocol.paths import Places
from harness_protocol.repositories import locate
from harnessd.adapters.runtimes import open_chosen_runtime
from harnessd.app.features import RUNTIMES
from harnessd.config.settings import SettingsFile
from harnessd.workspace import folders
from harnessd.workspace.learned_hosts import LearnedHosts


def report_runtimes(places: Places, cwd: str) -> dict[str, object]:
    """Return each role's runtime as `used`, or else its `problems`, and the project's `learned_hosts`.

    It changes nothing, and does blocking I/O.
    """
    config = SettingsFile(Path(places.config_file)).current().runtime
    used = {}
    problems = {}
    for role in ("agents", "checks"):
        try:
            used[role] = open_chosen_runtime(RUNTIMES, (), role, config, os.environ).used
        except HarnessError as error:
            problems[role] = error.as_json()
    record = folders.learned_hosts_file(Path(places.state), Path(locate(cwd).git_dir))
    learned = folders.read_file(record, LearnedHosts) or LearnedHosts()
    return {"used": used, "problems": problems, "learned_hosts": learned.hosts}
