"""Sibling commands spell their flags alike. docs/runs.md states these rules."""

import click
import pytest

from harness_client.cli.main import hctl

SHORT = {
    "--all": "-a",
    "--follow": "-f",
    "--last": "-n",
    "--limit": "-n",
    "--message": "-m",
    "--output": "-o",
    "--yes": "-y",
}
FOLLOWING = ("run", "retry", "revise", "update", "verify", "merge")
RETURNING = ("resume", "approve", "reject", "answer")


def commands(group=hctl, prefix=""):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands(command, f"{prefix}{name} ")
        else:
            yield prefix + name, command


def flags(command):
    return {flag for param in command.params for flag in param.opts}


def test_a_flag_has_the_same_short_form_everywhere():
    for name, command in commands():
        for param in command.params:
            # That one is a switch, and no count.
            if (name, param.opts) == ("context", ["--last"]):
                continue
            short = {flag for flag in param.opts if len(flag) == 2 and flag.startswith("-")} - {"-C"}
            assert short == {SHORT[flag] for flag in param.opts if flag in SHORT}, (name, param.opts)


@pytest.mark.parametrize(
    ("names", "shared"),
    [
        (FOLLOWING, {"--detach", "--timeout"}),
        (RETURNING, {"--follow"}),
        (
            ("run", "retry", "doc item"),
            {"--agent", "--model", "--max-attempts", "--next", "--land", "--detach"},
        ),
        (("ls", "inbox", "top", "events", "report"), {"--all"}),
    ],
)
def test_siblings_share_their_flags(names, shared):
    found = dict(commands())
    assert {name: shared - flags(found[name]) for name in names} == {name: set() for name in names}


def test_commands_that_change_runs_take_several():
    found = dict(commands())
    for name in {*FOLLOWING, *RETURNING, "pause", "cancel", "dismiss"} - {"run"}:
        assert any(param.nargs == -1 for param in found[name].params), name
