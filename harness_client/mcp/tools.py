"""The tools. Their docstrings are what the model reads. None takes a folder, so none reaches another project."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Literal

from mcp.server.mcpserver.exceptions import ToolError

from harness_client import own_secrets
from harness_client.client import Client
from harness_client.mcp import replies
from harness_protocol import capture
from harness_protocol.attached import Checkpoint, StartAttached, VerifyAttached
from harness_protocol.calls import Call, Result
from harness_protocol.decisions import ReadInbox
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.memories import AddMemory, GetMemory, Memory
from harness_protocol.recall import BuildContext, Search
from harness_protocol.registry import Resolve
from harness_protocol.repositories import locate
from harness_protocol.runs import ListRuns, Run, ShowRun, WaitForRun
from harness_protocol.specs import SaveArtifact, ShowArtifact, ShowSpecStatus
from harness_protocol.threads import ReadThread

# Hosts give a tool about a minute.
_TIMEOUT_S = 45.0
_MAX_HITS = 15
_NEIGHBOURS = 2
_NEIGHBOUR_CHARS = 500


class Tools:
    def __init__(self, cwd: str, env: Mapping[str, str]) -> None:
        self._cwd = cwd
        self._env = dict(env)

    def search(
        self, query: str, kind: Literal["any", "memory", "message", "chunk"] = "any", limit: int = 6
    ) -> str:
        """Search this project's saved decisions (memory), past conversations (message) and code (chunk), in plain
        words. Do so before you ask the user."""
        request = Search(
            cwd=self._cwd,
            query=query,
            kinds=[] if kind == "any" else [kind],
            limit=max(1, min(limit, _MAX_HITS)),
        )
        return replies.wrapped(
            map(replies.hit, self._call(request).hits), "Nothing matches. Try other words."
        )

    def get(self, item: str, offset: int = 0) -> str:
        """Read one item whole, by its id from a search or from context."""
        thread, _, seq = item.rpartition("#")
        if not (thread and seq.isdecimal()):
            return replies.wrapped([_from(replies.memory(self._memory(item)), offset)])
        after = max(0, int(seq[:15]) - 1 - _NEIGHBOURS)
        page = self._call(
            ReadThread(cwd=self._cwd, thread=thread, after=after, limit=1 + 2 * _NEIGHBOURS)
        ).messages
        if int(seq[:15]) not in (message.seq for message in page):
            raise ToolError(f"This project has no message {item}. Find ids with `search`.")
        return replies.wrapped(
            f"[{thread}#{m.seq}] {m.role}, {m.at[:10]}\n"
            + (_from(m.text, offset) if m.seq == int(seq[:15]) else m.text[:_NEIGHBOUR_CHARS])
            for m in page
        )

    def context(self, task: str, budget_tokens: int = 2000) -> str:
        """Get the project's rules and all that bears on a new task."""
        budget = max(100, min(budget_tokens, 4000))
        request = BuildContext(
            cwd=self._cwd, query=task, budget_tokens=budget, budget_bytes=replies.MAX_CHARS
        )
        return self._call(request).text or "Nothing is known that bears on this."

    def runs(self) -> str:
        """List the latest runs: tasks that are proved by the project's checks."""
        listed = self._call(ListRuns(cwd=self._cwd, limit=15)).runs
        return replies.wrapped(["\n".join(map(replies.run_line, listed))], "This project has no runs.")

    def evidence(self, run: str = "") -> str:
        """See whether a run (by default the latest) is proved, and what failed."""
        return replies.wrapped(replies.evidence(self._run(run or None)))

    def spec(self, artifact: str = "", run: str = "", offset: int = 0) -> str:
        """See a run's phases, what they lack and what is next. Or read one artifact."""
        found = self._run(run or None)
        if not artifact:
            return replies.wrapped(replies.spec(self._call(ShowSpecStatus(run=found.id)), found))
        saved = self._call(ShowArtifact(run=found.id, name=artifact)).artifact
        return replies.wrapped([replies.envelope(saved), _from(saved.text, offset)])

    def blockers(self) -> str:
        """List the runs that wait for the user. Only they can approve or merge."""
        items = self._call(ReadInbox(cwd=self._cwd)).items
        return replies.wrapped(map(replies.blocker, items), "Nothing waits for the user.")

    def resolve(self, kind: Literal["agent", "skill"], name: str = "", task: str = "") -> str:
        """Get one of the user's agents or skills: by name, or the best for a task."""
        return replies.wrapped(
            replies.resolution(self._call(Resolve(cwd=self._cwd, kind=kind, name=name or None, task=task)))
        )

    def remember(self, text: str, topic: str = "", about: str = "", personal: bool = False) -> str:
        """Save one settled decision or pitfall, with its reason. The same `topic` replaces an earlier one. `about`
        (PATH:FROM-TO) ties it to code. `personal` holds in every project. No secrets or guesses."""
        if not (text := capture.cleaned(text)):
            raise ToolError(
                "Nothing is left of that once private and recalled text is taken out. State the fact anew."
            )
        request = AddMemory(
            cwd=self._cwd,
            text=text,
            topic=capture.cleaned(topic) or None,
            about=about or None,
            scope="personal" if personal else "project",
        )
        return f"Saved as {self._call(request).id}."

    def start_run(self, task: str, workflow: Literal["quick", "sdd"] = "quick") -> str:
        """Start a run to prove your change here. Do the work (with sdd, as `spec` says), then `verify`."""
        run = self._call(
            StartAttached(cwd=self._cwd, env=self._env, task=capture.cleaned(task), workflow=workflow)
        )
        if workflow == "sdd":
            return self.spec(run=run.id)
        return replies.wrapped([replies.run_line(run), run.reason, replies.next_step(run)])

    def save_artifact(self, name: str, text: str) -> str:
        """Save an artifact of your run, as `spec` asks."""
        saved = self._call(
            SaveArtifact(cwd=self._cwd, env=self._env, name=name, text=capture.cleaned(text))
        ).artifact
        return f"{replies.envelope(saved)}\n{self.spec(run=saved.run)}"

    def ask_user(self, question: str, options: list[str], recommended: str) -> str:
        """Have the user decide. Your run waits for them."""
        asked = {
            "question": question,
            "options": [{"label": each} for each in options],
            "recommended": recommended,
        }
        return self.save_artifact("questions", json.dumps(asked))

    def checkpoint(self) -> str:
        """Keep the files as they are on the run's own branch."""
        run = self._call(Checkpoint(cwd=self._cwd))
        return f"The work is on the branch {run.branch}."

    def verify(self) -> str:
        """Have the checks run on the files as they are. Work is done only once this answers PROVED, and an edit
        needs another proof."""
        run = self._call(VerifyAttached(cwd=self._cwd, env=self._env))
        with suppress(ToolError):
            run = self._call(WaitForRun(run=run.id))
        return replies.wrapped(replies.evidence(run))

    def _memory(self, name: str) -> Memory:
        if re.search(r":\d+-\d+$", name):
            raise ToolError("That is a part of a file. Read the file itself.")
        return self._call(GetMemory(cwd=self._cwd, id=name), if_absent="Find ids with `search`.")

    def _run(self, name: str | None) -> Run:
        with suppress(HarnessError), Client(name="mcp") as client:
            run = client.call(ShowRun(cwd=self._cwd, run=name, timeout_s=_TIMEOUT_S))
            if locate(run.project).is_same_project(locate(self._cwd)):
                return run
        raise ToolError("This project has no such run. List its runs with `runs`.")

    def _call(self, call: Call[Result], if_absent: str = "") -> Result:
        """On a connection of its own, since the daemon may have been restarted, and tools run side by side."""
        call.timeout_s = _TIMEOUT_S
        try:
            own_secrets.mask_in(call)
            with Client(name="mcp") as client:
                return client.call(call)
        except HarnessError as error:
            is_ours = error.code in (ErrorCode.UNREACHABLE, ErrorCode.DISCONNECTED, ErrorCode.INTERNAL)
            hint = "Go on without it, and tell the user to run `hctl doctor`." if is_ours else error.hint
            hint = if_absent if if_absent and error.code == ErrorCode.NOT_FOUND else hint
            raise ToolError(f"{error.message[:2000]} {hint}") from None


def _from(text: str, offset: int) -> str:
    start = max(0, offset)
    end = start + replies.MAX_CHARS - 2 * _NEIGHBOURS * (_NEIGHBOUR_CHARS + 300)
    return text[start:end] + f"\n[There is more: use offset={end}.]" * (end < len(text))
