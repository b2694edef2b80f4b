"""The packaged extension in real code-server, under Chromium. Set SCREENSHOTS to a folder to keep its screens."""

import json
import os
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.outside.editors import CART, EDITORS, MARKUP, Scenes
from tests.support.waiting import is_alive, until
from tools.generate import ROOT

pytestmark = pytest.mark.outside

SETTINGS = {
    "chat.disableAIFeatures": True,
    "editor.cursorBlinking": "solid",
    "editor.minimap.enabled": False,
    "extensions.autoCheckUpdates": False,
    "files.autoSave": "off",
    "git.enabled": False,
    "remote.autoForwardPorts": False,
    "workbench.reduceMotion": "on",
    "workbench.secondarySideBar.defaultVisibility": "hidden",
    "workbench.startupEditor": "none",
}
# Chromium resolves no name, so the page reaches only code-server.
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-software-rasterizer",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
STATUS, VIEW = ".part.statusbar", ".part.sidebar"
EDITOR, TOASTS, PICKER = ".part.editor", ".notifications-toasts", ".quick-input-widget"


class Workbench:
    def __init__(self, page):
        self.page = page

    def shows(self, part, *texts, without=None, picture=None):
        shown = ""

        def is_shown():
            nonlocal shown
            # Layout adds spaces of several kinds, and breaks long lines.
            shown = " ".join(
                " ".join(self.page.locator(part).all_inner_texts()).replace("\u200b", "").split()
            )
            return all(text in shown for text in texts) and not (without and without in shown)

        try:
            until(is_shown, texts, pause_s=0.05)
        except AssertionError as error:
            picture = "timeout"
            raise AssertionError(f"{error}\n{shown}") from None
        finally:
            if picture and (folder := os.environ.get("SCREENSHOTS")):
                self.page.screenshot(path=Path(folder, f"vscode-{picture}.png"))

    def row(self, text):
        return self.page.locator(f"{VIEW} .monaco-list-row", has_text=text).first

    def row_button(self, run, button):
        row = self.page.locator(f'{VIEW} .monaco-list-row[aria-level="1"]', has_text=run)
        row.hover()
        row.get_by_role("button", name=button).click()

    def open_diff(self, run, text):
        """A click is lost if the view redraws its row meanwhile, as it does while a run settles."""
        line = self.page.locator(f"{EDITOR} .view-line", has_text=text)

        def is_open():
            if not line.count():
                self.row_button(run, "Open Diff")
            return line.count()

        until(is_open, f"a diff with {text}", pause_s=1)
        return line

    def lens(self, title):
        self.page.locator(".codelens-decoration a:visible", has_text=title).click()

    def pick(self, text):
        self.page.locator(f"{PICKER} .monaco-list-row", has_text=text).first.click()

    def command(self, title):
        self.page.keyboard.press("F1")
        self.page.locator(f"{PICKER} input:visible").fill(f">{title}")
        self.pick(title)

    def enter(self, title, text):
        self.shows(PICKER, title)
        self.page.locator(f"{PICKER} input:visible").fill(text)
        self.page.keyboard.press("Enter")


@pytest.fixture
def scenes(world, remotes):
    return Scenes(world, remotes)


@pytest.fixture
def server(world, scenes):
    """The address of a code-server that has the extension installed."""
    data, log = world.folder / "code", world.folder / "code.log"
    world.write({"User/settings.json": json.dumps(SETTINGS)}, data)
    # Its own launcher splits arguments at spaces, and takes any node on PATH.
    command = [EDITORS / "bin/node", EDITORS / "share/code-server/out/node/entry.js"]
    command += ["--user-data-dir", data, "--extensions-dir", data / "extensions"]
    # VSCODE_CLI keeps a login shell from replacing the world's PATH.
    env = scenes.editor_env | {"EXTENSIONS_GALLERY": "{}", "VSCODE_CLI": "1"}
    options = {"env": env, "stdin": subprocess.DEVNULL}
    subprocess.run([*command, "--install-extension", ROOT / "dist/harnessd.vsix"], check=True, **options)
    command += ["--auth", "none", "--bind-addr", "127.0.0.1:0", "--disable-workspace-trust"]
    command += ["--disable-telemetry", "--disable-update-check", "--disable-proxy"]
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=output, **options) as process,
    ):
        try:
            yield until(lambda: re.search(r"http://127\.0\.0\.1:\d+", log.read_text()), "code-server")[0]
        finally:
            family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            until(lambda: not any(map(is_alive, family)), "code-server to exit")


@pytest.fixture
def code(world, server):
    # Late, since every run of the suite collects this file.
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium-headless-shell"), args=CHROMIUM_FLAGS
        )
        page = browser.new_page(viewport={"width": 1200, "height": 720}, service_workers="block")
        page.set_default_timeout(60_000)
        page.goto(f"{server}/?folder={world.repo}")
        yield Workbench(page)
        browser.close()


def test_a_day_in_vscode(world, scenes, code):
    each_state_says_what_to_do(scenes, code)
    a_failure_is_followed_to_its_line(world, scenes, code)
    findings_are_decided_as_shown_across_a_restart(world, scenes, code)
    a_question_leads_to_a_publication(world, scenes, code)
    an_operation_is_shown_whole(scenes, code)
    a_concern_is_followed_to_its_line(scenes, code)
    a_run_is_started_commented_on_and_merged(scenes, code)
    a_selection_becomes_a_memory(scenes, code)
    a_response_keeps_unsaved_typing(world, code)


def each_state_says_what_to_do(scenes, code):
    code.page.locator(STATUS).get_by_text("Harness: offline").click()
    code.shows(VIEW, "not running", "hctl daemon start", picture="offline")
    reload = code.page.locator(VIEW).get_by_role("button", name="Reload").click
    with scenes.broken_daemon(reload):
        code.shows(VIEW, "Loading runs")
    code.shows(VIEW, "over 16 MiB")
    code.shows(STATUS, "Harness: error")
    scenes.start_daemon()
    code.shows(VIEW, "not in a git work tree", "Reload this view", picture="error")
    scenes.make_project()
    reload()
    code.shows(VIEW, "No runs", "hctl run")
    code.shows(STATUS, "Harness: idle")


def a_failure_is_followed_to_its_line(world, scenes, code):
    run = scenes.failing()
    code.shows(VIEW, f"Sum {MARKUP}", "implementing", without="[2J")
    code.shows(STATUS, "Harness: 1 working")
    code.row_button(run, "Open Logs")
    code.shows(EDITOR, "first words", without="title")
    world.open("fail")
    code.shows(EDITOR, "last words", "ValueError: no total", picture="logs")
    code.shows(STATUS, "Harness: 1 failed")
    code.shows(VIEW, "No attempts are left")
    code.row_button(run, "Open Diff")
    code.shows(EDITOR, "+raise ValueError", picture="diff")
    code.row("cart.py:4").click()
    code.shows(STATUS, "Ln 4, Col 1")
    code.shows(
        EDITOR, Path(world.run_when("FAILED", run)["worktree"]).name, "raise ValueError", without="+raise"
    )


def findings_are_decided_as_shown_across_a_restart(world, scenes, code):
    run = scenes.tampering()
    first = scenes.approval(run)
    code.shows(STATUS, "Harness: 1 waiting")
    code.row(f"· {first}").click()
    code.shows(EDITOR, first, "+skip: 1\\x1b[8m", "Reject", picture="review")
    code.lens("Reject")
    code.enter(f"Reject approval {first}", "Keep CI on")
    second = scenes.assert_rejected_from_the_editor(run, first, "Keep CI on")

    code.shows(VIEW, f"· {second}")
    code.row_button(run, "Open Logs")
    code.shows(EDITOR, "turn 2")
    world.kill_daemon()
    code.shows(STATUS, "Harness: offline")
    scenes.start_daemon()
    code.shows(STATUS, "Harness: 1 waiting")

    code.command("Harness: Review Approval")
    code.shows(EDITOR, second, "+skip: 2")
    world.hctl("reject", "--id", second, "--reason", "Not that either")
    third = scenes.approval(run, other_than=second)
    code.lens("Approve")
    code.shows(TOASTS, f"Approval {second} was rejected")
    assert scenes.approval(run) == third
    code.shows(VIEW, f"· {third}")
    code.command("Harness: Review Approval")
    code.shows(EDITOR, third, "+skip: 3")
    code.page.locator(f"{EDITOR} .editor-actions").get_by_role("button", name="Approve").click()
    code.shows(STATUS, "Harness: 1 ready")
    assert scenes.decided(run, third)["status"] == "approved"
    code.page.get_by_role("tab", name=f"{run} logs").click()
    code.shows(EDITOR, "turn 3")
    assert code.page.locator(f"{EDITOR} .view-line", has_text=re.compile(r"turn\s2")).count() == 1


def a_question_leads_to_a_publication(world, scenes, code):
    run = scenes.asking()
    code.row("Which word?").click()
    code.shows(PICKER, f"Which word? {MARKUP}", f"patched {MARKUP}", "The check passes", picture="question")
    code.pick(f"patched {MARKUP[:6]}")
    approval = scenes.approval(run)
    assert "patched" in world.hctl("spec", "show", "answers").stdout
    code.row(f"· {approval}").click()
    code.shows(EDITOR, approval, f"harness/{run}, on origin", "Title Fix the value", picture="publication")
    code.command("Harness: Approve")
    scenes.assert_published()
    code.shows(STATUS, "Harness: 2 ready")


def an_operation_is_shown_whole(scenes, code):
    run = scenes.operating()
    approval = scenes.approval(run)
    code.row(f"· {approval}").click()
    code.shows(EDITOR, approval, "| mknod pipe p", "END", "Allow once", picture="operation")
    code.lens("Allow for this run")
    assert scenes.decided(run, approval)["scope"] == "run"
    code.shows(STATUS, "Harness: 3 ready")


def a_concern_is_followed_to_its_line(scenes, code):
    scenes.doubtful()
    # Only a margin parts a label from its description.
    code.shows(VIEW, "Filestax.py", "Shown byno test or check", "Not shown")
    code.row("tax.py:3").click()
    code.shows(EDITOR, "raise NotImplementedError")
    code.shows(STATUS, "Ln 3,")


def a_run_is_started_commented_on_and_merged(scenes, code):
    scenes.commentable()
    code.command("Harness: Start Run")
    code.enter("The task of the new run", "List the fruit")
    code.pick("Keep it for my review")
    run = scenes.started_from_the_editor("List the fruit")
    code.shows(VIEW, "Filesfruit.txt")
    code.open_diff(run, "+apples").click()
    code.page.keyboard.press("Shift+ArrowDown")
    code.command("Harness: Comment on Lines")
    code.enter("Comment on: +apples", "Add plums")
    code.shows(EDITOR, "Add plums", "Send 1 comment", picture="comment")
    code.page.reload()
    code.shows(VIEW, "List the fruit")
    code.row_button(run, "Open Diff")
    code.shows(EDITOR, "Add plums", "Send 1 comment")
    code.lens("Send 1 comment")
    scenes.assert_commented(run, "Add plums")
    code.row_button(run, "Merge Run")
    code.shows(PICKER, f"Merge {run} into main?")
    code.pick("Merge")
    scenes.assert_merged(run)


def a_selection_becomes_a_memory(scenes, code):
    code.page.keyboard.press("Control+Shift+E")
    code.row("cart.py").dblclick()
    code.shows(EDITOR, "subtotal", without="ValueError")
    for key in ("ArrowDown", "Shift+ArrowDown", "Shift+ArrowDown"):
        code.page.keyboard.press(key)
    code.command("Harness: Save Selection as Memory")
    code.enter("cart.py:2-3", "")
    code.shows(TOASTS, "Saved memory", "cart.py:2-3")
    assert scenes.memories() == {"cart.py:2-3": "\n".join(CART.splitlines()[1:]).strip()}


def a_response_keeps_unsaved_typing(world, code):
    path, keyboard = world.repo / "talk.md", code.page.keyboard
    world.commit({"talk.md": "## User\n\nA question?"})
    code.command("Go to File")
    code.page.locator(f"{PICKER} input:visible").fill("talk.md")
    code.pick("talk.md")
    code.shows(EDITOR, "A question?")
    until(lambda: world.json("doc", "check", "talk.md")["editor"], "the editor")
    world.hctl("doc", "preflight", "talk.md")
    keyboard.press("Control+End")
    keyboard.type("\n12345")
    code.shows(EDITOR, "12345")

    world.write({"response": "The answer."}, world.scratch)
    with open(world.scratch / "response") as response:
        world.hctl("doc", "finalize", "talk.md", stdin=response)
    keyboard.type("678")
    code.shows(EDITOR, "The answer.", "12345678")
    assert path.read_text() == "## User\n\nA question?\n\n## Assistant\n\nThe answer.\n\n## User\n12345"
