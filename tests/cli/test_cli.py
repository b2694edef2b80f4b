import ast
import json
import re
import subprocess
import sys

import click
import pytest

from harness_client.cli.main import SECTIONS, hctl
from tests.support.playbook import QUESTION, play
from tests.support.recall import Recall
from tests.support.tiers import not_under_coverage
from tests.support.world import BIN, FIX
from tools.generate import ROOT

pytestmark = pytest.mark.real_start

COMMANDS = {
    name: hctl.get_command(click.Context(hctl), name) for names in SECTIONS.values() for name in names
}


def test_help_is_grouped_has_examples_and_starts_nothing(world):
    text = world.hctl("--help").stdout
    assert (
        all(f"\n{title}:\n" in text for title in SECTIONS)
        and "Examples:" in text
        and "..." not in text.partition("Start:")[2]
    )
    for name, command in COMMANDS.items():
        assert f"\n  {name} " in text and f"hctl {name}" in command.help.partition("Examples:")[2]
    assert not world.home.exists()


def test_every_command_takes_json():
    leaves = [
        leaf for command in COMMANDS.values() for leaf in getattr(command, "commands", {"": command}).values()
    ]
    assert [leaf.name for leaf in leaves if not any("--json" in param.opts for param in leaf.params)] == [
        "hook"
    ]


def test_every_command_prints_json_and_nothing_else_on_stdout(world):
    world.project()
    documents = [
        "run x",
        "ls",
        "show",
        "diff",
        "wait",
        "verify --check true",
        "merge",
        "status",
        "gc",
        "metrics",
        "outbox ls",
    ]
    for command in [*documents, "completion zsh", "daemon status", "daemon start"]:
        assert isinstance(world.json(*command.split()), dict)
    for command in ("events", "daemon logs"):
        lines = world.hctl(*command.split(), "--json").stdout.splitlines()
        assert lines and all(isinstance(json.loads(line), dict) for line in lines)


@pytest.mark.thorough
@pytest.mark.parametrize(
    "args",
    [
        "run",
        "run x --mode fast",
        "stats",
        "wait --timeout soon",
        "-C /nonexistent ls",
        "run -x",
        "eval wait --timeout nan",
    ],
)
def test_wrong_usage_is_status_2_in_either_form(world, args):
    assert world.error(*args.split(), status=2)["code"] == "INVALID_PARAMS"
    plain = world.hctl(*args.split(), status=2)
    assert plain.stdout == "" and "--help" in plain.stderr


@pytest.mark.thorough
def test_a_missing_file_is_not_found_whichever_command_is_given_it(world):
    world.project()
    for line in (
        "import",
        "memory import",
        "run --task-file",
        "spec save proposal",
        "eval",
        "eval --baseline",
        "restore",
        "doc preflight",
        "source add",
        "memory add Fact --about",
    ):
        error = world.error(*line.split(), "absent.json")
        assert error["code"] == "NOT_FOUND" and str(world.repo / "absent.json") in error["message"], line


def test_a_slip_is_answered_with_what_was_meant(world):
    meant = {
        "stop": "`hctl cancel`",
        "help run": "`hctl --help`",
        "memory show x": "`hctl memory get`",
        "thread rm x": "`hctl thread forget`",
        "eval list": "`hctl eval ls`",
        "--json ls": "goes after the command",
        "memory -C . ls": "hctl memory COMMAND -C DIR",
        "run fix the bug": "in quotes",
        "spec show 3f2a plan": "with --run",
        "approve --yes": "'--yes'. See",
        "export run.json": "-o FILE",
        "report --since 1d --until 7d": "earlier than --until",
    }
    for line, advice in meant.items():
        assert advice in " ".join(world.error(*line.split(), status=2).values()), line
    assert "it is empty" in world.error("merge", "", status=2)["message"] and not world.home.exists()


def test_like_options_are_spelled_alike():
    leaves = [leaf for each in COMMANDS.values() for leaf in getattr(each, "commands", {"": each}).values()]
    options = [param for leaf in leaves for param in leaf.params if isinstance(param, click.Option)]
    short = {"--all": "-a", "--limit": "-n", "--follow": "-f", "--output": "-o"}
    assert all(short[name] in each.opts for each in options for name in each.opts if name in short)
    assert {name for each in options if "-n" in each.opts for name in each.opts} == {
        "-n",
        "--limit",
        "--last",
    }


@pytest.mark.thorough
def test_files_are_named_from_the_given_folder_and_an_export_replaces_only_its_like(world):
    def hctl(*args, **options):
        return world.json(*args, "-C", str(world.repo), cwd=world.scratch, **options)

    theirs = {"package.json": '{"scripts": {"format": "x"}}', "db.yml": "schema_version: 1\n"}
    world.project(files={"task.md": "Fix it", "list.yaml": "[{text: Fixed, checks: [tests]}]", **theirs})
    world.settings("")
    hctl("run", "--task-file", "task.md")
    hctl("spec", "save", "criteria", "list.yaml")
    hctl("memory", "add", "Tabs")
    hctl("backup", "copy.db")
    writers = {
        "run.json": ["export", "-o"],
        "criteria.md": ["export", "--artifact", "criteria", "-o"],
        "notes.jsonl": ["memory", "export", "-o"],
        "page.html": ["report", "--html"],
    }
    for name, command in [*writers.items()] * 2:
        assert hctl(*command, name)["path"] == name
    before = {name: (world.repo / name).read_bytes() for name in [*writers, *theirs, "copy.db"]}
    for own, others in {"notes.jsonl": ["package.json", "run.json"], "criteria.md": ["db.yml"]}.items():
        assert all(hctl(*writers[own], name, status=1)["error"]["code"] == "CONFLICT" for name in others)
    assert before == {name: (world.repo / name).read_bytes() for name in before}

    assert "hctl memory import" in hctl("import", "notes.jsonl", status=2)["error"]["hint"]
    assert "hctl import" in hctl("memory", "import", "run.json", status=2)["error"]["hint"]
    assert '"Tabs"' in world.hctl("memory", "export", "/dev/stdout").stdout


HOSTILE = r"printf 'before\033]0;title\007\033[2J\233 after\n'"


def test_a_pipe_gets_plain_lines_and_no_escape_from_an_agent(world):
    world.project(agent=f"{HOSTILE} | tee value.txt", check="cat value.txt; false")
    outputs = [
        world.hctl("run", "Fix \x1b[2J it", status=1),
        *map(world.hctl, ("logs", "show", "ls", "events")),
    ]
    assert re.search(r"^\d\d:\d\d:\d\d Attempt 2 of 3: repair", outputs[0].stdout, re.MULTILINE)
    assert "before" in outputs[0].stdout and "after" in outputs[1].stdout
    assert not any(re.search(r"[\x1b\x07\r]", output.stdout + output.stderr) for output in outputs)


def test_a_terminal_gets_live_progress_with_the_agents_latest_words(world):
    world.project(agent=f"{HOSTILE} | tee notes.txt; {world.gate('turn')}; {FIX}")
    # The agent goes on only once its words have been drawn.
    screen = world.on_a_terminal("run", "Fix it", when={" after": lambda: world.open("turn")})
    assert "\x1b[32m" in screen and "READY_FOR_QA" in screen and "title" not in screen
    assert r"+before\x1b]0;title\x07" in world.on_a_terminal("diff")


@pytest.mark.thorough
def test_bash_completes_commands_flags_and_run_ids(world):
    run = world.project().run()

    def complete(*words):
        script = f"""eval "$(hctl completion bash)"; COMP_WORDS=(hctl {" ".join(words)}); COMP_CWORD={len(words)}
            _hctl_completion hctl; echo "${{COMPREPLY[@]}}" """
        return subprocess.check_output(
            ["bash", "-c", script], env=world.env, cwd=world.repo, text=True
        ).split()

    assert sorted(complete("re")) == sorted(
        [
            "refs",
            "revise",
            "resume",
            "retry",
            "reject",
            "report",
            "restore",
            "reindex",
        ]
    ) and complete("run", "--det") == ["--detach"]
    assert complete("merge", run["id"][:2]) == [run["id"]]


@not_under_coverage
def test_status_loads_nothing_heavy(world):
    world.hctl("status")
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", BIN / "hctl", "status"],
        env=world.env,
        capture_output=True,
        text=True,
    )
    loaded = {line.rpartition("|")[2].strip() for line in imports.stderr.splitlines()}
    assert (
        "msgspec" in loaded
        and not {"rich", "anyio", "psutil", "subprocess", "harness_protocol.runs"} & loaded
    )


@pytest.mark.thorough
def test_the_demo_repairs_a_failure_and_leaves_nothing_behind(world):
    world.script("claude", 'touch "$SCRATCH/started"')
    (world.folder / "tmp").mkdir()
    env = {"TMPDIR": str(world.folder / "tmp"), "PATH": f"{world.scratch}:{world.env['PATH']}"}
    output = world.hctl("demo", env=env).stdout
    assert re.search(
        r"SCRIPTED.*Check tests failed.*Attempt 2.*Check tests passed.*READY_FOR_QA", output, re.DOTALL
    )
    batch = output.partition("--batch tonight.md")[2]
    assert "Conflicts: pagination.py" in batch and batch.count("Merged into main") == 3
    assert (
        not any((world.folder / "tmp").iterdir())
        and not world.home.exists()
        and not (world.scratch / "started").exists()
    )

    assert world.json("demo", "--keep", env=env)["attempt"] == 2
    [kept] = (world.folder / "tmp").iterdir()
    world.hctl("daemon", "status", env={"HARNESSD_HOME": str(kept / "home")}, status=4)


DESTRUCTIVE = re.compile(
    r"\brm\b|\bdelete\b|\bwipe\b|\berase\b|\bremove\b|--force|--hard|\bgit (clean|restore|reset|checkout)\b|branch -D|\bp?kill\b|outbox drop",
    re.IGNORECASE,
)


def test_no_hint_suggests_anything_destructive():
    """Agents obey hints. This reads every sentence of the functions and tables that can produce one."""
    sentences = []
    for path in (
        path
        for package in ("harnessd", "harness_client", "protocol")
        for path in (ROOT / package).rglob("*.py")
        # These list the commands that the policy is wary of.
        if path.parent.name != "policy" or path.name not in ("programs.py", "git.py")
        # These list the words of what users say.
        if path.parent.name != "statements"
    ):
        tree = ast.parse(path.read_text())
        documentation = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in documentation:
                is_code = re.match(r"[A-Z]{5,} |\(\?", node.value)
                sentences += [node.value] if " " in node.value.strip() and not is_code else []
    assert any("hctl daemon logs" in sentence for sentence in sentences) and DESTRUCTIVE.search(
        "Run rm -rf ~/.harnessd"
    )
    assert [sentence for sentence in sentences if DESTRUCTIVE.search(sentence)] == []


@pytest.mark.thorough
def test_what_is_usually_read_as_json_is_printed_for_people_too(world):
    world.project(
        play(world, {"explore": {"exploration": "One file.", "questions": [QUESTION]}}),
        settings='workflow = "sdd"',
    )
    run = world.run(status=3)
    Recall(world).say("Use the okapi", thread="chat", speaker="Ada")
    printed = {
        ("thread", "show", "chat"): "Use the okapi",
        ("spec", "next"): "No phase",
        ("policy", "check", "git push"): "git push",
        ("skill", "proposals"): "no proposals",
        ("source", "ls", "--skipped"): "No file is skipped",
        ("logs", "--json"): "One file.",
    }
    for command, words in printed.items():
        assert words in world.hctl(*command, status=None).stdout, command
    mistakes = {
        ("answer", "Q1=1", "Q1=2"): "each question once",
        ("answer", "Q7=1"): "No question Q7",
        ("approve", "--for-run", "--always"): "only one of",
        ("spec", "show", "plann"): "has no artifact",
        ("spec", "show", "exploration", "--revision", "9"): "no revision 9",
        ("verify", run["id"], "--check", "true"): "frozen",
        ("report", "--since", "soon"): "give a date",
        ("report", "--by", "colour"): "not one of",
        ("policy", "rm", "99"): "no rule 99",
        ("eval", "show"): "no evals yet",
        ("thread", "show", "absent"): "absent",
    }
    for command, words in mistakes.items():
        error = world.error(*command, status=None)
        assert words in error["message"], (command, error)
