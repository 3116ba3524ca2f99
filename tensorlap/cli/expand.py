"""`tensorlap expand`."""

import os
import re

from tensorlap.api import load
from tensorlap.cli.terminal import progress_bar
from tensorlap.errors import TensorlapError

_BYTES_BEFORE_SVG_TAG = 4096


def run(file: str, expression: str, latex: bool, draw: str | None) -> int:
    if draw is not None:
        _refuse_to_overwrite(draw)
    with progress_bar():
        expansion = load(file).expand(expression)
        if draw is not None:
            expansion.draw(draw)
    print(expansion.latex() if latex else expansion)
    return 0


def _refuse_to_overwrite(path: str) -> None:
    """Only an earlier picture may be replaced."""
    if not path.lower().endswith(".svg"):
        raise TensorlapError(f"--draw writes SVG, so it takes a name that ends in .svg, not `{path}`")
    if os.path.isfile(path):
        try:
            with open(path, "rb") as existing:
                start = existing.read(_BYTES_BEFORE_SVG_TAG)
        except OSError as error:
            raise TensorlapError(f"cannot replace {path}: {error.strerror}") from None
        if start and not re.match(rb"[^\w#]*<(svg|[?!].*<svg)", start, re.DOTALL):
            raise TensorlapError(f"{path} exists and is not an SVG picture. Choose another name for --draw")
