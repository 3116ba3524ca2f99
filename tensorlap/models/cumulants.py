"""The joint cumulants of a log density's derivatives, for formulas that declare a `likelihood`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import combinations
from string import ascii_lowercase
from typing import Any

import numpy as np

from tensorlap.adapting.distributions import CumulantSource, Key
from tensorlap.errors import TensorlapError
from tensorlap.models.alerts import quietly
from tensorlap.models.arguments import finite_array, shown
from tensorlap.models.cancellation import SOUND, Items, Mender
from tensorlap.models.closures import detached
from tensorlap.models.functions import cancelled, first_line
from tensorlap.models.jaxprs import import_jax, replay, shakable
from tensorlap.models.outcomes import Interval
from tensorlap.models.parameters import layout_of
from tensorlap.running.sources import Array, Floats

_HIGHEST_ORDER = 8
_MOST_ENTRIES = 2**26
_PIECE = 2**22
_BATCH = 256
_NODES = [2**k + 1 for k in range(7, 14)]
#: What may be missing from the total probability, and by what share a cumulant may change between two grids.
_MISSING = 1e-6
_CONVERGED = 1e-7
#: An outcome with less probability is left out where a derivative overflows at it.
_IMPOSSIBLE = 1e-20
#: Below this log density, a response is at the edge of floating point and not of the support.
_UNDERFLOW = -600
_SIDESTEP = 1e-12


class _LogDensity:
    """The derivatives in θ of f(θ, y, row), traced once in float64."""

    def __init__(self, f: Callable[..., Any], theta: Any, outcome: tuple[int, ...], rows: Any) -> None:
        jax = import_jax()
        layout, self.theta = layout_of(theta)
        f, self._rows, self._outcome = detached(f), rows, outcome
        self.count = len(jax.tree.leaves(rows)[0]) if rows else 1
        try:
            with jax.enable_x64(True):
                self._trace = jax.make_jaxpr(lambda at, y, row: f(layout.argument(at), y, *row))(
                    self.theta, np.zeros(outcome), jax.tree.map(lambda column: column[0], rows)
                )
        except Exception as error:
            raise TensorlapError(
                f"JAX cannot trace `f(theta, y{', row' * len(rows)})`. Write it with jax.numpy, and "
                f"`jnp.where` in place of `if`. {first_line(error)}"
            ) from error
        if [result.size for result in self._trace.out_avals] != [1]:
            raise TensorlapError("`f` must return one number: the log density of one response")
        self._kernel = cache(self._new_kernel)
        self._mender = Mender()

    def _new_kernel(self, order: int) -> Any:
        jax = import_jax()

        def function(theta: Array, y: Array, row: Any) -> Array:
            return replay(self._trace.jaxpr, [*self._trace.consts, theta, y, *jax.tree.leaves(row)])[0].sum()

        for _ in range(order):
            function = jax.jacfwd(function)
        return jax.jit(jax.vmap(shakable(function), (None, 0, 0, None)))

    def _computed(self, order: int, theta: Floats, y: Floats, rows: Items, shake: float = 0.0) -> Floats:
        """Shape (len(y), d^order), for responses that each belong to a row."""
        jax, parts = import_jax(), []
        size = int(np.clip(_PIECE // len(theta) ** order // 16, 1, _BATCH))
        with jax.enable_x64(True):
            for start in range(0, len(y), size):
                places = np.minimum(np.arange(start, start + size), len(y) - 1)
                own = jax.tree.map(lambda column, at=rows[places]: column[at], self._rows)
                parts.append(np.asarray(self._kernel(order)(theta, y[places], own, shake)))
        return np.concatenate(parts)[: len(y)].reshape(len(y), -1)

    def derivative(self, order: int, y: Floats, weights: Floats, first: int) -> Floats:
        """Shape (rows, k, d^order), at responses of shape (rows, k, ...) for the rows from `first`."""
        flat, rows = y.reshape(-1, *self._outcome), first + np.arange(weights.size) // weights.shape[1]
        shares, size = weights.reshape(-1, 1) / len(weights), len(self.theta) ** order

        def evaluate(move: Floats, shake: float, items: Items) -> Floats:
            parts = {
                k: self._computed(k, self.theta + move, flat[items], rows[items], shake) for k in {order, 1}
            }
            return np.hstack([parts[order], parts[1]])

        def mean(sizes: Floats) -> Floats:
            return np.nan_to_num(shares * sizes, posinf=0).sum(axis=0)

        def allowed(sizes: Floats) -> Floats:
            means = np.where(np.arange(sizes.shape[1]) < size, mean(sizes), np.inf)
            return SOUND * (sizes + (means + 1e-3 * means[:size].max()) / np.sqrt(shares * len(shares)))

        values, errors = self._mender.mended(evaluate, len(flat), self.theta, allowed)
        sizes = mean(np.abs(values))
        # A derivative that is 0 for every response is held against that power of the score.
        floor = SOUND * (sizes[:size].max() + sizes[size:].max() ** order)
        if (mean(errors)[:size] > 100 * _CONVERGED * sizes[:size] + floor).any():
            raise cancelled("f", order, f"at {shown(self.theta)}")
        return values[:, :size].reshape(*weights.shape, -1)

    def values(self, y: Floats, theta: Floats | None = None) -> Floats:
        flat, rows = y.reshape(-1, *self._outcome), np.repeat(np.arange(len(y)), y.shape[1])
        values = self._computed(0, self.theta if theta is None else theta, flat, rows).reshape(y.shape[:2])
        return np.where(np.isfinite(values), values, -np.inf)


class Cumulants(CumulantSource):
    """Made by `cumulants`. A key such as (2, 1) gives cum[l_ij, l_k]."""

    def __init__(self, density: _LogDensity, interval: Any, outcomes: Floats | None, adds_rows: bool) -> None:
        self._density = density
        self.adds_rows = adds_rows
        self._known: dict[Key, Floats] = {}
        if outcomes is None:
            self._interval: Interval | None = Interval(interval, density.values, density.count)
            self._refuse_moving(self._interval.edges())
        else:
            self._interval, y = None, np.broadcast_to(outcomes, (density.count, *outcomes.shape))
            self._outcomes = y, np.exp(density.values(y))
        self._refuse_unnormalised()

    def _grids(self) -> Iterator[tuple[Floats, Floats]]:
        return map(self._interval.nodes, _NODES) if self._interval else iter([self._outcomes])

    def _refuse_moving(self, edges: Floats) -> None:
        theta, density = self._density.theta, self._density
        is_real = density.values(edges) > _UNDERFLOW
        for k, move in enumerate(np.diag(1e-7 * (np.abs(theta) + (theta == 0)))):
            if any(np.isinf(density.values(edges, theta + sign * move)[is_real]).any() for sign in (1, -1)):
                raise TensorlapError(
                    f"the support of `f` moves with parameter {k}, so likelihood asymptotics do not hold"
                )

    def _refuse_unnormalised(self) -> None:
        for _, weights in self._grids():
            totals = weights.sum(axis=1)
            if np.abs(totals - 1).max() < _MISSING / 1000:
                break
        for row in np.flatnonzero(~(np.abs(totals - 1) < _MISSING))[:1]:
            where = "integrates over `interval`" if self._interval else "sums over `outcomes`"
            raise TensorlapError(
                f"exp(f) {where} to {totals[row]:.7g}{f' in row {row}' * self.adds_rows}, and not to 1. "
                "Include the normalising constant, and give exactly the responses that are possible"
            )
        # The total's derivatives in θ must vanish too. These are Bartlett's first two identities.
        information = np.diagonal(self[1, 1])
        first, second = np.abs(self[(1,)]), np.abs(np.diagonal(self[(2,)]) + information)
        for k in np.flatnonzero(
            (first > 1e-4 * np.sqrt(information * len(totals))) | (second > 1e-3 * information)
        )[:1]:
            raise TensorlapError(
                f"exp(f) has total 1 at `theta`, but not as parameter {k} moves. Either its support moves "
                "with it, or a term of the normalising constant is missing, or `f` has a kink"
            )

    def _derivative(self, order: int, y: Floats, weights: Floats, first: int) -> Floats:
        values = self._density.derivative(order, y, weights, first)
        is_finite = np.isfinite(values).all(axis=2)
        for row, node in np.argwhere(~is_finite & (weights > _IMPOSSIBLE))[:1]:
            raise TensorlapError(
                f"the derivative of order {order} of `f` is not finite at y = {y[row, node]}"
            )
        return np.where((is_finite & (weights > 0))[..., None], values, 0)

    def _on_grid(self, key: Key, y: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
        """The cumulant, a bound on each entry's size, and the part of that bound at the grid's two ends."""
        d = len(self._density.theta)
        size = max(1, _PIECE // max(d ** sum(key), weights.shape[1] * d ** max(key[0], sum(key[1:]))))
        total, bound, ends = np.zeros((3, d ** sum(key)))
        for first in range(0, len(y), size):
            own = weights[first : first + size] / weights[first : first + size].sum(axis=1, keepdims=True)
            by_order = {k: self._derivative(k, y[first : first + size], own, first) for k in set(key)}
            factors = [by_order[k] for k in key]
            total += _joint_cumulant(factors, own).sum(axis=0).ravel()
            sizes = [np.abs(factor) for factor in factors]
            bound += _moment(sizes, own).sum(axis=0).ravel()
            outer = [(own > 0).argmax(axis=1), own.shape[1] - 1 - (own[:, ::-1] > 0).argmax(axis=1)]
            places = np.arange(len(own))[:, None], np.column_stack(outer)
            # What a list of outcomes lacks is taken to lie at its ends.
            lacking = np.maximum(1 - 1e-12 - weights[first : first + size].sum(axis=1, keepdims=True), 0)
            beyond = own[places] if self._interval else np.repeat(lacking, 2, axis=1)
            ends += _moment([each[places] for each in sizes], beyond).sum(axis=0).ravel()
        return total, bound, ends

    @quietly
    def __getitem__(self, key: Key) -> Floats:
        if key not in self:
            raise KeyError(key)
        d = len(self._density.theta)
        if d ** sum(key) > _MOST_ENTRIES:
            raise TensorlapError(f"the cumulant {key} of {d} parameters is too large to compute")
        if key not in self._known:
            self._known[key] = self._converged(key).reshape((d,) * sum(key))
        return self._known[key].copy()

    def _converged(self, key: Key) -> Floats:
        before = np.array(np.inf)
        for y, weights in self._grids():
            total, bound, ends = self._on_grid(key, y, weights)
            noise = 1e-14 * bound.max()
            is_steady = (np.abs(total - before) + ends <= _CONVERGED * bound + noise).all()
            if not self._interval and (ends > 100 * _CONVERGED * bound + noise).any():
                raise TensorlapError(f"the cumulant {key} depends on rarer responses. List more `outcomes`")
            if not self._interval or (is_steady and np.abs(weights.sum(axis=1) - 1).max() < _MISSING):
                return np.where(np.abs(total) > 1e-14 * bound, total, 0)  # Rounding is not symmetric.
            before = total
        raise TensorlapError(
            f"the integral for the cumulant {key} does not converge. It may be infinite, or `f` may jump or "
            "have a kink inside `interval`"
        )

    def __contains__(self, key: object) -> bool:
        return isinstance(key, tuple) and key in _keys()

    def __iter__(self) -> Iterator[Key]:
        return iter(_keys())

    def __len__(self) -> int:
        return len(_keys())

    # A mapping's own comparison would compute every array.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"<cumulants of a likelihood with {len(self._density.theta)} parameters, computed on demand>"


@cache
def _keys() -> dict[Key, None]:
    keys: list[Key] = [(size,) for size in range(1, _HIGHEST_ORDER + 1)]
    for key in keys:
        keys += [(*key, size) for size in range(1, min(key[-1], _HIGHEST_ORDER - sum(key)) + 1)]
    return dict.fromkeys(keys)


def _moment(factors: Sequence[Floats], weights: Floats) -> Floats:
    """For each row, the mean of the outer product of factors of shape (rows, k, size)."""
    rest = weights[..., None]
    for factor in factors[1:]:
        rest = (rest[..., None] * factor[:, :, None]).reshape(*weights.shape, -1)
    return (factors[0].mT @ rest).reshape(len(weights), *(factor.shape[2] for factor in factors))


def _joint_cumulant(factors: Sequence[Floats], weights: Floats) -> Floats:
    """A moment, less each cumulant that holds the first factor times the moment of the others."""
    if len(factors) == 1:
        return _moment(factors, weights)
    centred = [factor - _moment([factor], weights)[:, None] for factor in factors]
    everything = range(len(factors))
    result = _moment(centred, weights)
    for size in range(1, len(factors) - 2):
        for partners in combinations(everything[1:], size):
            own, others = [0, *partners], [k for k in everything[1:] if k not in partners]
            cumulant = _joint_cumulant([centred[k] for k in own], weights)
            moment = _moment([centred[k] for k in others], weights)
            axes = ["z" + "".join(ascii_lowercase[k] for k in part) for part in (own, others, everything)]
            result -= np.einsum("{},{}->{}".format(*axes), cumulant, moment)
    return result


def _checked_rows(rows: Any) -> Any:
    def column(value: Any) -> Array:
        array = finite_array(value, "rows")
        return np.asarray(value).copy() if np.asarray(value).dtype.kind in "iu" else array

    if isinstance(rows, dict):
        rows = {key: column(value) for key, value in rows.items()}
    else:
        rows = (
            tuple(map(column, rows))
            if isinstance(rows, tuple) and np.ndim(rows[0] if rows else 0)
            else column(rows)
        )
    lengths = {leaf.shape[:1] for leaf in import_jax().tree.leaves(rows)}
    if len(lengths) != 1 or lengths & {(), (0,)}:
        raise TensorlapError(
            "`rows` is an array with one or more rows, or a tuple or dict of equally long ones"
        )
    return rows


@quietly
def cumulants(
    f: Callable[..., Any], theta: Any, *, interval: Any = None, outcomes: Any = None, rows: Any = None
) -> Cumulants:
    """What a formula takes as `kappa`, for the JAX log density `f(theta, y)`, computed on demand.

    `y` is integrated over `interval=(low, high)`, or summed over `outcomes`. With `rows`, the density is
    `f(theta, y, row)` and the cumulants are added over the rows: then pass `n=1`.
    """
    if not callable(f):
        raise TensorlapError(
            f"`f` must be a function of the parameters and a response, not {type(f).__name__}"
        )
    if (interval is None) == (outcomes is None):
        raise TensorlapError(
            "give either `interval=(low, high)` for a density, or `outcomes` for a discrete law"
        )
    if outcomes is not None:
        outcomes = finite_array(list(outcomes) if isinstance(outcomes, range | set) else outcomes, "outcomes")
        if not outcomes.ndim or not len(outcomes):
            raise TensorlapError("`outcomes` lists the possible responses, such as range(100)")
    shape = () if outcomes is None else outcomes.shape[1:]
    density = _LogDensity(f, theta, shape, () if rows is None else (_checked_rows(rows),))
    try:
        return Cumulants(density, interval, outcomes, rows is not None)
    except TensorlapError:
        # Where a `maximum` switches, as JAX's betaln has for equal arguments, the derivatives are wrong.
        density.theta = density.theta * (1 + _SIDESTEP * np.arange(1, len(density.theta) + 1))
        with suppress(TensorlapError):
            return Cumulants(density, interval, outcomes, rows is not None)
        raise
