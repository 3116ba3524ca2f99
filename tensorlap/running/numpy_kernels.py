"""The NumPy kernels: reshapes and matrix products, with the batch axis last."""

from collections.abc import Sequence
from functools import partial
from math import prod
from operator import methodcaller
from typing import Any

import numpy as np

from tensorlap.planning.steps import Step
from tensorlap.running import distinct
from tensorlap.running.executor import Kernel
from tensorlap.running.kernels import Kernels, View, applied, equation_of
from tensorlap.running.sources import Array

_BATCH = 1000
_SMALL_MATRIX = 8


class NotDefinite(Exception):
    """A plan tried to whiten by a matrix that has no Cholesky factor."""


class NumpyKernels(Kernels):
    def __init__(self, dtype: np.dtype[Any]) -> None:
        super().__init__(np)
        self.dtype = dtype

    def permuted(self, order: Sequence[int]) -> View:
        return methodcaller("transpose", tuple(order))

    def cast(self, array: Array) -> Array:
        return np.asarray(array, self.dtype)[()]

    def load(self, step: Step) -> Kernel:
        return lambda array: np.ascontiguousarray(array.reshape(len(array), -1).T).reshape(*step.shape, -1)

    def fill(self, step: Step) -> Kernel:
        filled = np.broadcast_to(np.array(self.number(step.detail), self.dtype), step.shape)[()]
        return lambda: filled

    def identity(self, step: Step) -> Kernel:
        make = partial(np.eye, step.shape[0], dtype=self.dtype)
        if step.size > 4096:
            return make
        small = make()
        return lambda: small

    def einsum(self, step: Step) -> Kernel:
        if step.is_matrix_product:
            return self._matrix_product(step)
        return partial(np.einsum, equation_of(step), order="C")

    def _matrix_product(self, step: Step) -> Kernel:
        left, right = ([*labels, *[_BATCH] * a.batched] for labels, a in zip(step.subscripts, step.operands))
        extents = {**step.extents, _BATCH: -1}
        summed = list(range(step.rank, len(step.extents)))
        stacked = [label for label in range(step.rank) if label in left and label in right]
        rows, columns = sorted(set(left) - set(right)), sorted(set(right) - set(left))

        def merged(*blocks: list[int]) -> tuple[int, ...]:
            return tuple(max(-1, prod(extents[label] for label in block)) for block in blocks if block)

        def as_matrix(labels: list[int], *blocks: list[int]) -> View | None:
            shape = merged(*blocks)
            order = [labels.index(label) for block in blocks for label in block]
            return self.view(order, None if len(shape) == len(labels) else shape)

        shape = (*step.shape, *[-1] * step.batched)
        after = None if len(merged(stacked, rows, columns)) == len(shape) else methodcaller("reshape", shape)
        product = np.matmul if stacked or step.size > 4096 else np.ndarray.dot
        return applied(
            product, as_matrix(left, stacked, rows, summed), as_matrix(right, stacked, summed, columns), after
        )

    def invert_stack(self, matrices: Array) -> Array:
        try:
            return np.linalg.inv(matrices)
        except np.linalg.LinAlgError:
            # NaN stands where an inverse would, and the checks then name the matrix.
            singular = (np.linalg.slogdet(matrices)[0] == 0)[..., None, None]
            stand_in = np.eye(matrices.shape[-1], dtype=self.dtype)
            return np.where(singular, np.nan, np.linalg.inv(np.where(singular, stand_in, matrices)))

    def root(self, step: Step) -> Kernel:
        inverted = step.detail
        if step.batched and step.shape[0] <= _SMALL_MATRIX:

            def many(matrices: Array) -> Array:
                lower, inverse_upper, pivots = factor_small(matrices)
                if not (pivots > 0).all():
                    raise NotDefinite
                return inverse_upper if inverted else lower

            return many

        def factor(matrices: Array) -> Array:
            try:
                lower = np.linalg.cholesky(matrices)
                # An upper triangle is inverted without pivoting, so the parameters' units cannot matter.
                return np.linalg.inv(lower.mT) if inverted else lower
            except np.linalg.LinAlgError:
                raise NotDefinite from None

        return self._on_stack(step, factor)

    def trace(self, step: Step) -> Kernel:
        tensor, metric = step.operands
        return distinct.tracer(tensor.shape, step.detail, tensor.batched, metric.batched, self.dtype)

    def ask(self, step: Step) -> Kernel:
        order, loops = step.detail
        if loops:
            return lambda source, metric: self.cast(source.traced(order, loops, metric))
        return lambda source: self.cast(source[order])


def factor_small(matrices: Array) -> tuple[Array, Array, Array]:
    """The Cholesky factor, its inverse transposed, and the pivots, of matrices whose batch axis is last.

    LAPACK spends a microsecond on each matrix, which is far more than a 2 x 2 one needs.
    """
    size = len(matrices)
    lower, inverse_upper = np.zeros_like(matrices), np.zeros_like(matrices)
    pivots = np.empty_like(matrices[0])
    for j in range(size):
        column = (
            matrices[j:, j] - np.einsum("ik...,k...->i...", lower[j:, :j], lower[j, :j])
            if j
            else matrices[:, 0]
        )
        pivots[j] = column[0]
        scale = inverse_upper[j, j] = 1 / np.sqrt(column[0])
        lower[j:, j] = column * scale
        if j:
            inverse_upper[:j, j] = np.einsum("ik...,k...->i...", inverse_upper[:j, :j], lower[j, :j]) * -scale
    return lower, inverse_upper, pivots
