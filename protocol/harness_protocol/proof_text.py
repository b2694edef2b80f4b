"""The words for what a proof shows, which the receipt, the notification and the pull request share."""

from collections.abc import Sequence

from harness_protocol.runs import Concern

NOT_SHOWN = "No test or check was seen to depend on this change."


def describe_concern(concern: Concern) -> str:
    """Say what was seen, after its place."""
    if concern.path and concern.line:
        return f"{concern.path}:{concern.line}: {concern.text}"
    if concern.path:
        return f"{concern.path}: {concern.text}"
    return concern.text


def describe_shown(shown: bool | None, shown_by: Sequence[str], most: int = 3) -> str:
    """Say in a sentence whether the change is shown, and by what. It is empty before the proof."""
    if shown is None:
        return ""
    if not shown:
        return NOT_SHOWN
    names = ", ".join(shown_by[:most])
    if len(shown_by) > most:
        names += f" and {len(shown_by) - most} more"
    return f"The change is shown by {names}."
