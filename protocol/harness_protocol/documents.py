"""Methods on session documents: rounds of prompt and response, backlog items, attached editors and tmux panes."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from harness_protocol.calls import Call, Cwd, Empty, Environment, Name, Result, Stream, Write
from harness_protocol.runs import Attempts, Parents, Started

MAX_DOCUMENT_BYTES = 4 * 1024 * 1024
MAX_RESPONSE_CHARS = 1024 * 1024


class OnDocument(Write[Result], kw_only=True):
    """The params that all writes to a document share. `path` is absolute. git, agents and tmux get `env`."""

    path: Cwd
    env: Environment = {}


class Created(Struct, kw_only=True):
    """A new session document, and the id of its session."""

    path: str
    session: str


class NewDocument(OnDocument[Created], kw_only=True):
    """Write a new session document. It replaces no file."""

    method = "doc.new"

    title: Name | None = None
    agent: Name | None = None
    model: Name | None = None
    inline: bool = False


class Preflight(Struct, kw_only=True):
    """What is new in a document since its baseline. `cycle` is null if there are `no_changes`."""

    no_changes: bool
    diff: str
    diff_type: str | None
    prompts: list[str]
    cycle: str | None
    warnings: list[str] = []


class RunPreflight(OnDocument[Preflight], kw_only=True):
    """Finish any cycle that was interrupted, and open one for what is new."""

    method = "doc.preflight"


class Outcome(Struct, kw_only=True):
    """The result of finishing or undoing a cycle.

    `commit` is null outside git, and for a file that git ignores. `is_repeat` is true if nothing was left to do.
    """

    cycle: str
    state: str
    commit: str | None
    is_repeat: bool = False
    warnings: list[str] = []


class Finalize(OnDocument[Outcome], kw_only=True):
    """Store a response, merge it into the document, and commit it. By default it answers the latest preflight."""

    method = "doc.finalize"

    response: Annotated[str, Meta(max_length=MAX_RESPONSE_CHARS, pattern=r"^[^\x00]*$")]
    cycle: Name | None = None


class Diagnosis(Struct, kw_only=True):
    """The state of a document's latest cycle, and what to do about any problem.

    `state` is none, open, stored, written, committed, undoing or undone. `response` is the latest one given.
    """

    is_sound: bool
    cycle: str | None
    state: str
    problem: str | None
    hint: str | None
    response: str | None
    editor: str | None
    pane: str | None


class CheckDocument(Call[Diagnosis], kw_only=True):
    """Report the state of a document's cycle, and what to do about it. It changes nothing."""

    method = "doc.check"

    path: Cwd


class Undo(OnDocument[Outcome], kw_only=True):
    """Take the latest response out again, and keep what the user has written since."""

    method = "doc.undo"


class Sent(Struct, kw_only=True):
    """The result of one round with an agent.

    `outcome` is null if there was nothing to send.
    """

    preflight: Preflight
    outcome: Outcome | None


class SendDocument(OnDocument[Sent], kw_only=True):
    """Do a whole round with an agent that only reads. Its output comes as progress."""

    method = "doc.send"
    human_only = True

    agent: Name | None = None
    model: Name | None = None


class Happening(Struct, kw_only=True):
    """One item of news from a document that is being watched.

    `kind` is watching, output, answered or failed.
    """

    kind: str
    text: str


class WatchDocument(Stream[Happening], kw_only=True):
    """Do a round whenever a saved edit has settled for `settle_s`, for as long as this request is open."""

    method = "doc.watch"
    human_only = True

    path: Cwd
    env: Environment = {}
    agent: Name | None = None
    model: Name | None = None
    settle_s: Annotated[float, Meta(ge=0.05, le=600)] = 2


class BacklogItem(Struct, kw_only=True):
    """An item of a document's backlog.

    `status` is open, gated or done.
    """

    id: str
    status: str
    text: str


class ChangeItem(OnDocument[BacklogItem], kw_only=True):
    """Add a backlog item with the text `item`, or gate or finish the one with that id."""

    method = "doc.item"

    action: Literal["add", "gate", "done"]
    item: Annotated[str, Meta(max_length=10_000, pattern=r"^[^\x00]*$")]


class RunItem(OnDocument[Started], kw_only=True):
    """Start a run whose task is a backlog item, which is marked done once the run has landed."""

    method = "doc.run_item"
    human_only = True

    item: Name
    agent: Name | None = None
    model: Name | None = None
    max_attempts: Attempts | None = None
    workflow: Name | None = None
    detach: bool = False
    after: Parents = []
    next: bool = False
    land: bool = False


class Moved(Struct, kw_only=True):
    """The number of lines that were moved to another document."""

    lines: int


class MoveComponent(OnDocument[Moved], kw_only=True):
    """Move a component's content to the document `to`. From the exchange, only what has been answered moves."""

    method = "doc.move"

    component: Name
    to: Cwd


class Edit(Struct, kw_only=True):
    """One change to an editor's buffer.

    The lines from `start` up to `end`, counted from 0, are replaced by `lines`. Or else line `start` gains a
    `prefix`.
    """

    start: int
    end: int
    lines: list[str] = []
    prefix: str = ""


class BufferRequest(Struct, kw_only=True):
    """A request from the daemon to an attached editor.

    `kind` is attached (which needs no reply), read or edit. `edits` are ordered from the end of the buffer to its
    start.
    """

    id: int
    kind: str
    version: int = 0
    edits: list[Edit] = []


class AttachEditor(Stream[BufferRequest], kw_only=True):
    """Attach an editor. While this stream is open, the document is read and changed in its buffer, never on disk."""

    method = "doc.attach"

    path: Cwd


class ReplyFromEditor(Call[Empty], kw_only=True):
    """Answer a request from `doc.attach`.

    Answer a `read` with `lines`, `version` and `is_modified`. Make an `edit` only if the buffer still has its
    version, and then save it; `is_applied` says whether it was made.
    """

    method = "doc.reply"

    id: int
    lines: list[str] = []
    version: int = 0
    is_modified: bool = False
    is_applied: bool = False
    problem: str | None = None


class Pane(Struct, kw_only=True):
    """A document's tmux pane, and what was just done with it.

    `action` is started, submitted, focused, claimed, shown, stashed or gone.
    """

    path: str
    pane: str | None
    action: str
    warning: str | None = None


class RouteDocument(OnDocument[Pane], kw_only=True):
    """Have the agent in the document's tmux pane take up what is new, once. With no pane, start one.

    The server is that of `socket`, or else of TMUX in `env`, or else the default one.
    """

    method = "doc.route"
    human_only = True

    socket: Cwd | None = None
    agent: Name | None = None
    again: bool = False


class ClaimPane(OnDocument[Pane], kw_only=True):
    """Bind a pane in which an agent is running, by default the caller's, to a document."""

    method = "doc.claim"

    socket: Cwd | None = None
    pane: Name | None = None
    force: bool = False


class Panes(Struct, kw_only=True):
    """A list of tmux panes."""

    panes: list[Pane]


class SyncPanes(Write[Panes], kw_only=True):
    """Show the panes of these documents side by side, in this order. Other documents' panes are hidden, and keep
    running.
    """

    method = "doc.sync"
    human_only = True

    columns: Annotated[list[Cwd], Meta(max_length=8)]
    env: Environment = {}
    socket: Cwd | None = None
