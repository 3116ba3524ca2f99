"""Ways to move the value of each node as a plan runs, so as to see how far its results move."""

from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from tensorlap.planning import nodes
from tensorlap.planning.nodes import Node
from tensorlap.planning.physical import Copy, Loop
from tensorlap.running.script import Kernel
from tensorlap.running.sources import Array

_PATTERN = 4099


def _is_rounded(node: Node, users: list[Node]) -> bool:
    """Constants and views are exact. An argument that is only picked from is moved as it is picked."""
    if isinstance(node, nodes.Read):
        return not all(isinstance(user, nodes.Gather | nodes.Ask | Loop) for user in users)
    return bool(node.operands) and not nodes.is_view(node) and not isinstance(node, Loop | Copy)


@cache
def _factors(dtype: np.dtype[Any], share: float) -> Array:
    return (1 + share * np.random.default_rng(0).uniform(-1, 1, 2 * _PATTERN)).astype(dtype)


def jittered(array: Array, share: float, seed: int) -> Array:
    """Each entry moved by up to this share of itself, in the same way for the same seed."""
    start = hash((seed,)) % _PATTERN
    return array * np.resize(_factors(array.dtype, share)[start : start + _PATTERN], array.shape)


@dataclass(frozen=True)
class Jitter:
    share: float
    seed: int

    def __call__(self, number: int, node: Node, users: list[Node]) -> Kernel | None:
        if not _is_rounded(node, users):
            return None
        # Nodes that are alike must not move alike, or their difference would not move at all.
        move = partial(jittered, share=self.share, seed=hash((self.seed, number)))
        # A root of 0 is sound, and must not become the root of a negative number.
        is_under_root = any(
            isinstance(user, nodes.Power) and user.exponent.denominator != 1 for user in users
        )
        return (lambda array: move(abs(array))) if is_under_root else move


@dataclass(frozen=True)
class IntoRange:
    """Brings infinity back to a large number, and adds to each entry what an underflow may have lost."""

    has_underflowed: bool

    def __call__(self, number: int, node: Node, users: list[Node]) -> Kernel | None:
        divisions = _divisions(node)

        def moved(array: Array) -> Array:
            limits = np.finfo(array.dtype)
            lost = limits.smallest_subnormal * (self.has_underflowed or bool(divisions))
            for _ in range(divisions):
                lost = lost * np.maximum(_over_least_pivot(node, array), 1)
            return np.clip(array, -limits.max, limits.max) + lost

        return moved if _is_rounded(node, users) and not isinstance(node, nodes.Read) else None


def _divisions(node: Node) -> int:
    """How often a loss inside its elimination may be divided by a pivot. Such a loss goes unreported."""
    if isinstance(node, nodes.Root):
        return 3 if node.inverted else 1
    return 2 if isinstance(node, nodes.Invert) and len(node.operands) == 1 else 0


def _over_least_pivot(node: Node, array: Array) -> Array:
    if isinstance(node, nodes.Root) and not node.inverted:
        return 1 / array.diagonal().min(-1)
    return np.abs(array).max((0, 1), initial=1)


def reporting(number: int, node: Node, users: list[Node]) -> Kernel | None:
    """Moves nothing. An underflow in another thread of BLAS goes unreported, but not a factor's square."""
    return _squared_aside if _is_rounded(node, users) else None


def _squared_aside(array: Array) -> Array:
    np.square(array)
    return array
