"""What search needs of a model, and the one that is in use: loaded on first use, and never waited for long."""

import asyncio
import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Protocol

import anyio

from harness_protocol.daemon import EmbedderStatus
from harnessd.clock import Clock
from harnessd.config.settings import DEFAULT_EMBEDDER
from harnessd.work.waiting import Signal

if TYPE_CHECKING:
    from harnessd.memory.index.vectors import Floats

RETRY_S = 30.0
_LOAD_WAIT_S = 1.5
_log = logging.getLogger(__name__)

# Texts with nothing in common. Their similarity is a model's zero, which for some is as high as 0.7.
_UNRELATED = (
    "The ferry leaves the harbour at dawn.",
    "def parse(header): return header.split(',')",
    "Simmer the lentils with cumin and salt.",
    "Quarterly revenue fell short of the forecast.",
    "Why does my violin go out of tune?",
)
# The last three of those in other languages. Only a multilingual model finds them like the English ones.
_TRANSLATED = (
    "Тушите чечевицу с тмином и солью.",  # noqa: RUF001
    "季度收入低于预期。",
    "Warum verstimmt sich meine Geige?",
)
_LIKE_A_TRANSLATION = 0.35
# Texts about nothing. A multilingual model puts what it does not understand, such as much short Korean, near these.
_EMPTY_TALK = ("그건 그렇다고 치자", "월요일에는 휴무", "Na ja, schon gut.")


class Embedder(Protocol):
    """A model that turns texts into vectors. Adapters implement it, and it does blocking work.

    Its `identity` is usable as a file name, and differs between embedders whose vectors do.
    """

    @property
    def identity(self) -> str: ...

    @property
    def dimensions(self) -> int: ...

    @property
    def batch_size(self) -> int: ...

    def embed(self, texts: Sequence[str], *, is_query: bool) -> "Floats":
        """A unit vector for each text."""


class EmbedderFailed(Exception):
    """An embedder raised an error. Search then goes on by words alone."""


# A function that loads an embedder. It calls its argument before it starts a download.
Loader = Callable[[Callable[[], None]], Embedder]


class LoadedEmbedder(NamedTuple):
    """An embedder that is ready for use."""

    embedder: Embedder
    zero: float  # the similarity that it gives to unrelated texts
    is_multilingual: bool  # if not, its similarities count only between English texts
    empty_talk: "Floats"  # the vectors of texts about nothing


class EmbeddingModel:
    """The embedder that the settings name, and how far loading it has come.

    `load` is None if the embedder is set to none. `changed` fires with each change of `status`.
    """

    def __init__(self, name: str, load: Loader | None, clock: Clock) -> None:
        self.loaded: LoadedEmbedder | None = None
        self.changed = Signal()
        self.status = EmbedderStatus(name=name, state="unused" if load else "off")
        self._load = load
        self._clock = clock
        self._loop = asyncio.get_running_loop()
        self._failed_at = 0.0

    @property
    def degraded(self) -> str | None:
        """Why search is lexical, though it should not be."""
        state = self.status.state
        if state in ("off", "ready"):
            return None
        state = "not loaded yet" if state == "unused" else state
        return f"the embedder is {state}: {self.status.problem or self.status.name}"

    @property
    def is_english_only(self) -> bool:
        """Whether there is a model that is known to read only English. Of any but the default, only loading tells."""
        if self.loaded:
            return not self.loaded.is_multilingual
        return self.status.name == DEFAULT_EMBEDDER

    def start_loading(self, retry_s: float = RETRY_S) -> None:
        """Start loading, unless that is done, under way, or failed less than `retry_s` ago."""
        state = self.status.state
        is_retry_due = state == "unavailable" and self._clock.awake() >= self._failed_at + retry_s
        if state == "unused" or is_retry_due:
            self._set("loading", self.status.problem)
            # Not a pool's thread: a download may hang, and must not keep the daemon from stopping.
            threading.Thread(target=self._load_on_thread, daemon=True).start()

    async def wait_while_loading(self) -> None:
        """Wait for a model that only has to be read from the disk, but not for one that has failed before."""
        with anyio.move_on_after(_LOAD_WAIT_S):
            while self.status.state == "loading" and not self.status.problem:
                await self.changed.upcoming().wait()

    def fail(self, error: Exception) -> None:
        """Stop using the embedder, until it is loaded again."""
        problem = " ".join(str(error).split())[:300] or type(error).__name__
        _log.warning("embedder_unavailable", extra={"problem": problem})
        self._failed_at = self._clock.awake()
        self._set("unavailable", problem)

    def _set(self, state: str, problem: str | None = None, loaded: LoadedEmbedder | None = None) -> None:
        self.loaded = loaded
        self.status = EmbedderStatus(name=self.status.name, state=state, problem=problem)
        self.changed.fire()

    def _load_on_thread(self) -> None:
        def on_loop(function: Callable[[], None]) -> None:
            # The loop is closed if the daemon has stopped meanwhile.
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(function)

        assert self._load
        try:
            embedder = self._load(lambda: on_loop(partial(self._set, "downloading")))
            loaded = _measure(embedder)
        except Exception as error:
            on_loop(partial(self.fail, error))
        else:
            on_loop(partial(self._set, "ready", None, loaded))


def _measure(embedder: Embedder) -> LoadedEmbedder:
    """Find the mean similarity of unrelated texts to each other, and whether translations rise above it."""
    vectors = embedder.embed([*_UNRELATED, *_TRANSLATED], is_query=False)
    count = len(_UNRELATED)
    english, translated = vectors[:count], vectors[count:]
    # Each text has a similarity of 1 to itself, which is taken out.
    total = float((english @ english.T).sum()) - count
    zero = min(0.9, total / (count * (count - 1)))
    of_translations = float((english[-len(translated) :] * translated).sum()) / len(translated)
    if (of_translations - zero) / (1 - zero) < _LIKE_A_TRANSLATION:
        return LoadedEmbedder(embedder, zero, is_multilingual=False, empty_talk=vectors[:0])
    empty_talk = embedder.embed(_EMPTY_TALK, is_query=False)
    return LoadedEmbedder(embedder, zero, is_multilingual=True, empty_talk=empty_talk)
