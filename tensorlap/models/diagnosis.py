"""Holds a peak's series against the integrand: on lines, at draws in the full dimension, at other modes."""

from contextlib import suppress
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from tensorlap.models.accuracy import Diagnosis, settled
from tensorlap.models.formulas import Series
from tensorlap.models.functions import OutOfReach
from tensorlap.models.peak import NEGLIGIBLE_SHIFT, Peak, is_definite, on_lines
from tensorlap.models.slices import Slices
from tensorlap.running.sources import Floats

_DRAWS = 512
#: In nanoseconds. With very many blocks there are fewer draws for each.
_DRAWING_WORK = 1e9
#: How many standard errors make a difference real.
_SIGNIFICANT = 4.5
#: The search for a hidden wall: draws in each round, and how many times wider than the posterior they are.
_SCOUTS = 128
_WIDTHS = (4.0, 2.5)


def diagnose(peak: Peak, count: int) -> Diagnosis:
    """Of `count` corrections, at least one."""
    corrections = peak.corrections(Series.LOG_INTEGRAL, count)
    is_probed = not peak.blocks.convex and peak.dimension > 1
    along, odd = peak.on_axes(count), _least_normal(peak) if is_probed else None
    if odd is not None:
        with suppress(OutOfReach):
            own = on_lines(peak.blocks.along(peak.mode, odd, 2 * count + 2))
            along = {order: np.concatenate([array, own[order]]) for order, array in along.items()}
    lines, others = np.split(np.array(Series.LOG_INTEGRAL.corrections(count, h=along)), [peak.dimension], 1)
    misses = _misses(peak.axis_slices, lines).sum(axis=1)
    peak.refuse_improper(peak.axis_slices)
    if not peak.blocks.convex:
        misses = np.maximum(misses, np.logaddexp.reduce([0, *(rival.log_mass for rival in peak.rivals)]))
    if odd is not None:
        peak.refuse_improper(peak.rays)
        misses += _off_the_axes(peak, odd, others) + _far_out(peak, corrections)
        misses = np.maximum(misses, _at_draws(peak, corrections))
    interactions = corrections - lines.sum(axis=1)
    return Diagnosis(corrections, interactions, misses, peak.rounding, peak.dimension, peak.is_alone)


def _partial_sums(terms: Floats) -> Floats:
    return np.cumsum([0 * terms[0], *terms], axis=0)


def _misses(slices: Slices, terms: Floats) -> Floats:
    return np.abs(slices.gap - _partial_sums(terms)) + slices.doubt


@lru_cache(8)
def normal_draws(count: int, d: int) -> Floats:
    """Seeded, with the second half the mirror image of the first, so that odd terms cancel."""
    half = np.random.default_rng(0).standard_normal((count // 2, d))
    return np.concatenate([half, -half])


def _at_draws(peak: Peak, corrections: Floats) -> Floats:
    """How far each partial sum is from importance sampling's value, where that is more than chance."""
    z = normal_draws(int(np.clip(_DRAWING_WORK / peak.blocks.work / peak.count, 64, _DRAWS)), peak.dimension)
    weights = np.exp(np.vecdot(z, z)[:, None] / 2 - peak.rise(z[:, None]))
    pairs = weights.reshape(2, -1, peak.count).mean(axis=0)
    mean = pairs.mean(axis=0)
    noise = _SIGNIFICANT * pairs.std(axis=0) / mean / np.sqrt(len(pairs))
    gaps = np.abs(np.log(mean) - _partial_sums(corrections))
    # Uneven weights say little, and the draws miss a far tail that the series, with its own terms, does not.
    is_real = (noise < 0.3) & (gaps[-1] > noise + np.abs(corrections).sum(axis=0) / 2 + peak.rounding)
    return np.where(is_real, gaps + noise, 0)


def _far_out(peak: Peak, corrections: Floats) -> Floats:
    """The mass at distances that no normal density has. A tail that is slight on a line can fill a sphere.

    It is held against the mass nearer in, or against what the series has surely counted, if that is more.
    """
    rays, d = peak.rays, peak.dimension
    normal = (d - 1) / 2 * np.log(2) + gammaln(d / 2) - gammaln(0.5)
    logs = np.log(rays.weights / len(rays.gap)) + rays.gap - normal
    is_near = np.abs(rays.nodes) <= 2 * np.sqrt(d) + 6
    near, far = (np.logaddexp.reduce(logs[part].reshape(-1, peak.count)) for part in (is_near, ~is_near))
    counted = corrections.sum(axis=0) - 4 * np.abs(corrections[-1])
    return np.logaddexp(0, far - np.maximum(near, counted))


def _least_normal(peak: Peak) -> Floats:
    """Shape (1, B, d): the line on which the density is least normal, as at a boundary or a kink.

    Wide draws find the direction, however little mass it has. Each round is centred on the last one's worst.
    """
    random, d = np.random.default_rng(0), peak.dimension
    direction = np.zeros((peak.count, d))
    rounds = [(width, _SCOUTS) for width in _WIDTHS]
    for width, scouts in rounds:
        z = width * (
            random.standard_normal((scouts, 1, d)) + direction * random.uniform(0, 2, (scouts, 1, 1))
        )
        excess = np.abs(peak.rise(z) - np.vecdot(z, z) / 2)
        # Ranks treat a wall, which is infinite, like any other excess. Only then is it aimed at closely.
        worst = (excess >= np.maximum(np.sort(excess, axis=0)[-scouts // 8], excess.max(axis=0) / 1e6))[
            ..., None
        ]
        if np.isinf(excess).any() and len(rounds) == len(_WIDTHS) and peak.count == 1:
            rounds += [(_WIDTHS[-1], 8 * _SCOUTS)] * 3
        centred = z - z.mean(axis=0) if direction.any() else z
        direction = 2 * direction + (worst * centred).sum(axis=0) / worst.sum(axis=0) / width
        direction /= np.linalg.norm(direction, axis=1, keepdims=True) + 1e-300
    return peak.points(direction[None]) - peak.mode


def _off_the_axes(peak: Peak, line: Floats, terms: Floats) -> Floats:
    """What the series' terms on that line miss. There are none if its derivatives were out of reach."""
    if not terms.size:
        return np.full(peak.count, np.inf)
    miss = _misses(peak.slices(line), terms)[-1, 0]
    # Beyond what the terms lead one to expect, it may be one of a wall in every direction.
    return 2 * peak.dimension * np.maximum(miss - 2 * np.abs(terms).sum(axis=0)[0] - peak.rounding, 0)


def moment_settled(peak: Peak, series: Series, count: int) -> NDArray[np.bool_]:
    """Whether each block's corrections to the mean or the covariance shrink, and match the lines'."""
    terms = peak.corrections(series, count)
    sizes = np.linalg.norm(terms.reshape(*terms.shape[:3], -1), 2, axis=(2, 3))
    z, weights = peak.axis_slices.nodes, np.moveaxis(peak.axis_slices.weights, 0, -1)
    exact = weights @ z if series is Series.MEAN else weights @ z**2 - (weights @ z) ** 2 - 1
    lines = np.sum(series.corrections(count, h=peak.on_axes(count)), axis=0).reshape(exact.shape)
    miss = np.abs(exact - lines).max(axis=0)
    trusted = (
        settled(sizes, miss, NEGLIGIBLE_SHIFT, peak.dimension) & (miss < 2 * NEGLIGIBLE_SHIFT) & peak.is_alone
    )
    if series is Series.COVARIANCE:
        trusted &= is_definite(np.eye(terms.shape[-1]) + terms.sum(axis=0))
    return trusted
