"""Methods for the user's own, interactive agents: what their hooks report, and what their transcripts hold."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from harness_protocol.calls import Call, Cwd, Name, Write

Host = Literal["claude", "codex", "opencode"]
HOSTS: tuple[Host, ...] = ("claude", "codex", "opencode")
ConversationId = Annotated[str, Meta(pattern=r"^[\w.:-]{1,200}$")]


class Guidance(Struct, kw_only=True):
    """`context` is for the model, and at most 9,000 bytes. With a `hold`, the agent should go on rather than stop."""

    context: str = ""
    hold: str | None = None


class ReportEvent(Call[Guidance], kw_only=True):
    """Capture one event of a conversation, into the thread HOST:CONVERSATION. Sent twice, its `id` counts once.

    A `start` has a `source`. For a `tool`, `text` is the call in a line. `skill` names one that was used. An
    `answer` that `may_hold` is sent back while its attached run is unproved.
    """

    method = "conversation.report"

    id: Name
    cwd: Cwd
    host: Host
    conversation: ConversationId
    event: Literal["start", "prompt", "tool", "answer"]
    source: Name = "startup"
    text: str = ""
    output: str = ""
    skill: Name | None = None
    may_hold: bool = False
    at: Name | None = None
    branch: str | None = None


class Row(Struct, kw_only=True, forbid_unknown_fields=True):
    """A message of a transcript. `id` is the host's own."""

    id: Name
    role: Literal["user", "assistant", "tool"]
    text: str
    output: str = ""
    at: Name | None = None


class Taken(Struct, kw_only=True):
    """`skipped` says why none of the rows was looked at."""

    added: int = 0
    skipped: str | None = None


class ImportConversation(Write[Taken], kw_only=True):
    """Add the rows that were neither imported nor captured before. `stamp` is then kept for `origin`."""

    method = "conversation.import"
    human_only = True

    cwd: Cwd
    host: Host
    conversation: ConversationId
    branch: str = ""
    rows: Annotated[list[Row], Meta(max_length=1000)]
    origin: Name | None = None
    stamp: Name | None = None


class Stamps(Struct, kw_only=True):
    stamps: dict[str, str]


class ListStamps(Call[Stamps], kw_only=True):
    """Give the stamp of each origin that has been imported, so that unchanged ones need not be read."""

    method = "conversation.stamps"


class Injection(Struct, kw_only=True):
    """`kind` is briefing, at a start or after compaction, or recall, for a prompt."""

    kind: str
    thread: str
    at: str
    text: str
    items: list[str]


class Injections(Struct, kw_only=True):
    injections: list[Injection]


class LastInjections(Call[Injections], kw_only=True):
    """Give the latest briefing and recall of the project's latest conversation to get either."""

    method = "context.last"

    cwd: Cwd


class Capture(Struct, kw_only=True):
    """`is_on` is for the project at `cwd`. `on` and `off` are the projects that were chosen one by one."""

    is_on: bool
    by_default: bool
    on: list[str]
    off: list[str]


class GetCapture(Call[Capture], kw_only=True):
    """Say where hooks are at work."""

    method = "capture.get"

    cwd: Cwd


class SetCapture(Write[Capture], kw_only=True):
    """Turn hooks on or off for the project at `cwd` or, `by_default`, for all that were not chosen."""

    method = "capture.set"
    human_only = True

    cwd: Cwd
    on: bool
    by_default: bool = False
