"""Methods on threads, and on the turns of a program that makes its own model calls."""

from typing import Annotated

from msgspec import Meta, Struct

from harness_protocol.calls import Call, Cursor, Cwd, Name, Write
from harness_protocol.memories import Globs, When
from harness_protocol.recall import BuiltContext, ByteBudget, TokenBudget
from harness_protocol.recall import Role as Role


class ToolCall(Struct, kw_only=True, forbid_unknown_fields=True):
    """A model's call of a tool.

    `arguments` is text, usually JSON. The tool's answer names `id` as its `tool_call_id`.
    """

    id: Name
    name: Name
    arguments: str = ""


ToolCalls = Annotated[list[ToolCall], Meta(max_length=256)]


class Appended(Struct, kw_only=True):
    """The position of a new message in its thread."""

    seq: int


class AppendMessage(Write[Appended], kw_only=True):
    """Record a message, and create its thread if need be. `at` is RFC 3339, and UTC if it has no offset.

    A `protected` message comes first in every context that is built for its thread.
    """

    method = "thread.append"

    cwd: Cwd
    thread: Name
    role: Role
    text: str
    speaker: Name | None = None
    at: Name | None = None
    protected: bool = False
    tool_calls: ToolCalls = []
    tool_call_id: Name | None = None


class Message(Struct, kw_only=True):
    """One message of a thread. `seq` is its position, counted from 1.

    One that a hook or an import brought has `said_as`: typed, scripted, choice, plan, report, summary, answer or
    tool. It has the `branch` that it was said on, if that is known. An import adds to the end, so `at` tells the order
    in time.

    One that is `withdrawn`, as an answer is by `doc.undo`, is never searched or recalled.
    """

    seq: int
    role: str
    text: str
    at: str
    speaker: str | None = None
    protected: bool = False
    tool_calls: list[ToolCall] = []
    tool_call_id: str | None = None
    said_as: str | None = None
    branch: str | None = None
    withdrawn: bool = False


class Messages(Struct, kw_only=True):
    """A page of a thread's messages.

    If `more` is true, read on from the last seq. A page ends early if it would not fit in a frame.
    """

    messages: list[Message]
    more: bool = False


class ReadThread(Call[Messages], kw_only=True):
    """Read a thread in order. A fork begins with its parent's messages. An unknown thread is empty."""

    method = "thread.read"

    cwd: Cwd
    thread: Name
    after: Cursor = 0
    limit: Annotated[int, Meta(ge=1, le=1000)] = 1000


class Thread(Struct, kw_only=True):
    """A recorded conversation. `seq` is that of its last message. A fork shares the messages of `parent` up to
    `fork_seq`. `title` is the host's own, or else from its first request.
    """

    name: str
    seq: int
    parent: str | None
    fork_seq: int
    created_at: str
    updated_at: str
    title: str | None = None


class Threads(Struct, kw_only=True):
    """A list of threads."""

    threads: list[Thread]


class ListThreads(Call[Threads], kw_only=True):
    """List a project's threads, the latest to be written first."""

    method = "thread.list"

    cwd: Cwd
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 50


class ForkThread(Write[Thread], kw_only=True):
    """Start the thread `name`, which sees `thread` up to `seq`, or else up to its present end."""

    method = "thread.fork"

    cwd: Cwd
    thread: Name
    name: Name
    seq: Cursor | None = None


class Quotation(Struct, kw_only=True):
    """A sentence of the message `id`."""

    id: str
    at: str
    text: str


class Decision(Struct, kw_only=True):
    """What the fork's message `origin` decided.

    `status` is merged, skipped, or present if the parent has it already. `seq` is its new place in the parent. It
    `replaces` what was said before the fork, and `conflicts` with what the parent has said since.
    """

    origin: str
    role: str
    at: str
    text: str
    status: str
    seq: int | None = None
    replaces: list[Quotation] = []
    conflicts: list[Quotation] = []


class MergedThread(Struct, kw_only=True):
    """The decisions that stand in a fork. `unread` counts its oldest messages, if it has more than a merge reads."""

    thread: str
    parent: str
    decisions: list[Decision] = []
    unread: int = 0


class MergeThread(Write[MergedThread], kw_only=True):
    """Append the decisions of the fork `thread` to its parent, each once, with its origin and its conflicts."""

    method = "thread.merge"

    cwd: Cwd
    thread: Name
    skip_conflicts: bool = False
    dry_run: bool = False


class TimelineEntry(Struct, kw_only=True):
    """A thread or a memory. `kind` is conversation, run, document or memory, and `id` a thread's name or a memory's id.

    The times, `messages`, `branches` and edited `files` are of the part that passes the filters of time and branch,
    which begins at `first_seq`. `project` is a folder, in a timeline of all projects.
    """

    kind: str
    id: str
    title: str
    started_at: str
    at: str
    messages: int = 0
    first_seq: int | None = None
    branches: list[str] = []
    files: list[str] = []
    project: str | None = None


class Timeline(Struct, kw_only=True):
    """Threads and memories, the latest first. `omitted` counts those past the limit."""

    entries: list[TimelineEntry]
    omitted: int


class ReadTimeline(Call[Timeline], kw_only=True):
    """List what was said and saved in a project, and the personal memories. The filters are those of `search`."""

    method = "thread.timeline"

    cwd: Cwd
    limit: Annotated[int, Meta(ge=1, le=1000)] = 30
    since: When | None = None
    until: When | None = None
    branch: Name | None = None
    paths: Globs = []
    all_projects: bool = False


class ForgottenThreads(Struct, kw_only=True):
    """The threads that were erased, and the number of their messages.

    `promoted` are the ids of memories that came from these threads, and stay. So do the decisions that were merged
    into the threads `merged_into`.
    """

    threads: list[str]
    messages: int
    promoted: list[str]
    merged_into: list[str] = []


class ForgetThread(Write[ForgottenThreads], kw_only=True):
    """Erase a thread from the database, its WAL and every index. One that has forks needs `with_forks`."""

    method = "thread.forget"
    human_only = True

    cwd: Cwd
    thread: Name
    with_forks: bool = False


class Turn(Struct, kw_only=True):
    """One prompt and its answer, in a program that makes its own model calls.

    `state` is prepared, committed or aborted. `seq` is the prompt's, and `reply_seq` the answer's.
    """

    id: str
    thread: str
    state: str
    attempt: int
    seq: int
    reply_seq: int | None


class PreparedTurn(Struct, kw_only=True):
    """A turn, and the context for its model call.

    `context` holds neither the prompt nor anything after it. Its budget covers only itself.
    """

    turn: Turn
    context: BuiltContext


class PrepareTurn(Write[PreparedTurn], kw_only=True):
    """Record the user's prompt, and build the context for a model call that answers it."""

    method = "turn.prepare"

    cwd: Cwd
    thread: Name
    text: str
    budget_tokens: TokenBudget
    budget_bytes: ByteBudget | None = None
    tokenizer: Name | None = None


class RetryTurn(Write[PreparedTurn], kw_only=True):
    """Build a prepared turn's context again, perhaps smaller. The prompt is not recorded twice."""

    method = "turn.retry"

    cwd: Cwd
    turn: Name
    budget_tokens: TokenBudget | None = None


class CommitTurn(Write[Turn], kw_only=True):
    """Record the model's answer, once. Sending the same answer again changes nothing."""

    method = "turn.commit"

    cwd: Cwd
    turn: Name
    text: str
    tool_calls: ToolCalls = []


class AbortTurn(Write[Turn], kw_only=True):
    """Give a turn up. Its prompt stays in the thread, and a late answer is refused."""

    method = "turn.abort"

    cwd: Cwd
    turn: Name
