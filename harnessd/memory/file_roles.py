"""Tells from a file's path what it is for. Pure."""

import posixpath

from harnessd.syntax import grammars

_PROSE = (".md", ".markdown", ".mdx", ".rst", ".txt", ".adoc", ".org")
_CODE_WITHOUT_A_GRAMMAR = frozenset(
    """.kt .kts .scala .groovy .gradle .swift .m .mm .dart .lua .pl .pm .r .jl .hs .ml .mli .fs .vb .clj .cljs .el .erl
    .elm .zig .nim .cr .d .v .sol .cu .sql .proto .graphql .tf .vue .svelte .astro .erb .heex .zsh .fish .ps1""".split()
)


def is_prose(path: str) -> bool:
    return path.lower().endswith(_PROSE)


def is_code(path: str) -> bool:
    return (
        grammars.of_path(path) is not None or posixpath.splitext(path)[1].lower() in _CODE_WITHOUT_A_GRAMMAR
    )
