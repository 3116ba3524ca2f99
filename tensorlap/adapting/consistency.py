"""Refuses cumulants that no distribution has, or that break what the file says of them.

A Bartlett identity is symmetric in all its indices, so it is tested along a few directions, in one pass.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from functools import lru_cache, reduce
from itertools import accumulate, pairwise, zip_longest
from math import prod
from numbers import Real
from typing import Any

import numpy as np

from tensorlap import limits
from tensorlap.adapting.distributions import CumulantSource, Key
from tensorlap.algebra.evaluable import PROBABILITIES, from_outcomes, outcomes
from tensorlap.algebra.labels import slot_labels
from tensorlap.algebra.observations import Cumulant, Observed
from tensorlap.algebra.partitions import partitions
from tensorlap.errors import TensorlapError
from tensorlap.planning.program import Output, Program
from tensorlap.running.arguments import Interface, as_array, entry_of
from tensorlap.running.compiled import Compiled
from tensorlap.running.factoring import unit_diagonal
from tensorlap.running.foreign import on_host
from tensorlap.running.sources import Array

_DIRECTIONS = 2


@lru_cache(maxsize=32)
def keys_of_order(order: int) -> dict[Key, int]:
    """The cumulants in Bartlett's identity of that order, and how often each occurs."""
    counts: Counter[Key] = Counter()
    for blocks, ways in partitions([range(order)], [True]):
        counts[tuple(sorted(map(len, blocks), reverse=True))] += ways
    return dict(counts)


def check_laws(
    given: Mapping[str, Any],
    variables: Mapping[str, Observed],
    names: Mapping[str, str],
    zeros: Sequence[Cumulant],
) -> None:
    """`names` has the variable of each name of cumulants, and `zeros` those that are assumed to be 0."""
    for name, variable in names.items():
        if name in given and not isinstance(given[name], CumulantSource):
            _check_keyed(name, given[name], variables[variable].is_likelihood)
    for name, member in variables.items():
        if member.is_likelihood and name in given:
            _check_likelihood_outcomes(name, given[name], given[PROBABILITIES.name])
    for zero in zeros:
        _check_zero(zero, given)


def _is_real(array: Array) -> bool:
    return array.dtype.kind in "fiub" or (
        array.dtype == object and all(isinstance(x, Real) for x in array.flat)
    )


def _on_host(arrays: Mapping[Any, Any], name: str) -> dict[Any, Array]:
    """Those that have values, as floats unless every one is exact."""
    hosted = {
        key: on_host(as_array(value, f"{name}[{key}]")) for key, value in arrays.items() if value is not None
    }
    return {key: array for key, array in hosted.items() if array is not None and _is_real(array)}


def _tolerance(arrays: Mapping[Any, Array]) -> float:
    floats = [array.dtype.itemsize for array in arrays.values() if array.dtype.kind == "f"]
    floats += [8 for array in arrays.values() if array.dtype == object and float in map(type, array.flat)]
    if not floats and any(array.dtype == object for array in arrays.values()):
        return 0
    return 1e-3 if min(floats, default=8) <= 4 else 1e-6


def _directions(variances: Array, is_exact: bool) -> Iterator[Array]:
    """Seeded vectors that are about one standard deviation long in each parameter."""
    for whole in np.random.default_rng(0).integers(50, 150, (_DIRECTIONS, variances.shape[-1])):
        if is_exact:
            yield whole.astype(object) * Fraction(1)
        else:
            roots = np.sqrt(np.abs(variances.astype(float)))
            yield whole / 100 / np.where(roots > 0, roots, 1)


def _along(array: Array, direction: Array, rank: int) -> Array:
    for left in range(rank, 0, -1):
        array = (array * direction.reshape(*direction.shape[:-1], *[1] * (left - 1), -1)).sum(axis=-1)
    return array


def _broken_identity(name: str, order: int, remedy: str) -> TensorlapError:
    terms = " + ".join(
        f"{count} " * (count > 1) + str(key)
        for key, count in sorted(keys_of_order(order).items(), reverse=True)
    )
    return TensorlapError(
        f"`{name}` breaks Bartlett's identity of order {order}: over the arrangements of the indices, the "
        f"cumulants {terms} must add up to 0. {remedy}"
    )


def _check_keyed(name: str, cumulants: Mapping[Key, Any], is_likelihood: bool) -> None:
    arrays = {key: a for key, a in _on_host(cumulants, name).items() if a.ndim >= sum(key)}
    size = next((arrays[key].shape[-1] for key in sorted(arrays, key=sum)), 0)
    arrays = {key: array for key, array in arrays.items() if set(array.shape[-sum(key) :]) == {size}}
    batches = [array.shape[: -sum(key)] for key, array in arrays.items()]
    if not arrays or any(
        len({*axis} - {1}) > 1 for axis in zip_longest(*map(reversed, batches), fillvalue=1)
    ):
        return  # The call itself refuses shapes that do not fit.
    tolerance = _tolerance(arrays)
    spread = arrays.get((1, 1), arrays.get((2,), np.eye(size, dtype=int)))
    variances = np.diagonal(spread, axis1=-2, axis2=-1)
    for key, sign in [((1, 1), 1), ((2,), -1)][: 1 + is_likelihood]:
        if key in arrays and not _is_covariance(sign * arrays[key].astype(float), tolerance):
            hint = " The information is kappa_{i,j}, and kappa_ij is minus that." * is_likelihood
            raise TensorlapError(
                f"`{name}[{key}]` must be {'positive' if sign > 0 else 'negative'} semi-definite, but is "
                f"not.{hint}"
            )
    for key, array in arrays.items():
        _check_twins(name, key, array, tolerance)
    if not is_likelihood:
        return
    for order in sorted({sum(key) for key in arrays}):
        counts = keys_of_order(order)
        if not counts.keys() <= arrays.keys():
            continue
        for u in _directions(variances, not tolerance):
            gap = sum(count * _along(arrays[key], u, order) for key, count in counts.items())
            size = 1 + sum(count * _along(abs(arrays[key]), u, order) for key, count in counts.items())
            if np.any(abs(gap) > tolerance * size):
                advice = "Check their signs and axes, or for a wrong model declare a `random function`"
                raise _broken_identity(name, order, advice)


def _is_covariance(matrices: Array, tolerance: float) -> bool:
    if not np.isfinite(matrices).all():
        return True  # The call itself refuses that, and names the entry.
    return bool((np.linalg.eigvalsh(unit_diagonal(matrices)) >= -max(tolerance, 1e-9)).all())


def _check_twins(name: str, key: Key, array: Array, tolerance: float) -> None:
    starts = list(accumulate(key, initial=array.ndim - sum(key)))
    for (size, start), (other, middle) in pairwise(zip(key, starts)):
        if size == other > 1:
            swapped = np.moveaxis(array, range(start, middle), range(middle, middle + size)) * 1
            largest = abs(swapped).max(axis=tuple(range(starts[0], array.ndim)), keepdims=True)
            if np.any(abs(array - swapped) > tolerance * (abs(swapped) + tolerance * largest)):
                raise TensorlapError(
                    f"`{name}[{key}]` changes when two of its blocks of {size} axes are swapped, but a "
                    f"cumulant does not"
                )


def _check_likelihood_outcomes(name: str, derivatives: Mapping[int, Array], weights: Array) -> None:
    """Each derivative of the density, over the density, has mean 0."""
    arrays = _on_host({**derivatives, "weights": weights}, name)
    score = arrays.get(1)
    if score is None or score.ndim != 2 or "weights" not in arrays:
        return
    tolerance, weights = _tolerance(arrays), arrays["weights"]
    for u in _directions(weights @ (score * 1) ** 2, not tolerance):
        along, sizes, order = {}, {}, 1
        while order in arrays and arrays[order].shape == (len(weights), *[score.shape[1]] * order):
            along[order], sizes[order] = _along(arrays[order], u, order), _along(abs(arrays[order]), u, order)
            gap, size = (
                weights
                @ sum(count * prod(each[k] for k in key) for key, count in keys_of_order(order).items())
                for each in (along, sizes)
            )
            if abs(gap) > tolerance * size:
                raise _broken_identity(
                    name,
                    order,
                    "A likelihood's sample is every outcome that the model allows, with its probability. "
                    "For data, declare a `random function`",
                )
            order += 1


@lru_cache(maxsize=64)
def _from_outcomes(head: Cumulant) -> Compiled:
    program = Program((Output(from_outcomes(head), dict(zip(slot_labels(head.rank), head.ranges))),))
    interface = Interface({each.name: () for each in program.inputs}, frozenset())
    return Compiled(program, interface, False, limits.DEFAULT_MEMORY)


def _check_zero(zero: Cumulant, given: Mapping[str, Any]) -> None:
    name = zero.members[0].name
    arrays = _on_host({at: entry_of(given, outcomes(member)) for at, member in enumerate(zero.members)}, name)
    if len(arrays) < len(zero.members):
        return
    cumulant = _from_outcomes(zero)
    value = _on_host({0: cumulant(**{each: given[each] for each in cumulant.inputs})}, name)
    scale = reduce(np.multiply.outer, [np.abs(array.astype(float)).max(axis=0) for array in arrays.values()])
    if value and np.any(abs(value[0]) > _tolerance(value) * scale):
        raise TensorlapError(
            f"the cumulant {zero.sizes} of `{name}` is assumed to be 0, but for these outcomes it is not. "
            f"Centre them, or use formulas that do not assume it"
        )
