"""Matches the arguments' shapes with a program's inputs: sizes of ranges, batch axes, and the library.

None of this reads an array's values, so it is done even with `validate=False`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from numbers import Real
from typing import Any

import numpy as np

from tensorlap.algebra.heads import PARAMETERS, Head
from tensorlap.errors import TensorlapError, UnknownSize
from tensorlap.planning.layouts import Argument, Batch, FactoredArgument, Layout, SourceArgument
from tensorlap.planning.program import Program
from tensorlap.running.arguments import Collected, Interface, as_array, precision
from tensorlap.running.foreign import library_of
from tensorlap.running.sources import DerivativeSource, Factored
from tensorlap.running.stored import Stored, is_sparse


@dataclass(frozen=True)
class Binding:
    layouts: dict[Head, Layout]
    sizes: dict[str, int]
    #: For each argument, its name and how many of its axes are index axes.
    names: list[str]
    ranks: list[int]
    batch: tuple[int, ...]
    #: The positions of the arguments that differ between problems.
    varying: frozenset[int]
    #: Entries for each problem that are copied out of arguments whose batch axes broadcast.
    gathered: int
    #: A key of `evaluator.BACK_ENDS`.
    back_end: str

    @property
    def sparse(self) -> list[Argument]:
        """The arguments that are given as their stored entries."""
        matrices = (at.rows if isinstance(at, FactoredArgument) else at for at in self.layouts.values())
        return [
            matrix for matrix in dict.fromkeys(matrices) if isinstance(matrix, Argument) and matrix.pattern
        ]

    def for_planning(self) -> Batch:
        at_once = self.back_end in ("jax", "torch")
        return Batch(prod(self.batch), len(self.ranks), self.varying, self.gathered, at_once)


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
    back_end = _back_end(program, collected)
    names, ranks = [""] * len(arguments), [0] * len(arguments)

    def argument(position: int, name: str, ranges: Sequence[str]) -> Argument:
        shape = tuple(arguments[position].shape)
        sizes.read(name, shape, ranges)
        names[position], ranks[position] = names[position] or name, len(ranges)
        split = len(shape) - len(ranges)
        if isinstance(matrix := arguments[position], Stored):
            if split:
                raise TensorlapError(f"`{name}` is a sparse matrix, but has {len(ranges)} indices and not 2")
            return Argument(position, shape, matrix.pattern if back_end.startswith("float") else None)
        return Argument(position, shape[split:])

    layouts: dict[Head, Layout] = {}
    for place, head in enumerate(program.inputs):
        if (matrix := collected.rows.get(place)) is not None:
            if len(set(head.groups)) > 1 or len(set(head.ranges)) > 1:
                raise TensorlapError(
                    f"a Factored is symmetric in all its indices, but `{head}` is not declared so"
                )
            rows = f"the rows of {names[matrix] or f'{head}.X'}"
            columns = head.ranges[0] if head.ranges else f"the columns of {head}.X"
            layouts[head] = FactoredArgument(
                argument(matrix, f"{head}.X", (rows, columns)), argument(place, f"{head}.w", (rows,))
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
    batches = {k: tuple(array.shape)[: array.ndim - ranks[k]] for k, array in arrays.items()}
    batch = _batch_shape({names[k]: shape for k, shape in batches.items()})
    varying = frozenset(k for k, shape in batches.items() if prod(shape) != 1)
    spread = [k for k in varying if batches[k] != batch]
    gathered = sum(prod(arrays[k].shape[len(batches[k]) :]) + 2 * len(batch) + 1 for k in spread)
    lengths = {range_: length for range_, (length, _) in sizes.known.items()}
    return Binding(layouts, lengths, names, ranks, batch, varying, gathered, back_end)


def _complete(sizes: _Sizes, program: Program, interface: Interface, given: Mapping[str, Any]) -> None:
    """Takes sizes that no needed input shows from `d=...`, or from the inputs that are not needed."""
    for range_ in interface.sizes & given.keys():
        if not (isinstance(given[range_], Real) and given[range_] % 1 == 0):
            raise TensorlapError(f"`{range_}` must be a whole number")
        sizes.note(range_, int(given[range_]), f"`{range_}` is given as {given[range_]}")
    for name, value in given.items():
        if name in interface.declared and not program.ranges <= sizes.known.keys():
            for ranges, array in _spare_arrays(interface.declared[name], value):
                sizes.read(name, (array if is_sparse(array) else as_array(array, name)).shape, ranges)
    for range_ in sorted(program.ranges - sizes.known.keys()):
        raise UnknownSize(range_)


def _spare_arrays(ranges: tuple[str, ...], value: Any) -> list[tuple[tuple[str, ...], Any]]:
    if isinstance(value, DerivativeSource):
        return [((PARAMETERS,), np.empty(value.dimension))]
    entries = value.items() if isinstance(value, Mapping) else [(0, value)]
    return [
        ((PARAMETERS,), array.X) if isinstance(array, Factored) else (ranges + (PARAMETERS,) * entry, array)
        for entry, array in entries
        if isinstance(entry, int) and array is not None
    ]


def _batch_shape(shapes: Mapping[str, tuple[int, ...]]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        listed = ", ".join(f"`{name}` has {shape}" for name, shape in shapes.items() if shape)
        raise TensorlapError(
            f"the batch axes, those before the index axes, do not broadcast: {listed}"
        ) from None


def _back_end(program: Program, collected: Collected) -> str:
    arguments = collected.arguments
    owners = {**{k: k for k in range(len(program.inputs))}, **{rows: k for k, rows in collected.rows.items()}}
    found = {
        library: str(program.inputs[owners[k]])
        for k, (array, kind) in enumerate(zip(arguments, collected.signature))
        if (library := "sympy" if kind[2] == "sympy" else library_of(array))
    }
    if len(found) > 1:
        kinds = {"jax": "a JAX array", "torch": "a PyTorch one", "sympy": "made of SymPy expressions"}
        first, second, *_ = (library for library in kinds if library in found)
        raise TensorlapError(
            f"`{found[first]}` is {kinds[first]} and `{found[second]}` {kinds[second]}. Use one library"
        )
    if found and any(isinstance(array, DerivativeSource) for array in arguments):
        raise TensorlapError(
            f"derivatives computed on demand are NumPy arrays. Convert `{min(found.values())}` too"
        )
    return next(iter(found), None) or precision(collected)
