"""Attached runs: an interactive agent does the work in the user's own work tree, and the daemon proves it."""

from typing import Literal

from msgspec import Struct

from harness_protocol.calls import Cwd, Environment, Name, Write
from harness_protocol.runs import Run, Text


class StartAttached(Write[Run], kw_only=True):
    """Start a run whose work is all that differs from HEAD in the work tree at `cwd`.

    The project's checks must be trusted. If the work tree already has an attached run with this task, that run is
    returned. One with another task is ended.
    """

    method = "attach.start"

    cwd: Cwd
    env: Environment
    task: Text
    workflow: Literal["quick", "sdd"] = "quick"


class Checkpoint(Write[Run], kw_only=True):
    """Commit the work tree at `cwd` to the branch of its attached run. The user's files, index and branch stay as
    they are.
    """

    method = "attach.checkpoint"

    cwd: Cwd


class VerifyAttached(Write[Run], kw_only=True):
    """Start checking the work tree at `cwd`, in a clean checkout. A tree that has been judged is not checked again."""

    method = "attach.verify"

    cwd: Cwd
    env: Environment


class Trust(Struct, kw_only=True):
    """The commands that an attached run would run, how they would be judged, and whether they are trusted.

    `digest` covers all the `terms`.
    """

    digest: str
    is_trusted: bool
    terms: list[str]


class TrustChecks(Write[Trust], kw_only=True):
    """Trust the project's checks, if they still have this `digest`. Without one, only describe them.

    `revoke` withdraws all trust in the project.
    """

    method = "project.trust"
    human_only = True

    cwd: Cwd
    env: Environment
    digest: Name | None = None
    revoke: bool = False
