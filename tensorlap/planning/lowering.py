"""Polynomials to steps, for given shapes and kinds of input.

Two ideas make a diagram cheap before its network is ordered. *Loops first*: an input is asked for
"order k with l pairs traced", so `h_ijkqrs h^ij h^kq h^rs` never handles the whole tensor. *Whitening*:
where the edges are a positive definite L L', L is applied once to each tensor, and every edge becomes a
plain index, which leaves far more for diagrams to share.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from tensorlap.algebra.diagram import Diagram, Index, ends_of
from tensorlap.algebra.heads import Constant, Delta, Head, Input, groups_of, slot_labels
from tensorlap.algebra.operations import FIRST, SECOND, Function, Inverse
from tensorlap.algebra.polynomial import Compound, Monomial, Polynomial, Rational
from tensorlap.planning import networks
from tensorlap.planning.builder import Builder, Operand
from tensorlap.planning.program import LARGE_PARAMETER
from tensorlap.planning.steps import Step


class Argument(NamedTuple):
    """One of the arrays that a plan is called with. Its shape leaves out the batch axes."""

    position: int
    shape: tuple[int, ...]
    batched: bool


class FactoredArgument(NamedTuple):
    rows: Argument
    weights: Argument


class SourceArgument(NamedTuple):
    """An object that computes derivatives, traced or whole, when asked."""

    position: int


Layout = Argument | FactoredArgument | SourceArgument


@dataclass(frozen=True)
class Setting:
    """All that a plan depends on besides the formula."""

    layouts: Mapping[Input, Layout]
    sizes: Mapping[str, int]
    #: Whether the arrays are NumPy floats, which can be read by distinct entries and whitened.
    native: bool
    whiten: bool


class _Tensor(NamedTuple):
    """A factor, less the `loops` pairs of its slots that the matrix `metric` joins."""

    head: Head
    loops: int = 0
    metric: Head | None = None


class Lowering:
    def __init__(self, setting: Setting, covariances: Iterable[Head]) -> None:
        self.builder = Builder()
        self._setting = setting
        self._covariances = set(covariances)
        self._diagrams: dict[Diagram, Operand] = {}
        self._tensors: dict[_Tensor, Step] = {}
        self._whitened: dict[tuple[_Tensor, Head], Step] = {}
        self._metrics: set[Head] = set()

    # ---- Polynomials

    def prepare(self, polynomials: Iterable[Polynomial]) -> None:
        """Plans the hardest diagrams first: the easy ones are then mostly made of their parts."""
        diagrams = {diagram for polynomial in polynomials for diagram in polynomial.diagrams}
        networks = {diagram: _with_loops_traced(diagram) for diagram in diagrams - self._diagrams.keys()}
        for diagram in sorted(networks, key=lambda d: (-_cycles(networks[d]), len(networks[d]), d.key)):
            if diagram not in self._diagrams:
                self._diagrams[diagram] = self._network(networks[diagram], diagram.labels)

    def polynomial(self, polynomial: Polynomial, axes: Mapping[str, str]) -> Step:
        """A new array that holds the polynomial, with one axis for each label of `axes`."""
        self.prepare([polynomial])
        terms = [(coefficient, self._monomial(term)) for term, coefficient in polynomial]
        return self.builder.combine(
            terms, {label: self._setting.sizes[range_] for label, range_ in axes.items()}
        )

    def view(self, polynomial: Polynomial, axes: Mapping[str, str]) -> Step:
        """Like `polynomial`, but it may be an input itself."""
        step = self.polynomial(polynomial, axes)
        unchanged = step.detail == (1,) and step.subscripts == (tuple(range(step.rank)),)
        return step.operands[0] if unchanged else step

    def _monomial(self, term: Monomial) -> Operand:
        factors = [
            self._raised(self._diagrams[d], e) for d, e in sorted(term.parts, key=lambda part: part[0].key)
        ]
        if term.power:
            factors.append(self._raised(Operand(self._tensor(_Tensor(LARGE_PARAMETER)), ()), term.power))
        if not factors:
            return Operand(self.builder.fill(1), ())
        factors.sort(key=lambda factor: factor.step.size)
        return reduce(lambda a, b: self.builder.multiply(a, b, a.indices + b.indices), factors)

    def _raised(self, base: Operand, exponent: Rational) -> Operand:
        return base if exponent == 1 else Operand(self.builder.map(base.step, exponent), base.indices)

    # ---- Diagrams

    def _network(
        self, network: list[tuple[_Tensor, tuple[Index, ...]]], labels: Mapping[str, str]
    ) -> Operand:
        metric = self._metric_for(network)
        edges = [indices for tensor, indices in network if tensor.head is metric and not tensor.loops]
        ends = Counter(index for _, indices in network for index in indices)
        edge_ends = Counter(index for edge in edges for index in edge)
        # An edge L L' gives one L to the tensor at each end. Where there is no such tensor, L stands alone.
        inner = {
            index for index, count in edge_ends.items() if count == 1 and ends[index] == 2
        } - labels.keys()
        middle: dict[Index, Index] = {}
        operands = []
        for number, edge in enumerate(edges):
            if inner.isdisjoint(edge):
                operands.append(Operand(self._tensor(_Tensor(metric)), edge))  # type: ignore[arg-type]
                continue
            for index in edge:
                if index in inner:
                    middle[index] = f"white{number}"
                else:
                    operands.append(Operand(self._root(metric), (index, f"white{number}")))  # type: ignore[arg-type]
        for position, (tensor, indices) in enumerate(network):
            if tensor.head is not metric or tensor.loops:
                operands += self._operands(tensor, indices, f"row{position}", middle, metric)
        result = networks.contract(self.builder, operands, labels)
        self.builder.commit(result.step)
        return result

    def _metric_for(self, network: Sequence[tuple[_Tensor, tuple[Index, ...]]]) -> Head | None:
        """The edge matrix to whiten by, if whitening pays."""
        if not self._setting.whiten or len(network) == 1:
            return None
        heads = Counter(t.head for t, _ in network if t.head.is_edge and not t.loops)
        for head, _ in heads.most_common():
            if isinstance(head, Inverse) or head in self._covariances:
                # A tree costs one pass over each tensor, which is less than whitening one anew.
                ready = all(
                    len(indices) < 3 or self._is_factored(t.head) or self._nearest_whitened(t, head)
                    for t, indices in network
                )
                if _cycles(network) > 0 or (ready and (isinstance(head, Inverse) or head in self._metrics)):
                    return head
        return None

    def _operands(
        self,
        tensor: _Tensor,
        indices: tuple[Index, ...],
        row: str,
        middle: Mapping[Index, Index],
        metric: Head | None,
    ) -> list[Operand]:
        layout = self._setting.layouts.get(tensor.head)  # type: ignore[call-overload]
        if isinstance(layout, FactoredArgument):
            rows = self._load(layout.rows)
            legs = [self._whiten(Operand(rows, (row, index)), middle, metric) for index in indices]
            return [Operand(self._row_weights(layout, tensor), (row,)), *legs]
        if (
            metric
            and len(indices) > 1
            and len(set(tensor.head.groups)) == 1
            and all(i in middle for i in indices)
        ):
            return [Operand(self._fully_whitened(tensor, metric), tuple(middle[index] for index in indices))]
        if metric and len(indices) == 1 and indices[0] in middle and self._nearest_whitened(tensor, metric):
            return [Operand(self._fully_whitened(tensor, metric), (middle[indices[0]],))]
        return [self._whiten(Operand(self._tensor(tensor), indices), middle, metric)]

    # ---- Whitening

    def _root(self, metric: Head) -> Step:
        self._metrics.add(metric)
        inverted = isinstance(metric, Inverse)
        matrix = self._argument(metric) if isinstance(metric, Inverse) else self._tensor(_Tensor(metric))
        return self.builder.step("root", [matrix], matrix.shape, detail=inverted)

    def _whiten(self, operand: Operand, middle: Mapping[Index, Index], metric: Head | None) -> Operand:
        # Each new axis is named apart at first, because both ends of one edge may be on this operand.
        seats = {index: (group, False) for index, group in zip(operand.indices, operand.step.groups)}
        names: dict[Index, Index] = {f"new{index}": middle[index] for index in seats if index in middle}
        for index in operand.indices:
            if metric and index in middle:
                new = f"new{index}"
                seats[new] = seats.pop(index)[0], True
                operand = self.builder.multiply(operand, Operand(self._root(metric), (index, new)), seats)
                operand.step.groups = groups_of([seats[index] for index in operand.indices])
        return Operand(operand.step, tuple(names.get(index, index) for index in operand.indices))

    def _nearest_whitened(self, tensor: _Tensor, metric: Head) -> bool:
        """Whether this tensor is at hand in whitened form, perhaps with fewer loops traced."""
        fewer = range(tensor.loops + 1) if tensor.metric in (metric, None) else [tensor.loops]
        return any((_traced(tensor, loops), metric) in self._whitened for loops in fewer)

    def _fully_whitened(self, tensor: _Tensor, metric: Head) -> Step:
        if (tensor, metric) not in self._whitened:
            fewer = _traced(tensor, tensor.loops - 1)
            if tensor.metric is metric and self._nearest_whitened(fewer, metric):
                whole = self._fully_whitened(fewer, metric)
                step = self._trace_once(
                    whole, None if whole.batched else self.builder.identity(whole.shape[0])
                )
            else:
                step = self._tensor(tensor)
                axes = tuple(range(step.rank))
                step = self._whiten(Operand(step, axes), dict(zip(axes, axes)), metric).step
            self._whitened[tensor, metric] = step
        return self._whitened[tensor, metric]

    # ---- Tensors

    def _is_factored(self, head: Head) -> bool:
        return isinstance(self._setting.layouts.get(head), FactoredArgument)  # type: ignore[call-overload]

    def _load(self, argument: Argument, groups: Sequence[int] | None = None) -> Step:
        raw = self._raw(argument, groups)
        return self.builder.step("load", [raw], raw.shape, raw.groups) if raw.batched else raw

    def _raw(self, argument: Argument, groups: Sequence[int] | None = None) -> Step:
        return self.builder.step(
            "input", (), argument.shape, groups, detail=argument.position, batched=argument.batched
        )

    def _row_weights(self, layout: FactoredArgument, tensor: _Tensor) -> Step:
        """A loop on a factored tensor is one more weight on each row."""
        weights = Operand(self._load(layout.weights), ("a",))
        if tensor.metric is None:
            return weights.step
        rows = self._load(layout.rows)
        left, right = Operand(rows, ("a", "i")), Operand(rows, ("a", "j"))
        if tensor.metric in self._metrics:
            left = right = self._whiten(left, {"i": "i"}, tensor.metric)
        else:
            left = self.builder.multiply(
                left, Operand(self._tensor(_Tensor(tensor.metric)), ("i", "j")), "aj"
            )
        leverage = self._raised(self.builder.multiply(left, right, "a"), tensor.loops)
        return self.builder.multiply(weights, leverage, "a").step

    def _trace_once(self, whole: Step, metric: Step | None) -> Step:
        kept = tuple(range(whole.rank - 2))
        if metric is None:
            return self.builder.reduce(Operand(whole, (*kept, "i", "i")), kept).step
        return self.builder.multiply(
            Operand(whole, (*kept, "i", "j")), Operand(metric, ("i", "j")), kept
        ).step

    def _tensor(self, tensor: _Tensor) -> Step:
        if tensor not in self._tensors:
            head = tensor.head
            self._tensors[tensor] = (
                self._input(tensor, head) if isinstance(head, Input) else self._computed(head)
            )
        return self._tensors[tensor]

    def _input(self, tensor: _Tensor, head: Input) -> Step:
        layout = self._setting.layouts[head]
        rank = head.rank - 2 * tensor.loops
        shape = [self._setting.sizes[range_] for range_ in head.ranges[:rank]]
        if isinstance(layout, FactoredArgument):
            axes = tuple(range(rank))
            return networks.contract(self.builder, self._operands(tensor, axes, "a", {}, None), axes).step
        metric = [self._tensor(_Tensor(tensor.metric))] if tensor.metric else []
        started = any(_traced(tensor, loops) in self._tensors for loops in range(1, tensor.loops))
        if isinstance(layout, SourceArgument):
            if not started:
                source = self.builder.step("input", (), (), detail=layout.position)
                asked = (head.rank, tensor.loops)
                return self.builder.step("ask", [source, *metric], shape, (0,) * rank, detail=asked)
        elif not metric:
            return self._load(layout, head.groups)
        elif self._setting.native and not started:
            raw = self._raw(layout, head.groups)
            packed = self.builder.step("trace", [raw, *metric], shape, (0,) * rank, detail=tensor.loops)
            whole = self._load(layout, head.groups)
            for _ in range(tensor.loops):
                whole = self._trace_once(whole, *metric)
            if self.builder.added_time(packed) < self.builder.added_time(whole):
                return packed
        return self._trace_once(self._tensor(_traced(tensor, tensor.loops - 1)), *metric)

    def _argument(self, head: Compound, private: Mapping[str, str] | None = None) -> Step:
        return self.view(head.argument, {**(private or {}), **dict(zip(slot_labels(head.rank), head.ranges))})

    def _computed(self, head: Head) -> Step:
        sizes, builder = self._setting.sizes, self.builder
        if isinstance(head, Constant):
            return builder.fill(sizes.get(head.name, head.name))
        if isinstance(head, Delta):
            return builder.identity(sizes[head.ranges[0]])
        assert isinstance(head, Compound)
        if isinstance(head, Function) and head.over:
            matrix = self._argument(head, {FIRST: head.over, SECOND: head.over})
            return builder.step("logdet", [matrix], matrix.shape[2:], head.groups)
        if head in self._metrics and isinstance(head, Inverse):
            root = self._root(head)
            return builder.multiply(Operand(root, ("i", "k")), Operand(root, ("j", "k")), "ij").step
        inside = self._argument(head)
        if isinstance(head, Inverse):
            return builder.step("inverse", [inside], inside.shape, head.groups)
        if inside.groups == tuple(range(inside.rank)):
            inside.groups = head.groups
        return builder.map(inside, head.name) if isinstance(head, Function) else inside


def _traced(tensor: _Tensor, loops: int) -> _Tensor:
    return _Tensor(tensor.head, loops, tensor.metric) if loops > 0 else _Tensor(tensor.head)


def _with_loops_traced(diagram: Diagram) -> list[tuple[_Tensor, tuple[Index, ...]]]:
    factors = diagram.factors
    ends = ends_of(factors)
    loops: dict[int, list[int]] = {}
    for position, (head, indices) in enumerate(factors):
        if head.is_edge and all(isinstance(index, int) and len(ends[index]) == 2 for index in indices):
            far = [other for index in indices for other, _ in ends[index] if other != position]  # type: ignore[index]
            if len(far) == 2 and far[0] == far[1]:
                host = factors[far[0]][0]
                if isinstance(host, Input) and host.rank > 2 and len(set(host.groups)) == 1:
                    edges = loops.setdefault(far[0], [])
                    edges += [position] if not edges or factors[edges[0]][0] is head else []
    absorbed = {position for edges in loops.values() for position in edges}
    closed = {index for position in absorbed for index in factors[position][1]}
    return [
        (
            _Tensor(head, len(loops[at]), factors[loops[at][0]][0]) if at in loops else _Tensor(head),
            tuple(index for index in indices if index not in closed),
        )
        for at, (head, indices) in enumerate(factors)
        if at not in absorbed
    ]


def _cycles(network: Sequence[tuple[_Tensor, tuple[Index, ...]]]) -> int:
    ends = [index for _, indices in network for index in indices if isinstance(index, int)]
    return len(ends) - len(set(ends)) - len(network) + 1
