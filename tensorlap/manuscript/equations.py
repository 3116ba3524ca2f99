"""The text of one marked equation, as the notation reads it, and its statements."""

import re
from typing import NamedTuple

from tensorlap.errors import Source, Span, TensorlapError
from tensorlap.manuscript.pieces import Piece
from tensorlap.syntax.parser import parse
from tensorlap.syntax.tree import Node

#: In TeX `2e-1` is 2 e - 1.
_BEFORE_E = re.compile(r"(?<=[0-9])(?=[eE])")
_SPACES = ("~", "\\ ", "\\;", "\\:", "\\enspace", "\\thickspace")
_FACE = re.compile(r"\\(mathbf|boldsymbol|bm|bold|mathbb|mathsf|ell|var(?=[a-z]))")
_VARIANT = re.compile(r"\\var(epsilon|theta|kappa|pi|rho|sigma|phi)(?![A-Za-z])")


class Faces:
    """The notation has one name for `\\phi` and `\\varphi`, or for `x` and a bold `x`. A paper may not."""

    def __init__(self) -> None:
        self._first: dict[tuple[str, int], Node] = {}

    def checked(self, statement: Node) -> Node:
        for name in (node for node in statement.walk() if node.kind == "reference" and node.text != "theta"):
            first = self._first.setdefault((name.text, len(name.lower)), name)
            if self._face(first) != self._face(name):
                raise _two_spellings(first.span.excerpt, name.span)
        return statement

    def _face(self, name: Node) -> list[str]:
        faces = _FACE.findall(re.split("[_^]", name.span.text)[0])
        return ["bold" if face in ("mathbf", "boldsymbol", "bm") else face for face in faces]


def _two_spellings(first: str, span: Span) -> TensorlapError:
    return TensorlapError(
        f"`{first}` and `{span.excerpt}` print differently, but would be read as one name. If they differ, "
        f"give one an accent or another letter",
        span,
    )


class Mark(NamedTuple):
    """A comment that asks for the next display to be checked, or to be read as a definition."""

    is_definition: bool
    label: str | None
    span: Span


class Gathered:
    """Text put together from pieces, each of which remembers where it was typed."""

    def __init__(self) -> None:
        self._texts: list[str] = []
        self._origins: list[tuple[int, Span]] = []
        self.length = 0

    def add(self, text: str, span: Span) -> None:
        # A command, or the end of a macro, must not run into the letters that follow it.
        gap = " " * bool(self._texts and self._texts[-1][-1].isalnum() and text[0].isalnum())
        for each in filter(None, (gap, text)):
            self._texts.append(each)
            self._origins.append((self.length, span))
            self.length += len(each)

    def source(self, is_display: bool) -> Source:
        first = self._origins[0][1]
        return Source(first.source.name, "".join(self._texts), tuple(self._origins), is_display)


class Display:
    def __init__(self, mark: Mark, opener: Piece) -> None:
        self._mark = mark
        self._text = Gathered()
        self._text.add(" ", opener.span)
        self._script: Piece | None = None
        self._last = ""
        self._row = 0
        #: Each `\\label`, after where its row starts.
        self._labels: list[tuple[int, str]] = []

    def add_label(self, label: str) -> None:
        self._labels.append((self._row, label))

    def add(self, piece: Piece) -> None:
        text, span, depth = piece
        if text == "#":
            raise TensorlapError("`#` cannot stand in an equation", span)
        if text in _SPACES and self._last in _SPACES:
            text = "\\quad"  # Wide enough to part two equations.
        self._last = self._last if piece.is_blank else piece.text
        if piece.is_blank or text == "~":
            if not (self._script or text.startswith("%")):
                self._text.add(" " * len(text), span)
            return
        if self._script and not piece.is_command and text != "{":
            # TeX takes one character as a script, so `x_ij` prints as x_i times j, and is read so.
            self._text.add("{" + text[0] + "}", span if depth else span._replace(end=span.start + 1))
            text, span = text[1:], span if depth else span._replace(start=span.start + 1)
        self._script = piece if piece.text in ("_", "^") else None
        self._row = self._text.length if text == "\\\\" else self._row
        for run in filter(None, _BEFORE_E.split(text)):
            self._text.add(run, span if depth else span._replace(end=span.start + len(run)))
            span = span if depth else span._replace(start=span.start + len(run))

    def statements(self) -> list[Node]:
        source = self._text.source(is_display=True)
        for variant in _VARIANT.finditer(source.text):
            if variant[1] == "pi" or re.search(rf"\\{variant[1]}(?![A-Za-z])", source.text):
                raise _two_spellings("\\" + variant[1], Span(source, *variant.span()))
        if self._mark.is_definition and re.search(r"\\sim(?![A-Za-z])", source.text):
            return list(parse(source, "file").children)
        found: list[Node] = []
        labels = self._labels
        for claim in parse(source, "lone_claim").children:
            own = [label for row, label in labels if row < claim.span.end]
            labels = labels[len(own) :]
            sides = claim.children
            if self._mark.is_definition:
                found.append(_definition(claim))
                sides = sides[1:]
            if len(sides) > 1:
                label = self._mark.label or next(iter(own), None)
                title = [Node("STRING", claim.span, text=label)] if label else []
                found.append(claim._replace(children=(*title, *sides)))
        return found


def _definition(claim: Node) -> Node:
    """The first step of a chain. Any further steps are checked."""
    left, right = claim.children[0].unwrapped(), claim.children[1]
    parts = left.children if left.kind == "term" else (left,)
    if [part.kind for part in parts] not in (["reference"], ["reference", "group"]):
        raise TensorlapError("a definition has one new name on its left, with its indices", left.span)
    return Node("definition", left.span.to(right.span), (*parts, right))
