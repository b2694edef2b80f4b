"""A shard's vectors: sign bits in memory to find candidates, and int8 rows on disk to score them.

Rows are read with pread, since a mapping would make each page that was ever touched resident.
"""

import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness_protocol.paths import open_private

Floats = NDArray[np.float32]
Numbers = NDArray[np.int64]
Mask = NDArray[np.bool_]

# Up to this many are all scored. Of more, this many are, by the agreement of their bits with the query's.
_EXACT_ROWS = 2000
_RESCORED_ROWS = 700
_SHORTLIST_FACTOR = 6
# Measured on real code: with the whole centre taken from the query, or none of it, many more neighbours are missed.
_QUERY_CENTRING = 0.4
_BLOCK_ROWS = 8192
_LOAD_ROWS = 1024
_SAMPLE_ROWS = 16384
_SALT = 0x9E3779B9


def quantized(vector: Floats) -> bytes:
    """Encode a vector as it is stored: a scale, and then a byte for each dimension, padded to whole words."""
    padded = np.pad(vector, (0, -len(vector) % 64))
    codes = np.rint(padded * (127 / max(float(np.abs(padded).max()), 1e-12))).astype(np.int8)
    scale = 1 / max(float(np.linalg.norm(codes.astype(np.float32))), 1.0)
    return bytes(np.float32(scale).tobytes() + codes.tobytes())


class Vectors:
    """The vectors of one generation, by item number.

    One thread writes, and any may read. `version` changes with each write.
    """

    count: int
    _count_at_load: int
    _present: Mask
    # A row for each word of the bits, so that a scan reads memory in order.
    _bits: NDArray[np.uint64]
    _centre: Floats
    _sum: Floats

    def __init__(self, path: Path, dimensions: int) -> None:
        self._width = dimensions + -dimensions % 64
        self._row = np.dtype([("check", "<u4"), ("scale", "<f4"), ("codes", "i1", self._width)])
        self._lock = threading.Lock()
        self._descriptor = open_private(str(path), os.O_RDWR | os.O_CREAT)
        self.version = 0
        self._load()

    def __del__(self) -> None:
        if hasattr(self, "_descriptor"):
            os.close(self._descriptor)

    def has(self, count: int) -> Mask:
        """For each number below `count`, whether it has a vector."""
        present = self._present
        if len(present) >= count:
            return present[:count]
        return np.pad(present, (0, count - len(present)))

    def mean_similarity(self, query: Floats) -> float:
        return float(self._sum[: len(query)] @ query) / max(self.count, 1)

    def put(self, numbers: Sequence[int], vectors: Sequence[bytes]) -> None:
        """Store quantized vectors for items that have none."""
        rows = np.frombuffer(bytearray(b"".join(bytes(4) + vector for vector in vectors)), self._row)
        rows["check"] = _checks(rows, np.array(numbers))
        for number, row in zip(numbers, rows, strict=True):
            os.pwrite(self._descriptor, row.tobytes(), number * self._row.itemsize)
        if self.count + len(numbers) > 2 * self._count_at_load + _EXACT_ROWS / 2:
            # The centre that the bits were taken around no longer stands for them.
            self._load()
        else:
            floats = _floats(rows)
            with self._lock:
                needed = max(numbers) + 1
                if needed > len(self._present):
                    room = needed + needed // 8 - len(self._present)
                    self._bits = np.pad(self._bits, ((0, 0), (0, room)))
                    self._present = np.pad(self._present, (0, room))
                self._bits[:, numbers] = _signs(floats, self._centre).T
                self._present[list(numbers)] = True
                self._sum = self._sum + floats.sum(0)
                self.count += len(numbers)
        self.version += 1

    def nearest(self, query: Floats, allowed: Mask, limit: int, *, exact: bool = False) -> dict[int, float]:
        """Return the cosines of the allowed items that are nearest to a query, by number.

        `exact` scores every item, and is the reference that the usual way is tested against.
        """
        with self._lock:
            bits = self._bits
            centre = self._centre
            present = self._present
        count = min(len(allowed), len(present))
        allowed = allowed[:count] & present[:count]
        if exact or np.count_nonzero(allowed) <= _EXACT_ROWS:
            numbers = np.flatnonzero(allowed)
        else:
            numbers = _likeliest(
                bits[:, :count],
                self._padded(query) - _QUERY_CENTRING * centre,
                allowed,
                max(_RESCORED_ROWS, limit),
            )
        scores = self._score(query, numbers)
        best = np.argsort(-scores, kind="stable")[:limit]
        return dict(zip(numbers[best].tolist(), scores[best].tolist(), strict=True))

    def similarities(self, query: Floats, wanted: Sequence[int]) -> dict[int, float]:
        """Return the cosines of these items, by number. Those that have no vector are left out."""
        present = self._present
        numbers = np.sort(np.array(wanted, np.int64))
        numbers = numbers[numbers < len(present)]
        numbers = numbers[present[numbers]]
        return dict(zip(numbers.tolist(), self._score(query, numbers).tolist(), strict=True))

    def _padded(self, query: Floats) -> Floats:
        if len(query) == self._width:
            return query
        return np.pad(query, (0, self._width - len(query)))

    def _score(self, query: Floats, numbers: Numbers) -> Floats:
        """Compute the cosines of the items with these numbers, which must be in order."""
        scores = [np.empty(0, np.float32)]
        for start in range(0, len(numbers), _EXACT_ROWS):
            rows = self._read_each(numbers[start : start + _EXACT_ROWS])
            # Not a matrix product, whose rounding depends on a row's place in the batch.
            scores.append(
                np.einsum("ij,j->i", rows["codes"].astype(np.float32), self._padded(query)) * rows["scale"]
            )
        return np.concatenate(scores)

    def _read_each(self, numbers: Numbers) -> NDArray[Any]:
        """Read rows by their numbers: in one call if they lie close together, and otherwise one by one."""
        span = int(numbers[-1] - numbers[0]) + 1
        if span <= 4 * len(numbers):
            rows: NDArray[Any] = self._read(int(numbers[0]), span)[numbers - numbers[0]]
            return rows
        size = self._row.itemsize
        data = b"".join([os.pread(self._descriptor, size, offset) for offset in (numbers * size).tolist()])
        return np.frombuffer(data, self._row, len(numbers))

    def _read(self, first: int, count: int) -> NDArray[Any]:
        size = self._row.itemsize
        return np.frombuffer(os.pread(self._descriptor, count * size, first * size), self._row, count)

    def _load(self) -> None:
        """Read the file, and compute the centre and the bits. A row that fails its check is embedded again."""
        count = os.fstat(self._descriptor).st_size // self._row.itemsize
        blocks = [slice(first, min(count, first + _LOAD_ROWS)) for first in range(0, count, _LOAD_ROWS)]
        present = np.zeros(count, bool)
        total = np.zeros(self._width, np.float32)
        for block in blocks:
            rows = self._read(block.start, block.stop - block.start)
            is_intact = rows["check"] == _checks(rows, np.arange(block.start, block.stop))
            present[block] = is_intact & (rows["scale"] > 0)
            total += rows["scale"][present[block]] @ rows["codes"][present[block]]
        centre = total / np.float32(max(1, int(np.count_nonzero(present))))
        bits = np.zeros((self._width // 64, count), np.uint64)
        with np.errstate(all="ignore"):
            for block in blocks:
                bits[:, block] = _signs(_floats(self._read(block.start, block.stop - block.start)), centre).T
        with self._lock:
            self._bits = bits
            self._present = present
            self._centre = centre
            self._sum = total
            self.count = self._count_at_load = int(np.count_nonzero(present))


def _checks(rows: NDArray[Any], numbers: Numbers) -> NDArray[np.uint32]:
    """Compute each row's checksum. It covers the row's number, so a row in the wrong place fails too."""
    words = rows.view(np.uint32).reshape(len(rows), -1)[:, 1:]
    checks: NDArray[np.uint32] = words.sum(1, dtype=np.uint32) ^ numbers.astype(np.uint32) ^ np.uint32(_SALT)
    return checks


def _floats(rows: NDArray[Any]) -> Floats:
    floats: Floats = rows["codes"] * rows["scale"][:, None]
    return floats


def _signs(floats: Floats, centre: Floats) -> NDArray[np.uint64]:
    return np.packbits(floats > centre, axis=-1).view(np.uint64)


def _likeliest(bits: NDArray[np.uint64], query: Floats, allowed: Mask, wanted: int) -> Numbers:
    """The numbers whose bits agree best with the query, in order of number."""
    signs = np.packbits(query > 0).view(np.uint64)
    numbers = _closest(_distances(bits, signs), allowed, max(_SHORTLIST_FACTOR * wanted, len(allowed) // 80))
    # On this shortlist, a bit counts for more where the query is larger. The weights have three binary places.
    magnitudes = np.abs(query)
    weights = np.minimum(7, np.rint(magnitudes * (2.5 / max(float(magnitudes.mean()), 1e-12)))).astype(
        np.uint8
    )
    differing = bits.take(numbers, axis=1) ^ signs[:, None]
    costs = np.zeros(len(numbers), np.uint16)
    for place in range(3):
        mask = np.packbits(weights >> place & 1).view(np.uint64)
        costs += np.bitwise_count(differing & mask[:, None]).sum(0, dtype=np.uint16) << place
    return np.sort(numbers[np.argsort(costs, kind="stable")[:wanted]])


def _distances(bits: NDArray[np.uint64], signs: NDArray[np.uint64]) -> NDArray[np.uint16]:
    """Count, for each item, the bits in which it differs from the query."""
    distances = np.zeros(bits.shape[1], np.uint16)
    # In blocks that stay in the processor's cache.
    for start in range(0, len(distances), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        np.bitwise_count(bits[:, block] ^ signs[:, None]).sum(0, dtype=np.uint16, out=distances[block])
    return distances


def _closest(distances: NDArray[np.uint16], allowed: Mask, about: int) -> Numbers:
    """Return roughly the `about` closest of the allowed items. A sample gives the cut-off, which spares a sort."""
    step = max(1, len(allowed) // _SAMPLE_ROWS)
    sample = np.sort(distances[::step][allowed[::step]], kind="stable")
    rank = about // step + 8
    if rank >= len(sample):
        return np.flatnonzero(allowed)
    return np.flatnonzero((distances <= sample[rank]) & allowed)
