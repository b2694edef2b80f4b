"""The tabs about the daemon and the machine. They only read: no host's config is ever written from here."""

from collections.abc import Mapping

import anyio
import tomlkit

from harness_client import diagnosis
from harness_client.cli.output import fields, first_line, safe, styled
from harness_client.cli.run_text import next_step
from harness_client.cli.status import describe_status, warnings_of
from harness_client.hosts import installation, setting_up
from harness_client.tui.panel import Panel
from harness_protocol import hosts
from harness_protocol.conversations import HOSTS
from harness_protocol.daemon import GetStatus, ShowSettings
from harness_protocol.upkeep import Job, ListJobs

_DAEMON, _SETTINGS = "the daemon", "the settings"
_COLOURS = {"ok": "green", "note": "yellow", "fault": "red", "quarantined": "red"}


class System(Panel):
    TITLE = "System"
    FED_BY = ("status",)

    async def rows(self) -> Mapping[str, str]:
        stuck, rest = [
            (await self.link.call(ListJobs(state=state, limit=50))).jobs for state in ("quarantined", None)
        ]
        self._jobs: dict[str, Job] = {str(job.id): job for job in (*stuck, *rest)}
        return {_DAEMON: "The daemon, its pools and its outbox"} | {
            key: f"job {key}  {styled(f'{job.state:<12}', _COLOURS.get(job.state))}{safe(job.kind)}  "
            + first_line(job.error or "", 200)
            for key, job in self._jobs.items()
        }

    async def show(self, key: str) -> None:
        if job := self._jobs.get(key):
            facts = [
                ("Kind", job.kind),
                ("Partition", job.partition),
                ("Since", job.created_at),
                ("Error", job.error),
            ]
            fix = (
                f"Mend the cause, and run `hctl outbox retry {key}`." if job.state == "quarantined" else None
            )
            closing = next_step(fix) if fix else f"It goes on by itself. Failures so far: {job.attempts}."
            return self.put(f"{safe(fields(facts))}\n\n{closing}", f"Job {key}")
        now = await self.link.call(GetStatus())
        now.warnings = warnings_of(now)
        return self.put(describe_status(now), "Status")


class Doctor(Panel):
    TITLE = "Doctor"
    FED_BY = ()

    async def rows(self) -> Mapping[str, str]:
        self.put("Checking the daemon, git, the agents and their hooks...")
        findings = await anyio.to_thread.run_sync(
            lambda: list(diagnosis.examine(self.setting.env, self.setting.cwd)), abandon_on_cancel=True
        )
        self._findings = sorted(findings, key=lambda each: ("fault", "note", "ok").index(each.status))
        return {
            str(
                place
            ): f"{styled(f'{each.status:<6}', _COLOURS[each.status])}{each.check:<18}{first_line(each.detail, 200)}"
            for place, each in enumerate(self._findings)
        }

    async def show(self, key: str) -> None:
        found = self._findings[int(key)]
        self.put(
            f"{safe(found.detail)}\n\n{next_step(found.fix) if found.fix else 'There is nothing to do.'}",
            found.check,
        )


class Setup(Panel):
    TITLE = "Setup"
    FED_BY = ()

    async def rows(self) -> Mapping[str, str]:
        self._guidance = await anyio.to_thread.run_sync(self._look)
        return {host: f"{hosts.TITLES[host]:<14}{state}" for host, (state, _) in self._guidance.items()} | {
            _SETTINGS: f"{'Settings':<14}config.toml, with its defaults"
        }

    async def show(self, key: str) -> None:
        if key != _SETTINGS:
            return self.put(self._guidance[key][1], hosts.TITLES[key])
        found = await self.link.call(ShowSettings())
        advice = next_step(f"To change them, edit {found.path} and run `hctl daemon stop`.")
        return self.put(f"{advice}\n\n{safe(tomlkit.dumps(_set(found.values)))}", "Settings")

    def _look(self) -> dict[str, tuple[str, str]]:
        env, found = self.setting.env, {}
        for host in HOSTS:
            record, name = setting_up.records(env).get(host), hosts.TITLES[host]
            if not installation.is_present(host, env):
                found[str(host)] = (
                    "not installed",
                    f"Once {name} is installed, run `hctl setup {host}` in a shell.",
                )
                continue
            plan = setting_up.plan(host, env, (record or setting_up.Record()).options)
            if plan.refusal or plan.changes:
                files = "".join(f"\n  {change.path}" for change in plan.changes)
                what = plan.refusal or f"Setup gives {name} the shared memory. It would change:{files}"
                step = next_step(
                    f"Run `hctl setup {host}` in a shell, which shows each change and asks first."
                )
                found[host] = (
                    styled("out of date" if record else "not set up", "yellow"),
                    f"{safe(what)}\n\n{step}",
                )
            else:
                found[host] = (
                    styled("set up", "green"),
                    f"To undo it, in a shell: hctl setup {host} --remove",
                )
        return found


def _set(values: dict[str, object]) -> dict[str, object]:
    """TOML has no null."""
    return {
        key: _set(each) if isinstance(each, dict) else each
        for key, each in values.items()
        if each not in (None, {})
    }
