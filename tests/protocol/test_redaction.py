import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.redaction import made_up_secrets
from harness_protocol.redaction import StreamRedactor, redact, redact_json
from harnessd.workspace.copied_secrets import secrets_in

# Assembled here, so that no secret scanner takes this file for a leak.
BODY = "a1B2c3D4e5" * 6
PREFIXES = [
    "ghp_",
    "github_pat_",
    "glpat-",
    "sk-ant-api03-",
    "sk-proj-",
    "sk-",
    "sk_live_",
    "xoxb-",
    "npm_",
    "hf_",
]
TOKENS = [prefix + BODY for prefix in [*PREFIXES, "pypi-", "AIza", "lin_api_"]]
TOKENS += ["AKIA" + "ABCD1234" * 2, f"eyJ{BODY}.eyJ{BODY}.{BODY}"]
KEY = "-----BEGIN {0}-----\n{1}\n{1}\n-----END {0}-----".format("OPENSSH PRIVATE KEY", BODY)


@pytest.mark.parametrize("secret", [*TOKENS, KEY, KEY.replace("\n", "\r\n"), KEY.replace("\n", "\\n")])
def test_a_secret_goes_and_the_text_around_it_stays(secret):
    assert redact(f'before TOKEN="{secret}", after') == 'before TOKEN="[REDACTED]", after'


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("postgres://app:hunter2@db/main", "postgres://app:[REDACTED]@db/main"),
        ("redis://:p@ss@cache:6379 next", "redis://:[REDACTED]@cache:6379 next"),
        ("curl -H 'Authorization: Bearer abc.def' url", "curl -H 'Authorization: Bearer [REDACTED]' url"),
        ('{"authorization": "Basic dXNlcjpwYXNz"}', '{"authorization": "Basic [REDACTED]"}'),
        ("Proxy-Authorization: 0123456789abcdef", "Proxy-Authorization: [REDACTED]"),
        (f"aws_secret_access_key = {BODY[:40]}", "aws_secret_access_key = [REDACTED]"),
        (f"\x1b[31m{TOKENS[0]}\x1b[0m", "\x1b[31m[REDACTED]\x1b[0m"),
        (KEY.rpartition("\n")[0] + "\nand so on", "[REDACTED]\nand so on"),
    ],
)
def test_credentials_are_recognised_by_their_surroundings(text, expected):
    assert redact(text) == expected
    assert redact(expected) == expected


@pytest.mark.parametrize(
    "text",
    [
        "http://localhost:8080/users/@me and git@example.com:a/b.git",
        "task-0123456789abcdefghijklmnop, disk-abcdefghijklmnopqrstuvwxyz",
        "authorization: required for this route",
        "commit 9fceb02d0ae598e95dc970b74767f19372d61af8",
        "-----BEGIN PUBLIC KEY-----\nMFkw\n-----END PUBLIC KEY-----",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert redact(text) == text


def test_json_is_redacted_string_by_string():
    value = {"log": [f"a\n{KEY}\nb"], "headers": {"Authorization": "anything"}, "n": 1}
    redacted = {"log": ["a\n[REDACTED]\nb"], "headers": {"Authorization": "[REDACTED]"}, "n": 1}
    assert json.loads(json.dumps(redact_json(value))) == redacted


@given(st.integers(1, 90))
def test_a_secret_cannot_hide_between_the_pieces_of_a_stream(size):
    text = f"start {TOKENS[0]}\n{KEY}\nmiddle https://u:pw@host\nend {TOKENS[3]}"
    redactor = StreamRedactor()
    pieces = [redactor.feed(text[start : start + size]) for start in range(0, len(text), size)]
    assert "".join(pieces) + redactor.flush() == redact(text)
    assert BODY not in redact(text)


@pytest.mark.parametrize(
    "unit", ["eyJ", "://a:", "-----BEGIN PRIVATE KEY-----", "Authorization: ", "sk-", "SG.a"]
)
def test_hostile_repetition_does_not_take_quadratic_time(unit):
    # Quadratic work on two megabytes would run into the suite's timeout.
    assert redact(unit * (2_000_000 // len(unit)) + " the end").endswith(" the end")


@pytest.mark.parametrize(
    "line",
    [
        'password = form["password"]',
        "token = lexer.next_token()",
        "api_key = os.environ.get('API_KEY')",
        "DB_PASSWORD=$DB_PASSWORD",
        "def login(user: str, password: str) -> None:",
        "secret: ${{ secrets.DEPLOY }}",
        "The password is wrong, and the token has expired.",
        "src/sk-admin-dashboard-settings-page.ts",
    ],
)
def test_code_and_prose_about_secrets_are_left_alone(line):
    assert redact(line) == line


def test_every_made_up_token_and_key_is_caught_in_a_variable_a_field_or_a_header():
    for kind, place, value, line in made_up_secrets(seed=7, count=1000):
        if kind in ("issued token", "random key") and place in ("variable", "JSON", "header"):
            assert value not in redact(line)


@pytest.mark.parametrize(
    "call",
    ["define( 'DB_PASSWORD', '{}' );", 'os.Setenv("API_TOKEN", "{}")', 'setProperty("db.password", "{}")'],
)
def test_a_secret_that_a_call_assigns_goes(call):
    assert redact(call.format("MapleOtter4821")) == call.format("[REDACTED]")
    assert redact(plain := "define('TOKEN_URL', 'MapleOtter4821');") == plain


@pytest.mark.parametrize(
    ("text", "secrets"),
    [
        ('DB_PASSWORD="two\\"words here"\n', ['two"words here']),
        ("db_password: 'two words here'  # old\n", ["two words here"]),
        ("9f86d081884c7d659a2feaa0c55ad015\n", ["9f86d081884c7d659a2feaa0c55ad015"]),
        ("password = read_password(file)\ncommit = 9f86d081884c7d659a2feaa0c55ad015\n", []),
        ("\0PASSWORD=two-words-here", []),
    ],
)
def test_the_secrets_of_a_copied_file_are_read_as_its_format_means_them(text, secrets):
    assert sorted(set(secrets_in(text))) == secrets


def test_a_cookie_header_loses_its_session_and_keeps_its_settings():
    masked = redact("Cookie: theme=dark; sid=Zk3q9Xw2Lm8Rt5Vb7Nc1Hy4Pd6")
    assert "theme=dark" in masked and "Zk3q9" not in masked
