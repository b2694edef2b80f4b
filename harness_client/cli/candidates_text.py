"""Formats the candidates of `hctl run --best-of` for people."""

import textwrap

from harness_client.cli.output import format_table, join_nonempty, safe
from harness_protocol.candidates import Candidate, OthersTests
from harness_protocol.runs import Run

_HEADER = ["", "RUN", "AGENT", "PROOF", "SHOWN", "CONCERNS", "OTHERS' TESTS", "LINES", "COST"]
_SHOWN = {True: "yes", False: "no", None: "-"}


def describe_candidates(run: Run) -> str:
    """Show a run's group as a table, best first, with the reasons for its order. Empty if it has no group."""
    if not run.candidates:
        return ""
    if all(candidate.rank is None for candidate in run.candidates):
        rows = [
            [_place_of(candidate), candidate.id, safe(candidate.agent), candidate.state]
            for candidate in run.candidates
        ]
        return "Candidates\n" + textwrap.indent(format_table(["", "RUN", "AGENT", "STATE"], rows), "  ")
    lines = [format_table(_HEADER, [_make_row(candidate) for candidate in run.candidates]), ""]
    for candidate in run.candidates:
        # The winner's reason has told of the runner-up.
        if candidate.why and (candidate.rank != 2 or candidate.is_chosen):
            lines.append(safe(f"{candidate.id}: {candidate.why}"))
    others = [candidate.id for candidate in run.candidates if not candidate.is_chosen]
    if run.candidacy in ("chosen", "leading") and not run.merged_commit and run.state != "COMPLETE":
        lines.append(f"To have another instead: `hctl diff {others[0]}`, then `hctl pick {others[0]}`.")
    return "Candidates\n" + textwrap.indent("\n".join(lines), "  ")


def _place_of(candidate: Candidate) -> str:
    place = str(candidate.rank or "-")
    return f"{place}*" if candidate.is_chosen else place


def _make_row(candidate: Candidate) -> list[str]:
    return [
        _place_of(candidate),
        candidate.id,
        safe(candidate.agent),
        candidate.proof or candidate.state,
        _SHOWN[candidate.shown],
        str(candidate.concerns),
        _describe_tests(candidate.others_tests),
        "-" if candidate.lines is None else str(candidate.lines),
        "unknown" if candidate.cost_usd is None else f"${candidate.cost_usd:g}",
    ]


def _describe_tests(tests: OthersTests) -> str:
    counts = {
        "passed": tests.passed,
        "failed": tests.failed,
        "disputed": tests.disputed,
        "not loaded": tests.not_loaded,
    }
    return join_nonempty(", ", [f"{count} {fate}" for fate, count in counts.items() if count]) or "-"
