"""Puts conversations into a real daemon, and asks it what a hook would inject for a prompt."""

import json
import subprocess
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import msgspec

from benchmarks.conversations.cases import TODAY, Line, Project
from benchmarks.daemon import HCTL, scratch_daemon
from harness_client import Client
from harness_client.hosts import events
from harness_protocol.conversations import ReportEvent
from harness_protocol.memories import AddMemory
from harness_protocol.recall import WaitForIndex
from harness_protocol.threads import ForgetThread, ListThreads, Message, ReadThread


@dataclass(frozen=True)
class Injected:
    """What a new conversation got: `briefing` at its start, and `recall` for its first prompt."""

    briefing: str
    recall: str

    @property
    def both(self) -> str:
        return f"{self.briefing}\n{self.recall}"


@dataclass(frozen=True)
class Probe:
    """A daemon under the scratch home `folder`, and the means to play an agent's host against it."""

    folder: Path
    env: dict[str, str]
    client: Client

    def make_repository(self, name: str) -> str:
        root = self.folder / "projects" / name
        root.mkdir(parents=True)
        self.git(str(root), "init", "-qb", "main")
        self.git(str(root), "commit", "-qm", "Start", "--allow-empty")
        return str(root)

    def git(self, cwd: str, *arguments: str) -> None:
        subprocess.run(["git", *arguments], cwd=cwd, env=self.env, check=True)

    def load(self, project: Project) -> str:
        """Import a project's conversations as Claude Code's transcripts, save its memories, and return its root."""
        cwd = self.make_repository(project.name)
        transcripts = self.folder / ".claude/projects" / project.name
        transcripts.mkdir(parents=True)
        conversations = project.conversations()
        for branch in {branch for _, branch in conversations} - {"main"}:
            self.git(cwd, "branch", branch)
        for number, lines in enumerate(conversations.values()):
            session = f"{project.name}-{number}"
            rows = (json.dumps(row) + "\n" for row in _transcript_rows(cwd, session, lines))
            (transcripts / f"{session}.jsonl").write_text("".join(rows))
        command = [HCTL, "thread", "import", "--here"]
        subprocess.run(command, cwd=cwd, env=self.env, check=True, capture_output=True)
        for text in project.memories():
            self.client.call(AddMemory(cwd=cwd, text=text))
        self.wait_for_index(cwd)
        return cwd

    def wait_for_index(self, cwd: str) -> None:
        self.client.call(WaitForIndex(cwd=cwd, level="embedded", timeout_s=1800))

    def messages(self, cwd: str) -> Iterator[Message]:
        """Yield every message that the daemon keeps of a project."""
        for thread in self.client.call(ListThreads(cwd=cwd, limit=10_000)).threads:
            after, has_more = 0, True
            while has_more:
                page = self.client.call(ReadThread(cwd=cwd, thread=thread.name, after=after))
                yield from page.messages
                has_more = page.more
                if has_more:
                    after = page.messages[-1].seq

    def ask(self, cwd: str, prompt: str, *, by_program: bool = False) -> Injected:
        """Start a conversation, send one prompt, and erase the conversation so that no later one recalls it.

        It makes the call that the hook makes or, with `by_program`, runs the hook itself.
        """
        session = str(uuid.uuid4())
        send = self._run_hook if by_program else self._report
        common = {"session_id": session, "cwd": cwd}
        briefing = send(common | {"hook_event_name": "SessionStart", "source": "startup"})
        recall = send(common | {"hook_event_name": "UserPromptSubmit", "prompt": prompt})
        self.client.call(ForgetThread(cwd=cwd, thread=f"claude:{session}"))
        # Without this wait, the next prompt's result would vary with the state of the index.
        self.wait_for_index(cwd)
        return Injected(briefing, recall)

    def _report(self, payload: dict[str, str]) -> str:
        report = events.make_report("claude", payload) | {"id": uuid.uuid4().hex}
        return self.client.call(msgspec.convert(report, ReportEvent)).context

    def _run_hook(self, payload: dict[str, str]) -> str:
        command = [HCTL, "hook", "claude"]
        output = subprocess.check_output(command, env=self.env, input=json.dumps(payload).encode())
        if not output:
            return ""
        return json.loads(output)["hookSpecificOutput"]["additionalContext"]


@contextmanager
def start(folder: Path, embedder: str) -> Iterator[Probe]:
    """Start a daemon in `folder`. `embedder` is `default`, a value of that setting, or the path of a config.toml."""
    config = folder / "state/config.toml"
    config.parent.mkdir(mode=0o700)
    if embedder.endswith(".toml"):
        config.write_text(Path(embedder).read_text())
    elif embedder != "default":
        config.write_text(f"embedder = {json.dumps(embedder)}\n")
    with scratch_daemon(folder) as (env, _), Client(home=env["HARNESSD_HOME"]) as client:
        yield Probe(folder, env, client)


def _transcript_rows(cwd: str, session: str, lines: list[Line]) -> Iterator[dict[str, Any]]:
    """Yield a conversation as Claude Code stores it. Its date is counted back from now, so that it never ages."""
    began = datetime.now(UTC) - timedelta(days=TODAY - lines[0].day)
    turns: list[tuple[str, Any]] = []
    for number, line in enumerate(lines):
        if line.role == "tool":
            command, _, output = line.text.partition(" => ")
            call = {
                "type": "tool_use",
                "id": f"{session}-call-{number}",
                "name": "Bash",
                "input": {"command": command},
            }
            result = {"type": "tool_result", "tool_use_id": call["id"], "content": output}
            turns += [("assistant", [call]), ("user", [result])]
        elif line.role == "assistant":
            turns.append(("assistant", [{"type": "text", "text": line.text}]))
        else:
            # A prompt whose answer does not matter has none in the data.
            if number and lines[number - 1].role == "user":
                turns.append(("assistant", [{"type": "text", "text": "OK."}]))
            turns.append(("user", line.text))
    for number, (role, content) in enumerate(turns):
        yield {
            "type": role,
            "uuid": f"{session}-{number}",
            "sessionId": session,
            "cwd": cwd,
            "gitBranch": lines[0].branch,
            "timestamp": (began + timedelta(minutes=2 * number)).isoformat(),
            "message": {"role": role, "content": content},
        }
