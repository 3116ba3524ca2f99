"""The step that gives each factor's array: an input, perhaps traced, or something computed."""

from collections.abc import Callable, Mapping, Sequence

from tensorlap.algebra.diagram import Index
from tensorlap.algebra.heads import Constant, Delta, Head, Input, slot_labels
from tensorlap.algebra.operations import FIRST, SECOND, Function, Inverse
from tensorlap.algebra.polynomial import Compound, Polynomial
from tensorlap.planning import networks
from tensorlap.planning.builder import Builder, Operand
from tensorlap.planning.layouts import Argument, FactoredArgument, Setting, SourceArgument
from tensorlap.planning.loops import Tensor
from tensorlap.planning.steps import Step


class Tensors:
    """`lower` plans the polynomial inside a compound head, given the range of each axis."""

    def __init__(
        self, builder: Builder, setting: Setting, lower: Callable[[Polynomial, Mapping[str, str]], Step]
    ) -> None:
        self._builder = builder
        self._setting = setting
        self._lower = lower
        self._steps: dict[Tensor, Step] = {}
        #: L, with L L' the matrix, for each matrix that the plan whitens by.
        self.roots: dict[Head, Step] = {}

    def step(self, tensor: Tensor) -> Step:
        if tensor not in self._steps:
            head = tensor.head
            self._steps[tensor] = (
                self._input(tensor, head) if isinstance(head, Input) else self._computed(head)
            )
        return self._steps[tensor]

    def root(self, metric: Head) -> Step:
        if metric not in self.roots:
            matrix = self._inside(metric) if isinstance(metric, Inverse) else self.step(Tensor(metric))
            self.roots[metric] = self._builder.step(
                "root", [matrix], matrix.shape, detail=isinstance(metric, Inverse)
            )
        return self.roots[metric]

    def is_factored(self, head: Head) -> bool:
        return isinstance(self._setting.layouts.get(head), FactoredArgument)

    def operands(self, tensor: Tensor, indices: tuple[Index, ...], row: str) -> list[Operand]:
        """One array, or for a factored tensor its weights and one leg for each index, along `row`."""
        layout = self._setting.layouts.get(tensor.head)
        if not isinstance(layout, FactoredArgument):
            return [Operand(self.step(tensor), indices)]
        legs = [Operand(self._load(layout.rows), (row, index)) for index in indices]
        return [Operand(self._row_weights(layout, tensor), (row,)), *legs]

    def trace_once(self, whole: Step, metric: Step | None) -> Step:
        """Joins the last two axes, through a matrix or else directly."""
        kept = tuple(range(whole.rank - 2))
        if metric is None:
            return self._builder.reduce(Operand(whole, (*kept, "i", "i")), kept).step
        return self._builder.multiply(
            Operand(whole, (*kept, "i", "j")), Operand(metric, ("i", "j")), kept
        ).step

    # ---- Inputs

    def _raw(self, argument: Argument, groups: Sequence[int] | None = None) -> Step:
        return self._builder.step(
            "input", (), argument.shape, groups, detail=argument.position, batched=argument.batched
        )

    def _load(self, argument: Argument, groups: Sequence[int] | None = None) -> Step:
        raw = self._raw(argument, groups)
        return self._builder.step("load", [raw], raw.shape, raw.groups) if raw.batched else raw

    def _input(self, tensor: Tensor, head: Input) -> Step:
        layout = self._setting.layouts[head]
        rank = head.rank - 2 * tensor.loops
        if isinstance(layout, FactoredArgument):
            axes = tuple(range(rank))
            return networks.contract(self._builder, self.operands(tensor, axes, "a"), axes).step
        metric = [self.step(Tensor(tensor.metric))] if tensor.metric else []
        started = any(tensor.with_loops(loops) in self._steps for loops in range(1, tensor.loops))
        if isinstance(layout, SourceArgument):
            if not started:
                source = self._builder.step("input", (), (), detail=layout.position)
                shape = [self._setting.sizes[range_] for range_ in head.ranges[:rank]]
                return self._builder.step(
                    "ask", [source, *metric], shape, (0,) * rank, detail=(head.rank, tensor.loops)
                )
        elif not metric:
            return self._load(layout, head.groups)
        elif self._setting.native and not started:
            ways = [self._traced_dense(layout, tensor, packed, *metric) for packed in range(tensor.loops + 1)]
            return min(ways, key=self._builder.added_time)
        return self.trace_once(self.step(tensor.with_loops(tensor.loops - 1)), *metric)

    def _traced_dense(self, argument: Argument, tensor: Tensor, packed: int, metric: Step) -> Step:
        """Traces `packed` loops from the distinct entries, and the others one at a time."""
        raw = self._raw(argument, tensor.head.groups)
        shape = raw.shape[2 * packed :]
        if packed:
            step = self._builder.step("trace", [raw, metric], shape, (0,) * len(shape), detail=packed)
        else:
            step = self._load(argument, raw.groups)
        for _ in range(packed, tensor.loops):
            step = self.trace_once(step, metric)
        return step

    def _row_weights(self, layout: FactoredArgument, tensor: Tensor) -> Step:
        """A loop on a factored tensor is one more weight on each row."""
        multiply = self._builder.multiply
        weights = Operand(self._load(layout.weights), ("a",))
        if tensor.metric is None:
            return weights.step
        rows = self._load(layout.rows)
        root = self.roots.get(tensor.metric)
        left = multiply(
            Operand(rows, ("a", "i")), Operand(root or self.step(Tensor(tensor.metric)), ("i", "j")), "aj"
        )
        leverage = multiply(left, left if root else Operand(rows, ("a", "j")), "a")
        return multiply(weights, self._builder.power(leverage, tensor.loops), "a").step

    # ---- Everything else

    def _inside(self, head: Compound, private: Mapping[str, str] | None = None) -> Step:
        return self._lower(
            head.argument, {**(private or {}), **dict(zip(slot_labels(head.rank), head.ranges))}
        )

    def _computed(self, head: Head) -> Step:
        sizes, builder = self._setting.sizes, self._builder
        if isinstance(head, Constant):
            return builder.fill(sizes.get(head.name, head.name))
        if isinstance(head, Delta):
            return builder.identity(sizes[head.ranges[0]])
        assert isinstance(head, Compound)
        if isinstance(head, Function) and head.over:
            matrix = self._inside(head, {FIRST: head.over, SECOND: head.over})
            return builder.step("logdet", [matrix], matrix.shape[2:], head.groups)
        if isinstance(head, Inverse) and (root := self.roots.get(head)):
            return builder.multiply(Operand(root, ("i", "k")), Operand(root, ("j", "k")), "ij").step
        inside = self._inside(head)
        if isinstance(head, Inverse):
            return builder.step("inverse", [inside], inside.shape, head.groups)
        if inside.groups == tuple(range(inside.rank)):
            inside.groups = head.groups
        return builder.map(inside, head.name) if isinstance(head, Function) else inside
