"""Which arguments a gradient is wanted for, and its arrays put back in the form of the inputs."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from tensorlap.algebra.heads import Input
from tensorlap.errors import TensorlapError
from tensorlap.planning.distinct import unions, unpacking
from tensorlap.planning.gradients import packed_in_gradients
from tensorlap.planning.layouts import Argument, FactoredArgument
from tensorlap.running.binding import Binding
from tensorlap.running.sources import Array, Factored
from tensorlap.running.stored import Stored
from tensorlap.running.symmetry import symmetric_sets

#: Entries, enough to repay a call to copy them.
_LONG_ROW = 10


def _chosen(names: Sequence[str], binding: Binding) -> Iterator[tuple[Input, list[Argument]]]:
    for head, layout in binding.layouts.items():
        assert isinstance(head, Input)
        if isinstance(layout, FactoredArgument) and (head.name in names or f"{head.name}.w" in names):
            yield head, list(layout) if head.name in names else [layout.weights]
        elif isinstance(layout, Argument) and head.name in names:
            yield head, [layout]
        elif head.name in names:
            raise TensorlapError(
                f"`{head.name}` is computed on demand, so it has no gradient. Pass its arrays"
            )


class Gradients:
    """What is asked of one kind of call."""

    def __init__(self, names: Sequence[str], binding: Binding) -> None:
        self._binding = binding
        self._chosen = dict(_chosen(names, binding))
        self._packed = packed_in_gradients(binding.layouts)
        self.wanted = _wanted(names, self._chosen, binding)

    def as_inputs(self, passed: Sequence[Any], arrays: Sequence[Array]) -> dict[str, Any]:
        found = {}
        for (position, shape, _), array in zip(self.wanted, arrays):
            if position in self._packed:
                array = _unpacked(array, shape[0], len(shape))
            matrix = passed[position]
            found[position] = matrix.with_values(array) if isinstance(matrix, Stored) else array
        gradients: dict[str, Any] = {}
        for head, parts in self._chosen.items():
            gradient = found[parts[-1].position]
            if isinstance(self._binding.layouts[head], FactoredArgument):
                gradient = Factored(found[parts[0].position] if parts[1:] else None, gradient)
            elif parts[0].pattern:
                gradient = _mirrored(gradient, head) if head.is_edge else gradient
            elif parts[0].position not in self._packed:
                gradient = _symmetrised(gradient, head.groups)
            if head.entry is None:
                gradients[head.name] = gradient
            else:
                gradients.setdefault(head.name, {})[head.entry] = gradient
        return gradients


def _wanted(
    names: Sequence[str], chosen: dict[Input, list[Argument]], binding: Binding
) -> tuple[Argument, ...]:
    if not binding.back_end.startswith("float"):
        raise TensorlapError(
            "`gradient` takes NumPy's floats. JAX and PyTorch differentiate a call themselves"
        )
    for name in names:
        if name.removesuffix(".w") not in {head.name for head in chosen}:
            raise TensorlapError(
                f"`{name}` is not an input that this formula depends on, so it has no gradient"
            )
    arguments = tuple(dict.fromkeys(argument for parts in chosen.values() for argument in parts))
    if binding.batch and any(argument.pattern for argument in arguments):
        raise TensorlapError("a sparse matrix has no batch axes, so its gradient needs a single problem")
    return arguments


def _unpacked(packed: Array, size: int, rank: int) -> Array:
    """A large tensor is mostly copies of a few of its rows, and rows are quick to copy."""
    entries, rows = _unpacking(size, rank)
    distinct = packed.take(entries, -1, None, "clip")
    return distinct if rows is None else distinct.take(rows, packed.ndim - 1, None, "clip")


@lru_cache(maxsize=16)
def _unpacking(size: int, rank: int) -> tuple[Array, Array | None]:
    along = next((count for count in range(1, rank - 1) if size**count >= _LONG_ROW), None)
    if along is None:
        return unpacking(size, rank), None
    return unions(size, rank - along, along).take(unpacking(size, along), 1), unpacking(size, rank - along)


def _mirrored(gradient: Any, head: Input) -> Any:
    """A sparse matrix, symmetrised in place. SciPy's own sum would drop the entries that are 0."""
    mirror = gradient.T.tocsr()
    if (mirror.indptr != gradient.indptr).any() or (mirror.indices != gradient.indices).any():
        raise TensorlapError(
            f"`{head}` stores a zero on one side of its diagonal only, where it has no symmetric gradient. "
            "Store both entries, or call `eliminate_zeros()`"
        )
    gradient.data = (gradient.data + mirror.data) / 2
    return gradient


def _symmetrised(array: Array, groups: tuple[int, ...]) -> Array:
    for axes in symmetric_sets(groups):
        for count, axis in enumerate(axes[1:], 1):
            array = sum((np.swapaxes(array, axis, other) for other in axes[:count]), array) / (count + 1)
    return array
