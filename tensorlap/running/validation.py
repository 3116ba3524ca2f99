"""The checks that read values, and what their refusals say. `validate=False` skips them all."""

from collections.abc import Mapping, Sequence
from functools import reduce
from math import prod
from typing import Any

import numpy as np

from tensorlap.algebra.conditions import Condition
from tensorlap.algebra.heads import Input
from tensorlap.algebra.labels import FIRST, SECOND
from tensorlap.errors import TensorlapError
from tensorlap.planning.layouts import Argument, FactoredArgument
from tensorlap.planning.program import LARGE_PARAMETER, Output, Program
from tensorlap.running import symmetry
from tensorlap.running.arguments import as_array, entry_of
from tensorlap.running.binding import Binding
from tensorlap.running.foreign import on_host
from tensorlap.running.matrices import Fault, faults
from tensorlap.running.screening import Screen, Units, surely_fine
from tensorlap.running.sources import Array, DerivativeSource, Factored
from tensorlap.running.stored import Stored

_COMPUTED_ZERO = 1e-4
_MATRIX_FAULTS = {
    Fault.SINGULAR: "is singular, or too close to it for this precision{where}. Look for a parameter that is "
    "redundant or that the data say nothing about",
    Fault.NEGATIVE_DEFINITE: "is negative definite{where}, but a covariance and its inverse must be positive "
    "definite. The sign is likely wrong: pass the derivatives of minus the log density",
    Fault.INDEFINITE: "is not positive definite{where}, as a covariance and its inverse must be. If it is a "
    "Hessian, the expansion point is a saddle and not a mode",
    Fault.NEGATIVE_DETERMINANT: "has a negative determinant{where}, so it has no `logdet`. Check its sign",
}
_SCALAR_FAULTS = {
    "nonzero": "a divisor made from {names} is zero{where}",
    "positive": "a value made from {names} is zero or negative{where}, but a log or root needs it positive",
    "nonnegative": "a value made from {names} is negative{where}, so it has no root",
}


def where(element: Sequence[Any]) -> str:
    element = tuple(map(int, element))
    return f" in batch element {element[0] if len(element) == 1 else element}" if element else ""


class InputChecks:
    """Which check each argument gets. `coarse` has the positions of those that came as float32."""

    def __init__(self, binding: Binding, coarse: frozenset[int]) -> None:
        self._binding = binding
        self._coarse = coarse
        layouts = binding.layouts.items()
        self._parts = sorted(
            {a.position for _, at in layouts if isinstance(at, FactoredArgument) for a in at}
        )
        self._plain = [
            (h, at.position) for h, at in layouts if isinstance(h, Input) and isinstance(at, Argument)
        ]
        is_simple = (binding.back_end == "float64" and not coarse) or binding.back_end == "float32"
        self._screen = Screen(binding) if is_simple and not binding.batch and not binding.sparse else None

    def run(self, passed: Sequence[Any], converted: Sequence[Any], given: Mapping[str, Any]) -> None:
        if self._screen and self._screen.passes(converted):
            return

        def values(position: int) -> Array | None:
            """A float32 array is judged as one, even where the plan runs in float64."""
            if isinstance(passed[position], Stored):
                return passed[position]
            return on_host(passed[position] if position in self._coarse else converted[position])

        for position in self._parts:
            if (array := values(position)) is not None:
                _check_finite(array, self._binding.names[position], self._binding.ranks[position])
        known: dict[tuple[str, tuple[int, ...]], Units | None] = {}
        for head, position in self._plain:
            array = values(position)
            if isinstance(array, Stored):
                _check_sparse(array, head)
            elif array is not None:
                array = np.asarray(array)
                key = head.name, array.shape[: array.ndim - head.rank]
                has_units = head.rank == head.entry and head.rank > 1
                if has_units and key not in known:
                    known[key] = _units(given[head.name].get(2), (*key[1], array.shape[-1]))
                _check_dense(array, head, known[key] if has_units else None)


def _units(second: Any, shape: tuple[int, ...]) -> Units | None:
    """The scale of each parameter, from the Hessian or second cumulant that came with an array."""
    try:
        if isinstance(second, Factored):
            weights, rows = (np.asarray(on_host(as_array(part, "")), float) for part in (second.w, second.X))
            diagonal = np.einsum("...a,...ai,...ai->...i", weights, rows, rows)
        else:
            diagonal = np.einsum("...ii->...i", np.asarray(on_host(as_array(second, "")), float))
        if diagonal.ndim > len(shape):
            diagonal = diagonal[(0,) * (diagonal.ndim - len(shape))]
        squares = np.broadcast_to(diagonal, shape)
    except (TypeError, ValueError, IndexError, TensorlapError):
        return None  # It is absent, traced or of the wrong shape, and is refused elsewhere if it is needed.
    units = Units(squares)
    return units if symmetry.is_finite(units.scales) else None


def _check_finite(array: Array, name: str, rank: int) -> None:
    values = array.values if isinstance(array, Stored) else array
    entry = symmetry.first_nonfinite(values)
    if entry is not None:
        value = "NaN" if values[entry] != values[entry] else "infinity"
        if isinstance(array, Stored):
            entry = tuple(array.pattern.coordinates[:, entry[0]].tolist())
        split = len(entry) - rank
        at = f" at {list(entry[split:])}" if rank else ""
        raise TensorlapError(f"`{name}` holds {value}{at}{where(entry[:split])}. Every entry must be finite")


def _check_dense(array: Array, head: Input, units: Units | None) -> None:
    is_symmetric = len(set(head.groups)) < head.rank
    if is_symmetric and surely_fine(array, head.groups, units):
        return
    _check_finite(array, str(head), head.rank)
    if head is LARGE_PARAMETER and (element := symmetry.first_true(array <= 0)) is not None:
        raise TensorlapError(f"`n` must be positive, but is {array[element]}{where(element)}")
    scales = units.by_problem if units and head.rank > 2 else None
    if found := symmetry.find_asymmetry(array, head.groups, scales):
        raise asymmetric(head, array, found)


def _check_sparse(array: Stored, head: Input) -> None:
    _check_finite(array, str(head), 2)
    if head.is_edge:
        matrix = array.matrix.astype(float)
        gaps = (matrix - matrix.T).tocoo()
        scales = np.sqrt(np.abs(matrix.diagonal()))
        own = np.abs(np.ravel(matrix[gaps.row, gaps.col])) if gaps.nnz else 0
        scales[scales == 0] = np.sqrt(np.abs(matrix.data).max(initial=0))
        tolerance = symmetry.TOLERANCE[4 if array.dtype == np.float32 else 8]
        if at := symmetry.first_true(
            np.abs(gaps.data) > tolerance * (own + scales[gaps.row] * scales[gaps.col])
        ):
            entry = int(gaps.row[at]), int(gaps.col[at])
            raise asymmetric(head, matrix, symmetry.Asymmetry(entry, entry[::-1]))


def asymmetric(head: Input, array: Array, found: symmetry.Asymmetry) -> TensorlapError:
    split = array.ndim - head.rank
    first, second = (f"{list(entry[split:])} is {array[entry]}" for entry in found)
    return TensorlapError(
        f"`{head}` is not symmetric{where(found.first[:split])}: entry {first}, but {second}. If it "
        "came from finite differences or an inverse, symmetrise it by averaging over its axes' orders: "
        "sum(T.transpose(p) for p in itertools.permutations(range(T.ndim))) / math.factorial(T.ndim)"
    )


@np.errstate(all="ignore")
def check_zeros(zeros: Sequence[Input], given: Mapping[str, Any]) -> None:
    for head in zeros:
        value = entry_of(given, head)
        array: Array
        if value is None or (isinstance(value, DerivativeSource) and value.vouched):
            continue
        if isinstance(value, DerivativeSource):
            # A computed derivative is never exactly 0, so it is measured against the curvature.
            array, units = value[head.rank], np.sqrt(np.abs(np.diagonal(value[2])))
            wrong = np.abs(array) > _COMPUTED_ZERO * reduce(
                np.multiply.outer, [units] * head.rank, np.ones(())
            )
        else:
            array = on_host(as_array(value.w if isinstance(value, Factored) else value, str(head)))
            if array is not None and array.dtype == object:
                array = np.vectorize(lambda x: x.expand() if hasattr(x, "expand") else x, [object])(array)
            wrong = array is not None and array != 0
        if (entry := symmetry.first_true(wrong)) is not None:
            element = where(entry[: max(0, array.ndim - head.rank)])
            raise TensorlapError(
                f"`{head}` is assumed to be 0, but holds {array[entry]}{element}. "
                "Leave it out, or use formulas that do not assume it"
            )


def check_conditions(
    program: Program, subjects: Sequence[Array], batch: tuple[int, ...], problems: Array
) -> None:
    """Each subject is a condition's matrix or its count of breaches, in these problems of the flat batch."""
    for condition, subject in zip(program.conditions, subjects):
        subject = np.asarray(subject)
        rank = len({FIRST, SECOND, *condition.subject.labels}) if condition.over else 0
        split = subject.ndim - rank
        if condition.over:
            matrices = np.moveaxis(subject, (split, split + 1), (-2, -1))
            found = faults(matrices.reshape(-1, *matrices.shape[-2:]), condition.requirement)
        else:
            found = np.ravel(subject > 0)
        if found.any():
            first = int(np.argmax(found != 0))
            problem = problems[first * prod(subject.shape[:split]) // len(found)]
            raise broken(condition, Fault(found[first]), np.unravel_index(problem, batch) if split else ())


def broken(condition: Condition, fault: Fault, element: Sequence[Any]) -> TensorlapError:
    names = ", ".join(f"`{head}`" for head in Program((Output(condition.subject, {}),)).inputs) or "constants"
    if condition.over is None:
        return TensorlapError(_SCALAR_FAULTS[condition.requirement].format(names=names, where=where(element)))
    head, _ = condition.subject.as_factor() or (None, ())
    subject = f"`{head}`" if isinstance(head, Input) else f"a matrix made from {names}"
    return TensorlapError(f"{subject} " + _MATRIX_FAULTS[fault].format(where=where(element)))


def check_output(result: Array, batch: tuple[int, ...], what: str = "the result") -> None:
    if (entry := symmetry.first_nonfinite(np.asarray(result))) is not None:
        raise TensorlapError(
            f"{what} is not finite{where(entry[: len(batch)])}: a step overflowed or left its domain. "
            "Rescale the inputs, or use float64 or Fractions"
        )
