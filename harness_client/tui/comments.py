"""The screen on which a person comments on lines of a run's diff."""

from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.binding import Binding
from textual.screen import ModalScreen
from textual.widgets import Footer, OptionList

from harness_client.cli.output import coloured_diff, pluralize, safe, styled
from harness_client.tui.dialogs import InputDialog
from harness_client.tui.panel import PanelContext, to_rich_text
from harness_protocol.errors import HarnessError
from harness_protocol.runs import Diff, DiffComment, ReviseRun

# A list of more rows takes seconds to lay out.
_MAX_ROWS = 10_000
_CONTEXT_ROWS = 5


class CommentScreen(ModalScreen[str | None]):
    """A diff with a cursor. Comments are kept, also when the screen is left, until the daemon has taken them.

    Its result says what became of them.
    """

    BINDINGS = [
        Binding("c", "comment", "Comment (or Enter)"),
        Binding("s", "send", "Send all"),
        Binding("n", "next_file", "Next file"),
        Binding("D", "drop", "Drop all"),
        Binding("escape", "dismiss(None)", "Go back"),
        Binding("j", "move(1)", show=False),
        Binding("k", "move(-1)", show=False),
    ]

    def __init__(self, context: PanelContext, diff: Diff) -> None:
        super().__init__()
        self._panel_context = context
        self._diff = diff
        self._comments = context.comments.setdefault(diff.run, [])
        self._plain_rows = (diff.patch or "").split("\n")[:-1]
        self._rows = coloured_diff("\n".join(self._plain_rows[:_MAX_ROWS])).split("\n")
        self._list = OptionList(*map(self._draw, range(len(self._rows))), classes="dialog")
        self._is_sending = False

    def compose(self) -> ComposeResult:
        yield self._list
        yield Footer(compact=True)

    def on_mount(self) -> None:
        self._list.highlighted = self._next_starting_with("@@", 0) + 1
        self._show_count()

    def on_option_list_option_selected(self) -> None:
        self.action_comment()

    def action_move(self, rows: int) -> None:
        self._list.highlighted = (self._list.highlighted or 0) + rows

    def action_next_file(self) -> None:
        self._list.highlighted = self._next_starting_with("diff --git ", (self._list.highlighted or 0) + 1)

    @work
    async def action_comment(self) -> None:
        index = self._list.highlighted or 0
        earlier = self._comment_at(index)
        above = self._rows[max(0, index - _CONTEXT_ROWS) : index + 1]
        dialog = InputDialog(
            "Comment on the last of these lines",
            "\n".join(above),
            "What should change here",
            earlier.text if earlier else "",
        )
        text = await self.app.push_screen_wait(dialog)
        if text is None:
            return
        if earlier:
            self._comments.remove(earlier)
        if text.strip():
            self._comments.append(
                DiffComment(base=self._diff.base, tree=self._diff.tree, row=index + 1, text=text)
            )
        self._list.replace_option_prompt_at_index(index, self._draw(index))
        self._show_count()

    @work
    async def action_send(self) -> None:
        if self._is_sending or not self._comments:
            return
        sent = list(self._comments)
        request = ReviseRun(run=self._diff.run, env=self._panel_context.env, comments=sent, detach=True)
        self._is_sending = True
        try:
            run = await self._panel_context.connection.call(request)
        except HarnessError as error:
            message = safe(f"{error.message}\n{error.hint}\nYour comments are kept.")
            self.notify(message, severity="error", markup=False, timeout=15)
            return
        finally:
            self._is_sending = False
        self._comments[:] = [comment for comment in self._comments if comment not in sent]
        if self.is_active:
            self.dismiss(f"Sent {pluralize(len(sent), 'comment')}. Run {run.id} goes on.")

    def action_drop(self) -> None:
        count = len(self._comments)
        self._comments.clear()
        self.dismiss(f"Dropped {pluralize(count, 'comment')}.")

    def _next_starting_with(self, start: str, first: int) -> int:
        found = (
            index for index in range(first, len(self._rows)) if self._plain_rows[index].startswith(start)
        )
        return next(found, 0)

    def _is_on_this_diff(self, comment: DiffComment) -> bool:
        return (comment.base, comment.tree) == (self._diff.base, self._diff.tree)

    def _comment_at(self, index: int) -> DiffComment | None:
        return next(
            (each for each in self._comments if each.row == index + 1 and self._is_on_this_diff(each)), None
        )

    def _draw(self, index: int) -> Text:
        comment = self._comment_at(index)
        if comment is None:
            return to_rich_text(self._rows[index])
        return to_rich_text(
            f"{self._rows[index]}\n{styled(f'  ^ {safe(comment.text)}', 'yellow', bold=True)}"
        )

    def _show_count(self) -> None:
        title = f"Diff of {self._diff.run}: {pluralize(len(self._comments), 'comment')} to send"
        earlier = sum(not self._is_on_this_diff(comment) for comment in self._comments)
        if earlier:
            title += f", {earlier} on an earlier version"
        if len(self._plain_rows) > _MAX_ROWS:
            title += f" (its first {_MAX_ROWS:,} rows)"
        self._list.border_title = title
