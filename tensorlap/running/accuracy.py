"""A floating-point result is right to the stated tolerance, or is refused.

The plan's gauges clear nearly every call at almost no cost. For a problem that they cannot clear, the plan
is run again with each array moved by a few roundings, and the change in the result is taken as its error.
An overflow or underflow is probed in the same way, by moving what left the range.

A result whose terms cancel in over half of their digits counts as zero, and is held to the size of those
terms. It cannot be told from a small result that is lost, so it is made again with more digits.
"""

from collections.abc import Sequence
from math import inf, prod
from typing import Any, NamedTuple

import numpy as np

from tensorlap.errors import TensorlapError
from tensorlap.planning.gradients import packed_in_gradients
from tensorlap.planning.plan import Task
from tensorlap.running import validation
from tensorlap.running.disturbances import IntoRange, Jitter, jittered, reporting
from tensorlap.running.evaluator import Evaluator
from tensorlap.running.sources import Array
from tensorlap.running.stored import Stored
from tensorlap.running.symmetry import is_finite
from tensorlap.running.widening import widened

#: How many roundings each entry is moved by, at most.
_ROUNDINGS = 4
_SEEDS = (1, 2, 3)
#: The error is taken as this many times the largest move.
_SAFETY = 3
#: A first, larger probe that stays this far inside the tolerance needs no second.
_PLAINLY_INSIDE = 10
#: Moving every entry by this share undoes any cancellation, and so shows what size a result would have had.
_SHAKE = 0.3
#: A result that is only noise counts as zero if it is within this many roundings of that size.
_NOISE = 1000

_LOST_TO_ROUNDING = (
    "A matrix is badly conditioned, or a divisor or pivot is only rounding. Centre and scale the covariates, "
    "drop any that is constant or redundant"
)
_LOST_TO_RANGE = "A step overflowed or underflowed. Rescale the inputs, rewrite the formula on the log scale"


class Precision(NamedTuple):
    name: str
    rounding: float
    tolerance: float
    #: How far the gauges may understate an error.
    margin: float

    @property
    def zero(self) -> float:
        """The share of its terms below which a result counts as zero."""
        return _ROUNDINGS * self.rounding**0.5


DOUBLE = Precision("float64", 2.0**-52, 1e-3, 100)
SINGLE = Precision("float32", 2.0**-23, 0.05, 10)


#: The kinds of step that have left the range, as NumPy names them.
Flags = dict[str, int]


def watching(flags: Flags) -> np.errstate:
    return np.errstate(divide="ignore", invalid="ignore", over="call", under="call", call=flags.__setitem__)


class Accuracy:
    """`coarse` has the positions of the arguments that came as float32."""

    def __init__(self, evaluator: Evaluator, coarse: frozenset[int]) -> None:
        self.evaluator = evaluator
        self.ranks = [len(output.axes) for output in evaluator.program.outputs]
        self._packed = packed_in_gradients(evaluator.binding.layouts)
        is_single = evaluator.binding.back_end == "float32"
        self.coarse = frozenset() if is_single else coarse
        precision = self.precision = SINGLE if is_single or coarse else DOUBLE
        #: The largest amplification that leaves a result inside the tolerance.
        self.bearable = precision.tolerance / precision.margin / precision.rounding
        #: Whether a result of 0 may be an underflow that went unreported. In a tensor series, it is usual.
        self.doubts_zero = not is_single and all(head.rank <= 2 for head in evaluator.program.inputs)
        #: Whitened terms cancel only by an identity, and there more digits would add nothing.
        has_metric = any(condition.over for condition in evaluator.program.conditions)
        self.trusts_zero = has_metric and not is_single and not self.doubts_zero

    def run(self, task: Task, arguments: list[Array], passed: list[Any], flags: Flags) -> list[Array]:
        """The outputs and gradients of a task with gauges. `passed` are the arguments before rounding.

        It must be called inside `watching(flags)`.
        """
        flags.clear()
        results = self.evaluator.run(task, arguments)
        ranks = self.ranks + self._gradient_ranks(task) if task.gradients else self.ranks
        count = len(ranks)
        outputs, amplification, sizes = results[:count], results[count], results[count + 1 :]
        if not flags and self._are_clear(outputs, ranks, amplification, sizes):
            return outputs
        with np.errstate(all="ignore"):
            inquiry = _Inquiry(self, task, arguments, passed, outputs, ranks, amplification, sizes)
            inquiry.check_rounding()
            inquiry.check_range(flags)
            return inquiry.outputs()

    def _gradient_ranks(self, task: Task) -> list[int]:
        return [1 if at.pattern or at.position in self._packed else len(at.shape) for at in task.gradients]

    def _are_clear(
        self, outputs: list[Array], ranks: list[int], amplification: Array, sizes: list[Array]
    ) -> bool:
        worst, bearable = (
            float(amplification.max(initial=0) if amplification.ndim else amplification),
            self.bearable,
        )
        if not worst <= bearable:
            return False
        for output, size, rank in zip(outputs, sizes, ranks):
            if not output.ndim:
                largest = abs(float(output))
                is_clear = worst * float(size) <= bearable * largest < inf and (
                    largest or not self.doubts_zero
                )
            elif (rank > 1 or not self.doubts_zero) and not size.ndim and not size:
                is_clear = is_finite(output)
            else:
                largest = _largest(output, rank)
                is_clear = (amplification * size <= bearable * largest).all() and is_finite(largest)
                is_clear = is_clear and (not self.doubts_zero or largest.all())
            if not is_clear and not (self.trusts_zero and self._is_zero(output, rank, amplification, size)):
                return False
        return True

    def _is_zero(self, output: Array, rank: int, amplification: Array, size: Array) -> bool:
        error = self.precision.rounding * self.precision.margin * amplification * size
        return bool((_largest(output, rank) + error < self.precision.zero * size).all())


class _Inquiry:
    """A closer look at one call. Each table has a row for each output and a column for each problem."""

    def __init__(
        self,
        accuracy: Accuracy,
        task: Task,
        arguments: list[Array],
        passed: list[Any],
        outputs: list[Array],
        ranks: list[int],
        amplification: Array,
        sizes: list[Array],
    ) -> None:
        self._accuracy, self._task, self._arguments, self._outputs = accuracy, task, arguments, outputs
        self._evaluator, self._precision = accuracy.evaluator, accuracy.precision
        self._batch = self._evaluator.binding.batch
        self._unrounded = [each.values if isinstance(each, Stored) else each for each in passed]
        self._flat = [_by_problem(output, rank) for output, rank in zip(outputs, ranks)]
        self._values = self._table(self._flat)
        self._terms = np.maximum(self._values, [np.broadcast_to(size, self._batch).ravel() for size in sizes])
        self._amplification = np.broadcast_to(amplification, self._batch).ravel().astype(float)
        self._errors = self._precision.rounding * self._precision.margin * self._amplification * self._terms

    def check_rounding(self) -> None:
        precision, values = self._precision, self._values
        is_doubtful = self._are_wrong(self._errors).any(axis=0) | ~(
            self._amplification <= self._accuracy.bearable
        )
        is_doubtful |= ~np.isfinite(values).all(axis=0)
        if not is_doubtful.any():
            return
        part, arguments, problems = self._evaluator.for_problems(self._arguments, np.flatnonzero(is_doubtful))
        subjects = part.run(Task(outputs=False, subjects=True), arguments)
        validation.check_conditions(part.program, subjects, self._batch, problems)
        for output, name in zip(self._outputs, self._names()):
            validation.check_output(output, self._batch, name)
        before = [flat[problems] for flat in self._flat]
        if self._task.gradients and part is not self._evaluator:
            # Until it is symmetrised, a gradient depends on its plan.
            before = [np.reshape(new, old.shape) for new, old in zip(part.run(self._task, arguments), before)]

        def probe(share: float, seed: int) -> Array:
            """Arguments that came as float32 are moved as such, and the rest at the plan's own precision."""
            coarse = self._accuracy.coarse
            moved = [jittered(a, share, seed + k) if k in coarse else a for k, a in enumerate(arguments)]
            finer = DOUBLE.rounding / SINGLE.rounding if coarse and share < _SHAKE else 1
            return self._moves(part.run(self._task, moved, Jitter(share * finer, seed)), before)

        # A large move settles most doubts at once, and cannot be rounded away as a small one can.
        share = _ROUNDINGS * precision.rounding
        moves = probe(share / precision.tolerance, 0)
        is_settled = (_PLAINLY_INSIDE * moves <= precision.tolerance * values[:, problems]).all()
        moves = np.max(
            [precision.tolerance * moves, *(probe(share, seed) for seed in _SEEDS if not is_settled)], 0
        )
        errors = self._errors
        errors[:, problems] = np.where(is_doubtful[problems], _SAFETY * moves, errors[:, problems])
        are_wrong = self._are_wrong(errors)
        # The gauges do not see a zero that comes from a sum inside a product. A shake does, unless the
        # cancellation is with a covariance that nothing inverts, whose entries stay as large as they were.
        can_shake = all(condition.requirement != "semidefinite" for condition in part.program.conditions)
        if can_shake and (are_wrong & (values <= errors)).any():
            sizes = np.zeros_like(errors)
            sizes[:, problems] = np.min([probe(_SHAKE, seed) for seed in _SEEDS], axis=0)
            are_wrong &= ~((values <= errors) & (errors <= _NOISE * precision.rounding * sizes))
        self._refuse(are_wrong, errors, _LOST_TO_ROUNDING)

    def check_range(self, flags: Flags) -> None:
        evaluator = self._evaluator
        if self._accuracy.doubts_zero and not self._values.all():
            with np.errstate(under="call", call=flags.__setitem__):
                evaluator.run(self._task, self._arguments, reporting)
        if flags or not np.isfinite(self._amplification).all():
            moves = self._moves(
                evaluator.run(self._task, self._arguments, IntoRange("underflow" in flags)), self._flat
            )
            matters = ~(moves < np.finfo(evaluator.kernels.dtype).tiny)
            are_wrong = self._are_wrong(moves) & matters
            self._refuse(are_wrong & ~self._widen(are_wrong), moves, _LOST_TO_RANGE)

    def outputs(self) -> list[Array]:
        if not self._accuracy.trusts_zero:
            self._widen(self._errors > self._precision.tolerance * self._values)
        return [flat.reshape(output.shape)[()] for flat, output in zip(self._flat, self._outputs)]

    def _widen(self, are_lost: Array) -> Array:
        """Makes those problems again with more digits and range, and says which results that has mended."""
        are_mended = np.zeros_like(are_lost)
        if are_lost.any():
            lost = np.flatnonzero(are_lost.any(axis=0))
            part, arguments, problems = self._evaluator.for_problems(self._unrounded, lost)
            for flat, new, mended in zip(self._flat, widened(part, self._task, arguments) or (), are_mended):
                new = np.reshape(new, (len(problems), *flat.shape[1:])).astype(flat.dtype)
                mended[problems] = np.isfinite(_largest(new, new.ndim - 1))
                flat[problems] = np.where(np.isfinite(new), new, flat[problems])
        return are_mended

    def _names(self) -> list[str]:
        count, inputs = len(self._accuracy.ranks), self._evaluator.binding.names
        results = [f"result {k + 1}" for k in range(count)] if count > 1 else ["the result"]
        return results + [f"the gradient for `{inputs[a.position]}`" for a in self._task.gradients]

    def _are_wrong(self, errors: Array) -> Array:
        is_zero = self._values + errors <= self._precision.zero * self._terms
        return ~((errors <= self._precision.tolerance * self._values) | is_zero)

    def _table(self, outputs: Sequence[Array]) -> Array:
        return np.array([_largest(output, output.ndim - 1) for output in outputs], float)

    def _moves(self, results: Sequence[Array], before: Sequence[Array]) -> Array:
        return self._table([np.reshape(new, old.shape) - old for new, old in zip(results, before)])

    def _refuse(self, are_wrong: Array, errors: Array, cause: str) -> None:
        if are_wrong.any():
            problem, output = np.argwhere(are_wrong.T)[0]
            where = validation.where(np.unravel_index(problem, self._batch))
            which = self._names()[output]
            error = errors[output, problem]
            extent = f"{error:.2g}" if error < inf else "any amount"
            wider = "Fractions" if self._precision is DOUBLE else "float64 or Fractions"
            raise TensorlapError(
                f"{which} cannot be trusted{where}: its size is {self._values[output, problem]:.3g}, and it "
                f"may be off by {extent} in {self._precision.name}. {cause}, or pass {wider}"
            )


def _by_problem(array: Array, rank: int) -> Array:
    split = np.ndim(array) - rank
    return np.reshape(array, (prod(np.shape(array)[:split]), *np.shape(array)[split:]))


def _largest(array: Array, rank: int) -> Array:
    """The size of each problem's result."""
    return np.abs(array).max(axis=tuple(range(-rank, 0))) if rank else np.abs(array)
