"""The shapes and kinds of the inputs: all that a plan depends on besides its formula."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tensorlap.algebra.heads import Head


class Argument(NamedTuple):
    """One of the arrays that a plan is called with. Its shape leaves out the batch axes."""

    position: int
    shape: tuple[int, ...]
    batched: bool


class FactoredArgument(NamedTuple):
    rows: Argument
    weights: Argument


class SourceArgument(NamedTuple):
    """An object that computes derivatives, traced or whole, when asked."""

    position: int


Layout = Argument | FactoredArgument | SourceArgument


@dataclass(frozen=True)
class Setting:
    layouts: Mapping[Head, Layout]
    sizes: Mapping[str, int]
    #: Whether the arrays are NumPy floats, which can be read by distinct entries and whitened.
    native: bool
    whiten: bool
