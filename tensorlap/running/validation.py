"""The checks that read values, and what their refusals say. `validate=False` skips them all."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensorlap.algebra.conditions import Condition
from tensorlap.algebra.heads import Input
from tensorlap.errors import TensorlapError
from tensorlap.planning.layouts import Argument, FactoredArgument
from tensorlap.planning.program import LARGE_PARAMETER, Output, Program
from tensorlap.running import symmetry
from tensorlap.running.arguments import as_array, entry_of
from tensorlap.running.binding import Binding
from tensorlap.running.foreign import on_host
from tensorlap.running.matrices import Fault, faults
from tensorlap.running.sources import Array, DerivativeSource, Factored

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


def check_inputs(arguments: Sequence[Array], binding: Binding) -> None:
    hosted = [None if isinstance(a, DerivativeSource) else on_host(a) for a in arguments]
    dense = {
        h: hosted[at.position]
        for h, at in binding.layouts.items()
        if isinstance(h, Input) and isinstance(at, Argument)
    }
    hessians = {
        head.name: array for head, array in dense.items() if head.varies and head.entry == head.rank == 2
    }
    parts = {a.position for at in binding.layouts.values() if isinstance(at, FactoredArgument) for a in at}
    for position in sorted(parts):
        if hosted[position] is not None:
            _check_finite(hosted[position], binding.names[position], binding.ranks[position])
    for head, array in dense.items():
        if array is not None:
            _check_dense(np.asarray(array), head, hessians.get(head.name) if head.rank > 2 else None)


def _check_finite(array: Array, name: str, rank: int) -> None:
    entry = symmetry.first_nonfinite(array)
    if entry is not None:
        split = array.ndim - rank
        at = f" at {list(entry[split:])}" if rank else ""
        value = "NaN" if array[entry] != array[entry] else "infinity"
        raise TensorlapError(f"`{name}` holds {value}{at}{_where(entry[:split])}. Every entry must be finite")


def _check_dense(array: Array, head: Input, hessian: Array | None) -> None:
    is_symmetric = len(set(head.groups)) < head.rank
    if is_symmetric and symmetry.surely_fine(array, head.groups, hessian):
        return
    _check_finite(array, str(head), head.rank)
    if head is LARGE_PARAMETER and (element := symmetry.first_true(array <= 0)) is not None:
        raise TensorlapError(f"`n` must be positive, but is {array[element]}{_where(element)}")
    if found := symmetry.find_asymmetry(array, head.groups, hessian):
        split = array.ndim - head.rank
        first, second = (f"{list(entry[split:])} is {array[entry]}" for entry in found)
        raise TensorlapError(
            f"`{head}` is not symmetric{_where(found.first[:split])}: entry {first}, but {second}. If it "
            "came from finite differences, symmetrise it by averaging over the orders of its symmetric axes: "
            "sum(T.transpose(p) for p in itertools.permutations(range(T.ndim))) / math.factorial(T.ndim)"
        )


def check_zeros(zeros: Sequence[Input], given: Mapping[str, Any]) -> None:
    for head in zeros:
        value = entry_of(given, head)
        # A source computes what it is asked for, and was not asked for this.
        if value is None or isinstance(value, DerivativeSource):
            continue
        array = on_host(as_array(value.w if isinstance(value, Factored) else value, str(head)))
        if array is not None and (entry := symmetry.first_true(array != 0)) is not None:
            where = _where(entry[: max(0, array.ndim - head.rank)])
            raise TensorlapError(
                f"`{head}` is assumed to be 0, but holds {array[entry]}{where}. "
                "Leave it out, or use formulas that do not assume it"
            )


def check_condition(condition: Condition, result: Array, batch: tuple[int, ...]) -> None:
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
    matrices = np.moveaxis(result, (len(batch), len(batch) + 1), (-2, -1))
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
            f"{subject} " + _MATRIX_FAULTS[Fault(found[element])].format(where=_where(element[: len(batch)]))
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
