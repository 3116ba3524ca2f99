"""Makes steps, and never the same one twice.

A product of two arrays is keyed by how their symmetric groups of axes meet, not by index names or by
operand order. So equal sub-diagrams are one step, across all terms and all outputs.
"""

from collections.abc import Collection, Hashable, Sequence
from typing import Any, NamedTuple

from tensorlap.algebra.diagram import Index
from tensorlap.algebra.heads import groups_of
from tensorlap.algebra.polynomial import Rational
from tensorlap.planning.steps import Labels, Operation, Step, in_order

_ABSENT = -1
_SMALL_SUM = 4096


class Operand(NamedTuple):
    """A step with an index on each axis."""

    step: Step
    indices: tuple[Index, ...]

    def seat(self, index: Index) -> list[int]:
        """The groups of the axes that hold an index. Indices with equal seats are interchangeable."""
        return sorted(group for group, held in zip(self.step.groups, self.indices) if held == index)


class _Role(NamedTuple):
    """What an index does in a product of two arrays. Roles sort into the order of the step's labels."""

    summed: bool
    right_only: bool
    left_only: bool
    left_group: int
    right_group: int


class Builder:
    """A symmetric result of up to `most_packed` entries may be computed from its distinct ones."""

    def __init__(self, most_packed: int) -> None:
        self.most_packed = most_packed
        self._steps: dict[Hashable, Step] = {}
        self._products: dict[Hashable, tuple[Step, list[int]]] = {}
        self._age: dict[Step, int] = {}
        #: The steps that the plan will run. Others were made only to compare their cost.
        self.committed: set[Step] = set()

    def step(
        self,
        operation: Operation,
        operands: Sequence[Step],
        shape: Sequence[int],
        groups: Sequence[int] | None = None,
        subscripts: Sequence[Labels] = (),
        detail: Any = None,
        batched: bool = False,
    ) -> Step:
        key = (operation, tuple(operands), tuple(shape), tuple(subscripts), detail)
        if key not in self._steps:
            batched = batched or any(operand.batched for operand in operands)
            groups = tuple(range(len(shape)) if groups is None else groups)
            step = self._steps[key] = Step(operation, key[1], key[2], groups, key[3], detail, batched)
            self._age[step] = len(self._age)
        return self._steps[key]

    def commit(self, step: Step) -> None:
        self.committed.update(in_order([step], self.committed))

    def added_time(self, step: Step) -> float:
        return sum(new.time for new in in_order([step], self.committed))

    def fill(self, value: Rational | str, shape: Sequence[int] = ()) -> Step:
        return self.step("fill", (), shape, detail=value)

    def identity(self, size: int) -> Step:
        return self.step("identity", (), (size, size), (0, 0))

    def map(self, step: Step, function: Rational | str) -> Step:
        return self.step("map", [step], step.shape, step.groups, [tuple(range(step.rank))], function)

    def power(self, base: Operand, exponent: Rational) -> Operand:
        return base if exponent == 1 else Operand(self.map(base.step, exponent), base.indices)

    def combine(self, terms: Sequence[tuple[Rational, Operand]], extents: dict[Index, int]) -> Step:
        """A sum with coefficients, whose axes are the indices of `extents`. A term may lack some."""
        label = {index: k for k, index in enumerate(extents)}
        shape = list(extents.values())
        if not terms or label.keys() != {index for _, term in terms for index in term.indices}:
            terms = [*terms, (1, Operand(self.fill(0, shape), tuple(extents)))]
        # Large terms are added one at a time, so that each can be freed.
        if len(terms) > 2 and max(term.step.size for _, term in terms) > _SMALL_SUM:
            running = terms[0]
            for term in terms[1:]:
                present = {i: n for i, n in extents.items() if i in (*running[1].indices, *term[1].indices)}
                running = (1, Operand(self.combine([running, term], present), tuple(present)))
            return running[1].step
        subscripts = [_sorted_in_groups(term.step, [label[i] for i in term.indices]) for _, term in terms]
        coefficients = tuple(coefficient for coefficient, _ in terms)
        return self.step("combine", [term.step for _, term in terms], shape, None, subscripts, coefficients)

    def reduce(self, operand: Operand, keep: Collection[Index]) -> Operand:
        """Takes diagonals, and sums the indices that are not kept."""
        step, indices = operand
        kept = tuple(dict.fromkeys(index for index in indices if index in keep))
        if kept == indices:
            return operand
        label = {index: k for k, index in enumerate(dict.fromkeys((*kept, *indices)))}
        groups = groups_of([operand.seat(index) for index in kept])
        shape = [step.shape[indices.index(index)] for index in kept]
        subscripts = [_sorted_in_groups(step, [label[index] for index in indices])]
        return Operand(self.step("contract", [step], shape, groups, subscripts), kept)

    def multiply(self, left: Operand, right: Operand, keep: Collection[Index]) -> Operand:
        """The product, summed over the indices that are not kept."""
        indices = left.indices + right.indices
        pattern = tuple([(indices.index(index), index in keep) for index in indices])
        key = (left.step, right.step, left.step.groups, right.step.groups, pattern)
        if key not in self._products:
            step, kept = self._product(left, right, keep)
            self._products[key] = step, [indices.index(index) for index in kept]
        step, places = self._products[key]
        return Operand(step, tuple([indices[place] for place in places]))

    def _precedence(self, operand: Operand, keep: Collection[Index]) -> tuple[bool, int, int, int]:
        """Which operand's axes come first in a product: rows lead, and the batch axis is last."""
        step = operand.step
        longest = max((n for index, n in zip(operand.indices, step.shape) if index in keep), default=0)
        return step.batched, -longest, -step.size, self._age[step]

    def _product(self, left: Operand, right: Operand, keep: Collection[Index]) -> Operand:
        left = self.reduce(left, {*keep, *right.indices})
        right = self.reduce(right, {*keep, *left.indices})
        if left.step is right.step:
            roles = min(_roles(left, right, keep), _roles(right, left, keep), key=lambda r: list(r.values()))
        else:
            left, right = sorted((left, right), key=lambda operand: self._precedence(operand, keep))
            roles = _roles(left, right, keep)
        order = list(roles.values())
        kept = tuple(index for index, role in roles.items() if not role.summed)
        extents = {i: n for step, indices in (left, right) for i, n in zip(indices, step.shape)}
        mirrored = left.step is right.step and _is_gram(order)
        groups = groups_of(
            [None if mirrored and r.left_only != r.right_only else r for r in order[: len(kept)]]
        )
        subscripts = [
            _laid_out(left.step, [role.left_group for role in order], len(kept)),
            _laid_out(right.step, [role.right_group for role in order], len(kept)),
        ]
        step = self.step("contract", [left.step, right.step], [extents[i] for i in kept], groups, subscripts)
        return Operand(step, kept)


def _roles(left: Operand, right: Operand, keep: Collection[Index]) -> dict[Index, _Role]:
    on_left = dict(zip(left.indices, left.step.groups))
    on_right = dict(zip(right.indices, right.step.groups))
    roles = {
        i: _Role(
            i not in keep,
            i not in on_left,
            i not in on_right,
            on_left.get(i, _ABSENT),
            on_right.get(i, _ABSENT),
        )
        for i in {**on_left, **on_right}
    }
    return dict(sorted(roles.items(), key=lambda item: item[1]))


def _is_gram(roles: Sequence[_Role]) -> bool:
    """Whether an array times itself is like `X_ai X_bi`, and so symmetric in its two outer indices."""
    shared = [role for role in roles if not (role.left_only or role.right_only)]
    return len(roles) == len(shared) + 2 and all(role.left_group == role.right_group for role in shared)


def _sorted_in_groups(step: Step, labels: Sequence[int]) -> Labels:
    return _placed(step, sorted(zip(labels, step.groups)))


def _placed(step: Step, labelled: Sequence[tuple[int, int]]) -> Labels:
    """Puts each (label, group) on the next axis of its group."""
    waiting: dict[int, list[int]] = {}
    for label, group in reversed(labelled):
        waiting.setdefault(group, []).append(label)
    return tuple([waiting[group].pop() for group in step.groups])


def _laid_out(step: Step, groups: Sequence[int], rank: int) -> Labels:
    """Uses symmetry to put the summed labels last, or else first, so that no copy is needed."""
    labels = [label for label, group in enumerate(groups) if group != _ABSENT]
    summed_first = sorted(labels, key=lambda label: label < rank)
    for order in (labels, summed_first):
        if [groups[label] for label in order] == list(step.groups):
            return tuple(order)
    return _placed(step, [(label, groups[label]) for label in labels])
