"""A tab of the dashboard: a list, and what its highlighted row is about."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import anyio
from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Vertical, VerticalScroll
from textual.widgets import OptionList, Static
from textual.widgets.option_list import Option

from harness_client.cli.output import only_styled, safe, styled
from harness_client.cli.run_text import next_step
from harness_client.tui.link import Link
from harness_protocol.errors import HarnessError

_GATHER_S = 0.15
_MAX_SHOWN_CHARS = 200_000


@dataclass(frozen=True)
class Setting:
    """`scope` is the project's folder, or None for all projects."""

    link: Link
    cwd: str
    env: dict[str, str]
    scope: str | None


def rendered(text: str, *, wrap: bool = True) -> Text:
    """Never markup, and no escape sequence but our own colours."""
    if len(text) > _MAX_SHOWN_CHARS:
        text = f"{text[:_MAX_SHOWN_CHARS]}\n\n[Cut short. The command line prints all of it.]"
    return Text.from_ansi(
        only_styled(text).expandtabs(4), no_wrap=not wrap, overflow=None if wrap else "ellipsis"
    )


def described(error: HarnessError) -> str:
    return f"{styled(safe(error.message), 'red')}\n{next_step(error.hint)}"


class Panel(Vertical):
    """It is read again when it is shown, and on the changes in `FED_BY` while it is."""

    TITLE: ClassVar[str]
    EMPTY: ClassVar[str] = ""
    FED_BY: ClassVar[tuple[str, ...]] = ("events",)

    def __init__(self, setting: Setting) -> None:
        super().__init__()
        self.setting, self.link = setting, setting.link
        self.choices = OptionList()
        self.page = VerticalScroll(text := Static(rendered("Loading...")))
        self.text = text
        self.shown = "Loading..."
        self._rows: dict[str, str] = {}
        self._stale = anyio.Event()
        self._needs_rows = True
        self._reading: anyio.CancelScope | None = None

    async def rows(self) -> Mapping[str, str]:
        """A line for each key."""
        raise NotImplementedError

    async def show(self, key: str) -> None:
        """It calls `put`, and may go on doing so."""
        raise NotImplementedError

    @property
    def key(self) -> str | None:
        place = self.choices.highlighted
        return None if place is None else self.choices.get_option_at_index(place).id

    def compose(self) -> ComposeResult:
        yield self.choices
        yield self.page

    def on_mount(self) -> None:
        self.choices.display = False
        self.run_worker(self._keep_fresh())

    def enter(self) -> None:
        (self.choices if self.choices.display else self.page).focus()
        self.stir()

    def stir(self, *, rows: bool = True) -> None:
        self._needs_rows |= rows
        self._stale.set()
        if self._reading:
            self._reading.cancel()

    def nudge(self) -> None:
        """Unlike `stir`, it lets a reading that is under way finish, so that a flood of events starves nothing."""
        self._needs_rows = True
        self._stale.set()

    def rewind(self) -> None:
        """Scroll to where a reader would begin."""
        self.page.scroll_home(animate=False)

    def put(self, text: str, title: str = "") -> None:
        self.page.border_title = rendered(title)
        if text != self.shown:
            self.shown = text
            self.text.update(rendered(text))

    def on_option_list_option_highlighted(self) -> None:
        self.stir(rows=False)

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
                        self._list(await self.rows())
                        self._needs_rows = False
                    if self.key != shown_key:
                        shown_key = self.key
                        self.rewind()
                    await self.show(self.key) if self.key else self.put(self.EMPTY)
                except HarnessError as error:
                    if not self.link.is_connected:
                        self._list({})
                    is_connecting = not self.link.is_connected and self.link.problem is None
                    self.put("Loading..." if is_connecting else described(error))
                await anyio.sleep(_GATHER_S)

    def _list(self, rows: Mapping[str, str]) -> None:
        if list(rows.items()) == list(self._rows.items()):
            return
        key, was_hidden, self._rows = self.key, not self.choices.display, dict(rows)
        with self.prevent(OptionList.OptionHighlighted):
            self.choices.set_options(
                [Option(rendered(line, wrap=False), id=each) for each, line in rows.items()]
            )
            self.choices.highlighted = (list(rows).index(key) if key and key in rows else 0) if rows else None
        if self.choices.has_focus and not rows:
            self.page.focus()
        self.choices.display = bool(rows)
        if rows and was_hidden and self.page.has_focus:
            self.choices.focus()
