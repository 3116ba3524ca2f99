"""One connected diagram as a figure, and the key to the lines and numbers in such figures."""

from cmath import phase, rect
from collections.abc import Mapping
from typing import Any

from tensorlap import limits
from tensorlap.algebra.diagram import Diagram
from tensorlap.algebra.heads import PARAMETERS
from tensorlap.algebra.polynomial import monomial
from tensorlap.errors import TensorlapError
from tensorlap.printing.graphs import graph_of
from tensorlap.printing.layout import Curve, arrange
from tensorlap.printing.svg import INK, Figure, beside, centred, coordinates, mathematics, moved, pixels

_TENSOR_RADIUS = 11.0
_WIDEST_LABEL = 44.0
_HUB_RADIUS = 3.5
_VISIBLE_EDGE = 30.0
_KEY_SIZE = 14
_SLOT_SIZE = 9
_GREY = "#8a929c"
#: Colours that stay distinct to colour-blind readers (Okabe and Ito).
_INVERSE_COLOURS = (INK, "#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00")


class Sketcher:
    """Draws the diagrams of one picture, so that a kind of line looks the same throughout."""

    def __init__(self) -> None:
        self._strokes: dict[tuple[str, str], str] = {}
        self._dashes = {PARAMETERS: 0}
        self._long_labels: dict[str, int] = {}

    def diagram(self, diagram: Diagram) -> Figure:
        graph = graph_of(monomial(0, [(diagram, 1)]), 1)
        if len(graph) > limits.DRAWN_NODES:
            raise TensorlapError(
                f"a diagram has {len(graph):,} nodes, past the limit of {limits.DRAWN_NODES} for a picture"
            )
        nodes = [self._node(node["kind"], node["label"]) for _, node in graph.nodes(data=True)]
        radii = [node.width / 2 for node in nodes]
        edges = [edge for *_, edge in graph.edges(data=True)]
        pairs = [(edge["ends"][0][0], edge["ends"][1][0]) for edge in edges]
        points, curves = arrange(radii, pairs, _VISIBLE_EDGE + 2 * max(_TENSOR_RADIUS, *radii))
        placed = list(zip(nodes, points))
        lines = []
        for edge, curve in zip(edges, curves):
            path = "M{} C{} {} {}".format(*map(coordinates, curve))
            lines.append(f'<path class="edge" d="{path}" {self._stroke(edge["label"], edge["range"])}/>')
            for (node, slot), outward in zip(edge["ends"], (curve, Curve(*reversed(curve)))):
                if slot is not None and _is_ambiguous(graph.nodes[node], slot):
                    placed.append((mathematics(str(slot + 1), _SLOT_SIZE), _near_start(outward, radii[node])))
        extremes = [point for curve in curves for point in curve.samples()]
        extremes += [at + side * complex(f.width, f.height) for f, at in placed for side in (-0.5, 0.5)]
        left, right = min(point.real for point in extremes), max(point.real for point in extremes)
        # The nodes, and not their loops, line up with the coefficient.
        middle = (min(point.imag for point in points) + max(point.imag for point in points)) / 2
        height = 2 * max(abs(point.imag - middle) for point in extremes)
        markup = "".join([*lines, *(centred(figure, at) for figure, at in placed)])
        return Figure(moved(markup, -complex(left, middle)), right - left, height)

    def key(self) -> list[Figure]:
        """What each kind of line and each numbered node drawn so far stands for."""
        entries = [
            (Figure(f'<path d="M0,0 H28" {stroke}/>', 28, 0), label or f"index in {range_}")
            for (label, range_), stroke in self._strokes.items()
        ]
        entries += [(self._node("key", label), label) for label in self._long_labels]
        return [beside([sample, mathematics(meaning, _KEY_SIZE)], 8) for sample, meaning in entries]

    def _stroke(self, label: str, range_: str) -> str:
        if (label, range_) not in self._strokes:
            inverses = sum(bool(other) for other, _ in self._strokes) if label else 0
            rounds, turn = divmod(inverses, len(_INVERSE_COLOURS))
            stroke = f'stroke="{_INVERSE_COLOURS[turn] if label else _GREY}" stroke-width="{1.5 + rounds}"'
            if dash := self._dashes.setdefault(range_, 4 * len(self._dashes)):
                stroke += f' stroke-dasharray="{dash} 2.5"'
            self._strokes[label, range_] = f'fill="none" {stroke}'
        return self._strokes[label, range_]

    def _node(self, kind: str, label: str) -> Figure:
        text = mathematics(label)
        if kind == "hub":
            radius, paint = _HUB_RADIUS, f'fill="{INK}"'
        elif kind == "leg":
            radius, paint = max(10, text.width / 2 + 3), 'fill="#fff"'
        else:
            if text.width > _WIDEST_LABEL:
                text = mathematics(str(self._long_labels.setdefault(label, len(self._long_labels) + 1)))
            radius, paint = max(_TENSOR_RADIUS, text.width / 2 + 4), f'fill="#e8f0fa" stroke="{INK}"'
        disc = f'<circle class="{kind}" cx="{pixels(radius)}" r="{pixels(radius)}" {paint}/>'
        return Figure(disc + (centred(text, radius) if label else ""), 2 * radius, 2 * radius)


def _is_ambiguous(tensor: Mapping[str, Any], slot: int) -> bool:
    """Whether the kind of line leaves it open which of the tensor's slots it enters."""
    over_rows = [range_ != PARAMETERS for range_ in tensor["ranges"]]
    return any(other != slot and rows == over_rows[slot] for other, rows in zip(tensor["slots"], over_rows))


def _near_start(curve: Curve, radius: float) -> complex:
    """A place beside the curve where it leaves its node, on the outer side of its bend."""
    point = next((p for p in curve.samples() if abs(p - curve.start) > radius + 4), curve.at(0.5))
    outward = rect(1, phase(point - curve.start))
    bend = ((curve.at(0.5) - curve.start) / outward).imag
    side = 1j * outward * (-1 if (bend if abs(bend) > 0.5 else outward.real) > 0 else 1)
    return point + 6.5 * side
