"""The connected ways to pair up legs, with the number of pairings that each stands for.

A vertex has ports, and the legs of one port are interchangeable. Only the number of edges between two
ports matters, so those numbers are what is listed: two ports of three legs give 2 graphs, not 15 pairings.
A graph grows from one vertex, and vertices that are equal and still untouched count as one choice.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from math import comb, factorial, perm, prod
from typing import NamedTuple

#: The number of legs at each port of a vertex.
Ports = tuple[int, ...]
#: Takes the kind of each vertex, the edges as (port, port, how many) with ports numbered through all
#: vertices, and the number of pairings. The lists are reused, and must not be kept.
Visitor = Callable[[list[int], list[tuple[int, int, int]], int], None]


def pairings(legs: int) -> int:
    """(legs - 1)!!, the number of ways to pair an even number of legs."""
    return prod(range(legs - 1, 0, -2))


class _Attachment(NamedTuple):
    """One way for a port to reach a new vertex."""

    kind: int
    legs: int
    edges: list[tuple[int, int]]
    left_open: list[int]
    ways: int


def _splits(ports: Ports, most: int) -> Iterator[Ports]:
    if not ports:
        yield ()
        return
    for first in range(min(ports[0], most) + 1):
        for rest in _splits(ports[1:], most - first):
            yield (first, *rest)


def _attachments(kind: int, ports: Ports, most: int) -> Iterator[_Attachment]:
    for taken in _splits(ports, most):
        if legs := sum(taken):
            edges = [(port, count) for port, count in enumerate(taken) if count]
            ways = factorial(legs) * prod(map(comb, ports, taken))
            yield _Attachment(kind, legs, edges, [had - used for had, used in zip(ports, taken)], ways)


def visit_connected(kinds: Sequence[Ports], copies: Sequence[int], visit: Visitor) -> None:
    """Calls `visit` on connected graphs that together stand for every connected pairing once."""
    widest = max(max(ports) for ports in kinds)
    attachments = [way for kind, ports in enumerate(kinds) for way in _attachments(kind, ports, widest)]
    # Starting from the rarest kind leaves the fewest ways to reach one graph twice.
    root = min(range(len(kinds)), key=lambda kind: (copies[kind], -sum(kinds[kind])))
    unused = [count - (kind == root) for kind, count in enumerate(copies)]
    vertices, open_legs = [root], list(kinds[root])
    edges: list[tuple[int, int, int]] = []

    def close(port: int, weight: int) -> None:
        while port < len(open_legs) and not open_legs[port]:
            port += 1
        if port == len(open_legs):
            if not any(unused):
                visit(vertices, edges, weight)
            return
        legs = open_legs[port]
        to_touched(port, port + 1, legs, weight)
        for loops in range(1, legs // 2 + 1):
            edges.append((port, port, loops))
            to_touched(port, port + 1, legs - 2 * loops, weight * comb(legs, 2 * loops) * pairings(2 * loops))
            edges.pop()

    def to_touched(port: int, first: int, legs: int, weight: int) -> None:
        if not legs:
            close(port + 1, weight)
            return
        for other in range(first, len(open_legs)):
            available = open_legs[other]
            for count in range(1, min(legs, available) + 1):
                open_legs[other] = available - count
                edges.append((port, other, count))
                to_touched(port, other + 1, legs - count, weight * comb(legs, count) * perm(available, count))
                edges.pop()
            open_legs[other] = available
        if any(unused):
            to_untouched(port, 0, 0, legs, weight)

    def to_untouched(port: int, first: int, repeats: int, legs: int, weight: int) -> None:
        if not legs:
            close(port + 1, weight)
            return
        ports_before, edges_before = len(open_legs), len(edges)
        for choice in range(first, len(attachments)):
            kind, taken, new_edges, left_open, ways = attachments[choice]
            if unused[kind] and taken <= legs:
                times = repeats + 1 if choice == first else 1
                grown = weight * comb(legs, taken) * ways * unused[kind] // times
                unused[kind] -= 1
                vertices.append(kind)
                open_legs.extend(left_open)
                edges.extend([(port, ports_before + offset, count) for offset, count in new_edges])
                to_untouched(port, choice, times, legs - taken, grown)
                del open_legs[ports_before:], edges[edges_before:], vertices[-1]
                unused[kind] += 1

    close(0, 1)


def at_least(kinds: Sequence[Ports], copies: Sequence[int], enough: int) -> int:
    """A lower bound on the number of different graphs, connected or not. Past `enough` it is cruder."""
    ports = sorted(legs for kind, count in zip(kinds, copies) for legs in kind * count)
    relabellings = prod(map(factorial, copies))
    crude = pairings(sum(ports)) // (relabellings * prod(map(factorial, ports)))
    return crude if crude > enough else _labelled(tuple(ports)) // relabellings + 1


@lru_cache(maxsize=1 << 16)
def _labelled(ports: Ports) -> int:
    """The number of multigraphs, loops allowed, on labelled ports with these numbers of legs."""
    if not ports:
        return 1
    # The first port's legs are spread over the others in turn; equal outcomes merge as they arise.
    states: dict[tuple[int, Ports], int] = {(ports[0], ()): 1}
    for legs in ports[1:]:
        following: dict[tuple[int, Ports], int] = {}
        for (left, done), ways in states.items():
            for count in range(min(left, legs) + 1):
                state = (left - count, tuple(sorted((*done, legs - count))) if count < legs else done)
                following[state] = following.get(state, 0) + ways
        states = following
    return sum(ways * _labelled(done) for (left, done), ways in states.items() if left % 2 == 0)
