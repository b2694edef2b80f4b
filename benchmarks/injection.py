"""Scores what the hook injects, on labelled conversations and on public data. docs/benchmarks.md has the method."""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks import injection_probe, injection_public, page
from benchmarks.conversations import cases
from benchmarks.conversations.cases import Case, Project
from benchmarks.figures import Figure
from benchmarks.injection_probe import Injected, Probe
from benchmarks.injection_text import Spending, StoredText, find_first, find_unmarked, share
from harness_protocol.recall import Search

# The hook's own program is run as well for one prompt in so many.
CHECK_EVERY = 40
GROUPS = {
    "reversals": {"reversals", "standing"},
    "corrections": {"corrections"},
    "non_rules": {"non_rules", "everyday"},
    "everyday": {"everyday"},
    "evidence": {"evidence", "tools"},
    "languages": {"related", "unrelated"},
}
TARGETS = {
    "Reversals: the old statement alone": {"at_most": 15},
    "Reversals: the new statement first": {"at_least": 75},
    "Corrections that return, with the briefing": {"at_least": 75},
    "Evidence in search's top ten that is delivered": {"at_least": 90},
    "Related prompts that get their memory": {"at_least": 70},
    "Unrelated prompts that get anything": {"at_most": 10},
}


@dataclass(frozen=True)
class Outcome:
    """Whether a measure's statement held for one prompt, and whether it should. A `None` there is never a miss."""

    measure: str
    holds: bool
    should_hold: bool | None


def judge(case: Case, got: Injected, found: str) -> Iterator[Outcome]:
    """Score one prompt. `found` is the text of search's top ten."""
    wanted_at = find_unmarked(got.recall, case.wanted)
    has_wanted = wanted_at is not None
    has_wanted_at_all = find_unmarked(got.both, case.wanted) is not None
    has_unwanted = find_unmarked(got.recall, case.unwanted) is not None
    match case.kind:
        case "reversals":
            old_at = find_first(got.recall, case.unwanted)
            is_first = has_wanted and (old_at is None or wanted_at < old_at)
            is_briefed = find_unmarked(got.briefing, case.wanted) is not None
            yield Outcome("Reversals: the old statement alone", has_unwanted and not has_wanted, False)
            yield Outcome("Reversals: the new statement first", is_first, True)
            yield Outcome("Reversals: the new statement first, or briefed", is_first or is_briefed, None)
            is_bare = find_unmarked(got.recall, case.unwanted, ("replaced", "update above")) is not None
            yield Outcome("Reversals: the old statement not marked as replaced", has_unwanted, None)
            yield Outcome("Reversals: the old statement with neither mark", is_bare, False)
        case "standing":
            is_marked = not has_wanted and find_first(got.recall, case.wanted) is not None
            yield Outcome("Standing decisions that return unmarked", has_wanted, True)
            yield Outcome("Standing decisions that are wrongly marked", is_marked, False)
        case "corrections":
            yield Outcome("Corrections that return, for the prompt alone", has_wanted, None)
            yield Outcome("Corrections that return, with the briefing", has_wanted_at_all, True)
            if case.unwanted:
                has_mistake = find_unmarked(got.both, case.unwanted) is not None
                yield Outcome("Corrections whose mistake returns unmarked", has_mistake, False)
        case "everyday":
            yield Outcome("Everyday prompts that get anything", bool(got.recall), False)
            if case.unwanted:
                yield Outcome("Prompts that get another branch's passing state", has_unwanted, False)
        case "evidence":
            yield Outcome("Evidence that is delivered", has_wanted, True)
            if find_first(found, case.wanted) is not None:
                yield Outcome("Evidence in search's top ten that is delivered", has_wanted, None)
        case "tools":
            yield Outcome("Tool lines that are delivered when asked for", has_wanted, True)
        case "related":
            yield Outcome("Related prompts that get their memory", has_wanted, True)
        case "unrelated":
            yield Outcome("Unrelated prompts that get anything", bool(got.recall), False)


class Scores:
    """The outcomes of a part, by measure and language."""

    def __init__(self, *, prints_misses: bool) -> None:
        self.prints_misses = prints_misses
        self.outcomes: dict[tuple[str, str], list[bool]] = defaultdict(list)
        self.spending = Spending()
        self.briefing_sizes: list[int] = []
        self.hook_agrees: list[bool] = []

    def add(self, project: Project, case: Case, prompt: str, text: str, outcomes: list[Outcome]) -> None:
        """Count one prompt's outcomes. `text` is what it got, to be shown if it is a miss."""
        language = project.language
        if language != "en" and case.kind not in GROUPS["languages"]:
            language = "not English"
        for outcome in outcomes:
            self.outcomes[outcome.measure, language].append(outcome.holds)
        missed = [f"{one.measure}: {one.holds}" for one in outcomes if one.should_hold == (not one.holds)]
        if missed and self.prints_misses:
            print(f"=== {project.name}: {'; '.join(missed)}\nprompt: {prompt}")
            print(f"wanted: {case.wanted}, unwanted: {case.unwanted}\n{text or '(nothing)'}\n")

    def figures(self) -> Iterator[Figure]:
        for (measure, language), outcomes in sorted(self.outcomes.items()):
            name = measure if language == "en" else f"{measure} ({language})"
            yield share(name, outcomes, **TARGETS.get(measure, {}))
        yield from self.spending.figures()
        yield Figure("Largest briefing", max(self.briefing_sizes, default=0) / 1000, " kB")
        yield share("Sampled prompts for which `hctl hook` prints the same", self.hook_agrees, at_least=100)


def score_project(probe: Probe, project: Project, kinds: set[str], scores: Scores) -> None:
    """Load a project, and ask each prompt of these kinds in a conversation of its own."""
    chosen = [case for case in project.cases if case.kind in kinds]
    if not chosen:
        return
    cwd = probe.load(project)
    messages = list(probe.messages(cwd))
    stored = StoredText(
        [message.text for message in messages if message.role != "tool"] + project.memories(),
        [message.text for message in messages if message.role == "tool"],
    )
    unasked_for = []
    prompts = [(case, prompt) for case in chosen for prompt in case.prompts]
    for number, (case, prompt) in enumerate(prompts):
        found = ""
        if case.kind == "evidence":
            found = "\n".join(hit.text for hit in probe.client.call(Search(cwd=cwd, query=prompt)).hits)
        got = probe.ask(cwd, prompt)
        if number % CHECK_EVERY == 0:
            scores.hook_agrees.append(probe.ask(cwd, prompt, by_program=True) == got)
        if number == 0 and scores.prints_misses:
            print(f"=== {project.name}: the briefing\n{got.briefing or '(nothing)'}\n")
        scores.add(project, case, prompt, got.recall, list(judge(case, got, found)))
        scores.spending.add(got.recall, stored)
        scores.briefing_sizes.append(len(got.briefing.encode()))
        if case.kind == "everyday":
            unasked_for += [got.briefing, got.recall]
    for case in chosen:
        if case.kind == "non_rules":
            leak = next((text for text in unasked_for if find_first(text, case.unwanted) is not None), "")
            outcome = Outcome("Non-rules that reach a briefing or an everyday prompt", bool(leak), False)
            scores.add(project, case, "(any everyday one)", leak, [outcome])


def measure(probe: Probe, part: str, groups: list[str], *, prints_misses: bool = False) -> Iterator[Figure]:
    """Score the cases of `tuning` or `held_out` that are in these groups."""
    kinds = {kind for group in groups for kind in GROUPS[group]}
    scores = Scores(prints_misses=prints_misses)
    for project in cases.load(part):
        score_project(probe, project, kinds, scores)
    yield from scores.figures()


def main() -> None:
    """Print the figures, and exit with 1 if a target is missed."""
    parser = argparse.ArgumentParser(description=__doc__)
    data = parser.add_mutually_exclusive_group(required=True)
    data.add_argument("part", nargs="?", choices=cases.PARTS, help="the labelled conversations to score")
    data.add_argument("--locomo", type=Path, metavar="PATH", help="LoCoMo's JSON file")
    data.add_argument("--transcripts", type=Path, metavar="DIR", help="Claude Code's or Codex's transcripts")
    parser.add_argument("--only", action="append", choices=GROUPS, help="score just this kind of case")
    parser.add_argument("--misses", action="store_true", help="print each miss, with what was injected")
    parser.add_argument(
        "--print", type=int, default=0, metavar="N", help="print N of the transcripts' injections"
    )
    parser.add_argument(
        "--every", type=int, default=1, metavar="N", help="ask one in N of LoCoMo's questions"
    )
    parser.add_argument("--embedder", default="default", help="none, default, a model, or a config.toml")
    arguments = parser.parse_args()
    if arguments.misses and arguments.part != "tuning":
        parser.error("--misses is only for `tuning`: nothing may be fitted to the held-out part")
    with (
        tempfile.TemporaryDirectory(prefix="bench-") as folder,
        injection_probe.start(Path(folder), arguments.embedder) as probe,
    ):
        if arguments.locomo:
            figures = list(injection_public.measure_locomo(probe, arguments.locomo, arguments.every))
        elif arguments.transcripts:
            figures = list(
                injection_public.measure_transcripts(probe, arguments.transcripts, arguments.print)
            )
        else:
            groups = arguments.only or list(GROUPS)
            figures = list(measure(probe, arguments.part, groups, prints_misses=arguments.misses))
    print(page.HEADER, *(figure.row() for figure in figures), sep="\n")
    raise SystemExit(not all(figure.is_met for figure in figures))


if __name__ == "__main__":
    main()
