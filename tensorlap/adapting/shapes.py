"""Inputs whose shape a call leaves out: a block's indicator, and the axes of length 1 in one dimension."""

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np

from tensorlap.adapting.distributions import CumulantSource
from tensorlap.algebra.evaluable import Indicator, Outcomes
from tensorlap.algebra.heads import PARAMETERS, Input
from tensorlap.errors import TensorlapError, UnknownSize
from tensorlap.running.arguments import as_array, entry_of
from tensorlap.running.foreign import on_host
from tensorlap.running.labels import refuse_disagreement
from tensorlap.running.sources import Array, DerivativeSource, Factored


def in_one_dimension(given: Mapping[str, Any], declared: Mapping[str, tuple[str, ...]]) -> dict[str, Any]:
    """Each input with its axes over d, of which it may come with all or with none."""
    if np.ndim(size := given.get(PARAMETERS, 1)) or size != 1:
        raise TensorlapError(f"`d` is given as {size}, but this file assumes d = 1")
    # Adding axes drops pandas' labels, so they are compared first.
    rows = {
        name: tuple(range_ for range_ in declared.get(name, ()) if range_ != PARAMETERS) for name in given
    }
    bare = [
        Input(over, tuple(range(len(over))), name, None, False)
        for name, over in rows.items()
        if getattr(given[name], "ndim", 0) == len(over) > 0
    ]
    refuse_disagreement(bare, [given[head.name] for head in bare])
    return {name: _with_unit_axes(value, declared.get(name, ()), name) for name, value in given.items()} | {
        PARAMETERS: 1
    }


def refuse_misshapen_outcomes(head: Outcomes, given: Mapping[str, Any]) -> None:
    array = entry_of(given, head)
    if array is None:
        what = "tl.Sample(values)" if head.entry is None else f"{{{head.entry}: tl.Sample(values), ...}}"
        raise TensorlapError(
            f"missing input: `{head}`. This formula needs its outcomes, as in {head.name}={what}"
        )
    if array.ndim != head.rank:
        raise TensorlapError(
            f"`{head}` has shape {tuple(array.shape)}, but needs one axis for the outcomes and then "
            f"{head.rank - 1}"
        )


def _with_unit_axes(value: Any, ranges: tuple[str, ...], name: str) -> Any:
    if isinstance(value, DerivativeSource | CumulantSource):
        return value
    if isinstance(value, Mapping):
        ranks = {key: np.sum(key) for key in value if np.asarray(key).dtype.kind in "iu"}
        return {
            key: _with_unit_axes(value[key], ranges + (PARAMETERS,) * rank, f"{name}[{key}]")
            for key, rank in ranks.items()
        }
    if value is None or isinstance(value, Factored) or PARAMETERS not in ranges:
        return value
    array = as_array(value, name)
    over_d = [slot - len(ranges) for slot, range_ in enumerate(ranges) if range_ == PARAMETERS]
    if array.ndim >= len(ranges) and all(array.shape[axis] == 1 for axis in over_d):
        return array
    if not 0 <= array.ndim - (len(ranges) - len(over_d)) <= 1:
        raise TensorlapError(
            f"`{name}` has shape {tuple(array.shape)}, but this file assumes d = 1. Leave its axes over d "
            "out, or give each the length 1. With those left out, there can be one batch axis"
        )
    return array[(..., *[None if range_ == PARAMETERS else slice(None) for range_ in ranges])]


def _witness(heads: Iterable[Input], given: Mapping[str, Any]) -> tuple[int, Any] | None:
    """d, as the first array that shows it has it, and that array's type of entry."""
    for head in heads:
        value = entry_of(given, head)
        if isinstance(value, DerivativeSource):
            return value.dimension, np.dtype(float)
        if value is not None:
            is_factored = isinstance(value, Factored)
            array = as_array(value.X if is_factored else value, str(head))
            axis = -1 if is_factored else head.ranges.index(PARAMETERS) - head.rank
            if array.ndim >= -axis:
                return array.shape[axis], array.dtype
    return None


def indicator_of(name: str, given: Mapping[str, Any], others: Iterable[Input]) -> Array:
    """1 at the block's positions, in a type that leaves the precision of the result to the other inputs."""
    positions: Any = on_host(given[name])
    positions = positions.tolist() if hasattr(positions, "tolist") else positions
    is_listed = isinstance(positions, list | tuple | range | set | frozenset)
    if not is_listed or not all(isinstance(at, Integral) and not isinstance(at, bool) for at in positions):
        raise TensorlapError(
            f"`{name}` is a block. Pass a list of the positions of its parameters, from 0, as in "
            f"{name}=[1, 2], "
            "and not their number or a mask"
        )
    others = [head for head in others if PARAMETERS in head.ranges and not isinstance(head, Indicator)]
    # If others should show d but none does, any size will do: the call then says what is wrong with them.
    unseen = 1 + max(positions, default=0) if others else None
    size, dtype = _witness(others, given) or (given.get(PARAMETERS, unseen), np.dtype(int))
    if not isinstance(size, Integral | float) or size % 1 != 0:
        raise UnknownSize(PARAMETERS)
    if len(set(positions)) < len(positions) or not all(0 <= at < size for at in positions):
        raise TensorlapError(
            f"`{name}` is {list(positions)}, but must hold different positions from 0 to {int(size) - 1}, "
            f"and not a mask"
        )
    is_single = "float" in str(dtype) and dtype.itemsize <= 4
    return np.isin(np.arange(int(size)), list(positions)).astype(np.float32 if is_single else int)
