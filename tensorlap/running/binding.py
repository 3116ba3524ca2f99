"""Matches what the user passed with what a program needs: names, shapes, batch axes and precision.

None of this reads an array's values, so it is done even with `validate=False`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import prod
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from tensorlap.algebra.heads import PARAMETERS, Input
from tensorlap.errors import TensorlapError, did_you_mean
from tensorlap.planning.lowering import Argument, FactoredArgument, Layout, SourceArgument
from tensorlap.planning.program import Program
from tensorlap.running.foreign import library_of
from tensorlap.running.sources import Array, DerivativeSource, Factored

#: Python's own numbers take the precision of the arrays beside them.
_PYTHON_NUMBERS = (int, float, bool, Fraction)
_PYTHON_FLOAT = ((), np.dtype(float), True, False)


@dataclass(frozen=True)
class Interface:
    """The names that a call may use."""

    #: Each declared input, with the ranges of the slots that it was declared with.
    declared: Mapping[str, tuple[str, ...]]
    sizes: frozenset[str]
    #: The inputs that are assumed to be 0.
    zeros: tuple[Input, ...] = ()


class Collected(NamedTuple):
    arguments: list[Any]
    #: For each input, the position of its array, or those of its rows and weights.
    places: tuple[int | tuple[int, int], ...]
    #: Everything that a plan depends on.
    signature: tuple[Any, ...]


def refuse_unknown(given: Mapping[str, Any], interface: Interface) -> None:
    known = {*interface.declared, *interface.sizes, "n"}
    for name in given:
        if name not in known:
            stem = name.rstrip("0123456789")
            hint = (
                f" Pass a mapping: {stem}={{{name[len(stem) :]}: ...}}." if stem in interface.declared else ""
            )
            raise TensorlapError(
                f"`{name}` is not an input of these formulas.{hint or did_you_mean(name, known)}"
            )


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
        elif type(value) is float:
            values[position] = np.float64(value)
            kinds.append(_PYTHON_FLOAT)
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


@dataclass(frozen=True)
class Binding:
    layouts: dict[Input, Layout]
    sizes: dict[str, int]
    #: For each argument, its name and how many of its axes are index axes.
    names: list[str]
    ranks: list[int]
    batch: tuple[int, ...]
    #: "numpy", "jax" or "torch".
    library: str
    #: NumPy's precision. `object` is exact.
    dtype: np.dtype[Any]


class _Sizes:
    """The size of each range, and which input first showed it."""

    def __init__(self) -> None:
        self.known: dict[str, tuple[int, str]] = {}

    def note(self, range_: str, length: int, witness: str) -> None:
        expected, first = self.known.setdefault(range_, (length, witness))
        if length != expected:
            other = "" if first == witness else f", but {first}"
            raise TensorlapError(f"{witness}{other}: every index axis over `{range_}` must have one length")
        if length < 1:
            raise TensorlapError(f"{witness}, but `{range_}` must be at least 1")

    def read(self, name: str, shape: Sequence[int], ranges: Sequence[str]) -> None:
        if len(shape) < len(ranges):
            raise TensorlapError(f"`{name}` needs {len(ranges)} index axes, but has shape {tuple(shape)}")
        for range_, length in zip(ranges, shape[len(shape) - len(ranges) :]):
            self.note(range_, length, f"`{name}` has shape {tuple(shape)}")


def bind(program: Program, interface: Interface, given: Mapping[str, Any], collected: Collected) -> Binding:
    arguments = collected.arguments
    sizes = _Sizes()
    names, ranks = [""] * len(arguments), [0] * len(arguments)

    def argument(position: int, name: str, ranges: Sequence[str]) -> Argument:
        shape = tuple(arguments[position].shape)
        _refuse_unreal(arguments[position], name)
        sizes.read(name, shape, ranges)
        names[position], ranks[position] = names[position] or name, len(ranges)
        split = len(shape) - len(ranges)
        return Argument(position, shape[split:], prod(shape[:split]) != 1)

    layouts: dict[Input, Layout] = {}
    for head, place in zip(program.inputs, collected.places):
        if isinstance(place, tuple):
            if len(set(head.groups)) > 1 or len(set(head.ranges)) > 1:
                raise TensorlapError(
                    f"a Factored is symmetric in all its indices, but `{head}` is not declared so"
                )
            rows = f"the rows of {names[place[0]] or f'{head}.X'}"
            columns = head.ranges[0] if head.ranges else f"the columns of {head}.X"
            layouts[head] = FactoredArgument(
                argument(place[0], f"{head}.X", (rows, columns)), argument(place[1], f"{head}.w", (rows,))
            )
        elif isinstance(source := arguments[place], DerivativeSource):
            if head.entry != head.rank:
                raise TensorlapError(f"the derivatives of a scalar function cannot stand for `{head}`")
            sizes.note(PARAMETERS, source.dimension, f"`{head.name}` has {source.dimension} parameters")
            layouts[head], names[place] = SourceArgument(place), head.name
        else:
            layouts[head] = argument(place, str(head), head.ranges)
    _complete(sizes, program, interface, given)
    arrays = {k: array for k, array in enumerate(arguments) if not isinstance(array, DerivativeSource)}
    batch = _batch_shape({names[k]: tuple(a.shape)[: a.ndim - ranks[k]] for k, a in arrays.items()})
    lengths = {range_: length for range_, (length, _) in sizes.known.items()}
    library = _library(arguments, names)
    return Binding(layouts, lengths, names, ranks, batch, library, _precision(collected))


def _complete(sizes: _Sizes, program: Program, interface: Interface, given: Mapping[str, Any]) -> None:
    """Takes sizes that no needed input shows from `d=...`, or from the inputs that are not needed."""
    for range_ in interface.sizes & given.keys():
        if not isinstance(given[range_], Integral):
            raise TensorlapError(f"`{range_}` must be a whole number")
        sizes.note(range_, int(given[range_]), f"`{range_}` is given as {given[range_]}")
    for name, value in given.items():
        if name in interface.declared and not program.ranges <= sizes.known.keys():
            for ranges, array in _spare_arrays(interface.declared[name], value):
                sizes.read(name, as_array(array, name).shape, ranges)
    for range_ in sorted(program.ranges - sizes.known.keys()):
        raise TensorlapError(f"no input shows the size of `{range_}`. Pass it, as in {range_}=3")


def _spare_arrays(ranges: tuple[str, ...], value: Any) -> list[tuple[tuple[str, ...], Any]]:
    if isinstance(value, DerivativeSource):
        return [((PARAMETERS,), np.empty(value.dimension))]
    entries = value.items() if isinstance(value, Mapping) else [(0, value)]
    return [
        ((PARAMETERS,), array.X) if isinstance(array, Factored) else (ranges + (PARAMETERS,) * entry, array)
        for entry, array in entries
        if isinstance(entry, int) and array is not None
    ]


def _refuse_unreal(array: Array, name: str) -> None:
    if isinstance(array, np.ndarray | np.generic):
        real = array.dtype.kind in "fiub" or (
            array.dtype == object and all(isinstance(x, Real) for x in array.flat)
        )
    else:
        real = "complex" not in str(array.dtype)
    if not real:
        raise TensorlapError(f"`{name}` must hold real numbers or Fractions, but its type is {array.dtype}")


def _batch_shape(shapes: Mapping[str, tuple[int, ...]]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        listed = ", ".join(f"`{name}` has {shape}" for name, shape in shapes.items() if shape)
        raise TensorlapError(
            f"the batch axes, those before the index axes, do not broadcast: {listed}"
        ) from None


def _library(arguments: Sequence[Any], names: Sequence[str]) -> str:
    found = {library: name for name, array in zip(names, arguments) if (library := library_of(array))}
    if len(found) > 1:
        raise TensorlapError(
            f"`{found['jax']}` is a JAX array and `{found['torch']}` a PyTorch one. Use one library"
        )
    if found and any(isinstance(array, DerivativeSource) for array in arguments):
        raise TensorlapError(
            f"derivatives computed on demand are NumPy arrays. Convert `{min(found.values())}` too"
        )
    return next(iter(found), "numpy")


def _precision(collected: Collected) -> np.dtype[Any]:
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
