"""What the user has written since the baseline: the diff, its class and the open prompts."""

from itertools import groupby
from typing import NamedTuple

from harnessd.documents.text import lines
from harnessd.documents.text.structure import Document

PREFIX = "\u276f "
_APPROVALS = ("go", "yes", "do")


class Prompt(NamedTuple):
    """A piece of text that awaits an answer. It `is_annotation` if it was added to lines that were there before."""

    place: range
    text: str
    is_annotation: bool = False


class DocumentChanges(NamedTuple):
    """What is new in a document. `kind` is None if nothing is."""

    diff: str
    kind: str | None
    prompts: list[Prompt]


def first_baseline(document: Document) -> Document:
    """The baseline of a document that has not been seen before: all but what is below its boundary."""
    return document.with_lines(range(document.conversation.new_from, document.conversation.body.stop), [])


def since(baseline: Document, document: Document) -> DocumentChanges:
    """Compare a document with its baseline."""
    prompts = open_prompts(baseline, document)
    old = [line for line in baseline.visible if line]
    new = [line for line in document.visible if line]
    if old == new and not prompts:
        return DocumentChanges("", None, [])
    return DocumentChanges(
        lines.unified(baseline.visible, document.visible), _kind(old, new, prompts), prompts
    )


def open_prompts(baseline: Document, document: Document) -> list[Prompt]:
    """All that is below the boundary, and whatever has been added above it."""
    shown = document.visible
    conversation = document.conversation
    _, old = _history(baseline)
    places, new = _history(document)
    prompts = []
    for old_part, new_part in lines.hunks(old, new):
        added = new[new_part.start : new_part.stop]
        # A round that was answered elsewhere, and came with a pull.
        is_answered = (
            added and added[0].startswith(PREFIX) and any(line.startswith("### Re:") for line in added)
        )
        if added and not is_answered:
            place = range(places[new_part.start], places[new_part.stop - 1] + 1)
            prompts.append(Prompt(place, _text(shown, place), is_annotation=bool(old_part)))
    speakers = {n for n, _ in document.speakers} if document.is_inline else set()
    for is_heading, group in groupby(
        range(conversation.new_from, conversation.body.stop), speakers.__contains__
    ):
        filled = [n for n in group if shown[n]]
        if filled and not is_heading:
            place = range(filled[0], filled[-1] + 1)
            prompts.append(Prompt(place, _text(shown, place)))
    return prompts


def _history(document: Document) -> tuple[list[int], list[str]]:
    """The numbers and the texts of the answered lines that have content."""
    places = [n for n in document.conversation.history if document.visible[n]]
    return places, [document.visible[n] for n in places]


def _text(shown: list[str], place: range) -> str:
    return "\n".join(shown[place.start : place.stop])


def _kind(old: list[str], new: list[str], prompts: list[Prompt]) -> str:
    """Classify a change, as the `diff_type` that agents are told."""
    changed = [
        (old[old_part.start : old_part.stop], new[new_part.start : new_part.stop])
        for old_part, new_part in lines.hunks(old, new)
    ]
    additions = [(old_part, new_part) for old_part, new_part in changed if new_part]
    if changed and not additions and not prompts:
        return "structural_change"
    if len(additions) > 1:
        return "multi_topic"
    if additions:
        old_part, new_part = additions[0]
    else:
        old_part = []
        new_part = [prompt.text for prompt in prompts]
    if old_part and len(old_part) == len(new_part) and all(map(str.startswith, new_part, old_part)):
        return "annotation"
    new_text = "\n".join(new_part).removeprefix(PREFIX).strip()
    if new_text.rstrip(".!").casefold() in _APPROVALS:
        return "approval"
    is_one_question = (
        len(new_part) == 1 and new_text.endswith(("?", "\uff1f")) and new_text.count(new_text[-1]) == 1
    )
    return "simple_question" if is_one_question else "content_addition"
