"""Reads the statements of one file into a scope and a list of claims."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from tensorlap.algebra import operations, roots
from tensorlap.algebra.conditions import Condition, mapped
from tensorlap.algebra.heads import PARAMETERS, Head
from tensorlap.algebra.labels import COLUMN, FIRST, ROW, SECOND, slot_labels
from tensorlap.algebra.one_dimension import ONE_DIMENSION
from tensorlap.algebra.operations import Normal, Root, Unknown, is_random
from tensorlap.algebra.polynomial import Polynomial, grouped, of_head
from tensorlap.algebra.substitution import Replacement
from tensorlap.errors import TensorlapError
from tensorlap.meaning.assumptions import assumption, is_about_dimension
from tensorlap.meaning.declarations import Declarations, bare
from tensorlap.meaning.expressions import Reader
from tensorlap.meaning.queries import Claim, read_claim
from tensorlap.meaning.readings import plainly
from tensorlap.meaning.replacement import provably_symmetric
from tensorlap.meaning.scope import Scope
from tensorlap.meaning.symbols import Defined, Moments
from tensorlap.meaning.values import Value, added, describe, listed
from tensorlap.syntax.tree import Node


@dataclass
class Module:
    name: str
    scope: Scope = field(default_factory=Scope)
    claims: list[Claim] = field(default_factory=list)


def read_module(name: str, nodes: Sequence[Node], find: Callable[[Node], Module]) -> Module:
    """`find` gives the module that a `use` statement names."""
    module = Module(name)
    module.scope.assumptions = _assumptions(nodes, find)
    statements = _Statements(module, find)
    for node in nodes:
        statements.read(node)
    return module


def _assumptions(nodes: Sequence[Node], find: Callable[[Node], Module]) -> dict[Head, operations.Order]:
    """An assumption holds throughout its file, and so also for a `coefficient` above it."""
    assumes = [node for node in nodes if node.kind == "assume"]
    scout = _Statements(Module(""), find)
    if any(map(is_about_dimension, assumes)):
        scout.scope.assumptions[ONE_DIMENSION] = 0
    # The expectation of a defined name can be assumed too. Nothing else needs the definitions.
    needs_all = any(node.children[0].unwrapped().kind == "call" for node in assumes)
    if assumes:
        for node in nodes:
            if node.kind == "use":
                scout.read(node)
            elif (
                node.kind == "assume"
                or hasattr(Declarations, node.kind)
                or (needs_all and node.kind != "claim")
            ):
                with suppress(TensorlapError):  # It is reported in its turn, when every name is known.
                    scout.read(node)
    return scout.scope.assumptions


class _Statements(Declarations):
    """One method for each kind of statement."""

    def __init__(self, module: Module, find: Callable[[Node], Module]) -> None:
        super().__init__(module.scope)
        self.module = module
        self.reader = Reader(module.scope)
        self.find = find
        self._assumed: set[Head] = set()

    def read(self, node: Node) -> None:
        with self.scope.placing_errors(node.span):
            node = plainly(node, self.scope)
            getattr(self, node.kind)(node)

    def use(self, node: Node) -> None:
        used = self.find(node).scope
        if used.is_one_dimensional and not self.scope.is_one_dimensional:
            raise TensorlapError(
                "that file is one-dimensional, so this one needs `assume d = 1` too", node.span
            )
        for symbol in used.symbols.values():
            self.scope.declare(symbol, node.span)
        self.scope.forms |= used.forms
        self.scope.places.maps += [
            m for m in used.places.maps if all(m is not own for own in self.scope.places.maps)
        ]

    def claim(self, node: Node) -> None:
        self.module.claims.append(read_claim(node, self.scope))

    # ---- Definitions

    def _in_slots(self, name: Node, value: Value) -> Polynomial:
        """The right side in slot labels, if it has exactly the indices of the left."""
        is_flat = self.scope.is_one_dimensional
        written = {
            index for index in name.lower if not (is_flat and self.scope.range_of(index) == PARAMETERS)
        }
        odd = sorted(written ^ set(value.ranges))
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
        is_loose = any(isinstance(leaf, Normal) and leaf.moves for leaf in polynomial.leaves)
        if statement != "definition" and (not value.varies or is_loose):
            raise TensorlapError(
                "a defined function needs a function of θ in it, and no normal vector that depends on θ "
                "outside `E[...]`",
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
        ranges = self._vector_slots(name)
        if len(ranges) != 1:
            raise TensorlapError(f"a normal vector has one index, as in `{name.text}_i`", name.span)
        mean, spread = map(self.reader.value, arguments)
        for argument in (mean, spread):
            if is_random(argument.polynomial):
                raise TensorlapError(
                    "the arguments of `Normal` cannot hold a normal vector, or anything random", argument.span
                )
        is_flat = self.scope.is_one_dimensional and ranges == (PARAMETERS,)
        if list(spread.ranges.values()) != ([] if is_flat else [*ranges, *ranges]):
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
            mean = mean._replace(rows={**mean.rows, name.lower[0]: ranges[0]})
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
            bare(name, "a name for moments"),
            name.span,
            varies=vector.argument.moves,
            conditions=conditions,
            covariance=vector.argument,
            over=vector.ranges[0],
        )
        self.scope.declare(moments, name.span)

    def solve(self, node: Node) -> None:
        name, *within, left, right = node.children
        ranges = self._vector_slots(name)
        own = () if self.scope.is_one_dimensional and ranges == (PARAMETERS,) else ranges
        block = self.reader.block(within[0]) if within else None
        if len(ranges) > 1 or (block and ranges != (PARAMETERS,)):
            wanted = "a vector over `d`" if block else "a vector or a scalar"
            raise TensorlapError(f"`solve` gives {wanted}, as in `solve {name.text}_i: ...`", name.span)
        unknown = Unknown(own, (0,) * len(own), name.text)
        symbol = Defined(
            name.text, name.span, name.lower, ranges, polynomial=of_head(unknown), statement="root"
        )
        self.scope.declare(symbol, name.span)
        sides = [self.reader.value(left), self.reader.value(right)]
        equation = added([sides[0], sides[1].giving(-sides[1].polynomial)], left.span.to(right.span))
        if tuple(equation.ranges.values()) != own:
            raise TensorlapError(
                f"there must be one equation for each entry of `{name.span.text}`, but this has "
                f"{describe(list(equation.ranges))}",
                equation.span,
            )
        root = Root(
            own,
            unknown.groups,
            equation.polynomial.renamed(dict.fromkeys(equation.ranges, FIRST)),
            unknown,
            block,
        )
        over = own[0] if own else None
        linear = Condition(
            "invertible" if over else "nonzero", roots.linear_part(root), over, block, is_proviso=True
        )
        conditions = mapped(equation.conditions, Replacement({unknown: of_head(root)})) | {linear}
        self.scope.symbols[name.text] = replace(
            symbol, polynomial=of_head(root), varies=equation.varies, conditions=conditions
        )
        self.scope.place(of_head(root), node.span)

    def assume(self, node: Node) -> None:
        if found := assumption(node, self.reader):
            if found[0] in self._assumed:
                left = node.children[0]
                raise TensorlapError(f"there is already an assumption about `{left.span.text}`", left.span)
            self._assumed.add(found[0])
            self.scope.assumptions.setdefault(*found)
