"""The base classes of requests. One Struct declares a method: its name, params, result and who may call it.

To add a method, subclass `Call` (a read), `Write` or `Stream` with the result's type, set `method`, and write a
docstring, which becomes its entry in the reference. If its module is new, list that in `methods.py`.
"""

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
    """A result that has no fields."""


class Call(Struct, Generic[Result], kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """The params of a method that answers with `Result`.

    Fields at their defaults are not sent, so an older daemon that lacks them still accepts the request.
    """

    method: ClassVar[str]
    human_only: ClassVar[bool] = False  # if true, the method is refused to an agent's processes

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
    """Return the type of a method's result, or of a stream's items."""
    return get_args(vars(call)["__orig_bases__"][0])[0]
