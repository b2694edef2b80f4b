"""A shard's tantivy index. It is given terms that are already made, and its queries are built, never parsed."""

import json
import math
import struct
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from sqlite3 import DatabaseError, OperationalError

import msgspec
import tantivy
from tantivy import FieldType, Occur, Query

from harnessd.memory.cues import Trait
from harnessd.memory.index import statement_terms
from harnessd.memory.index.items import IndexItem
from harnessd.memory.index.layout import FORMAT, EditionMarker, IndexDamaged
from harnessd.memory.index.vectors import Mask
from harnessd.memory.threads import ThreadSpan

_WRITER_HEAP_BYTES = 32_000_000
_SEGMENT_FILES = (".idx", ".term", ".pos", ".fast", ".fieldnorm", ".store", ".del")
_READ_BYTES = 256 * 1024
# A search for selected items looks this many times further down, each time that it has too few.
_WIDENING = 8
_NOT_ENGLISH = "not English"
_MAX_TERMS_WITH_A_START = 64


def _schema() -> tantivy.Schema:
    builder = tantivy.SchemaBuilder()
    for name in ("text", "title", "names"):
        builder.add_text_field(name, tokenizer_name="whitespace", index_option="freq")
    builder.add_text_field(statement_terms.FIELD, tokenizer_name="whitespace", index_option="basic")
    builder.add_text_field("role", tokenizer_name="raw", index_option="basic")
    builder.add_bytes_field("marker", stored=True)
    for name in ("number", "seq"):
        builder.add_integer_field(name, fast=True)
    for name in ("grp", "unit"):
        builder.add_integer_field(name, indexed=True)
    return builder.build()


_SCHEMA = _schema()


@contextmanager
def raising_damage() -> Iterator[None]:
    """Raise IndexDamaged for whatever tantivy or SQLite makes of a broken file, but not for a lock or a full disk."""
    try:
        yield
    except (ValueError, DatabaseError, FileNotFoundError) as error:
        is_temporary = any(words in str(error).lower() for words in ("lock", "no space", "disk is full"))
        if is_temporary and isinstance(error, ValueError | OperationalError):
            raise
        raise IndexDamaged(str(error)) from error
    except BaseException as error:
        # A panic in Rust has a class that cannot be imported.
        if type(error).__name__ == "PanicException":
            raise IndexDamaged(str(error)) from None
        raise


def open_index(generation: Path, *, create: bool = False) -> tantivy.Index:
    """Open a generation's tantivy index, or create it."""
    folder = generation / "lexical"
    if create:
        folder.mkdir(parents=True)
        index = tantivy.Index(_SCHEMA, str(folder))
    else:
        index = tantivy.Index.open(str(folder))
    # Otherwise a thread would poll the folder.
    index.config_reader("manual")
    return index


def verify(generation: Path) -> None:
    """Check each live file against the checksum in its footer, which tantivy writes but does not check."""
    folder = generation / "lexical"
    live = {
        segment["segment_id"].replace("-", "")
        for segment in json.loads((folder / "meta.json").read_bytes())["segments"]
    }
    for path in folder.iterdir():
        if path.suffix in _SEGMENT_FILES and path.name.partition(".")[0] in live and not _is_intact(path):
            raise IndexDamaged(f"{path.name} does not match its checksum")


def _is_intact(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            end = file.seek(-8, 2)
            footer_bytes, _ = struct.unpack("<II", file.read())
            left = file.seek(end - footer_bytes)
            wanted = json.loads(file.read(footer_bytes))["crc"]
            checksum = 0
            file.seek(0)
            while block := file.read(min(left, _READ_BYTES)):
                checksum = zlib.crc32(block, checksum)
                left -= len(block)
            return bool(checksum == wanted)
    except FileNotFoundError:
        # A merge has just replaced it.
        return True
    except (OSError, ValueError, LookupError):
        return False


class LexicalWriter:
    """Writes one commit of a tantivy index. The edition's marker is a document of its own in it."""

    def __init__(self, index: tantivy.Index) -> None:
        self._writer = index.writer(_WRITER_HEAP_BYTES, 1)

    def add(
        self, number: int, item: IndexItem, text: Sequence[str], title: Sequence[str], names: Sequence[str]
    ) -> None:
        document = tantivy.Document()
        for field, words in (("text", text), ("title", title), ("names", names), ("role", ["item"])):
            document.add_text(field, " ".join(words))
        if item.traits & Trait.IS_NOT_ENGLISH.value:
            document.add_text("role", _NOT_ENGLISH)
        document.add_text(statement_terms.FIELD, " ".join(statement_terms.of_item(item.text, item.traits)))
        for field, value in (("number", number), ("seq", item.seq), ("grp", item.grp), ("unit", item.unit)):
            document.add_integer(field, value)
        self._writer.add_document(document)

    def retire(self, group: int) -> None:
        self._writer.delete_documents_by_query(_term("grp", group))

    def commit(self, marker: EditionMarker) -> None:
        self._writer.delete_documents_by_term("role", "marker")
        document = tantivy.Document()
        document.add_text("role", "marker")
        document.add_bytes("marker", msgspec.json.encode(marker))
        self._writer.add_document(document)
        self._writer.commit()

    def close(self) -> None:
        self._writer.wait_merging_threads()


class LexicalReader:
    """One edition of the index. `size` counts deleted items too, as `frequency` does."""

    def __init__(self, index: tantivy.Index) -> None:
        index.reload()
        self._searcher = searcher = index.searcher()
        marks = searcher.search(_term("role", "marker"), 1, count=False).hits
        self.marker = EditionMarker()
        if marks:
            _, address = marks[0]
            self.marker = msgspec.json.decode(searcher.doc(address)["marker"][0], type=EditionMarker)
        if self.marker.format != FORMAT:
            raise IndexDamaged("it is of another format")
        self.size = searcher.doc_freq("role", "item")
        self.not_english = searcher.doc_freq("role", _NOT_ENGLISH)
        self._documents = self.size + searcher.doc_freq("role", "marker")

    def frequency(self, term: str, field: str = "text") -> int:
        return self._searcher.doc_freq(field, term)

    def terms_starting(self, start: str) -> list[str]:
        """List the commonest terms of the items' text that begin so."""
        found = self._searcher.terms_with_prefix("text", start, limit=_MAX_TERMS_WITH_A_START)
        return [term for term, _ in found]

    def search(
        self,
        weights: Mapping[tuple[str, str], float],
        limit: int,
        spans: Sequence[ThreadSpan] | None = None,
        without_units: Collection[int] = (),
        allowed: Mask | None = None,
    ) -> dict[int, float]:
        """BM25 by item number. `weights`, by field and term, take the place of this shard's own rarities.

        With `allowed`, the result is the best of those items, however many others are better.
        """
        clauses = []
        for (field, term), weight in weights.items():
            found = self.frequency(term, field)
            if found:
                # tantivy multiplies by the rarity in this shard, so the boost divides by it.
                own = math.log(1 + (self._documents - found + 0.5) / (found + 0.5))
                clauses.append((Occur.Should, Query.boost_query(_term(field, term), weight / max(own, 1e-6))))
        if not clauses:
            return {}
        query = Query.boolean_query(clauses)
        if spans is not None:
            query = query.and_must_match(Query.const_score_query(_any_of(spans), 0))
        if without_units:
            query = query.and_must_not_match(Query.term_set_query(_SCHEMA, "unit", list(without_units)))
        return self._best_allowed(query, limit, allowed)

    def sum_gains(
        self, field: str, gains: Mapping[str, float], limit: int, allowed: Mask | None
    ) -> dict[int, float]:
        """Return, for the best items that have some of these terms, the sum of those terms' gains."""
        clauses = [
            (Occur.Should, Query.const_score_query(_term(field, term), gain)) for term, gain in gains.items()
        ]
        if not clauses:
            return {}
        return self._best_allowed(Query.boolean_query(clauses), limit, allowed)

    def _best_allowed(self, query: Query, limit: int, allowed: Mask | None) -> dict[int, float]:
        if allowed is None:
            return self._best(query, limit)
        depth = limit
        while True:
            best = self._best(query, depth)
            kept = [(number, score) for number, score in best.items() if allowed[number]]
            if len(kept) >= limit or len(best) < depth:
                return dict(kept[:limit])
            depth *= _WIDENING

    def latest(self, field: str, term: str, limit: int) -> list[int]:
        """List the numbers of the last items that have a term."""
        hits = self._searcher.search(_term(field, term), limit, count=False, order_by_field="number").hits
        return [int(number or 0) for number, _ in hits]

    def _best(self, query: Query, limit: int) -> dict[int, float]:
        hits = self._searcher.search(query, limit, count=False).hits
        numbers = self._searcher.fast_field_values("number", [address for _, address in hits])
        return {int(number or 0): score for number, (score, _) in zip(numbers, hits, strict=True)}


def _term(field: str, value: str | int) -> Query:
    return Query.term_query(_SCHEMA, field, value, "freq" if field in ("text", "title", "names") else "basic")


def _any_of(spans: Sequence[ThreadSpan]) -> Query:
    clauses = []
    for thread, last_seq in spans:
        up_to_the_end = Query.range_query(_SCHEMA, "seq", FieldType.Integer, 0, last_seq)
        clauses.append((Occur.Should, _term("grp", thread).and_must_match(up_to_the_end)))
    return Query.boolean_query(clauses)
