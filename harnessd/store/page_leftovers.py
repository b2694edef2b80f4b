"""Finds the bytes of a database file that SQLite no longer uses, and that may still hold deleted rows. Pure.

`secure_delete` misses the copies that SQLite leaves when it moves rows between pages, and VACUUM stops all writes
for as long as it copies the file. The layout is that of SQLite's "Database File Format". It needs `auto_vacuum`,
whose pointer map tells what each page is.
"""

import struct
from collections.abc import Callable, Iterator
from functools import cached_property

_HEADER_BYTES = 100
# The page with this byte of the file is left out, for the locks.
_LOCK_BYTE = 1 << 30
# What the pointer map says of a page.
_ROOT, _FREE, _FIRST_OVERFLOW, _LATER_OVERFLOW, _INNER = range(1, 6)
_MAP_ENTRY = struct.Struct(">BI")
# The first byte of a page of a tree.
_INDEX_BRANCH, _TABLE_BRANCH, _INDEX_LEAF, _TABLE_LEAF = 2, 5, 10, 13
_TREE_HEADER = struct.Struct(">BHHH")
_FREE_BLOCK = struct.Struct(">HH")
_NUMBER_BYTES = 4


class UnexpectedPage(Exception):
    """A page is not what the file's format says it must be. Nothing in it may be touched."""


class PageReader:
    """Reads the pages of a file that has all of its WAL folded in, and that does not change meanwhile.

    `read` takes a length and an offset.
    """

    def __init__(self, read: Callable[[int, int], bytes]) -> None:
        self._read = read
        self._header = read(_HEADER_BYTES, 0)
        [size] = struct.unpack_from(">H", self._header, 16)
        self.page_bytes: int = 65536 if size == 1 else size
        self.page_count = _number_at(self._header, 28)
        self._usable = self.page_bytes - self._header[20]
        self._lock_page = _LOCK_BYTE // self.page_bytes + 1
        self._maps: dict[int, bytes] = {}

    def leftovers(self, number: int) -> Iterator[tuple[int, int]]:
        """Yield the offset in the file and the length of each unused part of a page that is not all zeros."""
        if number > self.page_count or number == self._lock_page or number == self._map_of(number):
            return
        page = self._page(number)
        for start, end in list(self._unused(number, page)):
            if not 0 <= start <= end <= self._usable:
                raise UnexpectedPage(f"page {number} has an unused part outside it")
            if page.count(0, start, end) < end - start:
                yield (number - 1) * self.page_bytes + start, end - start

    def _page(self, number: int) -> bytes:
        if not 1 <= number <= self.page_count:
            raise UnexpectedPage(f"there is no page {number}")
        return self._read(self.page_bytes, (number - 1) * self.page_bytes)

    def _map_of(self, number: int) -> int:
        """Return the page of the pointer map that describes a page. The first page has none."""
        if number == 1:
            return 0
        span = self._usable // _MAP_ENTRY.size + 1
        map_page = (number - 2) // span * span + 2
        return map_page + 1 if map_page == self._lock_page else map_page

    def _kind_and_parent(self, number: int) -> tuple[int, int]:
        if number == 1:
            return _ROOT, 0
        map_page = self._map_of(number)
        if map_page not in self._maps:
            self._maps[map_page] = self._page(map_page)
        return _MAP_ENTRY.unpack_from(self._maps[map_page], (number - map_page - 1) * _MAP_ENTRY.size)

    def _unused(self, number: int, page: bytes) -> Iterator[tuple[int, int]]:
        kind, _ = self._kind_and_parent(number)
        if kind in (_ROOT, _INNER):
            yield from _unused_in_a_tree(number, page)
        elif kind in (_FIRST_OVERFLOW, _LATER_OVERFLOW):
            if _number_at(page, 0) == 0:
                yield _NUMBER_BYTES + self._bytes_in_last_overflow(number), self._usable
        elif kind == _FREE and number in self._free_pages:
            yield self._free_pages[number], self._usable
        else:
            raise UnexpectedPage(f"the pointer map is wrong about page {number}")

    @cached_property
    def _free_pages(self) -> dict[int, int]:
        """The pages of the free list, each with the length of the list that it holds, which is 0 for most."""
        pages: dict[int, int] = {}
        trunk = _number_at(self._header, 32)
        while trunk and trunk not in pages:
            page = self._page(trunk)
            leaves = _number_at(page, _NUMBER_BYTES)
            pages.update(dict.fromkeys(struct.unpack_from(f">{leaves}I", page, 2 * _NUMBER_BYTES), 0))
            pages[trunk] = (2 + leaves) * _NUMBER_BYTES
            trunk = _number_at(page, 0)
        return pages

    def _bytes_in_last_overflow(self, last: int) -> int:
        """Follow a chain of overflow pages back to its row, whose length tells how much is in the last."""
        first = last
        pages_before = 0
        kind, parent = self._kind_and_parent(first)
        while kind == _LATER_OVERFLOW and pages_before < self.page_count:
            first = parent
            pages_before += 1
            kind, parent = self._kind_and_parent(first)
        room = self._usable - _NUMBER_BYTES
        for its_first, overflow_bytes in self._overflows_of(parent):
            if its_first == first and 0 < overflow_bytes - pages_before * room <= room:
                return overflow_bytes - pages_before * room
        raise UnexpectedPage(f"no row leads to page {last}")

    def _overflows_of(self, number: int) -> Iterator[tuple[int, int]]:
        """Yield the first overflow page, and the bytes that overflow, of each long row in a page of a tree."""
        page = self._page(number)
        start = _HEADER_BYTES if number == 1 else 0
        kind, _, cells, _ = _TREE_HEADER.unpack_from(page, start)
        most = self._usable - 35 if kind == _TABLE_LEAF else (self._usable - 12) * 64 // 255 - 23
        least = (self._usable - 12) * 32 // 255 - 23
        for offset in struct.unpack_from(f">{cells}H", page, start + _header_bytes(kind)):
            length, offset = _varint_at(page, offset + (_NUMBER_BYTES if kind == _INDEX_BRANCH else 0))
            if length <= most:
                continue
            if kind == _TABLE_LEAF:
                _, offset = _varint_at(page, offset)
            local = least + (length - least) % (self._usable - _NUMBER_BYTES)
            if local > most:
                local = least
            yield _number_at(page, offset + local), length - local


def _unused_in_a_tree(number: int, page: bytes) -> Iterator[tuple[int, int]]:
    """Yield the gap between a page's list of rows and the rows, and the free blocks among those."""
    start = _HEADER_BYTES if number == 1 else 0
    kind, block, cells, content = _TREE_HEADER.unpack_from(page, start)
    if kind not in (_INDEX_BRANCH, _TABLE_BRANCH, _INDEX_LEAF, _TABLE_LEAF):
        raise UnexpectedPage(f"page {number} is of no tree")
    end = content or 65536
    yield start + _header_bytes(kind) + 2 * cells, end
    while block:
        following, size = _FREE_BLOCK.unpack_from(page, block)
        if block < end:
            raise UnexpectedPage(f"page {number} has its free blocks out of order")
        end = block + size
        yield block + _FREE_BLOCK.size, end
        block = following


def _header_bytes(kind: int) -> int:
    return 8 if kind in (_INDEX_LEAF, _TABLE_LEAF) else 12


def _number_at(page: bytes, offset: int) -> int:
    return int.from_bytes(page[offset : offset + _NUMBER_BYTES])


def _varint_at(page: bytes, offset: int) -> tuple[int, int]:
    """Return one of SQLite's numbers of one to nine bytes, and the offset after it."""
    value = 0
    for position in range(offset, offset + 8):
        value = value << 7 | page[position] & 0x7F
        if page[position] < 0x80:
            return value, position + 1
    return value << 8 | page[offset + 8], offset + 9
