"""The plugin in a real Neovim, on an 80x24 terminal. Set SCREENSHOTS to a folder to keep its screens."""

import os
import subprocess
from itertools import count
from pathlib import Path

import psutil
import pytest

from tests.outside.editors import CART, EDITORS, MARKUP, Scenes
from tests.support.waiting import is_alive, until
from tools.generate import ROOT

pytestmark = pytest.mark.outside

INIT = f"""
vim.opt.runtimepath:prepend("{ROOT}/harness_client/editors/nvim")
vim.o.statusline = "%t:%l%=%{{%v:lua.require'harness'.statusline()%}}"
vim.o.laststatus = 3
vim.o.termguicolors = true
-- Off for root by default.
vim.o.modeline = true
vim.o.swapfile = false
"""


class Neovim:
    def __init__(self, world, env):
        self._world, self._env = world, env
        world.write({"init.lua": INIT, "tmux.conf": "set -g status off\n"}, world.scratch)
        self.open()

    def open(self):
        command = [EDITORS / "bin/nvim", "-i", "NONE", "-u", self._world.scratch / "init.lua"]
        pid = self._tmux("new-session", "-dP", "-F#{pane_pid}", "-x80", "-y24", *command)
        self._process = psutil.Process(int(pid))

    def _tmux(self, *args):
        scratch = self._world.scratch
        command = ["tmux", "-u", "-S", scratch / "tmux", "-f", scratch / "tmux.conf", *args]
        return subprocess.check_output(command, cwd=self._world.repo, env=self._env, text=True, timeout=60)

    def type(self, keys):
        self._tmux("send-keys", "-l", keys.replace("\n", "\r"))

    def shows(self, *texts, without=None, picture=None):
        screen = ""

        def is_shown():
            nonlocal screen
            screen = self._tmux("capture-pane", "-p")
            return all(text in screen for text in texts) and not (without and without in screen)

        try:
            until(is_shown, texts, pause_s=0.03)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{screen}") from None
        if picture and (folder := os.environ.get("SCREENSHOTS")):
            Path(folder, f"neovim-{picture}.ansi").write_text(self._tmux("capture-pane", "-peN"))
        return screen

    def on_row(self, text, keys):
        self.shows(text)
        self.type(f"gg/\\V{text}\n{keys}")

    def close(self):
        processes = [self._process, *self._process.children(recursive=True)]
        self._tmux("kill-server")
        until(lambda: not any(map(is_alive, processes)), "Neovim to exit")


@pytest.fixture
def scenes(world, remotes):
    return Scenes(world, remotes)


@pytest.fixture
def nvim(world, scenes):
    nvim = Neovim(world, scenes.editor_env | {"NOT_UTF8": os.fsdecode(b"\xff")})
    yield nvim
    nvim.close()


def test_a_day_in_neovim(world, scenes, nvim):
    each_state_says_what_to_do(scenes, nvim)
    a_failure_is_followed_to_its_line(world, scenes, nvim)
    findings_are_decided_as_shown_across_a_restart(world, scenes, nvim)
    a_question_leads_to_a_publication(world, scenes, nvim)
    an_operation_is_shown_whole(scenes, nvim)
    a_selection_becomes_a_memory(scenes, nvim)
    a_response_arrives_while_the_user_types(world, nvim)
    a_concern_is_followed_to_its_line(scenes, nvim)
    has_raised_no_error(world, nvim)
    a_run_is_started_commented_on_and_merged(world, scenes, nvim)
    has_raised_no_error(world, nvim)


def has_raised_no_error(world, nvim):
    nvim.type("\x1b:redir! > $SCRATCH/messages | silent messages | redir END | echo 'all' 'told'\n")
    nvim.shows("all told")
    assert "traceback" not in (world.scratch / "messages").read_text()


def each_state_says_what_to_do(scenes, nvim):
    nvim.shows("harness: offline")
    nvim.type(":Harness\n")
    nvim.shows("not running", "hctl daemon start", picture="offline")
    with scenes.broken_daemon(reload=lambda: nvim.type("R")):
        nvim.shows("Loading runs", "harness: loading")
    nvim.shows("over 16 MiB", "harness: error")
    scenes.start_daemon()
    nvim.shows("Run this in a repository", "R tries again", without="harness: ", picture="error")
    scenes.make_project()
    nvim.type("R")
    nvim.shows("No runs", "hctl run", "harness: idle")


def a_failure_is_followed_to_its_line(world, scenes, nvim):
    run = scenes.failing()
    nvim.shows(f"{run} implementing  Sum {MARKUP}\n", "harness: 1 working")
    nvim.type("L")
    nvim.shows("first words\n", without="last words")
    world.open("fail")
    nvim.shows("last words", "ValueError: no total", "harness: 1 failed", picture="logs")
    nvim.type(":doautocmd BufRead | echo 'width' &shiftwidth\n")
    nvim.shows("width 8")
    nvim.type("q")
    nvim.on_row("tests  failed", "d")
    nvim.shows("+raise ValueError", picture="diff")
    nvim.type("q")
    nvim.on_row("cart.py:4  ValueError: no total", "\n")
    nvim.shows("\ncart.py:4 ", "(1 of 1) tests: ValueError", picture="failure")
    nvim.type(":echo 'width' &shiftwidth expand('%:p:h:t')\n")
    nvim.shows(f"width 4 {Path(world.run_when('FAILED', run)['worktree']).name}")
    nvim.type("\x17j")


def findings_are_decided_as_shown_across_a_restart(world, scenes, nvim):
    run = scenes.tampering()
    first = scenes.approval(run)
    nvim.shows("needs approval", "harness: 1 waiting", picture="pane")
    nvim.on_row("! Review", "\n")
    nvim.shows(first, "+skip: 1\\x1b[8m", picture="review")
    nvim.type("rKeep CI on\n")
    second = scenes.assert_rejected_from_the_editor(run, first, "Keep CI on")

    nvim.shows(f"Rejected. Run {run}")
    nvim.type(f":Harness logs {run}\n")
    nvim.shows("turn 2")
    world.kill_daemon()
    nvim.shows("harness: offline")
    scenes.start_daemon()
    nvim.shows("harness: 1 waiting")

    nvim.type(":Harness approve\n")
    nvim.shows(second, "+skip: 2")
    world.hctl("reject", "--id", second, "--reason", "Not that either")
    third = scenes.approval(run, other_than=second)
    nvim.type("a1\n")
    nvim.shows(f"Approval {second} was rejected")
    assert scenes.approval(run) == third
    nvim.type(f":Harness review {run}\n")
    nvim.shows(third, "+skip: 3")
    nvim.type("a1\n")
    nvim.shows(f"Approved. Run {run}")
    nvim.type("2gt")
    assert nvim.shows("turn 3").count("turn 2") == 1
    nvim.type("q")
    nvim.shows("ready for QA  Speed up CI", "harness: 1 ready")
    assert scenes.decided(run, third)["status"] == "approved"


def a_question_leads_to_a_publication(world, scenes, nvim):
    run = scenes.asking()
    nvim.type("gg")
    nvim.shows(f"? Answer Which word? {MARKUP}")
    nvim.type(f":Harness answer {run}\n")
    nvim.shows("1: fixed (recommended): The check passes", picture="question")
    nvim.type("2\n")
    approval = scenes.approval(run)
    assert "patched" in world.hctl("spec", "show", "answers").stdout
    nvim.on_row("! Review Push", "a")
    nvim.shows(
        approval, f"harness/{run}, on origin", "Title      Fix the value", "  | ", picture="publication"
    )
    nvim.type("a1\n")
    scenes.assert_published()
    nvim.shows("harness: 2 ready")


def an_operation_is_shown_whole(scenes, nvim):
    run = scenes.operating()
    approval = scenes.approval(run)
    nvim.shows("harness: 1 waiting")
    nvim.type(f":Harness review {run}\n")
    nvim.shows(approval, "| mknod pipe p", "END", picture="operation")
    nvim.type("a2\n")
    assert scenes.decided(run, approval)["scope"] == "run"
    nvim.shows("harness: 3 ready")


def a_concern_is_followed_to_its_line(scenes, nvim):
    scenes.doubtful()
    nvim.type("\x1b:tabnew\n:Harness\n")
    nvim.shows("Files tax.py", "Shown by no test or check", "Not shown ")
    nvim.on_row("! Concern tax.py:3", "\n")
    nvim.shows("\ntax.py:3 ", "raise NotImplementedError")


def a_run_is_started_commented_on_and_merged(world, scenes, nvim):
    scenes.commentable()
    nvim.type(":Harness start List the fruit\n")
    run = scenes.started_from_the_editor("List the fruit")
    nvim.shows(f"{run} ready for QA")
    nvim.type(f":Harness diff {run}\n")
    nvim.on_row("+apples", "Vjc")
    nvim.shows("Comment:")
    nvim.type("Add plums\n")
    nvim.shows("+pears\n  ^ Add plums", picture="comment")

    nvim.close()
    nvim.open()
    nvim.type(":Harness\n")
    nvim.shows(f"{run} ready for QA")
    nvim.type(f":Harness diff {run}\n")
    nvim.shows("^ Add plums")

    world.kill_daemon()
    nvim.shows("harness: offline")
    nvim.type("s")
    nvim.shows("hctl daemon start")
    scenes.start_daemon()
    nvim.shows("^ Add plums", "ready", without="harness: offline")
    nvim.type("s")
    scenes.assert_commented(run, "Add plums")

    nvim.shows(f"{run} ready for QA")
    nvim.type(f":Harness merge {run}\n")
    nvim.shows(f"Merge {run} into main?")
    nvim.type("1\n")
    scenes.assert_merged(run)
    nvim.type("\x1b")


def a_selection_becomes_a_memory(scenes, nvim):
    nvim.type("q:edit cart.py\nx:Harness remember\n")
    nvim.shows("Write the file first")
    nvim.type("u2GVj:Harness remember\n\n")
    nvim.shows("Saved memory", "cart.py:2-3")
    nvim.type(":1,2Harness remember Prices are in euros\n")
    nvim.shows("Saved memory", "cart.py:1-2")
    assert scenes.memories() == {
        "cart.py:2-3": "\n".join(CART.splitlines()[1:]).strip(),
        "cart.py:1-2": "Prices are in euros",
    }


def a_response_arrives_while_the_user_types(world, nvim):
    path, typed = world.repo / "talk.md", [f"word{number}" for number in range(40)]
    world.hctl("doc", "new", "talk.md")
    nvim.type("\x1b:tabnew talk.md\n/boundary\nji" + "A question?\x1b:w\n")
    until(
        lambda: "A question?" in path.read_text() and world.json("doc", "check", "talk.md")["editor"],
        "the editor",
    )
    world.hctl("doc", "preflight", "talk.md")
    world.kill_daemon()
    nvim.type("oThe next ")
    nvim.shows("The next")

    world.write({"response": "The answer."}, world.scratch)
    with open(world.scratch / "response") as response:
        finalizing = world.spawn("doc", "finalize", "talk.md", stdin=response)
    for number in count():
        nvim.type(f"{typed[number % len(typed)]} " if number < len(typed) else "x\x7f")
        if number >= len(typed) and finalizing.poll() is not None:
            break
    assert finalizing.wait() == 0, finalizing.stderr.read()
    nvim.type("and on\x1b:w\n")
    until(lambda: "and on" in path.read_text(), "the save")
    before, _, after = path.read_text().partition("The answer.")
    assert "\u276f A question?" in before and f"-->\nThe next {' '.join(typed)} and on\n" in after
    assert "The next" not in world.git("show", "HEAD:talk.md")
    nvim.type(":undo 1\n")
    nvim.shows("A question?", without="The answer.")
