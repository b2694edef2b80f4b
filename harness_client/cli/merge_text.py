"""How a run stands to its target, and how its conflicts were resolved, as text."""

from textwrap import indent

from harness_client.cli.output import first_few, pluralize, safe
from harness_protocol.decisions import InboxItem
from harness_protocol.runs import ConflictResolution, Run

_MAX_PATCH_LINES = 30
_PATCH_HEADERS = ("diff --git ", "index ", "--- a/", "@@ ")
_REMOVED_MARKERS = ("-<<<<<<<", "-=======", "->>>>>>>")
_LANDING_WORDS = {"queued": "landing", "waiting": "waits to land", "stopped": "not landed"}


def describe_standing(run: Run | InboxItem) -> str:
    """A few words to follow a run's state. Empty if it is neither behind nor in the merge queue."""
    if run.landing == "updating" and run.outcome == "working":
        return "updating to land"
    if run.state != "READY_FOR_QA":
        return ""
    words = []
    if run.landing in _LANDING_WORDS:
        words.append(_LANDING_WORDS[run.landing])
    if run.conflicts:
        words.append("in conflict")
    elif run.behind and run.landing != "queued":
        words.append(f"{run.behind} behind")
    if words and run.concerns:
        words.append(pluralize(len(run.concerns), "concern"))
    return ", ".join(words)


def describe_resolution(resolution: ConflictResolution) -> str:
    """A resolution, apart from the change itself: what clashed, the agent's account, and its edits to git's merge."""
    clash = "the checks failed together"
    if resolution.conflicts:
        clash = f"conflicts in {', '.join(first_few(resolution.conflicts))}"
    lines = [f"Resolved against {resolution.onto[:8]}: {clash}"]
    if resolution.summary:
        lines.append(indent(safe(resolution.summary), "  "))
    patch = [
        line for line in safe(resolution.patch or "").splitlines() if not line.startswith(_PATCH_HEADERS)
    ]
    edits = [line for line in patch if line.startswith(("+", "-")) and not line.startswith("+++ ")]
    if edits and all(line.startswith(_REMOVED_MARKERS) for line in edits):
        lines.append("  Only the markers were removed, so both sides are kept.")
    elif edits:
        lines.append(indent("\n".join(patch[:_MAX_PATCH_LINES]), "  | "))
    if resolution.files and (not edits or len(patch) > _MAX_PATCH_LINES):
        lines.append(f"  In all, it changed: {', '.join(first_few(resolution.files))}")
    return "\n".join(lines)
