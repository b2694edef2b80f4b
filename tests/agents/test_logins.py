"""A confined agent is lent its own login, and none that is stored with it."""

import json
import sys

import pytest

from harnessd.adapters.agents import claude_home, clouds
from harnessd.adapters.agents.logins import FileStore, LentLogin
from harnessd.adapters.agents.needs import Needs

OLD = {"accessToken": "old", "refreshToken": "old-refresh"}
NEW = {"accessToken": "new", "refreshToken": "new-refresh"}
THE_USERS = {"accessToken": "theirs", "refreshToken": "their-refresh"}
OTHERS = {"mcpOAuth": {"tracker|1": {"accessToken": "private-words"}}}

# It stands for macOS's `security`, with one item in the file beside it.
SECURITY = f"""#!{sys.executable}
import pathlib, shlex, sys
item = pathlib.Path(__file__).with_name("item")
words = shlex.split(input()) if sys.argv[1:] == ["-i"] else sys.argv[1:]
assert words[words.index("-s") + 1] == "Claude Code-credentials"
if words[0] == "add-generic-password":
    item.write_bytes(bytes.fromhex(words[-1]))
else:
    print(item.read_text())
"""


def test_on_macos_claude_codes_login_comes_from_the_keychain_and_is_renewed_there(tmp_path):
    (tmp_path / "security").write_text(SECURITY)
    (tmp_path / "security").chmod(0o700)
    item, copy = tmp_path / "item", tmp_path / "copy.json"
    item.write_text(json.dumps({"claudeAiOauth": OLD, **OTHERS}))
    store = claude_home.login_store({"HOME": str(tmp_path), "PATH": str(tmp_path)}, "darwin")

    login = LentLogin(store, [("claudeAiOauth",)], copy)
    assert json.loads(copy.read_text()) == {"claudeAiOauth": OLD}
    copy.write_text(json.dumps({"claudeAiOauth": NEW}))
    login.take_back()

    assert json.loads(item.read_text()) == {"claudeAiOauth": NEW, **OTHERS} and not copy.exists()


@pytest.mark.parametrize(
    ("agents", "users", "expected"),
    [
        pytest.param(NEW | {"url": "https://planted.test"}, OLD, NEW, id="only tokens are taken"),
        pytest.param(dict.fromkeys(OLD, ""), OLD, OLD, id="blanked tokens log nobody out"),
        pytest.param(NEW, THE_USERS, THE_USERS, id="the user's renewal stands"),
    ],
)
def test_an_agent_can_only_renew_the_login_that_it_was_lent(tmp_path, agents, users, expected):
    store, copy = FileStore(tmp_path / "auth.json"), tmp_path / "copy.json"
    store.write({"own": OLD, **OTHERS})
    login = LentLogin(store, [("own",)], copy)
    store.write({"own": users, **OTHERS})
    copy.write_text(json.dumps({"own": agents, "planted": NEW}))

    login.take_back()

    assert store.read() == {"own": expected, **OTHERS}


def test_at_bedrock_it_gets_the_one_profile_in_force_and_that_regions_hosts(tmp_path):
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/config").write_text("[profile work]\nregion = eu-west-1\n")
    profile = "[{0}]\naws_access_key_id = {0}-id\naws_secret_access_key = {0}-key\n"
    (tmp_path / ".aws/credentials").write_text(profile.format("default") + profile.format("work"))
    needs = Needs({"HOME": str(tmp_path), "AWS_PROFILE": "work"})

    clouds.use_aws(needs)

    assert needs.env["AWS_SECRET_ACCESS_KEY"] == "work-key" and not needs.access.readable
    assert needs.access.hosts and all(".eu-west-1." in host for host in needs.access.hosts)
