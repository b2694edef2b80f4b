"""The daemon's answers, in few words and within a bound, for a model."""

import json
import re
from collections.abc import Iterable

from harness_protocol.artifacts import Envelope
from harness_protocol.decisions import InboxItem
from harness_protocol.memories import Memory
from harness_protocol.recall import Hit
from harness_protocol.registry import Resolution
from harness_protocol.runs import Run
from harness_protocol.specs import SpecStatus

MAX_CHARS = 12_000
_HIT_CHARS = 700
_EXCERPT_CHARS = 3000
_OUR_TAG = re.compile(r"<(?=[\s/]*harness[-_ ]context)", re.IGNORECASE)


def wrapped(parts: Iterable[str | None], if_empty: str = "") -> str:
    """Marked as data, which also keeps it from being captured again."""
    text = _OUR_TAG.sub("&lt;", "\n\n".join(filter(None, parts))) or if_empty
    if len(text) > MAX_CHARS:
        text = f"{text[:MAX_CHARS]}\n[Cut short. Ask for less, or `get` one item.]"
    return f"<harness-context>\n{text}\n</harness-context>"


def hit(found: Hit) -> str:
    facts = [found.kind, found.role, (found.at or "")[:10], found.stale and f"STALE: {found.stale_reason}"]
    text = found.text if len(found.text) <= _HIT_CHARS else f"{found.text[:_HIT_CHARS]} [...]"
    return f"[{found.id}] {_listed(facts)}\n{text}"


def memory(saved: Memory) -> str:
    facts = [saved.scope, saved.topic, saved.protected and "protected", saved.about, saved.stale_reason]
    return f"[{saved.id}] memory, {_listed(facts)}\n{saved.text}"


def run_line(run: Run) -> str:
    is_stale = run.state == "READY_FOR_QA" and run.outcome == "unproved"
    return (
        f"[{run.id}] {run.state}{' but stale' * is_stale}{', attached' * run.is_attached}: {run.task[:200]}"
    )


def evidence(run: Run) -> list[str | None]:
    parts = [
        f"{run_line(run)}\n{'PROVED' if run.outcome == 'proved' else 'NOT PROVED'}. {run.reason or ''}".strip()
    ]
    parts += [f"The user has added: {given.text[:1000]}" for given in run.instructions[-3:]]
    for result in run.evidence:
        excerpt = (result.excerpt or "")[:_EXCERPT_CHARS]
        parts.append(
            f"Check {result.check} (`{result.command}`): {_listed([result.status, result.reason])}\n{excerpt}".strip()
        )
    parts += [
        finding.summary for each in run.approvals if each.status == "pending" for finding in each.findings
    ]
    parts.append("\n".join(f"{each.id} is {each.status}: {each.text[:200]}" for each in run.criteria))
    return [*parts, next_step(run)]


def envelope(head: Envelope) -> str:
    return f"{head.name}, revision {head.revision}" + f", STALE: {head.stale}" * bool(head.stale)


def spec(found: SpecStatus, run: Run) -> list[str | None]:
    phases = (
        f"{each.phase}: {_listed([each.status, each.missing and 'needs ' + ' and '.join(each.missing), each.reason])}"
        for each in found.phases
    )
    parts: list[str | None] = [run_line(run), "\n".join(phases), *found.warnings]
    parts.append(f"Artifacts: {'; '.join(map(envelope, found.artifacts))}" if found.artifacts else None)
    if found.questions:
        asked = (f"{each.id} {each.question}" for each in found.questions)
        return [
            *parts,
            *asked,
            f"Stop, and tell the user: {found.hint} Their decisions will be the artifact `answers`.",
        ]
    for phase in found.next if run.is_attached else ():
        parts.append(
            f"Next: {phase.phase}. {phase.instructions} It reads: {', '.join(phase.inputs) or 'the code'}."
        )
        shapes = {name: f"JSON that fits {json.dumps(schema)}" for name, schema in phase.formats.items()}
        parts += [
            f"Save `{name}`, as {shapes.get(name, 'Markdown')}."
            for name in phase.outputs
            if name != "questions"
        ]
    is_planning = run.is_attached and any(
        phase.outputs and "progress" not in phase.outputs for phase in found.next
    )
    return [*parts, None if is_planning else next_step(run)]


def next_step(run: Run) -> str:
    if run.outcome == "working":
        return "It is still working. Call `evidence` again in a while."
    if run.is_attached and (
        run.state == "IMPLEMENTING" or (run.state == "READY_FOR_QA" and run.outcome != "proved")
    ):
        return "Next: finish or mend the work, and call `verify`."
    return f"Next, for the user and not for you: {run.hint}" if run.hint else ""


def blocker(item: InboxItem) -> str:
    return f"[{item.run}] {item.state}: {item.task}\n{(item.reason or '')[:500]}\nFor the user: {item.hint}"


def resolution(found: Resolution) -> list[str | None]:
    definition = found.definition
    files = (
        definition
        and definition.attachments
        and f"Its files, in {definition.path}: {', '.join(definition.attachments)}"
    )
    return [f"{found.name}: {'; '.join(found.reasons)}.", found.instructions, files or None]


def _listed(facts: Iterable[object]) -> str:
    return ", ".join(str(fact) for fact in facts if fact)
