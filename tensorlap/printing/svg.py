"""Pieces of SVG that know their size, and the ways to put them together."""

import re
from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple

from tensorlap.algebra.polynomial import Rational
from tensorlap.syntax.spelling import GREEK

INK = "#1b1f24"
FONT_SIZE = 16

_FONTS = "'Times New Roman', Times, 'Nimbus Roman', 'Liberation Serif', serif"
_PAGE_WIDTH = 900
_MARGIN = 20
_BETWEEN_ROWS = 14
_LONGEST_TEXT = 160
_SCRIPT_SCALE = 0.72
#: How far each kind of script is lowered, in ems.
_DROPS = {"_": 0.22, "^": -0.4}
_PIECE = re.compile(r"([_^])(?:\{([^}]*)\}|\(([^)]*)\)|(-?[^\W_]+))|([^\W\d_]+|[^_^])")
_SYMBOLS = GREEK | {"sum": "∑", "-": "−"}
_NARROW = "()[]/,.fijlrt "


class Figure(NamedTuple):
    """Markup that runs from x = 0 to `width`, and is centred on y = 0."""

    markup: str
    width: float
    height: float


def pixels(value: float) -> str:
    return f"{round(value, 1) + 0.0:g}"


def coordinates(point: complex) -> str:
    return f"{pixels(point.real)},{pixels(point.imag)}"


def moved(markup: str, to: complex) -> str:
    return f'<g transform="translate({coordinates(to)})">{markup}</g>'


def centred(figure: Figure, at: complex) -> str:
    return moved(figure.markup, at - figure.width / 2)


def _ems(text: str) -> float:
    """A guess at the width, since the viewer chooses the font."""
    return sum(0.28 if c in _NARROW else 0.7 if c.isupper() or c in "mw∑" else 0.5 for c in text)


def mathematics(text: str, size: float = FONT_SIZE) -> Figure:
    """A line of the notation, with its letters in italics and its scripts raised and lowered."""
    text = text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "…"
    spans, width, drop = [], 0.0, 0.0
    for mark, *bodies in _PIECE.findall(text):
        body = "".join(bodies)
        shown = body.replace("-", "−") if mark else _SYMBOLS.get(body, body)
        scale, wanted = (_SCRIPT_SCALE, _DROPS[mark] * size) if mark else (1, 0)
        attributes = (
            f' dy="{pixels(wanted - drop)}"' * (wanted != drop)
            + f' font-size="{pixels(scale * size)}"' * bool(mark)
            + ' font-style="italic"' * (shown[:1].isalpha() and (bool(mark) or len(shown) == 1))
        )
        spans.append(f"<tspan{attributes}>{escape(shown)}</tspan>" if attributes else escape(shown))
        width, drop = width + scale * size * _ems(shown), wanted
    place = f'x="{pixels(width / 2)}" y="{pixels(0.3 * size)}" xml:space="preserve"'
    return Figure(f'<text {place} font-size="{pixels(size)}">{"".join(spans)}</text>', width, 1.3 * size)


def number(value: Rational) -> Figure:
    top = mathematics(str(value.numerator))
    if value.denominator == 1:
        return top
    bottom = mathematics(str(value.denominator))
    width = max(top.width, bottom.width) + 4
    bar = f'<path d="M0,0 H{pixels(width)}" stroke="{INK}" stroke-width="0.8"/>'
    markup = centred(top, width / 2 - 9j) + bar + centred(bottom, width / 2 + 11j)
    return Figure(markup, width, 2 * top.height)


def raised(figure: Figure, exponent: Rational) -> Figure:
    """The figure in brackets, to a power."""
    half = figure.height / 2 + 2

    def bracket(tips: int) -> Figure:
        path = f"M{tips},{pixels(-half)} Q{8 - 2 * tips},0 {tips},{pixels(half)}"
        return Figure(f'<path d="{path}" fill="none" stroke="{INK}"/>', 8, 2 * half)

    power = mathematics(str(exponent), _SCRIPT_SCALE * FONT_SIZE)
    lifted = Figure(moved(power.markup, -1j * (half - 2)), power.width, 2 * half + power.height)
    return beside([bracket(8), figure, bracket(0), lifted], 3)


def beside(figures: Iterable[Figure], gap: float) -> Figure:
    pieces, x, height = [], 0.0, 0.0
    for figure in figures:
        pieces.append(moved(figure.markup, x))
        x, height = x + figure.width + gap, max(height, figure.height)
    return Figure("".join(pieces), x - gap, height)


def wrapped(figures: Iterable[Figure], gap: float) -> list[Figure]:
    """The figures in rows that fit the page."""
    rows: list[list[Figure]] = []
    for figure in figures:
        if not rows or sum(other.width + gap for other in rows[-1]) + figure.width > _PAGE_WIDTH:
            rows.append([])
        rows[-1].append(figure)
    return [beside(row, gap) for row in rows]


def page(rows: Sequence[Figure]) -> str:
    """The rows on a white card, which keeps them readable on a dark page."""
    body, y = [], float(_MARGIN)
    for row in rows:
        body.append(moved(row.markup, complex(_MARGIN, y + row.height / 2)))
        y += row.height + _BETWEEN_ROWS
    width, height = round(max(row.width for row in rows) + 2 * _MARGIN), round(y - _BETWEEN_ROWS + _MARGIN)
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" font-family="{_FONTS}" text-anchor="middle" fill="{INK}">',
            f'<rect width="{width}" height="{height}" rx="8" fill="#fff"/>',
            *body,
            "</svg>\n",
        ]
    )
