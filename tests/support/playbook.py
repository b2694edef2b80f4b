"""An agent that plays each phase of a workflow from files."""

import json

from tests.support.world import FIX

# A turn's part is PHASE.N for its Nth turn if there is one, and otherwise PHASE. Its prompt is kept likewise.
AGENT = """#!/bin/sh
name=$(echo "$HARNESS_PHASE" | tr / _)
echo "$HARNESS_PHASE" >> "$SCRATCH/turns"
turn=$(grep -cx "$HARNESS_PHASE" "$SCRATCH/turns")
cat > "$SCRATCH/prompt-$name.$turn"
part="$SCRATCH/parts/$name.$turn"
[ -e "$part" ] || part="$SCRATCH/parts/$name"
[ -e "$part" ] || part="$SCRATCH/parts/lens"
. "$part"
"""
QUESTION = {
    "question": "Which word goes into the file?",
    "options": [{"label": "fixed", "consequence": "The check passes"}, {"label": "patched"}],
    "recommended": "fixed",
    "reason": "The check looks for it",
}
CRITERIA = [{"text": "The value is fixed", "checks": ["tests"]}]
DECISIONS = [{"topic": "Storage", "decision": "Values stay in plain text", "reason": "People edit them"}]
REPORT = {
    "progress": {"summary": "Wrote the value", "tasks_done": ["T1"], "criteria_met": ["AC-1"]},
    "intent": {
        "title": "Fix the value",
        "changes": ["The value reads fixed"],
        "tests": ["The check covers it"],
    },
}
ANSWERS = {
    "clarify": {"questions": []},
    "context": "The value is in value.txt.",
    "plan": {"plan": "1. Write the word.", "criteria": CRITERIA, "decisions": DECISIONS},
    "explore": {"exploration": "There is one file.", "questions": []},
    "proposal": "Change the word in it.",
    "spec": {"spec": "The file says fixed.", "criteria": CRITERIA},
    "design": {"design": "Overwrite the file.", "decisions": DECISIONS},
    "tasks": {"tasks": [{"title": "Write the word", "changed_lines": 1}]},
    "lens": {"findings": []},
    **dict.fromkeys(("implement", "apply-progress"), (FIX, REPORT)),
    **dict.fromkeys(("repair", "revise"), (f'{FIX}; echo "$HARNESS_ATTEMPT" > repaired.txt', REPORT)),
}


def play(world, parts=None):
    """A part is an answer, or a shell command and then an answer."""
    for name, part in (ANSWERS | (parts or {})).items():
        command, answer = part if isinstance(part, tuple) else ("", part)
        text = answer if isinstance(answer, str) else json.dumps(answer)
        world.write(
            {f"parts/{name.replace('/', '_')}": f"{command}\ncat <<'END'\n{text}\nEND\n"}, world.scratch
        )
    return AGENT


def finding(title, reproduction=None, severity="major", confidence="high"):
    facts = {
        "severity": severity,
        "confidence": confidence,
        "location": "value.txt:1",
        "evidence": f"See {title}",
    }
    return {"title": title, "reproduction": reproduction, **facts}


def pending(run):
    [approval] = [approval for approval in run["approvals"] if approval["status"] == "pending"]
    return approval


def standing(run):
    return {criterion["id"]: criterion["status"] for criterion in run["criteria"]}
