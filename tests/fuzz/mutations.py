"""Damage to good samples, which reaches deeper into a parser than noise does."""

import copy

from hypothesis import strategies as st

ODD_TEXTS = [
    "",
    " ",
    "\0",
    "\ud800",
    "\udcff",
    "\ufeff",
    "\r",
    "\u2028",
    "\u0130",
    "修复",
    "x" * 300,
    "../..",
]
ODD_VALUES = st.sampled_from(
    [None, True, 0, -1, 1.5, 2**63, 10**30, 1e308, float("nan"), [], [None], [[]], {}, {"": {}}, *ODD_TEXTS]
)


def spliced(samples, pieces):
    """A text or bytes, with a few of its stretches replaced by pieces, dropped or repeated."""

    def splice(sample, edits):
        for where, length, piece in edits:
            start = where % (len(sample) + 1)
            piece = sample[start : start + length] * 2 if piece is None else piece
            sample = sample[:start] + piece + sample[start + length :]
        return sample

    edit = st.tuples(
        st.integers(0, 4000), st.sampled_from([0, 0, 0, 1, 2, 7, 40]), st.sampled_from([None, *pieces])
    )
    return st.builds(splice, samples, st.lists(edit, min_size=1, max_size=4))


@st.composite
def reshaped(draw, value):
    """A JSON value, with one of its parts replaced or left out."""
    whole = [copy.deepcopy(value)]
    parent, key = draw(st.sampled_from(list(_places(whole))))
    if parent is not whole and draw(st.integers(0, 4)) == 4:
        del parent[key]
    else:
        parent[key] = copy.deepcopy(draw(ODD_VALUES))
    return whole[0]


def _places(parent):
    for key, child in parent.items() if isinstance(parent, dict) else enumerate(parent):
        yield parent, key
        if isinstance(child, dict | list):
            yield from _places(child)
