"""Derivatives that are not given as dense arrays."""

import sys
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

#: A NumPy, JAX or PyTorch array.
Array = Any
Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Factored:
    """A symmetric tensor of any order k: the sum over rows a of `w[a]` times the k-th outer power of `X[a]`.

    `X` has shape (..., N, d) and `w` has shape (..., N). Pass the same `X` object for every order,
    so that work on it is shared.
    """

    X: Array
    w: Array

    def __post_init__(self) -> None:
        if "jax" in sys.modules:
            _register_with_jax()


@cache
def _register_with_jax() -> None:
    """Lets a `Factored` be an argument of `jax.jit`, `jax.grad` and `jax.vmap`."""
    sys.modules["jax"].tree_util.register_dataclass(Factored, data_fields=["X", "w"], meta_fields=[])


class DerivativeSource(Mapping[int, Any]):
    """A function's derivatives by order, which can also give a trace without forming the tensor."""

    #: Whether whoever made it vouches for the derivatives that a file assumes to be zero.
    vouched = False

    @property
    @abstractmethod
    def dimension(self) -> int: ...

    @abstractmethod
    def traced(self, order: int, loops: int, metric: Floats) -> Floats:
        """The derivative of that order, with `loops` pairs of axes contracted with a symmetric matrix."""
