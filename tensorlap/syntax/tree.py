"""The syntax tree."""

from typing import NamedTuple

from tensorlap.errors import Span


class Node(NamedTuple):
    """A rule or a token of grammar/tlap.lark, named by `kind` as the grammar names it.

    Punctuation is dropped. A `reference` is one node: `text` is its name, with `lower` and `upper`
    indices. `summation` and `derivative` keep their indices in `lower`, `call` its name in `text`, and
    `group` its opening bracket. A `power` has the text `_` if its base's subscript was typed after it. A
    reference whose scripts can be read in several ways has them as children, until `meaning` settles which.
    """

    kind: str
    span: Span
    children: tuple["Node", ...] = ()
    text: str = ""
    lower: tuple[str, ...] = ()
    upper: tuple[str, ...] = ()
    #: How many of a reference's indices stand between each two commas, if it has commas.
    blocks: tuple[int, ...] = ()
    primes: int = 0
    #: Where a call's name and its brackets are.
    parts: tuple[Span, ...] = ()

    @property
    def is_minus(self) -> bool:
        return self.kind == "SIGN" and self.text != "+"

    def walk(self) -> list["Node"]:
        """The node and all those below it."""
        found = [self]
        for node in found:
            found += node.children
        return found

    def unwrapped(self) -> "Node":
        """The node inside any brackets, one-term sums and one-factor terms."""
        node = self
        while node.kind in ("group", "expression", "term") and len(node.children) == 1:
            node = node.children[0]
        return node


class Form(NamedTuple):
    """How a name's indices were placed in its declaration, and so must be wherever it is written."""

    #: Whether the first is an upper index.
    is_raised: bool = False
    #: How many lower ones stand between each two commas, if there are commas.
    blocks: tuple[int, ...] = ()
