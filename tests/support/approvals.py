"""Helps to bring a run to an approval."""

from tests.support.world import FIX

# An agent whose work passes, and is held because it changes the CI's settings.
TAMPER = f"{FIX}; echo 'off: true' > .gitlab-ci.yml"


def pending(run):
    """The id of a run's one pending approval."""
    [approval] = [approval for approval in run["approvals"] if approval["status"] == "pending"]
    return approval["id"]
