"""The candidates of `hctl run --best-of`: runs for one task, of which only one may land."""

from typing import Literal

from msgspec import Struct, field

MAX_CANDIDATES = 8

Candidacy = Literal["competing", "leading", "chosen", "passed_over", "discarded"]
# From best to worst.
Proof = Literal["proved", "faulted", "held", "unfinished", "failed", "cancelled"]


class OthersTests(Struct, kw_only=True):
    """How a candidate fared on the tests that the others added. The lists hold up to 50 names.

    `failed` counts the failures that other evidence bears out, and only those affect its rank. A failure is
    `disputed` if the test may itself be wrong. A test that could not load against its code says nothing.
    """

    passed: int = 0
    failed: int = 0
    disputed: int = 0
    not_loaded: int = 0
    failed_tests: list[str] = []
    disputed_tests: list[str] = []


class Candidate(Struct, kw_only=True):
    """One run of a group, with the facts by which it was last ranked. Until then, `rank` and `proof` are null.

    `state` is the run's present one. `proof` is proved, faulted (by the second reader), held (its checks pass, and
    it waits for an approval), unfinished, failed or cancelled. `lines` counts those added and removed outside the
    tests. `why` says what decided its place.
    """

    id: str
    agent: str
    state: str
    is_chosen: bool = False
    rank: int | None = None
    proof: Proof | None = None
    shown: bool | None = None
    concerns: int = 0
    others_tests: OthersTests = field(default_factory=OthersTests)
    judged: str | None = None
    lines: int | None = None
    cost_usd: float | None = None
    why: str | None = None
