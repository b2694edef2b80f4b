import pytest

from harness_protocol.errors import HarnessError
from harness_protocol.evals import Grade, Trial
from harness_protocol.runs import Usage
from harnessd.quality import manifests, scoring


def grade(status, dimension="a", weight=1, critical=False, reason=None):
    return Grade(
        criterion="c",
        dimension=dimension,
        weight=weight,
        critical=critical,
        grader="command",
        status=status,
        reason=reason,
    )


def scored(*rounds, weights=None, **facts):
    trials = [
        Trial(task="t", arm="candidate", repetition=n, grades=grades, **facts)
        for n, grades in enumerate(rounds, 1)
    ]
    return scoring.scores(trials, weights or {"a": 1})


def test_each_status_scores_as_the_manual_says():
    statuses = ("pass", "partial", "fail", "unknown", "unverified", "stale", "not_applicable", "invented")
    assert [scoring.total([grade(status)], {"a": 1}) for status in statuses] == [100, 50, 0, 0, 0, 0, 0, 0]
    excused = grade("not_applicable", reason="no UI")
    assert scoring.total([excused, grade("pass")], {"a": 1}) == 100
    assert "nothing was measured" in scoring.reasons_to_fail(scored([excused]), None)[0]


def test_criteria_are_weighted_within_a_dimension_and_dimensions_within_the_total():
    first = [grade("pass", weight=3), grade("fail"), grade("partial", "b")]
    found = scored(
        first,
        [grade("pass"), grade("pass", "b")],
        [grade("fail"), grade("pass", "b")],
        weights={"a": 4, "b": 1},
    )
    assert (found.total.min, found.total.median, found.total.max) == (20, 70, 100)
    assert (found.dimensions["a"].median, found.dimensions["b"].min) == (75, 50)


def test_a_critical_criterion_vetoes_in_any_repetition():
    fine = [grade("pass", weight=99), grade("pass", critical=True)]
    found = scored(fine, fine, [fine[0], grade("partial", critical=True)])
    assert found.total.median == 100 and "repetition 3" in scoring.reasons_to_fail(found, None)[0]
    assert not scoring.reasons_to_fail(
        scored([fine[0], grade("not_applicable", critical=True, reason="why")]), None
    )


def test_a_fall_of_over_five_points_fails_and_one_of_five_does_not():
    def lacking(points, dimension="a"):
        return [grade("pass", dimension, 100 - points), grade("fail", dimension, points)]

    assert not scoring.reasons_to_fail(scored(lacking(5.1)), scored(lacking(0.1)))
    assert scoring.reasons_to_fail(scored(lacking(5.2)), scored(lacking(0.1))) == [
        "The total fell from 99.9 to 94.8, by over 5 points."
    ]
    weights = {"a": 99, "b": 1}
    before, after = (scored([grade("pass"), *lacking(n, "b")], weights=weights) for n in (1, 50))
    assert [each.split(" fell")[0] for each in scoring.reasons_to_fail(after, before)] == ["The dimension b"]


def test_what_is_unknown_of_one_trial_is_unknown_of_all():
    found = scored([grade("pass")], usage=Usage(input_tokens=7, output_tokens=2), time_s=3)
    assert (found.tokens.median, found.time_s.max, found.cost_usd) == (9, 3, None)


HEAD = 'version = 1\nagent = "a"\n'
TASK = '[tasks.t]\nprompt = """\nFix it\n修复"""\n'
RUN = '[tasks.t.criteria.c]\nrun = "true"\n'


def test_a_manifest_means_the_same_however_it_was_saved(tmp_path):
    path, pin = tmp_path / "eval.toml", manifests.sha256("Fix it\n修复")
    (tmp_path / "p.md").write_bytes("\ufeffFix it\r\n修复\r\n\r\n".encode())
    from_file = f'[tasks.t]\nprompt_file = "p.md"\nprompt-sha256 = "{pin.upper()}"\n'
    for text in (HEAD + TASK + RUN, HEAD + from_file + RUN):
        path.write_bytes(("\ufeff\n" + text.replace("agent", "Agent")).replace("\n", "\r\n").encode())
        found = manifests.load(path)
        assert (manifests.sha256(found.tasks["t"].prompt), found.dimensions) == (pin, {"correctness": 1})


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('agent = "a"\n' + TASK + RUN, "`version` is missing"),
        (HEAD, "between 1 and 500"),
        (
            HEAD + "repetitions = 20\n" + "".join((TASK + RUN).replace("s.t", f"s.t{n}") for n in range(26)),
            "and 500",
        ),
        (HEAD + "repetitions = 21\n", "`repetitions` cannot be 21"),
        (HEAD + TASK, "from 1 to 20 criteria"),
        (HEAD + TASK + "".join(RUN.replace(".c]", f".c{n}]") for n in range(21)), "from 1 to 20 criteria"),
        (HEAD + f'[tasks.t]\nprompt = "{"x" * 200_001}"\n' + RUN, "200,000 characters"),
        (HEAD + '[tasks.t]\nprompt_file = "none.md"\n' + RUN, "cannot be read"),
        (HEAD + TASK + 'prompt_sha256 = "00"\n' + RUN, "is not that of the prompt"),
        (HEAD + TASK + RUN + 'check = "tests"\n', "needs one grader"),
        (HEAD + '[judge]\nagent = "a"\n' + TASK + RUN.replace("run", "judge"), "needs a pinned judge"),
        (HEAD + TASK + 'not_applicable = { c = " " }\n' + RUN, "needs a reason"),
        (HEAD + "[dimensions]\nspeed = 1\n" + TASK + RUN, "cannot be 'correctness'"),
        (HEAD + TASK + RUN + "weight = 0\n", "weight` cannot be 0"),
    ],
    ids=lambda value: value[-30:],
)
def test_an_unsound_manifest_is_refused_with_its_cause(tmp_path, text, problem):
    (tmp_path / "eval.toml").write_text(text)
    with pytest.raises(HarnessError) as refusal:
        manifests.load(tmp_path / "eval.toml")
    assert problem in refusal.value.message and refusal.value.hint


def test_an_eval_that_scores_nothing_fails_even_with_no_baseline():
    assert scoring.reasons_to_fail(scored([grade("fail")]), None) == ["No criterion was met in any trial."]
    assert scoring.reasons_to_fail(scored([grade("fail")], [grade("partial")]), None) == []
