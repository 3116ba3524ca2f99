"""Which warnings reach the user."""

import inspect
import warnings

import numpy as np

_OWN_FRAMES = ("tensorlap", "numpy", "functools")

# Searches and probes overflow by design, and each result is checked.
quietly = np.errstate(all="ignore")


class SettlingWarning(UserWarning):
    """The series cannot be trusted, and nothing that can has taken its place."""


def warn(message: str) -> None:
    """Points at the user's line, past this package and the decorators that it uses."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _OWN_FRAMES:
        level, frame = level + 1, frame.f_back
    warnings.warn(message, SettlingWarning, stacklevel=level)
