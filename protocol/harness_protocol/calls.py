"""How a method is declared: one Struct holds its name, params, result and who may call it."""

from functools import cache
from typing import Annotated, Any, ClassVar, Generic, TypeVar, get_args

from msgspec import Meta, Struct

Result = TypeVar("Result")
Item = TypeVar("Item")

Cursor = Annotated[int, Meta(ge=0, le=2**53)]
Cwd = Annotated[str, Meta(pattern=r"^/[^\x00]*$", max_length=4096)]
Environment = dict[Annotated[str, Meta(pattern=r"^[^=\x00]+$")], Annotated[str, Meta(pattern=r"^[^\x00]*$")]]
Name = Annotated[str, Meta(min_length=1, max_length=256, pattern=r"^[^\x00]*$")]


class Empty(Struct):
    """A result with nothing to say."""


class Call(Struct, Generic[Result], kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """The params of a method that answers with `Result`. Left-out defaults suit an older daemon too."""

    method: ClassVar[str]
    human_only: ClassVar[bool] = False

    timeout_s: Annotated[float, Meta(ge=0, le=1e9)] | None = None


class Write(Call[Result], kw_only=True):
    """A method that changes something. Sent again with the same `key`, it changes nothing more."""

    key: Name | None = None


class StreamEnd(Struct):
    """The result of a stream that ran out of items."""


class Stream(Call[StreamEnd], Generic[Item], kw_only=True):
    """A method that sends `Item` notifications before its result."""


@cache
def answer_type(call: type[Call[Any]]) -> Any:
    """The type of a method's result, or of a stream's items."""
    return get_args(vars(call)["__orig_bases__"][0])[0]
