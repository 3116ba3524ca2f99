"""Rewrites a statement as papers print it into the plain notation, now that its names are known.

A spelling with two readings is refused, with both spelled out.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

from tensorlap import limits
from tensorlap.algebra.heads import PARAMETERS
from tensorlap.errors import Span, TensorlapError
from tensorlap.meaning.scope import Scope
from tensorlap.meaning.scripts import Scripts
from tensorlap.meaning.symbols import Cumulants, Defined
from tensorlap.syntax import spelling
from tensorlap.syntax.ambiguity import refuse_ambiguous
from tensorlap.syntax.nodes import reference
from tensorlap.syntax.tokens import CALL_WORDS
from tensorlap.syntax.tree import Form, Node

#: The statements that declare a name with indices, which is their first child.
_DECLARING = ("declared", "definition", "defined_function", "normal", "solve", "parameter")
_LETTERS = re.compile(r"(\\[A-Za-z]+|[^\W\d_][0-9]*|\s)+")
#: The index of a derivative in one dimension, where it only counts.
_ANY_INDEX = "θ"


def plainly(node: Node, scope: Scope) -> Node:
    """A statement, a claim or an expression. The form of any name that it declares is noted."""
    with scope.placing_errors(node.span):
        return _Reading(node, scope).node(node, node.span.source.is_latex)


class _Reading:
    def __init__(self, whole: Node, scope: Scope) -> None:
        self._whole = whole
        self._scope = scope
        self._scripts = Scripts(scope, self)
        #: The letter that sums over each range run to.
        self._ends: dict[str, str] = {}
        #: The name of the observation in `f(x; θ)`.
        self._data: str | None = None

    def __contains__(self, letter: object) -> bool:
        """Whether the statement has the letter as an index."""
        return letter in self._indices

    @cached_property
    def _indices(self) -> set[str]:
        found: set[str] = set()
        for node in self._whole.walk():
            found.update(node.lower, node.upper)
            if node.kind == "SUBSCRIPT" and not spelling.digits(node.text):
                with suppress(TensorlapError):  # It is reported when its name is read.
                    found.update(spelling.blocks(node.text, node.span)[0])
        return found

    def node(self, node: Node, in_latex: bool) -> Node:
        if node.kind in _DECLARING:
            return self._declaring(node, in_latex)
        if node.kind == "reference":
            return self._declared(node) if node.children else node
        if node.kind == "term":
            return self._term(node, in_latex)
        if not node.children:
            return node
        in_latex |= node.kind == "group" and node.text == "{"
        children = tuple([self.node(child, in_latex) for child in node.children])
        return (
            node
            if all(new is old for new, old in zip(children, node.children))
            else node._replace(children=children)
        )

    # ---- Names that are being declared

    def _declared(self, name: Node) -> Node:
        upper = [script for script in name.children if script.kind == "SUPERSCRIPT"]
        plain = reference(name.text, [script for script in name.children if script not in upper], name.span)
        if plain.children or len(upper) > 1:
            raise TensorlapError("a name is declared with one subscript, as in `A_ij`", name.span)
        return plain._replace(upper=spelling.blocks(upper[0].text, upper[0].span)[0])

    def _declaring(self, node: Node, in_latex: bool) -> Node:
        name = self.node(node.children[0], in_latex)
        if len(name.upper) == 1 or (name.blocks and not name.upper):
            self._scope.forms.setdefault(name.text, Form(bool(name.upper), name.blocks))
            name = name._replace(lower=name.upper + name.lower, upper=(), blocks=())
        if node.kind in ("definition", "defined_function") and len(node.children) > 2:
            if not self._is_theta(argument := node.children[1].unwrapped()) or argument.lower:
                raise TensorlapError(
                    "a definition can be a function only of θ, as in `g(\\theta) = ...`", argument.span
                )
            node = node._replace(kind="defined_function", children=node.children[::2])
        reading = self
        if node.kind == "solve":  # Its equation holds the name.
            ranges = tuple(map(self._scope.range_of, name.lower))
            symbols = {name.text: Defined(name.text, name.span, name.lower, ranges), **self._scope.symbols}
            reading = _Reading(node, replace(self._scope, symbols=symbols))
        return node._replace(children=(name, *(reading.node(child, in_latex) for child in node.children[1:])))

    # ---- Products

    def _term(self, term: Node, in_latex: bool) -> Node:
        for name, following in pairwise(term.children):
            self._refuse_mark_after_arguments(_operand(name), following)
        items = [factor for item in term.children for factor in self._factors(item, in_latex)]
        items = self._with_operands(self._without_arguments(items))
        if len(items) == len(term.children) and all(new is old for new, old in zip(items, term.children)):
            return term
        refuse_ambiguous(term := term._replace(children=tuple(items)))
        return term

    def _refuse_mark_after_arguments(self, name: Node, power: Node) -> None:
        """`f(\\theta)^{(2)}` would become a power of `f`."""
        if name.kind != "reference" or power.kind != "power" or not _is_marked(power.children[-1]):
            return
        bracket = power.children[0]
        if bracket.kind == "arguments" or (self._varies(name) and self._is_theta(bracket.unwrapped())):
            mark = power.children[-1].span.excerpt
            raise TensorlapError(
                f"after a function's arguments, `^{mark}` could mark a derivative or a power. Put a "
                "derivative's mark before the arguments, or drop the brackets from a power",
                name.span.to(power.span),
            )

    def _factors(self, item: Node, in_latex: bool) -> list[Node]:
        match item.kind:
            case "times" | "over":
                first, *rest = self._factors(item.children[-1], in_latex)
                if item.kind == "over":
                    _refuse_unseen_product(first)
                if first is item.children[-1]:
                    return [item]
                if rest and item.kind == "over" and first.span == rest[0].span:
                    raise TensorlapError(
                        "it is unclear where this divisor ends. Put it in brackets", item.span
                    )
                return [
                    item._replace(span=item.span.to(first.span), children=(*item.children[:-1], first)),
                    *rest,
                ]
            case "reference":
                is_braced = in_latex or (item.lower and item.span.text.endswith("}"))
                factors = self._scripts.factors(item, bool(is_braced))
                return [self._power(each, in_latex) if each.kind == "power" else each for each in factors]
            case "power":
                *rest, base = self._factors(item.children[0], in_latex)
                if base.kind == "power" or (base.kind, item.children[0].kind) == ("call", "reference"):
                    raise TensorlapError("this has two exponents. Put the first power in brackets", item.span)
                _refuse_unseen_product(base)
                _refuse_power_of_call(base, item)
                span = item.span._replace(start=base.span.start)
                return [
                    *rest,
                    self._power(item._replace(span=span, children=(base, *item.children[1:])), in_latex),
                ]
            case "call" if item.text in CALL_WORDS and item.text in self._scope.symbols:
                # A declared name always wins: in a file with its own `mean`, `mean (x)` is a product.
                if len(item.children) > 1:
                    raise TensorlapError(
                        f"`{item.text}` is declared in this file, so it cannot be called", item.span
                    )
                bracket = self.node(Node("group", item.parts[1], item.children), in_latex)
                return [Node("reference", item.parts[0], text=item.text), bracket]
            case "call" if _has_unseen_brackets(item):
                operand = Node("group", item.parts[1], item.children, "{")
                _refuse_unseen_product(operand)
                return [Node("prefix", item.parts[0], text=item.text), *self._factors(operand, True)]
            case "call":
                return [self._call(self.node(item, in_latex))]
            case "summation":
                return [self._summation(item)]
            case "prefix" if item.children:
                return [Node("prefix", item.span, text="D", lower=self._along(item.children, item.span))]
            case "leibniz":
                *order, inside, variables = item.children
                along = self._along([*order, variables], item.span)
                return [Node("derivative", item.span, (self.node(inside, True),), lower=along)]
            case "group" if item.span.source.is_latex:
                _refuse_unseen_brackets(item, len(item.children[0].children) > 1)
            case "fraction":
                self._refuse_total_derivative(item)
        return [self.node(item, in_latex)]

    def _without_arguments(self, items: list[Node]) -> list[Node]:
        """`h(\\theta)` is `h`, and the `E` of `nE[...]` takes the bracket."""
        kept: list[Node] = []
        for item in items:
            bracket = item.children[0] if item.kind == "power" else item
            name = _operand(kept[-1]) if kept else item
            if bracket.kind == "arguments":
                self._refuse_other_arguments(name, bracket)
            if bracket.kind in ("group", "arguments") and name.kind in ("reference", "derivative"):
                whole = name.span.to(bracket.span)
                if name.text in ("o", "op") and name.text not in self._scope.symbols:
                    raise TensorlapError(
                        "`o(n^-k)` could leave out n^-(k + 1/2), or only n^-(k + 1) and beyond. Write "
                        "`O(...)` with the first order that is left out",
                        whole,
                    )
                called = None
                if name.text in ("E", "O"):
                    called = Node("call", whole, bracket.children, name.text)
                elif bracket.kind == "arguments" or self._is_called_at_theta(name, bracket):
                    called = name._replace(span=whole)
                if called:
                    raised = item._replace(
                        span=name.span.to(item.span), children=(called, *item.children[1:])
                    )
                    kept[-1] = _with_operand(kept[-1], called if item is bracket else raised)
                    continue
            kept.append(item)
        return kept

    def _is_called_at_theta(self, name: Node, bracket: Node) -> bool:
        inside = bracket.unwrapped()
        is_bare = bracket.text == "(" and inside.kind == "reference" and not (inside.lower or inside.primes)
        if not is_bare or not (name.kind == "derivative" or self._varies(name)):
            return False
        if name.kind == "derivative" and not (self._is_theta(inside) or self._scripts.symbol(inside.text)):
            raise TensorlapError(
                "a derivative is taken at the expansion point, and cannot be called. Write `shift(..., "
                "step_i)` for another point",
                bracket.span,
            )
        # In one dimension `g (theta)` is a product, if `g` is only a definition or stands apart.
        touches = name.span.touches(bracket.span)
        is_function = name.kind == "derivative" or self._scope.symbols[name.text].is_function
        return self._is_theta(inside) and (
            not self._scripts.is_scalar(inside.text) or (is_function and touches)
        )

    def _refuse_other_arguments(self, name: Node, arguments: Node) -> None:
        """`f(x; \\theta)` is `f`, as long as there is only one observation."""
        data = [each for each in arguments.children if each.kind == "reference" and not self._is_theta(each)]
        is_bare = not any(each.lower or each.upper for each in arguments.children)
        if not (self._varies(name) and is_bare and len(data) == 1) or self._data not in (None, data[0].text):
            raise TensorlapError(
                "arguments are read only after a function, where they are θ and the same one observation, as "
                "in `f(x; \\theta)`. Write an average over observations as `mean[...]`",
                arguments.span,
            )
        self._data = data[0].text

    def _with_operands(self, items: list[Node]) -> list[Node]:
        """Gives `\\log x` and `\\partial_k h` the factor that follows them."""
        later: list[Node] = []
        for item in reversed(items):
            operator = _operand(item)
            if operator.kind == "prefix":
                if not later or later[-1].kind in ("times", "over", "COUNT"):
                    raise TensorlapError(f"`{operator.span.text}` needs something to act on", operator.span)
                taken = later[::-1] if later[-1].kind == "summation" else later[-1:]
                del later[-len(taken) :]
                operand = Node("term", taken[0].span.to(taken[-1].span), tuple(taken))
                self._refuse_longer_reach(operator, operand, later[::-1])
                kind = "derivative" if operator.text == "D" else "call"
                applied = operator._replace(
                    kind=kind, span=operator.span.to(operand.span), children=(operand,)
                )
                item = _with_operand(item, self._call(applied) if kind == "call" else applied)
            later.append(item)
        return later[::-1]

    def _refuse_longer_reach(self, operator: Node, operand: Node, rest: Sequence[Node]) -> None:
        rest = [item for item in rest if item.kind != "COUNT"]
        if operator.text == "D":
            is_closed = operand.children[0].kind == "group"
            open_ones = [item for item in rest if _operand(item).kind != "derivative"]
            is_clear = is_closed or not any(self._varies(node) for item in open_ones for node in item.walk())
        else:
            is_clear = not rest or (rest[0].kind != "over" and _operand(rest[0]).kind == "call")
        if not is_clear:
            name, first = operator.span.text, operand.span.excerpt
            others = rest[-1].span._replace(start=operand.span.end).excerpt
            raise TensorlapError(
                f"it is unclear how far `{name}` reaches. Write `({name} {first}) {others}`, or "
                f"`{name} ({first} {others})`",
                operator.span.to(rest[-1].span),
            )

    def _varies(self, node: Node) -> bool:
        return (
            node.kind == "reference"
            and node.text in self._scope.symbols
            and self._scope.symbols[node.text].varies
        )

    # ---- Functions and powers

    def _call(self, call: Node) -> Node:
        inside = call.children[0].unwrapped()
        if call.text == "log" and (inside.kind, inside.text) == ("call", "det") and len(call.children) == 1:
            return inside._replace(span=call.span, text="logdet")
        symbol = self._scope.symbols.get(inside.text) if inside.kind == "reference" else None
        if (
            call.text in ("det", "logdet")
            and symbol
            and len(symbol.letters) == 2
            and not (inside.lower or inside.upper)
        ):
            rows = [letter for letter, over in self._scope.rows.items() if over == symbol.ranges[0]]
            letter = rows[0] if rows else _ANY_INDEX
            return call._replace(
                children=(inside._replace(lower=(f"{letter}01", f"{letter}02")), *call.children[1:])
            )
        return call

    def _power(self, power: Node, in_latex: bool) -> Node:
        base, *sign, exponent = power.children
        if derivative := self._as_derivative(power):
            return derivative
        if power.text == "_" and _is_marked(exponent):
            raise TensorlapError(
                f"`^{exponent.span.excerpt}` could be a label or a power, since `{base.text}` is not a "
                f"function. Give the array a name of its own, or write the power without brackets",
                power.span,
            )
        if exponent.kind == "SUPERSCRIPT":
            exponent = self._scripts.exponent(exponent)
        exponent = self.node(exponent, in_latex or power.span.text.endswith("}"))
        if (base.kind, base.text, base.lower, base.primes) == (
            "reference",
            "e",
            (),
            0,
        ) and "e" not in self._scope.symbols:
            signed = Node("expression", exponent.span, (*sign, Node("term", exponent.span, (exponent,))))
            return Node("call", power.span, (signed,), "exp")
        return power._replace(children=(base, *sign, exponent))

    # ---- Derivatives

    def _as_derivative(self, power: Node) -> Node | None:
        """`h^{(4)}` and `kappa_{rs}^{(tu)}`. On a function or a cumulant they are never taken for powers."""
        base, *sign, exponent = power.children
        if sign or not _is_marked(exponent) or not any(map(self._has_derivatives, base.walk())):
            return None
        is_flat = self._scope.is_one_dimensional
        order = exponent.unwrapped()
        if is_flat and order.kind == "NUMBER" and order.text.isdigit():
            if base.kind == "reference":
                return base._replace(span=power.span, primes=base.primes + _order(order))
            return Node("derivative", power.span, (base,), lower=(_ANY_INDEX,) * _order(order))
        # In one dimension `h^{(k)}` is the k-th derivative, and not the one along the index k.
        if (
            _LETTERS.fullmatch(order.span.text)
            and (base.lower or not is_flat)
            and not self._is_power(base, order)
        ):
            return Node(
                "derivative", power.span, (base,), lower=spelling.indices(order.span.text, order.span)
            )
        written = f"{base.text}_{{{' '.join(base.lower)}}}" if power.text == "_" else base.span.excerpt
        raise TensorlapError(
            f"on a function, `^{exponent.span.excerpt}` could mark a derivative or a power. Write a "
            f"derivative with indices, as in `D_kl[{written}]`, or `assume d = 1` and give its order as a "
            f"number. For a power, write `{written}^({order.span.excerpt})`",
            power.span,
        )

    def _has_derivatives(self, node: Node) -> bool:
        symbol = self._scope.symbols.get(node.text) if node.kind == "reference" else None
        if symbol is None:
            return False
        is_flat = self._scope.is_one_dimensional
        return symbol.is_function or isinstance(symbol, Cumulants) or (is_flat and symbol.varies)

    def _is_power(self, base: Node, exponent: Node) -> bool:
        """Whether the letters of a derivative also make an exponent, on a base that can have one."""
        names = [node.text for node in exponent.walk() if node.kind == "reference"]
        symbols = [self._scripts.symbol(name) for name in names if self._scripts.is_scalar(name)]
        summed = {index for node in self._whole.walk() if node.kind == "summation" for index in node.lower}
        free = [i for i in base.lower if self._scope.range_of(i) == PARAMETERS and i not in summed]
        is_scalar = self._scope.is_one_dimensional or all(free.count(index) == 2 for index in free)
        return (
            is_scalar and len(symbols) == len(names) and not any(each and each.is_random for each in symbols)
        )

    def _is_theta(self, node: Node) -> bool:
        declared = [name for name, symbol in self._scope.symbols.items() if symbol.kind == "parameter"]
        default = [] if "theta" in self._scope.symbols else ["theta"]
        return node.kind == "reference" and node.text in (declared or default)

    def _along(self, parts: Sequence[Node], span: Span) -> tuple[str, ...]:
        """The indices of `\\frac{\\partial^2 ...}{\\partial\\theta_j \\partial\\theta_k}`."""
        *order, variables = parts
        indices: list[str] = []
        for node in variables.children:
            if node.kind == "order":
                indices += indices[-1:] * (_order(node.children[0].unwrapped()) - 1)
                continue
            node = self._declared(node) if node.children else node
            if not self._is_theta(node):
                raise TensorlapError(
                    f"derivatives are in θ, and `{node.text}` is not its name. If it is the variable of "
                    f"every function, declare `parameter {node.text}_i`",
                    node.span,
                )
            own = node.lower or node.upper or (_ANY_INDEX,) * self._scope.is_one_dimensional
            if len(own) != 1:
                raise TensorlapError("θ needs one index here, as in `\\partial\\theta_k`", node.span)
            indices += own
        if len(indices) != (_order(order[0].children[0].unwrapped()) if order else 1):
            raise TensorlapError("the orders above and below the line of this derivative differ", span)
        return tuple(indices)

    def _refuse_total_derivative(self, fraction: Node) -> None:
        below = [node for node in fraction.children[1].walk() if node.kind == "reference"]
        if (
            len(below) == 2
            and below[0].text == PARAMETERS
            and self._is_theta(below[1])
            and fraction.children[1].unwrapped().kind == "term"
        ):
            raise TensorlapError(
                "`d` is the dimension, so this could be a quotient or a derivative. Write `\\partial` for a "
                "derivative, or put `d` last for the dimension",
                fraction.span,
            )

    # ---- Sums

    def _summation(self, node: Node) -> Node:
        for end in node.children:
            name = spelling.GREEK_NAME.get(end.text, end.text.removeprefix("\\"))
            letter = spelling.GREEK.get(name, name)
            is_free = (
                len(letter) == 1
                and letter.isalpha()
                and not self._scripts.symbol(name)
                and letter not in self
            )
            for index in node.lower:
                range_ = self._scope.range_of(index)
                if name != range_ and not is_free:
                    raise TensorlapError(
                        f"`{index}` runs to `{range_}`, so this sum cannot end at `{end.text}`. For a range "
                        f"of rows, declare `index {index} in M`, with a letter for its size that is not `n`",
                        end.span,
                    )
                if (other := self._ends.setdefault(range_, name)) != name:
                    raise TensorlapError(
                        f"one sum over the range `{range_}` ends at `{other}`, and this one at `{name}`. If "
                        f"the ranges differ, declare `index {index} in {name}`",
                        end.span,
                    )
        return node._replace(children=()) if node.children else node


def _refuse_unseen_brackets(group: Node, matters: bool) -> None:
    if group.text == "{" and matters:
        raise TensorlapError(
            "braces are not printed, so a reader would not see these terms or factors as one. Use `(` and "
            "`)`, or take the braces out",
            group.span,
        )


def _refuse_unseen_product(node: Node) -> None:
    if node.kind == "group" and node.span.source.is_latex:
        factors = node.children[0].children[-1].children
        is_run = (
            factors[0].kind == "reference"
            and len(factors[0].span.text) > 1
            and factors[0].span.text.isalpha()
        )
        _refuse_unseen_brackets(node, len(factors) > 1 or is_run)


def _refuse_power_of_call(call: Node, power: Node) -> None:
    """Papers write `E(X - \\mu)^2` for the variance, and `E(X)^2` for the square of the mean."""
    if call.kind != "call" or not call.span.source.is_latex:
        return
    if call.text == "log" or (call.text == "E" and call.children[0].unwrapped().kind != "reference"):
        raise TensorlapError(
            f"this power could be inside the `{call.text}` or outside it. Write `{call.text}((...)^2)` or "
            f"`({call.text}(...))^2`, with your exponent",
            power.span,
        )


def _has_unseen_brackets(call: Node) -> bool:
    """Whether it prints as `\\log x` does, with nothing around its argument."""
    if not call.span.source.is_latex or call.text == "sqrt" or not call.parts[1].text.startswith("{"):
        return False
    terms = call.children[0].children
    return len(call.children) == 1 and [factor.kind for term in terms for factor in term.children] != [
        "group"
    ]


def _order(number: Node) -> int:
    if number.kind != "NUMBER" or not number.text.isdigit():
        raise TensorlapError("the order of a derivative is a whole number", number.span)
    if len(number.text) > 3 or int(number.text) > limits.SLOTS:
        raise TensorlapError(f"this derivative is past the limit of order {limits.SLOTS}", number.span)
    return int(number.text)


def _is_marked(exponent: Node) -> bool:
    """Whether it is one round bracket in braces, as in `^{(4)}`."""
    if (exponent.kind, exponent.text) != ("group", "{"):
        return False
    terms = exponent.children[0].children
    inside = terms[0].children if len(terms) == 1 else ()
    return len(inside) == 1 and (inside[0].kind, inside[0].text) == ("group", "(")


def _operand(item: Node) -> Node:
    return item.children[-1] if item.kind in ("times", "over") else item


def _with_operand(item: Node, operand: Node) -> Node:
    if item.kind not in ("times", "over"):
        return operand
    return item._replace(span=item.span.to(operand.span), children=(*item.children[:-1], operand))
