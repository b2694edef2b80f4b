"""Puts a response into a document that the user may have gone on editing."""

import textwrap
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from harnessd.documents.text import changes, items, lines
from harnessd.documents.text.changes import PREFIX, Prompt
from harnessd.documents.text.responses import Patch
from harnessd.documents.text.structure import EXCHANGE, Component, Document, Malformed


class Stamp(NamedTuple):
    """What marks an answer as that of one round. `boundary` is eight hex digits."""

    boundary: str
    model: str
    today: str


class Round:
    """A response to the document as the agent saw it. Making one, and `onto`, raise Malformed.

    `answer` is the text for the conversation, `answered` is `seen` with the whole response in it, and `baseline` is
    what the next round is compared with.
    """

    def __init__(self, baseline: Document, seen: Document, patches: Sequence[Patch], stamp: Stamp) -> None:
        self.prompts = changes.open_prompts(baseline, seen)
        self.warnings: list[str] = []
        self.seen = seen
        self._stamp = stamp
        # The new body of each component that the response changes.
        self._bodies: dict[str, list[str]] = {}
        answer_parts = []
        unplaced = []
        for patch in patches:
            component = seen.component(patch.name)
            if patch.name == EXCHANGE:
                answer_parts.append(patch.lines)
            elif component:
                body = self._bodies.get(component.name, seen.body_of(component))
                body = self._bodies[component.name] = _patched(component, body, patch.lines)
                if not lines.holds(body, patch.lines):
                    self.warnings.append(f"`{component.name}` has max_lines, which cut the agent's new text.")
            else:
                unplaced.append(patch.lines)
                self.warnings.append(f"There is no component `{patch.name}`, so its text is in the exchange.")
        answer_parts.sort(key=lambda block: not (block and block[0].startswith("### Re:")))
        self.answer = _paragraphs([*answer_parts, *unplaced])
        if self.prompts and not self.answer:
            self.warnings.append("The response has nothing for the exchange, so your prompt stays open.")
        patched = self._with_bodies(seen)[0]
        if _component_names(patched) != _component_names(seen):
            raise Malformed("The response would drop a component that lies inside another.")
        items.require_kept(seen, patched)
        self._own_lines = {patched.lines[item.place.start] for item in items.of(patched)}
        self.answered = self.onto(seen)[0]
        # A stray fence further up can pair with one of the answer's.
        self.answered.require_closed_fences()
        self.baseline = self.answered
        if not self.answer:
            # Prompts that got no answer stay open.
            old_body = baseline.conversation.body
            old_conversation = baseline.lines[old_body.start : old_body.stop]
            self.baseline = self.answered.with_lines(self.answered.conversation.body, old_conversation)

    def onto(self, present: Document) -> tuple[Document, list[str]]:
        """Merge the response into the document as it is now. Also returns what the user should know of the merge."""
        if present.is_inline != self.seen.is_inline:
            raise Malformed("Its format has changed since the agent read it.")
        document, unplaced, warnings = self._with_bodies(present)
        answer = _paragraphs([self.answer, *unplaced])
        if answer:
            document = self._with_answer(document, answer)
        if _component_names(document) != _component_names(present):
            raise Malformed("The response would end up inside one of its code fences.")
        return items.tidied(document, self._stamp.today, self._own_lines), warnings

    def is_in(self, present: Document) -> bool:
        """Whether the answer is there already. Merging any other patch twice changes nothing."""
        if not self.answer:
            return False
        if any(self._stamp.boundary in present.lines[n] for n in present.boundaries):
            return True
        first = "## Assistant" if present.is_inline else self._with_heading(self.answer)[0]
        has_new_heading = present.visible.count(first.rstrip()) > self.seen.visible.count(first.rstrip())
        return has_new_heading and self.answer[-1] in present.lines

    def to_commit(self, head: Document, present: Document) -> Document:
        """The answered document, unless the user has committed later typing, which must not be reverted."""
        later = set(filter(str.strip, present.lines)).difference(self.seen.lines, self.answered.lines)
        if not later.isdisjoint(head.lines):
            with suppress(Malformed):
                if self.is_in(head):
                    return head
                if all(self.seen.lines[prompt.place.start] in head.lines for prompt in self.prompts):
                    return self.onto(head)[0]
        return self.answered

    def has_left_a_trace_in(self, present: Document) -> bool:
        """Whether any line of the answer is left. Unlike in `is_in`, an edited one counts, and no boundary does."""
        if not self.answer:
            return True
        answer_lines = set(filter(str.strip, self._with_heading(self.answer)))
        return not answer_lines.isdisjoint(present.lines)

    def taken_from(self, present: Document) -> Document:
        """Take the response out of a document, and keep the user's later edits.

        The prefixes go first. Otherwise each prompt would count as a new line, to be moved or doubled by the merge.
        """
        answered = list(self.answered.lines)
        users = list(present.lines)
        asked = {PREFIX + self.seen.lines[n] for prompt in self.prompts for n in prompt.place}
        older = set(lines.matches(self.seen.lines, answered).values())
        now_at = lines.matches(answered, users)
        for n, line in enumerate(self.answered.lines):
            if line in asked and n not in older:
                answered[n] = line.removeprefix(PREFIX)
                if n in now_at:
                    users[now_at[n]] = answered[n]
        made = Document(lines.merged(answered, self.seen.lines, users))
        try:
            _ = made.conversation
        except Malformed:
            raise Malformed("The response has been edited too much to be taken out.") from None
        return made

    def _with_bodies(self, document: Document) -> tuple[Document, list[list[str]], list[str]]:
        """Merge in the components' new bodies. Also returns the texts whose component is gone, and warnings."""
        unplaced = []
        warnings = []
        replaced = []
        for name, ours in self._bodies.items():
            was, now = self.seen.component(name), document.component(name)
            assert was
            base = self.seen.body_of(was)
            if now is None:
                unplaced.append([line for line in ours if line not in base])
                warnings.append(
                    f"The component `{name}` is gone, so the agent's text for it is in the exchange."
                )
                continue
            users = document.body_of(now)
            replaced.append((now.body, lines.merged(base, ours, users)))
            if users != base and ours != base and users != ours:
                warnings.append(
                    f"You and the agent both changed `{name}`. Your lines stay, and its are beside them."
                )
        for place, body in sorted(replaced, key=lambda replacement: -replacement[0].start):
            document = document.with_lines(place, body)
        return document, unplaced, warnings

    def _with_answer(self, document: Document, answer: list[str]) -> Document:
        """Put the answer under the last line that the agent read. What was typed since stays open, below it."""
        seen = self.seen
        conversation = document.conversation
        present_numbers = _filled_line_numbers(document)
        seen_numbers = _filled_line_numbers(seen)
        kept = lines.matches(
            [seen.lines[n] for n in seen_numbers], [document.lines[n] for n in present_numbers]
        )
        now_at = {seen_numbers[old]: present_numbers[new] for old, new in kept.items()}
        cut = max([conversation.new_from, *(n + 1 for n in now_at.values())])
        while document.is_mid_block(cut):
            cut += 1
        rest = [document.lines[n] for n in range(cut, conversation.body.stop) if n not in document.boundaries]
        if document.is_inline:
            above = list(document.lines[conversation.body.start : cut])
            # A speaker's heading inside the answer goes down a level, so that it starts no turn.
            demoted = list(answer)
            for n, _ in Document(answer).speakers:
                demoted[n] = "#" + answer[n]
            reply = ["## Assistant", "", *demoted]
            starts_with_speaker = Document(lines.trimmed(rest)[:1]).speakers
            opening = [] if starts_with_speaker else ["## User"]
            return document.with_lines(
                conversation.body, [*_with_blank_end(above), *reply, "", *opening, *(rest or [""])]
            )
        asked = {now_at.get(n) for prompt in self.prompts if not prompt.is_annotation for n in prompt.place}
        above = [
            _prefixed(document, n) if n in asked else document.lines[n]
            for n in range(conversation.body.start, cut)
            if n not in document.boundaries
        ]
        boundary = f"<!-- agent:boundary:{self._stamp.boundary} -->"
        return document.with_lines(
            conversation.body, [*_with_blank_end(above), *self._with_heading(answer), "", boundary, *rest]
        )

    def _with_heading(self, answer: list[str]) -> list[str]:
        if answer[0].startswith("### Re:"):
            return answer
        return [f"### Re: {_topic(self.prompts)} \u2014 {self._stamp.model}", "", *answer]


def _component_names(document: Document) -> list[str]:
    return [component.name for component in document.components]


def _filled_line_numbers(document: Document) -> list[int]:
    """The numbers of the conversation's lines that have content."""
    return [n for n in document.conversation.body if document.visible[n]]


def _prefixed(document: Document, n: int) -> str:
    """A prompt's line, marked as the user's. Code is left as it is."""
    line = document.lines[n]
    if n in document.code or line.startswith(PREFIX):
        return line
    return PREFIX + line


def _with_blank_end(above: list[str]) -> list[str]:
    """End some lines with a blank one."""
    if above and above[-1].strip():
        return [*above, ""]
    return above


def _paragraphs(blocks: Sequence[list[str]]) -> list[str]:
    """Join blocks of lines, with a blank line between each two."""
    return [line for block in blocks if block for line in ("", *block)][1:]


def _patched(component: Component, body: list[str], given: list[str]) -> list[str]:
    result = {"replace": given, "append": body + given, "prepend": given + body}[component.mode]
    return result[-component.max_lines :] if component.max_lines else result


def _topic(prompts: Sequence[Prompt]) -> str:
    """A heading's topic, from the first words of the last prompt."""
    words = ""
    if prompts:
        first_line = prompts[-1].text.removeprefix(PREFIX).partition("\n")[0]
        words = first_line.translate(str.maketrans("", "", "`<>"))
    wrapped = textwrap.wrap(words[:200], 60)
    if not wrapped:
        return "your changes"
    return wrapped[0].strip()
