"""A plan written out as a straight-line Python function.

A small problem is sixty NumPy calls of half a microsecond each, so an interpreter between them would
double its time. Even making and reshaping their results would add a third, so small ones go into buffers
that last from call to call. The source holds only generated names, shapes and numbers, never the user's text.
"""

from collections import Counter
from collections.abc import Callable, Container, Sequence
from math import prod
from typing import Any, NamedTuple

from tensorlap.planning.nodes import Node, Shape
from tensorlap.running.sources import Array

Runner = Callable[[Sequence[Array]], list[Array]]
Kernel = Callable[..., Array]

_SMALL = 4096
#: Entries, few enough for the buffers to stay in the cache.
_LARGEST_BUFFER = 1024
_ALL_BUFFERS = 8192


class Code(NamedTuple):
    """An expression for a node's value, its shape if axes are left merged, and any buffer that it fills."""

    text: str
    shape: Shape | None = None
    buffer: str | None = None


class Script:
    def __init__(self, permute: str = "transpose", escaping: Container[Node] = ()) -> None:
        """`permute` names the library's method that reorders axes. `escaping` nodes may outlive a call."""
        self._permute = permute
        self._escaping = escaping
        self._setup: list[str] = []
        self._lines: list[str] = []
        self._names: dict[str, Any] = {}
        self._constants: dict[int, str] = {}
        #: The constants, the buffers, and views of those.
        self._lasting: set[str] = set()
        self._buffered = 0
        self._shared: dict[str, str] = {}
        #: For each variable, those that hold it in other shapes, and how many nodes still need it.
        self._views: dict[str, dict[Shape, str]] = {}
        self._holders: Counter[str] = Counter()
        self._stored: dict[Node, tuple[str, Shape]] = {}

    def constant(self, value: object) -> str:
        name = self._constants.setdefault(id(value), f"c{len(self._names)}")
        self._names[name] = value
        self._lasting.add(name)
        return name

    def variable(self, text: str, name: str | None = None) -> str:
        name = name or f"v{len(self._lines)}"
        self._lines.append(f"{name} = {text}")
        return name

    def shared(self, text: str) -> str:
        """A variable for a small value that more than one node may need."""
        return self._shared.get(text) or self._shared.setdefault(text, self.variable(text))

    def sum(self, name: str, terms: Sequence[str]) -> None:
        self._lines += [f"{name} {'+=' if count else '='} {term}" for count, term in enumerate(terms)]

    def buffer(self, node: Node, shape: Shape, empty: Kernel) -> str | None:
        """A contiguous array for the node's value, if it may have one."""
        size = prod(shape)
        if not shape or node in self._escaping or size > min(_LARGEST_BUFFER, _ALL_BUFFERS - self._buffered):
            return None
        self._buffered += size
        return self._once(f"{self.constant(empty)}({shape})")

    def member(self, owner: str, member: str) -> str:
        """An attribute or a view, which is looked up only once if its owner lasts."""
        return self._once(f"{owner}.{member}") if owner in self._lasting else f"{owner}.{member}"

    def _once(self, text: str) -> str:
        name = f"b{len(self._setup)}"
        self._setup.append(f"{name} = {text}")
        self._lasting.add(name)
        return name

    def define(self, node: Node, code: Code) -> None:
        if code.buffer:
            self._lines.append(code.text)
        # A constant or another node's variable needs no line of its own.
        name = code.buffer or (code.text if code.text.isidentifier() else self.variable(code.text))
        self._stored[node] = name, node.shape if code.shape is None else code.shape
        self._views.setdefault(name, {})
        self._holders[name] += 1

    def stored(self, node: Node) -> Code:
        """The node's array as it lies, in whatever shape."""
        return Code(*self._stored[node])

    def release(self, node: Node) -> None:
        name, _ = self._stored[node]
        self._holders[name] -= 1
        if node.size > _SMALL // 4 and not self._holders[name] and name not in self._lasting:
            self.free([name, *self._views[name].values()])

    def free(self, names: Sequence[str]) -> None:
        if names:
            self._lines.append(f"del {', '.join(names)}")

    def view(self, node: Node, shape: Shape | None = None) -> str:
        """The node's array in the given shape, or else in its own."""
        name, stored = self._stored[node]
        shape = node.shape if shape is None else shape
        if shape == stored:
            return name
        text = f"{name}.reshape({', '.join(map(str, shape)) or ()})"
        if node.size > _SMALL:
            return text  # Reshaping may copy, and a large copy must not outlive its use.
        views = self._views[name]
        if shape not in views:
            views[shape] = self._once(text) if name in self._lasting else self.variable(text)
        return views[shape]

    def permuted(self, node: Node, order: Sequence[int], shape: Shape) -> str:
        """The node's array with its axes in the given order, and then in the given shape."""
        if list(order) == sorted(order):
            return self.view(node, shape)
        own = node.shape
        text = f"{self.view(node)}.{self._permute}({tuple(order)})"
        return text if shape == tuple(own[axis] for axis in order) else f"{text}.reshape({shape})"

    def call(self, function: Kernel, node: Node) -> Code:
        return Code(
            f"{self.constant(function)}({', '.join(self.view(operand) for operand in node.operands)})"
        )

    def finished(self, results: Sequence[str]) -> Runner:
        returned = f"return [{', '.join(results)}]"
        function = "\n    ".join(["def run(arguments):", *self._lines, returned])
        code, constants = (
            compile("\n".join([*self._setup, function]), "<tensorlap plan>", "exec"),
            self._names,
        )

        def with_own_buffers() -> Runner:
            names = constants.copy()
            exec(code, names)
            return names["run"]

        idle = [with_own_buffers()]

        def run(arguments: Sequence[Array]) -> list[Array]:
            try:
                own = idle.pop()
            except IndexError:  # Another thread has them.
                own = with_own_buffers()
            values = own(arguments)
            idle.append(own)
            return values

        return run if self._buffered else idle[0]
