"""What is decided from the texts alone."""

import re
from itertools import count
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harnessd.documents import disk
from harnessd.documents.editors import edits_between
from harnessd.documents.text import changes, items, lines, moving, responses
from harnessd.documents.text.answering import Round, Stamp
from harnessd.documents.text.changes import PREFIX
from harnessd.documents.text.structure import Document, Malformed

CASES = Path(__file__).with_name("cases")
BOUNDARY = "<!-- agent:boundary:0000aaaa -->"
ANSWERED = f"""Prose.
<!-- agent:status -->
idle
<!-- /agent:status -->
<!-- agent:log patch=append -->
mon
<!-- /agent:log -->
<!-- agent:backlog -->
- [ ] [#a] First
  with a detail
- [ ] [#b] Second
<!-- /agent:backlog -->
<!-- agent:exchange -->
{PREFIX}Why?
### Re: why
Because.
{BOUNDARY}
<!-- /agent:exchange -->
"""
END = "<!-- /agent:exchange -->"


def document(text):
    return Document(lines.split(text))


def patch(name, text):
    return f"<!-- patch:{name} -->\n{text}\n<!-- /patch:{name} -->\n"


def answering(seen, response, baseline=None, boundary="1111bbbb"):
    seen = document(seen)
    before = document(baseline) if baseline else changes.first_baseline(seen)
    return Round(before, seen, responses.parse(response), Stamp(boundary, "model", "2026-01-02"))


def body(made, name):
    return made.body_of(made.component(name))


def test_each_mode_of_patch():
    seen = (CASES / "patch-modes.md").read_text()
    made = answering(seen, (CASES / "patch-modes.response.txt").read_text())
    assert {name: body(made.answered, name) for name in ("summary", "log", "news", "both", "findings")} == {
        "summary": ["new summary"],
        "log": ["tue", "wed", "thu"],
        "news": ["newer news", "older news"],
        "both": ["new both"],
        "findings": ["first finding", "second finding"],
    }
    text = lines.joined(made.answered.lines)
    assert (
        seen[: seen.index("<!-- agent:summary")] in text
        and seen[seen.index("A marker") : seen.index("<!-- agent:ex")] in text
    )
    assert list(filter(None, body(made.answered, "exchange"))) == [
        f"{PREFIX}What changed in the greenhouse?",
        "### Re: greenhouse \u2014 stub-1",
        "The vents were opened.",
        "aimed at a missing component",
        "<!-- agent:boundary:1111bbbb -->",
    ]
    assert "nosuch" in made.warnings[0]


@pytest.mark.parametrize(
    ("old", "new", "kind", "prompts"),
    [
        (END, f"Go.\n{END}", "approval", ["Go."]),
        (END, f"\nyes\n\n{END}", "approval", ["yes"]),
        (END, f"And then?\n{END}", "simple_question", ["And then?"]),
        (END, f"One.\n\nTwo.\n{END}", "content_addition", ["One.\n\nTwo."]),
        ("Because.", "Because. Really?", "annotation", ["Because. Really?"]),
        ("Prose.\n", "", "structural_change", []),
        (
            f"### Re: why\nBecause.\n{BOUNDARY}",
            f"### Re: why\nHere?\nBecause.\n{BOUNDARY}\nThere?",
            "multi_topic",
            ["Here?", "There?"],
        ),
        ("Prose.", "Prose.\nMore prose.", "content_addition", []),
        (END, f"<!-- a note,\nto self -->\n{END}", None, []),
        ("0000aaaa", "9999ffff:slug", None, []),
        ("### Re: why", "### Re: why (HEAD)", None, []),
        (
            END,
            f"Is `<!--` a start\nand `-->` an end\n{END}",
            "content_addition",
            ["Is `<!--` a start\nand `-->` an end"],
        ),
        (END, f"```\n<!-- x -->\n{END}\n```\n{END}", "content_addition", [f"```\n<!-- x -->\n{END}\n```"]),
        (END, f"<!-- a note,\n\nto self -->\n{END}", None, []),
        (END, f"Is <!-- one\n\nor --> two\n{END}", "content_addition", ["Is <!-- one\n\nor --> two"]),
        (END, f"<!-- never closed\nSeen?\n{END}", "content_addition", ["<!-- never closed\nSeen?"]),
    ],
)
def test_an_edit_is_classed_and_its_prompts_are_found(old, new, kind, prompts):
    found = changes.since(document(ANSWERED), document(ANSWERED.replace(old, new)))
    assert (found.kind, [prompt.text for prompt in found.prompts]) == (kind, prompts)
    assert bool(found.diff) == bool(kind)


@pytest.mark.parametrize(
    ("name", "response", "old", "new", "result"),
    [
        ("status", "busy", "idle", "mine", ["mine", "busy"]),
        ("log", "tue", "mon", "mon\nmine", ["mon", "mine", "tue"]),
        ("log", "same\ntue", "mon", "mon\nsame", ["mon", "same", "tue"]),
        ("log", "tue", "mon", "monday", ["monday", "tue"]),
    ],
)
def test_where_both_change_a_component_whole_lines_of_both_stay(name, response, old, new, result):
    merged, warnings = answering(ANSWERED, patch(name, response)).onto(document(ANSWERED.replace(old, new)))
    assert body(merged, name) == result and name in warnings[0]


@pytest.mark.parametrize(
    ("response", "problem"),
    [
        ("<!-- patch:status -->\nbusy", "never closed"),
        ("busy\n<!-- /patch:status -->", "not open"),
        ("<!-- patch:a -->\n" + patch("b", "x"), "inside"),
        (" \n", "empty"),
        ("a\0b", "NUL"),
        (patch("exchange", END), "marker"),
        (patch("exchange", "```\ncode"), "fence"),
        (patch("backlog", "- [ ] [#a] First"), "drop the open item 'Second'"),
        (patch("backlog", "- [ ] [#a] First\n- [ ] [#b] Second\n- [x] [#zz] Other"), "#zz"),
    ],
)
def test_a_response_that_would_do_harm_is_refused(response, problem):
    with pytest.raises(Malformed, match=problem):
        answering(ANSWERED, response)


def test_a_comment_neither_swallows_an_answer_nor_hides_a_later_prompt():
    made = answering(ANSWERED.replace(END, f"And? <!-- a note,\nto self -->\n{END}"), "So.")
    assert "note,\nto self -->\n" in lines.joined(made.answered.lines)
    assert changes.since(made.baseline, made.answered).kind is None

    before = "## User\n<!-- is what?\n## Assistant\nA comment.\n## User\n"
    [prompt] = changes.open_prompts(document(before), document(before + "Rename a --> b"))
    assert prompt.text == "Rename a --> b"


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        (END, f"Hello?{END}", "line 18 needs a line to itself"),
        ("<!-- agent:exchange -->", "<!-- agent:exchange -->Hello?", "line 13 needs a line to itself"),
        ("patch=append", "patch=apend", "line 5, has the mode 'apend'"),
    ],
)
def test_a_damaged_marker_is_pointed_out(old, new, problem):
    with pytest.raises(Malformed, match=problem):
        answering(ANSWERED.replace(old, new), "An answer")


def test_what_is_unknown_stays_as_it_is():
    head = "---\nmodel: null\nodd:  [1,\t2] # why\n---\n<!--x-->\n<!--  agent:Own  a='b' -->\n z \n<!-- /agent:own -->\n"
    made = answering(head + ANSWERED.replace("patch=append", "patch=append k=v"), "So." + patch("log", "tue"))
    text = lines.joined(made.answered.lines)
    assert text.startswith(head) and "k=v -->\nmon\ntue\n" in text and "model" not in made.seen.fields


def test_what_the_user_has_committed_meanwhile_is_not_reverted():
    seen = ANSWERED.replace(END, f"And?\n{END}")
    made, later = answering(seen, "So."), document(seen.replace("Prose.", "Better prose."))
    present = made.onto(later)[0]
    assert made.to_commit(document(ANSWERED), present) == made.answered
    assert made.to_commit(later, present) == made.to_commit(present, present) == present


@pytest.mark.parametrize("prompt", ["One?\nBetween.\nTwo?", "One?\nOne?\nTwo?", "One? More.\nTwo?"])
def test_undo_leaves_a_prompt_as_it_was_edited(prompt):
    made = answering(ANSWERED.replace(END, f"One?\nTwo?\n{END}"), "So.")
    edited = lines.joined(made.answered.lines).replace(
        f"One?\n{PREFIX}Two?", prompt.replace("Two", PREFIX + "Two")
    )
    found = changes.open_prompts(document(ANSWERED), made.taken_from(document(edited)))
    assert "\n".join(each.text for each in found).removeprefix(PREFIX) == prompt


def test_text_that_max_lines_cuts_at_once_is_reported():
    seen = ANSWERED.replace("patch=append", "patch=prepend max_lines=1")
    assert "max_lines" in answering(seen, patch("log", "tue")).warnings[0]


def test_items_get_ids_and_go_where_their_marks_say():
    made = answering(
        ANSWERED, patch("backlog", "- [X] [#a] First\n  with a detail\n- [/] [#b] Second\n- [ ] Third")
    )
    merged = made.onto(document(ANSWERED.replace("Second\n", "Second\n- [ ] Half ty\n")))[0]
    assert re.fullmatch(r"- \[ \] \[#\w{4}\] Third", *body(made.answered, "backlog"))
    assert sorted(body(merged, "backlog")) == sorted([*body(made.answered, "backlog"), "- [ ] Half ty"])
    assert (body(merged, "review"), body(merged, "done")) == (
        ["- [/] [#b] Second"],
        ["- 2026-01-02 [#a] First", "  with a detail"],
    )


@pytest.mark.parametrize(
    "line", ["+ [ ] Third", "1. [ ] Third", "-\t[ ] Third", "  - [ ] Third", "- [] Third"]
)
def test_an_open_item_is_guarded_however_it_is_typed(line):
    seen, kept = ANSWERED.replace("Second\n", f"Second\n{line}\n"), "- [ ] [#a] First\n- [ ] [#b] Second"
    with pytest.raises(Malformed, match="drop the open item 'Third'"):
        answering(seen, patch("backlog", kept))
    assert body(answering(seen, patch("backlog", f"{kept}\n{line}")).answered, "backlog")[-1][:2] == line[:2]


def test_an_item_ends_up_in_one_place_and_a_reused_id_loses_no_text():
    gated = items.marked(document(ANSWERED), "a", items.GATED, "")
    made = answering(
        lines.joined(gated.lines), patch("backlog", "- [x] [#a] First\n- [ ] [#b] Second")
    ).answered
    assert (body(made, "review"), body(made, "done")) == ([], ["- 2026-01-02 [#a] First", "  with a detail"])
    reused = document(lines.joined(made.lines).replace("[#b]", "[#a]"))
    assert body(items.marked(reused, "a", items.FINISHED, "today"), "done")[-1] == "- today [#a] Second"


def test_a_move_loses_no_line_and_no_prompt():
    target = document(ANSWERED.replace("idle", "not idle"))
    for _ in range(2):
        target = moving.given(target, "status", ["idle"], is_inline=False)
        assert body(target, "status") == ["not idle", "idle"]
    annotated = document(ANSWERED.replace("Because.", "Because.\nReally?"))
    with pytest.raises(Malformed, match="line 17 has no answer"):
        moving.content(annotated, "exchange", changes.open_prompts(document(ANSWERED), annotated))

    inline = document(STARTS["inline"] + "Open?")
    moved = moving.content(inline, "exchange")
    assert moving.taken(inline, "exchange", moved).lines == ["# Title", "", "## User", "Open?"]
    assert moving.given(document("## User"), "exchange", moved, is_inline=True).lines == inline.lines[2:-1]
    with pytest.raises(Malformed, match="cannot move"):
        moving.given(target, "exchange", moved, is_inline=True)


def test_a_file_keeps_its_bom_its_line_ends_and_the_lack_of_a_last_one():
    assert (
        disk.encoded(["a", "new", "b", "c"], "\ufeffa\r\nb\nx\r\nc".encode())
        == "\ufeffa\r\nnew\r\nb\nc".encode()
    )


def test_long_documents_are_compared_by_their_unique_lines():
    old = [f"line {n}" if n % 3 else "" for n in range(3000)]
    new = ["first", *old[:1500], "middle", *old[1501:], "last"]
    assert sum(len(gone) + len(come) for gone, come in lines.hunks(old, new)) == 4


STARTS = {
    "template": ANSWERED,
    "inline": "# Title\n\n## User\n\nWhy?\n\n## Assistant\n\nBecause.\n\n## User\n",
}
EDITS = st.lists(
    st.tuples(st.sampled_from(["add", "ask", "ask", "extend", "drop", "blank", "note"]), st.floats(0, 1)),
    max_size=4,
)


@settings(max_examples=150)
@given(
    st.sampled_from(list(STARTS)), st.lists(st.tuples(EDITS, EDITS, st.booleans()), min_size=1, max_size=4)
)
def test_whatever_is_typed_and_whenever_no_line_is_lost_doubled_or_moved_and_no_prompt_is_hidden(
    form, rounds
):
    numbers, unanswered = count(), set()
    present = baseline = document(STARTS[form])

    def typed(made):
        return re.findall(
            r"user\d+", "\n".join(line for line in made.lines if not line.startswith("### Re:"))
        )

    def edit(made, edits):
        for kind, where in edits:
            text, talk, mark = list(made.lines), made.conversation.body, f"user{next(numbers)}"
            own = [
                n for n, line in enumerate(text) if re.search(r"user\d", line) and not line.startswith("###")
            ]
            place = talk.stop if kind == "ask" else int(where * len(text))
            if kind in ("extend", "drop") and own:
                place = own[int(where * (len(own) - 1))]
                text[place : place + 1] = [f"{text[place]} {mark}"] if kind == "extend" else []
            else:
                text.insert(place, {"blank": "", "note": "<!-- a note -->"}.get(kind, mark))
            made = Document(text)
            unanswered.update(
                word for n in made.conversation.body for word in made.lines[n].split() if word == mark
            )
        return made

    for number, (before, meanwhile, is_answered) in enumerate(rounds):
        seen = edit(present, before)
        asked = set(" ".join(prompt.text for prompt in changes.since(baseline, seen).prompts).split())
        assert unanswered & set(typed(seen)) <= asked
        response = patch("exchange", f"answer{number}") if is_answered else ""
        if form == "template":
            response += patch("log", f"day{number}")
        made = Round(
            baseline, seen, responses.parse(response or "An answer"), Stamp(f"{number:08x}", "model", "")
        )
        unanswered -= asked if made.answer else set()
        users = edit(seen, meanwhile)
        present, baseline = made.onto(users)[0], made.baseline

        assert typed(present) == typed(users) and typed(made.answered) == typed(seen)
        assert present.lines.count(f"answer{number}") == is_answered
        undone = made.taken_from(present)
        assert typed(undone) == typed(users) and f"answer{number}" not in undone.lines
        assert made.is_in(present) == bool(made.answer) and not made.is_in(users)
        buffer = list(users.lines)
        for change in edits_between(users.lines, present.lines, PREFIX):
            buffer[change.start : change.end + bool(change.prefix)] = (
                [PREFIX + buffer[change.start]] if change.prefix else change.lines
            )
        assert buffer == list(present.lines)
    assert unanswered & set(typed(present)) <= set(
        " ".join(p.text for p in changes.since(baseline, present).prompts).split()
    )
