"""Polynomials to steps, for given shapes and kinds of input."""

from collections.abc import Collection, Iterable, Mapping
from functools import reduce

from tensorlap.algebra.diagram import Diagram
from tensorlap.algebra.heads import Head
from tensorlap.algebra.polynomial import Monomial, Polynomial
from tensorlap.planning import networks
from tensorlap.planning.builder import Builder, Operand
from tensorlap.planning.layouts import Setting
from tensorlap.planning.loops import Network, Tensor, cycles, with_loops_traced
from tensorlap.planning.program import LARGE_PARAMETER
from tensorlap.planning.steps import Step
from tensorlap.planning.tensors import Tensors
from tensorlap.planning.whitening import Whitening


class Lowering:
    def __init__(self, setting: Setting, covariances: Collection[Head], most_packed: int) -> None:
        self.builder = Builder(most_packed)
        self._setting = setting
        self._tensors = Tensors(self.builder, setting, self.view)
        self._whitening = Whitening(self.builder, self._tensors, covariances)
        self._diagrams: dict[Diagram, Operand] = {}

    def prepare(self, polynomials: Iterable[Polynomial]) -> None:
        """Plans the hardest diagrams first: the easy ones are then mostly made of their parts."""
        diagrams = {diagram for polynomial in polynomials for diagram in polynomial.diagrams}
        traced = {
            diagram: with_loops_traced(diagram) for diagram in diagrams if diagram not in self._diagrams
        }
        for diagram in sorted(traced, key=lambda d: (-cycles(traced[d]), len(traced[d]), d.key)):
            if diagram not in self._diagrams:
                result = networks.contract(self.builder, self._operands(traced[diagram]), diagram.labels)
                self.builder.commit(result.step)
                self._diagrams[diagram] = result

    def polynomial(self, polynomial: Polynomial, axes: Mapping[str, str]) -> Step:
        """A new array that holds the polynomial, with one axis for each label of `axes`."""
        self.prepare([polynomial])
        terms = [(coefficient, self._monomial(term)) for term, coefficient in polynomial]
        return self.builder.combine(terms, {label: self._setting.sizes[over] for label, over in axes.items()})

    def view(self, polynomial: Polynomial, axes: Mapping[str, str]) -> Step:
        """Like `polynomial`, but it may be an input itself."""
        step = self.polynomial(polynomial, axes)
        unchanged = step.detail == (1,) and step.subscripts == (tuple(range(step.rank)),)
        return step.operands[0] if unchanged else step

    def _operands(self, network: Network) -> list[Operand]:
        if self._setting.whiten and (metric := self._whitening.metric_for(network)):
            return self._whitening.operands(network, metric)
        return [
            operand
            for position, (tensor, indices) in enumerate(network)
            for operand in self._tensors.operands(tensor, indices, f"row{position}")
        ]

    def _monomial(self, term: Monomial) -> Operand:
        parts = sorted(term.parts, key=lambda part: part[0].key)
        factors = [self.builder.power(self._diagrams[diagram], exponent) for diagram, exponent in parts]
        if term.power:
            factors.append(
                self.builder.power(Operand(self._tensors.step(Tensor(LARGE_PARAMETER)), ()), term.power)
            )
        if not factors:
            return Operand(self.builder.fill(1), ())
        factors.sort(key=lambda factor: factor.step.size)
        return reduce(lambda a, b: self.builder.multiply(a, b, a.indices + b.indices), factors)
