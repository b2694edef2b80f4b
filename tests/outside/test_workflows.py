"""Both workflows from an issue to COMPLETE, with real agents, while the daemon is killed over and over."""

from contextlib import closing

import graphql
import pytest

from harness_protocol.decisions import AnswerRun, ApproveRun
from harness_protocol.delivery import ProposePullRequest
from harness_protocol.events import SubscribeEvents, first_broken_link
from harness_protocol.runs import ShowRun, StartRun
from harness_protocol.upkeep import ListJobs
from tests.outside import published_schemas
from tests.support.crashing import Ordeal
from tests.support.playbook import ANSWERS, QUESTION, REPORT, finding
from tests.support.remotes import Exchange, Remotes
from tests.support.world import CHECK, toml

pytestmark = [pytest.mark.outside, pytest.mark.timeout(600)]

END_OF_A_PHASE = "commit.finish_phase.before"
EFFECTS = ["git.push.before#1", "github.publish.before#1", "github.publish.after#1"]
EFFECTS += ["tracker.update.before#1", "tracker.update.after#1"]
DONE = {"text": "Done."}


def answering(answer, *steps):
    return [*steps, {"text": answer}] if isinstance(answer, str) else [*steps, {"json": answer}, DONE]


def writing(name, text):
    return answering(REPORT, {"shell": f"echo {text} > {name}"})


@pytest.fixture
def remotes(world, model):
    with closing(Remotes(world)) as remotes:
        remotes.linear.schema = published_schemas.linear()
        remotes.github.schema = published_schemas.github_graphql()
        yield remotes
    assert published_schemas.faults_of_all(remotes) == []


class Story:
    def __init__(self, world, remotes, settings, issue):
        world.commit(
            {"value.txt": "broken\n", "harness.toml": f"{settings}\nchecks.tests.run = {toml(CHECK)}\n"}
        )
        remotes.adopt()
        self.world, self.ordeal = world, Ordeal(world, relentless=END_OF_A_PHASE)
        self.call = self.ordeal.call
        self.id = self.call(StartRun(cwd=str(world.repo), env=world.env, issue=issue, key="start")).run.id

    def until(self, condition):
        return self.ordeal.until(ShowRun(run=self.id), condition)

    def stopped_in(self, state):
        run = self.until(lambda run: run.outcome != "working")
        assert run.state == state, run.reason
        return run

    def approve(self, run):
        [approval] = [each.id for each in run.approvals if each.status == "pending"]
        self.call(ApproveRun(run=self.id, id=approval, env=self.world.env, key=approval))

    def finish(self):
        """The result names the phases that were cut short."""
        run = self.until(lambda run: run.state == "COMPLETE" and not run.worktree)
        self.ordeal.until(ListJobs(), lambda found: not any(job.run for job in found.jobs))
        with self.world.client() as client:
            events = list(client.stream(SubscribeEvents(run=self.id, follow=False)))
        assert first_broken_link(events) is None and self.ordeal.waiting == [] and run.warnings == []
        assert {each.status for each in run.phases} == {"done"} and run.criteria[0].status == "verified"
        assert len(self.world.json("memory", "ls")["memories"]) == 1 + any(
            a.name == "answers" for a in run.artifacts
        )
        assert [list((self.world.home / name).iterdir()) for name in ("callers", "children")] == [[], []]
        return {event.payload["phase"] for event in events if event.type == "run.recovered"}


def test_deliver(world, model, remotes):
    github, linear = remotes.github, remotes.linear
    linear.issue("ENG-12", "Fix the value", "It is broken. [[script:go]]", ["One", "Two", "Three"])
    model.script(
        **{
            "go~Find the ambiguities": answering(
                {
                    "questions": [
                        QUESTION
                        | {"options": [{"label": n, "consequence": ""} for n in ("fixed", "patched")]}
                    ]
                }
            ),
            "go~Gather what": answering(ANSWERS["context"]),
            "go~Plan the task": answering(
                ANSWERS["plan"] | {"criteria": [ANSWERS["plan"]["criteria"][0] | {"id": "AC-1", "tests": []}]}
            ),
            "go~Review the plan": answering({"findings": []}),
            "go~Review the change": answering(
                {"findings": [finding("It is not fixed", "grep -q fixed value.txt")]}
            ),
            "go~as it is planned": writing("value.txt", "fixed"),
            "go~has not passed yet": writing("windows.txt", "patched"),
        }
    )
    settings = """workflow = "deliver"
review = { agent = "codex", lenses.correctness.prompt = "Look for faults." }
production.smoke.run = "test -e windows.txt"\n"""
    story = Story(world, remotes, settings, "ENG-12")

    story.stopped_in("CLARIFYING")
    story.call(AnswerRun(run=story.id, recommended=True, key="answer"))
    run = story.stopped_in("AWAITING_AUTHORIZATION")
    story.ordeal.arm([*EFFECTS, "git.push.during#1", "commit.approve_run.after#1"])
    story.approve(run)
    story.stopped_in("READY_FOR_QA")
    story.until(lambda run: linear.moves[-1] == "Ready for QA")
    with remotes.lock:
        github.check("windows", "failure", "Error: no windows.txt")
        github.status("deploy", "pending")
        github.review("CHANGES_REQUESTED", "Nearly", [("value.txt", "Mind the case")])
    run = story.until(lambda run: run.state == "AWAITING_AUTHORIZATION")
    story.ordeal.arm([*EFFECTS, "git.push.after#1"])
    story.approve(run)
    story.approve(story.stopped_in("READY_FOR_QA"))
    story.ordeal.arm(
        ["git.fetch.before#1", "git.fetch.after#1", "commit.settle_run.before#1", "commit.settle_run.after#1"]
    )
    merged = github.merge()

    assert story.finish() == {
        *"clarify context plan plan-review/soundness plan-review implement verify repair".split(),
        *"code-review/correctness code-review audit pull-request production".split(),
    }
    assert story.call(ShowRun(run=story.id)).merged_commit == merged
    assert len(remotes.sent("POST", "/pulls")) == len(linear.attachments) == 1
    assert github.git("rev-list", "--count", f"main..harness/{story.id}") == "2"
    assert linear.moves == [*["In Progress", "Ready for QA"] * 2, "Done"]
    assert "Mind the case" in model.heard("go~has not passed yet", "claude")
    assert "+fixed" in model.heard("go~Review the change", "codex")


def test_sdd(world, model, remotes):
    github = remotes.github
    github.issue(7, "Fix the value", "It is broken. [[script:go]]", ["One", "Two", "Three"])
    phrases = {
        "Explore the code": "explore",
        "Write a short proposal": "proposal",
        "Specify the behaviour": "spec",
        "Design what": "design",
        "Break the design": "tasks",
    }
    scripts = {f"go~{phrase}": answering(ANSWERS[phase]) for phrase, phase in phrases.items()}
    model.script(**scripts, **{"go~Do the tasks": writing("value.txt", "fixed")})
    story = Story(world, remotes, 'workflow = "sdd"\nagent = "codex"', "7")

    story.stopped_in("READY_FOR_QA")
    story.ordeal.arm(
        [
            *EFFECTS,
            "git.push.after#1",
            "commit.authorize_publication.before#1",
            "commit.authorize_publication.after#1",
        ]
    )
    request = {"run": story.id, "env": world.env, "branch": "fix/value"}
    story.call(
        ProposePullRequest(**request, digest=story.call(ProposePullRequest(**request)).digest, key="pr")
    )
    story.stopped_in("READY_FOR_QA")
    github.merge()

    assert story.finish() == {*phrases.values(), "apply-progress", "verify"}
    assert (len(remotes.sent("POST", "/pulls")), len(remotes.sent("PATCH", "/issues/7"))) == (1, 1)
    assert github.git("show", "main:value.txt") == "fixed"


def test_the_published_schemas_do_refuse_what_is_wrong():
    request = Exchange(
        "POST", "/repos/a/b/pulls", {"page_size": "2"}, {"head": "x", "bse": "y"}, 201, {"uri": ""}, 0
    )
    assert len(published_schemas.github_faults(request)) == 4
    query = graphql.parse('mutation { issueUpdate(id: 1, input: { state: "x" }) { done } }')
    assert len(graphql.validate(published_schemas.linear(), query)) == 3
