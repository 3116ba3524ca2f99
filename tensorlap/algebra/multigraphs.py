"""The connected ways to pair up legs, with the number of pairings that each stands for.

A vertex has ports, and the legs of one port are interchangeable. Only the number of edges between two
ports matters, so those numbers are what is listed: two ports of three legs give 2 graphs, not 15 pairings.
A graph grows from one vertex, and vertices that are equal and still untouched count as one choice.

That still reaches most graphs several times: from each vertex that could be the first, and with equal
vertices taken in each order. So vertices are ranked by what the finished graph looks like around them.
Only a growth that takes them in order of rank is kept, and it stands in for the others in its weight.
"""

from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import lru_cache
from itertools import pairwise
from math import comb, factorial, perm, prod
from typing import NamedTuple

#: The number of legs at each port of a vertex.
Ports = tuple[int, ...]
#: Takes the kind of each vertex, the edges as (port, port, how many) with ports numbered through all
#: vertices, and the number of pairings. The lists are reused, and must not be kept.
Visitor = Callable[[list[int], list[tuple[int, int, int]], int | Fraction], None]

_RANKING_ROUNDS = 3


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
    _Growth(kinds, copies, visit).close(0, 1)


class _Growth:
    """Closes the ports in the order in which they were reached, trying every way and undoing it."""

    def __init__(self, kinds: Sequence[Ports], copies: Sequence[int], visit: Visitor) -> None:
        widest = max(max(ports) for ports in kinds)
        self.attachments = [way for k, ports in enumerate(kinds) for way in _attachments(k, ports, widest)]
        self.visit = visit
        self.simple = [len(ports) == 1 for ports in kinds]
        # Starting from the rarest kind leaves the fewest ways to reach one graph twice.
        root = min(range(len(kinds)), key=lambda kind: (copies[kind], -sum(kinds[kind])))
        self.unused = [count - (kind == root) for kind, count in enumerate(copies)]
        self.vertices = [root]
        #: Whether each vertex was reached in the very same way as the one before it.
        self.repeated = [False]
        self.loops = [0] * sum(copies)
        self.open_legs = list(kinds[root])
        self.owners = [0] * len(kinds[root])
        self.edges: list[tuple[int, int, int]] = []

    def close(self, port: int, weight: int) -> None:
        open_legs = self.open_legs
        while port < len(open_legs) and not open_legs[port]:
            port += 1
        if port == len(open_legs):
            if not any(self.unused):
                self.finish(weight)
            return
        legs, vertex = open_legs[port], self.owners[port]
        self.to_touched(port, port + 1, legs, weight)
        simple = self.simple[self.vertices[vertex]]
        # Loops come first in a vertex's rank, so a growth that is out of order can be dropped at once.
        most = legs // 2
        if simple and self.repeated[vertex]:
            most = min(most, self.loops[vertex - 1])
        elif simple and vertex and self.vertices[vertex] == self.vertices[0]:
            most = min(most, self.loops[0])
        for loops in range(1, most + 1):
            self.loops[vertex] = loops * simple
            self.edges.append((port, port, loops))
            ways = comb(legs, 2 * loops) * pairings(2 * loops)
            self.to_touched(port, port + 1, legs - 2 * loops, weight * ways)
            self.edges.pop()
        self.loops[vertex] = 0

    def to_touched(self, port: int, first: int, legs: int, weight: int) -> None:
        if not legs:
            self.close(port + 1, weight)
            return
        open_legs = self.open_legs
        for other in range(first, len(open_legs)):
            available = open_legs[other]
            for count in range(1, min(legs, available) + 1):
                open_legs[other] = available - count
                self.edges.append((port, other, count))
                ways = comb(legs, count) * perm(available, count)
                self.to_touched(port, other + 1, legs - count, weight * ways)
                self.edges.pop()
            open_legs[other] = available
        if any(self.unused):
            self.to_untouched(port, 0, 0, legs, weight)

    def to_untouched(self, port: int, first: int, repeats: int, legs: int, weight: int) -> None:
        if not legs:
            self.close(port + 1, weight)
            return
        unused, vertex, ports, edges = self.unused, len(self.vertices), len(self.open_legs), len(self.edges)
        for choice in range(first, len(self.attachments)):
            kind, taken, new_edges, left_open, ways = self.attachments[choice]
            if unused[kind] and taken <= legs:
                times = repeats + 1 if choice == first else 1
                grown = weight * comb(legs, taken) * ways * unused[kind] // times
                unused[kind] -= 1
                self.vertices.append(kind)
                self.repeated.append(times > 1)
                self.open_legs += left_open
                self.owners += [vertex] * len(left_open)
                self.edges += [(port, ports + offset, count) for offset, count in new_edges]
                self.to_untouched(port, choice, times, legs - taken, grown)
                del self.vertices[-1], self.repeated[-1], self.open_legs[ports:], self.owners[ports:]
                del self.edges[edges:]
                unused[kind] += 1

    def ranks(self) -> list[tuple[int, int]]:
        """For each vertex, its loops and a hash of its surroundings. Neither depends on the numbering."""
        joins = [(self.owners[p], self.owners[q], count * count + 7 * count) for p, q, count in self.edges]
        colours = [hash(pair) for pair in zip(self.vertices, self.loops)]
        for _ in range(_RANKING_ROUNDS):
            sums = colours.copy()
            for u, v, strength in joins:
                sums[u] += strength * colours[v]
                sums[v] += strength * colours[u]
            colours = [hash((each,)) for each in sums]
        return list(zip(self.loops, colours))

    def finish(self, weight: int) -> None:
        ranks = self.ranks()
        rivals = [rank for rank, kind in zip(ranks, self.vertices) if kind == self.vertices[0]]
        if ranks[0] < max(rivals):
            return
        orders, kept = len(rivals), rivals.count(ranks[0])
        run = tied = 1
        for (before, rank), repeated in zip(pairwise(ranks), self.repeated[1:]):
            if repeated and before < rank:
                return
            run, tied = (run + 1, tied + 1 if before == rank else 1) if repeated else (1, 1)
            orders, kept = orders * run, kept * tied
        whole, remainder = divmod(weight * orders, kept)
        self.visit(self.vertices, self.edges, Fraction(weight * orders, kept) if remainder else whole)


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
