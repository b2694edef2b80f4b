"""Methods on sources, the index, search and context."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from harness_protocol.calls import Call, Cwd, Name, Write
from harness_protocol.daemon import EmbedderStatus
from harness_protocol.memories import Globs, When

MAX_QUERY_CHARS = 200_000

Kind = Literal["message", "memory", "chunk"]
Role = Literal["user", "assistant", "tool", "system"]
Query = Annotated[str, Meta(max_length=MAX_QUERY_CHARS)]
TokenBudget = Annotated[int, Meta(ge=0, le=2_000_000)]
ByteBudget = Annotated[int, Meta(ge=0, le=100_000_000)]


class Source(Struct, kw_only=True):
    """An indexed folder or file. `state` is indexing or ready; `skipped` counts files by reason.

    While it is indexing, search sees its last edition, and `files_done` of `files_total` have been read.
    `skipped_files` has the reason for each of the first 2,000, by path, if that was asked for.
    """

    id: str
    path: str
    state: str
    edition: int = 0
    files: int = 0
    chunks: int = 0
    skipped: dict[str, int] = {}
    skipped_files: dict[str, str] = {}
    files_done: int = 0
    files_total: int = 0
    problem: str | None = None


class AddSource(Write[Source], kw_only=True):
    """Index a folder or file, and keep it up to date. With `wait`, answer once it is searchable."""

    method = "source.add"
    human_only = True

    cwd: Cwd
    path: Cwd
    wait: bool = True


class Sources(Struct, kw_only=True):
    """A list of sources."""

    sources: list[Source]


class ListSources(Call[Sources], kw_only=True):
    """List a project's sources and, with `skipped`, the files that each one skips."""

    method = "source.list"

    cwd: Cwd
    skipped: bool = False


class RemoveSource(Write[Source], kw_only=True):
    """Drop a source and its index. `source` is its id, or its path from `cwd`. Its files are not touched."""

    method = "source.remove"
    human_only = True

    cwd: Cwd
    source: Annotated[str, Meta(min_length=1, max_length=4096, pattern=r"^[^\x00]*$")]


class Watermarks(Struct, kw_only=True):
    """How much has been recorded, indexed and embedded.

    For a thread, these are seqs. For a project, they count its messages, memories and chunks.
    """

    recorded: int
    indexed: int
    embedded: int
    embedder: EmbedderStatus


class WaitForIndex(Call[Watermarks], kw_only=True):
    """Answer once all that is recorded now has reached `level`: in `thread`, or else in the whole project.

    That thread is indexed ahead of others. Sources are read again first. With no embedder, `embedded` waits only
    for indexing. `recorded` does not wait.
    """

    method = "index.wait"

    cwd: Cwd
    level: Literal["recorded", "indexed", "embedded"] = "indexed"
    thread: Name | None = None


class Reindexed(Struct, kw_only=True):
    """The number of items in an index that was built afresh."""

    items: int


class Reindex(Write[Reindexed], kw_only=True):
    """Build the index of the project at `cwd`, or else of all, afresh. Answers once it is searchable."""

    method = "index.rebuild"
    human_only = True

    cwd: Cwd | None = None


class Hit(Struct, kw_only=True, omit_defaults=True):
    """One result of a search: a message or a part of one, a memory, or a chunk of a source.

    Fields of the other kinds are left out. `similarity` is null without a vector. `coverage` is roughly the share
    of the query's words that it has, weighted by rarity. `duplicates` counts the copies of it that were found and
    left out. `said_as` and `branch` are as in a message of `thread.read`, and `title` is its thread's. `project` is
    a folder, in a search of all projects.
    """

    id: str
    kind: str
    text: str
    score: float
    coverage: float
    similarity: float | None
    duplicates: int = 0
    is_part: bool = False
    thread: str | None = None
    seq: int | None = None
    role: str | None = None
    speaker: str | None = None
    said_as: str | None = None
    branch: str | None = None
    at: str | None = None
    path: str | None = None
    start_line: int | None = None
    end_line: int | None = None
    scope: str | None = None
    topic: str | None = None
    about: str | None = None
    paths: list[str] | None = None
    expires_at: str | None = None
    stale: bool | None = None
    stale_reason: str | None = None
    title: str | None = None
    project: str | None = None


class Pending(Struct, kw_only=True):
    """Something that is recorded, but that a search could not yet use in full."""

    kind: str
    count: int | None
    reason: str


class Found(Struct, kw_only=True):
    """The results of a search.

    `mode` is hybrid or lexical. `degraded` says why it is lexical, unless the embedder is set to none.
    """

    hits: list[Hit]
    mode: str
    degraded: str | None
    pending: list[Pending]


class Search(Call[Found], kw_only=True):
    """Search a project's threads, memories and sources, and personal memories.

    `thread` limits it to the messages that one thread sees, and `scope` to the project's items or the personal ones.

    The filters apply before the best hits are taken. `since` and `until` are a duration ago such as 7d, a date in UTC,
    or a time, and leave out chunks. `roles` and `branch` leave only messages. `paths` are globs from `cwd`: for chunks
    of such files, conversations that edited one, messages that name one, and memories about one. `all_projects` is
    refused to agents.
    """

    method = "search"

    cwd: Cwd
    query: Query
    limit: Annotated[int, Meta(ge=1, le=1000)] = 10
    kinds: list[Kind] = []
    thread: Name | None = None
    scope: Literal["project", "personal"] | None = None
    since: When | None = None
    until: When | None = None
    roles: list[Role] = []
    branch: Name | None = None
    paths: Globs = []
    all_projects: bool = False


class ContextItem(Struct, kw_only=True):
    """An item that was considered for a context.

    `section` is protected, recent or recalled. `reason` says why the item is in the list that holds it.
    """

    id: str
    kind: str
    section: str
    tokens: int
    reason: str


class Changes(Struct, kw_only=True):
    """The ids of the items that differ from the last context built for the same thread."""

    added: list[str]
    changed: list[str]
    removed: list[str]


class BuiltContext(Struct, kw_only=True):
    """A context that was packed into a budget, with an account of what went into it.

    `tokens` is the count of `text` by `tokenizer`. `truncated` and `stale` items are `included` too.

    `changes` is null without a thread, and for its first build.
    """

    text: str
    tokens: int
    bytes: int
    tokenizer: str
    included: list[ContextItem]
    truncated: list[ContextItem]
    stale: list[ContextItem]
    omitted: list[ContextItem]
    pending: list[Pending]
    changes: Changes | None
    mode: str
    degraded: str | None


class BuildContext(Call[BuiltContext], kw_only=True):
    """Pack protected, recent and relevant items into a budget.

    `tokenizer` is a Hugging Face name or the absolute path of a tokenizer.json. A newer build for the same
    `thread` ends this one with SUPERSEDED.
    """

    method = "context.build"

    cwd: Cwd
    query: Query
    budget_tokens: TokenBudget
    budget_bytes: ByteBudget | None = None
    thread: Name | None = None
    tokenizer: Name | None = None
