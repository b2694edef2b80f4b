"""The dashboard's dialogs, which show what a person is about to decide."""

from textual.app import ComposeResult
from textual.containers import Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Footer, Input, Static

from harness_client.tui.panel import to_rich_text


class ConfirmDialog(ModalScreen[bool]):
    """A dialog that shows a text, and asks yes or no."""

    BINDINGS = [("y", "dismiss(True)", "Approve exactly this"), ("escape,n", "dismiss(False)", "Go back")]

    def __init__(self, title: str, text: str) -> None:
        super().__init__()
        self.heading = title
        self.shown = text

    def compose(self) -> ComposeResult:
        with VerticalScroll(classes="dialog") as page:
            page.border_title = to_rich_text(self.heading)
            yield Static(to_rich_text(self.shown))
        yield Footer()


class InputDialog(ModalScreen[str | None]):
    """A dialog that shows a text, and asks for a line of input. Its result is None if it is dismissed."""

    AUTO_FOCUS = "Input"
    BINDINGS = [("escape", "dismiss(None)", "Go back")]

    def __init__(self, title: str, text: str, placeholder: str) -> None:
        super().__init__()
        self.heading = title
        self.shown = text
        self._placeholder = placeholder

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as page:
            page.border_title = to_rich_text(self.heading)
            yield VerticalScroll(Static(to_rich_text(self.shown)))
            yield Input(placeholder=f"{self._placeholder}, then Enter")
        yield Footer()

    def on_input_submitted(self, message: Input.Submitted) -> None:
        self.dismiss(message.value)
