"""What one file knows: its names, index letters and assumptions."""

from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from tensorlap.algebra.expander import Order
from tensorlap.algebra.heads import PARAMETERS, AlgebraError, Head
from tensorlap.errors import Span, TensorlapError, did_you_mean
from tensorlap.meaning.symbols import BUILT_IN, Declared, Symbol
from tensorlap.syntax.tree import Node

_DIGITS = "0123456789"


@dataclass
class Scope:
    symbols: dict[str, Symbol] = field(default_factory=dict)
    #: The range of each letter that an `index` line names.
    rows: dict[str, str] = field(default_factory=dict)
    assumptions: dict[tuple[str, int], Order] = field(default_factory=dict)
    #: Where each operation was written, for errors that are found later.
    places: ChainMap[Head, Span] = field(default_factory=ChainMap)
    letters_used: set[str] = field(default_factory=set)

    def inner(self) -> "Scope":
        """A scope for one expression typed against this file, which leaves the file's own unchanged."""
        return replace(self, places=self.places.new_child(), letters_used=set())

    @property
    def inputs(self) -> dict[str, Declared]:
        return {name: symbol for name, symbol in self.symbols.items() if isinstance(symbol, Declared)}

    @property
    def sizes(self) -> list[str]:
        return [PARAMETERS, *(name for name, symbol in self.symbols.items() if symbol.kind == "size")]

    def range_of(self, index: str) -> str:
        letter = index.rstrip(_DIGITS)
        self.letters_used.add(letter)
        return self.rows.get(letter, PARAMETERS)

    def lookup(self, node: Node) -> Symbol:
        symbol = self.symbols.get(node.text) or BUILT_IN.get(node.text)
        if symbol is None:
            raise TensorlapError(f"`{node.text}` is not declared.{self._hint(node.text)}", node.span)
        return symbol

    def _hint(self, name: str) -> str:
        known = {*self.symbols, *BUILT_IN, "delta"}
        for cut in range(1, len(name)):
            if name[:cut] in known and name[cut:] in known:
                return f" For a product, put a space: `{name[:cut]} {name[cut:]}`."
        stem = name.rstrip(_DIGITS)
        if stem in self.symbols and self.symbols[stem].any_rank:
            return f" Indices are letters, as in `{stem}_ij`: a formula cannot name one component."
        words = ("exp", "log", "sqrt", "logdet", "inverse", "shift", "replace", "coefficient", "sum")
        nearest = " Write `log`." if name == "ln" else did_you_mean(name, {*known, *words * (len(name) > 1)})
        return nearest or " Declare it with `function`, `tensor` or `scalar`."

    def declare(self, symbol: Symbol, span: Span) -> None:
        if symbol.name in BUILT_IN or symbol.name == "delta":
            raise TensorlapError(f"`{symbol.name}` is reserved. Choose another name", span)
        earlier = self.symbols.setdefault(symbol.name, symbol)
        if earlier is not symbol:
            where = f" at {earlier.span.source.name}:{earlier.span.line}" if earlier.span else " as a size"
            raise TensorlapError(f"`{symbol.name}` is already declared{where}", span)

    @contextmanager
    def placing_errors(self, span: Span) -> Iterator[None]:
        """Gives an error from the algebra the place of the innermost operation that it passed through."""
        try:
            yield
        except AlgebraError as error:
            places = (self.places[head] for head in error.trail if head in self.places)
            raise TensorlapError(error.message, next(places, span)) from None
        except RecursionError:
            raise TensorlapError("definitions are nested too deeply here to follow", span) from None
