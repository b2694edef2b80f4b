"""How well search finds things, on public data that is not part of this project."""

import json
import math
import re
import shutil
import statistics
import subprocess
import sys
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from benchmarks.daemon import scratch_daemon
from benchmarks.figures import Figure
from harness_client import Client
from harness_protocol.recall import AddSource, BuildContext, Hit, Search, WaitForIndex
from harness_protocol.threads import AppendMessage

EVIDENCE = re.compile(r"D:?(\d+):(\d+)")
BUDGET_TOKENS = 4000
MARGIN = 0.03
RELEASES = {"click": "8.5.1", "flask": "3.1.3", "httpx": "0.28.1", "requests": "2.32.5"}


def fetch_release(code: Path, name: str) -> Path:
    """Return a package's unpacked source distribution, and download it if need be."""
    root = code / f"{name}-{RELEASES[name]}"
    if not root.is_dir():
        options = ["--quiet", "--no-deps", "--no-binary", name, "--dest", str(code)]
        subprocess.run(
            [sys.executable, "-m", "pip", "download", *options, f"{name}=={RELEASES[name]}"], check=True
        )
        shutil.unpack_archive(f"{root}.tar.gz", code, filter="data")
    return root


def list_questions(
    conversation: dict[str, Any], turns: set[tuple[int, int]]
) -> Iterator[tuple[str, set[tuple[int, int]]]]:
    """Yield each answerable question of a LoCoMo conversation, with the turns that hold its evidence."""
    for qa in conversation["qa"]:
        evidence = {(int(a), int(b)) for a, b in EVIDENCE.findall(" ".join(qa["evidence"]))} & turns
        if qa["category"] <= 4 and evidence:
            yield qa["question"], evidence


def record(client: Client, cwd: str, conversation: dict[str, Any]) -> dict[tuple[str, int], tuple[int, int]]:
    """Store a LoCoMo conversation as threads. Return the data set's id of each turn, by thread and seq."""
    ids = {}
    sessions = conversation["conversation"]
    for name in (name for name in sessions if re.fullmatch(r"session_\d+", name)):
        at = datetime.strptime(sessions[f"{name}_date_time"], "%I:%M %p on %d %B, %Y").isoformat()
        for turn in sessions[name]:
            text = f"{turn['text']} {turn.get('blip_caption', '')}".strip()
            message = AppendMessage(
                cwd=cwd, thread=name, role="user", text=text, speaker=turn["speaker"], at=at
            )
            session, number = EVIDENCE.findall(turn["dia_id"])[0]
            ids[name, client.call(message).seq] = int(session), int(number)
    client.call(WaitForIndex(cwd=cwd, level="embedded", timeout_s=1800))
    return ids


def ndcg(hits: list[Hit], labels: list[Any]) -> float:
    """Score a ranking by NDCG. Each label counts once, at the first hit that overlaps it."""
    gain = 0.0
    for label in (label if isinstance(label, dict) else {"path": label} for label in labels):
        ranks = (
            rank
            for rank, hit in enumerate(hits)
            if hit.path == label["path"]
            and hit.start_line <= label.get("end_line", math.inf)
            and hit.end_line >= label.get("start_line", 0)
        )
        gain += next((1 / math.log2(2 + rank) for rank in ranks), 0)
    return gain / sum(1 / math.log2(2 + rank) for rank in range(len(labels)))


def score_code(client: Client, root: Path, source: Path, labels: Path) -> tuple[list[float], set[str]]:
    """Index a source and search it. Return each query's NDCG, and the labelled files that are missing."""
    client.call(AddSource(cwd=str(root), path=str(source)))
    client.call(WaitForIndex(cwd=str(root), level="embedded", timeout_s=1800))
    gains = []
    missing = set()
    for case in json.loads(labels.read_text()):
        wanted = case["relevant"] + case.get("secondary", [])
        gains.append(ndcg(client.call(Search(cwd=str(root), query=case["query"])).hits, wanted))
        paths = (label["path"] if isinstance(label, dict) else label for label in wanted)
        missing |= {path for path in paths if not (root / path).exists()}
    return gains, missing


def measure_languages(
    folder: Path, labels: Path, checkouts: Path, halves: Sequence[str] = ("held-out", "tuning")
) -> Iterator[Figure]:
    """Measure code search on the repositories of `labels`/repos.json, each checked out as `checkouts`/NAME.

    In alphabetical order, the first, third and so on are for tuning. No single query's result is shown.
    """
    listed = sorted(json.loads((labels / "repos.json").read_text()), key=lambda each: each["name"])
    with scratch_daemon(folder) as (env, _), Client(home=env["HARNESSD_HOME"]) as client:
        for half in halves:
            repositories = listed[::2] if half == "tuning" else listed[1::2]
            scores, notes = [], []
            for each in repositories:
                root = checkouts / each["name"]
                source = root / (each["benchmark_root"] or "")
                gains, missing = score_code(client, root, source, labels / f"{each['name']}.json")
                scores.append(statistics.mean(gains))
                notes.append(f"{each['name']} {scores[-1]:.3f}")
                if missing:
                    notes[-1] += f" with {len(missing)} labelled files missing"
            published = statistics.mean(each["semble_ndcg10"] for each in repositories)
            yield Figure(
                f"Code search NDCG@10, on the {half} half",
                statistics.mean(scores),
                "",
                f"{', '.join(notes)}; semble publishes {published:.4f}",
                at_least=round(published + MARGIN, 4) if half == "held-out" else None,
            )


def gets_context(client: Client, cwd: str, query: str) -> bool:
    return bool(client.call(BuildContext(cwd=cwd, query=query, budget_tokens=BUDGET_TOKENS)).included)


def measure(folder: Path, locomo: Path, labels: Path, code: Path) -> Iterator[Figure]:
    """Measure recall on LoCoMo, NDCG on code search, and how often unrelated queries get context."""
    with scratch_daemon(folder) as (env, _), Client(home=env["HARNESSD_HOME"]) as client:
        recalls, asked = [], {}
        for number, conversation in enumerate(json.loads(locomo.read_text())):
            project = folder / f"conversation-{number}"
            project.mkdir()
            ids = record(client, str(project), conversation)
            for question, evidence in list_questions(conversation, set(ids.values())):
                hits = client.call(Search(cwd=str(project), query=question)).hits
                recalls.append(len(evidence & {ids[hit.thread, hit.seq] for hit in hits}) / len(evidence))
                asked.setdefault(str(project), []).append(question)
        yield Figure(
            "LoCoMo recall@10", 100 * statistics.mean(recalls), "", f"{len(recalls)} questions", at_least=79
        )

        gains, searched, notes = [], {}, []
        for file in sorted(labels.glob("*.json")):
            root = fetch_release(code, file.stem)
            package = root / "src" / file.stem if (root / "src").is_dir() else root / file.stem
            of_package, missing = score_code(client, root, package, file)
            gains += of_package
            searched[str(root)] = [case["query"] for case in json.loads(file.read_text())]
            notes.append(root.name + "".join(f", without {path}" for path in missing))
        yield Figure(
            "Code search NDCG@10, on Python that it was tuned on",
            statistics.mean(gains),
            "",
            "; ".join(notes),
            at_least=0.82,
        )

        own = [
            gets_context(client, cwd, query)
            for cwd, queries in (asked | searched).items()
            for query in queries[:20]
        ]
        yield Figure("Related queries that get context", 100 * statistics.mean(own), "%", f"of {len(own)}")
        crossed = [*zip(asked, searched.values(), strict=False), *zip(searched, asked.values(), strict=False)]
        other = [gets_context(client, cwd, query) for cwd, queries in crossed for query in queries[:50]]
        yield Figure(
            "Unrelated queries that get context", 100 * statistics.mean(other), "%", f"of {len(other)}"
        )
