"""Reads the statements of one file into a scope and a list of claims."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from math import inf

from tensorlap.algebra import calculus
from tensorlap.algebra.conditions import Condition
from tensorlap.algebra.expander import Order
from tensorlap.algebra.heads import PARAMETERS, slot_labels
from tensorlap.algebra.operations import COLUMN, FIRST, ROW, SECOND, Normal, is_random
from tensorlap.algebra.polynomial import Polynomial, grouped, of_head
from tensorlap.errors import Source, TensorlapError
from tensorlap.meaning.expressions import Reader
from tensorlap.meaning.queries import Claim, read_claim
from tensorlap.meaning.replacement import provably_symmetric
from tensorlap.meaning.scope import Scope
from tensorlap.meaning.symbols import BUILT_IN, Declared, Defined, Moments, size_symbol
from tensorlap.meaning.values import Value, describe, listed
from tensorlap.syntax import spelling
from tensorlap.syntax.parser import parse
from tensorlap.syntax.tree import Node


@dataclass
class Module:
    name: str
    scope: Scope = field(default_factory=Scope)
    claims: list[Claim] = field(default_factory=list)


def read_module(source: Source, find: Callable[[Node], Module]) -> Module:
    """`find` gives the module that a `use` statement names."""
    module = Module(source.name)
    statements = _Statements(module, find)
    nodes = parse(source, "file").children
    # An assumption holds throughout its file, and so also for a `coefficient` above it.
    for node in nodes:
        if node.kind == "assume":
            statements.note_assumption(node)
    for node in nodes:
        with module.scope.placing_errors(node.span):
            getattr(statements, node.kind)(node)
    return module


class _Statements:
    """One method for each kind of statement."""

    def __init__(self, module: Module, find: Callable[[Node], Module]) -> None:
        self.module = module
        self.scope = module.scope
        self.reader = Reader(module.scope)
        self.find = find

    def use(self, node: Node) -> None:
        used = self.find(node).scope
        for symbol in used.symbols.values():
            self.scope.declare(symbol, node.span)
        self.scope.places.maps += [
            m for m in used.places.maps if all(m is not own for own in self.scope.places.maps)
        ]

    def claim(self, node: Node) -> None:
        self.module.claims.append(read_claim(node, self.scope))

    # ---- Inputs

    def _slots(self, name: Node) -> tuple[str, ...]:
        if name.upper:
            raise TensorlapError("upper indices mean an inverse. Declare the matrix, as in `A_ij`", name.span)
        for index in name.lower:
            if name.lower.count(index) > 1:
                raise TensorlapError(
                    f"the index `{index}` is repeated. `_` starts the indices, and cannot be part of a name",
                    name.span,
                )
        return tuple(map(self.scope.range_of, name.lower))

    def _declare_input(self, node: Node, varies: bool) -> None:
        name, *symmetry = node.children
        ranges = self._slots(name)
        family = not ranges and not varies
        if not ranges and bool(symmetry) != family:
            hint = "a function without indices is a scalar" if varies else "use `scalar` for a number"
            raise TensorlapError(f"give `{name.text}` its indices, as in `{name.text}_ij`: {hint}", node.span)
        groups = _groups(name, ranges, symmetry[0]) if symmetry else tuple(range(len(ranges)))
        symbol = Declared(name.text, name.span, name.lower, ranges, varies, groups=groups, family=family)
        self.scope.declare(symbol, name.span)

    def functions(self, node: Node) -> None:
        for declared in node.children:
            self._declare_input(declared, varies=True)

    def tensors(self, node: Node) -> None:
        for declared in node.children:
            self._declare_input(declared, varies=False)

    def scalars(self, node: Node) -> None:
        for name in node.children:
            self.scope.declare(Declared(_bare(name, "a scalar"), name.span), name.span)

    def index(self, node: Node) -> None:
        *letters, size = node.children
        range_ = _bare(size, "the size of a range")
        self.scope.declare(size_symbol(range_), size.span)
        for name in letters:
            letter = spelling.GREEK.get(name.text, name.text if name.text.isascii() else name.span.text)
            if len(letter) != 1:
                raise TensorlapError("`index` takes single letters, as in `index a, b in N`", name.span)
            if letter in self.scope.letters_used or letter in self.scope.rows:
                raise TensorlapError(
                    f"`{letter}` is already an index above. Declare it once, before it is used", name.span
                )
            self.scope.rows[letter] = range_

    # ---- Definitions

    def _in_slots(self, name: Node, value: Value) -> Polynomial:
        """The right side in slot labels, if it has exactly the indices of the left."""
        odd = sorted(set(name.lower) ^ set(value.ranges))
        if odd and not value.blank:
            hint = ""
            if any(index in value.rows for index in odd):
                hint = " A row index is summed only by `sum`."
            elif len(name.lower) > 1 and not value.ranges:
                hint = " `_` starts the indices, and cannot be part of a name."
            raise TensorlapError(
                f"{listed(odd)} {'is' if len(odd) == 1 else 'are'} free on one side only: "
                f"`{name.span.text}` has {describe(name.lower)}, but `{value.span.excerpt}` has "
                f"{describe(list(value.ranges))}.{hint}",
                value.span,
            )
        return value.polynomial.renamed(dict(zip(name.lower, slot_labels(len(name.lower)))))

    def definition(self, node: Node, statement: str = "definition") -> None:
        name, right = node.children
        ranges = self._slots(name)
        value = self.reader.value(right)
        polynomial = self._in_slots(name, value)
        if statement != "definition" and (not value.varies or is_random(polynomial)):
            raise TensorlapError(
                "a defined function needs a function of θ in it, and no normal vector outside `E[...]`",
                right.span,
            )
        if len(ranges) == 2 and polynomial and not polynomial.as_factor():
            polynomial = grouped(polynomial)  # One head, so that `P^ij P_jk` can cancel.
        symbol = Defined(
            name.text, name.span, name.lower, ranges, value.varies, value.conditions, polynomial, statement
        )
        self.scope.declare(symbol, name.span)

    def defined_function(self, node: Node) -> None:
        self.definition(node, "defined function")

    def normal(self, node: Node) -> None:
        name, *arguments = node.children
        ranges = self._slots(name)
        if len(ranges) != 1:
            raise TensorlapError(f"a normal vector has one index, as in `{name.text}_i`", name.span)
        mean, spread = map(self.reader.value, arguments)
        for argument in (mean, spread):
            if is_random(argument.polynomial):
                raise TensorlapError("the arguments of `Normal` cannot hold a normal vector", argument.span)
        if list(spread.ranges.values()) != [*ranges, *ranges]:
            raise TensorlapError(
                f"a covariance needs two free indices over `{ranges[0]}`, "
                f"but this has {describe(list(spread.ranges))}",
                spread.span,
            )
        covariance = spread.polynomial.renamed(dict(zip(spread.ranges, (ROW, COLUMN))))
        if not provably_symmetric(covariance, ROW, COLUMN):
            raise TensorlapError(
                "this covariance is not provably symmetric. Declare its matrix as `tensor S_ij symmetric`",
                spread.span,
            )
        if ranges[0] != PARAMETERS:  # A mean that lacks the row index is the same in every row.
            mean = replace(mean, rows={**mean.rows, name.lower[0]: ranges[0]})
        vector = Normal(ranges, (0,), covariance, name.text, self._in_slots(name, mean))
        definite = Condition("definite", covariance.renamed({ROW: FIRST, COLUMN: SECOND}), ranges[0])
        conditions = mean.conditions | spread.conditions | {definite}
        varies = mean.varies or spread.varies
        symbol = Defined(
            name.text, name.span, name.lower, ranges, varies, conditions, of_head(vector), "normal vector"
        )
        self.scope.declare(symbol, name.span)

    def moments(self, node: Node) -> None:
        name, of = node.children
        symbol = self.scope.lookup(of)
        vector, _ = (isinstance(symbol, Defined) and symbol.polynomial.as_factor()) or (None, ())
        if not isinstance(vector, Normal):
            raise TensorlapError(
                f"`{of.text}` is not a normal vector. Declare one with `~ Normal(...)`", of.span
            )
        inputs = vector.argument.leaves
        conditions = frozenset(c for c in symbol.conditions if c.subject.leaves <= inputs)
        moments = Moments(
            _bare(name, "a name for moments"),
            name.span,
            varies=any(map(calculus.varies, inputs)),
            conditions=conditions,
            covariance=vector.argument,
            over=vector.ranges[0],
        )
        self.scope.declare(moments, name.span)

    # ---- Assumptions

    def note_assumption(self, node: Node) -> None:
        left, right = (side.unwrapped() for side in node.children)
        name, indices = _assumed_input(left)
        if right.kind == "call" and right.text == "O":
            order: Order = self.reader.order(right.children[0])
        elif right.kind == "NUMBER" and not spelling.number(right.text, right.span):
            order = inf
        else:
            order = -1
        if order < 0:
            raise TensorlapError("an input is assumed small: `0`, or an order such as `O(1/n)`", right.span)
        if (name.text, len(indices)) in self.scope.assumptions:
            raise TensorlapError(f"there is already an assumption about `{left.span.text}`", left.span)
        self.scope.assumptions[name.text, len(indices)] = order

    def assume(self, node: Node) -> None:
        left = node.children[0].unwrapped()
        name, _ = _assumed_input(left)
        if name.text in BUILT_IN or not isinstance(self.scope.lookup(name), Declared):
            raise TensorlapError(
                f"only an input can be assumed small, and `{name.text}` is not one", name.span
            )
        self.reader.value(left)


def _assumed_input(left: Node) -> tuple[Node, tuple[str, ...]]:
    name = left.children[0].unwrapped() if left.kind == "derivative" else left
    indices = name.lower + (left.lower if name is not left else ())
    if name.kind != "reference" or name.upper or len(set(indices)) != len(indices):
        raise TensorlapError("`assume` takes one whole input, as in `assume h_i = O(1/n)`", left.span)
    return name, indices


def _bare(name: Node, role: str) -> str:
    if name.lower or name.upper:
        raise TensorlapError(
            f"{role} has no indices. `_` starts them, and cannot be part of a name", name.span
        )
    return name.text


def _groups(name: Node, ranges: tuple[str, ...], symmetry: Node) -> tuple[int, ...]:
    sets = [spelling.indices(part.span.text, part.span) for part in symmetry.children] or [name.lower]
    if symmetry.children and [len(indices) for indices in sets].count(1) > (len(sets) > 1):
        raise TensorlapError(
            "a comma separates groups, and a group of one index declares nothing. Write `symmetric(ij)`",
            symmetry.span,
        )
    named = [index for indices in sets for index in indices]
    groups = list(range(len(ranges)))
    for indices in sets:
        for index in indices:
            if index not in name.lower or named.count(index) > 1:
                raise TensorlapError(
                    f"`{index}` must be an index of `{name.span.text}`, named once", symmetry.span
                )
        slots = [name.lower.index(index) for index in indices]
        if len({ranges[slot] for slot in slots}) > 1:
            raise TensorlapError(
                "only indices of one range can be symmetric. Name them, as in `symmetric(ij)`", symmetry.span
            )
        for slot in slots:
            groups[slot] = min(slots)
    return tuple(groups)
