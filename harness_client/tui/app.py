"""The dashboard's frame: its tabs, its status line and its connection."""

import os
from collections.abc import Mapping

from textual.app import App, ComposeResult
from textual.binding import Binding
from textual.widgets import Footer, Static, TabbedContent, TabPane, Tabs

from harness_client.cli.output import first_line, styled
from harness_client.cli.status import list_warnings
from harness_client.tui.connection import DaemonConnection
from harness_client.tui.dialogs import ConfirmDialog
from harness_client.tui.knowledge import AgentsPanel, MemoryPanel
from harness_client.tui.panel import Panel, PanelContext, to_rich_text
from harness_client.tui.runs import InboxPanel, RunsPanel, SpecsPanel
from harness_client.tui.upkeep import DoctorPanel, SetupPanel, SystemPanel
from harness_protocol.errors import ErrorCode
from harness_protocol.repositories import locate

_PANELS = (InboxPanel, RunsPanel, SpecsPanel, MemoryPanel, AgentsPanel, SystemPanel, DoctorPanel, SetupPanel)
_WORKING = ("PLANNED", "IMPLEMENTING", "VERIFYING", "PRODUCTION_VALIDATING")
_ABSENT = (ErrorCode.DISCONNECTED, ErrorCode.NOT_RUNNING, ErrorCode.SHUTTING_DOWN)


class Dashboard(App[None]):
    """The application: a status line above the tabs. Only the tab that is shown is kept up to date."""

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
    CommentScreen > .dialog { margin: 0; max-height: 100%; }
    """
    BINDINGS = [
        *(Binding(str(number), f"open({number})", show=False) for number in range(1, len(_PANELS) + 1)),
        Binding("tab", "app.focus_next", "Focus", priority=True),
        Binding("s", "start", show=False),
        Binding("q,ctrl+c", "quit", "Quit", key_display="q"),
    ]

    def __init__(self, cwd: str, env: Mapping[str, str], *, everywhere: bool = False) -> None:
        super().__init__()
        self.connection = DaemonConnection(env, self._on_change)
        is_in_git = os.path.exists(os.path.join(locate(cwd).root, ".git"))
        scope = cwd if is_in_git and not everywhere else None
        self._panel_context = PanelContext(self.connection, cwd, dict(env), scope)
        self.panels: list[Panel] = [panel_class(self._panel_context) for panel_class in _PANELS]
        self.health = "Connecting to the daemon..."
        self._line = Static(to_rich_text(self.health), id="health")
        self._tabs = TabbedContent()
        self._tab_index = 0

    @property
    def panel(self) -> Panel:
        return self.panels[self._tab_index]

    def compose(self) -> ComposeResult:
        yield self._line
        with self._tabs:
            for number, panel in enumerate(self.panels, 1):
                yield TabPane(f"{number} {panel.TITLE}", panel, id=f"tab-{number}")
        yield Footer(compact=True)

    def on_mount(self) -> None:
        self._tabs.query_one(Tabs).can_focus = False
        self.panel.activate()
        self.run_worker(self.connection.run())

    def action_open(self, number: int) -> None:
        # The widget that has the focus would pull its own tab back.
        self.set_focus(None)
        self._tabs.active = f"tab-{number}"
        self.call_after_refresh(self.panels[number - 1].activate)

    def on_tabbed_content_tab_activated(self, message: TabbedContent.TabActivated) -> None:
        previous = self.panel
        self._tab_index = int(str(message.pane.id).removeprefix("tab-")) - 1
        if previous is not self.panel:
            previous.reload_now(rows=False)
            self.panel.reload_now()

    async def action_quit(self) -> None:
        unsent = [run_id for run_id, comments in self._panel_context.comments.items() if comments]
        if not unsent or isinstance(self.screen, ConfirmDialog):
            self.exit()
            return

        def quit_if(is_confirmed: bool | None) -> None:
            if is_confirmed:
                self.exit()

        text = f"Your comments on {', '.join(unsent)} have not been sent. To send them, press c on the run, and then s."
        self.push_screen(ConfirmDialog("Quit?", text, "Drop them, and quit"), quit_if)

    def action_start(self) -> None:
        self.connection.start_daemon()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "start" or self.connection.problem is not None

    def _on_change(self, what: str) -> None:
        if what == "connection":
            self.refresh_bindings()
            self.panel.reload_now()
        elif what in self.panel.FED_BY:
            self.panel.reload_later()
        health = self._describe_health()
        if health != self.health:
            self.health = health
            self._line.update(to_rich_text(health))
            self._line.set_class(self.connection.problem is not None, "away")

    def _describe_health(self) -> str:
        """Make the status line."""
        problem = self.connection.problem
        if problem:
            why = f"{problem.message} {problem.hint}"
            if problem.code in _ABSENT:
                why = "The daemon has stopped."
            return f"Disconnected. {first_line(why, 150)} Press s to start it, or wait for it."
        status = self.connection.status
        if status is None:
            return self.health
        working = sum(status.runs.get(state, 0) for state in _WORKING)
        waiting = sum(status.runs.values()) - working
        outbox = f"outbox {status.outbox.pending + status.outbox.leased}"
        if status.outbox.quarantined:
            # 6 is the key of the tab that lists them.
            outbox += styled(f", {status.outbox.quarantined} stuck (6)", "red")
        facts = [
            styled(f"harnessd {status.version}", bold=True),
            styled(f"{waiting} waiting", "yellow" if waiting else None),
            f"{working} working in all projects",
            f"slots {status.slots.busy}/{status.slots.size}",
            outbox,
        ]
        warnings = [styled(first_line(warning, 150), "yellow") for warning in list_warnings(status)[:1]]
        return "\n".join(["  ".join(facts), *warnings])
