"""`tensorlap list`."""

from textwrap import indent

from tensorlap.api import Formulas, load
from tensorlap.cli.terminal import table
from tensorlap.meaning.files import bundled_names, bundled_text


def run(file: str | None) -> int:
    if file is None:
        print(table([(name, _first_comment(bundled_text(name))) for name in bundled_names()]))
    else:
        print(_contents(load(file)))
    return 0


def _first_comment(text: str) -> str:
    return next((line.lstrip("# ") for line in text.splitlines() if line.startswith("#")), "")


def _contents(formulas: Formulas) -> str:
    inputs = [
        (name, f"{name}1, {name}2, ..." if is_mapping else name)
        for name, is_mapping in formulas.inputs.items()
    ]
    sections = {
        "names": table(list(formulas.names.items())),
        "inputs, and their keys in a data file": table(inputs),
        "checks": "\n".join(formulas.claims),
    }
    return "\n\n".join(f"{title}:\n{indent(body or 'none', '  ')}" for title, body in sections.items())
