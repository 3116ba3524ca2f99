"""Turns what users pass (lists, NumPy arrays, pandas objects) into checked float64 arrays."""

from typing import Any

import numpy as np

from tensorlap.errors import TensorlapError
from tensorlap.running.arguments import as_array
from tensorlap.running.sources import Array, Floats


def real_array(value: Any, name: str) -> Array:
    """A NumPy array of booleans, integers or floats. A large indicator matrix is not copied or widened."""
    array = np.asarray(as_array(value, name))
    if array.dtype == object and not any(isinstance(entry, str) for entry in array.flat):
        try:
            return array.astype(np.float64)
        except (TypeError, ValueError):
            raise TensorlapError(f"`{name}` holds missing values, or things that are not numbers") from None
    if array.dtype.kind not in "fiub":
        raise TensorlapError(
            f"`{name}` must hold real numbers, but its type is {array.dtype}. Code categories as 0 and 1"
        )
    return array


def require(holds: Array, values: Array, name: str, rule: str) -> None:
    """Refuses the first entry of `values` at which `holds` is false."""
    if not holds.all():
        entry = np.unravel_index(np.argmin(holds), holds.shape)
        place = f"[{', '.join(map(str, entry))}]" if entry else ""
        shown = "NaN" if np.isnan(values[entry]) else f"{values[entry]:g}"
        raise TensorlapError(f"`{name}{place}` is {shown}, but {rule}")


def finite_array(value: Any, name: str) -> Floats:
    """A float64 copy, so that later changes to the user's array change no result."""
    array = np.array(real_array(value, name), np.float64)
    require(np.isfinite(array), array, name, "every entry must be finite")
    return array


def shown(point: Floats) -> str:
    return np.array2string(point, threshold=8, precision=6)


def parameter_vector(value: Any, name: str) -> Floats:
    """A point in parameter space: a vector, or a number where there is one parameter."""
    point = finite_array(value, name)
    if point.ndim > 1 or not point.size:
        raise TensorlapError(f"`{name}` must be a number or a vector, but has shape {point.shape}")
    return point
