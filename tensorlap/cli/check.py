"""`tensorlap check`."""

import sys
from collections.abc import Sequence

from tensorlap.api import load
from tensorlap.checking.report import Report, Verdict
from tensorlap.cli.terminal import painted, progress_bar
from tensorlap.meaning.files import bundled_names


def run(files: Sequence[str]) -> int:
    # Every file is read first, so that a mistyped name does not wait behind a long proof.
    chosen = [*map(load, files)] or [formulas for formulas in map(load, bundled_names()) if formulas.claims]
    verdicts: list[Verdict] = []
    for formulas in chosen:
        with progress_bar():
            report = formulas.check()
        for verdict in report:
            print(verdict.text(lambda status: painted(status, sys.stdout)), flush=True)
        verdicts += report
    whole = Report(verdicts)
    print(whole.summary)
    return 0 if whole else 1
