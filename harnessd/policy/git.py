"""What a git command does. A run's worktree shares its refs and config with the user's repository."""

import re

from harnessd.policy.acts import Risk
from harnessd.policy.programs import ProgramEffects, Words, has_option, host_of, operands, option_values

_WITH_VALUE = ("-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env")
_IDLE_OPTIONS = ("--no-pager", "-P", "--no-optional-locks", "--literal-pathspecs")
_READING = frozenset(
    "status diff log show blame grep ls-files ls-tree rev-parse rev-list describe shortlog cat-file merge-base "
    "show-ref check-ignore diff-tree name-rev for-each-ref version --version".split()
)
_SIDE_EFFECTS = "-O --output --ext-diff --open-files-in-pager --filters"
_SEARCH_OPTION = re.compile(r"--(?:grep|author|format|pretty)=|-[SG]")
_LISTING_OPTIONS = {"-a", "-r", "-v", "-vv", "-l", "--list", "--all", "--show-current"}
_FETCHING = ("fetch", "pull", "clone", "ls-remote", "submodule")
_PUBLISHING = ("push", "send-email", "send-pack", "http-push")
# Each with the options that make it so, if it is not always.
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


def split(arguments: Words) -> tuple[list[str], list[str], Words]:
    """The folders of `-C`, other options that change how git behaves, and the subcommand with its words."""
    folders, options, rest = [], [], list(arguments)
    while rest and rest[0].startswith("-") and rest[0] != "--version":
        option = rest.pop(0)
        value = [rest.pop(0)] if option in _WITH_VALUE and rest else []
        if option == "-C":
            folders += value
        elif option not in _IDLE_OPTIONS:
            options += [option, *value]
    return folders, options, rest


def find_effects(words: Words) -> ProgramEffects:
    verb, arguments = (words[0], words[1:]) if words else ("version", ())
    given = operands(arguments)
    if verb == "stash" and given[:1] not in (["list"], ["show"]):
        return ProgramEffects(
            Risk.FORBIDDEN, "git", remark="the stash is the user's, shared by all worktrees"
        )
    values = option_values(
        [word for word in arguments if verb not in _READING or not _SEARCH_OPTION.match(word)]
    )
    # As in `git show HEAD:.env`.
    mentions = [*given, *values, *(word.partition(":")[2] for word in given if ":" in word)]
    hosts = [
        host_of(re.sub(r":(?!//).*", "", word)) for word in given if re.match(r"\w+://|\w+@[\w.-]+:", word)
    ]
    is_remote = verb in (*_FETCHING, *_PUBLISHING) and given[:1] != ["status"]
    return ProgramEffects(
        _risk(verb, arguments, given),
        "git",
        mentions=mentions,
        hosts=(hosts or [""]) * is_remote,
        words_to_name=2,
        trees=given * (verb in ("rm", "mv", "restore")),
    )


def _risk(verb: str, arguments: Words, given: list[str]) -> Risk:
    if verb in _READING:
        return Risk.ORDINARY if has_option(arguments, _SIDE_EFFECTS) else Risk.NONE
    if verb in ("branch", "tag", "remote") and set(arguments) <= _LISTING_OPTIONS:
        return Risk.NONE
    if verb in ("stash", "worktree") and list(arguments) == ["list"]:
        return Risk.NONE
    if (verb, *arguments[:1]) in (("remote", "get-url"), ("branch", "--contains")) and len(arguments) <= 2:
        return Risk.NONE
    if verb in ("fetch", "pull") and any(":" in refspec for refspec in given[1:]):
        return Risk.OUTSIDE
    if verb in _PUBLISHING:
        return Risk.PUBLISHING
    if verb in _DESTRUCTIVE and (not _DESTRUCTIVE[verb] or has_option(arguments, _DESTRUCTIVE[verb])):
        return Risk.DESTRUCTIVE
    if verb in ("stash", "reflog", "worktree", "notes") and given and given[0] in _DISCARDING_VERBS:
        return Risk.DESTRUCTIVE
    if verb in ("checkout", "restore") and "." in given:
        return Risk.DESTRUCTIVE
    if verb == "config":
        is_query = has_option(arguments, "-l --list --get --get-all") or given[:1] in (["get"], ["list"])
        return Risk.ORDINARY if is_query or (len(arguments) == 1 and "." in arguments[0]) else Risk.OUTSIDE
    return Risk.OUTSIDE if verb in ("remote", "worktree", "symbolic-ref", "maintenance") else Risk.ORDINARY


def branch_entered(words: Words) -> str | None:
    """What may be a branch of the user's, which a later commit would then move."""
    given = operands(words[1:])
    is_switch = words[:1] in (["switch"], ["checkout"]) and "--" not in words and len(given) == 1
    return (
        given[0] if is_switch and not has_option(words[1:], "-b -c -d --create --detach --orphan") else None
    )
