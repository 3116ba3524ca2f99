"""Contracts one network of arrays, choosing where its sums over rows are done.

A *star* is a row index with its matrices, such as `sum_a w_a X_ai X_aj X_ak`. Each is either summed into a
dense tensor (d^3 entries) or left in row space (N x N entries), whichever makes the network cheaper.
"""

from collections.abc import Callable, Collection, Sequence
from functools import reduce
from math import comb

from tensorlap.algebra.diagram import Index
from tensorlap.algebra.heads import groups_of
from tensorlap.planning.builder import Builder, Operand
from tensorlap.planning.ordering import holders_of, ordered, simplified

_MOST_WITH_STARS = 64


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
        return builder.added_time(result.step), dense, result

    best = min(attempt(frozenset(stars)), attempt(frozenset()), key=lambda tried: tried[0])
    for hub in stars if len(stars) > 1 else ():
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
        if all(operands[p].step.rank == 1 or is_leg(operands[p], hub) for p in positions)
    ]


def _dense_star(builder: Builder, star: Sequence[Operand], hub: Index) -> Operand:
    """Half of the legs against the other half, in one matrix product. The weights join the smaller half."""
    legs = [operand for operand in star if operand.step.rank == 2]
    ends = [_other(leg, hub) for leg in legs]
    if len(legs) < 2 or len(set(ends)) < len(ends):
        return ordered(builder, star, ends)

    def along_rows(operands: Sequence[Operand]) -> Operand:
        return reduce(lambda a, b: builder.multiply(a, b, [hub, *ends]), operands)

    half = len(legs) // 2
    weights = [operand for operand in star if operand.step.rank == 1]
    result = builder.multiply(along_rows(weights + legs[:half]), along_rows(legs[half:]), ends)
    seats = {end: (leg.step, leg.indices.index(hub)) for end, leg in zip(ends, legs)}
    result.step.groups = groups_of([seats[end] for end in result.indices])
    if (
        len(legs) < 3
        or len(set(seats.values())) > 1
        or result.step.batched
        or result.step.size > builder.most_packed
    ):
        return result
    # With equal legs each half is symmetric, and only its distinct entries are needed.
    degrees = (half, len(legs) - half)
    left, right = (_monomials(builder, legs[0], hub, degree, name) for degree, name in zip(degrees, ends))
    packed = builder.multiply(along_rows([*weights, left]), right, ends)
    order = degrees if packed.indices[0] == ends[0] else degrees[::-1]
    whole = builder.step("unpack", [packed.step], result.step.shape, result.step.groups, detail=order)
    return min(result, Operand(whole, result.indices), key=lambda way: builder.added_time(way.step))


def _monomials(builder: Builder, leg: Operand, hub: Index, degree: int, name: Index) -> Operand:
    if degree == 1:
        return Operand(leg.step, tuple(index if index == hub else name for index in leg.indices))
    labels = tuple(1 if index == hub else 2 for index in leg.indices)
    rows, size = (leg.step.shape[labels.index(label)] for label in (1, 2))
    shape = (comb(size + degree - 1, degree), rows)
    return Operand(builder.step("monomials", [leg.step], shape, None, [labels], degree), (name, hub))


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
        for row in operand.indices if _is_matrix(operand) else ():
            is_row = len(holders[row]) > 2 or row in keep
            if is_row and (found := chain_from(start, row)) and used.isdisjoint(found[0]):
                used.update(found[0])
                joined.append(ordered(builder, [operands[p] for p in found[0]], (row, found[1])))
    return [operand for position, operand in enumerate(operands) if position not in used] + joined
