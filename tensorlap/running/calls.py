"""One kind of call, by its shapes and its back end: how its arguments are converted, run and checked."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from tensorlap.errors import TensorlapError
from tensorlap.planning.plan import Task
from tensorlap.running import symbols, validation
from tensorlap.running.accuracy import Accuracy, Flags, watching
from tensorlap.running.arguments import Collected
from tensorlap.running.evaluator import Evaluator
from tensorlap.running.exact import SympyKernels
from tensorlap.running.foreign import ForeignKernels, on_host
from tensorlap.running.gradients import Gradients
from tensorlap.running.sources import Array
from tensorlap.running.stored import Stored

#: Another library's result is kept if it is this close to the one that was checked.
_AGREEMENT = 1e-4


class Call:
    def __init__(self, evaluator: Evaluator, collected: Collected, validate: bool) -> None:
        self.evaluator = evaluator
        self._validate = validate
        kernels, arguments = evaluator.kernels, collected.arguments
        self._is_native = kernels.costs.is_native
        self._unready = [
            position
            for position, array in enumerate(arguments)
            if not (
                self._is_native and type(array) is np.ndarray and array.ndim and array.dtype == kernels.dtype
            )
        ]
        self._scalar = kernels.dtype.type if self._is_native else None
        dtypes = [getattr(array, "dtype", np.dtype(float)) for array in arguments]
        self._coarse = frozenset(
            k for k, each in enumerate(dtypes) if each.itemsize == 4 and "float" in str(each)
        )
        is_single = kernels.dtype.itemsize == 4
        #: Python's own numbers, where they take float32 from the arrays beside them.
        self._narrowed = [
            k for k in range(len(arguments)) if is_single and collected.signature[k][2] == "number"
        ]
        self._gradients: dict[tuple[str, ...], tuple[Task, Gradients]] = {}
        #: What a call computes.
        self.task = Task(gauges=validate and self._is_native, subjects=validate and kernels.dtype == object)

    def for_gradients(self, names: tuple[str, ...]) -> tuple[Task, Gradients]:
        if names not in self._gradients:
            gradients = Gradients(names, self.evaluator.binding)
            self._gradients[names] = self.task._replace(gradients=gradients.wanted), gradients
        return self._gradients[names]

    def run(self, task: Task, passed: list[Any], given: Mapping[str, Any]) -> list[Array]:
        evaluator, arguments = self.evaluator, passed.copy()
        flags: Flags = {}
        with watching(flags):
            for position in self._unready:
                if type(passed[position]) is not self._scalar:
                    arguments[position] = evaluator.converted(passed[position])
            if isinstance(evaluator.kernels, SympyKernels):
                return symbols.run(evaluator, evaluator.kernels, task, arguments)
            if not self._validate:
                return evaluator.run(task, arguments)
            for position in self._narrowed:
                _refuse_out_of_range(passed[position], evaluator.binding.names[position])
            self._inputs.run(passed, arguments, given)
            if task.gauges:
                return self._accuracy.run(task, arguments, passed, flags)
            if isinstance(evaluator.kernels, ForeignKernels):
                return self._foreign(arguments, passed, flags)
            return self._exact(arguments)

    @cached_property
    def _inputs(self) -> validation.InputChecks:
        return validation.InputChecks(self.evaluator.binding, self._coarse)

    @cached_property
    def _accuracy(self) -> Accuracy:
        return Accuracy(self._on_host, self._coarse)

    @cached_property
    def _on_host(self) -> Evaluator:
        evaluator = self.evaluator
        name = f"float{8 * evaluator.kernels.dtype.itemsize}"
        return evaluator if self._is_native else evaluator.relative(replace(evaluator.binding, back_end=name))

    def _exact(self, arguments: list[Array]) -> list[Array]:
        program, batch = self.evaluator.program, self.evaluator.binding.batch
        results = self.evaluator.run(self.task, arguments)
        outputs = results[: len(program.outputs)]
        validation.check_conditions(program, results[len(outputs) :], batch, range(prod(batch)))
        for output in outputs:
            validation.check_output(output, batch)
        return outputs

    def _foreign(self, arguments: list[Array], passed: list[Any], flags: Flags) -> list[Array]:
        """NumPy makes the checks, on a copy of the values. Under tracing there are none."""
        hosted = [on_host(array) for array in arguments]
        if any(array is None for array in hosted):
            return self.evaluator.run(self.task, arguments)
        unrounded = [
            own if isinstance(array, Stored) else on_host(array) for array, own in zip(passed, hosted)
        ]
        checked = self._accuracy.run(
            Task(gauges=True), list(map(self._on_host.converted, hosted)), unrounded, flags
        )
        results = self.evaluator.run(self.task, arguments)
        for position, right in enumerate(checked):
            own = on_host(results[position])
            if own is not None and not np.allclose(own, right, _AGREEMENT, 0):
                # It flushed a small number to zero, or the sum has cancelled. Autograd keeps its graph.
                validation.check_output(own, self.evaluator.binding.batch)
                cast = self.evaluator.kernels.cast
                results[position] = results[position] - cast(own) + cast(right)
        return results


def _refuse_out_of_range(number: Array, name: str) -> None:
    limits, size = np.finfo(np.float32), abs(float(number))
    if 0 < size < float(limits.tiny) or float(limits.max) < size < np.inf:
        raise TensorlapError(f"`{name}` is {number}, which float32 cannot hold. Pass the arrays as float64")
