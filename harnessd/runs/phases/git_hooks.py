"""Runs the repository's hooks for a run: pre-commit as one of its checks, and commit-msg and pre-push as it lands."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from anyio import to_thread
from msgspec import structs

from harness_protocol.errors import ErrorCode, HarnessError
from harness_protocol.projects import Evidence
from harness_protocol.redaction import redact
from harnessd.config import subfolders
from harnessd.config.project import FILE_NAME, ProjectConfig
from harnessd.execution import excerpts, hook_failures, verdicts
from harnessd.execution.sandbox import refusals
from harnessd.execution.sandbox.refusals import NETWORK
from harnessd.execution.verdicts import CheckOutcome
from harnessd.git import hooks, trees
from harnessd.git.hooks import Hook
from harnessd.git.repository import Change, Git, listed, printable
from harnessd.proof.hook_files import changes_to_hook
from harnessd.runs.phases.run_workspaces import spec_for_run
from harnessd.runs.state.snapshot import RunSnapshot
from harnessd.store.database import Store
from harnessd.workflow.contract import PRE_COMMIT_CHECK
from harnessd.workspace.client_env import client_env_for
from harnessd.workspace.git_hooks import HookCheckout, Staging, hook_checkout
from harnessd.workspace.spec import WorkspaceSpec
from harnessd.workspace.workspace import QUOTED_OUTPUT_CHARS, Workspace
from harnessd.workspace.workspaces import Workspaces


@dataclass(frozen=True)
class PreCommitResult:
    """What the pre-commit hook made of a change."""

    evidence: Evidence
    rewritten: Sequence[Change] = ()
    # Set if it fails with no change too. The other checks may yet show that its failure is the task.
    hopeless: HarnessError | None = None


@dataclass(frozen=True)
class PreCommit:
    """The pre-commit hook, as a check of the change that a commit makes to `head`."""

    snapshot: RunSnapshot
    head: str

    async def check(self, spec: WorkspaceSpec, workspace: Workspace, commit: str) -> PreCommitResult:
        """Run it in a clean checkout of `commit`. Raises BLOCKED if it cannot work there."""
        run = self.snapshot.run
        name = self.snapshot.contract.pre_commit_name
        git = workspace.users_git
        changed = await to_thread.run_sync(git.changed_paths, self.head, commit)
        hook = await to_thread.run_sync(hooks.find, git.at(Path(run.root)), "pre-commit")
        reason = "nothing is changed" if hook else "the repository no longer has that hook"
        not_run = PreCommitResult(verdicts.without_running(name, PRE_COMMIT_CHECK, "not_applicable", reason))
        if not hook or not changed:
            return not_run

        undone = await to_thread.run_sync(changes_to_hook, git, hook, run.base, commit)
        staging = Staging(commit=commit, head=self.head, branch=run.branch, undone=undone)
        async with hook_checkout(spec, workspace, hook, commit) as checkout:
            outcome = await checkout.run(staging)
            if outcome is None:
                return not_run
            _require_start(hook, outcome, spec.config)
            evidence = verdicts.judge(name, PRE_COMMIT_CHECK, outcome)
            rewritten = await to_thread.run_sync(checkout.rewritten, staging)
            if rewritten:
                evidence = await to_thread.run_sync(_with_rewrites, evidence, git, commit, rewritten)
                return PreCommitResult(evidence, rewritten)
            if evidence.status == "passed":
                if undone:
                    evidence.reason = f"without the change to {listed([change.path for change in undone])}"
                return PreCommitResult(evidence)
            undone = await to_thread.run_sync(changes_to_hook, git, hook, run.base, self.head)
            without = await checkout.run(replace(staging, commit=self.head, undone=undone))
        if without and hook_failures.fails_regardless(outcome, without, changed):
            message = f"The pre-commit hook fails with no change too, on the branch {run.branch}.\n{_quote(outcome)}"
            fix = f"Fix that, or {leave_out(spec.config, hook.name)}."
            return PreCommitResult(evidence, hopeless=HarnessError(ErrorCode.BLOCKED, message.strip(), fix))
        return PreCommitResult(evidence)


def changed_hook_paths(project_git: Git, snapshot: RunSnapshot, commit: str) -> set[str]:
    """List the files whose change would alter one of the run's hooks once it is merged. Does blocking I/O."""
    run = snapshot.run
    users_git = project_git.at(Path(run.root))
    found = filter(None, (hooks.find(users_git, name) for name in snapshot.contract.config.hooks_to_run))
    return {change.path for hook in found for change in changes_to_hook(project_git, hook, run.base, commit)}


def _with_rewrites(evidence: Evidence, git: Git, commit: str, rewritten: Sequence[Change]) -> Evidence:
    """Fail the evidence of a tree that the hook would not leave as it is."""
    wanted = trees.altered(git, commit, {change.path: change.new for change in rewritten})
    patch = git("diff-tree", "-r", "--patch", "--no-ext-diff", "--no-textconv", commit, wanted.tree)
    return structs.replace(
        evidence,
        status="failed",
        reason=f"it rewrites {listed([change.path for change in rewritten])}",
        excerpt=redact(printable(patch)[: excerpts.MAX_EXCERPT_CHARS]),
    )


@dataclass(frozen=True)
class LandingHooks:
    """commit-msg and pre-push. Each takes a slot and a clean checkout, if the repository has it.

    `trusted` is the user's commit from which a hook's tracked files come.
    """

    store: Store
    workspaces: Workspaces
    snapshot: RunSnapshot
    env: Mapping[str, str]  # the client's
    trusted: str
    say: Callable[[str], None] = lambda text: None

    async def commit_message(self, message: str, staging: Staging, way_on: str) -> str:
        """Return a message as commit-msg leaves it. Raises BLOCKED if it refuses, with `way_on` as the first fix."""
        hook, config = await to_thread.run_sync(self._find, "commit-msg")
        if hook is None:
            return message
        async with self._checkout(hook, staging) as (checkout, staging):
            outcome = await checkout.run(staging, message=message)
            if outcome is None:
                return message
            edited = await to_thread.run_sync(checkout.message)
        _require_start(hook, outcome, config)
        if outcome.status != 0 or not edited:
            subject = redact(message.partition("\n")[0])
            raise HarnessError(
                ErrorCode.BLOCKED,
                f"The commit-msg hook refused the message {subject!r}, so nothing was committed.\n"
                f"{_quote(outcome)}".strip(),
                f"{way_on}, or {leave_out(config, hook.name)}.",
            )
        return edited

    async def allow_push(self, commit: str, branch: str, remote: str, url: str, old: str | None) -> None:
        """Raise BLOCKED unless pre-push lets a remote's branch move from `old` to `commit`."""
        hook, config = await to_thread.run_sync(self._find, "pre-push")
        if hook is None:
            return
        update = f"refs/heads/{branch} {commit} refs/heads/{branch} {old or '0' * len(commit)}\n"
        async with self._checkout(hook, Staging(commit=commit, head=commit, branch=branch)) as (
            checkout,
            staging,
        ):
            outcome = await checkout.run(staging, [remote, url], stdin=update)
        if outcome is None:
            return
        _require_start(hook, outcome, config)
        if outcome.status != 0:
            raise HarnessError(
                ErrorCode.BLOCKED,
                f"The pre-push hook {outcome.ending}, so nothing was pushed.\n{_quote(outcome)}".strip(),
                f"Have that fixed with `hctl revise {self.snapshot.run.id}`, or {leave_out(config, hook.name)}.",
            )

    def _find(self, name: str) -> tuple[Hook | None, ProjectConfig]:
        """Find a hook, unless harness.toml leaves it out now: that must not take new evidence. Does blocking I/O."""
        root = Path(self.snapshot.run.root)
        hook = hooks.find(self.workspaces.git_runner.at(root, self.env), name)
        if hook is None:
            return None, self.snapshot.contract.config
        config = subfolders.load_project(root, self.snapshot.contract.choices.subfolder)
        if name not in config.hooks_to_run:
            return None, config
        return hook, config

    @asynccontextmanager
    async def _checkout(self, hook: Hook, staging: Staging) -> AsyncIterator[tuple[HookCheckout, Staging]]:
        workspaces = self.workspaces
        self.say(f"Running the {hook.name} hook")
        client_env = await to_thread.run_sync(client_env_for, self.snapshot.run.checkout, self.env)
        runtime = await workspaces.open_runtime("checks", self.env)
        async with workspaces.landing_slot() as slot:
            attempt = self.snapshot.history[-1].attempt
            spec = spec_for_run(
                self.store,
                workspaces,
                self.snapshot,
                client_env,
                runtime,
                slot=slot,
                purpose=hook.name,
                attempt=attempt,
            )
            git = workspaces.project_git(spec)
            undone = await to_thread.run_sync(changes_to_hook, git, hook, self.trusted, staging.commit)
            async with (
                workspaces.clean_checkout(spec, staging.commit, f"{hook.name}-") as workspace,
                hook_checkout(spec, workspace, hook, staging.commit) as checkout,
            ):
                yield checkout, replace(staging, undone=undone)


def leave_out(config: ProjectConfig, name: str) -> str:
    """Say how to leave a hook out, in words that can follow "or"."""
    others = ", ".join(f'"{other}"' for other in config.hooks_to_run if other != name)
    return f"leave the hook out with `git_hooks = [{others}]` at the top of {FILE_NAME}"


def _require_start(hook: Hook, outcome: CheckOutcome, config: ProjectConfig) -> None:
    """Raise BLOCKED if a hook lacked a program, or something that the sandbox kept from it."""
    if outcome.could_start:
        return
    message = f"The {hook.name} hook cannot work in a clean checkout.\n{_quote(outcome)}".strip()
    fix = outcome.fix or "Put what it needs on your PATH, or have `setup` install it."
    if outcome.refusals:
        message += f"\n{refusals.describe(outcome.refusals)}"
        # Only a check can be given the whole network.
        allowable = [refusal for refusal in outcome.refusals if refusal.key != NETWORK]
        fix = refusals.describe_fix(allowable) if allowable else "Name the hosts that it needs in `hosts`."
    raise HarnessError(ErrorCode.BLOCKED, message, f"{fix} Or {leave_out(config, hook.name)}.")


def _quote(outcome: CheckOutcome) -> str:
    return excerpts.from_output(outcome.output_excerpt, QUOTED_OUTPUT_CHARS)
