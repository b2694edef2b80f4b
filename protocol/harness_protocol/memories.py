"""Methods on memories. An `id` may be a unique prefix, or a topic."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from harness_protocol.calls import Call, Cursor, Cwd, Environment, Name, Stream, Write
from harness_protocol.learning import Conflict, LearnedRule

MAX_MEMORY_CHARS = 20_000
MAX_ANCHORS = 8

Scope = Literal["project", "personal"]
MemoryText = Annotated[str, Meta(max_length=MAX_MEMORY_CHARS)]
Reason = Annotated[str, Meta(max_length=1000)]
About = Annotated[str, Meta(min_length=1, max_length=4096, pattern=r"^[^\x00]*$")]
Globs = Annotated[list[Annotated[str, Meta(max_length=1000, pattern=r"^[^\x00\n]*$")]], Meta(max_length=200)]
When = Annotated[str, Meta(max_length=100)]


class AnchoredCode(Struct, kw_only=True):
    """Some code, identified by digests so that it can be found after it has moved.

    `path` is from the project's root. A whole file has no lines. `copies` is how often the file held
    this code.
    """

    path: About
    start_line: int | None = None
    end_line: int | None = None
    digest: Name
    first_line_digest: int = 0
    filled_lines: int = 0
    copies: int = 1


class Anchor(AnchoredCode, kw_only=True):
    """The code that a memory is about. One that `is_automatic` is from the memory's text, which may name `others`."""

    is_automatic: bool = False
    others: Annotated[list[AnchoredCode], Meta(max_length=MAX_ANCHORS)] = []


class Revision(Struct, kw_only=True):
    """One state of a memory. `action` is add, edit, protect, release or promote; `via` names the client."""

    id: Name
    action: Name
    text: MemoryText
    protected: bool
    anchor: Anchor | None = None
    paths: Globs = []
    expires_at: Name | None = None
    by: Name
    via: Name
    reason: Reason | None = None
    at: Name


class Memory(Struct, kw_only=True):
    """A memory as it is now.

    `about` is where its code is in the caller's work tree, and `stale_reason` what has become of that code.
    `origin_thread` and `origin_seq` name the message that it was promoted from. It applies to work on `paths`, or
    without any to all work. Once it has `expired`, it is only listed.
    """

    id: str
    scope: str
    topic: str | None
    text: str
    protected: bool
    revision: int
    about: str | None
    stale: bool
    stale_reason: str | None
    origin_thread: str | None
    origin_seq: int | None
    by: str
    via: str
    reason: str | None
    created_at: str
    updated_at: str
    paths: list[str] = []
    expires_at: str | None = None
    expired: bool = False


class AddMemory(Write[Memory], kw_only=True):
    """Save a memory. With a `topic` that the scope already has, this is that memory's next revision.

    `about` is PATH[:FROM-TO], from `cwd`. A run's processes may not protect a memory or change a protected one.
    Without it, an agent's memory is anchored to the code that its text names.

    `paths` are globs, from `cwd`, for where it applies. `expires` is a duration such as 30d, a date, a time or
    `never`. A topic's next revision keeps the paths, and an expiry that is still to come, unless they are given.
    """

    method = "memory.add"

    cwd: Cwd
    text: MemoryText
    scope: Scope = "project"
    topic: Name | None = None
    about: About | None = None
    protect: bool = False
    reason: Reason | None = None
    paths: Globs | None = None
    expires: When | None = None


class PromoteMessage(Write[Memory], kw_only=True):
    """Save a thread's message as a memory that keeps its origin. `text` rewords it."""

    method = "memory.promote"

    cwd: Cwd
    thread: Name
    seq: Cursor
    text: MemoryText | None = None
    scope: Scope = "project"
    topic: Name | None = None
    about: About | None = None
    protect: bool = False
    reason: Reason | None = None
    paths: Globs | None = None
    expires: When | None = None


class EditMemory(Write[Memory], kw_only=True):
    """Revise a memory. `about` anchors it afresh, and an empty one removes the anchor.

    `paths` and `expires` are as in `memory.add`. An empty list removes the paths, and `never` the expiry.
    With `now` the memory expires at once.

    With `if_revision`, the edit is refused unless that is still the memory's latest revision.
    """

    method = "memory.edit"

    cwd: Cwd
    id: Name
    text: MemoryText | None = None
    about: Annotated[str, Meta(max_length=4096, pattern=r"^[^\x00]*$")] | None = None
    reason: Reason | None = None
    if_revision: Cursor | None = None
    paths: Globs | None = None
    expires: When | None = None


class ProtectMemory(Write[Memory], kw_only=True):
    """Protect a memory, so that it comes first in every context, whatever the query."""

    method = "memory.protect"
    human_only = True

    cwd: Cwd
    id: Name
    reason: Reason | None = None


class ReleaseMemory(Write[Memory], kw_only=True):
    """End a memory's protection. It is then recalled only where it is relevant."""

    method = "memory.release"
    human_only = True

    cwd: Cwd
    id: Name
    reason: Reason | None = None


class GetMemory(Call[Memory], kw_only=True):
    """Describe a memory. Staleness is computed now, in the work tree at `cwd`."""

    method = "memory.get"

    cwd: Cwd
    id: Name


class Memories(Struct, kw_only=True):
    """A list of memories. `omitted` counts those past the limit.

    `rules` are the project's learned rules, and `conflicts` those of the listed memories.
    """

    memories: list[Memory]
    omitted: int
    rules: list[LearnedRule] = []
    conflicts: list[Conflict] = []


class ListMemories(Call[Memories], kw_only=True):
    """List the project's memories and the personal ones, the latest to change first."""

    method = "memory.list"

    cwd: Cwd
    scope: Scope | None = None
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 100


class History(Struct, kw_only=True):
    """A memory's revisions, oldest first."""

    id: str
    revisions: list[Revision]


class MemoryHistory(Call[History], kw_only=True):
    """List a memory's revisions, with who wrote each and why."""

    method = "memory.history"

    cwd: Cwd
    id: Name


class ForgottenMemory(Struct, kw_only=True):
    """A memory that was erased. The message that it came from, in `origin_thread`, stays."""

    id: str
    origin_thread: str | None
    was_a_rule: bool = False


class ForgetMemory(Write[ForgottenMemory], kw_only=True):
    """Erase a memory and all its revisions from the database, its WAL and every index. Or drop a learned rule."""

    method = "memory.forget"
    human_only = True

    cwd: Cwd
    id: Name


class PortableMemory(Struct, kw_only=True):
    """A memory with its history, as one line of an export. `remote` is its project's git remote, as host/path."""

    format: Literal[1]
    id: Annotated[str, Meta(pattern=r"^[0-9a-f]{12}$")]
    scope: Scope
    project: Cwd | None = None
    remote: About | None = None
    topic: Name | None = None
    origin_thread: Name | None = None
    origin_seq: Cursor | None = None
    revisions: Annotated[list[Revision], Meta(min_length=1)]


class ExportMemories(Stream[PortableMemory], kw_only=True):
    """Send the personal memories and those of the project at `cwd`, or else of all projects."""

    method = "memory.export"

    cwd: Cwd | None = None


class Imported(Struct, kw_only=True):
    """The result of importing memories.

    `unmatched` counts, by remote or path, the memories of projects that this machine does not know.

    `conflicts` are the topics under which each machine had written a memory of its own.
    """

    added: int = 0
    updated: int = 0
    unchanged: int = 0
    forgotten: int = 0
    unmatched: dict[str, int] = {}
    conflicts: list[str] = []


class ImportMemories(Write[Imported], kw_only=True):
    """Merge exported memories, matching projects by git remote. The latest revision wins, and all are kept.

    `here` puts unmatched ones into the project at `cwd`. A memory that was forgotten on this machine comes
    back only with `restore_forgotten`.
    """

    method = "memory.import"
    human_only = True

    cwd: Cwd
    memories: Annotated[list[PortableMemory], Meta(max_length=1000)]
    here: bool = False
    restore_forgotten: bool = False


class ImportedFromHosts(Struct, kw_only=True):
    """What became of the notes in the hosts' files. Those that have `ended` are no longer in any.

    `files` counts the notes of each file, and `unread` says why a file was left out.
    """

    added: int = 0
    updated: int = 0
    unchanged: int = 0
    ended: int = 0
    forgotten: int = 0
    files: dict[str, int] = {}
    unread: dict[str, str] = {}


class ImportFromHosts(Write[ImportedFromHosts], kw_only=True):
    """Make memories of the hosts' own instruction and memory files, or bring them up to date.

    It reads those of the project at `cwd`, and the user's own, which `env` locates.
    """

    method = "memory.import_from_hosts"
    human_only = True

    cwd: Cwd
    env: Environment
