"""Clients that keep a daemon busy, carry on through its deaths, and note what it acknowledged."""

import itertools
import random
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from harness_client import HarnessError
from harness_protocol.events import SubscribeEvents
from harness_protocol.memories import AddMemory
from harness_protocol.recall import AddSource, BuildContext, Search
from harness_protocol.runs import MergeRun, ResumeRun, StartRun, WaitForRun
from harness_protocol.threads import AppendMessage
from tests.support.waiting import until

RUNS = 8
# The first attempt fails its check. Each turn leaves a detached child, which would sleep on if nothing ended it.
AGENT = """
setsid sleep 600 &
mkdir -p done; if [ "$HARNESS_ATTEMPT" = 1 ]; then echo wrong; else echo right; fi > "done/$HARNESS_RUN"
"""
CHECK = "! grep -rs wrong done"
_FILES = 100
_AWAY = ("DISCONNECTED", "NOT_RUNNING", "UNREACHABLE")
_WORDS = "invoice export retry cap nightly row empty cache lease token branch merge".split()


class _Caller:
    """One client. It sends a request again, under the same key, until some daemon answers."""

    def __init__(self, world, name):
        self.name, self.random = name, random.Random(name)
        self._world, self._connection, self._client = world, ExitStack(), None

    def call(self, call):
        return self.insist(lambda client: client.call(call))

    def insist(self, action):
        def answer():
            try:
                self._client = self._client or self._connection.enter_context(self._world.client())
                return [action(self._client)]
            except HarnessError as error:
                if error.code not in _AWAY:
                    raise
                self.close()

        return until(answer, f"an answer for {self.name}", timeout_s=1800, pause_s=0.1)[0]

    def words(self):
        return " ".join(self.random.choices(_WORDS, k=8))

    def close(self):
        self._connection.close()
        self._client = None


class Load:
    """32 clients, 8 more that each keep a run going and merge it, and someone who edits an indexed folder."""

    def __init__(self, world):
        self.world, self.source = world, world.folder / "notes"
        self.messages, self.revisions, self.files = {}, defaultdict(list), {}
        self.merged, self.events, self.resumed = [], defaultdict(list), 0
        self._cwd, self._stopped, self._futures = str(world.repo), threading.Event(), []
        self.source.mkdir()

    @contextmanager
    def running(self):
        """On leaving, each client finishes its request, and each run is merged."""
        steps = [*[self._append] * 20, *[self._remember] * 4, *[self._recall] * 6, *[self._subscribe] * 2]
        steps += [*[self._run] * RUNS, self._edit]
        pool = ThreadPoolExecutor(len(steps))
        self._futures = [pool.submit(self._repeat, step, number) for number, step in enumerate(steps)]
        try:
            yield
        finally:
            self._stopped.set()
            pool.shutdown(wait=False)
        until(lambda: self._check() or all(each.done() for each in self._futures), "the clients", 300)

    def carry_on(self, *, messages=0, merges=0):
        """Return once this many more have been acknowledged."""
        goals = len(self.messages) + messages, len(self.merged) + merges
        until(
            lambda: self._check() or (len(self.messages) >= goals[0] and len(self.merged) >= goals[1]),
            "the load to make progress",
            timeout_s=200,
        )

    def _check(self):
        for future in self._futures:
            if future.done():
                future.result()

    def _repeat(self, step, number):
        caller = _Caller(self.world, f"c{number}")
        try:
            for count in itertools.count():
                step(caller, f"{caller.name}n{count}x")
                # With no time to think, the clients would leave the runs no processor.
                if self._stopped.wait(caller.random.random() * 0.3):
                    return
        finally:
            caller.close()

    def _append(self, caller, key):
        thread, text = f"t{caller.random.randrange(8)}", f"{key} {caller.words()}"
        seq = caller.call(AppendMessage(cwd=self._cwd, thread=thread, role="user", text=text, key=key)).seq
        assert self.messages.setdefault((thread, seq), text) == text, "a seq was given twice"

    def _remember(self, caller, key):
        topic, text = f"{caller.name}-{caller.random.randrange(50)}", f"{key} {caller.words()}"
        memory = caller.call(AddMemory(cwd=self._cwd, topic=topic, text=text, key=key))
        self.revisions[memory.id].append(text)

    def _recall(self, caller, key):
        if caller.random.random() < 0.2:
            built = caller.call(BuildContext(cwd=self._cwd, query=caller.words(), budget_tokens=500))
            assert built.tokens <= 500
        elif texts := list(self.messages.values())[-100:]:
            text = caller.random.choice(texts)
            found = caller.call(Search(cwd=self._cwd, query=text.split()[0], kinds=["message"]))
            is_behind = any("not searched" in each.reason for each in found.pending)
            assert text in [hit.text for hit in found.hits] or is_behind, "a write was not found"

    def _subscribe(self, caller, key):
        seen = self.events[caller.name]

        def follow(client):
            if not self._stopped.is_set():
                for event in client.stream(SubscribeEvents(after=seen[-1].id if seen else 0)):
                    seen.append(event)
                    if event.type == "worktree.removed":
                        return

        caller.insist(follow)

    def _run(self, caller, key):
        env = self.world.env
        run = caller.call(StartRun(cwd=self._cwd, env=env, task=f"Task {key}", key=key)).run
        while (run := caller.call(WaitForRun(run=run.id))).state == "BLOCKED":
            assert "times in a row" in run.reason
            self.resumed += 1
            caller.call(ResumeRun(run=run.id, env=env, key=f"{key}{self.resumed}"))
        assert (run.state, run.attempt) == ("READY_FOR_QA", 2), run.reason
        self.merged.append(caller.call(MergeRun(run=run.id, env=env, key=key)))

    def _edit(self, caller, key):
        path = self.source / f"{caller.random.randrange(_FILES)}.md"
        is_first = not self.files
        self.files[path.name] = key
        path.write_text(f"# Note\n\n{key} {caller.words()}\n")
        if is_first:
            caller.call(AddSource(cwd=self._cwd, path=str(self.source), wait=False))
