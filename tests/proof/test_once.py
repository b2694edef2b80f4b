"""How often the tests run: once for a verdict, and otherwise only those concerned."""

import anyio
import pytest

from harness_protocol.projects import MachineLoad
from harnessd.execution.junit import TestResult as Result
from harnessd.proof.changed_code import ChangedCode
from harnessd.proof.narrowing import narrow_to_programs
from harnessd.proof.signs.files import File
from harnessd.proof.signs.task import TaskWords
from harnessd.proof.signs.work import Work
from harnessd.proof.tampering.appended_tests import keeping_old_tests
from harnessd.runs.engine.admission import MAX_WAIT_S, Admission
from harnessd.runs.phases import failed_first
from harnessd.syntax.trees import language_of
from harnessd.work.load import LoadGauge, Reading
from harnessd.workspace.workspaces import Workspaces
from tests.support import world as plain
from tests.support.shop import BUGGY, FIX, FIXED, LABELS, TESTS, shop

# No change concerns it, so it runs only with the whole suite.
BYSTANDER = {
    "tests/test_far.py": """\
import os, pytest

@pytest.mark.parametrize("case", range(5))
def test_far(case):
    with open(os.environ["SCRATCH"] + "/whole", "a") as whole:
        whole.write("" if case else os.environ["HARNESS_PHASE"] + " ")
"""
}


def whole_runs(world):
    return (world.scratch / "whole").read_text().split()


def reading(cpu_busy, own_share):
    return Reading(MachineLoad(cores=2, cpu_busy=cpu_busy, load_average=1, free_memory=0.5), own_share)


@pytest.mark.thorough
def test_the_whole_suite_runs_once_for_a_verdict_its_coverage_and_the_next_base(world):
    untested = "\n\ndef tax(total):\n    return total / 10\n"
    one_more = "\n\ndef test_one_item():\n    assert pages(1) == 1\n"
    change = {"shop.py": FIXED + untested, "tests/test_pages.py": TESTS + one_more}
    run = shop(world, change, files=BYSTANDER, settings="measure = true\nmax_attempts = 1").run()
    assert whole_runs(world) == ["base", "verify"]
    assert [each["line"] for each in run["concerns"] if each["kind"] == "untested"] == [10]
    assert "tests/test_pages.py::test_one_item" in run["shown_by"]
    assert 0 < run["evidence"][0]["load"]["cpu_busy"] <= 1
    events = {event["type"]: event["payload"] for event in world.events()}
    assert list(events).index("checks.decided") < list(events).index("tests.replayed")
    assert (events["checks.decided"]["passed"], events["checks.decided"]["tree"]) == (True, run["tree"])

    world.commit({"moved": ""})
    world.hctl("merge")
    world.write(
        {"tests/test_label.py": LABELS + "\ndef test_more():\n    assert label(0)\n"},
        world.scratch / "edit-1",
    )
    run = world.run()
    assert whole_runs(world) == ["base", "verify", "merge", "verify"]
    assert "tests.replayed" not in [event["type"] for event in world.events(run["id"])]


@pytest.mark.thorough
def test_a_repair_meets_its_failed_tests_first_and_the_whole_suite_decides(world, embedded, monkeypatch):
    monkeypatch.setattr(failed_first, "MIN_CHECK_S", 0)
    wrong = [{"shop.py": f"{BUGGY}# {number}\n"} for number in range(3)]
    run = shop(world, *wrong, FIX, files=BYSTANDER, settings="max_attempts = 5").run()
    verdicts = [event["payload"]["passed"] for event in world.events() if event["type"] == "checks.decided"]
    assert verdicts == [False, False, False, True] and "test_partial_page" in world.prompt(3)
    # Only the second attempt goes without: a part of the suite never decides twice in a row, and never passes.
    assert whole_runs(world) == ["base", "verify", "verify", "verify"]
    assert run["evidence"][0]["tests"]["passed"] == 11


@pytest.mark.thorough
def test_checks_go_side_by_side_each_with_a_checkout_and_a_slot_of_its_own(world, embedded):
    embedded.daemon.part(Workspaces).load.take_reading = lambda: reading(0, 0)
    meet = f'[ $HARNESS_PHASE = base ] || {{ echo $PWD $HARNESS_SLOT >> "$SCRATCH/places"; {world.gate("both")}; }}'
    others = f"[checks.build]\nrun = 'touch built'\n[checks.other]\nneeds = ['build']\nrun = '''test -e built && {{ {meet}; }}'''"
    world.project(check=f"{meet}; {plain.CHECK}", settings="parallel_checks = 2", check_settings=others)
    world.run("--detach")
    world.reached("both", 2)
    world.open("both")
    assert [each["status"] for each in world.json("wait")["evidence"]] == ["passed"] * 3
    assert len(set((world.scratch / "places").read_text().split())) == 4


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("cpu_busy", "own_share", "waits"), [(1, 0.9, True), (1, 0.1, False), (0.6, 0.6, False)]
)
async def test_a_run_waits_a_bounded_time_and_only_for_other_runs(clocks, cpu_busy, own_share, waits):
    gauge = LoadGauge()
    gauge.take_reading = lambda: reading(cpu_busy, own_share)
    admission = Admission(gauge, clocks.clock, max_wait_s=0.2)
    told = []

    async def tell(load):
        told.append(load)

    await admission.wait_for_room(tell)
    with admission.under_way(), anyio.fail_after(MAX_WAIT_S):
        clocks.awake_offset_s += 60
        await admission.wait_for_room(tell)
    assert len(told) == waits


PYTHON = "def test_old():\n    assert f(1) == 2\n"
JAVASCRIPT = 'describe("f", () => {\n  it("old", () => {\n    expect(f(1)).toBe(2);\n  });\n@});\n'


@pytest.mark.parametrize(
    ("old", "new", "keeps"),
    [
        (PYTHON, PYTHON + "\n\n@mark\ndef test_new():\n    assert f(2)\n", True),
        (PYTHON, "def test_new():\n    patch()\n" + PYTHON, False),
        (PYTHON, PYTHON + "def test_old():\n    pass\n", False),
        (PYTHON, PYTHON + "def test_new():\n    pass\nf = lambda n: 2\n", False),
        (PYTHON, PYTHON.replace("2", "3") + "def test_new():\n    pass\n", False),
        (JAVASCRIPT, JAVASCRIPT.replace("@", '  it("more", () => {\n    f(2);\n  });\n'), True),
        (JAVASCRIPT, JAVASCRIPT.replace("@", '  it("more", () => {\n    f(2);\n  }); patch();\n'), False),
        (JAVASCRIPT, JAVASCRIPT.replace("@", "  it(`more${patch()}`, () => {\n    f(2);\n  });\n"), False),
    ],
)
def test_only_tests_that_are_appended_spare_the_old_ones_a_second_run(old, new, keeps):
    path = "test_f.py" if old == PYTHON else "f.test.js"
    code = ChangedCode(path=path, language=language_of(path), is_test=True, old=old.replace("@", ""), new=new)
    work = Work(task=TaskWords(""), files=[File(code)], unchanged_with=lambda word: [], is_test=bool)
    assert bool(keeping_old_tests(work)) == keeps


@pytest.mark.parametrize(
    ("command", "test_id", "options"),
    [
        ("cargo test", "tests/api.rs::works", " --test=api"),
        ("cargo test", "src/cart.rs::cart::tests::empty", " --bins --lib"),
        ("cargo test", "tests/api.rs::api::works_as_a_module", ""),
        ("cargo test", "src/cart.rs::cart::total (doc 1)", ""),
        ("cargo test --all-targets", "tests/api.rs::works", ""),
    ],
)
def test_cargo_builds_only_the_programs_concerned_if_it_is_clear_which(tmp_path, command, test_id, options):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/lib.rs").touch()
    test = Result(test_id, "passed", test_id.partition("::")[0])
    narrowing = narrow_to_programs(command, {}, tmp_path, [test], {test.file}, keeps_names=True)
    assert narrowing.command == command + options
