"""Takes the arrays that a program needs out of a call, and settles their precision."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from tensorlap.algebra.heads import Input
from tensorlap.errors import TensorlapError, did_you_mean
from tensorlap.running.foreign import library_of
from tensorlap.running.sources import Array, DerivativeSource, Factored

#: Python's own numbers take the precision of the arrays beside them.
_PYTHON_NUMBERS = (int, float, bool, Fraction)
_PYTHON_FLOAT = ((), np.dtype(float), True, False)
_PYTHON_INTEGER = ((), np.dtype(int), True, False)


@dataclass(frozen=True)
class Interface:
    """The names that a call may use."""

    #: Each declared input, with the ranges of the slots that it was declared with.
    declared: Mapping[str, tuple[str, ...]]
    sizes: frozenset[str]
    #: The inputs that are assumed to be 0.
    zeros: tuple[Input, ...] = ()

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset([*self.declared, *self.sizes, "n"])


class Collected(NamedTuple):
    arguments: list[Any]
    #: For each input, the position of its array, or those of its rows and weights.
    places: tuple[int | tuple[int, int], ...]
    #: Everything that a plan depends on.
    signature: tuple[Any, ...]


def unknown_name(given: Mapping[str, Any], interface: Interface) -> TensorlapError:
    name = next(name for name in given if name not in interface.names)
    stem = name.rstrip("0123456789")
    hint = did_you_mean(name, interface.names)
    if stem in interface.declared:
        hint = f" Pass a mapping: {stem}={{{name[len(stem) :]}: ...}}."
    return TensorlapError(f"`{name}` is not an input of these formulas.{hint}")


def entry_of(given: Mapping[str, Any], head: Input) -> Any:
    """What was passed for an input, or None."""
    value = given.get(head.name)
    if value is None or head.entry is None:
        return value
    if type(value) is dict:
        return value.get(head.entry)
    if isinstance(value, DerivativeSource):
        return value
    if not isinstance(value, Mapping):
        what = "derivative order" if head.varies else "rank"
        raise TensorlapError(
            f"`{head.name}` must be a mapping from {what} to array, such as {head.name}={{{head.entry}: ...}}"
        )
    return value.get(head.entry)


def collect(heads: Sequence[Input], given: Mapping[str, Any]) -> Collected:
    values: list[Any] = []
    names: list[Input] = []
    places: list[int | tuple[int, int]] = []
    shared_rows: dict[int, int] = {}
    for head in heads:
        value = entry_of(given, head)
        if value is None:
            missing = ", ".join(f"`{other}`" for other in heads if entry_of(given, other) is None)
            raise TensorlapError(f"missing input: {missing}. This formula needs {', '.join(map(str, heads))}")
        if type(value) is Factored:
            if id(value.X) not in shared_rows:
                shared_rows[id(value.X)] = len(values)
                values.append(value.X)
                names.append(head)
            places.append((shared_rows[id(value.X)], len(values)))
            value = value.w
        else:
            places.append(len(values))
        values.append(value)
        names.append(head)
    kinds = []
    for position, value in enumerate(values):
        # This runs on every call, so the usual inputs skip what only others need.
        if type(value) is np.ndarray and (dtype := value.dtype).kind == "f":
            kinds.append((value.shape, dtype, False, False))
        elif type(value) is float or (type(value) is int and abs(value) < 2**53):
            values[position] = np.float64(value)
            kinds.append(_PYTHON_FLOAT if type(value) is float else _PYTHON_INTEGER)
        else:
            values[position] = as_array(value, str(names[position]))
            kinds.append(_kind(values[position], value))
    return Collected(values, tuple(places), (*kinds, *places))


def _kind(array: Any, value: Any) -> tuple[Any, ...]:
    if type(array) is np.ndarray:
        return (
            array.shape,
            array.dtype,
            type(value) in _PYTHON_NUMBERS,
            array.dtype == object and _is_exact(array),
        )
    if isinstance(array, DerivativeSource):
        return (array.dimension,)
    return (
        array.shape,
        array.dtype,
        library_of(array),
        str(getattr(array, "weak_type", None) or _device(array)),
    )


def _device(array: Array) -> object:
    return array.device if library_of(array) == "torch" else None


def _is_exact(array: Array) -> bool | None:
    """True for Fractions, perhaps with integers; None for integers alone; False if there is a float."""
    kinds = set(map(type, array.flat))
    if not all(issubclass(kind, Integral | Fraction) for kind in kinds):
        return False
    return Fraction in kinds or None


def as_array(value: Any, name: str) -> Any:
    if type(value) in _PYTHON_NUMBERS:
        return np.array(value)
    if isinstance(value, DerivativeSource) or library_of(value):
        return value
    if isinstance(value, Mapping):
        raise TensorlapError(f"`{name}` must be an array, not a mapping")
    if np.ma.is_masked(value):
        raise TensorlapError(f"`{name}` has masked entries. Fill them or drop their rows")
    try:
        return np.asarray(value)
    except (ValueError, TypeError) as error:
        raise TensorlapError(f"`{name}` is not a rectangular array of numbers: {error}") from None


def precision(collected: Collected) -> np.dtype[Any]:
    kinds = collected.signature[: len(collected.arguments)]
    if any(len(kind) == 1 for kind in kinds):
        return np.dtype(np.float64)
    numpy = [kind for kind in kinds if isinstance(kind[2], bool)]
    has_float = any(
        dtype.kind == "f" or (dtype.kind == "O" and exact is False) for _, dtype, _, exact in numpy
    )
    if not has_float and any(exact for *_, exact in numpy):
        return np.dtype(object)
    strong = [dtype for _, dtype, weak, _ in numpy if not weak]
    single = strong and all(dtype.kind == "f" and dtype.itemsize <= 4 for dtype in strong)
    return np.dtype(np.float32 if single else np.float64)


def converted(array: Any, dtype: np.dtype[Any]) -> Any:
    """A NumPy array at the plan's precision."""
    if not isinstance(array, np.ndarray | np.generic):
        return array
    if dtype.kind == "O":
        array = np.asarray(_to_fraction(array.astype(object)), object)
    elif array.dtype != dtype:
        array = array.astype(dtype)
    return array if array.ndim else array[()]


_to_fraction = np.frompyfunc(lambda x: x if type(x) is Fraction else Fraction(int(x)), 1, 1)
