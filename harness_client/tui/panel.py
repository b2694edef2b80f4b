"""A tab of the dashboard: a list, and what its highlighted row is about."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar

import anyio
from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Vertical, VerticalScroll
from textual.widgets import OptionList, Static
from textual.widgets.option_list import Option

from harness_client.cli.output import only_styled, safe, styled
from harness_client.cli.run_text import next_step
from harness_client.tui.connection import DaemonConnection
from harness_protocol.errors import HarnessError
from harness_protocol.runs import DiffComment

_MIN_RELOAD_GAP_S = 0.15
_MAX_SHOWN_CHARS = 200_000


@dataclass(frozen=True)
class PanelContext:
    """What every tab needs. `scope` is the project's folder, or None for all projects.

    `comments` are those on each run's diff that have not been sent.
    """

    connection: DaemonConnection
    cwd: str
    env: dict[str, str]
    scope: str | None
    comments: dict[str, list[DiffComment]] = field(default_factory=dict)


def to_rich_text(text: str, *, wrap: bool = True) -> Text:
    """Convert text for display. It is never read as markup, and keeps no escape sequence but our own colours."""
    if len(text) > _MAX_SHOWN_CHARS:
        text = f"{text[:_MAX_SHOWN_CHARS]}\n\n[Cut short. The command line prints all of it.]"
    return Text.from_ansi(
        only_styled(text).expandtabs(4), no_wrap=not wrap, overflow=None if wrap else "ellipsis"
    )


def _describe_error(error: HarnessError) -> str:
    return f"{styled(safe(error.message), 'red')}\n{next_step(error.hint)}"


class Panel(Vertical):
    """The base class of the tabs. A subclass supplies `rows` and `show`.

    One worker reads the rows and the page again whenever they are marked stale: when the tab is shown and, while it
    is, at each change that `FED_BY` names.
    """

    TITLE: ClassVar[str]
    EMPTY: ClassVar[str] = ""  # the page's text when there are no rows
    FED_BY: ClassVar[tuple[str, ...]] = ("events",)

    def __init__(self, context: PanelContext) -> None:
        super().__init__()
        self.context = context
        self.connection = context.connection
        self.choices = OptionList()
        self.text = Static(to_rich_text("Loading..."))
        self.page = VerticalScroll(self.text)
        self.shown = "Loading..."
        self._rows: dict[str, str] = {}
        self._stale = anyio.Event()
        self._needs_rows = True
        self._reading: anyio.CancelScope | None = None

    async def rows(self) -> Mapping[str, str]:
        """Read the list: a line for each key."""
        raise NotImplementedError

    async def show(self, key: str) -> None:
        """Show the page for a row by calling `set_page`. It may go on doing so until it is cancelled."""
        raise NotImplementedError

    @property
    def key(self) -> str | None:
        """The key of the highlighted row, if there is one."""
        place = self.choices.highlighted
        if place is None:
            return None
        return self.choices.get_option_at_index(place).id

    def compose(self) -> ComposeResult:
        yield self.choices
        yield self.page

    def on_mount(self) -> None:
        self.choices.display = False
        self.run_worker(self._keep_fresh())

    def activate(self) -> None:
        """Take the focus, and read everything again."""
        if self.choices.display:
            self.choices.focus()
        else:
            self.page.focus()
        self.reload_now()

    def reload_now(self, *, rows: bool = True) -> None:
        """Cancel any reading that is under way, and read the page again, with the list too if `rows`."""
        self._needs_rows |= rows
        self._stale.set()
        if self._reading:
            self._reading.cancel()

    def reload_later(self) -> None:
        """Read everything again once the present reading has finished, so that a flood of events starves nothing."""
        self._needs_rows = True
        self._stale.set()

    def scroll_to_start(self) -> None:
        """Scroll to where a reader would begin."""
        self.page.scroll_home(animate=False)

    def set_page(self, text: str, title: str = "") -> None:
        """Set the page's text and title."""
        self.page.border_title = to_rich_text(title)
        if text != self.shown:
            self.shown = text
            self.text.update(to_rich_text(text))

    def on_option_list_option_highlighted(self) -> None:
        self.reload_now(rows=False)

    def on_option_list_option_selected(self) -> None:
        self.page.focus()

    async def _keep_fresh(self) -> None:
        shown_key = None
        while True:
            await self._stale.wait()
            self._stale = anyio.Event()
            with anyio.CancelScope() as self._reading:
                try:
                    if self._needs_rows:
                        self._set_rows(await self.rows())
                        self._needs_rows = False
                    if self.key != shown_key:
                        shown_key = self.key
                        self.scroll_to_start()
                    if self.key:
                        await self.show(self.key)
                    else:
                        self.set_page(self.EMPTY)
                except HarnessError as error:
                    if not self.connection.is_connected:
                        self._set_rows({})
                    is_connecting = not self.connection.is_connected and self.connection.problem is None
                    self.set_page("Loading..." if is_connecting else _describe_error(error))
                await anyio.sleep(_MIN_RELOAD_GAP_S)

    def _set_rows(self, rows: Mapping[str, str]) -> None:
        """Replace the list, and keep the same row highlighted if it is still there."""
        if list(rows.items()) == list(self._rows.items()):
            return
        key = self.key
        was_hidden = not self.choices.display
        self._rows = dict(rows)
        with self.prevent(OptionList.OptionHighlighted):
            self.choices.set_options(
                [Option(to_rich_text(line, wrap=False), id=row_key) for row_key, line in rows.items()]
            )
            if key and key in rows:
                self.choices.highlighted = list(rows).index(key)
            else:
                self.choices.highlighted = 0 if rows else None
        if self.choices.has_focus and not rows:
            self.page.focus()
        self.choices.display = bool(rows)
        if rows and was_hidden and self.page.has_focus:
            self.choices.focus()
