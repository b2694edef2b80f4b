"""Says what a git command would do.

Commands that change refs or config count as reaching outside the worktree. An agent has a private git directory, but
only a sandbox holds it to that.
"""

import re
from typing import NamedTuple

from harnessd.policy.acts import Risk
from harnessd.policy.arguments import Words, find_operands, find_option_values, has_option, host_of
from harnessd.policy.programs import ProgramEffects

# Options that come before the subcommand.
_OPTIONS_WITH_VALUE = ("-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env")
_HARMLESS_OPTIONS = ("--no-pager", "-P", "--no-optional-locks", "--literal-pathspecs")

_READING = frozenset(
    "status diff log show blame grep ls-files ls-tree rev-parse rev-list describe shortlog cat-file merge-base "
    "show-ref check-ignore diff-tree name-rev for-each-ref version --version".split()
)
# With these, a reading subcommand writes a file or runs a program.
_SIDE_EFFECTS = "-O --output --ext-diff --open-files-in-pager --filters"
# The value of one of these is text, however much it looks like a path.
_SEARCH_OPTION = re.compile(r"--(?:grep|author|format|pretty)=|-[SG]")
_LISTING_OPTIONS = {"-a", "-r", "-v", "-vv", "-l", "--list", "--all", "--show-current"}
_FETCHING = ("fetch", "pull", "clone", "ls-remote", "submodule")
_PUBLISHING = ("push", "send-email", "send-pack", "http-push")
# Subcommands that can lose work, each with the options that make it do so, or "" if it always can.
_DESTRUCTIVE = {
    **dict.fromkeys(("clean", "update-ref", "filter-branch", "filter-repo", "gc", "prune", "replace"), ""),
    "reset": "--hard",
    "checkout": "-f -B --force",
    "switch": "-f -C --force --discard-changes --force-create",
    "branch": "-d -D -f -m -M -C --delete --force --move",
    "tag": "-d -f --delete --force",
    "rm": "-r -f --force",
}
_DISCARDING_VERBS = ("drop", "clear", "expire", "delete", "remove", "prune")


class GitArguments(NamedTuple):
    """The arguments of git, split at the subcommand."""

    # The value of each `-C`.
    folders: list[str]
    # Other options that change how git behaves, with their values.
    options: list[str]
    # The subcommand and its arguments.
    words: list[str]


def split(arguments: Words) -> GitArguments:
    command = GitArguments([], [], list(arguments))
    words = command.words
    while words and words[0].startswith("-") and words[0] != "--version":
        option = words.pop(0)
        value = []
        if option in _OPTIONS_WITH_VALUE and words:
            value.append(words.pop(0))
        if option == "-C":
            command.folders.extend(value)
        elif option not in _HARMLESS_OPTIONS:
            command.options.extend([option, *value])
    return command


def find_effects(words: Words) -> ProgramEffects:
    """Say what a subcommand would do with its arguments."""
    verb, *arguments = words or ["version"]
    operands = find_operands(arguments)
    if verb == "stash" and operands[:1] not in (["list"], ["show"]):
        return ProgramEffects(Risk.FORBIDDEN, "git", remark="work in a stash would be left out of the run")
    options = [word for word in arguments if verb not in _READING or not _SEARCH_OPTION.match(word)]
    # As in `git show HEAD:.env`.
    paths_in_commits = [word.partition(":")[2] for word in operands if ":" in word]
    mentions = [*operands, *find_option_values(options), *paths_in_commits]
    effects = ProgramEffects(_find_risk(verb, arguments), "git", mentions=mentions, words_to_name=2)
    if verb in (*_FETCHING, *_PUBLISHING) and operands[:1] != ["status"]:
        return effects._replace(hosts=_find_hosts(operands))
    if verb in ("rm", "mv", "restore"):
        return effects._replace(trees=operands)
    return effects


def _find_hosts(operands: Words) -> list[str]:
    """Return the hosts of the URLs among the operands, or [""] if only a remote's name is given."""
    urls = [word for word in operands if re.match(r"\w+://|\w+@[\w.-]+:", word)]
    return [host_of(re.sub(r":(?!//).*", "", url)) for url in urls] or [""]


def _find_risk(verb: str, arguments: Words) -> Risk:
    operands = find_operands(arguments)
    if verb in _READING and has_option(arguments, _SIDE_EFFECTS):
        return Risk.ORDINARY
    if verb in _READING or _only_lists(verb, arguments):
        return Risk.NONE
    # The daemon stages the same files when the turn ends.
    if verb == "add" and {word for word in arguments if word.startswith("-")} <= {"-A", "--all", "-u", "--"}:
        return Risk.NONE
    if verb in ("fetch", "pull") and any(":" in refspec for refspec in operands[1:]):
        # Such a refspec moves one of the user's branches.
        return Risk.OUTSIDE
    if verb in _PUBLISHING:
        return Risk.PUBLISHING
    if _can_lose_work(verb, arguments):
        return Risk.DESTRUCTIVE
    if verb == "config" and not _is_config_query(arguments):
        return Risk.OUTSIDE
    if verb in ("remote", "worktree", "symbolic-ref", "maintenance"):
        return Risk.OUTSIDE
    return Risk.ORDINARY


def _only_lists(verb: str, arguments: Words) -> bool:
    """Whether a subcommand that can make changes is only asked to show something."""
    if verb in ("branch", "tag", "remote") and set(arguments) <= _LISTING_OPTIONS:
        return True
    if verb in ("stash", "worktree") and list(arguments) == ["list"]:
        return True
    return (verb, *arguments[:1]) in (("remote", "get-url"), ("branch", "--contains")) and len(arguments) <= 2


def _can_lose_work(verb: str, arguments: Words) -> bool:
    operands = find_operands(arguments)
    if verb in _DESTRUCTIVE and (not _DESTRUCTIVE[verb] or has_option(arguments, _DESTRUCTIVE[verb])):
        return True
    if verb in ("stash", "reflog", "worktree", "notes") and operands and operands[0] in _DISCARDING_VERBS:
        return True
    return verb in ("checkout", "restore") and "." in operands


def _is_config_query(arguments: Words) -> bool:
    if has_option(arguments, "-l --list --get --get-all") or find_operands(arguments)[:1] in (
        ["get"],
        ["list"],
    ):
        return True
    # As in `git config user.name`.
    return len(arguments) == 1 and "." in arguments[0]


def find_branch_entered(words: Words) -> str | None:
    """Return what a `switch` or `checkout` enters, if it may be a branch of the user's.

    A later commit would move that branch.
    """
    if words[:1] not in (["switch"], ["checkout"]) or "--" in words:
        return None
    operands = find_operands(words[1:])
    if len(operands) != 1 or has_option(words[1:], "-b -c -d --create --detach --orphan"):
        return None
    return operands[0]
