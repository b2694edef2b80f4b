"""The dashboard's dialogs, which show what a person is about to decide."""

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Footer, Input, Static

from harness_client.tui.panel import to_rich_text


class ConfirmDialog(ModalScreen[bool]):
    """A dialog that shows a text, and asks yes or no."""

    BINDINGS = [("escape,n", "dismiss(False)", "Go back")]

    def __init__(self, title: str, text: str, yes: str) -> None:
        super().__init__()
        self._bindings.bind("y", "dismiss(True)", yes)
        self.heading = title
        self.shown = text

    def compose(self) -> ComposeResult:
        with VerticalScroll(classes="dialog") as page:
            page.border_title = to_rich_text(self.heading)
            yield Static(to_rich_text(self.shown))
        yield Footer()


class PastingInput(Input):
    """A line of input that keeps all of a pasted text, where Textual's own keeps only the first line."""

    def on_paste(self, event: events.Paste) -> None:
        event.prevent_default()
        event.stop()
        self.replace(" ".join(event.text.splitlines()), *self.selection)


class InputDialog(ModalScreen[str | None]):
    """A dialog that shows a text, and asks for a line of input. Its result is None if it is dismissed.

    `typed` is what the line starts out with. `has_option` says, afterwards, whether Ctrl-T turned on its `option`.
    """

    AUTO_FOCUS = "Input"
    BINDINGS = [("escape", "dismiss(None)", "Go back"), Binding("ctrl+t", "toggle_option", show=False)]

    def __init__(self, title: str, text: str, placeholder: str, typed: str = "", option: str = "") -> None:
        super().__init__()
        self.heading = title
        self.shown = text
        self.has_option = False
        self._placeholder = placeholder
        self._typed = typed
        self._option = option
        self._option_line = Static(self._describe_option())

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as page:
            page.border_title = to_rich_text(self.heading)
            yield VerticalScroll(Static(to_rich_text(self.shown)))
            if self._option:
                yield self._option_line
            yield PastingInput(
                self._typed, placeholder=f"{self._placeholder}, then Enter", select_on_focus=False
            )
        yield Footer()

    def action_toggle_option(self) -> None:
        self.has_option = not self.has_option
        self._option_line.update(self._describe_option())

    def _describe_option(self) -> Text:
        return Text(f"[{'x' if self.has_option else ' '}] {self._option} (Ctrl-T)")

    def on_input_submitted(self, message: Input.Submitted) -> None:
        self.dismiss(message.value)
