"""NumPy's kernels for the nodes that go by a table."""

from functools import cache, reduce
from math import prod
from typing import Any

import numpy as np

from tensorlap.planning.distinct import count, multisets
from tensorlap.planning.nodes import (
    Gather,
    Lookup,
    Monomials,
    Read,
    Scatter,
    Shape,
    SparseMatrix,
    SparseProduct,
    viewed,
)
from tensorlap.running.script import Code, Kernel, Script
from tensorlap.running.sources import Array

_FEW = 2**14


def _flattened(node: Lookup) -> Shape:
    shape = node.operands[0].shape
    return (*shape[: node.axis], prod(node.old_shape), *shape[node.axis + node.count :])


def gather(node: Gather, script: Script) -> Code:
    [operand], axis, table, flat = node.operands, node.axis, node.sources.values, _flattened(node)
    if node.size >= operand.size or not isinstance(viewed(operand), Read):
        return Code(f"{script.view(operand, flat)}.take({script.constant(table)}, {axis}, None, 'clip')")

    @cache
    def places() -> tuple[Any, ...]:
        return (*[slice(None)] * axis, *np.unravel_index(table, node.old_shape))

    without_repeats = cache(lambda: np.unique(table, return_inverse=True))

    def few(array: Array) -> Array:
        """`take` would first copy the whole of an argument that is not contiguous."""
        if array.flags.c_contiguous:
            return array.reshape(flat).take(table, axis, None, "clip")
        if len(flat) == 2 and not axis and np.moveaxis(array, -1, 0).flags.c_contiguous:
            # A stack whose problems lie one after another: each is read once, and in one go.
            distinct, repeats = without_repeats()
            rows = array.reshape(flat).T.take(distinct, 1, None, "clip")
            return np.ascontiguousarray(rows.T).take(repeats.reshape(table.shape), 0, None, "clip")
        return array[places()]

    return script.call(few, node)


def multiplier(node: Monomials) -> Kernel:
    size = node.old_shape[0]
    if node.size <= _FEW:
        factors = multisets(size, node.degree)
        return lambda array: reduce(np.multiply, array.take(factors, 0))

    def in_one_pass(array: Array) -> Array:
        """Those that start with an index are its entry times the last few of the degree before."""
        products = array = np.ascontiguousarray(array)
        for degree in range(1, node.degree):
            lower, products = products, np.empty((count(size, degree + 1), *array.shape[1:]), array.dtype)
            start = 0
            for index in range(size):
                length = count(size - index, degree)
                np.multiply(array[index], lower[-length:], out=products[start : start + length])
                start += length
        return products

    return in_one_pass


def adder(node: Scatter | SparseProduct, dtype: np.dtype[Any]) -> Kernel:
    targets, length = node.targets.values.reshape(-1), prod(node.new_shape)
    sources = node.sources.values if isinstance(node, SparseProduct) else np.arange(len(targets))
    flat, shape, axis = _flattened(node), node.shape, node.axis

    def of_a_vector(array: Array, *weights: Array) -> Array:
        terms = array.take(sources) * weights[0] if weights else array.reshape(-1)
        return np.bincount(targets, terms, length).astype(dtype, copy=False).reshape(shape)

    if len(flat) == 1:
        return of_a_vector
    from scipy.sparse import csr_array

    order = np.argsort(targets, kind="stable")
    starts = np.append(0, np.cumsum(np.bincount(targets, minlength=length)))
    ones = csr_array((np.ones(len(order), dtype), sources[order], starts), (length, flat[axis]))

    def of_rows(array: Array, *weights: Array) -> Array:
        matrix = csr_array((weights[0][order], ones.indices, ones.indptr), ones.shape) if weights else ones
        rows = np.moveaxis(array.reshape(flat), axis, 0)
        added = (matrix @ rows.reshape(len(rows), prod(rows.shape[1:]))).reshape(length, *rows.shape[1:])
        return np.moveaxis(added, 0, axis).reshape(shape)

    return of_rows


def densifier(node: SparseMatrix) -> Kernel:
    places = node.pattern.flat((0, 1))

    def run(stored: Array) -> Array:
        dense = np.zeros(node.size, stored.dtype)
        dense[places] = stored
        return dense.reshape(node.shape)

    return run
