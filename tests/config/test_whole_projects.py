"""Detected checks cover every part of a project, and end by themselves."""

import json

import pytest

from harnessd.config.detection import Machine, detect

RUST_TEST = {"a/src/lib.rs": "#[test]\nfn a() {}"}


def package(test, **more):
    return json.dumps({"scripts": {"test": test}, **more})


def detected(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return detect(root, Machine("python3", lambda: True)).checks.values()


@pytest.mark.parametrize(
    ("files", "folders"),
    [
        ({"go.mod": "", "a_test.go": "", "b/go.mod": "", "b/b_test.go": ""}, [".", "b"]),
        (
            {
                "go.work": "use (\n./a\n./b\n)",
                "a/go.mod": "",
                "a/a_test.go": "",
                "b/go.mod": "",
                "b/b.go": "",
            },
            ["a", "b"],
        ),
        (
            {"package.json": package("ava", workspaces=["p/*"]), "p/a/package.json": package("ava")},
            [".", "p/a"],
        ),
        ({"pyproject.toml": "", "test_a.py": "", "b/pyproject.toml": "", "b/test_b.py": ""}, [".", "b"]),
        (
            {"test_a.py": "", "web/package.json": package("ava"), "a/Cargo.toml": "", **RUST_TEST},
            [".", "a", "web"],
        ),
        ({"test_a.py": "", "examples/a/package.json": package("ava")}, ["."]),
    ],
    ids=["go modules", "go workspace", "npm workspace", "python", "mixed", "but no examples"],
)
def test_every_part_gets_a_check(tmp_path, files, folders):
    assert sorted(check.cwd for check in detected(tmp_path, files)) == folders


@pytest.mark.parametrize(
    ("script", "command"),
    [
        ("jest --watch", "npm exec --no -- jest"),
        ("jest --watchAll --coverage", "npm exec --no -- jest --coverage"),
        ("nodemon --exec 'ava'", "npm exec --no -- ava"),
        ("ng test", "npm exec --no -- ng test --watch=false"),
        ("react-scripts test", "CI=true npm test"),
        ("jest -w 2", "npm test"),
    ],
)
def test_a_script_that_watches_is_run_once(tmp_path, script, command):
    assert [check.run for check in detected(tmp_path, {"package.json": package(script)})] == [command]
