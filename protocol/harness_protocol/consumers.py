"""The event bridge: named consumers that get every event at least once."""

from typing import Annotated

from msgspec import Meta, Struct

from harness_protocol.calls import Call, Cursor, Cwd, Environment, Name, Write
from harness_protocol.events import Event

_Argument = Annotated[str, Meta(max_length=100_000, pattern=r"^[^\x00]*$")]


class Consumer(Struct, kw_only=True):
    """A command that is fed the event log, and how far it has got.

    `behind` counts the events that it has yet to get. `error` is that of its latest try, if that failed.
    """

    name: str
    command: list[str]
    types: list[str]
    project: str | None
    cursor: int
    behind: int
    dead_letters: int
    is_paused: bool
    error: str | None


class Consumers(Struct, kw_only=True):
    """A list of consumers."""

    consumers: list[Consumer]


class AddConsumer(Write[Consumer], kw_only=True):
    """Add a consumer: `command` runs in `cwd` for each batch of events, and reads them on stdin, one JSON object a
    line.

    It gets the events after the cursor `after` (by default, new ones) whose type matches one of the globs in
    `types`. Of `env`, only PATH and the variables that locate the user's files are kept.
    """

    method = "consumer.add"
    human_only = True

    name: Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]
    command: Annotated[list[_Argument], Meta(min_length=1, max_length=256)]
    cwd: Cwd
    env: Environment = {}
    types: Annotated[list[Name], Meta(max_length=64)] = []
    only_this_project: bool = False
    after: Cursor | None = None
    tries: Annotated[int, Meta(ge=1, le=100)] = 8
    limit_s: Annotated[float, Meta(gt=0, le=300)] = 30


class ListConsumers(Call[Consumers], kw_only=True):
    """List the consumers."""

    method = "consumer.list"


class RemoveConsumer(Write[Consumer], kw_only=True):
    """Remove a consumer and its dead letters. The events stay."""

    method = "consumer.remove"
    human_only = True

    name: Name


class ResumeConsumer(Write[Consumer], kw_only=True):
    """Resume a consumer now, from the cursor `after` if that is given. With `dead_letters`, it gets those first."""

    method = "consumer.resume"
    human_only = True

    name: Name
    after: Cursor | None = None
    dead_letters: bool = False


class DeadLetter(Struct, kw_only=True):
    """An event that a consumer failed on at every try, with the last error."""

    event: Event
    error: str
    at: str


class DeadLetters(Struct, kw_only=True):
    """A page of a consumer's dead letters."""

    dead_letters: list[DeadLetter]


class ListDeadLetters(Call[DeadLetters], kw_only=True):
    """List the events that a consumer failed on at every try, oldest first."""

    method = "consumer.dead_letters"

    name: Name
    after: Cursor = 0
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
