"""Random git operations, by a person and by an agent, between random commands of hctl.

Two things hold throughout: nothing unresolved is proved or landed, and no commit or file is dropped.
"""

import random
import re
from pathlib import Path

import pytest

from tests.support.repositories import reachable, shell
from tests.support.world import FIX

pytestmark = pytest.mark.thorough

STEPS = 12
OPERATIONS = [
    "echo {n} > notes.txt",
    "echo {n} > new-{n}.txt",
    "echo {n} > notes.txt; git commit -am Edit-{n}",
    "git add -A; git commit -m All-{n}",
    "git add -A",
    "git commit --amend -m Amended-{n}",
    "git merge main",
    "git merge side",
    "git merge --squash side",
    "git rebase main",
    "git rebase --autostash side",
    "git cherry-pick side",
    "git revert HEAD~1",
    "git add -A; git rebase --continue || git cherry-pick --continue || git merge --continue",
    "git rebase --abort || git cherry-pick --abort || git revert --abort || git merge --abort",
    "git stash --include-untracked",
    "git stash pop",
    "git checkout HEAD~1",
    "git checkout --detach side",
    "git reset --hard HEAD~1",
    "git reset --soft HEAD~1",
    "git switch -c topic-{n}",
    "git switch {branch}",
]
# These let a story get as far as a merge.
TIDY = "git rebase --quit; git cherry-pick --quit; git switch -m {branch}; echo {n} > notes.txt; git add -A"
# Each is a few commands in a row, with no git operation between them.
COMMANDS = ["verify", "verify merge", "revise", "revise merge", "merge", "takeover", "cancel"]
WHEN_PAUSED = ["resume", "resume merge", "verify", "revise", "cancel"]
FILE_IDS = "ls | git hash-object --stdin-paths"
UNDER_WAY = re.compile(
    r"You are (currently|in the middle)|rebase in progress|still merging|have unmerged paths"
)


class Story:
    def __init__(self, world, seed):
        self.world, self.random, self.log = world, random.Random(seed), []
        self.commits = set()
        world.project(
            f"{FIX}; echo run > notes.txt", settings="max_attempts = 1", files={"notes.txt": "base\n"}
        )
        shell(
            world,
            "git switch -c side; echo side > notes.txt; git commit -am Side; git switch main",
            world.repo,
        )
        self.begin()

    def begin(self):
        world, number = self.world, len(self.log)
        world.agent(f"{FIX}; echo run-{number} > notes.txt")
        self.run = world.run()
        self.tree = Path(self.run["worktree"])
        world.commit({self.random.choice(["notes.txt", "other.txt", "third.txt"]): f"main-{number}\n"})

    def operations(self):
        chosen = self.random.choices(OPERATIONS, k=self.random.randint(0, 3))
        if self.random.random() < 0.25:
            chosen.append(TIDY)
        return [each.format(n=self.random.getrandbits(32), branch=self.run["branch"]) for each in chosen]

    def step(self):
        for operation in self.operations():
            self.log.append(operation)
            shell(self.world, operation, self.tree)
        state = self.world.json("show", self.run["id"])["state"]
        for name in self.random.choice(WHEN_PAUSED if state == "PAUSED" else COMMANDS).split():
            self.command(name)
        if self.world.json("show", self.run["id"])["state"] in ("COMPLETE", "FAILED", "CANCELLED"):
            self.end()
            self.begin()

    def end(self):
        self.command("cancel")
        self.command("gc")
        assert not self.tree.exists(), self.log
        assert self.commits <= reachable(self.world), self.log

    def command(self, name):
        world, run_id = self.world, self.run["id"]
        tips = set(
            self.in_tree(f"git rev-list --no-walk --ignore-missing HEAD {self.run['branch']} --").split()
        )
        files, was_under_way = set(self.in_tree(FILE_IDS).split()), self.is_under_way()
        main, seen = world.git("rev-parse", "main"), world.scratch / "seen"
        arguments = {"gc": [], "revise": [run_id, "Go on"]}.get(name, [run_id])
        # The agent notes each commit that it is on, and the files that it leaves.
        turn = self.operations()
        noted = [f'{operation}; git rev-parse HEAD >> "{seen}"' for operation in turn]
        world.agent("\n".join(["export GIT_EDITOR=true", *noted, f'{FILE_IDS} > "{seen}-files"']))
        seen.write_text("")
        Path(f"{seen}-files").unlink(missing_ok=True)

        status = world.hctl(name, *arguments, status=None).returncode
        if name == "resume" and status == 0:
            status = world.hctl("wait", run_id, status=None).returncode

        self.log.append(f"hctl {name}: {status}")
        if Path(f"{seen}-files").exists():
            self.log.append(f"  the agent: {turn}")
            tips |= set(seen.read_text().split())
            files = set(Path(f"{seen}-files").read_text().split())
        self.commits |= tips
        held = reachable(world) | set(self.in_tree(f"git rev-list HEAD --; {FILE_IDS}").split())
        assert tips <= held and files <= held, self.log

        assert not self.has_markers("main"), self.log
        if world.git("rev-parse", "main") != main:
            assert name == "merge" and not was_under_way, self.log
        is_proving = name in ("verify", "revise", "resume") and status == 0
        if is_proving and world.json("show", run_id)["state"] == "READY_FOR_QA":
            assert not self.is_under_way() and not self.has_markers(self.run["branch"]), self.log

    def in_tree(self, script):
        return shell(self.world, script, self.tree).stdout if self.tree.exists() else ""

    def is_under_way(self):
        return bool(UNDER_WAY.search(self.in_tree("git status")))

    def has_markers(self, branch):
        return (
            shell(self.world, f"git grep -E '^(<{{7}}|>{{7}})' {branch} --", self.world.repo).returncode != 1
        )


@pytest.mark.parametrize("seed", range(4))
def test_nothing_unresolved_is_proved_and_nothing_is_dropped(world, seed):
    story = Story(world, seed)
    for _ in range(STEPS):
        story.step()
    story.end()
    world.git("fsck", "--connectivity-only")
