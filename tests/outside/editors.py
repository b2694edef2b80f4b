"""The runs that both editors are shown, and what must have reached the daemon once the editor has acted."""

import json
import socket
import sys
from contextlib import contextmanager, suppress

from harness_protocol.memories import ListMemories
from harness_protocol.runs import StartRun
from tests.outside.agents import TOOLS
from tests.support.playbook import QUESTION, pending
from tests.support.waiting import until
from tests.support.world import FIX, toml
from tools.generate import ROOT

EDITORS = TOOLS / "editors"
MARKUP = "%{1+1} $(bug) [x](command:a)"
MODELINE = "# vim: set shiftwidth=7:"
CART = "def total(prices):\n    subtotal = sum(prices)\n    return round(subtotal, 2)\n"
WORKFLOW = """
phases.clarify = { kind = "agent", read_only = true, outputs = ["questions"], prompt = "Ask." }
phases.implement = { kind = "agent", needs = ["clarify"], prompt = "Do it." }
phases.verify = { kind = "checks", needs = ["implement"], repair = "repair" }
phases.pull-request = { kind = "pull-request", needs = ["verify"], repair = "repair" }
phases.repair = { kind = "agent", prompt = "Fix it." }
"""
# Longer than a list of runs gives of an operation.
OPERATION = f"mknod pipe p # {'long ' * 70}END"


class Scenes:
    def __init__(self, world, remotes):
        self.world, self._remotes = world, remotes
        self.editor_env = world.env | {"SET_IN_EDITOR": "by the editor"}
        world.repo.mkdir()
        # An editor may well start before there is a state folder.
        self._settings = (world.home / "config.toml").read_text()
        (world.home / "config.toml").unlink()
        world.home.rmdir()

    @contextmanager
    def broken_daemon(self, reload):
        """Waits for the editor to find it, and to reload. It is silent during the block, then sends an endless frame."""
        with socket.socket(socket.AF_UNIX) as server:
            server.bind(str(self.world.scratch / "s"))
            server.listen()
            server.settimeout(60)
            self.world.write({"socket-path": f"{server.getsockname()}\n"}, self.world.home)
            with server.accept()[0] as found:
                found.settimeout(60)
                assert json.loads(found.recv(4096))["method"] == "hello"
                reload()
                with server.accept()[0] as connection:
                    connection.settimeout(60)
                    yield
                    with suppress(ConnectionError):
                        connection.sendall(b"x" * (17 << 20))

    def start_daemon(self):
        self.world.settings(self._settings)
        self.world.start_daemon()

    def make_project(self):
        acp = [sys.executable, "-S", str(ROOT / "tests/support/acp_agent.py"), "asker"]
        self.world.project(
            check=[sys.executable, "-S", "cart.py"],
            settings=f'max_attempts = 1\nagents.asker = {{ host = "acp", command = {toml(acp)} }}',
            files={"cart.py": CART, ".harness/workflows/publish.toml": WORKFLOW},
        )
        self._remotes.adopt()

    def _start(self, task, **options):
        with self.world.client() as client:
            request = StartRun(cwd=str(self.world.repo), env=self.world.env, task=task, **options)
            return client.call(request).run.id

    def failing(self):
        """Its agent waits at the gate "fail", and then breaks line 4 of cart.py."""
        self.world.write({"more": f"raise ValueError('no total')\n{MODELINE}\n"}, self.world.scratch)
        self.world.agent(
            f"printf 'first \\033[31mwords\\033]0;title\\007\\n'; {self.world.gate('fail')}\n"
            f'echo last words; echo "{MODELINE}"; cat "$SCRATCH/more" >> cart.py'
        )
        return self._start(f"Sum {MARKUP}\x1b[2J")

    def tampering(self):
        """Each turn weakens CI in another way, and records its environment."""
        self.world.agent(
            'printf "skip: $HARNESS_ATTEMPT\\033[8m\\n" > .gitlab-ci.yml; echo "$SET_IN_EDITOR" > "$SCRATCH/env"\n'
            'echo "turn $HARNESS_ATTEMPT"'
        )
        return self._start("Speed up CI")

    def doubtful(self):
        """It is ready, with a stub on line 3 of tax.py."""
        self.world.agent("printf '# Taxes\\n\\ndef tax(price):\\n    raise NotImplementedError\\n' > tax.py")
        run = self._start("Add tax(price)")
        self.world.run_when("READY_FOR_QA", run)

    def commentable(self):
        """For a run that the editor starts. Its agent writes two lines, and a third once it is revised."""
        self.world.agent(
            'echo "$SET_IN_EDITOR" > "$SCRATCH/env"; printf "apples\\npears\\n" > fruit.txt\n'
            'if [ "$HARNESS_PHASE" = revise ]; then echo plums >> fruit.txt; fi'
        )

    def started_from_the_editor(self, task):
        run = self.world.run_when(lambda found: found["task"] == task and found["outcome"] == "proved")
        assert (self.world.scratch / "env").read_text() == "by the editor\n"
        return run["id"]

    def assert_commented(self, run, comment):
        found = self.world.run_when(
            lambda found: found["revision"] == 2 and found["outcome"] == "proved", run
        )
        assert found["instructions"][0]["text"].endswith(
            f"### fruit.txt:1-2\n> +apples\n> +pears\n\n{comment}"
        )

    def assert_merged(self, run):
        self.world.run_when("COMPLETE", run)
        assert (self.world.repo / "fruit.txt").read_text() == "apples\npears\nplums\n"

    def approval(self, run, other_than=None):
        def is_asked(found):
            return any(a["status"] == "pending" and a["id"] != other_than for a in found["approvals"])

        return pending(self.world.run_when(is_asked, run))["id"]

    def decided(self, run, approval):
        def find(found):
            return next((a for a in found["approvals"] if a["id"] == approval and a["decided_at"]), None)

        return find(self.world.run_when(find, run))

    def assert_rejected_from_the_editor(self, run, approval, reason):
        """Returns the approval that the next turn leads to."""
        following = self.approval(run, other_than=approval)
        assert self.decided(run, approval)["status"] == "rejected" and reason in self.world.prompt(2)
        assert (self.world.scratch / "env").read_text() == "by the editor\n"
        return following

    def asking(self):
        """It has a question, and then a pull request to publish."""
        options = [QUESTION["options"][0], {"label": f"patched {MARKUP}"}]
        question = QUESTION | {"question": f"Which word? {MARKUP}", "options": options}
        questions = json.dumps({"questions": [question]})
        self.world.agent(f"if [ $HARNESS_PHASE = clarify ]; then echo '{questions}'; else {FIX}; fi")
        return self._start("Fix the value", workflow="publish")

    def assert_published(self):
        [pull] = until(lambda: self._remotes.github.pulls, "the pull request")
        assert pull["title"] == "Fix the value"

    def operating(self):
        steps = [{"shell": OPERATION}, {"edit": "value.txt"}]
        self.world.write({"asker.steps": json.dumps(steps)}, self.world.scratch)
        return self._start("Make a pipe", agent="asker")

    def memories(self):
        with self.world.client() as client:
            found = client.call(ListMemories(cwd=str(self.world.repo))).memories
        return {memory.about: memory.text for memory in found}
