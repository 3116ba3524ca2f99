"""Derivatives of a JAX function, from directional derivatives of its gradient.

With a metric written as the sum over a of ±u_a u_a', the sixth derivative traced three times is a signed
sum of D^6 f[u_a, u_a, u_b, u_b, u_c, u_c]. That takes about d^3 / 6 directional derivatives, where the
whole tensor has d^6 entries.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from math import comb
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tensorlap.errors import TensorlapError
from tensorlap.models.arguments import parameter_vector, shown
from tensorlap.models.cancellation import SHAKE, SOUND, TOLERABLE, Items, Mender, noise
from tensorlap.models.functions import JaxFunction, OutOfReach, cancelled
from tensorlap.planning.distinct import multisets, occurrences
from tensorlap.running.sources import DerivativeSource, Floats

#: Nested differentiation doubles the program with each order.
HIGHEST_ORDER = 12
_MOST_ENTRIES = 2**25
_MOST_DIRECTIONS = 2**21
#: A derivative that changes by this share, other than linearly, over a few minute steps is not believed.
_UNSTEADY = 1e-3


class Derivatives(DerivativeSource):
    """The derivatives of z -> factor * function(point + basis z) at 0, computed when asked for.

    Errors matter only beside `unit`, which is the function's change over a typical step in z.
    """

    def __init__(
        self, function: JaxFunction, point: Floats, basis: Floats, factor: float = 1.0, unit: float = 1.0
    ) -> None:
        self._unit = unit
        self._mender = Mender()
        self._function = function
        self._point = point
        self._basis = basis
        self._factor = factor
        self._dense: dict[int, Floats] = {}

    @property
    def dimension(self) -> int:
        return self._basis.shape[1]

    def __contains__(self, order: object) -> bool:
        return isinstance(order, Integral) and 0 <= int(order) <= HIGHEST_ORDER

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return HIGHEST_ORDER + 1

    # A mapping's own comparison would compute every tensor.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"<derivatives of a function of {self.dimension} parameters, computed on demand>"

    def __getitem__(self, order: int) -> Floats:
        if order not in self:
            raise KeyError(order)
        if order not in self._dense:
            self._dense[order] = self.traced(order, 0, np.eye(self.dimension))
        return self._dense[order].copy()

    def traced(self, order: int, loops: int, metric: Floats) -> Floats:
        d, rank = self.dimension, order - 2 * loops
        if not order:
            return self._checked(self._value(), order)
        if not affordable(d, order, loops):
            raise OutOfReach(
                f"the derivative of order {order} of `{self._function.name}` is too large to compute for {d} "
                "parameters. Ask for fewer corrections, or use `tl.glm` or `tl.Factored`"
            )
        signs, axes = _signed_axes(metric)
        pairs, free = multisets(d, loops).T, multisets(d, max(rank - 1, 0)).T
        weights = occurrences(pairs.T) * signs[pairs].prod(axis=1)
        vectors = np.concatenate([axes, np.eye(d)])
        doubled = np.repeat(pairs, 2, axis=1)
        if not rank:
            return np.asarray(weights @ self._contracted(vectors, doubled))
        choices = np.hstack([np.tile(doubled, (len(free), 1)), np.repeat(free + d, len(pairs), axis=0)])
        rows = weights @ self._gradients(vectors, choices).reshape(len(free), len(pairs), d)
        tensor = np.empty((d,) * rank)
        tensor[(*free.T, ...)] = rows
        return symmetric(tensor)

    def _value(self) -> Floats:
        return self._function.values(self._point)

    def along(self, directions: Floats, order: int) -> Floats:
        """The derivative of that order along each row of `directions`."""
        return self._contracted(directions, np.repeat(np.arange(len(directions))[:, None], order, axis=1))

    def _contracted(self, vectors: Floats, choices: NDArray[np.intp]) -> Floats:
        return np.vecdot(self._gradients(vectors, choices[:, 1:]), vectors[choices[:, 0]])

    def _gradients(self, vectors: Floats, choices: NDArray[np.intp]) -> Floats:
        """One more row, in directions that mix all the others, shows whether rounding matters."""
        order = choices.shape[1] + 1
        if not self._function.kernels.size.may_cancel:
            gradients = self._function.gradients(self._point, vectors @ self._basis.T, choices)
            return self._checked(gradients, order) @ self._basis
        mixed = _mixing(order, len(vectors)) @ vectors
        moves, probe = np.vstack([vectors, mixed]) @ self._basis.T, len(vectors) + np.arange(order - 1)[None]
        gradients = self._function.gradients(self._point, moves, np.vstack([choices, probe]), 0.0)
        gradients = self._checked(gradients, order) @ self._basis
        shaken = self._factor * self._function.gradients(self._point, moves, probe, SHAKE)[0] @ self._basis
        # The basis may be the identity, with only the vectors a typical step long.
        reach = np.abs(vectors).max(axis=0)
        if (reach * noise(gradients[-1], shaken)).max() <= SOUND * (
            self._unit + (reach * np.abs(shaken)).max()
        ):
            return gradients[:-1]
        return self._mended(vectors, choices, self._unit / reach)

    def _mended(self, vectors: Floats, choices: NDArray[np.intp], units: Floats) -> Floats:
        d, order, moves = self.dimension, choices.shape[1] + 1, vectors @ self._basis.T

        def evaluate(move: Floats, shake: float, items: Items) -> Floats:
            gradient, rows = (
                self._function.gradients(self._point + move, moves, chosen, shake) @ self._basis
                for chosen in (choices[:1, :0], choices[items])
            )
            return np.hstack([rows, np.broadcast_to(gradient, rows.shape)])

        floors = np.concatenate([units, np.full(d, np.inf)])
        values, errors = self._mender.mended(
            evaluate, len(choices), self._point, lambda sizes: SOUND * (sizes + floors)
        )
        gradients = self._checked(values[:, :d], order)
        if (errors[:, :d] > TOLERABLE * (np.abs(gradients) + units) + self._negligible(gradients)).any():
            raise cancelled(self._function.name, order, f"at {shown(self._point)}")
        return gradients

    def _negligible(self, gradients: Floats) -> float:
        """An error that is accepted in an entry which may be exactly 0."""
        return 0

    def _checked(self, derivative: Floats, order: int) -> Floats:
        if not np.isfinite(derivative).all():
            raise TensorlapError(
                f"the derivative of order {order} of `{self._function.name}` is not finite at "
                f"{shown(self._point)}. The function must be smooth "
                "there, in both branches of any `jnp.where`"
            )
        return self._factor * derivative


class _Unvouched(Derivatives):
    """At a point that the user chose. Exactly where `abs`, `maximum` or `where` switches, JAX differentiates
    by convention, which is wrong even where the whole function is smooth.
    """

    def _value(self) -> Floats:
        def evaluate(move: Floats, shake: float, _: Items) -> Floats:
            return self._function.values((self._point + move)[None, None], shake)

        (value,), (error,) = self._mender.mended(evaluate, 1, self._point, lambda sizes: SOUND * sizes)
        if error > TOLERABLE * abs(value) + SOUND:
            raise cancelled(self._function.name, 0, f"at {shown(self._point)}")
        return value.reshape(())

    def _negligible(self, gradients: Floats) -> float:
        return SOUND * float(1 + np.abs(self[0]) + np.abs(gradients).max())

    def _gradients(self, vectors: Floats, choices: NDArray[np.intp]) -> Floats:
        gradients = self._mended(vectors, choices, np.zeros(self.dimension))
        random, order = np.random.default_rng(0), choices.shape[1] + 1
        directions = random.uniform(1, 2, (order, self.dimension))
        step = 1e-12 * (np.abs(self._point) + (self._point == 0)) * directions[-1]
        probe = partial(
            self._function.gradients, vectors=directions, choices=np.arange(order - 1)[None], shake=0.0
        )
        samples = np.array([probe(self._point + k * step) for k in range(5)])
        # Over such short steps a smooth derivative changes linearly, whatever its size.
        floor = _UNSTEADY * np.abs(samples).max() + 1e-9 * (1 + np.abs(self[0]))
        if noise(samples[0], probe(self._point, shake=SHAKE)).max() > SOUND * np.abs(samples[0]).max():
            shaken = np.array([probe(self._point + k * step, shake=SHAKE) for k in range(5)])
            floor += 1000 * noise(samples, shaken).max()
        if np.abs(np.diff(samples, 2, axis=0)).max() > floor:
            raise TensorlapError(
                f"JAX's derivative of order {order} of `{self._function.name}` jumps at "
                f"{shown(self._point)}: an `abs`, `maximum` or `where` switches there. "
                "If the function is smooth, write it another way, as with `jax.nn.softplus` or a series"
            )
        return gradients


@lru_cache
def _mixing(order: int, count: int) -> Floats:
    return np.random.default_rng(0).standard_normal((order - 1, count)) / np.sqrt(count)


def symmetric(tensor: Floats) -> Floats:
    """The symmetric tensor that has these entries at sorted indices."""
    if tensor.ndim < 2:
        return tensor
    return tensor[tuple(np.sort(np.indices(tensor.shape, np.min_scalar_type(len(tensor))), axis=0))]


def affordable(d: int, order: int, loops: int) -> bool:
    """Whether a traced derivative fits in memory, and takes minutes at most."""
    rank = order - 2 * loops
    free = max(rank - 1, 0)
    directions = comb(d + loops - 1, loops) * comb(d + free - 1, free)
    entries = max(directions * d, d**rank)
    return order <= HIGHEST_ORDER and directions <= _MOST_DIRECTIONS and entries <= _MOST_ENTRIES


def _signed_axes(metric: Floats) -> tuple[Floats, Floats]:
    """Signs and rows u with metric = sum of ±u u'. Scaling first keeps small parameters' digits."""
    scale = np.sqrt(np.abs(np.diagonal(metric)))
    scale[scale == 0] = 1
    values, vectors = np.linalg.eigh(metric / scale / scale[:, None])
    return np.sign(values), (vectors * np.sqrt(np.abs(values))).T * scale


def derivatives(fn: Callable[[Any], Any], point: ArrayLike) -> Derivatives:
    """The mapping from order to derivative of a JAX function at a point, in float64 and on demand.

    A compiled formula asks it only for the traces that it needs. The sign is `fn`'s own, so for the
    bundled formulas pass minus the log density.
    """
    example = parameter_vector(point, "point")
    function = JaxFunction.of(fn, example.size, "fn", lambda vector: vector.reshape(example.shape))
    return _Unvouched(function.scalar(), example.ravel(), np.eye(example.size))
