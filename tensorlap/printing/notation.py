"""Writes expanded polynomials in the notation, choosing letters for their summed indices."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import count

from tensorlap.algebra.diagram import Diagram, Factor, Index
from tensorlap.algebra.heads import PARAMETERS, Constant, Delta, Head, Input, onto
from tensorlap.algebra.identities import with_brackets_open
from tensorlap.algebra.operations import FIRST, SECOND, Function, Inverse, Normal
from tensorlap.algebra.polynomial import (
    Compound,
    Group,
    Monomial,
    Polynomial,
    Rational,
    is_natural,
    magnitude,
)
from tensorlap.printing.styles import Text

_PARAMETER_LETTERS = "ijklmpqrstuvwxyz"
_ROW_LETTERS = "abcefg"


class Letters:
    """Hands out index letters that nothing in the term uses yet."""

    def __init__(self, rows: Mapping[str, str], taken: Collection[str]) -> None:
        self._rows = rows
        self._taken = set(taken)
        self._supplies: dict[str, Iterator[str]] = {}

    def fresh(self, range_: str) -> str:
        if range_ not in self._supplies:
            usual = _PARAMETER_LETTERS if range_ == PARAMETERS else _ROW_LETTERS
            letters = [letter for letter, over in self._rows.items() if over == range_]
            letters = letters or [letter for letter in usual if letter not in self._rows] or ["α"]
            self._supplies[range_] = (f"{letter}{k or ''}" for k in count() for letter in letters)
        letter = next(letter for letter in self._supplies[range_] if letter not in self._taken)
        self._taken.add(letter)
        return letter


def plain_name(head: Head) -> str | None:
    """The name that the head's indices are simply attached to, if it has one."""
    if isinstance(head, Input):
        return head.name if not head.varies or head.entry in (0, head.rank) else None
    return head.name if isinstance(head, Constant | Normal) else "delta" if isinstance(head, Delta) else None


def reading_order(head: Head) -> tuple[bool, bool, int, str]:
    """Tensors of high rank come first and inverses last, as papers print them."""
    return head.rank > 0, isinstance(head, Inverse), -head.rank, head.key


def term_order(term: Monomial) -> tuple[int, list[tuple[bool, bool, int, str]], str]:
    heads = [head for diagram, e in term.parts for head, _ in diagram.factors * min(max(int(e), 1), 99)]
    return len(heads), sorted(map(reading_order, heads)), term.key


def _index_ends(head: Head) -> list[int]:
    """How many times each slot counts. A slot inside a function can only be summed by `sum`."""
    if isinstance(head, Normal) or not isinstance(head, Compound):
        return [1] * head.rank
    return [1 if isinstance(head, Inverse) and slot < 2 else 3 for slot in range(head.rank)]


class Writer:
    """`rows` gives the range of each row letter, and `free` the indices that must occur exactly once."""

    def __init__(self, style: Text, rows: Mapping[str, str], axes: Mapping[str, str]) -> None:
        self._style = style
        self._rows = rows
        self._axes = axes

    def terms(self, terms: Sequence[tuple[Monomial, Rational]]) -> list[str]:
        """Each term with its sign."""
        free = [index for index, range_ in self._axes.items() if range_ == PARAMETERS]
        names = {index: index for index in self._axes}
        return _signed(
            [(c, self._term(t, magnitude(c), names, free, Letters(self._rows, names))) for t, c in terms]
        )

    def power_of_n(self, power: Rational) -> str:
        return "n" if power == 1 else self._style.power("n", power) if power else "1"

    def _sum(
        self, inside: Polynomial, names: Mapping[str, str], free: Sequence[str], letters: Letters
    ) -> str:
        terms = sorted(inside, key=lambda term: (-term[0].power, term[1] < 0, term_order(term[0])))
        return " ".join(_signed([(c, self._term(t, magnitude(c), names, free, letters)) for t, c in terms]))

    def _term(
        self, term: Monomial, size: Rational, names: Mapping[str, str], free: Sequence[str], letters: Letters
    ) -> str:
        parts = sorted(term.parts, key=lambda part: (min(map(reading_order, part[0].heads)), part[0].key))
        names = dict(names)
        summed: list[str] = []
        words: list[str] = []
        for label in free:
            # The summation convention needs a free index to occur once, so any other goes through a delta.
            if (
                sum(
                    _ends(d.factors)[label] * (e if is_natural(e) else 3)
                    for d, e in parts
                    if label in d.labels
                )
                != 1
            ):
                summed.append(letters.fresh(PARAMETERS))
                words.append(self._style.tensor("delta", [names[label], summed[-1]]))
                names[label] = summed[-1]
        for diagram, exponent in parts:
            own, factors = self._diagram(diagram, names, letters)
            if exponent == 1:
                summed += own
                words += factors
            else:
                text = " ".join([self._style.summation(own)] * bool(own) + factors)
                head = diagram.lone_head
                is_plain = head is not None and (plain_name(head) or isinstance(head, Group | Function))
                words.append(self._style.power(text if is_plain else self._style.bracket(text), exponent))
        lead = [self._style.number(size)] * (size != 1) + [self.power_of_n(term.power)] * bool(term.power)
        return " ".join(lead + ([self._style.summation(summed)] if summed else []) + words) or "1"

    def _diagram(
        self, diagram: Diagram, outer: Mapping[str, str], letters: Letters
    ) -> tuple[list[str], list[str]]:
        """The letters that need an explicit sum, and the factors."""
        names: dict[Index, str] = {label: outer[label] for label in diagram.labels}
        ends = _ends(diagram.factors)
        explicit: list[str] = []
        waiting = sorted(diagram.factors, key=lambda factor: reading_order(factor[0]))
        place: dict[Index, int] = {
            label: k - len(outer) for k, label in enumerate(sorted(outer, key=outer.__getitem__))
        }
        for head, indices in waiting:
            for index, range_ in zip(indices, head.ranges):
                if index not in names:
                    names[index], place[index] = letters.fresh(range_), len(place)
                    explicit += [names[index]] if ends[index] != 2 or range_ != PARAMETERS else []
        ordered = [(head, _ascending(head, indices, place)) for head, indices in waiting]
        ordered.sort(key=lambda factor: (reading_order(factor[0]), [place[index] for index in factor[1]]))
        return explicit, [self._factor(head, [names[i] for i in at], letters) for head, at in ordered]

    def _factor(self, head: Head, indices: list[str], letters: Letters) -> str:
        style = self._style
        if name := plain_name(head):
            return style.tensor(name, indices)
        if isinstance(head, Input):
            base = head.rank - (head.entry or 0)
            return f"D{style.script('_', indices[base:])}[{style.tensor(head.name, indices[:base])}]"
        if head.inverts and (name := plain_name(head.inverts)):
            return style.tensor(name, indices, "^")
        assert isinstance(head, Compound)
        if isinstance(head, Inverse) and indices[0] == indices[1]:
            other = letters.fresh(head.ranges[0])
            inverse = self._factor(head, [indices[0], other, *indices[2:]], letters)
            return style.bracket(
                f"{style.summation([other])} {inverse} {style.tensor('delta', [other, indices[0]])}"
            )
        names = onto(indices)
        if isinstance(head, Inverse):
            free = list(names)[:2] if head.ranges[0] == PARAMETERS else []
            matrix = with_brackets_open(head.argument)
            return style.call("inverse", self._sum(matrix, names, free, letters))
        if isinstance(head, Function) and head.over:
            names |= {FIRST: letters.fresh(head.over), SECOND: letters.fresh(head.over)}
            free = [FIRST, SECOND] if head.over == PARAMETERS else []
            return style.call("logdet", self._sum(head.argument, names, free, letters))
        inside = self._sum(head.argument, names, [], letters)
        return style.call(head.name, inside) if isinstance(head, Function) else style.bracket(inside)


def _ends(factors: Sequence[Factor]) -> Counter[Index]:
    ends: Counter[Index] = Counter()
    for head, indices in factors:
        for index, weight in zip(indices, _index_ends(head)):
            ends[index] += weight
    return ends


def _ascending(head: Head, indices: Sequence[Index], place: Mapping[Index, int]) -> list[Index]:
    """Uses symmetry to put a factor's indices in the order in which their letters were chosen."""
    queues = {
        group: sorted(
            (i for i, g in zip(indices, head.groups) if g == group), key=place.__getitem__, reverse=True
        )
        for group in set(head.groups)
    }
    return [queues[group].pop() for group in head.groups]


def _signed(terms: Sequence[tuple[Rational, str]]) -> list[str]:
    signed = [("- " if coefficient < 0 else "+ ") + text for coefficient, text in terms]
    return (
        [signed[0].removeprefix("+ ").replace("- ", "-", signed[0][0] == "-"), *signed[1:]] if signed else []
    )
