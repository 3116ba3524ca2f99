"""What `laplace` asks of a model. Throughout, the *energy* is minus the log density: the formulas' h."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorlap.models.autodiff import Derivatives, JaxFunction, affordable
from tensorlap.running.sources import Floats

Indices = NDArray[np.intp]

#: A sum of many terms is off by a few roundings of its largest.
ROUNDINGS = 8


class Blocks(ABC):
    """B independent integrals, each over d parameters. A point holds one for each, so has shape (B, d)."""

    #: Shape (B, d): where each parameter sits in the model's whole vector.
    columns: Indices
    #: Whether the energy is known to be convex, so that it has one mode and no heavy tail.
    convex: bool

    @abstractmethod
    def energy(self, points: Floats) -> Floats:
        """From shape (..., B, d) to (..., B). Outside the support it may be NaN or infinite."""

    @abstractmethod
    def slope(self, point: Floats) -> tuple[Floats, Floats]:
        """The energy's gradients and Hessians."""

    @abstractmethod
    def derivatives(self, point: Floats, basis: Floats, highest: int) -> Mapping[int, Any]:
        """The derivatives of z -> energy(point + basis z), at least those of orders 2 to `highest`."""

    @abstractmethod
    def along(self, point: Floats, directions: Floats, highest: int) -> dict[int, Floats]:
        """The derivatives of orders 2 to `highest`, of shape (m, B), along directions of shape (m, B, d)."""

    @abstractmethod
    def rounding(self, energy: Floats) -> Floats:
        """How far rounding may have moved these values of the energy."""

    @abstractmethod
    def affords_two_corrections(self) -> bool: ...


class Model(ABC):
    """An integrand, as groups of independent blocks of parameters."""

    #: What messages call each parameter.
    names: Sequence[str]
    groups: Sequence[Blocks]

    @abstractmethod
    def joint(self, columns: Indices) -> Blocks:
        """Some whole blocks, taken as one."""


class FunctionBlock(Blocks):
    """A log density written in JAX. Nothing is known of its structure, so it is one block."""

    convex = False

    def __init__(self, log_density: JaxFunction, size: int) -> None:
        self._function = log_density
        self._identity = np.eye(size)
        self.columns = np.arange(size)[None]

    def energy(self, points: Floats) -> Floats:
        return -self._function.values(points)

    def slope(self, point: Floats) -> tuple[Floats, Floats]:
        h = self.derivatives(point, self._identity[None], 2)
        return h[1][None], h[2][None]

    def derivatives(self, point: Floats, basis: Floats, highest: int) -> Derivatives:
        source = Derivatives(self._function, point[0], basis[0], factor=-1)
        source.vouched = True  # The search for the mode has a finer test than the compiler's.
        return source

    def along(self, point: Floats, directions: Floats, highest: int) -> dict[int, Floats]:
        h = self.derivatives(point, self._identity[None], highest)
        return {order: h.along(directions[:, 0], order)[:, None] for order in range(2, highest + 1)}

    def rounding(self, energy: Floats) -> Floats:
        return ROUNDINGS * self._function.epsilon * (1 + np.abs(energy))

    def affords_two_corrections(self) -> bool:
        return affordable(self.columns.size, 5, 1) and affordable(self.columns.size, 4, 0)


class FunctionModel(Model):
    def __init__(self, log_density: JaxFunction, size: int) -> None:
        self.names = [str(column) for column in range(size)]
        self.groups = [FunctionBlock(log_density, size)]

    def joint(self, columns: Indices) -> Blocks:
        return self.groups[0]
