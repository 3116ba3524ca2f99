"""Canonical labelling of a coloured, weighted graph.

Colour refinement splits the vertices by what their neighbours look like. Where a class of look-alikes
is left, each is singled out in turn and refinement goes on; the order whose adjacency list is least wins.
Two orders with equal lists reveal an automorphism, and automorphisms prune the search, so that ten
interchangeable vertices cost about ten branches and not 10!.

Colours are hashes. A collision could only slow the search: the comparison at the end is exact.
"""

from operator import itemgetter, mul

#: For each vertex, the weight of its link to each neighbour. Every vertex has an entry for itself.
Links = list[dict[int, int]]
Order = list[int]


def canonical_order(colours: list[int], links: Links) -> Order:
    """The vertices of a connected graph, in an order that depends only on its isomorphism class."""
    if len(set(colours)) == len(colours):
        return _sorted_by(colours)
    search = _Search(colours, links)
    refined = search.refine(colours)
    if len(set(refined)) == len(refined):
        return _sorted_by(refined)
    search.explore(refined, [])
    return search.leaves[min(search.leaves)][0]


def _sorted_by(colours: list[int]) -> Order:
    return sorted(range(len(colours)), key=colours.__getitem__)


class _Search:
    def __init__(self, colours: list[int], links: Links) -> None:
        self.colours = colours
        self.links = links
        self.rows = [(itemgetter(*row), row.values()) for row in links]
        self.leaves: dict[tuple[int, ...], tuple[Order, list[int]]] = {}
        self.automorphisms: list[dict[int, int]] = []

    def refine(self, colours: list[int]) -> list[int]:
        classes = len(set(colours))
        while classes < len(colours):
            colours = [
                hash((colour, sum(map(mul, weights, neighbours(colours)))))
                for colour, (neighbours, weights) in zip(colours, self.rows)
            ]
            before, classes = classes, len(set(colours))
            if classes <= before:
                break
        return colours

    def explore(self, colours: list[int], path: list[int]) -> int:
        """Searches below `path`, and returns the depth at which the search should go on."""
        while (cell := _smallest_cell(colours)) and self._are_twins(cell):
            colours = self.refine(_singled_out(colours, cell))
        if not cell:
            return self._leaf(_sorted_by(colours), path)
        seen: set[int] = set()
        for vertex in cell:
            if vertex not in seen:
                depth = self.explore(self.refine(_singled_out(colours, [vertex])), [*path, vertex])
                if depth < len(path):
                    return depth
                seen = self._orbit(seen | {vertex}, path)
        return len(path)

    def _are_twins(self, cell: list[int]) -> bool:
        """Whether every permutation of the cell is an automorphism that moves nothing else."""
        first = cell[0]
        for other in cell[1:]:
            swap = {first: other, other: first}
            if {swap.get(v, v): weight for v, weight in self.links[first].items()} != self.links[other]:
                return False
        return True

    def _leaf(self, order: Order, path: list[int]) -> int:
        if not path:  # Twins alone were split, so there is no other leaf to compare with.
            self.leaves[()] = order, path
            return 0
        size = len(order)
        place = dict(zip(order, range(size)))
        entries = [
            (weight * size + place[vertex]) * size + place[other]
            for vertex, row in enumerate(self.links)
            for other, weight in row.items()
        ]
        certificate = (*sorted(entries), *[self.colours[vertex] for vertex in order])
        earlier_order, earlier_path = self.leaves.setdefault(certificate, (order, path))
        if earlier_order is order:
            return len(path)
        self.automorphisms.append(dict(zip(earlier_order, order)))
        # This whole branch mirrors the earlier one, back to where the two paths part.
        return next(depth for depth, pair in enumerate(zip(path, earlier_path)) if pair[0] != pair[1])

    def _orbit(self, vertices: set[int], path: list[int]) -> set[int]:
        fixing = [image for image in self.automorphisms if all(image[v] == v for v in path)]
        while fresh := {image[v] for image in fixing for v in vertices} - vertices:
            vertices |= fresh
        return vertices


def _smallest_cell(colours: list[int]) -> list[int]:
    if len(set(colours)) == len(colours):
        return []
    cells: dict[int, list[int]] = {}
    for vertex, colour in enumerate(colours):
        cells.setdefault(colour, []).append(vertex)
    return cells[min((len(cell), colour) for colour, cell in cells.items() if len(cell) > 1)[1]]


def _singled_out(colours: list[int], vertices: list[int]) -> list[int]:
    colours = colours.copy()
    for rank, vertex in enumerate(vertices):
        colours[vertex] = hash((colours[vertex], rank, 1))
    return colours
