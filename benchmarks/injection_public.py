"""What the hook injects on public data: LoCoMo's questions, and a replay of real transcripts."""

import json
import random
import re
import statistics
import uuid
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from benchmarks import quality
from benchmarks.figures import Figure
from benchmarks.injection_probe import Probe
from benchmarks.injection_text import Spending, StoredText, share
from harness_client.hosts import transcripts
from harness_client.hosts.transcripts import Transcript
from harness_protocol.conversations import Host, ImportConversation, ReportEvent, Row
from harness_protocol.recall import Search

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+")
_SHORTEST_SENTENCE_CHARS = 25
_BATCH_ROWS = 100
_PRINTED_PROMPT_CHARS = 600


def measure_locomo(probe: Probe, path: Path, every: int) -> Iterator[Figure]:
    """Measure how much of the evidence in search's top ten the hook delivers, for one question in `every`."""
    recalls, in_part, whole = [], [], []
    spending = Spending()
    for number, conversation in enumerate(json.loads(path.read_text())):
        cwd = probe.make_repository(f"conversation-{number}")
        ids = quality.record(probe.client, cwd, conversation)
        stored = StoredText((message.text for message in probe.messages(cwd)), [])
        questions = list(quality.list_questions(conversation, set(ids.values())))
        for question, evidence in questions[::every]:
            hits = probe.client.call(Search(cwd=cwd, query=question)).hits
            found = [hit.text for hit in hits if ids[hit.thread, hit.seq] in evidence]
            recalls.append(len(found) / len(evidence))
            recall = probe.ask(cwd, question).recall
            spending.add(recall, stored)
            for text in found:
                sentences = [one for one in _SENTENCE_END.split(text) if len(one) >= _SHORTEST_SENTENCE_CHARS]
                in_part.append(any(sentence in recall for sentence in sentences or [text]))
                whole.append(all(sentence in recall for sentence in sentences or [text]))
    yield Figure("LoCoMo recall@10", 100 * statistics.mean(recalls), "", f"{len(recalls)} questions")
    yield share("Evidence in search's top ten of which a sentence is delivered", in_part, at_least=90)
    yield share("Evidence in search's top ten that is delivered whole", whole)
    yield from spending.figures()


def measure_transcripts(probe: Probe, folder: Path, printed: int) -> Iterator[Figure]:
    """Replay each project's conversations, oldest first, and print a draw of `printed` injections."""
    asked: list[tuple[str, str, str]] = []
    spending = Spending()
    for number, (origin, conversations) in enumerate(sorted(_read_projects(probe.folder, folder).items())):
        cwd = probe.make_repository(f"project-{number}")
        conversations.sort(key=lambda conversation: conversation[1].rows[0].at or "")
        _move_to_now([transcript for _, transcript in conversations])
        replayed = [pair for host, one in conversations for pair in _replay(probe, cwd, host, one)]
        messages = list(probe.messages(cwd))
        stored = StoredText(
            (message.text for message in messages if message.role != "tool"),
            (message.text for message in messages if message.role == "tool"),
        )
        for prompt, recall in replayed:
            asked.append((origin, prompt, recall))
            spending.add(recall, stored)
    answered = [(origin, prompt, recall) for origin, prompt, recall in asked if recall]
    for origin, prompt, recall in random.Random(0).sample(answered, min(printed, len(answered))):
        print(f"=== {origin}\nprompt: {prompt[:_PRINTED_PROMPT_CHARS]}\n{recall}\n")
    yield share("Real prompts that get anything", [bool(recall) for _, _, recall in asked])
    yield from spending.figures()


def _read_projects(scratch: Path, folder: Path) -> dict[str, list[tuple[Host, Transcript]]]:
    """Read every JSONL transcript below `folder` with the product's reader, and group them by working folder."""
    home = scratch / "originals"
    places = {"claude": home / ".claude/projects/all", "codex": home / ".codex/sessions"}
    for place in places.values():
        place.mkdir(parents=True)
    for number, path in enumerate(sorted(folder.resolve().rglob("*.jsonl"))):
        with path.open("rb") as file:
            host = "codex" if b'"session_meta"' in file.readline(1000) else "claude"
        if path.parent.name != "subagents":
            (places[host] / f"{number}-{path.name}").symlink_to(path)
    projects = defaultdict(list)
    seen = set()
    for host in places:
        for stored in transcripts.find(host, {"HOME": str(home)}):
            transcript = stored.read()
            if transcript.rows and transcript.cwd and transcript.conversation not in seen:
                seen.add(transcript.conversation)
                projects[transcript.cwd].append((host, transcript))
    return projects


def _move_to_now(conversations: list[Transcript]) -> None:
    """Shift a project's times so that its last message is of now, and its age does not count against it."""
    times = [
        datetime.fromisoformat(row.at).astimezone(UTC) for one in conversations for row in one.rows if row.at
    ]
    now = datetime.now(UTC)
    shift = now - max(times, default=now)
    for transcript in conversations:
        for index, row in enumerate(transcript.rows):
            if row.at:
                at = datetime.fromisoformat(row.at).astimezone(UTC) + shift
                transcript.rows[index] = msgspec.structs.replace(row, at=at.isoformat())


def _replay(probe: Probe, cwd: str, host: Host, transcript: Transcript) -> Iterator[tuple[str, str]]:
    """Send each typed prompt as a hook does, import what lies between, and yield each prompt with what it got."""
    branch = transcript.branch
    if branch in ("", "HEAD"):
        branch = "main"
    probe.git(cwd, "checkout", "-qB", branch)
    common = {"cwd": cwd, "host": host, "conversation": transcript.conversation, "branch": branch}
    waiting: list[Row] = []

    def import_waiting() -> None:
        for start in range(0, len(waiting), _BATCH_ROWS):
            probe.client.call(ImportConversation(rows=waiting[start : start + _BATCH_ROWS], **common))
        waiting.clear()
        probe.wait_for_index(cwd)

    probe.client.call(ReportEvent(id=uuid.uuid4().hex, event="start", at=transcript.rows[0].at, **common))
    for row in transcript.rows:
        if row.role != "user" or row.said_as not in (None, "typed"):
            waiting.append(row)
            continue
        import_waiting()
        event = ReportEvent(id=uuid.uuid4().hex, event="prompt", text=row.text, at=row.at, **common)
        yield row.text, probe.client.call(event).context
    import_waiting()
    # A later branch's name may clash with this one's, as `fix/a` does with `fix`.
    if branch != "main":
        probe.git(cwd, "checkout", "-q", "main")
        probe.git(cwd, "branch", "-qD", branch)
