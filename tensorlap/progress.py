"""Lets a front end watch a long derivation, without the algebra knowing who watches."""

from collections.abc import Callable
from contextvars import ContextVar

#: Called with the share of the current stage that is done, from 0 to 1.
watcher: ContextVar[Callable[[float], None]] = ContextVar("watcher", default=lambda share: None)
