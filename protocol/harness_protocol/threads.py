"""Methods on threads, and on the turns of a program that makes its own model calls."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from harness_protocol.calls import Call, Cursor, Cwd, Name, Write
from harness_protocol.recall import BuiltContext, ByteBudget, TokenBudget

Role = Literal["user", "assistant", "tool", "system"]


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

    One that a hook or an import brought has `said_as`: typed, choice, plan, report, summary, answer or tool. It has
    the `branch` that it was said on, if that is known. An import adds to the end, so `at` tells the order in time.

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
    `fork_seq`.
    """

    name: str
    seq: int
    parent: str | None
    fork_seq: int
    created_at: str
    updated_at: str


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


class ForgottenThreads(Struct, kw_only=True):
    """The threads that were erased, and the number of their messages.

    `promoted` are the ids of memories that came from these threads, and stay.
    """

    threads: list[str]
    messages: int
    promoted: list[str]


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
