"""Where a connected graph's nodes go, and the curves between them. A point is a complex number."""

from cmath import phase, rect
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations, pairwise
from math import pi, tau
from typing import NamedTuple

import networkx as nx
import numpy as np
from numpy.typing import NDArray

Pair = tuple[int, int]
Points = NDArray[np.complex128]

_RELAXATIONS = 400
_MOMENTUM = 0.96
_COST_OF_CROSSING = 0.02
_SHUFFLED_STARTS = 8
_MOST_NODES_TO_RETRY = 24
#: In units of the usual length of an edge.
_CLOSEST_NODES = 0.75
_CLEARANCE = 0.3
#: In pixels.
_BETWEEN_PARALLELS = 15.0
_LOOP_REACH = 25.0
_WIDEST_LOOP = 0.72


class Curve(NamedTuple):
    """A cubic Bézier curve."""

    start: complex
    leaving: complex
    arriving: complex
    end: complex

    def at(self, t: float) -> complex:
        s = 1 - t
        return s**3 * self.start + 3 * s * t * (s * self.leaving + t * self.arriving) + t**3 * self.end

    def samples(self, count: int = 40) -> list[complex]:
        return [self.at(k / count) for k in range(count + 1)]


def arrange(radii: Sequence[float], edges: Sequence[Pair], step: float) -> tuple[list[complex], list[Curve]]:
    """The places of nodes 0, 1, ..., about `step` apart, and a curve for each edge, in its direction."""
    bundles: dict[Pair, list[int]] = defaultdict(list)
    for number, edge in enumerate(edges):
        bundles[min(edge), max(edge)].append(number)
    links = tuple(sorted((u, v) for u, v in bundles if u != v))
    unit = _placed(len(radii), links)
    points = [step * point for point in unit]
    curves: dict[int, Curve] = {}
    taken: dict[int, list[float]] = defaultdict(list)
    for u, v in links:
        count = len(bundles[u, v])
        detour = step * _detour(unit, u, v)
        for k, number in enumerate(bundles[u, v]):
            arc = _arc(points[u], points[v], detour + (k - (count - 1) / 2) * _BETWEEN_PARALLELS)
            curves[number] = arc if edges[number][0] == u else Curve(*reversed(arc))
            taken[u].append(phase(arc.leaving - arc.start))
            taken[v].append(phase(arc.arriving - arc.end))
    for node, radius in enumerate(radii):
        loops = bundles.get((node, node), [])
        for number, (angle, room) in zip(loops, _free_directions(taken[node], len(loops))):
            curves[number] = _loop(points[node], radius, angle, room)
    return points, [curves[number] for number in range(len(edges))]


@lru_cache(maxsize=1024)
def _placed(size: int, links: tuple[Pair, ...]) -> list[complex]:
    """The tidiest of a few layouts, with edges about 1 long."""
    graph = nx.empty_graph(size)
    graph.add_edges_from(links)
    distances = nx.floyd_warshall_numpy(graph)
    if distances.max() == size - 1:
        # A chain, which relaxing would never make quite straight.
        return [complex(distance) for distance in distances[distances.max(axis=1).argmax()]]
    starts = [nx.circular_layout(list(nx.dfs_preorder_nodes(graph)))]
    if size <= _MOST_NODES_TO_RETRY:
        starts += [nx.random_layout(graph, seed=seed) for seed in range(_SHUFFLED_STARTS)]
    layouts = _relaxed(np.array([[complex(*start[node]) for node in graph] for start in starts]), distances)

    def untidiness(points: Points) -> float:
        stretches = abs(points[:, None] - points)[distances > 0] / distances[distances > 0]
        return round(stretches.var() + _COST_OF_CROSSING * _crossings(points.tolist(), links), 3)

    points = min(layouts, key=untidiness)
    closest = min(abs(p - q) for p, q in combinations(points, 2))
    scale = _CLOSEST_NODES / np.clip(closest, _CLOSEST_NODES / 2, _CLOSEST_NODES)
    return _levelled((scale * points).tolist(), links)


def _relaxed(layouts: Points, distances: NDArray[np.float64]) -> Points:
    """Each layout moved until its distances best match the graph's, by stress majorisation with momentum.

    `nx.kamada_kawai_layout` minimises the same stress with SciPy, whose threads crawl on a busy machine.
    """
    weights = np.divide(1, distances**2, out=np.zeros_like(distances), where=distances > 0)
    spread = np.linalg.pinv(np.diag(weights.sum(axis=1)) - weights, rcond=1e-10)
    previous = layouts
    for _ in range(_RELAXATIONS):
        ahead = layouts + _MOMENTUM * (layouts - previous)
        pulls = (weights * distances * np.sign(ahead[:, :, None] - ahead[:, None, :])).sum(axis=2)
        previous, layouts = layouts, np.einsum("kv,uv->ku", pulls, spread)
    return layouts


def _crossings(points: Sequence[complex], links: Sequence[Pair]) -> int:
    def separates(link: Pair, other: Pair) -> bool:
        origin, along = points[link[0]], (points[link[1]] - points[link[0]]).conjugate()
        return ((points[other[0]] - origin) * along).imag * ((points[other[1]] - origin) * along).imag < 0

    return sum(len({*a, *b}) == 4 and separates(a, b) and separates(b, a) for a, b in combinations(links, 2))


def _levelled(points: list[complex], links: Sequence[Pair]) -> list[complex]:
    """Turned so that the long axis is level, with the first node to the left.

    With no long axis, a tree levels its two farthest leaves, and any other graph a short edge.
    """
    spread = sum(point**2 for point in points)
    if abs(spread) > 0.02 * sum(abs(point) ** 2 for point in points):
        angle = phase(spread) / 2
    elif len(links) < len(points):
        angle = phase(max((q - p for p, q in combinations(points, 2)), key=lambda span: round(abs(span), 2)))
    else:
        angle = phase(min((points[v] - points[u] for u, v in links), key=lambda side: round(abs(side), 2)))
    points = [point * rect(1, -angle) for point in points]
    if next((point.real for point in points if abs(point.real) > 0.05), 0) > 0:
        points = [-point for point in points]
    stands_on_its_tip = sum(point.imag**3 for point in points) > 0.01
    return [point.conjugate() for point in points] if stands_on_its_tip else points


def _detour(points: Sequence[complex], u: int, v: int) -> float:
    """How far to one side an edge must bend, so as not to run through another node."""
    length = abs(points[v] - points[u])
    for point in points:
        seen = (point - points[u]) * rect(1, -phase(points[v] - points[u]))
        if _CLEARANCE < seen.real < length - _CLEARANCE and abs(seen.imag) < _CLEARANCE:
            return seen.imag + 1.5 * (-_CLEARANCE if seen.imag > 0 else _CLEARANCE)
    return 0


def _arc(start: complex, end: complex, bulge: float) -> Curve:
    aside = rect(4 / 3 * bulge, phase(end - start) + pi / 2)
    return Curve(start, start + (end - start) / 5 + aside, end - (end - start) / 5 + aside, end)


def _loop(centre: complex, radius: float, angle: float, room: float) -> Curve:
    spread = min(_WIDEST_LOOP, 0.45 * room)
    # The tip of the curve is three quarters of the way to its control points.
    arm = (radius + _LOOP_REACH) / 0.75 / rect(1, spread).real
    return Curve(centre, centre + rect(arm, angle - spread), centre + rect(arm, angle + spread), centre)


def _free_directions(taken: Sequence[float], count: int) -> list[tuple[float, float]]:
    """Directions for loops, spread over the widest gaps between a node's edges, and the room for each."""
    if not taken:
        return [((-pi / 2 if count % 2 else 0) + tau * k / count, tau / count) for k in range(count)]
    angles = sorted(taken)
    shares = dict.fromkeys(pairwise([*angles, angles[0] + tau]), 0)
    for _ in range(count):
        # Of equal gaps, the upper one.
        widest = max(
            shares,
            key=lambda gap: (round((gap[1] - gap[0]) / (shares[gap] + 1), 1), -rect(1, sum(gap) / 2).imag),
        )
        shares[widest] += 1
    return [
        (low + (high - low) * (k + 0.75) / (share + 0.5), (high - low) / (share + 0.5))
        for (low, high), share in shares.items()
        for k in range(share)
    ]
