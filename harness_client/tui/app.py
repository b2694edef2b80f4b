"""The dashboard's frame: its tabs, its status line and its connection."""

import os
from collections.abc import Mapping

from textual.app import App, ComposeResult
from textual.binding import Binding
from textual.widgets import Footer, Static, TabbedContent, TabPane, Tabs

from harness_client.cli.output import first_line, styled
from harness_client.cli.status import warnings_of
from harness_client.tui.knowledge import Agents, Memory
from harness_client.tui.link import Link
from harness_client.tui.panel import Panel, Setting, rendered
from harness_client.tui.runs import Inbox, Runs, Specs
from harness_client.tui.upkeep import Doctor, Setup, System
from harness_protocol.errors import ErrorCode
from harness_protocol.repositories import locate

_PANELS = (Inbox, Runs, Specs, Memory, Agents, System, Doctor, Setup)
_WORKING = ("PLANNED", "IMPLEMENTING", "VERIFYING", "PRODUCTION_VALIDATING")
_ABSENT = (ErrorCode.DISCONNECTED, ErrorCode.NOT_RUNNING, ErrorCode.SHUTTING_DOWN)


class Dashboard(App[None]):
    TITLE = "hctl top"
    ENABLE_COMMAND_PALETTE = False
    CSS = """
    #health { height: auto; max-height: 3; padding: 0 1; background: $panel; }
    #health.away { background: $error-muted; }
    TabbedContent, ContentSwitcher, TabPane { height: 1fr; }
    Tab { padding: 0 1 0 0; }
    Panel > OptionList { height: auto; max-height: 35%; text-wrap: nowrap; text-overflow: ellipsis; }
    Panel > OptionList > .option-list--option-highlighted { background: $primary 35%; }
    Panel > VerticalScroll { height: 1fr; }
    /* Textual would scroll a short text that is anchored to above its start, and leave it there. */
    Panel > VerticalScroll > Static { min-height: 100%; }
    Panel > *, .dialog, .dialog Input { border: round $foreground 30%; padding: 0 1; background: $background; }
    Panel > *:focus, .dialog:focus-within, .dialog Input:focus { border: heavy $accent; }
    Panel > VerticalScroll { border-title-color: $foreground; }
    .dialog { margin: 1 2; height: 1fr; }
    """
    BINDINGS = [
        *(Binding(str(number), f"open({number})", show=False) for number in range(1, len(_PANELS) + 1)),
        Binding("tab", "app.focus_next", "Focus", priority=True),
        Binding("s", "start", show=False),
        Binding("q,ctrl+c", "quit", "Quit", key_display="q"),
    ]

    def __init__(self, cwd: str, env: Mapping[str, str], *, everywhere: bool = False) -> None:
        super().__init__()
        self.link = Link(env, self._on_change)
        is_in_git = os.path.exists(os.path.join(locate(cwd).root, ".git"))
        setting = Setting(self.link, cwd, dict(env), cwd if is_in_git and not everywhere else None)
        self.panels: list[Panel] = [kind(setting) for kind in _PANELS]
        self.health = "Connecting to the daemon..."
        self._line = Static(rendered(self.health), id="health")
        self._tabs = TabbedContent()
        self._place = 0

    @property
    def panel(self) -> Panel:
        return self.panels[self._place]

    def compose(self) -> ComposeResult:
        yield self._line
        with self._tabs:
            for number, panel in enumerate(self.panels, 1):
                yield TabPane(f"{number} {panel.TITLE}", panel, id=f"tab-{number}")
        yield Footer(compact=True)

    def on_mount(self) -> None:
        self._tabs.query_one(Tabs).can_focus = False
        self.panel.enter()
        self.run_worker(self.link.run())

    def action_open(self, number: int) -> None:
        # The widget that has the focus would pull its own tab back.
        self.set_focus(None)
        self._tabs.active = f"tab-{number}"
        self.call_after_refresh(self.panels[number - 1].enter)

    def on_tabbed_content_tab_activated(self, message: TabbedContent.TabActivated) -> None:
        left, self._place = self.panel, int(str(message.pane.id).removeprefix("tab-")) - 1
        if left is not self.panel:
            left.stir(rows=False)
            self.panel.stir()

    def action_start(self) -> None:
        self.link.start_daemon()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "start" or self.link.problem is not None

    def _on_change(self, what: str) -> None:
        if what == "connection":
            self.refresh_bindings()
            self.panel.stir()
        elif what in self.panel.FED_BY:
            self.panel.nudge()
        if (health := self._health()) != self.health:
            self.health = health
            self._line.update(rendered(health))
            self._line.set_class(self.link.problem is not None, "away")

    def _health(self) -> str:
        if problem := self.link.problem:
            why = (
                "The daemon has stopped." if problem.code in _ABSENT else f"{problem.message} {problem.hint}"
            )
            return f"Disconnected. {first_line(why, 150)} Press s to start it, or wait for it."
        if (now := self.link.status) is None:
            return self.health
        working = sum(now.runs.get(state, 0) for state in _WORKING)
        waiting, jobs = sum(now.runs.values()) - working, now.outbox
        facts = [
            styled(f"harnessd {now.version}", bold=True),
            styled(f"{waiting} waiting", "yellow" if waiting else None),
            f"{working} working in all projects",
            f"slots {now.slots.busy}/{now.slots.size}",
            f"outbox {jobs.pending + jobs.leased}"
            + styled(f", {jobs.quarantined} stuck (6)", "red") * bool(jobs.quarantined),
        ]
        return "\n".join(
            ["  ".join(facts), *(styled(first_line(each, 150), "yellow") for each in warnings_of(now)[:1])]
        )
