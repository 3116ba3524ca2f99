"""From a raw list of factors to connected diagrams: deltas are absorbed and inverses cancel."""

from collections.abc import Iterable, Sequence

from tensorlap import limits
from tensorlap.algebra.diagram import Diagram, Factor, Index, ends_of, from_factors
from tensorlap.algebra.heads import AlgebraError, Delta, constant, delta


def connect(factors: Sequence[Factor]) -> dict[Diagram, int]:
    """The connected diagrams of a product, and how often each occurs."""
    refuse_long_product(len(factors))
    factors = _absorb_deltas(factors)
    while cancelled := _cancel_inverses(factors) or _cancel_in_blocks(factors):
        factors = _absorb_deltas(cancelled)
    parts: dict[Diagram, int] = {}
    for component in components(factors):
        diagram = from_factors(tuple([factors[position] for position in component]))
        parts[diagram] = parts.get(diagram, 0) + 1
    return parts


def refuse_long_product(factors: int) -> None:
    if factors > limits.FACTORS:
        raise AlgebraError(f"a term has more than the limit of {limits.FACTORS:,} factors")


def side_by_side(diagrams: Iterable[Diagram], first: int = 0) -> list[Factor]:
    """The factors of several diagrams, each with summed indices of its own from `first` on."""
    factors: list[Factor] = []
    for diagram in diagrams:
        for head, indices in diagram.factors:
            factors.append((head, tuple([i + first if isinstance(i, int) else i for i in indices])))
        first += sum(head.rank for head, _ in diagram.factors)
        refuse_long_product(len(factors))
    return factors


def _absorb_deltas(factors: Sequence[Factor]) -> Sequence[Factor]:
    """Merges the indices that deltas join. A delta stays only between two labels."""
    if not any(isinstance(head, Delta) for head, _ in factors):
        return factors
    classes: dict[Index, set[Index]] = {}
    ranges: dict[Index, str] = {}
    for head, indices in factors:
        if isinstance(head, Delta):
            merged = set(indices).union(*(classes.get(index, ()) for index in indices))
            classes.update(dict.fromkeys(merged, merged))
            ranges.update(dict.fromkeys(indices, head.ranges[0]))
    chosen = {i: min(merged, key=lambda j: (isinstance(j, int), j)) for i, merged in classes.items()}
    result: list[Factor] = [
        (head, tuple([chosen.get(index, index) for index in indices]))
        for head, indices in factors
        if not isinstance(head, Delta)
    ]
    used = {index for _, indices in result for index in indices}
    for index, target in chosen.items():
        if isinstance(index, str) and index != target:
            result.append((delta(ranges[index]), (target, index)))
        elif isinstance(index, int) and index == target and index not in used:
            result.append((constant(ranges[index]), ()))
    return result


def _cancel_inverses(factors: Sequence[Factor]) -> list[Factor] | None:
    """The product with each `A^ij A_jk` made `delta_ik`, or None if there is none."""
    heads = {head for head, _ in factors}
    if not any(head.inverts in heads for head in heads):
        return None
    gone: set[int] = set()
    deltas: list[Factor] = []
    for places in ends_of(factors).values():
        if len(places) == 2 and gone.isdisjoint(position for position, _ in places):
            (p, p_slot), (q, q_slot) = places
            (left, left_indices), (right, right_indices) = factors[p], factors[q]
            if (left.inverts is right or right.inverts is left) and (left.is_edge or p_slot != q_slot):
                gone |= {p, q}
                deltas.append((delta(left.ranges[0]), (left_indices[1 - p_slot], right_indices[1 - q_slot])))
    return [f for position, f in enumerate(factors) if position not in gone] + deltas if gone else None


def _cancel_in_blocks(factors: Sequence[Factor]) -> list[Factor] | None:
    """With B the inverse of a block of A: B A leaves whatever lies in that block unchanged, and its
    trace is q.
    """
    if not any(head.restricts for head, _ in factors):
        return None
    ends = ends_of(factors)

    def across(position: int, slot: int) -> tuple[int, int] | None:
        index = factors[position][1][slot]
        places = ends[index] if isinstance(index, int) else []
        return places[places[0] == (position, slot)] if len(places) == 2 else None

    for position, (head, indices) in enumerate(factors):
        if not (head.restricts and head.restricts[0]):
            continue
        matrix, block = head.restricts
        for slot in (0, 1):
            gone, last = {position}, (position, slot)
            if not isinstance(matrix, Delta):
                met = across(*last)
                if not met or factors[met[0]][0] is not matrix or (met[1] == slot and not head.is_edge):
                    continue
                gone, last = {position, met[0]}, (met[0], 1 - met[1])
            beyond = across(*last)
            rest = [factor for at, factor in enumerate(factors) if at not in gone]
            if beyond == (position, 1 - slot):
                return [*rest, (block, ())]
            if beyond and beyond[0] not in gone and beyond[1] < 2:
                other = factors[beyond[0]][0].restricts
                if other and other[1] is block:
                    return [*rest, (delta(head.ranges[0]), (indices[1 - slot], factors[last[0]][1][last[1]]))]
    return None


def components(factors: Sequence[Factor]) -> Iterable[list[int]]:
    """The positions of each set of factors that summed indices connect."""
    ends = ends_of(factors)
    seen: set[int] = set()
    for start in range(len(factors)):
        if start not in seen:
            seen.add(start)
            component = [start]
            for position in component:
                for index in factors[position][1]:
                    if isinstance(index, int):
                        for other, _ in ends.pop(index, ()):
                            if other not in seen:
                                seen.add(other)
                                component.append(other)
            yield component
