"""The MCP tools.

Their docstrings are the descriptions that the model reads in every session, so they are kept short. No tool takes a
folder, so none can reach another project.
"""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Literal, get_args

from mcp.server.mcpserver.exceptions import ToolError

from harness_client import own_secrets
from harness_client.client import Client
from harness_client.mcp import replies
from harness_protocol import capture
from harness_protocol.attached import Checkpoint, StartAttached, VerifyAttached
from harness_protocol.calls import Call, Result
from harness_protocol.decisions import ReadInbox
from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.memories import AddMemory, EditMemory, GetMemory, Memory
from harness_protocol.recall import BuildContext, Role, Search
from harness_protocol.registry import Resolve
from harness_protocol.repositories import locate
from harness_protocol.runs import ListRuns, Run, ShowRun, WaitForRun
from harness_protocol.specs import SaveArtifact, ShowArtifact, ShowSpecStatus
from harness_protocol.symbol_text import describe_outline, describe_references
from harness_protocol.symbols import FindReferences, ReadOutline
from harness_protocol.threads import ReadThread, ReadTimeline

# Hosts give a tool about a minute.
_TIMEOUT_S = 45.0
_MAX_HITS = 15
# About as many as fit in a reply.
_MAX_SYMBOLS = 250
_MAX_REFERENCES = 70
# `get` shows the start of this many messages on each side of the one that was asked for.
_NEIGHBOURS = 2
_NEIGHBOUR_CHARS = 500

_Texts = tuple[str, ...]


class Tools:
    """The tools of one project. Each public method is one tool, and returns its reply as text."""

    def __init__(self, cwd: str, env: Mapping[str, str]) -> None:
        self._cwd = cwd
        self._env = dict(env)

    def search(
        self,
        query: str,
        kind: Literal["any", "memory", "message", "chunk"] = "any",
        limit: int = 6,
        since: str = "",
        until: str = "",
        role: str = "",
        branch: str = "",
        path: str = "",
    ) -> str:
        """Search saved decisions (memory), past conversations (message) and code (chunk), in plain words. Times are
        as 7d or 2026-05-08."""
        roles = [each for each in get_args(Role) if each == role.strip().lower()]
        if role and not roles:
            raise ToolError(f"`role` is one of {', '.join(get_args(Role))}.")
        request = Search(
            cwd=self._cwd,
            query=query,
            kinds=[] if kind == "any" else [kind],
            limit=max(1, min(limit, _MAX_HITS)),
            since=since or None,
            until=until or None,
            roles=roles,
            branch=branch or None,
            paths=[path] if path else [],
        )
        found = self._call(request)
        parts = list(map(replies.describe_hit, found.hits)) or ["Nothing matches. Try other words."]
        # A gap with no count is a whole source.
        return replies.wrap(
            [*parts, *(f"Not searched: {gap.reason}." for gap in found.pending if not gap.count)]
        )

    def outline(self, path: str) -> str:
        """List what a file defines."""
        found = self._call(ReadOutline(cwd=self._cwd, path=path, limit=_MAX_SYMBOLS))
        return replies.wrap([describe_outline(found)])

    def refs(self, symbol: str) -> str:
        """Find where a name is defined and used."""
        found = self._call(FindReferences(cwd=self._cwd, symbol=symbol, limit=_MAX_REFERENCES))
        return replies.wrap([describe_references(found)])

    def timeline(self, since: str = "", until: str = "", branch: str = "", path: str = "") -> str:
        """List the latest conversations, runs and memories."""
        request = ReadTimeline(
            cwd=self._cwd,
            since=since or None,
            until=until or None,
            branch=branch or None,
            paths=[path] if path else [],
        )
        return replies.wrap(replies.describe_timeline(self._call(request)), "Nothing was recorded then.")

    def get(self, item: str, offset: int = 0) -> str:
        """Read one item whole, by its id."""
        thread, _, digits = item.rpartition("#")
        if not (thread and digits.isdecimal()):
            return replies.wrap([_cut_page(replies.describe_memory(self._load_memory(item)), offset)])
        seq = int(digits[:15])
        after = max(0, seq - 1 - _NEIGHBOURS)
        page = self._call(ReadThread(cwd=self._cwd, thread=thread, after=after, limit=1 + 2 * _NEIGHBOURS))
        if not any(message.seq == seq for message in page.messages):
            raise ToolError(f"This project has no message {item}. Find ids with `search`.")
        parts = []
        for message in page.messages:
            text = message.text[:_NEIGHBOUR_CHARS]
            if message.seq == seq:
                text = _cut_page(message.text, offset)
            if message.withdrawn:
                text = "[The user took this back.]"
            parts.append(f"[{thread}#{message.seq}] {message.role}, {message.at[:10]}\n{text}")
        return replies.wrap(parts)

    def context(self, task: str, budget_tokens: int = 2000) -> str:
        """Get the rules and all that bears on a new task."""
        budget = max(100, min(budget_tokens, 4000))
        request = BuildContext(
            cwd=self._cwd, query=task, budget_tokens=budget, budget_bytes=replies.MAX_CHARS
        )
        return self._call(request).text or "Nothing is known that bears on this."

    def runs(self) -> str:
        """List the latest runs: tasks that are proved by the project's checks."""
        listed = self._call(ListRuns(cwd=self._cwd, limit=15)).runs
        return replies.wrap(["\n".join(map(replies.describe_run, listed))], "This project has no runs.")

    def evidence(self, run: str = "") -> str:
        """See whether a run (by default the latest) is proved, and what failed."""
        return replies.wrap(replies.describe_evidence(self._load_run(run or None)))

    def spec(self, artifact: str = "", run: str = "", offset: int = 0) -> str:
        """See a run's phases, what they lack and what is next. Or read one artifact."""
        found = self._load_run(run or None)
        if not artifact:
            return replies.wrap(replies.describe_spec(self._call(ShowSpecStatus(run=found.id)), found))
        saved = self._call(ShowArtifact(run=found.id, name=artifact)).artifact
        return replies.wrap([replies.describe_envelope(saved), _cut_page(saved.text, offset)])

    def blockers(self) -> str:
        """List the runs that wait for the user. Only they can approve or merge."""
        items = self._call(ReadInbox(cwd=self._cwd)).items
        return replies.wrap(map(replies.describe_blocker, items), "Nothing waits for the user.")

    def resolve(self, kind: Literal["agent", "skill"], name: str = "", task: str = "") -> str:
        """Get an agent or skill by name, or the best for a task."""
        return replies.wrap(
            replies.describe_resolution(
                self._call(Resolve(cwd=self._cwd, kind=kind, name=name or None, task=task))
            )
        )

    def remember(
        self,
        text: str,
        topic: str = "",
        about: str = "",
        paths: _Texts = (),
        expires: str = "",
        personal: bool = False,
    ) -> str:
        """Save one settled decision or pitfall, with its reason. The same `topic` replaces an earlier one. `about`
        (PATH:FROM-TO) ties it to code. `paths` (globs) and `expires` (30d) limit it. `personal` holds in every
        project. No secrets or guesses."""
        request = AddMemory(
            cwd=self._cwd,
            text=_clean_memory(text),
            topic=capture.cleaned(topic) or None,
            about=about or None,
            scope="personal" if personal else "project",
            paths=list(paths) or None,
            expires=expires or None,
        )
        return replies.describe_saved(self._call(request))

    def edit_memory(
        self,
        item: str,
        text: str = "",
        about: str = "",
        paths: _Texts = (),
        expires: str = "",
        reason: str = "",
    ) -> str:
        """Correct a memory, by its id or topic. What you leave out stays. expires="now" retires it."""
        if not (text or about or paths or expires):
            raise ToolError("Give the new `text`, `about`, `paths` or `expires`.")
        if re.search(r"#\d+$", item):
            raise ToolError(
                "That is a message, which stays as it was said. Save what holds now with `remember`."
            )
        request = EditMemory(
            cwd=self._cwd,
            id=item,
            text=_clean_memory(text) if text else None,
            about=about or None,
            paths=list(paths) or None,
            expires=expires or None,
            reason=capture.cleaned(reason) or None,
        )
        return replies.describe_saved(self._call(request))

    def start_run(self, task: str, workflow: Literal["quick", "sdd"] = "quick") -> str:
        """Start a run to prove your change here. Do the work (with sdd, as `spec` says), then `verify`."""
        run = self._call(
            StartAttached(cwd=self._cwd, env=self._env, task=capture.cleaned(task), workflow=workflow)
        )
        if workflow == "sdd":
            return self.spec(run=run.id)
        return replies.wrap([replies.describe_run(run), run.reason, replies.next_step(run)])

    def save_artifact(self, name: str, text: str) -> str:
        """Save an artifact of your run, as `spec` asks."""
        saved = self._call(
            SaveArtifact(cwd=self._cwd, env=self._env, name=name, text=capture.cleaned(text))
        ).artifact
        return f"{replies.describe_envelope(saved)}\n{self.spec(run=saved.run)}"

    def ask_user(self, question: str, options: list[str], recommended: str) -> str:
        """Have the user decide. Your run waits for them."""
        asked = {
            "question": question,
            "options": [{"label": label} for label in options],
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
        return replies.wrap(replies.describe_evidence(run))

    def _load_memory(self, name: str) -> Memory:
        if re.search(r":\d+-\d+$", name):
            raise ToolError("That is a part of a file. Read the file itself.")
        return self._call(GetMemory(cwd=self._cwd, id=name), if_absent="Find ids with `search`.")

    def _load_run(self, name: str | None) -> Run:
        """Load a run, and refuse one of another project."""
        with suppress(HarnessError), Client(name="mcp") as client:
            run = client.call(ShowRun(cwd=self._cwd, run=name, timeout_s=_TIMEOUT_S))
            if locate(run.project).is_same_project(locate(self._cwd)):
                return run
        raise ToolError("This project has no such run. List its runs with `runs`.")

    def _call(self, call: Call[Result], if_absent: str = "") -> Result:
        """Send a request, and turn any error into one for the model. `if_absent` is the hint for NOT_FOUND.

        Each call has its own connection, since the daemon may have been restarted, and tools run side by side.
        """
        call.timeout_s = _TIMEOUT_S
        try:
            own_secrets.mask_in(call)
            with Client(name="mcp") as client:
                return client.call(call)
        except HarnessError as error:
            hint = error.hint
            if error.code in (ErrorCode.UNREACHABLE, ErrorCode.DISCONNECTED, ErrorCode.INTERNAL):
                hint = "Go on without it, and tell the user to run `hctl doctor`."
            elif if_absent and error.code == ErrorCode.NOT_FOUND:
                hint = if_absent
            raise ToolError(f"{error.message[:2000]} {hint}") from None


def _clean_memory(text: str) -> str:
    cleaned = capture.cleaned(text)
    if not cleaned:
        raise ToolError(
            "Nothing is left of that once private and recalled text is taken out. State the fact anew."
        )
    return cleaned


def _cut_page(text: str, offset: int) -> str:
    """Return as much of a text from `offset` on as fits in a reply, and say where the rest starts."""
    start = max(0, offset)
    end = start + replies.MAX_CHARS - 2 * _NEIGHBOURS * (_NEIGHBOUR_CHARS + 300)
    if end < len(text):
        return f"{text[start:end]}\n[There is more: use offset={end}.]"
    return text[start:end]
