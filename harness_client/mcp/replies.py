"""Formats the daemon's answers for a model: in few words, and within a size limit."""

import json
import re
from collections.abc import Iterable

from harness_protocol.artifacts import Envelope, PhaseStatus
from harness_protocol.decisions import InboxItem
from harness_protocol.memories import Memory
from harness_protocol.proof_text import describe_concern, describe_shown
from harness_protocol.recall import Hit
from harness_protocol.registry import Resolution
from harness_protocol.runs import Run
from harness_protocol.specs import NextPhase, SpecStatus
from harness_protocol.threads import Timeline

MAX_CHARS = 12_000
_HIT_CHARS = 700
_EXCERPT_CHARS = 3000
_OUR_TAG = re.compile(r"<(?=[\s/]*harness[-_ ]context)", re.IGNORECASE)


def wrap(parts: Iterable[str | None], if_empty: str = "") -> str:
    """Join the parts inside our context tag, which marks them as data and keeps them from being captured again."""
    text = _OUR_TAG.sub("&lt;", "\n\n".join(filter(None, parts))) or if_empty
    if len(text) > MAX_CHARS:
        text = f"{text[:MAX_CHARS]}\n[Cut short. Ask for less, or `get` one item.]"
    return f"<harness-context>\n{text}\n</harness-context>"


def describe_hit(found: Hit) -> str:
    """Format a search hit, cut short, under the id by which `get` reads it whole."""
    facts = [found.kind, found.role, (found.at or "")[:10], found.branch and f"on {found.branch}"]
    facts += _describe_limits(found)
    if found.title and found.title.removesuffix("...") not in found.text:
        facts.append(f'in "{found.title}"')
    if found.stale:
        facts.append(f"STALE: {found.stale_reason}")
    text = found.text
    if len(text) > _HIT_CHARS:
        text = f"{text[:_HIT_CHARS]} [...]"
    return f"[{found.id}] {_join_facts(facts)}\n{text}"


def describe_timeline(timeline: Timeline) -> list[str]:
    """Format each entry under the id by which `get` reads it: for a thread, that of its first message."""
    parts = []
    for entry in timeline.entries:
        item = entry.id
        facts = [entry.kind, entry.at[:16].replace("T", " ")]
        if entry.first_seq:
            item += f"#{entry.first_seq}"
            facts.append(f"messages: {entry.messages}")
        facts += [f"on {branch}" for branch in entry.branches[:3]]
        if entry.files:
            facts.append(f"edited {' '.join(entry.files[:3])}")
        parts.append(f"[{item}] {_join_facts(facts)}\n{entry.title}")
    if timeline.omitted:
        parts.append(f"There are {timeline.omitted} earlier: use until={timeline.entries[-1].at}.")
    return parts


def describe_memory(saved: Memory) -> str:
    """Format a memory whole, under its id."""
    facts: list[str | None] = [saved.scope]
    if saved.protected:
        facts.append("protected")
    facts += _describe_limits(saved)
    if saved.expired:
        facts.append("EXPIRED")
    if saved.stale:
        facts.append(f"STALE: {saved.stale_reason}")
    return f"[{saved.id}] memory, {_join_facts(facts)}\n{saved.text}"


def describe_saved(saved: Memory) -> str:
    """Confirm a write, with what the daemon has made of it."""
    facts = [f"Saved as {saved.id}", *_describe_limits(saved)]
    if saved.expired:
        facts.append("no longer in use")
    elif saved.stale:
        facts.append(f"still stale, since {saved.stale_reason}: `about` ties it to the code afresh")
    return f"{_join_facts(facts)}."


def _describe_limits(memory: Hit | Memory) -> list[str]:
    """Name a memory's topic and its code, and where and until when it applies."""
    facts = {
        "topic": memory.topic and json.dumps(memory.topic, ensure_ascii=False),
        "about": memory.about,
        "for": " ".join(memory.paths or []),
        "until": (memory.expires_at or "")[:10],
    }
    return [f"{label} {value}" for label, value in facts.items() if value]


def describe_run(run: Run) -> str:
    """Format a run's id, state and task on one line."""
    state = str(run.state)
    if run.state == "READY_FOR_QA" and run.outcome == "unproved":
        state += " but stale"
    if run.is_attached:
        state += ", attached"
    return f"[{run.id}] {state}: {run.task[:200]}"


def describe_evidence(run: Run) -> list[str | None]:
    """Say whether a run is proved, how each check and criterion fared, and what to do next."""
    verdict = "PROVED" if run.outcome == "proved" else "NOT PROVED"
    parts = [f"{describe_run(run)}\n{verdict}. {run.reason or ''}".strip()]
    parts += [f"The user has added: {given.text[:1000]}" for given in run.instructions[-3:]]
    for result in run.evidence:
        heading = f"Check {result.check} (`{result.command}`): {_join_facts([result.status, result.reason])}"
        parts.append(f"{heading}\n{(result.excerpt or '')[:_EXCERPT_CHARS]}".strip())
    parts.append(describe_shown(run.shown, run.shown_by))
    parts += [f"Concern: {describe_concern(concern)}" for concern in run.concerns[:10]]
    for approval in run.approvals:
        if approval.status == "pending":
            parts += [finding.summary for finding in approval.findings]
    parts.append("\n".join(f"{trace.id} is {trace.status}: {trace.text[:200]}" for trace in run.criteria))
    return [*parts, next_step(run)]


def describe_envelope(artifact: Envelope) -> str:
    """Name an artifact's revision, and say if it is stale."""
    text = f"{artifact.name}, revision {artifact.revision}"
    if artifact.stale:
        text += f", STALE: {artifact.stale}"
    return text


def describe_spec(found: SpecStatus, run: Run) -> list[str | None]:
    """List a run's phases and artifacts. For an attached run, also tell the agent what to do and save next."""
    parts: list[str | None] = [
        describe_run(run),
        "\n".join(map(_describe_phase, found.phases)),
        *found.warnings,
    ]
    if found.artifacts:
        parts.append(f"Artifacts: {'; '.join(map(describe_envelope, found.artifacts))}")
    if found.questions:
        parts += [f"{question.id} {question.question}" for question in found.questions]
        parts.append(f"Stop, and tell the user: {found.hint} Their decisions will be the artifact `answers`.")
        return parts
    is_planning = False
    if run.is_attached:
        for phase in found.next:
            parts += _instruct(phase)
        is_planning = any(phase.outputs and "progress" not in phase.outputs for phase in found.next)
    if not is_planning:
        parts.append(next_step(run))
    return parts


def _describe_phase(phase: PhaseStatus) -> str:
    facts: list[str | None] = [phase.status]
    if phase.missing:
        facts.append("needs " + " and ".join(phase.missing))
    return f"{phase.phase}: {_join_facts([*facts, phase.reason])}"


def _instruct(phase: NextPhase) -> list[str]:
    inputs = ", ".join(phase.inputs) or "the code"
    lines = [f"Next: {phase.phase}. {phase.instructions} It reads: {inputs}."]
    shapes = {name: f"JSON that fits {json.dumps(schema)}" for name, schema in phase.formats.items()}
    for name in phase.outputs:
        if name != "questions":
            lines.append(f"Save `{name}`, as {shapes.get(name, 'Markdown')}.")
    return lines


def next_step(run: Run) -> str:
    """Tell the agent what to do next about a run, or that the next step is the user's."""
    if run.outcome == "working":
        return "It is still working. Call `evidence` again in a while."
    is_stale = run.state == "READY_FOR_QA" and run.outcome != "proved"
    if run.is_attached and (run.state == "IMPLEMENTING" or is_stale):
        return "Next: finish or fix the work, and call `verify`."
    if run.hint:
        return f"Next, for the user and not for you: {run.hint}"
    return ""


def describe_blocker(item: InboxItem) -> str:
    return f"[{item.run}] {item.state}: {item.task}\n{(item.reason or '')[:500]}\nFor the user: {item.hint}"


def describe_resolution(found: Resolution) -> list[str | None]:
    """Give the agent or skill that was chosen, with the reasons, its instructions and its files."""
    parts: list[str | None] = [f"{found.name}: {'; '.join(found.reasons)}.", found.instructions]
    definition = found.definition
    if definition and definition.attachments:
        parts.append(f"Its files, in {definition.path}: {', '.join(definition.attachments)}")
    return parts


def _join_facts(facts: Iterable[object]) -> str:
    return ", ".join(str(fact) for fact in facts if fact)
