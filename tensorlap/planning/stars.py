"""Contracts one network of arrays, choosing where its sums over rows are done.

A *star* is a row index with its matrices, such as `sum_a w_a X_ai X_aj X_ak`. Each is either summed into a
dense tensor (d^3 entries) or left in row space (N x N entries), whichever makes the network cheaper.
"""

from collections.abc import Callable, Collection, Sequence
from functools import reduce

from tensorlap.algebra.heads import groups_of
from tensorlap.planning import distinct
from tensorlap.planning.builder import Builder, Index, Operand
from tensorlap.planning.ordering import holders_of, ordered, simplified

_MOST_WITH_STARS = 64
#: A packed result cannot be sliced, so it must be small, and a small part of the memory.
_MOST_PACKED = 2**22
_PACKED_SHARE = 16


def contract(builder: Builder, operands: Sequence[Operand], keep: Collection[Index]) -> Operand:
    stars: list[Index] = []
    if any(len(positions) > 2 for positions in holders_of(operands).values()):
        # Reuse waits, as it could tie a weight to one leg and so hide a row-space product.
        operands = _legs_joined(builder, operands, keep, lambda a, b: a == b)
        operands = simplified(builder, operands, keep, reuse=False)
        stars = _stars(operands, keep)
    if not stars:
        return ordered(builder, simplified(builder, operands, keep), keep)

    def attempt(dense: frozenset[Index]) -> tuple[float, frozenset[Index], Operand]:
        network = list(operands)
        for hub in stars:
            if hub in dense:
                star = _dense_star(builder, [a for a in network if hub in a.indices], hub)
                network = [a for a in network if hub not in a.indices] + [star]
        network = _legs_joined(builder, network, keep, lambda a, b: a in stars and b in stars)
        result = ordered(builder, simplified(builder, network, keep), keep)
        return builder.added_time(result.node), dense, result

    best = min(attempt(frozenset(stars)), attempt(frozenset()), key=lambda tried: tried[0])
    if len(stars) > 1:
        for hub in stars:
            best = min(best, attempt(best[1] ^ {hub}), key=lambda tried: tried[0])
    return best[2]


def _other(operand: Operand, index: Index) -> Index:
    return operand.indices[operand.indices[0] == index]


def _is_matrix(operand: Operand) -> bool:
    return len(set(operand.indices)) == len(operand.indices) == 2


def _stars(operands: Sequence[Operand], keep: Collection[Index]) -> list[Index]:
    holders = holders_of(operands)

    def is_leg(operand: Operand, hub: Index) -> bool:
        return _is_matrix(operand) and len(holders[_other(operand, hub)]) <= 2

    return [
        hub
        for hub, positions in holders.items()
        if len(positions) > 2 and hub not in keep and len(operands) <= _MOST_WITH_STARS
        if all(operands[p].node.rank == 1 or is_leg(operands[p], hub) for p in positions)
    ]


def _dense_star(builder: Builder, star: Sequence[Operand], hub: Index) -> Operand:
    """Half of the legs against the other half, in one matrix product. The weights join the smaller half."""
    legs = [operand for operand in star if operand.node.rank == 2]
    ends = [_other(leg, hub) for leg in legs]
    if len(legs) < 2 or len(set(ends)) < len(ends):
        return ordered(builder, star, ends)

    def along_rows(operands: Sequence[Operand]) -> Operand:
        return reduce(lambda a, b: builder.multiply(a, b, [hub, *ends]), operands)

    half = len(legs) // 2
    weights = [operand for operand in star if operand.node.rank == 1]
    result = builder.multiply(along_rows(weights + legs[:half]), along_rows(legs[half:]), ends)
    seats = {end: (leg.node, leg.indices.index(hub)) for end, leg in zip(ends, legs)}
    groups = groups_of([seats[end] for end in result.indices])
    result = Operand(builder.symmetric(result.node, groups), result.indices)
    fits = result.node.size <= min(_MOST_PACKED, builder.room // _PACKED_SHARE)
    if len(legs) < 3 or len(set(groups)) > 1 or not fits or not builder.costs.is_native:
        return result
    # With equal legs each half is symmetric, and only its distinct entries are needed.
    columns = builder.arranged(legs[0], (ends[0], hub))
    size, degrees = columns.shape[0], {ends[0]: half, ends[1]: len(legs) - half}
    left, right = (Operand(builder.monomials(columns, degrees[end]), (end, hub)) for end in degrees)
    packed, order = builder.multiply(along_rows([*weights, left]), right, ends)
    for axis in (1, 0):
        if degrees[order[axis]] > 1:
            packed = builder.gather(packed, distinct.unpacking_table(size, degrees[order[axis]]), axis, 1)
    return builder.cheapest(result, Operand(builder.symmetric(packed, groups), result.indices))


def _legs_joined(
    builder: Builder,
    operands: Sequence[Operand],
    keep: Collection[Index],
    wanted: Callable[[Index, Index], bool],
) -> list[Operand]:
    """Makes one array of each `X_ai X_bi` or `X_ai S_ij X_bj` whose rows a and b are wanted."""
    holders = holders_of(operands)

    def chain_from(start: int, row: Index) -> tuple[list[int], Index] | None:
        chain, index = [start], _other(operands[start], row)
        while len(chain) < 3 and len(holders[index]) == 2 and index not in keep:
            following = sum(holders[index]) - chain[-1]
            if not _is_matrix(operands[following]) or following in chain:
                break
            chain.append(following)
            index = _other(operands[following], index)
            if wanted(row, index):
                return chain, index
        return None

    used: set[int] = set()
    joined = []
    for start, operand in enumerate(operands):
        if not _is_matrix(operand):
            continue
        for row in operand.indices:
            is_row = len(holders[row]) > 2 or row in keep
            if is_row and (found := chain_from(start, row)) and used.isdisjoint(found[0]):
                used.update(found[0])
                joined.append(ordered(builder, [operands[p] for p in found[0]], (row, found[1])))
    return [operand for position, operand in enumerate(operands) if position not in used] + joined
