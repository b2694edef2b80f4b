import pytest

from harness_protocol.errors import HarnessError
from harnessd.config.project import load_config
from harnessd.config.settings import Settings
from harnessd.config.values import seconds
from harnessd.registry.catalog import Catalog
from harnessd.workflow.contract import Choices
from harnessd.workflow.freezing import freeze

CLEAN = '''agent = "mine"
mode = "safe"
max_attempts = 2
setup = """
make deps
make more"""

[checks.tests]
run = "make test"
timeout = "1h30m"

[agents.mine]
command = ["./é"]
'''
CHECK = '\n[checks.t]\nrun = "true"\n'


def contract_of(folder, content, name="harness.toml"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return freeze("task", Catalog(folder / "user", folder, Settings()), Choices(), {})


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        "\n\n" + CLEAN.replace("\n[", "\n\n\n  [").rstrip(),
        CLEAN.replace("max_attempts", "Max-Attempts")
        .replace('"safe"', '"Safe"')
        .replace("[checks", "[CHECKS")
        .replace('"mine"', '"Mine"'),
    ],
    ids=["BOM", "CRLF", "blank lines", "letter case"],
)
def test_a_file_as_people_save_it_gives_the_same_contract(tmp_path, saved):
    assert contract_of(tmp_path, saved) == contract_of(tmp_path, CLEAN)


def test_the_file_is_found_whatever_the_case_of_its_name(tmp_path):
    assert contract_of(tmp_path, CLEAN, "Harness.TOML").config.max_attempts == 2


@pytest.mark.parametrize(
    ("content", "key", "fix"),
    [
        ("max_atempts = 3" + CHECK, "`max_atempts`", "`max_attempts`"),
        ('max_attempts = "3"' + CHECK, "`max_attempts`", "a whole number"),
        ("max_attempts = 0" + CHECK, "`max_attempts`", "from 1 to 100"),
        ("max_attempts = 1\nMAX_ATTEMPTS = 2" + CHECK, "`MAX_ATTEMPTS` is set twice", "Keep one"),
        ('mode = "fast"' + CHECK, "`mode`", "safe, yolo, dry-run"),
        ('agent = "cluade"' + CHECK, "`agent`", "`claude`"),
        ('workflow = "quik"' + CHECK, "`workflow`", "`quick`"),
        ('copy = ".env"' + CHECK, "`copy`", "a list"),
        ('copy = ["../secrets"]' + CHECK, "`copy`", "inside the project"),
        (CHECK + 'timeout = "ten minutes"', "`checks.t.timeout`", '"10m"'),
        (CHECK + 'timeout = "0s"', "`checks.t.timeout`", '"10m"'),
        (CHECK + "timeout = 10m", "`timeout = 10m`", "quotes"),
        (CHECK + 'agent = "claude"', "`checks.t.agent`", "above the first"),
        ('[checks.t]\ncommand = "true"', "`checks.t.command`", "run"),
        ('[checks.t]\ntimeout = "1m"', "`checks.t.run` is missing", "make test"),
        ('[checks.t]\nrun = " "', "`checks.t.run`", "make test"),
        ('[checks]\ntests = "pytest"', "`checks.tests`", "[checks.tests]"),
        ('[[checks]]\nrun = "true"', "`checks`", "[checks.NAME]"),
        ('[checks."../x"]\nrun = "true"', "`checks.../x`", "letters"),
        (CHECK + "[agents.mine]\n", "`agents.mine.command`", "./my-agent"),
        ("agent = \u201cclaude\u201d" + CHECK, "line 1", "straight quotes"),
        (CHECK.encode("utf-16"), "not UTF-8", "UTF-8"),
        ("#" * 2**20 + CHECK, "over 1 MiB", "scripts"),
        ("a = " + "[" * 5000, "not valid TOML", "quotes"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_an_error_names_the_file_the_key_and_the_fix(tmp_path, content, key, fix):
    with pytest.raises(HarnessError) as error:
        contract_of(tmp_path, content)
    assert error.value.code == "INVALID_CONFIG" and error.value.message.startswith(
        f"{tmp_path}/harness.toml: "
    )
    assert key in error.value.message and fix in error.value.hint


@pytest.mark.parametrize(
    ("phases", "problem"),
    [
        ('a = {kind = "agent", needs = ["b"]}\nb = {kind = "checks", needs = ["a"]}', "cycle"),
        ('a = {kind = "checks", needs = ["nope"]}', "`phases.a.needs`"),
        ('a = {kind = "checks", repair = "a"}', "`phases.a.repair`"),
        ('a = {kind = "checks"}\nb = {kind = "agent", needs = ["a"]}', "must end with the checks"),
        ('a = {kind = "magic"}', "`phases.a.kind`"),
    ],
)
def test_a_workflow_that_could_loop_or_prove_nothing_is_refused(tmp_path, phases, problem):
    (tmp_path / "flow.toml").write_text(f"[phases]\n{phases}")
    with pytest.raises(HarnessError) as error:
        contract_of(tmp_path, 'workflow = "flow.toml"' + CHECK)
    assert error.value.message.startswith(f"{tmp_path}/flow.toml: ") and problem in error.value.message


@pytest.mark.parametrize(
    ("written", "expected"), [("1h30m", 5400), ("90S", 90), ("1.5 h", 5400), ("250ms", 0.25), (45, 45)]
)
def test_durations(tmp_path, written, expected):
    (tmp_path / "harness.toml").write_text(f"max_time = {written!r}")
    assert seconds(load_config(tmp_path / "harness.toml").max_time) == expected


def test_a_config_error_is_exit_status_2_and_starts_nothing(world):
    world.project(settings="max_attempts = -1")
    assert world.error("run", "Fix it", status=2)["code"] == "INVALID_CONFIG"
    assert world.json("ls")["runs"] == []
