"""What the scripts after a name are, which depends on what the name is.

`A^ij` is an inverse, `x^i` a component, `x^n` a power, and `x_ix_j` two factors.
"""

from collections.abc import Container, Iterator, Sequence
from functools import cache
from itertools import islice

from tensorlap import limits
from tensorlap.errors import Span, TensorlapError
from tensorlap.meaning.scope import Scope
from tensorlap.meaning.symbols import BUILT_IN, Symbol
from tensorlap.syntax import spelling
from tensorlap.syntax.nodes import reference
from tensorlap.syntax.parser import exponent_in
from tensorlap.syntax.tree import Form, Node


class Scripts:
    """`indices` are the letters that the statement has in its subscripts."""

    def __init__(self, scope: Scope, indices: Container[str]) -> None:
        self._scope = scope
        self._indices = indices

    def symbol(self, name: str) -> Symbol | None:
        return self._scope.symbols.get(name) or BUILT_IN.get(name)

    def is_scalar(self, name: str) -> bool:
        """Whether the name is declared, and has a value with no index."""
        symbol = self.symbol(name)
        if symbol is None:
            return False
        if symbol.any_rank:
            return symbol.is_function
        return not symbol.ranges or self._scope.is_one_dimensional

    def factors(self, node: Node, in_latex: bool) -> list[Node]:
        """A reference, as the one product of references and powers that has only declared names."""
        scripts = node.children
        known = self.symbol(node.text) or node.text in ("delta", "e")
        if not scripts:
            names = self._names(node.text) if in_latex and not known else [node.text]
            last = self._in_form(node._replace(text=names[-1]) if names[1:] else node)
            return [*(Node("reference", node.span, text=name) for name in names[:-1]), last]
        names = self._names(node.text) if not known else [node.text]
        leading = [Node("reference", node.span, text=name) for name in names[:-1]]
        if not any(script.text[1:].isalnum() for script in scripts[:-1]):
            return [*leading, self._scripted(names[-1], scripts, node.span, node.primes)]
        readings = self._readings(names[-1], scripts, node.span)
        if len(readings) > 1:
            raise TensorlapError(
                "these factors can be parted in two ways. Put a space between them", node.span
            )
        return [*leading, *(readings[0] if readings else [self._scripted(names[-1], scripts, node.span)])]

    def _names(self, run: str) -> list[str]:
        """`nh` as `n` and `h`, if just one split gives declared names. Or else the run as it is."""

        @cache
        def splits(start: int) -> list[list[str]]:
            whole = [[run[start:]]] if self.symbol(run[start:]) or run[start:] in ("E", "O", "e") else []
            cuts = (end for end in range(start + 1, len(run)) if self.is_scalar(run[start:end]))
            return [*whole, *([run[start:end], *rest] for end in cuts for rest in splits(end))][:2]

        found = splits(0) if len(run) <= limits.SLOTS else []
        return found[0] if len(found) == 1 else [run]

    def _readings(self, name: str, scripts: Sequence[Node], span: Span) -> list[list[Node]]:
        """Up to two ways to end scripts early, where the rest of their letters are the next name."""

        def ways(name: str, first: int, start: int) -> Iterator[list[Node]]:
            for last in range(first, min(first + 3, len(scripts))):
                script = scripts[last]
                if last == len(scripts) - 1:
                    yield from self._if_it_fits(name, scripts[first:], span._replace(start=start))
                elif script.text[1:].isalnum() and len(script.text) <= limits.SLOTS:
                    for cut in range(2, len(script.text)):
                        end = script.span.start + cut
                        own = script._replace(text=script.text[:cut], span=script.span._replace(end=end))
                        place = Span(span.source, start, end)
                        for factor in self._if_it_fits(name, [*scripts[first:last], own], place):
                            following = spelling.name(script.text[cut:], script.span)
                            yield from (factor + rest for rest in two(following, last + 1, end))

        @cache
        def two(name: str, first: int, start: int) -> list[list[Node]]:
            return list(islice(ways(name, first, start), 2))

        return two(name, 0, span.start)

    def _if_it_fits(self, name: str, scripts: Sequence[Node], span: Span) -> list[list[Node]]:
        try:
            node = self._scripted(name, scripts, span)
        except TensorlapError:
            return []
        base = node.children[0] if node.kind == "power" else node
        symbol, rank = self.symbol(base.text), len(base.lower or base.upper)
        if symbol is None or (base.text == "delta" and rank == 2):
            return [[node]] if (base.text, rank) in (("delta", 2), ("e", 0)) else []
        return (
            [[node]]
            if len(symbol.ranges_for(rank)) == rank or (not rank and self.is_scalar(base.text))
            else []
        )

    def _scripted(self, name: str, scripts: Sequence[Node], span: Span, primes: int = 0) -> Node:
        upper = [script for script in scripts if script.kind == "SUPERSCRIPT"]
        node = reference(name, [script for script in scripts if script.kind != "SUPERSCRIPT"], span)
        if primes:
            node = node._replace(primes=node.primes + primes)
        if node.children or len(upper) > 1:
            raise TensorlapError(
                "this name has two subscripts or two superscripts. Put a space between factors, as in `b_i "
                "b_j`",
                span,
            )
        if not upper:
            return self._in_form(node)
        [script] = upper
        symbol = self.symbol(node.text)
        if node.text == "delta" and node.lower:
            return node._replace(lower=node.lower + spelling.blocks(script.text, script.span)[0])
        has_slots = node.text == "delta" or (symbol and (symbol.any_rank or symbol.ranges))
        if has_slots and (indexed := self._with_upper(node, script)):
            return indexed
        node = self._in_form(node)
        if symbol is None and node.text != "e":
            self._scope.lookup(node)
        exponent = self.exponent(script, is_sure=symbol is None)
        return Node("power", span, (node, exponent))

    def _with_upper(self, node: Node, script: Node) -> Node | None:
        """The inverse of a matrix, or an entry of an array that was declared with an upper index."""
        is_raised = self._scope.forms.get(node.text, Form()).is_raised
        if node.lower and not is_raised:
            return None
        try:
            indices, blocks = spelling.blocks(script.text, script.span)
        except TensorlapError:
            if not self._is_exponent(script):
                raise
            return None
        if self._scope.is_one_dimensional and "".join(indices) in ("iv", "vi"):
            raise TensorlapError(
                f"this could be a Roman numeral, or an inverse. Write a derivative as `{node.text}^{{(4)}}`, "
                f"and an inverse as `{node.text}^ij`",
                node.span,
            )
        if is_raised and len(indices) == 1:
            name = spelling.GREEK_NAME.get(indices[0], indices[0])
            if name == "n" or (self._scope.is_one_dimensional and self.is_scalar(name)):
                raise TensorlapError(
                    f"`{node.text}` is declared with an upper index, so this `{name}` could be an index or a "
                    f"power. Use another letter for the index, or write `({node.text}^i)^({name})`",
                    node.span,
                )
            return self._in_form(node._replace(lower=indices + node.lower), is_raised=True)
        return node._replace(upper=indices, blocks=blocks) if len(indices) == 2 and not node.lower else None

    def _in_form(self, node: Node, is_raised: bool = False) -> Node:
        """An index that is moved up or down, or a comma that is left out, often marks another array."""
        form = self._scope.forms.get(node.text)
        if form is None or not node.lower or (node.text == "delta" and len(node.lower) == 2):
            return node
        if form != (is_raised, node.blocks):
            symbol = self.symbol(node.text)
            declared = f" as `{symbol.span.excerpt}`" if symbol and symbol.span else ""
            raise TensorlapError(
                f"`{node.text}` is declared{declared}. With an upper index or a comma elsewhere, this could "
                "be another array. If it is, give it a name of its own",
                node.span,
            )
        return node._replace(blocks=())

    def _is_exponent(self, script: Node) -> bool:
        try:
            self.exponent(script)
        except TensorlapError:
            return False
        return True

    def exponent(self, script: Node, is_sure: bool = False) -> Node:
        """A superscript of letters as an exponent. Unless that `is_sure`, they may be indices."""
        body = spelling.script_body(script.text)
        if is_sure:
            return exponent_in(script)
        if "," not in body.replace("\\,", ""):
            exponent = exponent_in(script)
            bare = [each.text for each in exponent.walk() if each.kind == "reference" and not each.lower]
            names = [name for run in bare for name in ([run] if self.symbol(run) else self._names(run))]
            if all(
                self.is_scalar(name) and spelling.GREEK.get(name, name) not in self._indices for name in names
            ):
                return exponent
        raise TensorlapError(
            "upper indices mean the inverse of a matrix, as in `A^ij`, or belong to a name that is "
            "declared "
            "with one, as in `tensor x^i`. An exponent must be a declared scalar, and one whose letter is "
            "also an index needs brackets, as in `x^(k)`",
            script.span,
        )
