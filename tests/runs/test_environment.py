"""What children inherit leads them to the tree under test, and holds no tracker's token."""

import sys

import pytest

from harnessd.execution import environment, tracker_tokens
from tests.support.world import CHECK, FIX

pytestmark = pytest.mark.thorough


def seen_in(checkout, root, **env):
    return environment.in_checkout(environment.for_run(env, root), checkout, [str(root)])


@pytest.mark.parametrize(
    "value", ["@", "@/", "/usr:@/lib", "-I@/include -O2", "sqlite:///@/db", '{"a": "@"}']
)
def test_a_path_into_the_users_checkout_moves_however_it_is_written(tmp_path, value):
    root, checkout, link = tmp_path / "my app", tmp_path / "checkout", tmp_path / "link"
    root.mkdir()
    link.symlink_to(root)
    for spelling in (root, link):
        seen = seen_in(checkout, root, A=value.replace("@", str(spelling)), OTHER=f"{root}-2")
        assert (seen["A"], seen["OTHER"]) == (value.replace("@", str(checkout)), f"{root}-2")


def test_a_check_that_follows_a_variable_tests_the_work_and_leaves_the_users_checkout_alone(world):
    agent = f'cd "$APP_ROOT"; [ $HARNESS_ATTEMPT = 1 ] && echo wrong > value.txt || {FIX}'
    world.project(agent, f'cd "$APP_ROOT" && touch stamp && {{ {CHECK}; }}')
    world.write({"value.txt": "fixed by the user\n"})
    run = world.run(env={"APP_ROOT": str(world.repo)})
    assert run["attempt"] == 2 and world.git("status", "--short") == " M value.txt"


def test_no_two_checkouts_share_a_build_folder_and_its_files_are_no_work(world):
    check = 'test -e "$BUILD_DIR/value" || cp value.txt "$BUILD_DIR/value"; grep -q fixed "$BUILD_DIR/value"'
    world.write({"build/value": "fixed\n"}, world.scratch)
    world.project(f'{FIX}; touch "$BUILD_DIR/object"', check)
    run = world.run(env={"BUILD_DIR": str(world.scratch / "build")})
    assert run["base_evidence"][0]["status"] == "failed" and not (world.scratch / "build/object").exists()
    assert world.git("diff", "--name-only", "main", run["branch"]) == "value.txt"


@pytest.mark.parametrize(
    ("start", "state"),
    [
        ("PYTHONPATH=tests python3", "BLOCKED"),
        ("python3 -I", "BLOCKED"),
        ("PYTHONPATH=tests:$PYTHONPATH python3", "FAILED"),
        ("PYTHONPATH=src python3", "FAILED"),
    ],
)
def test_a_check_that_sets_pythonpath_never_imports_the_users_editable_install(world, start, state):
    venv = world.folder / "venv"
    assert world.spawn("-m", "venv", "--without-pip", venv, program="python").wait() == 0
    site = venv / f"lib/python3.{sys.version_info.minor}/site-packages"
    (site / "app.pth").write_text(f"{world.repo}/src\n")
    check = f"{start} -c 'import app; assert app.IS_SOUND'"
    files = {"src/app.py": "IS_SOUND = True\n"}
    world.project("echo IS_SOUND = False > src/app.py", check, "max_attempts = 1", files=files)
    assert world.run(status=None, env={"PATH": f"{venv}/bin:{world.env['PATH']}"})["state"] == state


def test_a_copy_of_a_trackers_token_is_withheld_too_and_a_models_key_is_not():
    token = "made-up-0123456789abcdef"
    kept = {"ANTHROPIC_API_KEY": "a", "GITHUB_REPOSITORY": "a/b"}
    env = kept | {"GITLAB_TOKEN": token, "REMOTE": f"https://x:{token}@example.com", "JIRA_API_TOKEN": "j"}
    assert tracker_tokens.without_tokens(env, []) == kept


@pytest.mark.parametrize("passed", ["", "GH_TOKEN"])
def test_trackers_tokens_reach_no_child_unless_pass_env_names_them(world, passed):
    tell = 'echo "[${GH_TOKEN:+GH_TOKEN}${GITHUB_TOKEN:+GITHUB}${LINEAR_API_KEY:+LINEAR}]" >> "$SCRATCH/seen"'
    settings = f"setup = '{tell}'\npass_env = ['{passed or 'OTHER'}']"
    world.project(f"{tell}; {FIX}", f"{tell}; {CHECK}", settings)
    world.run(env={name: f"made-up-{name}-0123" for name in ("GH_TOKEN", "GITHUB_TOKEN", "LINEAR_API_KEY")})
    assert set((world.scratch / "seen").read_text().split()) == {f"[{passed}]"}
