"""The tabs about the daemon and the machine. They only read: no host's config is ever written from here."""

from collections.abc import Mapping

import anyio
import tomlkit

from harness_client import diagnosis
from harness_client.cli.output import first_line, format_fields, safe, styled
from harness_client.cli.run_text import next_step
from harness_client.cli.status import describe_status, list_warnings
from harness_client.hosts import installation, setup_plan
from harness_client.tui.panel import Panel
from harness_protocol import hosts
from harness_protocol.conversations import HOSTS
from harness_protocol.daemon import GetStatus, ShowSettings
from harness_protocol.upkeep import Job, ListJobs

_DAEMON, _SETTINGS = "the daemon", "the settings"
_COLOURS = {"ok": "green", "note": "yellow", "fault": "red", "quarantined": "red"}


class SystemPanel(Panel):
    """The tab that shows the daemon's status and its unfinished jobs."""

    TITLE = "System"
    FED_BY = ("status",)

    async def rows(self) -> Mapping[str, str]:
        stuck = (await self.connection.call(ListJobs(state="quarantined", limit=50))).jobs
        rest = (await self.connection.call(ListJobs(limit=50))).jobs
        self._jobs: dict[str, Job] = {str(job.id): job for job in (*stuck, *rest)}
        return {_DAEMON: "The daemon, its pools and its outbox"} | {
            key: f"job {key}  {styled(f'{job.state:<12}', _COLOURS.get(job.state))}{safe(job.kind)}  "
            + first_line(job.error or "", 200)
            for key, job in self._jobs.items()
        }

    async def show(self, key: str) -> None:
        job = self._jobs.get(key)
        if job is None:
            status = await self.connection.call(GetStatus())
            status.warnings = list_warnings(status)
            self.set_page(describe_status(status), "Status")
            return
        facts = [
            ("Kind", job.kind),
            ("Partition", job.partition),
            ("Since", job.created_at),
            ("Error", job.error),
        ]
        closing = f"It goes on by itself. Failures so far: {job.attempts}."
        if job.state == "quarantined":
            closing = next_step(f"Fix the cause, and run `hctl outbox retry {key}`.")
        self.set_page(f"{safe(format_fields(facts))}\n\n{closing}", f"Job {key}")


class DoctorPanel(Panel):
    """The tab that shows the findings of `hctl doctor`, faults first."""

    TITLE = "Doctor"
    FED_BY = ()

    async def rows(self) -> Mapping[str, str]:
        self.set_page("Checking the daemon, git, the agents and their hooks...")
        findings = await anyio.to_thread.run_sync(
            lambda: list(diagnosis.examine(self.context.env, self.context.cwd)), abandon_on_cancel=True
        )
        self._findings = sorted(findings, key=lambda finding: ("fault", "note", "ok").index(finding.status))
        rows = {}
        for place, finding in enumerate(self._findings):
            status = styled(f"{finding.status:<6}", _COLOURS[finding.status])
            rows[str(place)] = f"{status}{finding.check:<18}{first_line(finding.detail, 200)}"
        return rows

    async def show(self, key: str) -> None:
        found = self._findings[int(key)]
        advice = "There is nothing to do."
        if found.fix:
            advice = next_step(found.fix)
        self.set_page(f"{safe(found.detail)}\n\n{advice}", found.check)


class SetupPanel(Panel):
    """The tab that shows whether each host is set up, and the user's settings."""

    TITLE = "Setup"
    FED_BY = ()

    async def rows(self) -> Mapping[str, str]:
        self._guidance = await anyio.to_thread.run_sync(
            lambda: {str(host): _examine_host(host, self.context.env) for host in HOSTS}
        )
        return {host: f"{hosts.TITLES[host]:<14}{state}" for host, (state, _) in self._guidance.items()} | {
            _SETTINGS: f"{'Settings':<14}config.toml, with its defaults"
        }

    async def show(self, key: str) -> None:
        if key != _SETTINGS:
            self.set_page(self._guidance[key][1], hosts.TITLES[key])
            return
        found = await self.connection.call(ShowSettings())
        advice = next_step(f"To change them, edit {found.path} and run `hctl daemon stop`.")
        self.set_page(f"{advice}\n\n{safe(tomlkit.dumps(_drop_unset(found.values)))}", "Settings")


def _examine_host(host: str, env: Mapping[str, str]) -> tuple[str, str]:
    """Return the state of a host's setup, and advice on it. It does blocking I/O."""
    record = setup_plan.records(env).get(host)
    name = hosts.TITLES[host]
    if not installation.is_present(host, env):
        return "not installed", f"Once {name} is installed, run `hctl setup {host}` in a shell."
    plan = setup_plan.plan(host, env, (record or setup_plan.SetupRecord()).options)
    if not plan.refusal and not plan.changes:
        return styled("set up", "green"), f"To undo it, in a shell: hctl setup {host} --remove"
    files = "".join(f"\n  {change.path}" for change in plan.changes)
    what = plan.refusal or f"Setup gives {name} the shared memory. It would change:{files}"
    step = next_step(f"Run `hctl setup {host}` in a shell, which shows each change and asks first.")
    state = "out of date" if record else "not set up"
    return styled(state, "yellow"), f"{safe(what)}\n\n{step}"


def _drop_unset(values: dict[str, object]) -> dict[str, object]:
    """Drop the settings that are not set, since TOML has no null."""
    return {
        key: _drop_unset(value) if isinstance(value, dict) else value
        for key, value in values.items()
        if value not in (None, {})
    }
