"""The sandbox's pure decisions: which hosts an entry covers, which variables pass, and Seatbelt's rules."""

from pathlib import Path

import pytest

from harness_protocol.errors import HarnessError
from harnessd.adapters.runtimes.seatbelt import nesting_rules
from harnessd.config import hosts
from harnessd.execution.sandbox.policy import SandboxPolicy
from harnessd.execution.sandbox.variables import passed_variables


@pytest.mark.parametrize(
    ("entry", "allowed", "refused"),
    [
        (
            "Example.org",
            ["example.org:443", "EXAMPLE.org.:8080"],
            ["www.example.org:443", "example.org.test:443"],
        ),
        (
            "*.example.org",
            ["a.example.org:443", "a.b.example.org:80"],
            ["example.org:443", "badexample.org:443"],
        ),
        ("example.org:8443", ["example.org:8443"], ["example.org:443"]),
        ("localhost:5432", ["127.0.0.1:5432", "[::1]:5432"], ["localhost:5433", "127.0.0.2:5432"]),
    ],
)
def test_an_entry_covers_what_it_names(entry, allowed, refused):
    covered = [wanted for wanted in allowed + refused if hosts.allows([entry], hosts.address_of(wanted))]
    assert covered == allowed


@pytest.mark.parametrize(
    ("entry", "fix"),
    [
        ("localhost", "localhost:5432"),
        ("https://example.org/simple", '"example.org"'),
        ("*", "*.example.org"),
        ("two words", "Write a host"),
        ("example.org:99999", "Write a host"),
    ],
)
def test_a_mistaken_entry_is_told_its_right_form(entry, fix):
    with pytest.raises(HarnessError) as caught:
        hosts.validate(Path("harness.toml"), "hosts", [entry])
    assert fix in caught.value.hint


def test_ordinary_variables_pass_and_credentials_do_not():
    ordinary = {
        "NODE_ENV": "test",
        "RUST_LOG": "debug",
        "TOKENIZERS_PARALLELISM": "false",
        "AWS_REGION": "eu-west-1",
        "REDIS_URL": "redis://localhost:6379/0",
        "GOFLAGS": "-mod=vendor",
    }
    credentials = dict.fromkeys(
        ["AWS_SECRET_ACCESS_KEY", "NPM_TOKEN", "OPENAI_API_KEY", "PGPASSWORD", "MYSQL_PWD", "SSH_AUTH_SOCK"],
        "abc123xyz",
    )
    credentials["HARMLESS_NAME"] = "ghp_" + "a1B2c3D4e5F6" * 3
    urls = {
        "DATABASE_URL": "postgres://app:s3cret@db/app",
        "PIP_INDEX_URL": "https://t0ken@packages.test/simple",
    }

    passed = passed_variables(ordinary | credentials | urls, [], is_strict=False)

    assert passed == ordinary | {
        "DATABASE_URL": "postgres://app@db/app",
        "PIP_INDEX_URL": "https://packages.test/simple",
    }
    assert passed_variables(ordinary | credentials, ["NPM_*"], is_strict=True) == {"NPM_TOKEN": "abc123xyz"}


def test_in_seatbelts_rules_an_inner_path_comes_after_the_outer_one():
    state, tree = Path("/opt/state"), Path('/opt/state/a "tree"')
    policy = SandboxPolicy(
        readable=[tree / ".git", Path("/opt")],
        writable=[tree],
        hidden=[state],
        network="open",
        home=tree,
        scratch=tree,
    )
    assert nesting_rules(policy) == [
        '(allow file-read* (subpath "/opt"))',
        '(deny file-read* file-write* (subpath "/opt/state"))',
        '(allow file-read-metadata (subpath "/opt/state"))',
        r'(allow file-read* file-write* (subpath "/opt/state/a \"tree\""))',
        r'(allow file-read* (subpath "/opt/state/a \"tree\"/.git"))',
        r'(deny file-write* (subpath "/opt/state/a \"tree\"/.git"))',
    ]
