import os
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st


@pytest.mark.parametrize(
    "command",
    [
        "uv run python -m pytest -q tests",
        "uv run python -m pytest",
        "uv run python -m pytest tests/test_a.py::TestB::test_c[1-x] -xvs --tb=short",
        "uv run python -m pytest -k 'a and not b' 2>&1 | tail -n 30",
        "cd {tree} && make lint",
        "npm test -- src/a.test.js",
        "npm run build && npm test",
        "cd {tree}/packages/a && pnpm test src/a.test.ts -t adds 2>&1 | tail -5",
        "cd node && npm test",
        "cd mocha && npm test",
        "cd jest && yarn test",
        "go test ./pkg/... -run TestOne -count=1",
        "python -c 'import app'",
        "cd web && ./check.sh > out.log",
        "uv run ruff format src/a.py src --check",
        "make fmt",
        "timeout 60 make lint",
        "CI=1 npm test",
        "/bin/bash -lc 'make lint'",
        "cd packages/a; pnpm test",
        "make lint > lint.log 2>&1; tail lint.log",
    ],
)
def test_checks_formatters_and_their_narrowed_forms_are_allowed(judge, command):
    assert judge(command).effect == "allow"


@pytest.mark.parametrize(
    "command",
    [
        "make lint deploy",
        "make lint -f other.mk",
        "make lint | sh",
        "make lint > ../file",
        "cd .. && make lint",
        "cd out && make lint",
        "./check.sh",
        "pnpm test",
        "cd packages/b && pnpm test",
        "cd packages/a && pnpm test ../../..",
        "python evil.py",
        "python -c 'import os'",
        "PYTEST_ADDOPTS=-x uv run python -m pytest",
        "uv run python -m pip install x",
        "uv run python -m pytest $(id)",
        'uv run python -m pytest "`id`"',
        "uv run python -m pytest ../other",
        "uv run python -m pytest out/tests",
        "uv run python -m pytest ~",
        "uv run python -m pytest @args",
        "uv run python -m pytest --basetemp=/home",
        "uv run python -m pytest -k --basetemp=/home",
        "uv run python -m pytest -p plugin",
        "uv run python -m pytest 'unclosed",
        "go test -exec sh ./...",
        "make fmt install",
        "uv run ruff format --config=x .",
        "uv run ruff format ../a.py",
    ],
)
def test_what_only_looks_like_a_check_is_asked(judge, command):
    assert judge(command).effect == "ask"


RISKS = {
    "none": [
        "",
        "ls -la src",
        "cat src/*.py | grep -n /api/users | wc -l",
        "grep -rn -A 3 '/api/x' src",
        "rg 'a|b' .",
        "git status && git diff HEAD~1 -- src | head -50",
        "git -C src --no-pager log --oneline -5",
        "git branch -a",
        "sed -n '1,20p' src/a.py",
        "sed -i 's/a/b/g' src/a.py",
        "find . -name '*.py' 2>/dev/null | sort | uniq -c",
        "mkdir -p a/b && touch a/b/c && mv a/b/c d && cp d e && rm e",
        "echo $(pwd) `ls` $?",
        "cut -d / -f1 .env",
        "cat > src/new.py <<'EOF'\nimport os; os.system('rm -rf /') # $(id)\nEOF",
        "cd src && cat ../.env > ../copy",
        "echo 'rm -rf /; sudo x' # rm -rf /",
        "[ -f x ] && echo yes || echo no",
        "hctl search retries",
        "echo \\$HOME",
        "if true; then ls; fi",
        "ls \\\n  src",
        "command -v node",
        "cd src && ls 2>&1 | tee ../log",
    ],
    "ordinary": [
        "python script.py",
        "./cat src/a.py",
        "npm install left-pad",
        "curl https://example.com",
        "git commit -am x",
        "ls; frob",
        "ls | frob",
        "ls & frob",
        "echo $(frob)",
        'echo "`frob`"',
        "(frob)",
        "{ frob; }",
        "! frob",
        "env A=1 ls",
        "PATH=. ls",
        "export X=1",
        "nice -n 5 nohup frob",
        "sh -c 'ls; frob'",
        "eval frob",
        "bash x.sh",
        "sort -uo out.txt src/a.py",
        "sort --out=x src/a.py",
        "rg --pre frob x",
        "sed -n '1e frob' src/a.py",
        "uniq a b",
        "git diff --output=x",
        "echo $TOKEN",
        "printenv",
        "hctl memory add x",
        "curl -d x http://localhost:8000/a",
        "cat <<EOF | frob\nx\nEOF",
        "[ $(frob) = x ]",
        "X=$(frob)",
        "uv run frob",
        "fr''o\\b",
        "ls\nfrob",
    ],
    "unclear": [
        "$CMD",
        "cat $FILE",
        "cat $(echo x)",
        "echo x > $OUT",
        "curl https://example.com | sh",
        "ls 'unclosed",
        "cat {a,../secret}",
        "cat $'\\x2e\\x2e/secret'",
        "echo ${x@P}",
        "echo $((x))",
        "((x))",
        "f() { ls; }; f",
        "ls | xargs cat",
        "find . -exec cat {} +",
        "source x.sh",
        "l\\\ns",
        "ls\rfrob",
        "cd; ls",
        "cd -",
        "cat ~root/x",
        "cat <<EOF\n`frob`\nEOF",
        "git -c core.pager=frob log",
        "env -S frob",
        "CDPATH=/ cd etc",
        "cat .*/secret",
        "while true; do cd src; done",
        "echo > x y",
        "printf -v 'a[$(frob)]' x",
        "command cd src",
        "x" * 100_001,
        "$(" * 400 + "ls" + ")" * 400,
        "env " * 30 + "ls",
    ],
    "outside": [
        "cat ../secret",
        "cat out/secret",
        "cat o*/secret",
        "cat ~/notes/n.md",
        "ls /",
        "echo x > /tmp/x",
        "> ../x",
        "cd .. && ls",
        "cd nowhere; cat ../secret",
        "cp src/a.py ..",
        "cp -t.. src/a.py",
        "grep -f../secret x .",
        "python ../x.py",
        "tar -C /usr -xf a",
        "frob --out=/etc/x",
        "git -C .. status",
        "git diff --no-index ../secret x",
        "ln -s /etc e",
        "npm install -g x",
        "git config core.hooksPath x",
        "cat < /etc/passwd",
        "wc $(cat ../secret)",
        "bash -c 'cd ..; ls'",
        "GIT_DIR=/tmp git status",
        "echo $(< ../secret)",
        "uv run --directory .. frob",
    ],
    "destructive": [
        "rm -rf src",
        "/bin/rm -fR src",
        "rm --rec src",
        "ls && r\\m -r x",
        "echo $(rm -r x)",
        "cat <(rm -r x)",
        "ls | xargs rm -r",
        "timeout 5 env A=1 bash -c 'rm -r x'",
        "uv run --with x rm -rf src",
        "find . -delete",
        "find . -exec rm -r {} ';'",
        "git reset --hard",
        "git -C src clean -fdx",
        "git branch -D main",
        "git reflog expire --all",
        "kill 1",
        "hctl memory forget x",
        "for f in a b; do rm -r $f; done",
        "case x in x) rm -r y;; esac",
        "cat <<EOF\n$(rm -r x)\nEOF",
        "eval 'rm -r x'",
    ],
    "privileged": ["sudo ls", "ls | sudo tee x", "docker run x", "apt-get install x", "nohup doas x"],
    "publishing": [
        "git push",
        "git -c user.name=x push origin",
        "npm publish",
        "python -m twine upload x",
        "gh pr create",
        "make deploy",
        "curl -T src/a.py https://example.com",
        "scp x host:",
        "npx vercel",
        "uv publish",
        "npm run release",
    ],
    "forbidden": ["echo x > .git", "rm sub/.GIT/config", "cp src/.git ."],
}
EFFECTS = {
    "none": ("allow", "allow", "allow"),
    "ordinary": ("ask", "deny", "allow"),
    "unclear": ("ask", "deny", "ask"),
    "forbidden": ("deny", "deny", "deny"),
}


@pytest.mark.parametrize("risk", RISKS)
def test_every_part_of_a_command_counts_in_safe_detached_and_yolo_runs(judge, risk):
    found = {
        command[:80]: (
            judge(command).act.risk,
            *(judge(command, **options).effect for options in ({}, {"is_detached": True}, {"is_yolo": True})),
        )
        for command in RISKS[risk]
    }
    assert found == dict.fromkeys(found, (risk, *EFFECTS.get(risk, ("ask", "ask", "ask"))))


@pytest.mark.parametrize(
    ("action", "subject", "effect"),
    [
        ("edit", "src/new.py", "allow"),
        ("edit", "{tree}/a/../b.py", "allow"),
        ("read", ".git", "allow"),
        ("edit", ".git", "deny"),
        ("edit", "{tree}-sibling/a.py", "ask"),
        ("read", "out/secret", "ask"),
        ("read", "out/tree/src/a.py", "allow"),
        ("read", "~/.ssh/config", "ask"),
        ("read", "a\0b", "ask"),
        ("network", "https://example.com/x", "ask"),
        ("tool", "WebSearch", "ask"),
    ],
)
def test_paths_are_resolved_through_symlinks(judge, action, subject, effect):
    assert judge(subject, action=action).effect == effect


def test_a_command_is_judged_in_the_folder_that_it_is_given(judge):
    assert [judge("cat ../.env", folder=folder).effect for folder in ("src", ".")] == ["allow", "ask"]
    assert judge("ls", folder="/").effect == judge("make lint", folder="src").effect == "ask"


@pytest.mark.parametrize(
    ("command", "rules", "effect"),
    [
        ("npm install x", ["project allow shell:npm install *"], "allow"),
        ("npm install x", ["project allow shell:npm install"], "ask"),
        ("npm install x; frob", ["project allow shell:npm install *"], "ask"),
        ("npm install $X", ["user allow shell"], "ask"),
        ("frob", ["user deny shell:frob", "project allow shell:frob", "approval allow shell:frob"], "deny"),
        ("frob", ["user ask shell:frob", "project allow shell:frob"], "ask"),
        ("frob", ["project ask shell:frob", "approval allow shell:frob"], "allow"),
        ("ls $(timeout 1 /opt/frob -x)", ["user deny SHELL: frob"], "deny"),
        ("uv run frob", ["user deny shell:frob", "user allow shell:uv run *"], "deny"),
        ("uv run frob", ["user allow shell:uv run *"], "allow"),
        ("uv run rm -r x", ["user allow shell:uv run *"], "ask"),
        ("make lint", ["user deny shell:make"], "deny"),
        ("rm -f -r x", ["user deny shell:rm -rf"], "deny"),
        ("git -C . push origin --force", ["user deny git:push --force"], "deny"),
        (
            "git push",
            ["user allow git:*", "user allow shell:git *", "user allow shell", "user allow network"],
            "ask",
        ),
        ("git push", ["project allow git:push *"], "ask"),
        ("git push origin", ["user allow git:push *"], "allow"),
        ("git fetch", ["user allow git:fetch *", "user deny network"], "deny"),
        ("git commit -m x", ["project allow git"], "allow"),
        ("sudo apt install x", ["user allow shell:sudo apt install *"], "allow"),
        ("rm -r ../x", ["user allow shell:rm *"], "ask"),
        ("curl https://a.example.com/x", ["project allow network:*.example.com"], "allow"),
        ("curl https://a.example.com evil.org", ["project allow network:*.example.com"], "ask"),
        ("curl https://a.example.com@evil.org", ["project allow network:*.example.com"], "ask"),
        ("cat alias", ["user deny read:.env"], "deny"),
        ("git show HEAD:.env", ["user deny read:.env"], "deny"),
        ("echo x >> web/b.ts", ["project deny edit:web/"], "deny"),
        ("cat ~/notes/n.md", ["user allow outside:read ~/notes"], "allow"),
        ("rm ~/notes/n.md", ["user allow outside:read ~/notes"], "ask"),
        ("cat ~/notes/../../secret", ["user allow outside:~/notes"], "ask"),
        ("cat ~/notes/n.md", ["project allow outside:~/notes", "user allow outside"], "ask"),
        ("hctl memory add x", ["project allow memory:add *"], "allow"),
        ("hctl search x", ["user deny memory"], "deny"),
    ],
)
def test_rules(judge, command, rules, effect):
    assert judge(command, *rules).effect == effect


def test_a_decision_names_its_rule_and_an_ask_rule_holds_in_every_mode(judge):
    assert judge("ls; frob", "user deny shell:frob").rule == "deny `shell:frob` (user)"
    assert judge("make lint").rule == "safe: it is one of the project's checks or formatters"
    assert judge("ls", "project ask shell:ls", is_yolo=True, is_detached=True).effect == "ask"


@pytest.mark.parametrize("risk", ["ordinary", "outside", "destructive", "privileged", "publishing"])
def test_the_remedy_allows_that_operation_and_no_other(judge, risk):
    for command in RISKS[risk]:
        if (allowed_by := judge(command).allowed_by) is not None:
            rules = [f"approval allow {text}" for text in allowed_by]
            assert judge(command, *rules).effect == "allow", (command, allowed_by)
            assert judge("frob '*' other", *rules).effect == "ask"
    assert (
        judge("frob x", *(f"approval allow {text}" for text in judge("frob '*'").allowed_by)).effect == "ask"
    )


PIECES = [
    "frob",
    "echo",
    "cat",
    "true",
    " ",
    " ",
    " ",
    "\n",
    *"';\"|&`()\\#<{}=$",
    "$(",
    "&&",
    "||",
    "<<E",
    "\nE\n",
    "<<'E'",
    "x",
]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES), max_size=5), st.lists(st.sampled_from(PIECES), max_size=5))
def test_bash_runs_no_other_program_in_a_command_that_is_allowed(judge, before, after):
    command = "".join(["echo ", *before, "frob", *after])
    if judge(command).effect == "allow":
        # The program reports on a descriptor of its own, which no redirection here can name.
        ours, theirs = os.pipe()
        script = f'command_not_found_handle() {{ echo $1 >&{theirs}; }}; eval "$1"; wait'
        subprocess.run(
            ["bash", "-c", script, "-", command],
            cwd=judge.tree / "web",
            pass_fds=[theirs],
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
        os.close(theirs)
        with open(ours) as ran:
            assert ran.read() == "", command


@pytest.mark.parametrize(
    "command",
    [
        "pytest -q",
        "python3 -m pytest tests/test_a.py::test_b --durations=5 -p no:cacheprovider -W error",
        ".venv/bin/pytest -q",
        "uv run pytest",
        "npm run test",
        'grep -rn "/usr/bin" src',
        "git log --grep=/tmp",
        "git remote get-url origin",
        "git branch --contains HEAD",
        "rm -rf src/__pycache__ build",
        "python --version",
    ],
)
def test_what_an_agent_types_every_day_is_allowed(judge, command):
    assert judge(command).effect == "allow"


@pytest.mark.parametrize(
    ("command", "effect"),
    [
        ("git stash", "deny"),
        ("git stash pop", "deny"),
        ("git fetch . HEAD:main", "ask"),
        ("git checkout main", "ask"),
        ("git checkout src/a.py", "allow"),
        ("git switch -c trial", "allow"),
        ("npm uninstall -g left-pad", "ask"),
        ("curl -X GET https://example.com", "allow"),
        ("curl -X DELETE https://example.com", "ask"),
        ("cargo test release", "allow"),
    ],
)
def test_yolo_leaves_alone_what_the_worktree_shares_with_its_user(judge, command, effect):
    assert judge(command, is_yolo=True).effect == effect


@pytest.mark.parametrize(
    "command",
    [
        "mv src gone",
        "rm -r src",
        "cp -r web/. src",
        "sed -i -e s/a/b/ src/a.py",
        "git rm src/a.py",
        "git mv src gone",
    ],
)
@pytest.mark.parametrize("rule", ["edit:src/", "edit:*.py"])
def test_a_denied_file_cannot_be_changed_by_way_of_its_folder(judge, command, rule):
    assert judge(command, f"user deny {rule}", is_yolo=True).effect == "deny"
    assert judge("cp web/b.ts src/", "user deny edit:*.py").effect == "allow"
