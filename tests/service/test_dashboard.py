"""The dashboard, driven by keys, against a live daemon."""

import os
from contextlib import asynccontextmanager
from functools import partial

import anyio
import pytest

from harness_client.tui.app import Dashboard
from tests.support import night
from tests.support.playbook import QUESTION, play
from tests.support.world import FIX

pytestmark = [pytest.mark.thorough, pytest.mark.anyio]


class Viewer:
    def __init__(self, pilot):
        self.app, self.press = pilot.app, pilot.press

    @property
    def screen(self):
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    async def sees(self, *texts):
        with anyio.move_on_after(30):
            while not all(text in self.screen for text in texts):  # noqa: ASYNC110
                await anyio.sleep(0.02)
            return
        raise AssertionError(f"{texts} is not in:\n{self.screen}")


@asynccontextmanager
async def opened(world, size=(80, 24)):
    async with Dashboard(str(world.repo), world.env).run_test(size=size, notifications=True) as pilot:
        yield Viewer(pilot)


async def beside(function, *args, **options):
    return await anyio.to_thread.run_sync(partial(function, *args, **options))


async def test_a_run_is_watched_live_and_approved_after_a_restart(world):
    world.settings("")
    hostile = r"printf '\033]0;title\007\033[2J[bold red]plain[/] words\n'"
    world.project(f"{hostile}; {world.gate('turn')}; {FIX}; echo 'off = true' > pytest.ini").hctl("status")
    async with opened(world) as viewer:
        await viewer.sees("Nothing waits for you", "0 waiting")
        await beside(world.run, "--detach", task="Fix [b]it[/b]")
        await viewer.press("2", "o")
        await viewer.sees("IMPLEMENTING", "Fix [b]it[/b]", "[bold red]plain[/] words", "1 working")
        assert "\x1b" not in viewer.screen and "title" not in viewer.screen

        await beside(world.hctl, "daemon", "stop")
        await viewer.sees("Disconnected", "Press s")
        world.open("turn")
        await beside(world.hctl, "status")
        await viewer.sees("AWAITING_HUMAN_APPROVAL", "1 waiting")
        await viewer.press("d")
        await viewer.sees("+off = true")
        await viewer.press("t")
        await viewer.sees("TOOK")

        await viewer.press("1")
        await viewer.sees("a to approve")
        await viewer.press("a")
        await viewer.sees("Approve exactly this", "pytest.ini", "+off = true")
        await viewer.press("escape")
        assert world.json("show")["approvals"][0]["status"] == "pending"
        await viewer.press("a")
        await viewer.sees("Approve exactly this")
        await viewer.press("y")
        await viewer.sees("READY_FOR_QA")
        await viewer.press("r")
        await viewer.sees("Tell the agent why")
        await viewer.press(*"no 2", "enter")
        await viewer.sees("Rejected")
    assert world.json("show")["instructions"][0]["text"] == "no 2"


async def test_output_is_followed_in_each_run_and_all_else_starts_at_its_top(world):
    world.project(f'seq -f "line %g" $(cat "$SCRATCH"/lines); {world.gate("turn")}')
    for count, lines in enumerate(("300", "1"), 1):
        (world.scratch / "lines").write_text(lines)
        world.run("--detach")
        world.reached("turn", count)
    async with opened(world, (80, 40)) as viewer:
        await viewer.press("2")
        await viewer.sees("Evidence of")
        for key, title, text in (("o", "Output of", "==>"), ("d", "Diff of", "It has changed nothing")):
            await viewer.press(key)
            await viewer.sees(title, text)
            assert text in viewer.screen.partition(title)[2].splitlines()[1]
        await viewer.press("o", "down")
        await viewer.sees("line 300")


async def test_questions_specs_memory_and_the_machine(world):
    world.settings("slots = 3")
    world.project(
        play(world, {"explore": {"exploration": "One file.", "questions": [QUESTION]}}),
        settings='workflow = "sdd"',
    )
    world.hctl("memory", "add", "Exports stream their rows")
    world.run(status=3)
    world.write({".claude/settings.json": "{}"}, world.env["HOME"])
    async with opened(world) as viewer:
        await viewer.sees("CLARIFYING", "Which word goes into the file?", "(recommended)")
        await viewer.press("w")
        await viewer.sees("your own words")
        await viewer.press("2", "enter")
        await viewer.sees("Answered")
        await viewer.press("3")
        await viewer.sees("sdd at verify", "proposal", "workflow")

        await viewer.press("4", "slash", *"stream", "enter")
        await viewer.sees("Exports stream their rows", "match with the strength")
        await viewer.press("end")
        await viewer.sees("of 2,000 tokens")
        await viewer.press("5")
        await viewer.sees("reviewer", "prove-work")
        await viewer.press("6")
        await viewer.sees("of 3 busy", "quarantined")
        await viewer.press("7")
        await viewer.sees("claude setup")
        await viewer.press("8")
        await viewer.sees("not set up", "hctl setup claude")
        await viewer.press("end")
        await viewer.sees("slots = 3")
    assert (world.folder / "user/.claude/settings.json").read_text() == "{}"


async def test_a_run_is_started_steered_commented_on_and_merged(world):
    world.settings("")
    night.project(world).hctl("status")
    async with opened(world, (100, 30)) as viewer:
        await viewer.sees("Nothing waits for you", "n New", "? Keys", "q Quit")
        await viewer.press("2", "n")
        await viewer.sees("New run")
        await viewer.press(*"wait", "enter")
        await viewer.sees("IMPLEMENTING")
        await viewer.press("X")
        await viewer.sees("y Cancel the run")
        await viewer.press("y")
        await viewer.sees("CANCELLED")
        world.agent("printf 'a\\nb\\n' > list.txt; echo $HARNESS_ATTEMPT > turn")
        await viewer.press("R")
        await viewer.sees("READY_FOR_QA")
        await viewer.press("1")
        await viewer.sees("Review it with")
        run = world.json("show")["id"]

        await viewer.press("c")
        await viewer.sees("0 comments to send")
        await viewer.press("j", "enter")
        await viewer.sees("What should change here")
        await viewer.press(*"no b", "enter")
        await viewer.sees("^ no b")
        await beside(world.hctl, "daemon", "stop")
        await viewer.press("s")
        await viewer.sees("comments are kept")
        await viewer.press("escape", "q")
        await viewer.sees("have not been sent")
        await viewer.press("escape")
        await beside(world.hctl, "status")
        await viewer.sees("Review it with")
        await viewer.press("c")
        await viewer.sees("^ no b")
        await viewer.press("s")
        revised = await beside(
            world.run_when, lambda found: found["attempt"] == 2 and found["outcome"] == "proved"
        )
        assert revised["instructions"][0]["text"].endswith("### list.txt:2\n> +b\n\nno b")

        world.commit({"other": ""})
        await viewer.press("2", "home")
        await viewer.sees("(1 behind)", f"Evidence of {run}")
        await viewer.press("u")
        await viewer.sees("is being updated")
        await beside(world.hctl, "wait", run)
        await viewer.press("m")
        await viewer.sees("Merge into main?")
        await viewer.press("y")
        await viewer.sees("COMPLETE")
        await viewer.press("1")
        await viewer.sees("1 landed", "What has happened")


def test_the_terminal_is_lent_to_an_editor_and_to_a_shell(world):
    world.settings("")
    run = world.project().run()
    world.script("editor", 'echo "editing $* in $(basename "$PWD")"; echo more >> value.txt')
    world.script("shell", 'echo "a shell in $(basename "$PWD")"')
    env = {
        "VISUAL": '"$SCRATCH/editor" -p',
        "SHELL": str(world.scratch / "shell"),
        "COLUMNS": "80",
        "LINES": "24",
    }
    folder = os.path.basename(run["worktree"])
    keys = {"Review it with": "E", "The work has changed": "T", "Press p to": "q"}
    screen = world.on_a_terminal("top", when=keys, env=env)
    assert f"editing -p ./value.txt in {folder}" in screen and f"a shell in {folder}" in screen


def test_it_opens_on_a_real_terminal_and_starts_the_daemon(world):
    world.settings("")
    screen = world.project().on_a_terminal(
        "top", when={"Nothing waits": "q"}, env={"COLUMNS": "80", "LINES": "24"}
    )
    assert "Inbox" in screen and world.error("top", status=2)
