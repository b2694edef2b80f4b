"""The tutorial's commands work when they are pasted in order, and print what it shows."""

import re
import subprocess

import pytest

from tools.generate import ROOT


@pytest.mark.thorough
def test_the_tutorial_runs_as_it_is_written(world):
    blocks = re.findall(
        r"^```(sh|text)\n(.*?)^```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL | re.MULTILINE
    )
    script = "".join(text for kind, text in blocks if kind == "sh")
    shown = [line for kind, text in blocks if kind == "text" for line in text.splitlines()]
    # So that the world stops the tutorial's daemon if a command fails.
    world.home = world.scratch / "hctl-tutorial/state"

    done = subprocess.run(
        ["sh", "-e", "-c", script],
        cwd=world.scratch,
        env=world.env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )

    assert done.returncode == 0, done.stdout
    assert shown
    unread = iter(done.stdout.splitlines())
    for line in shown:
        pattern = ".*".join(map(re.escape, line.split("...")))
        assert any(re.fullmatch(pattern, printed) for printed in unread), (
            f"{line!r} is not in:\n{done.stdout}"
        )
    assert list(world.scratch.iterdir()) == []
