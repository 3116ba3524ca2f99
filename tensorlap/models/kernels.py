"""The compiled derivatives of one JAX program. They take its data as arguments, so new data reuse them."""

from collections.abc import Callable, Hashable
from functools import cached_property, partial
from math import prod
from typing import Any

import numpy as np

from tensorlap.models.jaxprs import Size, divisors, fingerprint, import_jax, on_host, replay, shakable
from tensorlap.running.sources import Array, Floats

#: Points and directions are taken in batches that keep each intermediate near this many numbers.
_BATCH_ENTRIES = 2**17
_LARGEST_BATCH = 64
_VALUE_BATCH = 16
_CALL_ENTRIES = 2**13
_QUICK = 2e4
_MOST_ITEMS = 256
_HESSIAN_ENTRIES = 2**21
#: XLA's time grows much faster than a program's length. Order 6 of `betaln` has 30,000 operations.
_LONGEST_COMPILED = 6000
#: The operations in a gradient whose derivatives to order 6 compile in a second, or to order 4 in a few.
_SHORT = 30
_MIDDLING = 400
#: With this many parameters, whole Hessians along every axis cost more than that compiling.
_MANY = 40
#: Each of these hides a long program.
_OPAQUE = {"scan", "while", "cond", "custom_vjp_call", "custom_linear_solve"}


class Looped:
    """A function compiled once for any number of items. A call to JAX costs more than a small item does."""

    def __init__(self, function: Callable[..., Array], constants: list[Any], item: Any, *rest: Any) -> None:
        jax = import_jax()
        trace = jax.make_jaxpr(function)(constants, item, *rest)
        self._item, result = item.shape, trace.out_avals[0]
        self.results: int = result.shape[-1]
        self._capacity = int(np.clip(_CALL_ENTRIES // max(item.size, result.size), 1, _MOST_ITEMS))

        def loop(
            count: Array, shake: Array | None, constants: list[Array], items: Array, *rest: Array
        ) -> Array:
            def step(k: Array, results: Array) -> Array:
                inputs = [*trace.consts, *constants, items[k], *rest]
                return results.at[k].set(replay(trace.jaxpr, inputs, shake)[0])

            return jax.lax.fori_loop(0, count, step, jax.numpy.zeros((len(items), *result.shape)))

        self._loop = jax.jit(loop)

    def __call__(
        self, constants: list[Array], points: Floats, *rest: Floats, shake: float | None = None
    ) -> Floats:
        """The result for each point. The last is repeated to fill its item."""
        each = prod(self._item[:-1])
        size = each * self._capacity

        def call(part: Floats) -> Floats:
            count, padded = -(-len(part) // each), np.zeros((size, points.shape[1]))
            padded[: len(part)], padded[len(part) : count * each] = part, part[-1]
            items = padded.reshape(self._capacity, *self._item)
            results = np.asarray(self._loop(count, shake, constants, items, *rest))
            return results.reshape(size, *results.shape[len(self._item) :])[: len(part)]

        return np.concatenate([call(points[first : first + size]) for first in range(0, len(points), size)])


class Kernels:
    """`run` maps the constants and a point to a vector. The last constant picks the entry to differentiate.

    Make and call them all with JAX's 64-bit mode on.
    """

    def __init__(self, run: Callable[[list[Array], Array], Array], types: list[Any], size: Size) -> None:
        self._run = run
        #: The shapes and types of the constants, and last of the point.
        self._types = types
        self.size = size
        largest = max(size.largest, types[-1].size)
        self.batch = int(np.clip(_BATCH_ENTRIES // largest, 1, _LARGEST_BATCH))
        self._columns = max(1, _HESSIAN_ENTRIES // largest)
        #: Whether a Hessian takes less time than a call to JAX does.
        self.is_quick = size.work * types[-1].size < _QUICK and size.operations.isdisjoint(_OPAQUE)
        self._traces: dict[int, Any] = {}
        self._directional: dict[int, Any] = {}
        self._rowwise: dict[int, Any] = {}

    def gradient_fingerprint(self) -> Hashable:
        trace = self._trace(1)
        return fingerprint(trace.jaxpr, with_rules=False), *(on_host(c).tobytes() for c in trace.consts)

    def nests(self, highest: int) -> bool:
        """Whether nested derivatives to that order are quicker than interpolating the Hessian."""
        with import_jax().enable_x64(True):
            length = len(self._trace(1).eqns)
        if highest <= 4 and self._types[-1].size >= _MANY and self.size.operations.isdisjoint(_OPAQUE):
            return length <= _MIDDLING
        return self.size.is_elementary and length <= _SHORT

    @cached_property
    def logarithm(self) -> "Kernels":
        log = import_jax().numpy.log
        return Kernels(lambda *arguments: log(self._run(*arguments)), self._types, self.size)

    @cached_property
    def divisors(self) -> "Kernels":
        """Of what is 0 at a pole: the reciprocal of each entry, and then all that the program divides by."""
        jax = import_jax()
        with jax.enable_x64(True):
            trace = jax.make_jaxpr(self._run)(self._types[:-1], self._types[-1])

        def run(constants: list[Array], point: Array) -> Array:
            inputs = [*trace.consts, *constants, point]
            result, *rest = replay(trace.jaxpr, inputs, also=divisors(trace.jaxpr))
            return jax.numpy.concatenate([1 / result, *(each.ravel() for each in rest)])

        return Kernels(run, self._types, self.size)

    @cached_property
    def values(self) -> "Looped":
        """From the constants and points, which are taken a batch at a time."""
        point = self._types[-1]
        batch = import_jax().ShapeDtypeStruct((min(self.batch, _VALUE_BATCH), point.size), point.dtype)
        with import_jax().enable_x64(True):
            return Looped(import_jax().vmap(self._run, (None, 0)), self._types[:-1], batch)

    @cached_property
    def curvature(self) -> "Looped":
        """From the constants, points and a square basis: each gradient and, below it, the Hessian in it.

        If the program `is_quick`, a last row holds its value.
        """
        jax = import_jax()

        def both(constants: list[Array], point: Array, basis: Array) -> Array:
            change = partial(self._next, 1, constants, point, [])
            if len(basis) <= self._columns:
                gradients, changes = jax.vmap(change)(basis.T)
            else:
                gradients, changes = jax.lax.map(change, basis.T, batch_size=self._columns)
            rows = jax.numpy.vstack([gradients[0], changes]) @ basis
            if self.is_quick:
                return jax.numpy.vstack([rows, jax.numpy.full(len(basis), self._scalar(constants, point))])
            return rows

        *constants, point = self._types
        return Looped(both, constants, point, jax.ShapeDtypeStruct((point.size,) * 2, point.dtype))

    def directional(self, order: int) -> Any:
        """From constants, a point, a batch of order - 1 directions and a shake: the gradient's change."""
        jax = import_jax()
        if order not in self._directional:
            trace = self._trace(order)

            def along(constants: list[Array], point: Array, directions: Array, shake: Array) -> Array:
                return replay(trace.jaxpr, [*trace.consts, *constants, point, *directions], shake)[0]

            kernel = jax.vmap(along, (None, None, 0, None))
            self._directional[order] = jax.jit(kernel) if len(trace.eqns) <= _LONGEST_COMPILED else kernel
        return self._directional[order]

    def rowwise(self, highest: int) -> Any:
        """Where entry k depends on coordinate k alone: each one's derivatives, of orders 1 to `highest`."""
        jax = import_jax()

        def next_order(lower: Callable[[Array], Array], point: Array) -> Callable[[Array], Array]:
            trace = jax.make_jaxpr(jax.grad(lambda at: lower(at).sum()))(point)
            return lambda at: replay(trace.jaxpr, [*trace.consts, at])[0]

        def stacked(constants: list[Array], point: Array) -> Array:
            functions: list[Callable[[Array], Array]] = [partial(self._run, constants)]
            for _ in range(highest):
                functions.append(next_order(functions[-1], point))
            return jax.numpy.stack([function(point) for function in functions[1:]])

        if highest not in self._rowwise:
            self._rowwise[highest] = jax.jit(shakable(stacked))
        return self._rowwise[highest]

    def _scalar(self, constants: list[Array], point: Array) -> Array:
        vector = self._run(constants, point)
        return vector[0] if len(vector) == 1 else vector[constants[-1]]

    def _trace(self, order: int) -> Any:
        """The jaxpr of the gradient's derivative along order - 1 directions, made from the one before."""
        jax = import_jax()

        def derived(constants: list[Array], point: Array, directions: list[Array]) -> Array:
            if directions:
                return self._next(order - 1, constants, point, directions[1:], directions[0])[1]
            try:
                return jax.grad(self._scalar, argnums=1)(constants, point)
            except ValueError:  # Only forward mode passes through a `while_loop`.
                return jax.jacfwd(self._scalar, argnums=1)(constants, point)

        if order not in self._traces:
            *constants, point = self._types
            self._traces[order] = jax.make_jaxpr(derived)(constants, point, [point] * (order - 1))
        return self._traces[order]

    def _next(
        self, order: int, constants: list[Array], point: Array, directions: list[Array], direction: Array
    ) -> tuple[Array, Array]:
        """The derivative of that order, and its own along one more direction."""
        jax, trace = import_jax(), self._trace(order)

        def lower(at: Array) -> Array:
            return replay(trace.jaxpr, [*trace.consts, *constants, at, *directions])[0]

        if "custom_vjp_call" in Size.of(trace.jaxpr).operations:
            # Only reverse mode passes through it. The Jacobian is symmetric, so that gives the same.
            value, transposed = jax.vjp(lower, point)
            return value, transposed(direction)[0]
        return jax.jvp(lower, (point,), (direction,))
