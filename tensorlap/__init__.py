"""Index formulas of higher-order asymptotics, typed as the paper prints them.

>>> import tensorlap as tl
>>> [str(term.coefficient) for term in tl.load("laplace").expand("a1")]
['-1/8', '1/12', '1/8']
"""

from importlib import import_module
from typing import TYPE_CHECKING

from tensorlap.errors import TensorlapError

if TYPE_CHECKING:
    from tensorlap.adapting.distributions import Sample
    from tensorlap.api import Formulas, load, parse
    from tensorlap.checking.report import Report, Verdict
    from tensorlap.mixed.entry import glmm
    from tensorlap.models.alerts import SettlingWarning
    from tensorlap.models.autodiff import derivatives
    from tensorlap.models.cumulants import cumulants
    from tensorlap.models.distribution import Marginal
    from tensorlap.models.fit import Fit, laplace
    from tensorlap.models.programs import numpyro
    from tensorlap.models.regression import glm
    from tensorlap.printing.expansion import Expansion
    from tensorlap.printing.terms import Term
    from tensorlap.running.compiled import Compiled
    from tensorlap.running.sources import Factored

__version__ = "0.1.0"
__all__ = [
    "Compiled",
    "Expansion",
    "Factored",
    "Fit",
    "Formulas",
    "Marginal",
    "Report",
    "Sample",
    "SettlingWarning",
    "TensorlapError",
    "Term",
    "Verdict",
    "cumulants",
    "derivatives",
    "glm",
    "glmm",
    "laplace",
    "load",
    "numpyro",
    "parse",
]

# Each name is imported when it is first used, so that a program pays only for what it calls.
_HOMES = {
    "adapting.distributions": ("Sample",),
    "api": ("Formulas", "load", "parse"),
    "checking.report": ("Report", "Verdict"),
    "mixed.entry": ("glmm",),
    "models.alerts": ("SettlingWarning",),
    "models.autodiff": ("derivatives",),
    "models.cumulants": ("cumulants",),
    "models.distribution": ("Marginal",),
    "models.fit": ("Fit", "laplace"),
    "models.programs": ("numpyro",),
    "models.regression": ("glm",),
    "printing.expansion": ("Expansion",),
    "printing.terms": ("Term",),
    "running.compiled": ("Compiled",),
    "running.sources": ("Factored",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return globals().setdefault(name, getattr(import_module(f"tensorlap.{home}"), name))
        raise AttributeError(f"module 'tensorlap' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
