"""Limits what a confined agent can ask of the daemon: a short list of methods, about its own project alone.

The daemon is not confined. With any other method, an agent could have it start unconfined work, read any file, or
show another project.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

from anyio import to_thread
from msgspec import structs

from harness_protocol.calls import Call
from harness_protocol.decisions import ReadInbox
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.memories import AddMemory, GetMemory, ListMemories, MemoryHistory
from harness_protocol.recall import BuildContext, Search
from harness_protocol.registry import Resolve
from harness_protocol.repositories import locate
from harness_protocol.runs import ListRuns, RunRead, ShowRun
from harness_protocol.specs import ShowArtifact, ShowSpecStatus
from harness_protocol.symbols import FindReferences, ReadOutline
from harness_protocol.threads import ListThreads, ReadThread, ReadTimeline
from harnessd.api.context import Context
from harnessd.execution.children import ProjectBinding
from harnessd.projects.tracker import ProjectTracker
from harnessd.runs.state import records

# What the read-only MCP tools call, and `hctl search`, `timeline`, `context`, `outline`, `refs`,
# `memory add|get|ls|history` and `thread ls|show`.
OPEN_CALLS = (
    *(Search, BuildContext, ReadThread, ListThreads, ReadTimeline, ReadOutline, FindReferences),
    *(AddMemory, GetMemory, ListMemories, MemoryHistory),
    *(ListRuns, ShowRun, ReadInbox, ShowSpecStatus, ShowArtifact, Resolve),
)


async def bind(context: Context, call: Call[Any]) -> tuple[Context, Call[Any]]:
    """Return a confined agent's request as it is to be handled, in its own project. Raises FORBIDDEN."""
    binding = context.requester.binding
    assert binding, "the listener lets no other confined process in"
    _require_open(call)
    # The agent can make its checkout look like a part of any repository, so the project is found from the user's.
    location = await to_thread.run_sync(locate, str(binding.root))
    place = await context.daemon.part(ProjectTracker).follow(location, register=isinstance(call, AddMemory))
    place = place._replace(root=str(binding.checkout), cwd=_folder_in_checkout(binding, call))
    call = structs.replace(call, cwd=str(binding.root))
    if isinstance(call, RunRead) and call.run:
        call.run = await _find_run_of_project(context, binding, call.run)
    return replace(context, located=(location, place)), call


def _require_open(call: Call[Any]) -> None:
    if type(call) not in OPEN_CALLS:
        raise _forbidden(f"call {call.method}", "It may search, read and add to its project's memory.")
    if isinstance(call, AddMemory) and call.scope == "personal":
        raise _forbidden("save a personal memory, which every project sees", "Save it for the project.")
    # A tokenizer is a file or a download, and a build for a thread ends the one that its owner waits for.
    if isinstance(call, BuildContext) and (call.tokenizer or call.thread):
        raise _forbidden("name a tokenizer or a thread for a context", "Leave that out.")


def _forbidden(deed: str, hint: str) -> HarnessError:
    return HarnessError(ErrorCode.FORBIDDEN, f"An agent in a sandbox may not {deed}.", hint)


def _folder_in_checkout(binding: ProjectBinding, call: Call[Any]) -> str:
    """Return the folder from which a request's paths start: its own, unless that is outside the checkout."""
    folder = Path(getattr(call, "cwd", None) or "/")
    if folder.is_relative_to(binding.checkout) and ".." not in folder.parts:
        return str(folder)
    return str(binding.checkout)


async def _find_run_of_project(context: Context, binding: ProjectBinding, prefix: str) -> str:
    """Return the id of the project's run that starts with a prefix. No other project's id is let slip."""
    git_dir = (await context.daemon.git_runner.locate(str(binding.root))).git_dir
    ids = await context.daemon.store.read(lambda db: records.ids(db, git_dir=git_dir))
    found = [run_id for run_id in ids if run_id.startswith(prefix.strip().lower())]
    if len(found) != 1:
        message = f"{prefix!r} does not name one run of this project."
        raise HarnessError(ErrorCode.NOT_FOUND, message, "See `hctl ls`.")
    return found[0]
