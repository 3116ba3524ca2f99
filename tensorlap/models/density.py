"""What `laplace` asks of a model. Throughout, the *energy* is minus the log density: the formulas' h."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import cached_property, lru_cache
from math import comb
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorlap.errors import TensorlapError
from tensorlap.models.arguments import shown
from tensorlap.models.autodiff import Derivatives, affordable
from tensorlap.models.cancellation import SHAKE, noise
from tensorlap.models.functions import JaxFunction
from tensorlap.models.guard import Guard
from tensorlap.models.interpolation import NODES, Interpolated, curvatures_along
from tensorlap.models.parameters import Layout
from tensorlap.running.sources import Floats

Indices = NDArray[np.intp]

#: A sum of many terms is off by a few roundings of its largest.
ROUNDINGS = 8
#: Roughly, the nanoseconds that one item of a call to JAX takes, whatever it computes.
_DISPATCH = 10_000
#: In standard deviations, and in roundings.
_SHORT_STEPS = 0.002 * np.arange(-3, 4)[:, None]
_UNSOUND = 2e9


class Landscape(ABC):
    """B energies, each of d parameters. A point holds one vector for each, so has shape (B, d)."""

    @abstractmethod
    def energy(self, points: Floats) -> Floats:
        """From shape (..., B, d) to (..., B). Outside the support it may be NaN or infinite."""

    @abstractmethod
    def slope(self, point: Floats, basis: Floats | None = None) -> tuple[Floats, Floats]:
        """The gradients and Hessians. In a good basis they keep the digits that collinearity would cost."""

    @abstractmethod
    def rounding(self, energy: Floats) -> Floats:
        """How far rounding may have moved these values of the energy."""


class Blocks(Landscape):
    """Independent integrals of equal dimension."""

    #: Shape (B, d): where each parameter sits in the model's whole vector.
    columns: Indices
    #: Whether the energy is a closed form that is convex, so that it has one mode and no heavy tail.
    convex: bool
    #: Whether it is also known to have a mode.
    proper: bool
    guard: Guard | None = None

    @abstractmethod
    def derivatives(self, point: Floats, basis: Floats, highest: int) -> Mapping[int, Any]:
        """The derivatives of z -> energy(point + basis z), at least those of orders 2 to `highest`."""

    def careful(self) -> "Blocks":
        """The same blocks, with a `slope` that is mended where its digits cancel, if that can happen."""
        return self

    @property
    def may_cancel(self) -> bool:
        """Whether the energy may be a difference of terms that grow without limit."""
        return False

    def guarded(self, mode: Floats, basis: Floats) -> "Blocks":
        """The same blocks, with an `energy` that is NaN far from there if it is only rounding."""
        if not self.may_cancel:
            return self
        blocks, least = copy(self), self.energy(mode)
        blocks.guard = Guard.at(mode, basis, least, self.rounding(least))
        return blocks

    def starts(self, mode: Floats, basis: Floats) -> Floats:
        """Shape (k, B, d): points at which the model itself suggests that there may be another mode."""
        return np.zeros((0, *mode.shape))

    def is_sound(self, point: Floats, basis: Floats) -> bool:
        """Whether the `slope` keeps its digits there, in a basis that is a standard deviation long."""
        return True

    def slopes(self, points: Floats) -> tuple[Floats, Floats]:
        """For a single block, the `slope` at each of several points. It may not be finite."""
        gradients, hessians = zip(*(self.slope(point[None]) for point in points))
        return np.concatenate(gradients), np.concatenate(hessians)

    def series_inputs(self, point: Floats, basis: Floats, highest: int) -> tuple[Mapping[int, Any], bool]:
        """Those derivatives and True, or the unwhitened ones and False where these are much cheaper."""
        return self.derivatives(point, basis, highest), True

    @abstractmethod
    def along(self, point: Floats, directions: Floats, highest: int) -> dict[int, Floats]:
        """The derivatives of orders 2 to `highest`, of shape (m, B), along directions of shape (m, B, d)."""

    @abstractmethod
    def take(self, chosen: Indices) -> "Blocks":
        """Some of the blocks, each at most once."""

    @property
    @abstractmethod
    def work(self) -> float:
        """Roughly, the nanoseconds that one block's energy takes. It is counted, so results repeat."""

    @abstractmethod
    def series_work(self, point: Floats, basis: Floats, corrections: int) -> float:
        """Likewise for one block's first one or two corrections. It is infinite if they do not fit."""


class Model(ABC):
    """An integrand, as groups of independent blocks of parameters."""

    layout: Layout
    groups: Sequence[Blocks]

    @abstractmethod
    def joint(self, columns: Indices) -> Blocks:
        """Some whole blocks, taken as one."""

    def point(self, given: Any, name: str) -> Floats:
        """A user's point as the model's vector, or else where the search for the mode starts."""
        return self.layout.flattened(0 if given is None else given, name)

    def function(self, g: Callable[[Any], Any]) -> JaxFunction:
        """A user's function of the parameters, as a function of the model's vector."""
        return JaxFunction.of(g, len(self.layout.names), "g", self.layout.argument)

    @property
    def reported(self) -> Layout:
        """The parameters that a fit reports."""
        return self.layout

    @cached_property
    def constraint(self) -> JaxFunction | None:
        """Those as a function of the model's vector, unless they are that vector."""
        return None


class FunctionBlock(Blocks):
    """A log density written in JAX. Nothing is known of its structure, so it is one block."""

    convex = proper = False

    def __init__(self, log_density: JaxFunction, size: int) -> None:
        self._function = log_density
        self._size = log_density.kernels.size
        self._identity = np.eye(size)
        self._epsilon = log_density.epsilon
        self.columns = np.arange(size)[None]
        # The steps of a fit often ask about the point that the one before ended at.
        if log_density.is_quick:
            at = lru_cache(1)(lambda point: log_density.quadratic(np.frombuffer(point)))
            self._energy_at: Callable[[bytes], Floats] = lambda point: at(point)[0]
            self._slope_at: Callable[[bytes], tuple[Floats, Floats]] = lambda point: at(point)[1:]
        else:
            self._energy_at = lru_cache(1)(lambda point: log_density.values(np.frombuffer(point)))
            self._slope_at = lru_cache(1)(
                lambda point: log_density.curvatures(np.frombuffer(point)[None], np.eye(size))
            )

    def energy(self, points: Floats) -> Floats:
        if points.size == len(self._identity):
            energy = np.full(points.shape[:-1], -self._energy_at(points.tobytes()))
        else:
            energy = -self._function.values(points)
        return self.guard.screened(points, energy, self._errors) if self.guard else energy

    def slope(self, point: Floats, basis: Floats | None = None) -> tuple[Floats, Floats]:
        if basis is None:
            gradient, hessian = self._slope_at(point.tobytes())
        else:
            gradient, hessian = self._function.curvatures(point, basis[0])
        if not np.isfinite(hessian).all():
            raise TensorlapError(
                f"the derivative of order {1 + np.isfinite(gradient).all()} of `{self._function.name}` is "
                f"not finite at {shown(point[0])}. The function must be smooth there, in both branches of "
                "any `jnp.where`"
            )
        return -gradient, -hessian

    @property
    def may_cancel(self) -> bool:
        return self._size.may_cancel

    def _errors(self, points: Floats) -> Floats:
        return noise(self._function.values(points), self._function.values(points, SHAKE))

    def careful(self) -> Blocks:
        careful = self._function.careful()
        return self if careful is self._function else FunctionBlock(careful, len(self._identity))

    def is_sound(self, point: Floats, basis: Floats) -> bool:
        """Over steps this short, a smooth Hessian's sixth difference is nothing but its rounding."""
        direction = np.sin(np.arange(1, len(self._identity) + 1))
        points = point + _SHORT_STEPS * (basis[0] @ direction) / np.linalg.norm(direction)
        hessians = self._function.curvatures(points, basis[0])[1]
        return not np.abs(np.diff(hessians, 6, axis=0)).max() > _UNSOUND * self._epsilon

    def slopes(self, points: Floats) -> tuple[Floats, Floats]:
        gradients, hessians = self._function.curvatures(points, self._identity)
        return -gradients, -hessians

    def derivatives(self, point: Floats, basis: Floats, highest: int) -> Derivatives:
        kind = Derivatives if self._nests(highest) else Interpolated
        source = kind(self._function, point[0], basis[0], factor=-1)
        source.vouched = True  # The search for the mode has a finer test than the compiler's.
        return source

    def along(self, point: Floats, directions: Floats, highest: int) -> dict[int, Floats]:
        if self._nests(highest):
            h = Derivatives(self._function, point[0], self._identity, factor=-1)
            return {order: h.along(directions[:, 0], order)[:, None] for order in range(2, highest + 1)}
        curves = -curvatures_along(self._function, point[0], directions[:, 0])
        return {order: curves[:, order - 2, None] for order in range(2, highest + 1)}

    def _nests(self, highest: int) -> bool:
        return highest > 6 or self._function.kernels.nests(highest)

    def take(self, chosen: Indices) -> Blocks:
        return self

    def rounding(self, energy: Floats) -> Floats:
        return ROUNDINGS * self._epsilon * (1 + np.abs(energy))

    @property
    def work(self) -> float:
        return self._size.work + _DISPATCH / self._function.kernels.batch

    def series_work(self, point: Floats, basis: Floats, corrections: int) -> float:
        d = basis.shape[-1]
        if not affordable(d, corrections + 2, 0):
            return np.inf
        if self._nests(2 * corrections + 2):
            directions = 4 * comb(d + 1, 2) if corrections == 1 else 20 * d**3
            return directions * self.work + d ** (3 * corrections) / 10
        hessians = len(NODES) * (d + d**corrections)
        return (
            hessians * (2 * len(self._identity) * self._size.work + _DISPATCH) + d ** (3 * corrections) / 10
        )


class FunctionModel(Model):
    def __init__(self, log_density: JaxFunction, layout: Layout) -> None:
        self.layout = layout
        self.groups = [FunctionBlock(log_density.scalar(), len(layout.names))]

    def joint(self, columns: Indices) -> Blocks:
        return self.groups[0]
