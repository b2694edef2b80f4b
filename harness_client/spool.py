"""The spool: a folder where a hook leaves its report while the daemon is not running. The daemon takes each file
once.
"""

import json
import os
import sys
import time
from typing import Any

from harness_protocol import capture, capture_choices
from harness_protocol.paths import Places, make_private_folder, open_private
from harness_protocol.repositories import branch_of, locate

MAX_FILES = 10_000


def keep(places: Places, report: dict[str, Any]) -> bool:
    """Write a report to the spool, without its secrets. Return False, and write nothing, if hooks are off for its
    project.
    """
    location = locate(report["cwd"])
    if not capture_choices.is_captured(places.state, location):
        return False
    text = report.get("text", "")
    output = report.get("output", "")
    kept = report | {
        "text": capture.cleaned(text),
        "output": capture.concise(text, output).partition("\n")[2],
        "branch": branch_of(location.root),
        # By the time that this is read, the repository may have moved, or another may be in its place.
        "mark": location.mark,
        "at": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
    }
    # The next answer brings the title again, when the daemon can tell whether it may be kept.
    kept.pop("title", None)
    for field in report.keys() & {"said", "missed"}:
        kept[field] = [message | {"text": capture.cleaned(message["text"])} for message in report[field]]
    make_private_folder(places.state)
    make_private_folder(places.spool)
    if len(os.listdir(places.spool)) >= MAX_FILES:
        raise OSError(f"the spool holds {MAX_FILES:,} messages, and takes no more")
    path = os.path.join(places.spool, f"{time.time_ns()}-{report['id']}")
    with open(path, "x", opener=open_private) as file:
        json.dump(kept, file)
    os.rename(path, f"{path}.json")
    return True


def start_daemon() -> None:
    """Start the daemon in the background, without waiting for it."""
    quiet = [(os.POSIX_SPAWN_OPEN, descriptor, os.devnull, os.O_RDWR, 0) for descriptor in range(3)]
    argv = [sys.executable, "-P", "-m", "harness_client.entry", "daemon", "start"]
    os.posix_spawn(sys.executable, argv, os.environ, file_actions=quiet, setpgroup=0)
