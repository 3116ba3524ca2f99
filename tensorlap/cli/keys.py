"""Matches the flat keys of a data file, such as `h2`, with a formula's inputs, such as `h={2: ...}`."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorlap.adapting.distributions import Sample
from tensorlap.api import Formulas
from tensorlap.errors import TensorlapError, TooLittleMemory, UnknownSize, did_you_mean
from tensorlap.planning.program import flat_key
from tensorlap.running.compiled import Compiled
from tensorlap.syntax.spelling import GREEK_NAME

#: An input's name, and its key if it is a mapping.
Entry = tuple[str, int | tuple[int, ...] | None]

_NUMBERS = re.compile(r"(0|[1-9][0-9]?(?:_[0-9]{1,2})*)|\[([0-9]{1,3}(?:_[0-9]{1,2})*)\]")
#: The probabilities of the outcomes that the keys of random arrays hold.
_WEIGHTS = "weights"
_SPELT_OUT = str.maketrans(GREEK_NAME)


class KeyedFormula:
    """A compiled formula, for one data file."""

    def __init__(self, compiled: Compiled, formulas: Formulas) -> None:
        self._compiled = compiled
        self._declared = formulas.inputs
        self._cumulants = {name for name, kind in formulas.names.items() if kind == "cumulants"}
        kinds = {name.partition("_")[0]: kind for name, kind in formulas.names.items()}
        self._random = {name for name, kind in kinds.items() if kind.startswith(("random", "likelihood"))}
        self._needed: list[Entry] = [
            (name, k) for name, orders in compiled.inputs.items() for k in orders or [None]
        ]
        self._given: dict[Entry, str] = {}

    def evaluate(self, data: Mapping[str, Any]) -> Any:
        arguments = self._arguments(data)
        try:
            return self._compiled(**arguments)
        except UnknownSize as error:
            raise TensorlapError(f"{error.cause}. Add the key `{error.range}`") from None
        except TooLittleMemory as error:
            remedy = f"Pass --memory-limit {error.needed} or more"
            raise TensorlapError(error.explained("--memory-limit", remedy)) from None
        except TensorlapError as error:
            raise TensorlapError(self._with_keys(str(error))) from None

    def _arguments(self, data: Mapping[str, Any]) -> dict[str, Any]:
        arguments: dict[str, Any] = {}
        weights = data.get(_WEIGHTS) if self._random and _WEIGHTS not in self._declared else None
        for key, value in data.items():
            if key == _WEIGHTS and weights is not None:
                continue
            name, order = entry = self._entry(key)
            if self._given.setdefault(entry, key) != key:
                raise TensorlapError(f"the keys `{self._given[entry]}` and `{key}` are one input. Keep one")
            # R's jsonlite writes a scalar as [2].
            if entry in self._compiled.scalars and np.shape(value) in ((), (1,)):
                value = (
                    np.reshape(value, ())[()]
                    if np.asarray(value).dtype.kind == "f"
                    else np.asarray(value).item()
                )
            value = Sample(value, weights) if name in self._random else value
            arguments[name] = value if order is None else {**arguments.get(name, {}), order: value}
        # Which cumulants can be done without depends on the others, and the call knows.
        if self._random.isdisjoint(arguments) and self._cumulants.isdisjoint(arguments):
            self._refuse_missing()
        return arguments

    def _with_keys(self, message: str) -> str:
        """A message quotes `h[2]`, where the data file has `h2`."""
        for (name, order), key in ({entry: self._key(entry) for entry in self._needed} | self._given).items():
            message = message.replace(f"`{name}[{order}]`", f"`{key}`")
        return message

    def _readings(self, key: str) -> list[Entry]:
        key = key.translate(_SPELT_OUT)
        if key in self._declared:
            return [(key, 0 if self._declared[key] else None)]
        readings: list[Entry] = []
        for name, is_mapping in self._declared.items():
            if is_mapping and key.startswith(name) and (match := _NUMBERS.fullmatch(key, len(name))):
                numbers = tuple(map(int, (match[1] or match[2]).split("_")))
                if name in self._cumulants or len(numbers) == 1:
                    readings.append((name, numbers if name in self._cumulants else numbers[0]))
        return readings

    def _entry(self, key: str) -> Entry:
        readings = self._readings(key)
        if not readings:
            hint = did_you_mean(key, [*map(self._key, self._needed), *self._declared])
            raise TensorlapError(f"the key `{key}` is not an input of these formulas.{hint} {self._needs()}")
        if len(readings) > 1:
            choices = " or ".join(f"`{self._key(reading)}`" for reading in readings)
            raise TensorlapError(f"the key `{key}` can mean more than one input. Write {choices}")
        return readings[0]

    def _key(self, entry: Entry) -> str:
        """The usual key, or one with brackets where that would mean something else."""
        is_plain = entry[1] is None or self._readings(flat_key(*entry)) == [entry]
        return flat_key(*entry, bracketed=not is_plain)

    def _needs(self) -> str:
        return f"This formula needs {', '.join(map(self._key, self._needed)) or 'no input'}"

    def _refuse_missing(self) -> None:
        missing = [entry for entry in self._needed if entry not in self._given]
        for name, order in missing:
            if order is not None and flat_key(name, order) in self._declared:
                raise TensorlapError(
                    f"`{flat_key(name, order)}` is a name of its own, so it cannot also be the key for "
                    f"order {order} of `{name}`. Give that the key `{self._key((name, order))}`"
                )
        if missing:
            listed = ", ".join(f"`{self._key(entry)}`" for entry in missing)
            raise TensorlapError(f"missing key{'s' * (len(missing) > 1)} {listed}. {self._needs()}")
