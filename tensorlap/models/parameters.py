"""Between the parameters as the user writes them and the flat vector that is integrated over."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from math import prod
from numbers import Integral, Number
from typing import Any

import numpy as np

from tensorlap.errors import TensorlapError, did_you_mean
from tensorlap.models.arguments import finite_array
from tensorlap.models.jaxprs import import_jax
from tensorlap.running.sources import Array, Floats


class Layout:
    """A vector of named parameters."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names

    def argument(self, vector: Array) -> Any:
        """What a user's function is called with."""
        return vector

    def result(self, vector: Floats) -> Any:
        """What a user is shown."""
        return self.argument(vector)

    def flattened(self, value: Any, name: str) -> Floats:
        """A user's point. A number stands for every entry."""
        point = finite_array(value, name)
        if point.ndim > 1:
            raise TensorlapError(f"`{name}` must be a number or a vector, but has shape {point.shape}")
        if point.ndim and len(point) != len(self.names):
            raise TensorlapError(
                f"`{name}` has {len(point)} entries, but the model has {len(self.names)} parameters"
            )
        return np.full(len(self.names), point)

    def position(self, key: Any) -> int:
        """Of a parameter that is given by its position or its name."""
        size = len(self.names)
        if isinstance(key, Integral) and not isinstance(key, bool):
            if not -size <= int(key) < size:
                raise TensorlapError(f"there is no parameter {key}: the {size} are numbered from 0")
            return int(key) % size
        if not isinstance(key, str):
            raise TensorlapError(f"give a parameter's position or name, or a function, not {key!r}")
        if self._counts[key] > 1:
            raise TensorlapError(f"several parameters are called `{key}`. Give a position")
        if key in self._counts:
            return self.names.index(key)
        entries = [k for k, name in enumerate(self.names) if name.startswith((f"{key}[", f"{key}."))]
        if len(entries) > 1:
            raise TensorlapError(
                f"`{key}` has {len(entries)} entries. Name one, as `{self.names[entries[0]]}`"
            )
        if not entries:
            raise TensorlapError(f"there is no parameter `{key}`.{did_you_mean(key, self.names[:1000])}")
        return entries[0]

    @cached_property
    def _counts(self) -> Counter[str]:
        return Counter(self.names)


class _Scalar(Layout):
    def argument(self, vector: Array) -> Any:
        return vector.reshape(())

    def result(self, vector: Floats) -> Any:
        return vector


class Tree(Layout):
    """Arrays in any pytree, in JAX's order: a dict's are sorted by key."""

    def __init__(self, example: Any) -> None:
        paths, self._structure = import_jax().tree.flatten_with_path(example, is_leaf=_is_array)
        self._example = example
        self._labels = [_label(path) for path, _ in paths]
        self._shapes = [np.shape(leaf) for _, leaf in paths]
        super().__init__(
            [
                f"{label}[{', '.join(map(str, index))}]" if index else label
                for label, shape in zip(self._labels, self._shapes)
                for index in np.ndindex(shape)
            ]
        )

    def argument(self, vector: Array) -> Any:
        ends = np.cumsum([prod(shape) for shape in self._shapes]).tolist()
        tree = self._structure.unflatten(
            [vector[end - prod(shape) : end].reshape(shape)[()] for end, shape in zip(ends, self._shapes)]
        )
        return _ordered(tree, self._example)

    def flattened(self, value: Any, name: str) -> Floats:
        leaves, structure = import_jax().tree.flatten(value, is_leaf=_is_array)
        arrays = [finite_array(leaf, f"{name} {label}".strip()) for leaf, label in zip(leaves, self._labels)]
        if structure != self._structure or [array.shape for array in arrays] != self._shapes:
            wanted = ", ".join(f"{label} {shape}".strip() for label, shape in zip(self._labels, self._shapes))
            raise TensorlapError(f"`{name}` must have the parameters' structure and shapes: {wanted}")
        return np.concatenate([np.zeros(0), *(array.ravel() for array in arrays)])


class Part(Layout):
    """Some entries of another layout. A function is given 0 for the rest, and a user is shown NaN."""

    def __init__(self, whole: Layout, is_kept: Array) -> None:
        self._whole, self._is_kept = whole, is_kept
        self._places = np.maximum(np.cumsum(is_kept) - 1, 0)
        self.kept = np.flatnonzero(is_kept)
        super().__init__([whole.names[k] for k in self.kept.tolist()])

    def argument(self, vector: Array) -> Any:
        return self._whole.argument(vector[self._places] * self._is_kept)

    def result(self, vector: Floats) -> Any:
        return self._whole.result(np.where(self._is_kept, vector[self._places], np.nan))

    def flattened(self, value: Any, name: str) -> Floats:
        return self._whole.flattened(value, name)[self.kept]


def _ordered(tree: Any, example: Any) -> Any:
    """With each dict in the example's order, so that `p.values()` means what the user expects."""
    if type(tree) is dict:
        return {key: _ordered(tree[key], part) for key, part in example.items()}
    return type(tree)(map(_ordered, tree, example)) if type(tree) in (list, tuple) else tree


def _is_array(value: Any) -> bool:
    """Plain lists and tuples of numbers are arrays, and not trees."""
    if type(value) in (list, tuple):
        nested = all(isinstance(each, list | tuple) and len(each) == len(value[0]) for each in value)
        return all(map(_is_array, value)) if nested else all(map(_is_number, value))
    return _is_number(value) or hasattr(value, "shape")


def _is_number(value: Any) -> bool:
    return isinstance(value, Number | str) or getattr(value, "shape", None) == ()


def _label(path: Sequence[Any]) -> str:
    return import_jax().tree_util.keystr(path, simple=True, separator=".")


def layout_of(start: Any) -> tuple[Layout, Floats]:
    """The layout that a starting point shows, and that point as a vector."""
    layout: Layout
    if isinstance(start, range) or (_is_array(start) and finite_array(start, "start").ndim < 2):
        shape = np.shape(start)
        names = [str(name) for name in (start.index if hasattr(start, "iloc") else range(prod(shape)))]
        layout = Layout(names) if shape else _Scalar(names)
    else:
        start = dict(start) if isinstance(start, Mapping) else start
        layout = Tree(start)
    if not layout.names:
        raise TensorlapError("`start` has no entries")
    return layout, layout.flattened(start, "start")
