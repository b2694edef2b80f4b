"""A mistake in a file of settings costs little, and stops no work."""

import tracemalloc

import pytest

from harness_protocol import bounded_toml
from harness_protocol.errors import HarnessError
from harnessd.config.project import load_config
from harnessd.config.settings import SettingsFile
from harnessd.registry.definitions import read_agent
from tests.support.world import FIX


@pytest.mark.parametrize(
    "text",
    [
        "a." * 5000 + "a = 1",
        "[" + '"a" . ' * 5000 + "a]",
        "x = {" + "a." * 5000 + "a = 1}",
        "x = " + "[" * 5000,
    ],
    ids=["key", "table", "inline", "lists"],
)
def test_a_file_that_would_be_costly_to_parse_is_refused_in_little_memory(tmp_path, text):
    (tmp_path / "harness.toml").write_text(text)
    tracemalloc.start()
    try:
        with pytest.raises(HarnessError, match=r"dotted parts|nested too deeply"):
            load_config(tmp_path / "harness.toml")
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


def test_dots_in_values_and_comments_are_no_keys():
    dots = "a." * 100
    assert bounded_toml.loads(f'# {dots}\nx = ["{dots}", """\n{dots}""", {"1.5, " * 100}]')["x"][1] == dots


@pytest.mark.thorough
def test_a_typo_during_a_run_leaves_the_last_good_settings_and_status_says_so(world):
    good = '[runtime]\ndrop_env = ["PRIVATE"]\n'
    world.settings(good)
    world.project(f"{world.gate('turn')}; {FIX}", 'test -z "$PRIVATE" && grep -q fixed value.txt')
    world.run("--detach", env={"PRIVATE": "1"})
    world.reached("turn")
    world.settings('log_levle = "info"\n')
    world.open("turn")
    assert world.json("wait")["state"] == "READY_FOR_QA"
    [warning] = world.json("status")["warnings"]
    assert "log_levle" in warning and "last good settings" in warning
    world.settings(good)
    assert world.json("status")["warnings"] == []


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('[agents.a]\nhost = "claude"\ncommand = "claude -p"', "must be a list"),
        ('[agents.a]\ncommand = ["a"]\nmode = "plan"', "only for host"),
        ('protect = ["' + "*a" * 40 + '"]', "wildcards"),
        ('[policy]\ndeny = ["outside:read notes"]', "Start the path with / or ~"),
        ('[policy]\ndeny = ["read:~/notes"]', "is for paths in the worktree"),
        ('[policy]\ndeny = ["network:https://example.org/a"]', "Give only the host"),
        ('[policy]\ndeny = ["shell:echo \'a"]', "Close its quotes"),
        ('judge = "yes"', "true or false"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_in_a_project_is_named_with_its_fix(tmp_path, text, said):
    (tmp_path / "harness.toml").write_text(f'{text}\n[checks.tests]\nrun = "true"\n')
    with pytest.raises(HarnessError) as refusal:
        load_config(tmp_path / "harness.toml")
    assert said in f"{refusal.value.message} {refusal.value.hint}"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('embedder = "http://localhost:1/v1"', "embedding.model"),
        ('embedder = "minilm"', "a Hugging Face name"),
        ('[runtime]\nchecks = "container"', "runtime.image"),
        ('[runtime]\nreadable = ["notes"]', "Start the path with / or ~/"),
    ],
)
def test_a_mistake_in_the_users_settings_is_named_with_its_fix(tmp_path, text, said):
    (tmp_path / "config.toml").write_text(text)
    with pytest.raises(HarnessError) as refusal:
        SettingsFile(tmp_path / "config.toml").require_valid()
    assert said in f"{refusal.value.message} {refusal.value.hint}"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("---\ndescription: d\nhosts:\n  claud: {}\n---\nWork.", "claude"),
        ("---\ndescription: d\nhosts:\n  claude:\n    native: x\n---\nWork.", "must hold keys"),
        ("---\ndescription: d\n---\n", "under the frontmatter"),
        ("---\ndescription: &a d\nname: *a\n---\nWork.", "alias"),
    ],
)
def test_a_mistake_in_an_agents_file_is_named_with_its_fix(tmp_path, text, said):
    (tmp_path / "helper.md").write_text(text)
    with pytest.raises(HarnessError) as refusal:
        read_agent(tmp_path / "helper.md")
    assert said in f"{refusal.value.message} {refusal.value.hint}"
