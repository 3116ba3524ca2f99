"""The steps of a plan, and what each costs.

A step describes one problem. If it is `batched`, its array has one more axis, last, over problems.
"""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import comb, prod
from typing import Any, Literal

Operation = Literal[
    "input",  # detail: its position among the arguments
    "load",  # a batched input, with its batch axis moved last
    "fill",  # detail: the number in every entry, or "pi"
    "identity",
    "contract",  # a product of one or two operands, summed over the labels that the result lacks
    "combine",  # detail: the coefficient of each operand in a sum
    "map",  # detail: "exp", "log", an exponent, or a requirement whose breaches it marks with 1
    "inverse",
    "logdet",
    "root",  # L, where L L' is the operand, or its inverse if detail is true
    "trace",  # detail: how many pairs of a symmetric input meet a metric. Reads distinct entries only
    "monomials",  # detail: a degree. For each row of a matrix, the distinct products of that many entries
    "unpack",  # detail: the degrees of the monomials along each axis of a symmetric tensor's packed form
    "ask",  # detail: the order, and the number of traced pairs, to get from a source of derivatives
    "loop",  # detail: a slicing.Loop
    "pick",  # detail: which result of a loop
]
Labels = tuple[int, ...]

#: Steps whose `subscripts` say how each axis of the result comes from the operands.
INDEXED = ("contract", "combine", "map", "monomials")

_NUMPY_BUFFER = 8192
#: In a batch, matrices with sides this long repay moving the batch axis first.
_WORTH_A_CALL = 8

# Rough times in nanoseconds. Only their ratios matter.
_CALL = 800.0
_BLAS_FLOP = 0.014
_LOOP_FLOP = 0.3
_READ = 0.12
_WRITE = 0.25
_COPY = 0.7
_GATHER = 0.8


@dataclass(eq=False)
class Step:
    operation: Operation
    operands: tuple["Step", ...]
    shape: tuple[int, ...]
    #: For each axis, the first axis that it is symmetric with.
    groups: tuple[int, ...]
    #: The labels of each operand's axes. Axis k of the result has label k, and higher labels are summed.
    subscripts: tuple[Labels, ...] = ()
    detail: Any = None
    batched: bool = False

    @property
    def rank(self) -> int:
        return len(self.shape)

    @cached_property
    def size(self) -> int:
        return prod(self.shape)

    @cached_property
    def extents(self) -> dict[int, int]:
        """The length of each label."""
        pairs = zip(self.subscripts, self.operands)
        return {label: n for labels, operand in pairs for label, n in zip(labels, operand.shape)}

    def can_slice(self, labels: Iterable[int]) -> bool:
        """Monomials are made for some of the rows, but always all of them."""
        return self.operation != "monomials" or set(labels) <= {1}

    @cached_property
    def is_matrix_product(self) -> bool:
        """Whether it is one matrix product, or a stack of ones big enough to be worth a call each."""
        if self.operation != "contract" or len(self.operands) != 2 or len(self.extents) == self.rank:
            return False
        left, right = map(set, self.subscripts)
        if all(operand.batched for operand in self.operands):
            sides = (left - right, right - left, {label for label in left & right if label >= self.rank})
            return min(prod(self.extents[label] for label in side) for side in sides) >= _WORTH_A_CALL
        if all(label >= self.rank for label in left & right):
            # Reordering a large array costs more than one inner product of it saves.
            return self.rank > 0 or self.flops < 10_000 or not any(map(self._is_copied, self.subscripts))
        return left != right and self.flops >= 400 * self._stack_height()

    def _stack_height(self) -> int:
        return prod(self.shape[k] for k in range(self.rank) if all(k in s for s in self.subscripts))

    @cached_property
    def flops(self) -> int:
        """Floating-point operations for one problem."""
        match self.operation:
            case "contract":
                summed = len(self.operands) == 2 and len(self.extents) > self.rank
                return prod(self.extents.values()) * (1 + summed)
            case "combine":
                return 2 * len(self.operands) * self.size
            case "map":
                return self.size
            case "monomials":
                return self.size * (self.detail - 1)
            case "inverse" | "logdet" | "root":
                matrix = self.operands[0]
                return {"inverse": 6, "logdet": 1, "root": 3}[self.operation] * matrix.size * matrix.shape[0]
            case "trace":
                return 2 * sum(trace_work(self.operands[0].shape, self.detail))
            case "loop":
                return self.detail.flops
        return 0

    @cached_property
    def scratch(self) -> int:
        """Entries of temporary arrays, for one problem."""
        match self.operation:
            case "contract" if self.is_matrix_product:
                return sum(
                    a.size for a, labels in zip(self.operands, self.subscripts) if self._is_copied(labels)
                )
            case "contract" if not self.batched:
                return 2 * min(self.size, _NUMPY_BUFFER) if self.rank > 1 else 0
            case "combine":
                # Beside the running total stand the next one, and a term times its coefficient.
                later = self.detail[1:]
                return (
                    self.size
                    * ((len(later) > 1 or abs(self.detail[0]) != 1) + any(abs(c) != 1 for c in later))
                    if later
                    else 0
                )
            case "map" | "unpack":
                return self.size
            case "monomials":
                return self.size + self.operands[0].size
            case "inverse" | "logdet" | "root":
                return 4 * self.operands[0].size
            case "trace":
                return 3 * sum(trace_work(self.operands[0].shape, self.detail))
            case "loop":
                return self.detail.scratch
        return 0

    def _is_copied(self, labels: Labels) -> bool:
        """Whether an operand's axes must be reordered in memory before it is a matrix."""
        if all(operand.batched for operand in self.operands):
            return True
        summed = sorted(label for label in labels if label >= self.rank)
        kept = sorted(label for label in labels if label < self.rank)
        stacked = [label for label in kept if all(label in s for s in self.subscripts)]
        return list(labels) not in (kept + summed, stacked + summed + kept[len(stacked) :])

    @cached_property
    def time(self) -> float:
        """An estimate in nanoseconds for one problem, by which plans are compared."""
        if self.operation in ("monomials", "unpack"):
            work = _COPY * self.size
        elif self.operation == "trace":
            entries, weights = trace_work(self.operands[0].shape, self.detail)
            work = _GATHER * (1.5 * entries + 2 * weights) + (0 if self.batched else 5 * self.detail * _CALL)
        elif self.is_matrix_product or (self.operation not in INDEXED and not self.batched):
            work = _BLAS_FLOP * self.flops + _COPY * self.scratch
        elif self.operation == "load":
            work = 2 * _GATHER * self.size
        else:
            work = _LOOP_FLOP * self.flops if len(self.extents) > self.rank else 0
        read = sum(operand.size for operand in self.operands) if self.operation in INDEXED else 0
        return (0 if self.batched else _CALL) + work + _READ * read + _WRITE * self.size


def trace_work(shape: tuple[int, ...], loops: int) -> tuple[int, int]:
    """The entries that a trace over distinct entries reads, and the products that make its weights."""

    def distinct(rank: int) -> int:
        return comb(shape[0] + rank - 1, rank)

    weights = sum((2 * level - 1) * distinct(2 * level) for level in range(1, loops + 1))
    return distinct(len(shape) - 2 * loops) * distinct(2 * loops), weights


def in_order(results: Iterable[Step], known: Container[Step] = ()) -> list[Step]:
    """The steps that the results need, apart from the known ones, each after its operands."""
    ordered: dict[Step, None] = {}
    stack = [(step, False) for step in reversed(list(results))]
    while stack:
        step, ready = stack.pop()
        if ready:
            ordered[step] = None
        elif step not in ordered and step not in known:
            stack.append((step, True))
            stack += [(operand, False) for operand in reversed(step.operands)]
    return list(ordered)


def released_after(steps: list[Step], results: Iterable[Step]) -> dict[Step, list[Step]]:
    """For each step, the arrays that nothing needs once it is done."""
    last_user = {operand: step for step in steps for operand in step.operands}
    for result in results:
        last_user.pop(result, None)
    released: dict[Step, list[Step]] = {step: [] for step in steps}
    for operand, step in last_user.items():
        released[step].append(operand)
    return released


def peak_entries(results: list[Step], copies: Mapping[Step, int] | None = None) -> int:
    """The most entries that are held at once, not counting the inputs. A step has 1 copy unless given."""
    steps = in_order(results)
    released = released_after(steps, results)
    copies = copies or {}

    def held(step: Step) -> int:
        return 0 if step.operation == "input" else step.size * copies.get(step, 1)

    live = peak = 0
    for step in steps:
        live += held(step)
        peak = max(peak, live + step.scratch * copies.get(step, 1))
        live -= sum(map(held, released[step]))
    return peak
