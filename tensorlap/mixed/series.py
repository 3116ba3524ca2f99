"""The series about the mode, which is compiled from `shun_mccullagh`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np

from tensorlap.api import load
from tensorlap.errors import TensorlapError
from tensorlap.mixed.blocks import SMALL, Batch, DenseBatch
from tensorlap.mixed.mode import Diverged, Mode, Partials
from tensorlap.models.functions import OutOfReach
from tensorlap.running.compiled import Compiled
from tensorlap.running.sources import Floats

TERMS = ("epsilon1", "epsilon2")
#: No true correction to a block is this large for each of its effects.
_DIVERGED = 1.0
#: The flops that the second correction may take in one evaluation, in all or else for each row.
_FLOPS, _FLOPS_A_ROW = 1e9, 1e5
#: It is not even planned for a block with more effects.
MOST_FOR_SECOND = 100


@cache
def formula(*expressions: str) -> Compiled:
    # The Hessian is the identity plus a sum of squares, so the checks of a user's input have nothing to find.
    return load("shun_mccullagh").compile(*expressions, validate=False, memory_limit=2**33)


@dataclass(frozen=True)
class Series:
    corrections: int

    @property
    def order(self) -> int:
        """The highest derivative of the rows that its gradient needs."""
        return 2 * self.corrections + 3

    def partials(self, mode: Mode) -> Partials:
        w = mode.derivatives(self.order)
        value, slopes = self._corrected(mode) if self.corrections else _plain(mode)
        by_w = {0: -1.0} | {k: slopes[f"w{k}"] for k in range(2, self.order)}
        by_size = 0.0
        if mode.size is not None:
            moves = mode.by_log_size(mode.eta, w)
            by_size = sum((slope * moves[k]).sum() for k, slope in by_w.items())
        by_eta = np.sum([slope * w[k + 1] for k, slope in by_w.items()], axis=0)
        return Partials(value, by_eta, -mode.u, slopes["X"], by_size)

    def _corrected(self, mode: Mode) -> tuple[Floats, dict[str, Floats]]:
        inputs = mode.batch.inputs(mode.A, mode.derivatives(self.order - 1))
        total = formula(" + ".join(["-logdet(H_ij)/2", *TERMS[: self.corrections]]))
        value, slopes = total.gradient([name for name in inputs if name != "P"], **inputs)
        if (np.abs(value - mode.energy - mode.plain) > _DIVERGED * mode.u.shape[1]).any():
            raise Diverged
        return value - mode.energy, slopes | {"X": mode.batch.entries(slopes["X"])}


def _plain(mode: Mode) -> tuple[Floats, dict[str, Floats]]:
    """With no correction, little of the Hessian's inverse is needed."""
    batch, normal = mode.batch, mode.normal
    return mode.plain, {"w2": -normal.variances / 2, "X": (-mode.w[2][batch.is_real] * normal.pulls).T}


def terms(mode: Mode, count: int) -> Floats:
    """The first corrections, as shape (count, B). They are NaN if a function's derivatives are lost."""
    try:
        inputs = mode.batch.inputs(mode.A, mode.derivatives(2 * count + 2))
    except OutOfReach:
        return np.full((count, len(mode.u)), np.nan)
    return np.reshape(formula(*TERMS[:count])(**inputs), (count, -1))


def affordable(batches: Sequence[Batch]) -> list[int]:
    """For each batch, the most corrections. It goes by operations and not by time, so fits repeat."""
    flops = [
        _flops_of_second(*batch.rows.shape, batch.effects.shape[1])
        if isinstance(batch, DenseBatch)
        else np.inf
        for batch in batches
    ]
    if sum(flops) <= _FLOPS:
        return [2] * len(flops)
    each = max(_FLOPS / sum(len(batch.real_rows) for batch in batches), _FLOPS_A_ROW)
    return [1 + (cost <= each * batch.rows.size) for cost, batch in zip(flops, batches)]


@lru_cache
def _flops_of_second(count: int, n: int, d: int) -> float:
    if d <= SMALL or d > MOST_FOR_SECOND:
        return 0 if d <= SMALL else np.inf
    weights = {f"w{k}": np.zeros((count, n)) for k in range(2, 7)}
    try:
        return formula(*TERMS).explain(X=np.zeros((count, n, d)), P=np.eye(d), **weights).flops
    except TensorlapError:
        return np.inf
