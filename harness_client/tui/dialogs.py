"""What a person reads before they decide."""

from textual.app import ComposeResult
from textual.containers import Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Footer, Input, Static

from harness_client.tui.panel import rendered


class Confirmation(ModalScreen[bool]):
    BINDINGS = [("y", "dismiss(True)", "Approve exactly this"), ("escape,n", "dismiss(False)", "Go back")]

    def __init__(self, title: str, text: str) -> None:
        super().__init__()
        self.heading, self.shown = title, text

    def compose(self) -> ComposeResult:
        with VerticalScroll(classes="dialog") as page:
            page.border_title = rendered(self.heading)
            yield Static(rendered(self.shown))
        yield Footer()


class Prompt(ModalScreen[str | None]):
    AUTO_FOCUS = "Input"
    BINDINGS = [("escape", "dismiss(None)", "Go back")]

    def __init__(self, title: str, text: str, placeholder: str) -> None:
        super().__init__()
        self.heading, self.shown, self._placeholder = title, text, placeholder

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as page:
            page.border_title = rendered(self.heading)
            yield VerticalScroll(Static(rendered(self.shown)))
            yield Input(placeholder=f"{self._placeholder}, then Enter")
        yield Footer()

    def on_input_submitted(self, message: Input.Submitted) -> None:
        self.dismiss(message.value)
