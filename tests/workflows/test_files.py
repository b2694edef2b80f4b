import re

import pytest

from harness_protocol.errors import HarnessError
from harnessd.workflow import loader
from tools.generate import ROOT

WORK = '[phases.work]\nkind = "agent"\n'
PROOF = '[phases.verify]\nkind = "checks"\nneeds = ["work"]\n'
READER = '[phases.%s]\nkind = "agent"\nread_only = true\noutputs = ["%s"]\n'


def load(tmp_path, text):
    (tmp_path / "flow.toml").write_bytes(text.encode())
    return loader.load(tmp_path / "flow.toml")


def test_the_shipped_routes():
    def route(name):
        return [each for each in loader.load(loader.shipped(name)).route if "/" not in each]

    assert route("sdd") == "explore proposal design spec tasks apply-progress verify archive".split()
    assert route("deliver") == (
        "clarify context plan plan-review implement verify code-review audit pull-request qa production learn".split()
    )


def test_the_route_does_not_depend_on_how_the_file_is_written(tmp_path):
    parts = [
        READER % ("b", "B-Notes"),
        READER % ("a", "notes"),
        f'{WORK}needs = ["a", "b"]\ninputs = ["b-notes"]\n',
        PROOF,
    ]
    plain = load(tmp_path, "".join(parts))
    assert plain.steps == [["a", "b"], ["work"], ["verify"]]
    assert load(tmp_path, "\ufeff" + "\n\n".join(reversed(parts)).replace("\n", "\r\n")).steps == plain.steps


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (f'{WORK}needs = ["verify"]\n{PROOF}', "cycle|circle"),
        (f"{WORK}retries = 1000\n{PROOF}", "0 to 10"),
        (f"{WORK}retries = -1\n{PROOF}", "0 to 10"),
        (f'{WORK}retries = "forever"\n{PROOF}', "0 to 10"),
        (f"{WORK}{PROOF}retries = 2", "no `repair`"),
        (f'{WORK}{PROOF}repair = "verify"', "repair"),
        (WORK, "must end with the checks"),
        (f'{WORK}{PROOF}[phases.late]\nkind = "agent"\nneeds = ["verify"]', "could change the work"),
        (f'{WORK}inputs = ["plan"]\n{PROOF}', "cannot hold 'plan'"),
        (f'{WORK}outputs = ["audit"]\n{PROOF}', "cannot hold 'audit'"),
        (f'{WORK}outputs = ["questions"]\n{PROOF}', "cannot hold 'questions'"),
        (f'{WORK}{PROOF}model = "large"', "means nothing"),
        (f'{WORK}{PROOF}[phases.look]\nkind = "review"\nneeds = ["verify"]', "lenses"),
        (f'{WORK}{PROOF}[phases.qa]\nkind = "qa"', "closing phases last"),
        (READER % ("a", "notes") + READER % ("b", "notes") + WORK + PROOF, "as `a` does"),
        ("".join(READER % (f"p{n}", f"o{n}") for n in range(100)) + WORK + PROOF, "over 100"),
        (f'{WORK}{PROOF}[phases.revise]\nkind = "checks"', "must be an agent that may write"),
        (f'{WORK}{PROOF}[phases.a]\nkind = "agent"\nread_only = true', "leaves nothing else"),
        (f'{WORK}schema = {{ type = "array" }}\n{PROOF}', "must describe an object"),
        (f'{WORK}schema = {{ type = "object", required = 1 }}\n{PROOF}', "not a JSON Schema"),
        (f'{WORK}schema = {{ type = "object", "$ref" = "x" }}\n{PROOF}', "cannot hold `.ref`"),
        (f'{WORK}outputs = ["tasks"]\nschema = {{ type = "object" }}\n{PROOF}', "name of your own"),
        (f'[phases.a]\nkind = "audit"\n{WORK}needs = ["a"]\n{PROOF}', "must lead to the checks"),
        (f'{WORK}gates = ["audit"]\n{PROOF}', "Only the last"),
        (WORK + PROOF + READER % ("a", "criteria") + 'needs = ["verify"]', "after the checks"),
        (f'{WORK}{PROOF}repair = "a"\n' + READER % ("a", "notes"), "is read-only"),
        (f'{WORK}{PROOF}repair = "a"\n[phases.a]\nkind = "agent"\ninputs = ["plan"]', "cannot hold 'plan'"),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_a_workflow_that_could_not_end_or_prove_anything_is_refused(tmp_path, text, problem):
    with pytest.raises(HarnessError) as refusal:
        load(tmp_path, text)
    assert refusal.value.code == "INVALID_CONFIG" and re.search(
        problem, f"{refusal.value} {refusal.value.hint}"
    )


def test_workflows_are_listed_shown_and_validated(world):
    broken = f'{WORK}needs = ["verify"]\n{PROOF}'
    world.project(
        files={".harness/workflows/Mine.toml": WORK + PROOF, ".harness/workflows/loop.toml": broken}
    )
    world.write({"sub/cast.toml": f'{WORK}agent = "codx"\n{PROOF}'})

    listed = {each["name"]: each for each in world.json("workflow", "ls")["workflows"]}
    assert set(listed) == {"quick", "sdd", "deliver", "mine", "loop"} and listed["loop"]["problem"]
    assert "code-review/security" in world.hctl("workflow", "show", "Deliver").stdout
    assert "is valid" in world.hctl("workflow", "validate", "mine").stdout
    assert (
        "codex" in world.error("workflow", "validate", "cast.toml", cwd=world.repo / "sub", status=2)["hint"]
    )
    assert world.error("run", "Fix", "--workflow", "loop", status=2)["code"] == "INVALID_CONFIG"


def test_the_example_in_the_docs_loads(tmp_path):
    example = (ROOT / "docs/workflows.md").read_text().split("## Writing a workflow")[1].split("```")[1]
    assert load(tmp_path, example.removeprefix("toml")).route == ["plan", "implement", "verify"]
