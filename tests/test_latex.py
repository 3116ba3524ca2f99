"""What `latex()` gives is what an author would print: it parses back, and it compiles."""

import shutil
import subprocess

import pytest

import tensorlap as tl

FORMULAS = tl.parse("""
use fully_exponential
assume h_i = O(n^-2)
index a in N
function K_rs symmetric
tensor A_ij, X_ai, v2_i
scalar sigma2, rate
""")
EXPANSIONS = [
    FORMULAS.expand(text)
    for text in (
        "a1",
        "a2",
        "c",
        "coefficient(log(correction), n^-3)",
        "a1star + O(n^(-3/2))",
        "hstar^αβ D_γ[K_ii] sigma2^2 / sqrt(rate)",
        "sum_a exp(X_ai v2_i) logdet(A_ij + delta_ij) pi / N",
        "h_ij - h_ji",
    )
]


def test_the_first_correction_as_an_author_would_print_it():
    assert EXPANSIONS[0][0].latex() == r"-\frac{1}{8} h_{ijkl} h^{ij} h^{kl}"


@pytest.mark.parametrize("expansion", EXPANSIONS, ids=range(len(EXPANSIONS)))
def test_latex_parses_back(expansion):
    assert FORMULAS.expand(expansion.latex()) == expansion
    assert expansion._repr_latex_() == f"$\\displaystyle {expansion.latex()}$"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_and_fits_the_page(tmp_path):
    body = "\n\n".join(f"\\[ {expansion.latex()} \\]" for expansion in EXPANSIONS[:3] + EXPANSIONS[4:])
    preamble = "\\documentclass{article}\\usepackage{amsmath}\\setlength{\\textwidth}{16cm}"
    (tmp_path / "terms.tex").write_text(f"{preamble}\\begin{{document}}\n{body}\n\\end{{document}}")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "terms.tex"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert "Overfull \\hbox" not in log
