"""The policy inside a sandbox."""

import pytest

from harnessd.policy.wall import Wall

CLOSED = Wall(hosts=["*.example.org", "packages.test:8443", "localhost:5432"])


@pytest.mark.parametrize(
    "command",
    [
        "python repro.py",
        "go build ./...",
        "npx tsc --noEmit",
        "source .venv/bin/activate && pytest",
        "python3 - <<EOF\nprint($((1 + 1)))\nEOF",
        "rm -rf scratch scratch/.git",
        "make > /tmp/out.log",
        "grep -r Serialize ~/.cargo/registry",
        'eval "$x"; $CMD; if then ((',
        "git stash && git reset --hard && git checkout main && git commit -am Work",
        "pip install --user requests && sudo apt-get install -y jq && pkill node",
        "curl -o out.json https://docs.example.org/a https://packages.test:8443/b",
        "curl -d x=1 http://localhost:8000/",
        "gh --version && ssh -V && cargo publish --dry-run",
        "python convert.py https://unnamed.test/page",
    ],
)
def test_any_command_is_allowed_inside(judge, command):
    assert judge(command, wall=CLOSED, is_detached=True).effect == "allow"


@pytest.mark.parametrize(
    ("action", "subject", "remedy"),
    [
        ("shell", "ls && curl -s https://unnamed.test/a | head", "network:unnamed.test"),
        ("network", "https://unnamed.test/a", "network:unnamed.test"),
        ("network", "packages.test:22", "network:packages.test"),
        ("network", "packages.test", "network:packages.test"),
        ("shell", "git push origin main", "shell:git push origin main"),
        ("shell", "npm publish", "shell:npm publish"),
    ],
)
def test_what_crosses_the_wall_or_publishes_is_asked_and_a_detached_run_is_refused(
    judge, action, subject, remedy
):
    asked = judge(subject, action=action, wall=CLOSED, is_yolo=True)
    refused = judge(subject, action=action, wall=CLOSED, is_detached=True)
    assert (asked.effect, refused.effect) == ("ask", "deny")
    assert asked.allowed_by == refused.allowed_by == (remedy,)
    assert judge(subject, f"approval allow {remedy}", action=action, wall=CLOSED).effect == "allow"


def test_the_users_own_rules_hold_inside(judge):
    assert judge("$CMD; cat .env", "user deny read:.env", wall=CLOSED).effect == "deny"
    assert judge("rm -rf src", "user ask shell:rm", wall=CLOSED, is_detached=True).effect == "ask"
    assert judge("echo x > .git", wall=CLOSED).effect == "deny"


def test_where_the_wall_has_gaps_only_what_would_act_outside_is_asked(judge):
    leaky = Wall(has_open_sockets=True)
    assert judge("curl https://unnamed.test/", wall=leaky).effect == "allow"
    assert judge("docker run -v /:/host busybox", wall=leaky).effect == "ask"
    assert judge("docker run -v /:/host busybox", wall=CLOSED).effect == "allow"


@pytest.mark.parametrize(
    ("command", "effect"),
    [
        ("source .venv/bin/activate && pytest -q", "allow"),
        ("source ../elsewhere/venv/bin/activate", "ask"),
        ("source setup.sh", "ask"),
        ("git add -A && git diff --cached", "allow"),
        ("git add -f .env", "ask"),
        ("pip list | grep urllib3", "allow"),
        ("cat ~/.cargo/registry/src/serde/lib.rs ~/go/pkg/mod/a/b.go", "allow"),
        ("cat ~/.cargo/registry/../credentials.toml", "ask"),
        ("touch ~/.cargo/registry/src/serde/lib.rs", "ask"),
    ],
)
def test_with_no_sandbox_nobody_is_asked_about_what_cannot_harm(judge, command, effect):
    assert judge(command).effect == effect
