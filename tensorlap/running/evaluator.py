"""A program for one set of shapes and one back end, with a plan for each task that it has been given."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from tensorlap.errors import TensorlapError
from tensorlap.planning.costs import flops, total
from tensorlap.planning.explanation import Explanation, explain
from tensorlap.planning.layouts import Setting
from tensorlap.planning.physical import Plan
from tensorlap.planning.plan import Task, physical_plan
from tensorlap.planning.program import Program
from tensorlap.running.batches import batch_runner, selector
from tensorlap.running.binding import Binding
from tensorlap.running.entries import NotDefinite
from tensorlap.running.exact import DecimalKernels, ExactKernels, SympyKernels
from tensorlap.running.executor import Disturbance
from tensorlap.running.foreign import JaxKernels, TorchKernels
from tensorlap.running.kernels import Kernels
from tensorlap.running.numpy_kernels import NumpyKernels
from tensorlap.running.script import Runner
from tensorlap.running.sources import Array, DerivativeSource
from tensorlap.running.stored import Stored

#: Each is made from the arrays of a call.
BACK_ENDS: dict[str, Callable[[Sequence[Array]], Kernels]] = {
    "float64": lambda _: NumpyKernels(np.dtype(np.float64)),
    "float32": lambda _: NumpyKernels(np.dtype(np.float32)),
    "exact": lambda _: ExactKernels(),
    "decimal": lambda _: DecimalKernels(),
    "sympy": lambda _: SympyKernels(),
    "jax": JaxKernels,
    "torch": TorchKernels,
}


class Evaluator:
    def __init__(
        self, program: Program, binding: Binding, memory_limit: int, arrays: Sequence[Array] = ()
    ) -> None:
        self.program = program
        self.binding = binding
        self.kernels = BACK_ENDS[binding.back_end](arrays)
        self._memory_limit = memory_limit
        self._plans: dict[tuple[Task, bool], Plan] = {}
        self._runners: dict[tuple[Task, bool, Disturbance | None], Runner] = {}
        self._relatives: dict[tuple[str, tuple[int, ...]], Evaluator] = {}

    def converted(self, argument: Any) -> Any:
        """An argument as the plans take it."""
        if isinstance(argument, Stored):
            argument = argument.values if self.kernels.costs.is_native else argument.matrix.toarray()
        return argument if isinstance(argument, DerivativeSource) else self.kernels.cast(argument)

    def run(
        self, task: Task, arguments: Sequence[Array], disturbance: Disturbance | None = None
    ) -> list[Array]:
        """Symmetric matrices are first taken to be positive definite, which gives the better plan."""
        try:
            run = self._runners.get((task, True, disturbance)) or self._runner(task, True, disturbance)
            return run(arguments)
        except NotDefinite:
            run = self._runners.get((task, False, disturbance)) or self._runner(task, False, disturbance)
            return run(arguments)

    def explain(self, task: Task) -> Explanation:
        batch, outputs = self.binding.for_planning(), len(self.program.outputs) + len(task.gradients)
        return explain(self.plan(task, True), outputs, self.kernels.costs, batch, self.binding.names)

    def flops(self, task: Task) -> int:
        plan = self.plan(task, True)
        return int(total(plan.shared, flops) + plan.passes * total(plan.varying, flops))

    def plan(self, task: Task, definite: bool) -> Plan:
        if (task, definite) not in self._plans:
            binding, costs = self.binding, self.kernels.costs
            setting = Setting(
                binding.layouts, binding.sizes, costs, self._memory_limit, definite and costs.is_native
            )
            try:
                self._plans[task, definite] = self._planned(task, setting)
            except RecursionError:
                raise TensorlapError("definitions are nested too deeply here to plan") from None
        return self._plans[task, definite]

    def _planned(self, task: Task, setting: Setting) -> Plan:
        """Checks keep to the memory limit where they can, but are never why a call is refused."""
        try:
            return self._fitted(task, setting)
        except TensorlapError:
            if not task.gauges:
                raise
        self._fitted(task._replace(gauges=False), setting)
        return self._fitted(task, replace(setting, memory_limit=4 * setting.memory_limit))

    def _fitted(self, task: Task, setting: Setting) -> Plan:
        """A dense plan can be sliced in more ways, so it may fit where a sparse one does not."""
        batch = self.binding.for_planning()
        if not self.binding.sparse:
            return physical_plan(self.program, task, setting, batch)
        try:
            return physical_plan(self.program, task, replace(setting, sparse=True), batch)
        except TensorlapError as refusal:
            with suppress(TensorlapError):
                return physical_plan(self.program, task, setting, batch)
            raise refusal from None

    def _runner(self, task: Task, definite: bool, disturbance: Disturbance | None) -> Runner:
        outputs = len(self.program.outputs) * task.outputs + len(task.gradients)
        run = batch_runner(self.plan(task, definite), outputs, self.binding, self.kernels, disturbance)
        return self._runners.setdefault((task, definite, disturbance), run)

    def relative(self, binding: Binding) -> "Evaluator":
        """The same program, for another back end or another size of batch."""
        key = binding.back_end, binding.batch
        return self._relatives.get(key) or self._relatives.setdefault(
            key, Evaluator(self.program, binding, self._memory_limit)
        )

    def for_problems(
        self, arguments: Sequence[Array], problems: Array
    ) -> tuple["Evaluator", list[Array], Array]:
        """An evaluator and arguments for some problems of the flattened batch, and which those are.

        Some are repeated, so that few sizes of batch ever need a plan.
        """
        binding = self.binding
        size = 4 ** -(-(len(problems) - 1).bit_length() // 2)
        if size >= (total := binding.for_planning().problems):
            return self, list(arguments), np.arange(total)
        problems = np.resize(problems, size)
        chosen = [
            selector(array, binding.ranks[k], binding.batch)(problems) if k in binding.varying else array
            for k, array in enumerate(arguments)
        ]
        return self.relative(replace(binding, batch=(size,), gathered=0)), chosen, problems
