"""A back end gives the code for each kind of node. These kernels read the same in every array library."""

import math
from collections.abc import Callable
from functools import partial
from string import ascii_letters
from typing import Any

from tensorlap.algebra.polynomial import Rational
from tensorlap.planning import nodes
from tensorlap.planning.costs import Costs
from tensorlap.planning.nodes import Contract, Indexed, Node, is_view, unknown
from tensorlap.planning.physical import Copy
from tensorlap.running.script import Code, Kernel, Runner, Script
from tensorlap.running.sources import Array

BREACHES: dict[str, Callable[[Array], Array]] = {
    "nonzero": lambda x: x == 0,
    "positive": lambda x: x <= 0,
    "nonnegative": lambda x: x < 0,
}
_TERMS_IN_A_LINE = 50


class Kernels:
    """`xp` is numpy, jax.numpy or torch. A subclass may replace any kernel, and add some."""

    permute = "transpose"
    dtype: Any

    def __init__(self, xp: Any, costs: Costs) -> None:
        self.xp = xp
        self.costs = costs

    def code(self, node: Node, script: Script) -> Code:
        match node:
            case nodes.Fill():
                return self.fill(self.number(node.value), node, script)
            case nodes.Pi():
                return self.fill(self.pi(), node, script)
            case nodes.Identity():
                return self.identity(node, script)
            case Contract():
                return self.contract(node, script)
            case nodes.Sum():
                return self.sum(node, script)
            case nodes.Power():
                return self.power(node, script)
            case nodes.Map():
                return script.call(self.elementwise(node.function), node)
            case nodes.Invert():
                return self._on_matrices(self.inverses, node, script)
            case nodes.LogDet():
                return self._on_matrices(self.log_determinants, node, script)
            case nodes.Determinant():
                return self._on_matrices(self.determinants, node, script)
            case Copy():
                return self.copy(node, script)
        raise unknown(node, type(self).__name__)

    def finished(self, run: Runner, has_loops: bool) -> Runner:
        """A whole plan's function, with whatever must surround it."""
        return run

    # ---- Constants

    def cast(self, array: Array) -> Array:
        """An array of this library, at the plan's precision."""
        raise NotImplementedError

    def number(self, value: Rational) -> Any:
        return float(value)

    def pi(self) -> Any:
        return math.pi

    def fill(self, value: Any, node: Node, script: Script) -> Code:
        raise NotImplementedError

    def identity(self, node: Node, script: Script) -> Code:
        raise NotImplementedError

    def copy(self, node: Node, script: Script) -> Code:
        return Code(f"1 * {script.view(node.operands[0])}")

    # ---- Index notation

    def contract(self, node: Contract, script: Script) -> Code:
        if node.subscripts == (node.axes,):
            return script.stored(node.operands[0])
        if not node.sums and (not is_view(node) or node.rank == node.operands[0].rank):
            return Code(" * ".join(_aligned(node, script)))
        return self.einsum(node, script)

    def einsum(self, node: Contract, script: Script) -> Code:
        return script.call(partial(self.xp.einsum, equation_of(node)), node)

    def sum(self, node: nodes.Sum | nodes.Magnitude, script: Script, each: str = "{}") -> Code:
        # A lone term must not pass for its operand, since a sum owns its memory.
        each = f"1 * {each}" if node.coefficients == (1,) else each
        text, total = "", None
        for count, (coefficient, term) in enumerate(zip(node.coefficients, _aligned(node, script)), 1):
            term = each.format(term)
            if coefficient not in (1, -1):
                term = f"{script.constant(self.number(max(coefficient, -coefficient)))} * {term}"
            text += f" - {term}" if coefficient < 0 else f" + {term}" if text else term
            if count % _TERMS_IN_A_LINE == 0:
                text = total = script.variable(text, total)
        return Code(text.strip())

    def power(self, node: nodes.Power, script: Script) -> Code:
        base = script.view(node.operands[0])
        if node.exponent == 2:
            return Code(f"{base} * {base}")
        return script.call(raising(node.exponent), node)

    def elementwise(self, function: nodes.Elementwise) -> Kernel:
        if function in BREACHES:
            return lambda array: self.cast(BREACHES[function](array))
        return abs if function == "abs" else getattr(self.xp, function)

    # ---- Matrices, in the last two axes

    def inverses(self, matrices: Array) -> Array:
        rough = self.rough_inverses(matrices)
        # One Newton step makes up for pivots that the parameters' units chose badly.
        return rough + (rough - rough @ (matrices @ rough))

    def rough_inverses(self, matrices: Array) -> Array:
        return self.xp.linalg.inv(matrices)

    def log_determinants(self, matrices: Array) -> Array:
        sign, size = self.xp.linalg.slogdet(matrices)
        return size + self.xp.log(sign)

    def determinants(self, matrices: Array) -> Array:
        return self.xp.linalg.det(matrices)

    def _on_matrices(self, function: Kernel, node: Node, script: Script) -> Code:
        """Linear algebra wants a matrix in the last two axes, and a node has it in the first two."""

        def moved(array: Array) -> Array:
            result = function(self.xp.moveaxis(array, (0, 1), (-2, -1)))
            return self.xp.moveaxis(result, (-2, -1), (0, 1)) if isinstance(node, nodes.Invert) else result

        return script.call(function if node.operands[0].rank == 2 else moved, node)


def _aligned(node: Indexed, script: Script) -> list[str]:
    """The operands, shaped to broadcast against the node's result."""
    views = []
    for operand, labels in zip(node.operands, node.subscripts):
        order = sorted(range(len(labels)), key=labels.__getitem__)
        shape = [length if label in labels else 1 for label, length in enumerate(node.shape)]
        views.append(script.permuted(operand, order, tuple(shape[min(labels, default=node.rank) :])))
    return views


def equation_of(node: Contract, letters: str = ascii_letters) -> str:
    *operands, result = ("".join(letters[k] for k in labels) for labels in (*node.subscripts, node.axes))
    return f"{','.join(operands)}->{result}"


def raising(exponent: Rational) -> Kernel:
    if exponent.denominator == 1:
        return partial(_whole_power, int(exponent))
    fraction = float(exponent)
    return lambda array: array**fraction


def _whole_power(exponent: int, array: Array) -> Array:
    """By squaring, which is many times faster than the general `pow` that `**` would call."""
    if exponent < 0:
        return _whole_power(-exponent, 1 / array)
    if exponent == 1:
        return array
    half = _whole_power(exponent // 2, array)
    return half * half * array if exponent % 2 else half * half
