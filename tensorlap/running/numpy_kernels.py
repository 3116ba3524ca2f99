"""The NumPy back end: reshapes, matrix products and lookups."""

import operator
from functools import partial
from math import prod
from typing import Any

import numpy as np

from tensorlap.algebra.polynomial import Rational
from tensorlap.planning import nodes
from tensorlap.planning.nodes import Contract, Node, Shape
from tensorlap.running import factoring, lookups
from tensorlap.running.kernels import Kernels, equation_of
from tensorlap.running.numpy_costs import MatrixProduct, NumpyCosts, as_matrix_product, is_listed
from tensorlap.running.script import Code, Kernel, Script
from tensorlap.running.sources import Array

_SMALL = 4096
_CACHED = 2**16
#: A running total in float32 can lose a rounding for each term. BLAS keeps several.
_LONGEST_SUM = 2**15
_LONGEST_BLAS_SUM = 2**19
#: Before this version, `dot` did not report an overflow or underflow.
_DOT_REPORTS = np.lib.NumpyVersion(np.__version__) >= "2.3.0"
#: An object's size has no bound. This is a small Fraction's, with its pointer.
_BYTES_PER_OBJECT = 128
_call_in_ufunc: Kernel = np.frompyfunc(operator.call, 1, 1)


class NumpyKernels(Kernels):
    def __init__(self, dtype: np.dtype[Any]) -> None:
        is_native = dtype.kind == "f"
        super().__init__(np, NumpyCosts(dtype.itemsize if is_native else _BYTES_PER_OBJECT, is_native))
        self.dtype = dtype

    def code(self, node: Node, script: Script) -> Code:
        match node:
            case nodes.Tabulated():
                return Code(script.constant(self.cast(node.table.values)))
            case nodes.Gather():
                return lookups.gather(node, script)
            case nodes.Scatter() | nodes.SparseProduct():
                return script.call(partial(_reporting, lookups.adder(node, self.dtype)), node)
            case nodes.Monomials():
                return script.call(lookups.multiplier(node), node)
            case nodes.SparseMatrix():
                return script.call(lookups.densifier(node), node)
            case nodes.Sum() | nodes.Magnitude() if self.costs.is_native and is_listed(node):
                return self._listed_sum(node, script)
            case nodes.Magnitude():
                return self.sum(node, script, "abs({})")
            case nodes.Largest():
                summed = tuple(axis for axis, label in enumerate(node.subscripts[0]) if label >= node.rank)
                return Code(f"{script.view(node.operands[0])}.max({summed})")
            case nodes.Root():
                root_of = factoring.root_kernel(node.shape, node.inverted, self.dtype)
                return script.call(partial(factoring.reporting_range, root_of), node)
            case nodes.Invert(operands=(_, root)):
                if root.rank == 2 and node.size <= _SMALL:
                    return self._dot(node, script.view(root), script.member(script.view(root), "T"), script)
                return script.call(factoring.inverse_from_root, node)
            case nodes.Sandwich():
                return script.call(factoring.sandwich, node)
            case nodes.LogDet(operands=(_, root)):
                return Code(f"-2 * {script.constant(np.log)}({script.view(root)}.diagonal()).sum(-1)")
            case nodes.Cofactors():
                return script.call(factoring.cofactors, node)
            case nodes.Conditioning():
                return script.call(factoring.conditioning, node)
            case nodes.Ask():
                return script.call(partial(self._asked, node.order, node.loops), node)
        return super().code(node, script)

    def cast(self, array: Array) -> Array:
        return np.asarray(array, self.dtype)[()]

    def fill(self, value: Any, node: Node, script: Script) -> Code:
        return Code(script.constant(np.broadcast_to(np.asarray(value, self.dtype), node.shape)[()]))

    def identity(self, node: Node, script: Script) -> Code:
        make = partial(np.eye, node.shape[0], dtype=self.dtype)
        return script.call(make, node) if node.size > _SMALL else Code(script.constant(make()))

    def copy(self, node: Node, script: Script) -> Code:
        return Code(f"{script.view(node.operands[0])}.copy()")

    def rough_inverses(self, matrices: Array) -> Array:
        return factoring.reporting_range(factoring.inverses, matrices)

    def _asked(self, order: int, loops: int, source: Any, *metric: Array) -> Array:
        return self.cast(source.traced(order, loops, *metric) if loops else source[order])

    def contract(self, node: Contract, script: Script) -> Code:
        if len(node.operands) == 2 and node.size <= _SMALL and all(node.subscripts):
            left, right = node.operands
            if node.subscripts[0] + node.subscripts[1] == node.axes:
                column, row = script.view(left, (left.size, 1)), script.view(right, (1, right.size))
                return self._dot(node, column, row, script, (left.size, right.size))
        # Broadcasting copies through a buffer when the last axis is short, and `einsum` does not.
        is_outer = node.size > _SMALL and all(0 < operand.rank < node.rank for operand in node.operands)
        return self.einsum(node, script) if is_outer else super().contract(node, script)

    def einsum(self, node: Contract, script: Script) -> Code:
        if node.subscripts == ((0, 0),) and node.rank:
            return Code(script.member(script.view(node.operands[0]), "diagonal()"))
        product = as_matrix_product(node)
        if self.dtype == np.float32 and node.sums:
            length = prod(node.extents.values()) // node.size
            if length > (_LONGEST_BLAS_SUM if product else _LONGEST_SUM):
                return script.call(partial(_accumulated_in_double, equation_of(node)), node)
        if product:
            return self._matrix_product(node, product, script)
        if self.costs.is_native and len(node.operands) == 2:
            return script.call(partial(_reporting, np.einsum, equation_of(node)), node)
        return super().einsum(node, script)

    def _matrix_product(self, node: Contract, product: MatrixProduct, script: Script) -> Code:
        stacked, rows, columns, summed = product
        sides = [
            (rows, node.operands[0], node.subscripts[0]),
            (columns, node.operands[1], node.subscripts[1]),
        ]
        if rows and columns and rows[-1] > columns[-1]:
            sides.reverse()  # The result's last axis should be the one that is contiguous.
        (rows, left, on_left), (columns, right, on_right) = sides

        def merged(*blocks: list[int]) -> Shape:
            """One axis for each block. Outside a stack, a matrix with no rows or columns is a vector."""
            return tuple(prod(node.extents[label] for label in block) for block in blocks if block or stacked)

        def matrix(operand: Node, labels: tuple[int, ...], first: list[int], second: list[int]) -> str:
            if first and second and list(labels) == stacked + second + first:
                return script.member(
                    script.view(operand, merged(stacked, second, first)), "mT" if stacked else "T"
                )
            order = [labels.index(label) for label in stacked + first + second]
            shape = merged(stacked, first, second)
            if order != sorted(order) and operand.size <= _SMALL:
                places = np.arange(operand.size).reshape(operand.shape).transpose(order).reshape(shape)
                return f"{script.view(operand, (operand.size,))}[{script.constant(places.copy())}]"
            return script.permuted(operand, order, shape)

        a, b = matrix(left, on_left, rows, summed), matrix(right, on_right, summed, columns)
        if left is right and node.size > max(left.size, _SMALL // 4):
            b += ".copy()"  # NumPy would compute one triangle, and spend longer mirroring it.
        made, flat = stacked + rows + columns, merged(stacked, rows, columns)
        if stacked:
            code = Code(f"{script.constant(_stacked_product)}({a}, {b})", flat)
        elif node.size <= _SMALL and max(left.size, right.size) <= _CACHED:
            code = self._dot(node, a, b, script, flat)
        else:
            code = Code(f"({a} @ {b})", flat)
        if made == sorted(made):
            return code
        shape = tuple(node.shape[label] for label in made)
        return Code(f"{code.text}.reshape({shape}).transpose({tuple(map(made.index, node.axes))})")

    def _dot(self, node: Node, left: str, right: str, script: Script, shape: Shape | None = None) -> Code:
        """For small arrays: `dot` has less overhead than `@`, but clears its result first."""
        if not _DOT_REPORTS:
            return Code(f"({left} @ {right})", shape)
        shape = node.shape if shape is None else shape
        buffer = (
            script.buffer(node, shape, partial(np.empty, dtype=self.dtype)) if self.costs.is_native else None
        )
        return Code(f"{script.member(left, 'dot')}({right}, {buffer})", shape, buffer)

    def _listed_sum(self, node: nodes.Sum | nodes.Magnitude, script: Script) -> Code:
        flat = (node.size,) if node.rank else ()
        operands = ", ".join(script.view(operand, flat) for operand in node.operands)
        terms = f"{script.constant(np.array)}(({operands}))"
        terms = terms if node.rank else script.shared(terms)
        weights = script.constant(self.cast([self.number(c) for c in node.coefficients]))
        return self._dot(
            node, weights, terms if isinstance(node, nodes.Sum) else f"abs({terms})", script, flat
        )

    def number(self, value: Rational) -> Any:
        if 0 < max(value, -value) < float(np.finfo(self.dtype).tiny):
            raise OverflowError
        return float(value)


def _accumulated_in_double(equation: str, *operands: Array) -> Array:
    return np.einsum(equation, *operands, dtype=np.float64).astype(np.float32)


def _reporting(kernel: Kernel, *operands: Any) -> Array:
    """`einsum` and SciPy never report an overflow or underflow, but a ufunc reports any that it spans."""
    return _call_in_ufunc(partial(kernel, *operands))


def _stacked_product(*stacks: Array) -> Array:
    """BLAS needs each matrix to have one contiguous axis."""
    left, right = (a if a.itemsize in a.strides[1:] else a.copy() for a in stacks)
    return left @ right
