"""How NumPy runs each node, as far as the time and memory that it takes depend on that."""

from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

from tensorlap.planning import nodes
from tensorlap.planning.costs import flops, held, over_passes
from tensorlap.planning.nodes import Contract, Labels, Node, is_view, unknown, viewed
from tensorlap.planning.physical import Copy, Loop, Pick
from tensorlap.planning.stacking import SHORTEST_SIDE

_BUFFER = 8192
#: Entries. Picking from a larger array misses the cache.
_CACHED = 2**20
_MANY_TERMS = 8
_FEW_ENTRIES = 1024
#: Where the stack's axis is last, matrices with sides this long repay moving it first.
_WORTH_A_CALL = 8

# Rough times in nanoseconds. Only their ratios matter.
_CALL = 800.0
_BLAS_FLOP = 0.014
_LOOP_FLOP = 0.3
_READ = 0.12
_WRITE = 0.25
_COPY = 0.7
_GATHER = 0.7
_FAR_GATHER = 1.5
_SCATTER = 2.0


class MatrixProduct(NamedTuple):
    """A contraction as a stack of matrix products: the labels that play each part."""

    stacked: list[int]
    rows: list[int]
    columns: list[int]
    summed: list[int]


def as_matrix_product(node: Contract, in_a_stack: bool = False) -> MatrixProduct | None:
    """None unless it is one matrix product, or a stack of ones big enough to be worth a call each."""
    if len(node.operands) != 2 or not node.sums:
        return None
    left, right = node.subscripts
    stacked = [label for label in node.axes if label in left and label in right]
    rows, columns = sorted({*left} - {*right}), sorted({*right} - {*left})
    product = MatrixProduct(stacked, rows, columns, list(range(node.rank, len(node.extents))))
    height, *sides = (prod(node.extents[label] for label in part) for part in product)
    if in_a_stack or (stacked and left[-1] == right[-1] == stacked[-1]):
        lie_in_turn = all(isinstance(viewed(operand), nodes.Read) for operand in node.operands)
        pays = min(sides) >= (SHORTEST_SIDE if lie_in_turn else _WORTH_A_CALL)
    elif stacked:
        pays = bool(rows or columns) and prod(sides) >= 200
    else:
        # Reordering a large array costs more than one inner product of it saves.
        pays = node.rank > 0 or sides[-1] < 5000 or left == right == tuple(product.summed)
    return product if pays and height else None


def is_listed(node: nodes.Indexed) -> bool:
    """Whether a sum has so many like terms that one product with a list of them is quicker."""
    is_small = node.rank > 0 and node.size <= _FEW_ENTRIES
    is_long = len(node.operands) >= (3 if is_small else _MANY_TERMS)
    return is_long and (is_small or node.rank < 2) and set(node.subscripts) == {node.axes}


def time_on_vectors(operations: int, length: int) -> float:
    """Of that many elementwise operations, on the scale of `NumpyCosts.time`."""
    return operations * (_CALL + (2 * _READ + _WRITE) * length)


def _is_reordered(labels: Labels, product: MatrixProduct) -> bool:
    """Whether an operand must be copied before it is a matrix."""
    kept = [label for label in product.rows + product.columns if label in labels]
    return list(labels) not in (
        product.stacked + kept + product.summed,
        product.stacked + product.summed + kept,
    )


@dataclass(frozen=True)
class NumpyCosts:
    """Other array libraries borrow these, with `is_native` false."""

    item_bytes: int
    is_native: bool
    is_stacked: bool = False

    def in_a_stack(self) -> "NumpyCosts":
        return replace(self, is_stacked=True)

    def time(self, node: Node) -> float:
        if isinstance(node, Loop):
            return over_passes(node, self.time)
        if not held(node) or isinstance(node, Pick):
            return 0
        read = sum(operand.size for operand in node.operands)
        return _CALL * (not self.is_stacked) + _WRITE * node.size + self._work(node, read)

    def _work(self, node: Node, read: int) -> float:
        match node:
            case Contract() if as_matrix_product(node, self.is_stacked):
                return _READ * read + _BLAS_FLOP * flops(node) + _COPY * self.scratch(node)
            case Contract(sums=True):
                return _READ * read + _LOOP_FLOP * flops(node) + _CALL * (not self.is_stacked)
            case nodes.Gather():
                # Whole rows move as fast as a copy.
                is_by_rows = self.is_stacked or node.axis + node.count < node.operands[0].rank
                is_cached = node.operands[0].size <= _CACHED
                return (_READ if is_by_rows else _GATHER if is_cached else _FAR_GATHER) * node.size
            case nodes.Monomials():
                return 2 * (_READ * node.size + _CALL * (not self.is_stacked))
            case nodes.Scatter() | nodes.SparseMatrix():
                return _SCATTER * read
            case nodes.SparseProduct():
                return _SCATTER * node.sources.size + _LOOP_FLOP * flops(node)
            case Copy():
                return 2 * _COPY * node.size
            case nodes.Indexed() | nodes.Identity() | nodes.Pi() | nodes.Ask():
                return _READ * read
            case _ if isinstance(node, nodes.MatrixNode):
                is_small = self.is_stacked or node.operands[0].rank > 2
                return (_LOOP_FLOP if is_small else 3 * _BLAS_FLOP) * flops(node)
        raise unknown(node, "NumPy's cost model")

    def scratch(self, node: Node) -> int:
        match node:
            case Contract() if product := as_matrix_product(node, self.is_stacked):
                pairs = zip(node.operands, node.subscripts)
                return sum(a.size for a, labels in pairs if self.is_stacked or _is_reordered(labels, product))
            case Contract():
                return 2 * min(node.size, _BUFFER) if node.rank > 1 and not is_view(node) else 0
            case nodes.Sum() | nodes.Magnitude() if is_listed(node):
                return 2 * len(node.operands) * node.size
            case nodes.Magnitude():
                return 3 * node.size
            case nodes.Sum():
                # Beside the running total stand the next one, and a term times its coefficient.
                first, *later = (coefficient not in (1, -1) for coefficient in node.coefficients)
                return node.size * ((len(later) > 1 or first) + any(later)) if later else 0
            case nodes.Power() | nodes.Map():
                return node.size
            case nodes.Monomials():
                return node.operands[0].size + node.size * (node.degree > 2) + 2 * min(node.size, _BUFFER)
            case nodes.Lookup():
                return min(node.size, node.operands[0].size) + sum(2 * a.size for a in node.operands[1:])
            case nodes.Invert() | nodes.LogDet() if len(node.operands) == 2:
                return 0
            case nodes.Root() | nodes.Sandwich():
                return 2 * node.size
            case _ if isinstance(node, nodes.MatrixNode):
                return 4 * node.operands[0].size
        return 0
