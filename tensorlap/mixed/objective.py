"""The log likelihood of all the parameters, with its exact gradient."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorlap.mixed.blocks import Batch
from tensorlap.mixed.design import Design
from tensorlap.mixed.mode import Diverged, Mode, Unreachable, find_mode
from tensorlap.mixed.propagation import Propagation
from tensorlap.mixed.quadrature import Quadrature
from tensorlap.mixed.series import Series
from tensorlap.models.families import Likelihood
from tensorlap.models.functions import OutOfReach
from tensorlap.running.sources import Floats

Rule = Series | Quadrature | Propagation


class Point(NamedTuple):
    parameters: Floats
    value: float
    gradient: Floats
    modes: list[Mode]
    #: For each batch, its blocks' log integrals.
    values: list[Floats]


class Objective:
    def __init__(self, design: Design, batches: Sequence[Batch]) -> None:
        self.design, self.batches = design, batches
        self._size = 1.0 if design.response.has_size else None
        self._likelihoods = [design.response.likelihood(batch.rows, self._size) for batch in batches]
        self._cancelling = sum(each.cancelling.sum() for each in self._likelihoods)

    @property
    def noise(self) -> float:
        """Two values that differ by less are not told apart."""
        return 1e-7 + 1e-14 * self._cancelling + len(self.design.X) * (1e-9 + 4e-15 * (self._size or 0))

    def _likelihoods_at(self, size: float | None) -> list[Likelihood]:
        if size != self._size:
            self._size = size
            self._likelihoods = [self.design.response.likelihood(batch.rows, size) for batch in self.batches]
        return self._likelihoods

    def modes(self, parameters: Floats, orders: Sequence[int], near: Point | None) -> list[Mode]:
        design, modes = self.design, []
        base = np.append(design.offset + design.X @ parameters[design.fixed], 0)
        entries, size = design.Z @ design.factor(parameters), design.size(parameters)
        for k, (batch, likelihood) in enumerate(zip(self.batches, self._likelihoods_at(size))):
            A = batch.matrix(entries)
            start = near.modes[k].u if near else np.zeros((*batch.effects.shape, 1))
            u, eta = find_mode(batch, likelihood, A, base[batch.rows], start)
            w = likelihood.energies(eta, orders[k])
            sites = near.modes[k].sites if near else None
            modes.append(Mode(batch, design.response, size, likelihood, A, u, eta, w, sites))
        return modes

    def at(self, parameters: Floats, rules: Sequence[Rule], near: Point | None) -> Point:
        """The search for the modes starts from those of `near`."""
        try:
            is_same = near is not None and near.parameters is parameters
            modes = near.modes if near and is_same else self.modes(parameters, [r.order for r in rules], near)
            point = self._through(parameters, rules, modes)
        except np.linalg.LinAlgError:
            raise Unreachable from None
        except OutOfReach as reason:
            raise Diverged from reason
        if not (np.isfinite(point.value) and np.isfinite(point.gradient).all()):
            raise Unreachable
        return point

    def _through(self, parameters: Floats, rules: Sequence[Rule], modes: list[Mode]) -> Point:
        """The mode solves A' w1 + u = 0. One more solve, for v, carries every derivative through it."""
        design = self.design
        by_base, by_entries, by_log_size = np.empty(len(design.X)), np.empty(design.Z.shape), 0.0
        values, adjoints = [], []
        for mode, rule in zip(modes, rules):
            batch, partials = mode.batch, rule.partials(mode)
            v = batch.transposed_times(mode.A, partials.by_eta[..., None]) + partials.by_u
            v = mode.factor.solve(v) if v.any() else v
            moved = batch.times(mode.A, v)[..., 0]
            by_base[batch.real_rows] = (partials.by_eta - mode.w[2] * moved)[batch.is_real]
            by_entries[batch.real_rows] = partials.by_entries
            if mode.size is not None:
                by_log_size += partials.by_log_size - np.vdot(
                    moved, mode.by_log_size(mode.eta, mode.w[:3])[1]
                )
            values.append(partials.value)
            adjoints.append(v)
        by_entries += by_base[:, None] * self.by_effect([mode.u for mode in modes])[design.places]
        by_entries -= self.by_row([m.w[1] for m in modes])[:, None] * self.by_effect(adjoints)[design.places]
        gradient = [design.X.T @ by_base, (design.Z.T @ by_entries)[design.free]]
        if modes[0].size is not None:
            gradient.append(-2 * parameters[-1:] * modes[0].size * by_log_size)
        return Point(parameters, sum(each.sum() for each in values), np.concatenate(gradient), modes, values)

    def by_row(self, parts: Sequence[Floats]) -> Floats:
        """One vector, from an array for each batch."""
        whole = np.empty(len(self.design.X) + 1)
        for batch, part in zip(self.batches, parts):
            whole[batch.rows] = part
        return whole[:-1]

    def by_effect(self, parts: Sequence[Floats]) -> Floats:
        whole = np.empty(self.design.counts.sum() + 1)
        for batch, part in zip(self.batches, parts):
            whole[batch.effects] = part[..., 0]
        return whole[:-1]

    def rough_curvature(self, point: Point) -> Floats:
        """The average information of the linearised model. It only steers the search."""
        design, modes = self.design, point.modes
        u, w1 = self.by_effect([mode.u for mode in modes]), self.by_row([mode.w[1] for mode in modes])
        entries, moves = design.Z @ design.factor(point.parameters), [design.X]
        for i, j in zip(*design.free):
            z, places = design.Z[:, i], design.places[:, j]
            moves.append((z * u[places] - entries[:, j] * np.bincount(places, z * w1)[places]) / np.sqrt(2))
        directions = np.column_stack(moves)
        count = directions.shape[1]
        curvature = np.zeros((len(point.parameters),) * 2)
        for mode in modes:
            batch, weights = mode.batch, np.abs(mode.w[2])
            own = directions[batch.rows]
            weighted = weights[..., None] * own
            pulls = batch.transposed_times(mode.A, weighted)
            factor = mode.factor if mode.likelihood.concave else batch.factor(mode.A, weights)
            curvature[:count, :count] += np.tensordot(own, weighted, ((0, 1), (0, 1)))
            curvature[:count, :count] -= np.tensordot(pulls, factor.solve(pulls), ((0, 1), (0, 1)))
            if mode.size is not None:
                curvature[-1, -1] += 2 * mode.size * (np.minimum(weights / mode.size, 1) ** 2).sum()
        curvature[design.fixed, design.random] = curvature[design.random, design.fixed] = 0
        # It vanishes with a standard deviation, as the true curvature does not.
        rest = np.arange(design.fixed.stop, len(curvature))
        scales = np.maximum(np.abs(point.parameters[rest]), 0.05)
        curvature[rest, rest] += np.abs(point.gradient[rest]) / scales / 2 + 0.1 / (1 + scales**2)
        return curvature
