"""What the checks do on a base: the commit that a change starts from.

Conclusive outcomes are cached, and shared by every run and by `hctl init`; a timeout, for example, is not. The key of
an outcome is a digest of all that decides what its check does, so after a change of settings the check runs again.

The outcomes on a tree that has passed go into the same cache, so that tree is not checked again as the next base.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import AsyncExitStack
from typing import Protocol

from anyio import to_thread
from msgspec import structs

from harness_protocol.events import digest
from harness_protocol.projects import Evidence
from harnessd.config.project import ProjectConfig
from harnessd.execution import concealing, old_problems, schedule, verdicts
from harnessd.execution.verdicts import CheckOutcome
from harnessd.git.repository import Saved
from harnessd.proof.tampering import reported_tests
from harnessd.workspace.side_by_side import run_side_by_side
from harnessd.workspace.spec import WorkspaceSpec
from harnessd.workspace.suite import Suite
from harnessd.workspace.workspaces import Workspaces

# Variables that differ from one terminal to the next, and say nothing about the tests.
_SESSION_VARIABLE = re.compile(
    r"_|(?:COLOR)?TERM|SHLVL|PWD|LINES|COLUMNS|PS\d|LC_|SSH_|TMUX|XDG_|WINDOW|VSCODE_|ITERM_|KITTY_|WEZTERM_|NVIM"
)


class OutcomeCache(Protocol):
    """Keeps outcomes beyond the life of a `Baseline`, by their keys."""

    async def load(self, keys: Collection[str]) -> dict[str, CheckOutcome]: ...

    async def save(self, outcomes: Mapping[str, CheckOutcome]) -> None: ...


class Baseline:
    """The outcomes of the checks on one base, taken from the cache or obtained by running them.

    For as long as it lives, it also keeps the outcomes that are not fit for the cache, such as a timeout.
    """

    def __init__(
        self, cache: OutcomeCache, workspaces: Workspaces, base: Saved, must_pass: Sequence[str] = ()
    ) -> None:
        self.base = base
        self._cache = cache
        self._workspaces = workspaces
        self._must_pass = must_pass
        # By key. None stands for a check that was left out, because one that it needs had failed.
        self._outcomes: dict[str, CheckOutcome | None] = {}
        # The keys of the checks that this object ran itself, as opposed to taking them from the cache.
        self._fresh_keys: set[str] = set()

    def known(self, spec: WorkspaceSpec) -> dict[str, CheckOutcome]:
        """Return the outcomes that are known so far, by the names of their checks. Hidden ones are concealed."""
        checks = spec.config.checks
        return {name: concealing.outcome(checks[name], whole) for name, whole in self._whole(spec).items()}

    def lost_tests(self, spec: WorkspaceSpec, name: str, now: CheckOutcome) -> int:
        """Count a check's tests that ran on the base, and no longer do. It names none, and so suits a hidden one."""
        on_base = self._whole(spec).get(name)
        return len(reported_tests.weakened(on_base.tests, now.tests)) if on_base else 0

    def _whole(self, spec: WorkspaceSpec) -> dict[str, CheckOutcome]:
        outcomes = {name: self._outcomes.get(self._key(spec, name)) for name in spec.config.checks}
        return {name: outcome for name, outcome in outcomes.items() if outcome}

    def evidence(self, spec: WorkspaceSpec) -> list[Evidence]:
        """Judge the known outcomes, which the caller must conceal. That can take long, so call this on a thread."""
        judged = []
        for name, outcome in self._whole(spec).items():
            check = spec.config.checks[name]
            evidence = verdicts.judge(name, check, outcome, self._must_pass)
            if evidence.status == "failed" and check.only_new_problems:
                evidence = old_problems.excused(evidence, outcome)
            judged.append(structs.replace(evidence, tree=self.base.tree))
        return judged

    def has_problems_too(self, spec: WorkspaceSpec, name: str, now: CheckOutcome) -> bool:
        """Return whether the base has all the problems for which a linter fails now."""
        return old_problems.are_all_on_base(now, self._whole(spec).get(name))

    def is_from_cache(self, spec: WorkspaceSpec, name: str) -> bool:
        return self._key(spec, name) not in self._fresh_keys

    async def recall(self, spec: WorkspaceSpec, names: Collection[str]) -> None:
        """Take from the cache what it has for these checks, and run nothing."""
        keys = {self._key(spec, name) for name in names} - set(self._outcomes)
        if keys:
            cached = await self._cache.load(keys)
            self._outcomes = {**cached, **self._outcomes}

    async def obtain(self, spec: WorkspaceSpec, names: Collection[str], *, fresh: bool = False) -> None:
        """Run each of these checks whose outcome is not known. With `fresh`, a cached outcome does not count."""
        if not fresh:
            await self.recall(spec, names)
            names = [name for name in names if self._key(spec, name) not in self._outcomes]
        if not names:
            return
        async with AsyncExitStack() as stack:
            # One caller at a time runs the checks on a base. The others wait here, with their stopwatch stopped, and
            # then find its outcomes in the cache.
            with spec.stopwatch.stopped():
                await stack.enter_async_context(
                    self._workspaces.locks.hold((spec.checkout.git_dir, self.base.tree))
                )
            if fresh:
                known_keys = self._fresh_keys
            else:
                await self.recall(spec, names)
                known_keys = set(self._outcomes)
            missing = [name for name in names if self._key(spec, name) not in known_keys]
            if missing:
                await self._run_checks(spec, missing)

    async def _run_checks(self, spec: WorkspaceSpec, names: Collection[str]) -> None:
        if "HARNESS_PHASE" in spec.variables:
            spec = spec.with_variables(HARNESS_PHASE="base")
        async with self._workspaces.clean_checkout(
            spec, self.base.commit, "base-", is_a_base=True
        ) as workspace:
            suite = Suite(spec.config.checks, self._must_pass)
            results = await run_side_by_side(
                self._workspaces, spec, workspace, self.base.commit, suite, names
            )
        outcomes = {self._key(spec, name): results.whole_outcomes.get(name) for name in results.evidence}
        await self.share(spec, self.base.tree, results.whole_outcomes)
        self._outcomes |= outcomes
        self._fresh_keys |= set(outcomes)

    async def share(self, spec: WorkspaceSpec, tree: str, outcomes: Mapping[str, CheckOutcome]) -> None:
        """Cache what whole checks did in a clean checkout of a tree, for whoever has that tree as a base."""
        # The files of a hidden check are no part of the key, and may be edited at any time.
        conclusive = {
            self._key(spec, name, tree): outcome
            for name, outcome in outcomes.items()
            if not spec.config.checks[name].files and await to_thread.run_sync(_is_conclusive, outcome)
        }
        if conclusive:
            await self._cache.save(conclusive)

    def _key(self, spec: WorkspaceSpec, name: str, tree: str | None = None) -> str:
        """Digest the settings that decide what a check does. Those that decide how it is judged are left out."""
        config = spec.config
        checks = {
            other: structs.replace(config.checks[other], known_failures=[], paths=[])
            for other in schedule.with_needs(config.checks, [name])
        }
        # The names of variables count, since tests are often skipped when one is unset. Their values do not: they may
        # be secret, and most differences between them change no outcome.
        variables = sorted(
            variable for variable in spec.client_env.env if not _SESSION_VARIABLE.match(variable)
        )
        checkout = [str(spec.checkout.git_dir), tree or self.base.tree, config.setup, config.copy, variables]
        if config.install:
            checkout.append(config.install.run)
        confinement = [spec.runtime.used, spec.runtime.config, config.pass_env, config.hosts]
        return digest([verdicts.OUTCOME_VERSION, *checkout, *confinement, name, checks])


def _is_conclusive(outcome: CheckOutcome) -> bool:
    return outcome.is_conclusive


def unconditional_checks(config: ProjectConfig) -> list[str]:
    """List the checks that apply to every change, and so can be run on the base at once.

    A check with `paths` is run on the base only once a change touches those paths.
    """
    return [name for name, check in config.checks.items() if not check.paths]
