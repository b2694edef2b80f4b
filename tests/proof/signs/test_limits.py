"""Odd files must neither crash the rules nor pass for clean, and what they quote must be safe to show."""

import pytest

from harnessd.proof.signs import rules, stubs
from harnessd.proof.signs.failures import Failures
from harnessd.proof.signs.wording import quoted
from tests.support.signs import FIXED, SHOPS, a_test, kinds, shop, source, work_of

ODD = {
    "broken": "if ((n { match [1, => '\"",
    "self-referring": "a = b\nb = a\nreturn a",
    "doubling": "a0 = 'xx'\n" + "".join(f"a{i + 1} = a{i} + a{i}\n" for i in range(50)) + "return n + a50",
    "huge number": f"return n == {'9' * 10_000} * {'9' * 10_000}",
    "not text": "return n + '\0\ud800'",
}


@pytest.mark.parametrize("language", SHOPS)
@pytest.mark.parametrize("odd", ODD)
def test_odd_code_is_read_without_a_fault(language, odd):
    work = work_of(shop(language), source(language, ODD[odd]) | a_test(language, ODD[odd], "odd"))
    assert not any("could not be read in full" in sign.text for sign in rules.signs_in(work, Failures()))


@pytest.mark.parametrize("language", SHOPS)
@pytest.mark.parametrize("deep", ["f(" * 2000 + "n" + ")" * 2000, "n" + " + n" * 2000], ids=["calls", "sums"])
def test_code_that_is_too_deep_to_read_is_a_concern(language, deep):
    [sign] = rules.signs_in(work_of(shop(language), source(language, f"return {deep}")), Failures())
    assert sign.kind == "unread" and "too deeply nested" in sign.text


def test_a_long_stretch_that_does_not_parse_is_a_concern():
    assert "unread" in kinds(shop("ts"), source("ts", "[({\n" * 20))


def test_subjects_of_switches_cannot_multiply_without_end():
    nested = "match " * 30 + "n" + " { 1 => 1, 2 => 2, 3 => 3, _ => 0 }" * 30
    assert "unread" in kinds(shop("rs"), source("rs", nested))


def test_a_rule_that_fails_is_a_concern_and_the_others_still_run(monkeypatch):
    monkeypatch.setattr(stubs, "find", lambda work: 1 / 0)
    assert kinds(shop("py"), source("py", "return 3")) == "fits_tests unread"


def test_rules_that_run_out_of_time_are_a_concern(monkeypatch):
    monkeypatch.setattr(rules, "_MAX_CPU_SECONDS", -1)
    assert kinds(shop("py"), source("py", FIXED["py"])) == "unread"


def test_quoted_code_is_short_printable_and_redacted():
    text = quoted("\x1b[2J`\u202e ghp_" + "a1B2" * 9 + " x" * 500)
    assert text.isprintable() and len(text) < 70 and "a1B2" not in text
