"""A user's JAX function, traced in float64 and held apart from its data."""

import gc
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorlap.errors import TensorlapError
from tensorlap.models.cancellation import SOUND, TOLERABLE, Items, Mender
from tensorlap.models.closures import detached
from tensorlap.models.jaxprs import RULES, Size, fingerprint, import_jax, replay
from tensorlap.models.kernels import Kernels
from tensorlap.running.sources import Array, Floats

#: Searches ask for few values, and come to rest on a singularity. Grids and draws pass it by.
_MOST_MENDED = 128
_MOST_PROGRAMS = 64
#: By fingerprint, with the most recently used last.
_programs: dict[Hashable, Kernels] = {}
_programs_lock = threading.Lock()


class OutOfReach(TensorlapError):
    """A derivative that cannot be afforded or resolved. Fewer corrections may still be."""


@dataclass(frozen=True, eq=False)
class JaxFunction:
    """A function of a vector. Later changes to its data are not seen."""

    name: str
    kernels: Kernels
    #: Its data, and last the flat position of the entry that is meant where it returns an array.
    constants: list[Array]
    shape: tuple[int, ...]
    position: int = 0
    mender: Mender | None = None

    @staticmethod
    def of(
        function: Callable[..., Any],
        size: int,
        name: str,
        argument: Callable[[Array], Any] = lambda vector: vector,
        args: Sequence[Any] = (),
    ) -> "JaxFunction":
        """The function from a vector of that size to `function(argument(vector), *args)`.

        It is traced at each call, so that changed globals are seen. A known program is not compiled again.
        """
        if not callable(function):
            raise TensorlapError(
                f"`{name}` must be a function of the parameters, not {type(function).__name__}"
            )
        jax = import_jax()
        with jax.enable_x64(True):
            trace, data = _traced(function, size, name, argument, args)
            result = trace.out_avals[0]
            if result.dtype != np.float64 and result.dtype.kind not in "iub":
                raise TensorlapError(f"`{name}` returns {result.dtype}, but must compute in float64")
            copies = [np.array(each) if isinstance(each, np.ndarray) else each for each in trace.consts]
            constants = jax.device_put([*copies, *data, np.zeros((), np.intp)])
            single = [
                weakref.ref(c) for c in trace.consts if isinstance(c, np.ndarray) and c.dtype == np.float32
            ]
            try:
                kernels = _kernels(trace.jaxpr, constants, size)
            except TypeError:  # A conversion at the wrong precision may clash with its neighbours.
                raise _rounded(name) from None
        del trace
        if _outlive(single):
            raise _rounded(name)
        return JaxFunction(name, kernels, constants, result.shape)

    @property
    def epsilon(self) -> float:
        """That of the coarsest arithmetic in the function."""
        return float(np.finfo(np.float32 if self.kernels.size.has_float32 else np.float64).eps)

    def entry(self, position: int) -> "JaxFunction":
        constants = [*self.constants[:-1], np.asarray(position, np.intp)]
        return replace(self, constants=constants, shape=(), position=position)

    def log(self) -> "JaxFunction":
        return replace(self, kernels=self.kernels.logarithm)

    def divisors(self) -> "JaxFunction":
        """For each entry its reciprocal, and then everything that is divided by."""
        kernels = self.kernels.divisors
        return replace(self, kernels=kernels, shape=(kernels.values.results,))

    def scalar(self) -> "JaxFunction":
        if prod(self.shape) != 1:
            raise TensorlapError(
                f"`{self.name}` must return one number, but returns shape {self.shape}. Is a sum missing?"
            )
        return replace(self, shape=())

    def values(self, points: Floats, shake: float | None = None) -> Floats:
        """The function at each point along the last axis."""
        flat = points.reshape(-1, points.shape[-1])
        kept = slice(None) if self.shape else self.position

        def at(points: Floats, shake: float | None) -> Floats:
            with import_jax().enable_x64(True):
                return self.kernels.values(self.constants, points, shake=shake)

        if self.mender and shake is None and len(flat) <= _MOST_MENDED:
            results = self.mender.mended(
                lambda move, shake, items: at(flat[items] + move, shake),
                len(flat),
                flat[0],
                lambda sizes: SOUND * (1 + sizes),
            )[0]
        else:
            results = at(flat, shake)
        return results[:, kept].reshape(points.shape[:-1] + self.shape)

    def careful(self) -> "JaxFunction":
        """The same function, whose `values` and `curvatures` are mended where their digits cancel."""
        return self if self.mender or not self.kernels.size.may_cancel else replace(self, mender=Mender())

    def curvatures(self, points: Floats, basis: Floats) -> tuple[Floats, Floats]:
        """The gradient and the Hessian of z -> function(point + basis z), for each row of `points`."""
        size, columns = basis.shape
        square = np.zeros((size, size))
        square[:, :columns] = basis

        def stacked(at: Floats, shake: float | None = None) -> Floats:
            with self._differentiating(2):
                both = self.kernels.curvature(self.constants, at, square, shake=shake)
            return both[:, : columns + 1, :columns]

        def allowed(sizes: Floats) -> Floats:
            roots = np.sqrt(np.einsum("zii->zi", sizes[:, columns:].reshape(-1, columns, columns)))
            scales = np.insert(roots, 0, 1, axis=1)[:, :, None] * roots[:, None]
            return SOUND * (sizes + scales.reshape(sizes.shape))

        if self.mender:
            both = self.mender.mended(
                lambda move, shake, items: stacked(points[items] + move, shake).reshape(len(items), -1),
                len(points),
                points[len(points) // 2],
                allowed,
            )[0].reshape(len(points), -1, columns)
        else:
            both = stacked(points)
        return both[:, 0], (both[:, 1:] + both[:, 1:].mT) / 2

    @property
    def is_quick(self) -> bool:
        return self.kernels.is_quick and not self.mender

    def quadratic(self, point: Floats) -> tuple[Floats, Floats, Floats]:
        """For a function that `is_quick`: the value at one point, and its `curvatures`, in one call."""
        with self._differentiating(2):
            rows = self.kernels.curvature(self.constants, point[None], np.eye(len(point)))
        return rows[0, -1, 0], rows[:, 0], (rows[:, 1:-1] + rows[:, 1:-1].mT) / 2

    def gradients(
        self, point: Floats, vectors: Floats, choices: NDArray[np.intp], shake: float | None = None
    ) -> Floats:
        """For each row of `choices`, the gradient's derivative along the rows of `vectors` that it names."""
        order = choices.shape[1] + 1
        with self._differentiating(order):
            kernel = partial(self.kernels.directional(order), self.constants, point)
            batches = _batches(len(choices), 1 if order == 1 else self.kernels.batch)
            results = [np.asarray(kernel(vectors[choices[rows]], shake)) for rows in batches]
        return np.concatenate(results)[: len(choices)]

    def rowwise(self, point: Floats, highest: int) -> Floats:
        """Where entry k depends on coordinate k alone: each one's derivatives, of orders 1 to `highest`."""

        def evaluate(move: Floats, shake: float | None, items: Items) -> Floats:
            with self._differentiating(highest):
                kernel = self.kernels.rowwise(highest)
                return np.asarray(kernel(self.constants, point + move, shake)).T[items]

        if not self.kernels.size.may_cancel:
            return evaluate(np.zeros(1), None, np.arange(len(point))).T
        # Searches take many Hessians, far out, where few digits are needed.
        share = SOUND if highest > 2 else TOLERABLE / 100
        values, errors = Mender(each_axis=False).mended(
            evaluate, len(point), point, lambda sizes: share * sizes.max(axis=0)
        )
        if highest > 2:
            largest = np.fmax(np.abs(values) - errors, 0).max(axis=0)
            # An order that is 0 in every row is held against that power of the curvature.
            floors = SOUND * largest[1] ** (np.arange(1, highest + 1) / 2)
            if (errors > TOLERABLE * largest + floors).any():
                raise cancelled(self.name, highest, "in some rows")
        return values.T

    @contextmanager
    def _differentiating(self, order: int) -> Iterator[None]:
        try:
            with import_jax().enable_x64(True):
                yield
        except Exception as error:
            raise TensorlapError(
                f"JAX cannot take the derivative of order {order} of `{self.name}`. {first_line(error)}"
            ) from error


def _traced(
    function: Callable[..., Any], size: int, name: str, argument: Callable[[Array], Any], args: Sequence[Any]
) -> tuple[Any, list[Array]]:
    """A jaxpr of some data and the point, and those data: the numbers in `args`, if they can wait."""
    jax = import_jax()
    function, args = detached((function, tuple(args)))
    leaves: list[Any] = []
    mapped(leaves.append, args)

    def attempt(data: dict[int, Array]) -> tuple[Any, list[Array]]:
        def call(values: list[Array], point: Array) -> Array:
            given = iter((dict(enumerate(leaves)) | dict(zip(data, values))).values())
            return jax.numpy.asarray(function(argument(point), *mapped(lambda _: next(given), args)))

        return jax.make_jaxpr(call)(list(data.values()), np.zeros(size)), list(data.values())

    numbers = {k: array for k, leaf in enumerate(leaves) if (array := _as_data(leaf)) is not None}
    arrays = {k: array for k, array in numbers.items() if not isinstance(leaves[k], int)}
    for data in [numbers] * (len(numbers) > len(arrays)) + [arrays] * bool(arrays):
        with suppress(Exception):  # A size, a branch or a call to SciPy needs the value itself.
            return attempt(data)
    try:
        return attempt({})
    except TensorlapError:
        raise
    except Exception as error:
        shapes = jax.tree.map(lambda leaf: leaf.shape, jax.eval_shape(argument, np.zeros(size)))
        raise TensorlapError(
            f"JAX cannot trace `{name}` at an argument of shape {shapes}. Write it with "
            "jax.numpy, with `jnp.where` in place of `if` and `.to_numpy()` on pandas data. "
            f"{first_line(error)}"
        ) from error


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """Over what plain dicts, lists and tuples hold. Unlike `jax.tree.map`, it keeps a dict's order."""
    if type(value) is dict:
        return {key: mapped(function, each) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(mapped(function, each) for each in value)
    return function(value)


def _as_data(leaf: Any) -> Array | None:
    """A number or an array. Python's integers become floats, which neither overflow nor refuse 10 ** -n."""
    if np.ma.is_masked(leaf):
        raise TensorlapError("`args` holds masked entries. Drop those rows, or fill them")
    if type(leaf) is float or (type(leaf) is int and abs(leaf) < 2**53):
        return np.array(leaf, np.float64)
    is_array = isinstance(leaf, np.ndarray | np.generic | import_jax().Array)
    return detached(np.asarray(leaf)) if is_array and getattr(leaf.dtype, "kind", "O") in "fiub" else None


def _kernels(jaxpr: Any, constants: list[Array], size: int) -> Kernels:
    with _programs_lock:
        keys = [fingerprint(jaxpr)]
        if (kernels := _programs.get(keys[0])) is None:
            kernels = _new_kernels(jaxpr, constants, size)
            if kernels.size.operations & RULES:
                # The rules are new objects. They are the same if the gradient that they give is.
                with suppress(Exception):
                    keys.append((fingerprint(jaxpr, with_rules=False), kernels.gradient_fingerprint()))
                kernels = _programs.get(keys[-1], kernels)
        for key in keys:
            _programs.pop(key, None)
            _programs[key] = kernels
        while len(_programs) > _MOST_PROGRAMS:
            del _programs[next(iter(_programs))]
    return kernels


def _new_kernels(jaxpr: Any, constants: list[Array], size: int) -> Kernels:
    jax = import_jax()
    types = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in [*constants, np.zeros(size)]]
    # Traced again with the data as arguments, since a jaxpr may keep its constants alive.
    flat = jax.make_jaxpr(lambda *inputs: replay(jaxpr, inputs))(*types[:-2], types[-1])

    def run(constants: list[Array], point: Array) -> Array:
        result = replay(flat.jaxpr, [*flat.consts, *constants[:-1], point])[0]
        return jax.numpy.asarray(result, np.float64).ravel()

    return Kernels(run, types, Size.of(flat.jaxpr))


def _outlive(conversions: list[weakref.ref[Array]]) -> bool:
    """A float32 conversion that outlives our trace is the user's, of an array that `detached` missed."""
    if any(each() is not None for each in conversions):
        gc.collect()
    return any(each() is not None for each in conversions)


def _rounded(name: str) -> TensorlapError:
    return TensorlapError(
        f"`{name}` reads a NumPy array that JAX holds in 32 bits for your own `jax.jit`. "
        "Pass the array in `args`, or read a `.copy()` of it"
    )


def _batches(count: int, size: int) -> NDArray[np.intp]:
    """Row numbers. The last batch repeats its last row, because each new shape would be compiled anew."""
    return np.minimum(np.arange(count + -count % size), count - 1).reshape(-1, size)


def cancelled(name: str, order: int, where: str) -> OutOfReach:
    return OutOfReach(
        f"JAX's derivative of order {order} of `{name}` loses its digits {where}, and nearby points do not "
        "give them back. Write the part that cancels another way, as with `jnp.expm1` or a series"
    )


def first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
