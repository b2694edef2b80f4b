"""What the adapters share: reading a config, describing tool calls for the policy, and telling failures apart.

`title` is the agent's name in a message, and `said` is the agent's own text of an error.
"""

import glob
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from harnessd.adapters.agents.needs import Needs, with_linked_entries
from harnessd.execution.environment import home_of
from harnessd.policy.acts import Operation
from harnessd.workspace.agents import TurnFailure, TurnRequest

NEW_CONVERSATION = "[the earlier conversation cannot be resumed; starting a new one]"

_BUSY = (429, 503, 529)
_GATEWAY_FAILED = (408, 502, 504)
_UNREACHABLE = re.compile(
    r"ECONN(?:REFUSED|RESET|ABORTED)|ENOTFOUND|EAI_AGAIN|ETIMEDOUT|E(?:NET|HOST)(?:UNREACH|DOWN)"
    r"|connection ?(?:error|refused|reset|closed|failed|timed out|lost)"
    r"|(?:unable to|cannot|could not|failed to) connect"
    r"|network (?:error|is unreachable|is down)|no route to host|could not resolve host|name or service not known"
    r"|failure in name resolution|nodename nor servname|getaddrinfo|dns error|fetch failed|socket hang up"
    r"|socket connection was closed|error sending request|stream disconnected|request timed out",
    re.IGNORECASE,
)
_NO_CREDIT = re.compile(
    r"credit balance|insufficient[ _](?:quota|credits?|balance|funds)|out of credits?|billing (?:details|error)"
    r"|payment required|quota exceeded\. check your plan",
    re.IGNORECASE,
)
_MAX_SAID_CHARS = 1000


class Misconfigured(Exception):
    """The user's config for an agent's program cannot be read. The text names the file, and says why."""


def program(turn: TurnRequest) -> list[str]:
    """Return the command that starts the turn's agent."""
    return list(turn.definition.command or [turn.definition.host])


def folder_named_by(env: Mapping[str, str], variable: str, at_home: str) -> Path:
    """Return the folder that a variable names, or else its usual place in the home folder."""
    named = env.get(variable, "")
    if os.path.isabs(named):
        return Path(named)
    return home_of(env) / at_home


def table_at(value: object, *keys: str) -> dict[str, Any]:
    """Return the table that some keys lead to in a user's config, or an empty one if they lead to none."""
    for key in keys:
        value = value.get(key) if isinstance(value, Mapping) else None
    return value if isinstance(value, dict) else {}


def write_files(folder: Path, texts: Mapping[str, str]) -> None:
    """Write new files, by their paths from a folder that only the user can enter. Does blocking I/O."""
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8", "replace")


def link_skills(
    turn: TurnRequest, needs: Needs, folder: Path, *patterns: str, only_untracked: bool = False
) -> None:
    """Make a folder of links to the project's skills that match some globs. Does blocking I/O."""
    folder.mkdir(exist_ok=True)
    for relative, skill in turn.project_files.find(*patterns).items():
        is_in_worktree = skill.is_relative_to(turn.worktree.resolve())
        if not (skill / "SKILL.md").is_file() or (is_in_worktree and only_untracked):
            continue
        if not is_in_worktree:
            needs.read(skill)
        with suppress(FileExistsError):
            (folder / relative.name).symlink_to(skill)


def named_servers(turn: TurnRequest, defined: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Pick, from the MCP servers in the user's config for an agent, those that they have named for runs."""
    names = turn.workspace.runtime.config.mcp_servers
    return {name: table_at(defined, name) for name in names if table_at(defined, name)}


def rules_to_read(folders: Iterable[Path]) -> list[str]:
    """Write the rules that allow reading some folders, and what the links in them lead to. Does blocking I/O."""
    return [f"outside:read {glob.escape(str(path))}" for path in with_linked_entries(*folders)]


def first_text(arguments: Mapping[str, Any], *names: str) -> str | None:
    """Return the first of the named arguments that is a text and is not empty."""
    for name in names:
        value = arguments.get(name)
        if isinstance(value, str) and value:
            return value
    return None


def operation(action: Any, *subjects: str | None, folder: str | None = None) -> Operation:
    """Describe a tool call for the policy. Missing and repeated subjects are left out."""
    present = [subject for subject in subjects if subject]
    return Operation(action, tuple(dict.fromkeys(present)), folder or ".")


def glob_operation(folder: str | None, pattern: str | None) -> Operation:
    """Describe a search for files by a pattern, which can lead out of its folder just as a path can."""
    pattern = pattern or ""
    if re.search(r"\.\.|[{,][/~]", pattern):
        folder = ".."
    return operation("read", os.path.join(folder or ".", pattern))


def increase(total: float, earlier: float) -> float:
    """Return what a turn added to a conversation's total. A total that has fallen was started afresh."""
    if total < earlier:
        return total
    return total - earlier


def api_failure(
    title: str, status: object, said: str, login: str, resets_at: float | None = None
) -> TurnFailure:
    """Tell a failure of the model's API by its HTTP status. `login` says how to log in."""
    said = said[:_MAX_SAID_CHARS]
    if status == 402 or is_out_of_credit(said):
        return TurnFailure(
            "auth",
            f"{title}'s account is out of credit: {said}",
            "Add credit with its provider, or use another account.",
        )
    if status in (401, 403):
        return TurnFailure("auth", f"{title} is not logged in, or may not use its model: {said}", login)
    if status in _BUSY:
        return TurnFailure("rate_limit", f"{title} is rate limited: {said}", resets_at=resets_at)
    if status in _GATEWAY_FAILED or (not status and is_unreachable(said)):
        return unreachable(title, said)
    return TurnFailure(
        "outage", f"{title} cannot use its model: {said}", "Fix that, or wait for its API to recover."
    )


def is_out_of_credit(said: str) -> bool:
    """Return whether an error says that the account must be paid. Providers give that all sorts of statuses."""
    return bool(_NO_CREDIT.search(said))


def unprepared(title: str, error: Exception) -> TurnFailure:
    """Make the failure of an agent whose config cannot be read, or whose login cannot be had."""
    if isinstance(error, Misconfigured):
        return TurnFailure("outage", f"The config of {title} has a mistake. {error}", "Fix that file.")
    return TurnFailure(
        "auth", f"{title} has no login, since {error}", "Make that command work in your terminal."
    )


def is_unreachable(said: str) -> bool:
    """Return whether an error says that no answer came over the network.

    A bad certificate does not count, since waiting will not fix it.
    """
    return bool(_UNREACHABLE.search(said)) and not re.search(r"(?i)certificate", said)


def unreachable(title: str, said: str) -> TurnFailure:
    return TurnFailure("network", f"{title} cannot reach its model: {said[:_MAX_SAID_CHARS]}")


def usage_limit(title: str, said: str, resets_at: float | None) -> TurnFailure:
    return TurnFailure(
        "usage_limit", f"{title} has reached its usage limit: {said[:_MAX_SAID_CHARS]}", "", resets_at
    )


def stopped(title: str, said: str, *, is_refusal: bool = False) -> TurnFailure:
    """Make the failure of an agent that gave up, or refused the task."""
    if is_refusal:
        return TurnFailure(
            "refusal", f"{title} refused the task: {said[:_MAX_SAID_CHARS] or 'no reason given'}"
        )
    return TurnFailure("crash", f"{title} stopped: {said[:_MAX_SAID_CHARS] or 'no reason given'}")
