"""A NumPyro model, integrated over its unconstrained parameters and reported on their own scale."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from types import CodeType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from tensorlap.errors import TensorlapError
from tensorlap.models.arguments import finite_array
from tensorlap.models.closures import detached
from tensorlap.models.density import FunctionModel
from tensorlap.models.functions import JaxFunction, first_line, mapped
from tensorlap.models.jaxprs import import_jax
from tensorlap.models.parameters import Layout, Part, Tree
from tensorlap.running.sources import Array, Floats

#: A model, with its positional and keyword arguments.
_Call = tuple[Callable[..., Any], Any, Any]
_Signature = list[tuple[Any, ...]]
#: How NumPyro names the variable that `obs_mask` makes of the missing responses.
_MISSING = "_unobserved"


def _import_numpyro() -> Any:
    try:
        import numpyro
    except ImportError:
        raise TensorlapError("`tl.numpyro` needs NumPyro: pip install numpyro") from None
    return numpyro


def _latent(call: _Call, given: dict[str, Array]) -> dict[str, Any]:
    """The site of each latent variable, with a value in its support unless one is given, and its `mask`."""
    library, (model, args, kwargs) = _import_numpyro(), call
    handlers = library.handlers

    def feasible(site: dict[str, Any]) -> Array:
        if site["type"] == "sample" and site["name"].endswith(_MISSING):
            site["mask"] = library.primitives.get_mask()
        return library.infer.init_to_feasible(site)

    filled = handlers.substitute(handlers.seed(model, 0), substitute_fn=feasible)
    return _checked(handlers.trace(handlers.substitute(filled, given)).get_trace(*args, **kwargs))


def _checked(sites: dict[str, Any]) -> dict[str, Any]:
    """The latent ones."""
    latent = {}
    for name, site in sites.items():
        if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
            raise TensorlapError(f"the plate `{name}` is subsampled, but an integral needs every row")
        if site["type"] == "sample" and not site["is_observed"]:
            is_missing = name.endswith(_MISSING) and f"{name.removesuffix(_MISSING)}_observed" in sites
            if site["fn"].support.is_discrete:
                remedy = "Sum it out, as `dist.MixtureSameFamily` does, or pass its observed value"
                if is_missing:
                    remedy = (
                        "To leave missing responses out, use `numpyro.handlers.mask` in place of `obs_mask`"
                    )
                raise TensorlapError(
                    f"`{name}` is a discrete latent variable, which has no Laplace approximation. {remedy}"
                )
            latent[name] = site | {"is_missing": is_missing}
    return latent


def _signature(latent: dict[str, Any]) -> _Signature:
    """What fixes the shapes of the parameters."""
    return [
        (name, site["fn"].shape(site["kwargs"]["sample_shape"]), np.shape(site["value"]), site["is_missing"])
        for name, site in latent.items()
    ]


def _unconstrained(support: Any, value: Array) -> Array:
    return _import_numpyro().distributions.biject_to(support).inv(value)


def _log_density(point: Any, call: _Call, signature: Callable[[_Signature], None]) -> Array:
    library = _import_numpyro()
    with library.handlers.trace() as sites:
        energy = library.infer.util.potential_energy(*call, point)
    signature(_signature(_checked(sites)))
    return -energy


def _of_constrained(point: Any, call: _Call, g: Callable[[Any], Any]) -> Array:
    return g(_import_numpyro().infer.util.constrain_fn(*call, point, return_deterministic=True))


def _flat(names: list[str], kept: Array, values: dict[str, Array]) -> Array:
    return import_jax().numpy.concatenate([values[name].ravel() for name in sorted(names)])[kept]


class _Variables(NamedTuple):
    """A model's latent variables."""

    signature: _Signature
    free: Layout
    constrained: Layout
    #: Of each variable on its own scale.
    shapes: dict[str, tuple[int, ...]]

    @staticmethod
    def of(call: _Call) -> "_Variables":
        jax, latent = import_jax(), {}

        def examples() -> list[dict[str, Array]]:
            latent.update(_latent(call, {}))
            free = {name: _unconstrained(site["fn"].support, site["value"]) for name, site in latent.items()}
            return [free, {name: site["value"] for name, site in latent.items()}]

        try:
            with jax.enable_x64(True):
                trees = jax.eval_shape(examples)
                has_missing = any(site["is_missing"] for site in latent.values())
                if has_missing:  # The masks are needed as values.
                    latent = _latent(call, {})
        except TensorlapError:
            raise
        except Exception as error:
            raise TensorlapError(f"the NumPyro model cannot be run. {first_line(error)}") from error
        layouts = [Part(Tree(tree), _unknown(latent, tree)) if has_missing else Tree(tree) for tree in trees]
        if not layouts[0].names:
            raise TensorlapError("the NumPyro model has no latent variable to integrate over")
        shapes = {name: each.shape for name, each in trees[1].items()}
        return _Variables(_signature(latent), layouts[0], layouts[1], shapes)


def _unknown(latent: dict[str, Any], tree: dict[str, Any]) -> Array:
    """Which entries are parameters. Under `obs_mask` there is also an unused one for each known response."""
    masks = []
    for name, each in sorted(tree.items()):
        site = latent[name]
        rows = np.shape(site["value"])[: np.ndim(site["value"]) - site["fn"].event_dim]
        mask = np.broadcast_to(site["mask"] if site["is_missing"] else True, rows)
        masks.append(np.repeat(mask.ravel(), each.size // max(mask.size, 1)))
    return np.concatenate(masks)


#: By a model's code, the variables that it had last time.
_known: WeakKeyDictionary[CodeType, _Variables] = WeakKeyDictionary()


class Program(FunctionModel):
    """Made by `numpyro`, for `laplace`."""

    def __init__(self, call: _Call) -> None:
        self._call, code = detached(call), getattr(call[0], "__code__", None)
        # Finding the variables takes a run of the model. The run that gives its density can confirm a guess.
        if code and (guess := _known.get(code)):
            with suppress(TensorlapError):
                if self._trace(guess) == guess.signature:
                    return
        self._trace(variables := _Variables.of(self._call))
        if code and isinstance(variables.free, Tree):
            _known[code] = variables

    def _trace(self, variables: _Variables) -> _Signature:
        seen: list[_Signature] = []
        self._variables, layout = variables, variables.free
        args = [self._call, seen.append]
        super().__init__(
            JaxFunction.of(_log_density, len(layout.names), "model", layout.argument, args), layout
        )
        return seen[-1]

    def __repr__(self) -> str:
        return f"<NumPyro model of {len(self.layout.names)} unconstrained parameters>"

    def function(self, g: Callable[[Any], Any]) -> JaxFunction:
        if not callable(g):
            raise TensorlapError(f"`g` must be a function of the parameters, not {type(g).__name__}")
        return JaxFunction.of(
            _of_constrained, len(self.layout.names), "g", self.layout.argument, [self._call, g]
        )

    @cached_property
    def constraint(self) -> JaxFunction:
        kept = self.reported.kept if isinstance(self.reported, Part) else slice(None)
        return self.function(partial(_flat, list(self._variables.shapes), kept))

    @property
    def reported(self) -> Layout:
        return self._variables.constrained

    def point(self, given: Any, name: str) -> Floats:
        """`given` has some or all of the latent variables, on their own scale."""
        # Not quite 0, which is a saddle of a mixture or a factor model.
        point = np.random.default_rng(0).uniform(-0.1, 0.1, len(self.layout.names))
        if given is None:
            if not np.isfinite(self.groups[0].energy(point[None])).all():
                raise TensorlapError(
                    "the model's density is 0 or NaN where the search starts. Look for an observation that "
                    "is missing or outside its distribution's support, or pass a `start`"
                )
            return point
        free, jax, values = self.layout.argument(point), import_jax(), {}
        if not isinstance(given, dict) or not given.keys() <= free.keys():
            raise TensorlapError(f"`{name}` must be a dict with some of the keys {', '.join(free)}")
        for site, value in given.items():
            array, shape = finite_array(value, f"{name} {site}"), self._variables.shapes[site]
            if array.shape not in ((), shape):
                raise TensorlapError(f"`{name} {site}` has shape {array.shape}, but must have shape {shape}")
            values[site] = np.broadcast_to(array, shape)
        with jax.enable_x64(True):
            for site, found in _latent(self._call, values).items():
                support, value = found["fn"].support, found["value"]
                if site in given and not np.all(support(value)):
                    raise TensorlapError(f"`{name} {site}` must lie in its support")
                free[site] = _unconstrained(support, value) if site in given else free[site]
        return self.layout.flattened(free, name)


def numpyro(model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Program:
    """A NumPyro model with its arguments, for `laplace`, whose `log_integral` is then the evidence."""
    _import_numpyro()
    if not callable(model):
        raise TensorlapError(
            f"`model` must be a NumPyro model, which is a function, not {type(model).__name__}"
        )
    # NumPyro cannot compute with a pandas Series.
    return Program(
        mapped(
            lambda each: each.to_numpy() if type(each).__name__ == "Series" else each, (model, args, kwargs)
        )
    )
