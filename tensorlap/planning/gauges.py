"""Adds the few numbers that say, cheaply, whether rounding can have spoilt a result.

Digits are lost in three ways. A sum cancels, and keeps the error of its terms. A divisor, or the argument
of a function, has cancelled, so that this error becomes one of the result. Or a matrix is badly conditioned,
and a tensor of order k that meets its inverse loses about cond^(k/2).

So the plan also gives the size of each output's terms, and one amplification, the product of a gauge for
each divisor and matrix. They only ever clear a result. `running/accuracy.py` looks into the others.
"""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import reduce

from tensorlap.algebra.conditions import Condition
from tensorlap.planning import nodes
from tensorlap.planning.builder import Builder, Operand, whole
from tensorlap.planning.costs import flops
from tensorlap.planning.lowering import Lowering
from tensorlap.planning.nodes import Contract, Map, Node, Power, Sum, in_order, unknown

#: What a broken condition adds to the amplification: more than any precision can bear.
_BROKEN = 10**30
_SMALL = 10_000


def amplification(
    lowering: Lowering, outputs: list[Node], conditions: Sequence[Condition], for_gradients: bool
) -> Node:
    builder = lowering.builder
    looked_at, breaches = list(outputs), []
    for condition in conditions:
        subject = lowering.subject(condition)
        if condition.over is None:
            breaches.append((_BROKEN, whole(subject)))
        elif condition.requirement == "semidefinite":
            looked_at.append(
                builder.shared(nodes.Conditioning((subject,), subject.shape[2:], subject.axes[:-2]))
            )
        else:
            operands = lowering.tensors.factorised(subject)
            looked_at.append(builder.invert(*operands))
            if len(operands) == 1 and condition.requirement != "invertible":
                # Without a Cholesky factor, signs are for the careful checks to settle.
                breaches.append((_BROKEN, whole(_wrong_signs(builder, subject, condition))))
    factors = _amplifications(builder, in_order(looked_at), for_gradients)
    product = reduce(builder.times, map(whole, factors)) if factors else whole(builder.fill(1))
    return builder.combine([(1, product), *breaches], {})


def sizes_of_terms(
    builder: Builder, outputs: list[Node], gradients: list[Node], conditions: Sequence[Condition]
) -> list[Node]:
    """For each result, the size of its terms, or 0 if it is not known to have any that can cancel."""
    plan = in_order(outputs)
    has_matrices = any(isinstance(node, nodes.MatrixNode) for node in plan)
    is_plain = not (has_matrices or any(condition.over for condition in conditions))
    # Sizing the terms of a contraction doubles its cost, and beside an inverse or a covariance it
    # would overstate them.
    is_small = sum(map(flops, plan)) <= _SMALL and all(output.rank < 2 for output in outputs)
    terms = _Terms(builder, through_contractions=is_plain and is_small)
    sizes = []
    for result in outputs + gradients:
        is_sized = (is_plain or result in outputs) and terms.may_cancel(result)
        parts = [_largest(builder, terms.size(result))] if is_sized else []
        if is_plain and not is_small and result in outputs and result.rank < 2:
            parts += _bound(builder, result)
        sizes.append(builder.combine([(1, whole(part)) for part in parts], {}) if parts else builder.fill(0))
    return sizes


def _bound(builder: Builder, result: Node) -> list[Node]:
    """Cauchy and Schwarz's bound, if it is a chain of contractions. That takes a pass over each end."""
    chain = in_order([result], known={n for n in in_order([result]) if not isinstance(n, Contract | Sum)})
    if sum(isinstance(node, Contract) and node.sums for node in chain) < 2:
        return []
    bounds: dict[Node, Operand] = {}
    for node in chain:
        for end in [operand for operand in node.operands if operand not in bounds]:
            bounds[end] = whole(
                builder.power(builder.multiply(whole(end), whole(end), ()).node, Fraction(1, 2))
            )
        parts = [bounds[operand] for operand in node.operands]
        if isinstance(node, Sum):
            bounds[node] = whole(
                builder.combine([(max(c, -c), a) for c, a in zip(node.coefficients, parts)], {})
            )
        else:
            bounds[node] = reduce(builder.times, parts)
    return [bounds[result].node]


def _wrong_signs(builder: Builder, matrix: Node, condition: Condition) -> Node:
    if condition.requirement == "definite":
        return builder.fill(1)
    logarithm = builder.shared(nodes.LogDet((matrix,), matrix.shape[2:], matrix.axes[:-2]))
    # Zero, or NaN where a determinant is negative.
    return builder.combine([(0, builder.reduce(whole(logarithm), ()))], {})


def _amplifications(builder: Builder, plan: list[Node], for_gradients: bool) -> list[Node]:
    terms = _Terms(builder, through_contractions=True)
    scalars: dict[Node, None] = {}
    matrices: dict[Node, None] = {}
    for node in plan:
        operand = node.operands[0] if node.operands else node
        if isinstance(node, nodes.Invert | nodes.LogDet):
            matrices[_conditioning(builder, terms, builder.invert(*node.operands))] = None
        elif isinstance(node, nodes.Root) and node.inverted:
            matrices[_conditioning(builder, terms, builder.invert(operand, node))] = None
        elif isinstance(node, nodes.Conditioning):
            matrices[_largest(builder, node)] = None
        elif _amplifies(node) and terms.may_cancel(operand):
            size = whole(terms.size(operand))
            if isinstance(node, Map) and node.function == "exp":
                gauge = builder.combine(
                    [(1, whole(_largest(builder, size.node))), (1, whole(builder.fill(1)))], {}
                )
            else:
                reciprocal = whole(builder.power(builder.map(operand, "abs"), -1))
                gauge = _largest(builder, builder.times(size, reciprocal).node)
            scalars[gauge] = None
    # An inverse that is not split between the tensors at its ends costs half an order more, and a
    # gradient has one more inverse.
    is_split = all(len(node.operands) == 2 for node in plan if isinstance(node, nodes.Invert))
    order = max(4, max(node.rank for node in plan) + (not is_split) + 2 * for_gradients)
    return [*scalars, *(builder.power(gauge, Fraction(order, 2)) for gauge in matrices)]


def _amplifies(node: Node) -> bool:
    if isinstance(node, Power):
        return node.exponent < 0 or node.exponent.denominator != 1
    return isinstance(node, Map) and node.function in ("exp", "log")


def _conditioning(builder: Builder, terms: "_Terms", inverse: Node) -> Node:
    """About the condition number in the best units. It is 1 for a diagonal matrix."""
    matrix = inverse.operands[0]
    stack = matrix.axes[2:]
    if len(inverse.operands) == 2:
        # The sum of the variance inflation factors.
        size = terms.size(matrix) if terms.may_cancel(matrix) else matrix
        pair = Operand(inverse, (0, 0)), Operand(_diagonal(builder, size), (0,))
    else:
        pair = Operand(builder.map(inverse, "abs"), (1, 0, *stack)), whole(terms.size(matrix))
    trace = _largest(builder, builder.multiply(*pair, stack).node)
    return builder.combine([(1, whole(trace)), (1, whole(builder.fill(1 - matrix.shape[0])))], {})


def _largest(builder: Builder, node: Node) -> Node:
    return builder.shared(nodes.Largest((node,), (), (), (node.axes,))) if node.rank else node


def _diagonal(builder: Builder, matrix: Node) -> Node:
    """A matrix's diagonal, if possible without the rest of it."""
    if isinstance(matrix, Map):
        return builder.map(_diagonal(builder, matrix.operands[0]), matrix.function)
    if not isinstance(matrix, Sum | Contract) or matrix in builder.committed:
        return builder.arranged(Operand(matrix, (0, 0)), [0])
    operands = [
        whole(_diagonal(builder, operand))
        if sorted(labels) == [0, 1]
        else Operand(operand, tuple(0 if label == 1 else label for label in labels))
        for operand, labels in zip(matrix.operands, matrix.subscripts)
    ]
    if isinstance(matrix, Sum):
        return builder.combine(list(zip(matrix.coefficients, operands)), {0: matrix.shape[0]})
    if len(operands) == 1:
        return builder.arranged(operands[0], [0])
    return builder.multiply(operands[0], operands[1], [0]).node


class _Terms:
    """The size of the terms that make each entry of a node: its value if nothing had cancelled."""

    def __init__(self, builder: Builder, through_contractions: bool) -> None:
        self._builder = builder
        self._through_contractions = through_contractions
        #: None where nothing can cancel.
        self._sizes: dict[Node, Node | None] = {}

    def may_cancel(self, node: Node) -> bool:
        for earlier in in_order([node], self._sizes):
            self._sizes[earlier] = self._rule(earlier)
        return self._sizes[node] is not None

    def size(self, node: Node) -> Node:
        self.may_cancel(node)
        return self._known(node)

    def _known(self, node: Node) -> Node:
        return self._sizes[node] or self._builder.map(node, "abs")

    def _rule(self, node: Node) -> Node | None:
        builder = self._builder
        cancels = any(self._sizes[operand] for operand in node.operands)
        match node:
            case Sum():
                coefficients = tuple(-c if c < 0 else c for c in node.coefficients)
                if not node.rank and len(node.operands) > 1:
                    terms = tuple(self._sizes[operand] or operand for operand in node.operands)
                    return builder.shared(nodes.Magnitude(terms, (), (), node.subscripts, coefficients))
                return (
                    self._of_sizes(replace(node, coefficients=coefficients))
                    if cancels or node.operands[1:]
                    else None
                )
            case Map(function="log") | nodes.LogDet():
                parts = [(1, whole(builder.map(node, "abs"))), (1, whole(builder.fill(1)))]
                return builder.combine(parts, whole(node).extents)
            case nodes.Determinant():
                [matrix] = node.operands
                slopes = builder.map(builder.cofactors(matrix), "abs")
                return builder.multiply(whole(slopes), whole(self._known(matrix)), matrix.axes[2:]).node
            case Contract(sums=True) | nodes.Scatter() | nodes.SparseProduct():
                # One pass over a sum that may have cancelled is cheap to follow, and overstates nothing.
                is_linear = flops(node) <= 2 * sum(operand.size for operand in node.operands)
                follows = is_linear and sum(bool(self._sizes[operand]) for operand in node.operands) == 1
                return self._of_sizes(node) if self._through_contractions or follows else None
            case Power() if node.exponent < 0:
                return None
            case Power() if cancels and node.exponent < 1:
                # The root of a few roundings is itself on the edge of what counts as zero.
                return builder.combine([(4, whole(self._of_sizes(node)))], whole(node).extents)
            case Contract() | Power() | nodes.Gather() | nodes.Monomials():
                return self._of_sizes(node) if cancels else None
            case Map() | nodes.Root() | nodes.Invert() | nodes.Ask() | nodes.SparseMatrix():
                return None
            case nodes.Read() | nodes.Fill() | nodes.Pi() | nodes.Identity() | nodes.Tabulated():
                return None
        raise unknown(node, "sizing terms")

    def _of_sizes(self, node: Node) -> Node:
        return self._builder.shared(replace(node, operands=tuple(map(self._known, node.operands))))
