import pytest

from harnessd.config.project import GitHubConfig
from harnessd.delivery import upstream
from tests.delivery.test_pr import publish
from tests.outside import published_schemas
from tests.support.remotes import LOST
from tests.support.waiting import until

ORIGINAL, MINE = "https://github.com/acme/shop", "git@github.com:dev/shop.git"


class ConfiguredGit:
    """Answers as git would with these settings."""

    def __init__(self, settings):
        self._settings = settings

    def maybe(self, *args):
        if args[0] == "config":
            return self._settings.get(args[-1])
        pushed_to = self._settings.get(f"remote.{args[-1]}.pushurl") if "--push" in args else None
        return pushed_to or self._settings.get(f"remote.{args[-1]}.url")


USUAL = {"remote.origin.url": MINE, "remote.upstream.url": ORIGINAL}
WITH_MINE = {"remote.origin.url": ORIGINAL, "remote.mine.url": MINE}


@pytest.mark.parametrize(
    ("settings", "config", "expected"),
    [
        (USUAL, {}, ("acme/shop", "dev/shop")),
        (USUAL | {"remote.origin.url": "git@github.com-work:dev/shop"}, {}, ("acme/shop", "dev/shop")),
        (USUAL, {"remote": "origin"}, ("dev/shop", None)),
        (USUAL, {"remote": "upstream"}, ("acme/shop", None)),
        (USUAL | {"remote.origin.url": "git@git.corp.example:dev/shop"}, {}, ("dev/shop", None)),
        (WITH_MINE, {}, ("acme/shop", None)),
        (WITH_MINE, {"push_remote": "mine"}, ("acme/shop", "dev/shop")),
        (WITH_MINE | {"remote.pushDefault": "mine"}, {}, ("acme/shop", "dev/shop")),
        (
            WITH_MINE | {"remote.pushDefault": "origin", "branch.main.pushRemote": "mine"},
            {},
            ("acme/shop", "dev/shop"),
        ),
        (WITH_MINE | {"remote.origin.pushurl": MINE}, {}, ("acme/shop", "dev/shop")),
    ],
)
def test_the_fork_is_where_git_would_push(settings, config, expected):
    remote, fork = upstream.find_with_fork(ConfiguredGit(settings), GitHubConfig(**config), ["fix", "main"])
    assert (remote.repository, fork and fork.repository) == expected


@pytest.mark.outside
def test_a_forks_pull_request_is_opened_and_followed_upstream(world, remotes):
    github = remotes.github
    world.project("echo fixed $HARNESS_ATTEMPT > value.txt")
    remotes.adopt_fork()
    github.issue(7, "Fix the value", "It is broken.")
    # Only those who may push can ask who else may.
    github.forbidden.append("/collaborators/")
    refusal = {"message": "Validation Failed", "errors": [{"field": "fork_collab", "code": "custom"}]}
    remotes.faults += [("POST .*/pulls ", 422, refusal, {}), ("POST .*/pulls ", LOST)]
    run = world.json("run", "--issue", "7")

    assert "on origin" in world.hctl("pr", status=3).stdout
    assert publish(world)["pull_request"]["fork"] == "dev/shop"
    assert remotes.sent("POST", "pulls")[-1].body["head"] == f"dev:{run['branch']}"
    assert len(github.pulls) == 1 and github.git("branch") == "* main"

    github.review("CHANGES_REQUESTED", "Say it twice")
    world.run_when("AWAITING_AUTHORIZATION")
    assert "Say it twice" in world.prompt(2)
    publish(world)
    github.check("ci", "success")
    world.run_when(lambda run: run["pull_request"]["checks"] == "passed")
    merged = github.merge()
    assert world.run_when("COMPLETE")["merged_commit"] == merged
    assert github.git("show", "main:value.txt") == "fixed 2"
    until(lambda: github.issues[7]["state"] == "closed", "the issue to be closed")
    assert published_schemas.faults_of_all(remotes) == []
