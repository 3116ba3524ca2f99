"""Colour, tables and the progress bar. Output that is not to a terminal is plain text."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from time import monotonic
from typing import TextIO

from tensorlap import progress

_COLOURS = {"holds": 32, "undecided": 33, "fails": 31, "error": 31}
_SECONDS_BEFORE_BAR = 0.5
_SECONDS_BETWEEN_FRAMES = 0.1
_BAR_WIDTH = 30


def _is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"


def painted(word: str, stream: TextIO) -> str:
    """A verdict's status, or `error`, in its colour."""
    if _is_terminal(stream) and not os.environ.get("NO_COLOR"):
        return f"\x1b[1;{_COLOURS[word]}m{word}\x1b[0m"
    return word


def table(rows: Sequence[Sequence[str]], align: str = "<") -> str:
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = ["  ".join(f"{cell:{align}{width}}" for cell, width in zip(row, widths)) for row in rows]
    return "\n".join(line.rstrip() for line in lines)


@contextmanager
def progress_bar() -> Iterator[None]:
    """Shows how far the current stage has got, once the work has lasted long enough to wonder."""
    next_frame = monotonic() + _SECONDS_BEFORE_BAR
    shown = ""

    def show(share: float) -> None:
        nonlocal next_frame, shown
        if monotonic() >= next_frame and _is_terminal(sys.stderr):
            next_frame = monotonic() + _SECONDS_BETWEEN_FRAMES
            shown = f"deriving [{'#' * int(share * _BAR_WIDTH):<{_BAR_WIDTH}}] {share:4.0%}"
            print("\r" + shown, end="", file=sys.stderr, flush=True)

    token = progress.watcher.set(show)
    try:
        yield
    finally:
        progress.watcher.reset(token)
        if shown:
            # The terminal may have echoed ^C after the bar.
            print("\r" + " " * len(shown + "^C") + "\r", end="", file=sys.stderr, flush=True)
