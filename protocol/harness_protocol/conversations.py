"""Methods for the user's own, interactive agents: what their hooks report, and what their transcripts hold."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from harness_protocol.calls import Call, Cwd, Name, Write

Host = Literal["claude", "codex", "opencode"]
HOSTS: tuple[Host, ...] = ("claude", "codex", "opencode")
ConversationId = Annotated[str, Meta(pattern=r"^[\w.:-]{1,200}$")]
# What a message of a conversation is:
#   typed    the user's own words and nothing else: a prompt, a reason for refusing, a free answer to a question
#   scripted what would be typed, had not a program run the host, as by `claude -p`
#   choice   the agent's question, with the option that the user chose
#   plan     a plan that the user approved
#   report   a subagent's
#   summary  the host's, at compaction
#   answer   the agent's last words of a turn
#   tool     a tool call, in short
SaidAs = Literal["typed", "scripted", "choice", "plan", "report", "summary", "answer", "tool"]
ROLES: dict[SaidAs, Literal["user", "assistant", "tool"]] = {
    "typed": "user",
    "scripted": "user",
    "choice": "user",
    "plan": "user",
    "report": "assistant",
    "summary": "assistant",
    "answer": "assistant",
    "tool": "tool",
}


class Guidance(Struct, kw_only=True):
    """The daemon's answer to a hook.

    `context` is for the model, and has at most 9,000 bytes. `hold` is a reason why the agent should go on rather
    than stop.
    """

    context: str = ""
    hold: str | None = None


class Row(Struct, kw_only=True, forbid_unknown_fields=True):
    """A message of a transcript. `id` is the host's own.

    Without `said_as`, it is what its role says: typed, an answer or a tool call. Without `branch`, it was said on
    its conversation's. With `is_scripted`, a program ran the host, and what would be typed is kept as scripted.
    """

    id: Name
    role: Literal["user", "assistant", "tool"]
    text: str
    output: str = ""
    at: Name | None = None
    said_as: SaidAs | None = None
    branch: str | None = None
    is_scripted: bool = False


class Remark(Struct, kw_only=True, forbid_unknown_fields=True):
    """Something that was decided or reported in an event, such as an answer to a question."""

    said_as: SaidAs
    text: str


class ReportEvent(Call[Guidance], kw_only=True):
    """Capture one event of a conversation, into the thread HOST:CONVERSATION.

    An event whose `id` is sent twice counts once. A `start` has a `source`. For a `tool`, `text` is the call on one
    line, and `skill` names a skill that was used. With `may_hold`, an `answer` is sent back while its attached run
    is unproved.

    Before `text` come the `missed` rows of the transcript, which count once as in an import, and then `said`. An
    `other` event has only those. `title` is the one that the host has given the conversation. It is not kept once
    any event `has_private_part`, which says that private text was taken out of a prompt. `is_scripted` is as in
    a row, for all of the event.
    """

    method = "conversation.report"

    id: Name
    cwd: Cwd
    host: Host
    conversation: ConversationId
    event: Literal["start", "prompt", "tool", "answer", "other"]
    source: Name = "startup"
    text: str = ""
    output: str = ""
    skill: Name | None = None
    may_hold: bool = False
    at: Name | None = None
    branch: str | None = None
    said: Annotated[list[Remark], Meta(max_length=10_000)] = []
    missed: Annotated[list[Row], Meta(max_length=1000)] = []
    title: str = ""
    has_private_part: bool = False
    is_scripted: bool = False


class Taken(Struct, kw_only=True):
    """The result of importing a conversation. If `skipped` is set, it says why none of the rows was looked at."""

    added: int = 0
    skipped: str | None = None


FOLDER_IS_GONE = "its folder is gone"


class ImportConversation(Write[Taken], kw_only=True):
    """Add the messages of a transcript that were neither imported nor captured before.

    `origin` identifies the transcript, and `stamp` its version. The stamp is kept for `conversation.stamps`.
    If `cwd` was a worktree that has been removed, `repository` is a folder of the repository that it belonged to.
    """

    method = "conversation.import"
    human_only = True

    cwd: Cwd
    host: Host
    conversation: ConversationId
    branch: str = ""
    rows: Annotated[list[Row], Meta(max_length=1000)]
    origin: Name | None = None
    stamp: Name | None = None
    repository: Cwd | None = None
    title: str = ""
    has_private_part: bool = False


class Stamps(Struct, kw_only=True):
    """The version of each imported transcript, by its origin."""

    stamps: dict[str, str]


class ListStamps(Call[Stamps], kw_only=True):
    """Give the stamp of each origin that has been imported, so that unchanged ones need not be read."""

    method = "conversation.stamps"


class Injection(Struct, kw_only=True):
    """Context that a hook gave to an agent.

    `kind` is briefing (at a start, or after compaction) or recall (for a prompt).
    """

    kind: str
    thread: str
    at: str
    text: str
    items: list[str]


class Injections(Struct, kw_only=True):
    """A list of injections."""

    injections: list[Injection]


class LastInjections(Call[Injections], kw_only=True):
    """Return the latest briefing and recall, from the project's latest conversation that got either."""

    method = "context.last"

    cwd: Cwd


class Capture(Struct, kw_only=True):
    """Where hooks capture conversations.

    `is_on` is for the project at `cwd`. `on` and `off` are the projects that were chosen one by one.
    """

    is_on: bool
    by_default: bool
    on: list[str]
    off: list[str]


class GetCapture(Call[Capture], kw_only=True):
    """Say where hooks are on and where they are off."""

    method = "capture.get"

    cwd: Cwd


class SetCapture(Write[Capture], kw_only=True):
    """Turn hooks on or off for the project at `cwd` or, with `by_default`, for all that have no choice of their
    own.
    """

    method = "capture.set"
    human_only = True

    cwd: Cwd
    on: bool
    by_default: bool = False
