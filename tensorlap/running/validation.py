"""The checks that read values, and what their refusals say. `validate=False` skips them all."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from tensorlap.algebra.conditions import Condition
from tensorlap.algebra.heads import Input
from tensorlap.algebra.operations import FIRST, SECOND
from tensorlap.errors import TensorlapError
from tensorlap.planning.layouts import Argument, FactoredArgument
from tensorlap.planning.program import LARGE_PARAMETER, Output, Program
from tensorlap.running import symmetry
from tensorlap.running.arguments import as_array, entry_of
from tensorlap.running.binding import Binding
from tensorlap.running.foreign import on_host
from tensorlap.running.matrices import Fault, faults
from tensorlap.running.sources import Array, DerivativeSource, Factored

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


def _where(element: Sequence[int]) -> str:
    return f" in batch element {element[0] if len(element) == 1 else tuple(element)}" if element else ""


def check_inputs(
    passed: Sequence[Array], converted: Sequence[Array], binding: Binding, given: Mapping[str, Any]
) -> None:
    def values(position: int) -> Array | None:
        """A float32 array is judged as one, even where the plan runs in float64."""
        dtype = getattr(passed[position], "dtype", None)
        is_single = dtype is not None and dtype.itemsize == 4 and "float" in str(dtype)
        return on_host(passed[position] if is_single else converted[position])

    parts = {a.position for at in binding.layouts.values() if isinstance(at, FactoredArgument) for a in at}
    for position in sorted(parts):
        if (array := values(position)) is not None:
            _check_finite(array, binding.names[position], binding.ranks[position])
    for head, layout in binding.layouts.items():
        if (
            isinstance(head, Input)
            and isinstance(layout, Argument)
            and (array := values(layout.position)) is not None
        ):
            _check_dense(np.asarray(array), head, given)


def _units(head: Input, shape: tuple[int, ...], given: Mapping[str, Any]) -> Array | None:
    """The scale of each parameter, if a Hessian or a second cumulant came with this higher-order array."""
    second = given[head.name].get(2) if head.rank == head.entry and head.rank > 2 else None
    try:
        if isinstance(second, Factored):
            weights, rows = (np.asarray(on_host(part), float) for part in (second.w, second.X))
            diagonal = np.einsum("...a,...ai,...ai->...i", weights, rows, rows)
        else:
            diagonal = np.einsum("...ii->...i", np.asarray(on_host(second), float))
        batch = shape[: len(shape) - head.rank]
        if diagonal.ndim > len(batch) + 1:
            diagonal = diagonal[(0,) * (diagonal.ndim - len(batch) - 1)]
        units = np.sqrt(np.abs(np.broadcast_to(diagonal, (*batch, shape[-1]))))
    except (TypeError, ValueError, IndexError):
        return None  # It is absent, traced or of the wrong shape, and is refused elsewhere if it is needed.
    return units if np.isfinite(units).all() else None


def _check_finite(array: Array, name: str, rank: int) -> None:
    entry = symmetry.first_nonfinite(array)
    if entry is not None:
        split = array.ndim - rank
        at = f" at {list(entry[split:])}" if rank else ""
        value = "NaN" if array[entry] != array[entry] else "infinity"
        raise TensorlapError(f"`{name}` holds {value}{at}{_where(entry[:split])}. Every entry must be finite")


def _check_dense(array: Array, head: Input, given: Mapping[str, Any]) -> None:
    is_symmetric = len(set(head.groups)) < head.rank
    if is_symmetric and symmetry.matches_its_twins(array, head.groups):
        return
    units = _units(head, array.shape, given) if is_symmetric else None
    if is_symmetric and symmetry.surely_fine(array, head.groups, units):
        return
    _check_finite(array, str(head), head.rank)
    if head is LARGE_PARAMETER and (element := symmetry.first_true(array <= 0)) is not None:
        raise TensorlapError(f"`n` must be positive, but is {array[element]}{_where(element)}")
    if found := symmetry.find_asymmetry(array, head.groups, units):
        split = array.ndim - head.rank
        first, second = (f"{list(entry[split:])} is {array[entry]}" for entry in found)
        raise TensorlapError(
            f"`{head}` is not symmetric{_where(found.first[:split])}: entry {first}, but {second}. If it "
            "came from finite differences or an inverse, symmetrise it by averaging over its axes' orders: "
            "sum(T.transpose(p) for p in itertools.permutations(range(T.ndim))) / math.factorial(T.ndim)"
        )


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
            wrong = array is not None and array != 0
        if (entry := symmetry.first_true(wrong)) is not None:
            where = _where(entry[: max(0, array.ndim - head.rank)])
            raise TensorlapError(
                f"`{head}` is assumed to be 0, but holds {array[entry]}{where}. "
                "Leave it out, or use formulas that do not assume it"
            )


def check_condition(condition: Condition, result: Array) -> None:
    """`result` is the condition's matrix, or the number of times that its scalar breaks it."""
    result = on_host(result)
    if result is None:
        return
    if condition.over is None:
        element = symmetry.first_true(np.asarray(result) > 0)
        if element is not None:
            message = _SCALAR_FAULTS[condition.requirement]
            raise TensorlapError(message.format(names=_names(condition), where=_where(element)))
        return
    batch_axes = result.ndim - len({FIRST, SECOND, *condition.subject.labels})
    matrices = np.moveaxis(result, (batch_axes, batch_axes + 1), (-2, -1))
    found = faults(matrices.reshape(-1, *matrices.shape[-2:]), condition.requirement).reshape(
        matrices.shape[:-2]
    )
    if (element := symmetry.first_true(found != 0)) is not None:
        factor = condition.subject.as_factor()
        subject = (
            f"`{factor[0]}`"
            if factor and isinstance(factor[0], Input)
            else f"a matrix made from {_names(condition)}"
        )
        raise TensorlapError(
            f"{subject} " + _MATRIX_FAULTS[Fault(found[element])].format(where=_where(element[:batch_axes]))
        )


def _names(condition: Condition) -> str:
    inputs = Program((Output(condition.subject, {}),)).inputs
    return ", ".join(f"`{head}`" for head in inputs) or "constants"


def check_output(result: Array, batch: tuple[int, ...]) -> None:
    result = on_host(result)
    if result is not None and (entry := symmetry.first_nonfinite(np.asarray(result))) is not None:
        raise TensorlapError(
            f"the result is not finite{_where(entry[: len(batch)])}: a step overflowed or left its domain. "
            "Rescale the inputs, or use float64 or Fractions"
        )
