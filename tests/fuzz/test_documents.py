import re
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from harnessd.documents import disk
from harnessd.documents.text import changes, items, lines, responses
from harnessd.documents.text.answering import Round, Stamp
from harnessd.documents.text.changes import PREFIX
from harnessd.documents.text.structure import Document, Malformed
from tests.documents.test_text import ANSWERED, BOUNDARY, CASES, END, STARTS, document, patch
from tests.fuzz.mutations import spliced

STAMP = Stamp("1111bbbb", "model", "2026-01-02")
DOCUMENTS = [
    ANSWERED.replace(END, f"And?\n{END}"),
    STARTS["inline"] + "And?\n",
    (CASES / "patch-modes.md").read_text(),
]
RESPONSES = [
    "So.",
    "### Re: it\n\n```\ncode\n```\n" + patch("status", "busy") + patch("log", "tue"),
    patch("exchange", "So.") + patch("backlog", "- [x] [#a] First\n- [/] [#b] Second\n- [ ] Third"),
    (CASES / "patch-modes.response.txt").read_text(),
]
LINES = [
    *(
        "",
        " ",
        "---",
        "```",
        "````",
        "~~~",
        "> ```",
        "<!--",
        "-->",
        "<!-- note -->",
        "`<!--`",
        "a <!-- b",
        "\r",
    ),
    *(
        "## User",
        "## Assistant",
        "### Re: x",
        f"{PREFIX}x",
        "- [ ] New",
        "- [x] [#a] Old",
        "  more",
        BOUNDARY,
        END,
    ),
    *(
        "<!-- agent:exchange -->",
        "<!-- agent:log -->",
        "<!-- /agent:log -->",
        "<!-- /patch:log -->",
        "agent_doc_format: inline",
    ),
    *(
        "<!-- agent:done -->\n<!-- /agent:done -->",
        "<!-- agent:x max_lines=1 -->\n<!-- /agent:x -->",
        "\u2028",
        "\u0130\u017f",
    ),
]


def edited(texts, most=3):
    """With lines put in and taken out, as a person would."""

    def edit(text, edits):
        result = lines.split(text)
        for where, line in edits:
            place = where % (len(result) + 1)
            result[place : place + (line is None)] = [] if line is None else [line]
        return lines.joined(result)

    return st.builds(
        edit, texts, st.lists(st.tuples(st.integers(0, 99), st.sampled_from([None, *LINES])), max_size=most)
    )


def damaged(samples):
    return edited(st.sampled_from(samples)) | spliced(st.sampled_from(samples), [*LINES, "\n"])


def answered(seen, response):
    seen.require_closed_fences()
    return Round(changes.first_baseline(seen), seen, responses.parse(response), STAMP)


@example("```\n" + DOCUMENTS[0][DOCUMENTS[0].index("<!-- agent:ex") :], "```\n<!-- agent:exchange -->\n```")
@given(damaged(DOCUMENTS), damaged(RESPONSES))
def test_a_round_is_refused_or_leaves_a_document_that_can_be_read_and_has_nothing_open(text, response):
    try:
        made = answered(document(text), response)
    except Malformed:
        return
    result = document(lines.joined(made.answered.lines))
    result.require_closed_fences()
    found = changes.since(made.baseline, result)
    if made.answer:
        assert (found.kind, found.prompts) == (None, []) and made.is_in(result)


@given(st.sampled_from(DOCUMENTS), damaged(RESPONSES), st.data())
def test_a_merge_is_refused_or_keeps_each_line_that_was_typed_meanwhile(text, response, data):
    typed = lines.split(data.draw(edited(st.just(text))))
    for number in range(3):
        typed.insert(data.draw(st.integers(0, len(typed))), f"typed{number}")
    try:
        merged = answered(document(text), response).onto(Document(typed))[0]
    except Malformed:
        return
    assert re.findall(r"typed\d", lines.joined(merged.lines)) == re.findall(r"typed\d", lines.joined(typed))
    assert merged.conversation.has_boundary or not re.search(
        r"^So\.$", lines.joined(merged.lines), re.MULTILINE
    )


@given(damaged(DOCUMENTS))
def test_tidying_the_items_loses_none_and_is_done_at_once(text):
    with suppress(Malformed):
        before = document(text)
        _ = before.conversation
        after = items.tidied(before, STAMP.today)
        assert {item.text for item in items.of(after)} >= {item.text for item in items.of(before)}
        assert items.tidied(after, STAMP.today) == after


BODIES = st.lists(
    st.sampled_from(["a", " b", "", "`<!-- patch:x -->`", "```\n<!-- /patch:log -->\n```", "修"]), max_size=4
)


@given(
    st.lists(st.tuples(st.sampled_from(["log", "Status", "a-1"]), BODIES), min_size=1),
    st.sampled_from(["\n", "\r\n"]),
)
def test_patches_are_read_as_they_were_written(blocks, end):
    response = "".join(patch(name, "\n".join(body)) for name, body in blocks).replace("\n", end)
    assert responses.parse(response) == [
        (name.lower(), lines.trimmed("\n".join(body).split("\n"))) for name, body in blocks
    ]


SIDES = st.lists(st.sampled_from(["a", "b", "c", "", "```"]), max_size=8)


@pytest.mark.parametrize("most_pairs", [0, 4, lines._MAX_PAIRS])
@given(SIDES, SIDES)
def test_the_hunks_turn_one_text_into_the_other(most_pairs, old, new):
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(lines, "_MAX_PAIRS", most_pairs)
        result = list(old)
        for gone, come in reversed(list(lines.hunks(old, new))):
            result[gone.start : gone.stop] = new[come.start : come.stop]
        assert result == lines.merged(old, old, new) == lines.merged(old, new, old) == new


@given(
    st.lists(st.sampled_from(["a", "é", "\n", "\r\n", "\ra", "\ufeff", "\u2028", "\x0c"])).map("".join), SIDES
)
def test_a_file_is_written_back_byte_for_byte_and_what_is_written_is_read_back(text, added):
    content, path = text.encode(), Path("notes.md")
    read = disk.decoded(path, content)
    assert disk.encoded(read, content) == content
    assert disk.decoded(path, disk.encoded([*read, *added, "last"], content)) == [*read, *added, "last"]
