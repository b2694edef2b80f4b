"""Chooses which mutants to try, and in what order. The choice depends only on the code and on the fates so far. Pure.

Each changed function gets one in its turn. If the tests miss it, that function gets more at once, since what matters is
whether they notice anything at all. Those whose first was killed get further ones at the end, if there is room.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice

from harnessd.proof.measuring.measurement import Mutant
from harnessd.proof.measuring.targets import ChangedStatement
from harnessd.syntax import side_paths
from harnessd.syntax.mutations import Mutation

_MAX_UNTIL_A_KILL = 4
_MAX_MUTANTS = 16
# With this many, a change gets no more for functions that already have a kill.
_ENOUGH_MUTANTS = 4
_MAX_STATEMENTS_PER_FUNCTION = 30


def in_order(
    targets: Sequence[ChangedStatement], tried: Sequence[Mutant]
) -> Iterator[tuple[ChangedStatement, Mutation]]:
    """Yield mutations of these statements. The caller adds to `tried` what came of each that it tries."""
    units = defaultdict(list)
    for target in targets:
        units[target.unit].append(target)

    def priority(unit: list[ChangedStatement]) -> tuple[bool, bool, int]:
        written = [target for target in unit if not target.is_moved]
        return not written, not unit[0].statement.function.name, -len(written)

    queues = []
    for unit in sorted(units.values(), key=priority):
        queues.append(_of_one_function(unit))
        for candidate in islice(queues[-1], _MAX_UNTIL_A_KILL):
            if len(tried) >= _MAX_MUTANTS:
                return
            yield candidate
            if tried and tried[-1].mutation is candidate[1] and tried[-1].fate == "killed":
                break
    for queue in queues * (_ENOUGH_MUTANTS - 1):
        if len(tried) < _ENOUGH_MUTANTS:
            yield from islice(queue, 1)


def _of_one_function(targets: Sequence[ChangedStatement]) -> Iterator[tuple[ChangedStatement, Mutation]]:
    """Put the telling mutations first, and one of each statement before a second of any."""
    ranked = []
    for target in sorted(targets, key=lambda target: target.is_moved)[:_MAX_STATEMENTS_PER_FUNCTION]:
        is_defensive = side_paths.is_defensive(target.statement)
        # A mutant there often hangs.
        is_in_a_loop = any(
            node.type.startswith("while") for node in side_paths.ancestors(target.statement.node)
        )
        for place, mutation in enumerate(target.mutations()[:_MAX_UNTIL_A_KILL]):
            # A function's last lines tend to make its result.
            rank = (target.is_moved, not mutation.is_telling, is_defensive, is_in_a_loop, place, -target.line)
            ranked.append((rank, target, mutation))
    ranked.sort(key=lambda entry: entry[0])
    return ((target, mutation) for _, target, mutation in ranked)
