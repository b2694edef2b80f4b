"""A real tmux, on a private socket."""

import subprocess

import pytest

from tests.support.waiting import until

pytestmark = pytest.mark.outside

# It stands in for an interactive agent, and notes what it is given.
AGENT = """heard="$SCRATCH/heard-${TMUX_PANE#%}"
for word; do echo "$word" >> "$heard"; done
while read -r line; do [ "$line" = quit ] && exit; echo "$line" >> "$heard"; done"""


class Tmux:
    def __init__(self, world):
        self.world, self.socket = world, str(world.scratch / "tmux")
        self("new-session", "-d", "-s", "work", "-x", "200", "-y", "50", "sh")
        self.own = self("list-panes", "-F", "#{pane_id}")
        world.env |= {"TMUX": f"{self.socket},0,0", "TMUX_PANE": self.own}

    def __call__(self, *args):
        command = ["tmux", "-f", "/dev/null", "-S", self.socket, *args]
        return subprocess.check_output(command, env=self.world.env, text=True, timeout=60).strip()

    def heard(self, pane, count):
        path = self.world.scratch / f"heard-{pane[1:]}"
        return until(
            lambda: path.exists() and len(said := path.read_text().splitlines()) >= count and said,
            "the agent",
        )

    def beside(self, pane):
        return self("list-panes", "-t", pane, "-F", "#{pane_id}").split()


@pytest.fixture
def tmux(world, session):
    world.script("claude", AGENT)
    world.env["PATH"] = f"{world.scratch}:{world.env['PATH']}"
    tmux = Tmux(world)
    yield tmux
    tmux("kill-server")


def test_route_claim_and_sync(world, session, another, tmux):
    second, third = another("it's; #{odd}.md"), another("third.md")
    assert "not on your PATH" in world.error("doc", "route", "notes.md", "--agent", "codex")["message"]
    session.ask("First?")
    first = world.json("doc", "route", "notes.md")["pane"]
    assert "hctl doc preflight" in tmux.heard(first, 1)[0]
    assert world.json("doc", "route", "notes.md")["action"] == "focused"
    session.ask("Second?")
    world.kill_daemon()
    world.start_daemon(HARNESSD_CRASH_AT="tmux.submit.after#1")
    world.hctl("doc", "route", "notes.md")
    tmux("send-keys", "-t", first, "the end", "Enter")
    assert tmux.heard(first, 3)[2:] == ["the end"], "each prompt was submitted once"

    claimed = tmux("split-window", "-d", "-P", "-F", "#{pane_id}", "-t", tmux.own, "bash", "--norc")
    until(
        lambda: (
            "only a shell"
            in world.error("doc", "claim", second.name, "--pane", claimed, status=None)["message"]
        )
    )
    tmux("send-keys", "-t", claimed, "claude started", "Enter")
    tmux.heard(claimed, 1)
    world.hctl("doc", "claim", second.name, "--pane", claimed)
    assert second.name in world.error("doc", "claim", "third.md", "--pane", claimed)["message"]
    second.ask("Mine?")
    world.hctl("doc", "route", second.name)
    assert "{odd}" in tmux.heard(claimed, 2)[1]

    last = world.json("doc", "route", "third.md")["pane"]
    world.hctl("doc", "sync", second.name, "notes.md")
    assert (tmux.beside(first), tmux.beside(last), tmux.beside(tmux.own)) == (
        [claimed, first],
        [last],
        [tmux.own],
    )
    world.hctl("doc", "sync", "third.md", "notes.md", second.name)
    assert tmux.beside(first) == [last, first, claimed]

    tmux("send-keys", "-t", claimed, "quit", "Enter")
    second.ask("Anyone?")
    until(
        lambda: tmux("display-message", "-p", "-t", claimed, "#{pane_current_command}") == "bash",
        "the agent to end",
    )
    assert "no longer running" in world.error("doc", "route", second.name)["message"]
    tmux("new-session", "-d", "-s", "other", "sh")
    tmux("join-pane", "-s", first, "-t", "other:")
    assert "another tmux session" in world.error("doc", "route", "notes.md")["message"]
    world.hctl("doc", "claim", "notes.md", "--pane", first)
    world.env["TMUX_PANE"] = first
    assert world.json("doc", "route", "notes.md")["action"] == "focused"
    tmux("kill-pane", "-t", last)
    assert "dead" in world.json("doc", "sync", "third.md", status=1)["panes"][0]["warning"]
    assert "was dead" in world.json("doc", "route", third.name)["warning"]
