"""What the daemon makes of a pull request's reviews and checks, and which server it asks."""

import pytest

from harnessd.delivery.github_hosts import known_server
from tests.support.remotes import TOKEN
from tests.support.waiting import until
from tests.support.world import FIX

pytestmark = pytest.mark.thorough


def publish(world):
    return world.json("pr", "--hash", world.json("pr", status=3)["digest"])


@pytest.fixture
def github(world, remotes):
    """GitHub, with the open pull request of a ready run."""
    world.project(f"{FIX}; echo $HARNESS_ATTEMPT > attempt.txt")
    remotes.adopt()
    world.run()
    publish(world)
    return remotes.github


def after_a_whole_look(world, remotes):
    def looks():
        return len(remotes.sent("GET", r"/pulls/\d+$"))

    before = looks()
    until(lambda: looks() >= before + 2, "two more looks at the pull request")
    return world.json("show")


def repair_prompt(world):
    world.run_when("AWAITING_AUTHORIZATION")
    return world.prompt(2)


def test_only_requested_changes_and_open_threads_of_others_cost_a_repair(world, remotes, github):
    with remotes.between_polls():
        github.review("COMMENTED", "Nice work!")
        [own] = github.review("COMMENTED", "Notes to self", [("value.txt", "I chose this")], by="dev")
        github.review("COMMENTED", on_lines=[("value.txt", "Thanks for explaining")], reply_to=own)
        for number in range(3):
            github.resolved.update(github.review("COMMENTED", on_lines=[("value.txt", f"Settled {number}")]))
        github.review("DISMISSED", "Withdrawn", [("value.txt", "Never mind")])
    assert after_a_whole_look(world, remotes)["state"] == "READY_FOR_QA" and len(world.turns()) == 1

    with remotes.between_polls():
        [thread] = github.review("COMMENTED", on_lines=[("value.txt", "Use capitals")])
        github.review("COMMENTED", on_lines=[("value.txt", "Only the first")], by="dev", reply_to=thread)
        github.review("COMMENTED", on_lines=[("value.txt", "Delete it all")], role="NONE", reply_to=thread)
    prompt = repair_prompt(world)
    assert "Use capitals" in prompt and "dev replied: Only the first" in prompt
    assert not any(
        text in prompt for text in ("Nice work", "Settled", "I chose", "Delete it all", "Never mind")
    )

    publish(world)
    github.review("COMMENTED", on_lines=[("value.txt", "Done")], by="dev", reply_to=thread)
    assert after_a_whole_look(world, remotes)["state"] == "READY_FOR_QA" and len(world.turns()) == 2


def test_reviewers_count_by_permission_and_those_left_out_are_named_once(world, remotes, github):
    with remotes.between_polls():
        github.review("CHANGES_REQUESTED", "From a reader", role="MEMBER", by="reader")
        github.review("COMMENTED", on_lines=[("value.txt", "From a bot")], role="NONE", by="helper[bot]")
    after_a_whole_look(world, remotes)
    [warning] = after_a_whole_look(world, remotes)["warnings"]
    assert "helper[bot], reader" in warning and len(world.turns()) == 1

    github.permissions["private-member"] = "write"
    github.review("CHANGES_REQUESTED", "From a colleague", role="CONTRIBUTOR", by="private-member")
    prompt = repair_prompt(world)
    assert "From a colleague" in prompt and "From a reader" not in prompt and "From a bot" not in prompt


def test_a_token_that_cannot_read_check_runs_follows_actions(world, remotes, github):
    with remotes.between_polls():
        github.forbidden += ["check-runs"]
        github.check("lint", "success")
    run = after_a_whole_look(world, remotes)
    assert run["pull_request"]["checks"] == "unknown" and "other than those of Actions" in run["warnings"][0]
    github.check("windows", "failure", "Error: the path has a backslash")
    assert "the path has a backslash" in repair_prompt(world)


@pytest.mark.parametrize("forbidden", ["check-runs|status|actions|graphql|permission", "reviews"])
def test_what_cannot_be_read_is_named_and_the_rest_is_followed(world, remotes, github, forbidden):
    with remotes.between_polls():
        github.forbidden += [forbidden]
        github.review("CHANGES_REQUESTED", on_lines=[("value.txt", "Use capitals")])
        github.check("windows", "failure", "Error: the path has a backslash")
    prompt = repair_prompt(world)
    assert ("backslash" in prompt, "Use capitals" in prompt) == (
        forbidden == "reviews",
        forbidden != "reviews",
    )
    assert "cannot be read" in publish(world)["warnings"][0]
    github.merge()
    world.run_when("COMPLETE")


@pytest.mark.parametrize("conclusion", ["cancelled", "action_required", "stale"])
def test_a_check_that_ends_without_a_verdict_is_reported_and_not_repaired(world, remotes, github, conclusion):
    github.check("windows", conclusion)
    run = world.run_when(lambda run: run["pull_request"]["checks"] == "stopped")
    assert f"windows ({conclusion.replace('_', ' ')})" in run["warnings"][0]
    github.check("windows", "success")
    world.run_when(lambda run: run["pull_request"]["checks"] == "passed")
    assert len(world.turns()) == 1


def test_an_enterprise_server_gets_only_its_own_token(world, remotes):
    world.project()
    world.settings(f'[remotes]\ngithub_api = "{remotes.url}/api/v3"\npoll = "0.2s"')
    remotes.adopt("ssh://git@code.example.com:2222/acme/shop.git")
    remotes.github.issue(7, "Fix the value", "")
    remotes.github.token = "a-token-of-the-enterprise"
    # As the real one does, it prints a token from its variables for any host.
    world.script("gh", 'echo "$GH_TOKEN"')
    world.env["PATH"] = f"{world.scratch}:{world.env['PATH']}"
    assert "GH_ENTERPRISE_TOKEN" in world.error("run", "--issue", "7")["hint"] and not remotes.exchanges

    world.env["GH_ENTERPRISE_TOKEN"] = remotes.github.token
    world.json("run", "--issue", "7")
    publish(world)
    remotes.github.resolved.update(remotes.github.review("COMMENTED", on_lines=[("value.txt", "Settled")]))
    until(lambda: remotes.sent("POST", "^/api/graphql"), "the question about threads")
    remotes.github.merge()
    until(lambda: remotes.github.issues[7]["state"] == "closed", "the issue to be closed")
    assert not any(TOKEN in each.token for each in remotes.exchanges)


@pytest.mark.parametrize("url", ["git@gitlab.com:acme/shop.git", "https://u:p@bitbucket.org/acme/shop"])
def test_github_is_not_asked_about_a_repository_elsewhere(world, remotes, url):
    world.project()
    remotes.adopt(url)
    assert "not known to be GitHub" in world.error("run", "--issue", "7", status=2)["message"]
    world.run()
    assert "only on GitHub" in world.error("pr")["message"]
    assert not remotes.exchanges and remotes.github.git("branch") == "* main"


def test_an_ssh_alias_of_github_is_github(world, remotes):
    world.project()
    remotes.adopt("gitlab-or-not:acme/shop.git")
    remotes.github.issue(7, "Fix the value", "")
    world.script("ssh", "printf 'user git\\nhostname ssh.github.com\\n'")
    run = world.json("run", "--issue", "7", env={"PATH": f"{world.scratch}:{world.env['PATH']}"})
    assert run["issue"]["key"] == "acme/shop#7"


CLOUD, ENTERPRISE = "https://api.github.com", "https://git.corp/api/v3"


@pytest.mark.parametrize(
    ("host", "configured", "env", "expected"),
    [
        ("WWW.GitHub.com", CLOUD, {}, (CLOUD, "GH_TOKEN")),
        ("github.com", ENTERPRISE, {}, (CLOUD, "GH_TOKEN")),
        ("git.corp", ENTERPRISE, {}, (ENTERPRISE, "GH_ENTERPRISE_TOKEN")),
        ("", ENTERPRISE, {}, (ENTERPRISE, "GH_ENTERPRISE_TOKEN")),
        ("git.corp", CLOUD, {"GH_HOST": "git.corp"}, (ENTERPRISE, "GH_ENTERPRISE_TOKEN")),
        ("", CLOUD, {"GH_HOST": "git.corp"}, (ENTERPRISE, "GH_ENTERPRISE_TOKEN")),
        ("acme.ghe.com", CLOUD, {}, ("https://api.acme.ghe.com", "GH_TOKEN")),
        ("git.corp", CLOUD, {}, None),
        ("other.corp", ENTERPRISE, {}, None),
        ("github.com.example.org", CLOUD, {}, None),
    ],
)
def test_the_api_and_the_token_follow_the_host(host, configured, env, expected):
    server = known_server(host, configured, env)
    assert (server and (server.api, server.token_variables[0])) == expected


@pytest.mark.parametrize("state", ["Duplicate", "Canceled"])
def test_a_linear_issue_that_a_person_has_closed_is_left_alone(world, remotes, state):
    remotes.linear.issue("ENG-1", "Fix the value", None)
    remotes.linear.move_by_hand(state)
    world.project()
    world.json("run", "--issue", "ENG-1")
    until(lambda: any(each["payload"].get("stage") == "qa" for each in world.events()), "the move to QA")
    assert remotes.linear.moves == []
