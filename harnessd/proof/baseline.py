"""What the checks do on a base. Outcomes that tell about the code are cached, for every run and for `init`."""

import re
from collections.abc import Collection, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace

import msgspec
from anyio import to_thread
from msgspec import structs

from harness_protocol.events import digest
from harness_protocol.projects import Evidence
from harnessd.clock import rfc3339
from harnessd.config.project import ProjectConfig
from harnessd.execution import schedule, verdicts
from harnessd.execution.verdicts import Outcome
from harnessd.git.repository import Saved, listed
from harnessd.runs.state import records
from harnessd.runs.state.records import RunRecord
from harnessd.store.transaction import Reader, Transaction, Verbatim, as_json
from harnessd.workspace.sites import Site
from harnessd.workspace.suite import Suite

# A machine changes too, so no outcome is trusted for ever.
KEPT_FOR_S = 7 * 24 * 3600
_SESSION_VARIABLE = re.compile(
    r"_|(?:COLOR)?TERM|SHLVL|PWD|LINES|COLUMNS|PS\d|LC_|SSH_|TMUX|XDG_|WINDOW|VSCODE_|ITERM_|KITTY_|WEZTERM_|NVIM"
)


class Baseline:
    """It lives while its run works, and for so long keeps the outcomes that are not fit for the cache."""

    def __init__(self, base: Saved, must_pass: Sequence[str] = ()) -> None:
        self._base = base
        self._must_pass = must_pass
        self._outcomes: dict[str, Outcome | None] = {}
        self._fresh: set[str] = set()

    def known(self, site: Site) -> dict[str, Outcome]:
        outcomes = {name: self._outcomes.get(self._key(site, name)) for name in site.config.checks}
        return {name: outcome for name, outcome in outcomes.items() if outcome}

    def evidence(self, site: Site) -> list[Evidence]:
        """Blocks, while it judges."""
        checks = site.config.checks
        return [
            structs.replace(
                verdicts.judge(name, checks[name], outcome, self._must_pass), tree=self._base.tree
            )
            for name, outcome in self.known(site).items()
        ]

    async def recall(self, site: Site, names: Collection[str]) -> None:
        """Take from the cache what it has, and run nothing."""
        oldest = rfc3339(site.services.clock.wall() - KEPT_FOR_S)

        def read(db: Reader) -> dict[str, Outcome | None]:
            sql = "SELECT outcome FROM baselines WHERE key = ? AND created_at > ?"
            found = {key: db.value(sql, key, oldest) for key in keys}
            return {key: msgspec.json.decode(text, type=Outcome) for key, text in found.items() if text}

        if keys := {self._key(site, name) for name in names} - set(self._outcomes):
            self._outcomes = await site.services.store.read(read) | self._outcomes

    def is_from_cache(self, site: Site, name: str) -> bool:
        return self._key(site, name) not in self._fresh

    async def obtain(self, site: Site, names: Collection[str], *, fresh: bool = False) -> None:
        """Run those of the checks whose outcome is not known or, with `fresh`, is known only from the cache."""
        if not names:
            return
        async with AsyncExitStack() as stack:
            with site.stopwatch.stopped():
                await stack.enter_async_context(
                    site.services.locks.hold((site.checkout.project, self._base.tree))
                )
            if not fresh:
                await self.recall(site, names)
            have = self._fresh if fresh else self._outcomes
            if missing := [name for name in names if self._key(site, name) not in have]:
                await self._run(site, missing)

    async def _run(self, site: Site, names: Collection[str]) -> None:
        if site.run_id:
            site = replace(site, variables={**site.variables, "HARNESS_PHASE": "base"})
        async with site.clean_checkout(self._base.commit, "base-") as bench:
            results = await Suite(site.config.checks, self._must_pass).run(bench, names)
        outcomes = {self._key(site, name): results.outcomes.get(name) for name in results.evidence}
        texts = await to_thread.run_sync(
            lambda: {
                key: _stored(outcome)
                for key, outcome in outcomes.items()
                if outcome and outcome.is_conclusive
            }
        )

        def cache_baseline(db: Transaction) -> None:
            for key, text in texts.items():
                db.execute("INSERT OR REPLACE INTO baselines VALUES (?, ?, ?)", key, text, db.now)

        if texts:
            await site.services.store.write(cache_baseline)
        self._outcomes |= outcomes
        self._fresh |= set(outcomes)

    def _key(self, site: Site, name: str) -> str:
        """The part of the contract that decides what a check does, rather than how it is judged."""
        config = site.config
        checks = {
            other: structs.replace(config.checks[other], known_failures=[], paths=[])
            for other in schedule.with_needs(config.checks, [name])
        }
        # Tests are often skipped for want of a variable. Values may be secret, and mostly differ in vain.
        variables = sorted(
            filter(lambda variable: not _SESSION_VARIABLE.match(variable), site.client_env.env)
        )
        setting = [str(site.checkout.project), self._base.tree, config.setup, config.copy, variables]
        return digest([*setting, site.runtime.used, site.runtime.config, config.pass_env, name, checks])


def _stored(outcome: Outcome) -> Verbatim:
    tests = [test._replace(detail="") for test in outcome.tests]
    return as_json(structs.replace(outcome, tests=tests))


def unconditional(config: ProjectConfig) -> list[str]:
    """A check with `paths` may prove not to apply, so its base is left until it does."""
    return [name for name, check in config.checks.items() if not check.paths]


def evidence_of(run: RunRecord) -> list[Evidence]:
    return msgspec.json.decode(run.base_evidence, type=list[Evidence])


async def announce(baseline: Baseline, site: Site, must_pass: Sequence[str]) -> None:
    """Record what is known of a run's base, and say whatever is new."""
    run_id = site.run_id
    assert run_id, "only a run's base is announced"
    results = [structs.replace(r, excerpt=None) for r in await to_thread.run_sync(baseline.evidence, site)]
    known, checks = baseline.known(site), site.config.checks
    is_whole = all(name in known for name, check in checks.items() if check.has_reports)
    test_ids = [test.id for outcome in known.values() for test in outcome.tests]
    absent = [
        entry + next((f" (did you mean {test_id}?)" for test_id in test_ids if entry in test_id), "")
        for entry in must_pass
        if is_whole and not verdicts.named_tests(entry, checks, known)
    ]

    def news(db: Reader) -> list[Evidence]:
        told = {
            (r.check, r.status, len(r.failures), len(r.known_failures))
            for r in evidence_of(records.get(db, run_id))
        }
        return [r for r in results if (r.check, r.status, len(r.failures), len(r.known_failures)) not in told]

    def record_base(db: Transaction) -> None:
        if new := news(db):
            records.update(db, run_id, base_evidence=as_json(results))
            summary = _summary(run_id, new, absent)
            if any(r.status == "failed" and baseline.is_from_cache(site, r.check) for r in new):
                summary += (
                    "\nThat result is from the cache. If its cause was outside the code, `hctl gc` empties it"
                )
            records.record_event(db, run_id, "base.checked", summary, evidence=new)

    if results and await site.services.store.read(news):
        await site.services.store.write(record_base)


def _summary(run_id: str, results: Sequence[Evidence], absent: Sequence[str]) -> str:
    failed = [result for result in results if result.status == "failed"]
    lines = [
        f"On the base, `{result.check}` already fails: {listed(result.failures, 5) or result.reason}"
        for result in failed
    ]
    if failed:
        ways = {
            "list such tests under `known_failures`" if result.failures else "change the check"
            for result in failed
        }
        lines.append(
            f"Fixing that is part of this job. If it should not be, {', or '.join(sorted(ways))} in harness.toml, "
            f"then: hctl pause {run_id}; hctl resume {run_id} --reload"
        )
    else:
        tolerated = sum(len(result.known_failures) for result in results)
        names = ", ".join(result.check for result in results)
        lines.append(f"The base passes{f', but for known failures ({tolerated})' * bool(tolerated)}: {names}")
    if absent:
        lines.append(f"The base has no test {listed(absent)}, so the agent will have to write it")
    return "\n".join(lines)


def empty_cache(db: Transaction) -> None:
    db.execute("DELETE FROM baselines")
