"""The bias of an estimated standard deviation, with crossed effects and few binary responses for each.

    python benchmarks/mixed_bias.py [REPLICATES]

Draws docs/mixed_bias.svg. Each of 60 subjects meets a few of 60 items, and each item as many subjects.
"""

import sys
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from timing import header, row

import tensorlap as tl

LEVELS, EACH, SDS = 60, (3, 5, 10), (0.5, 1, 1.5, 2, 3)
FITS = {"plain Laplace": 0, "default": None}


def replicate(each, sd, number):
    """For each way of fitting: the mean of the two standard deviations, and whether it is doubted."""
    random = np.random.default_rng([each, SDS.index(sd), number])
    subject = np.repeat(np.arange(LEVELS), each)
    item = (subject + np.tile(np.array([0, 1, 3, 7, 12, 20, 30, 44, 49, 53])[:each], LEVELS)) % LEVELS
    eta = sd * (random.normal(size=LEVELS)[subject] + random.normal(size=LEVELS)[item])
    data = {"y": random.logistic(size=len(eta)) < eta, "subject": subject, "item": item}
    with warnings.catch_warnings(action="ignore", category=tl.SettlingWarning):
        fits = [tl.glmm("y ~ (1|subject) + (1|item)", data, corrections=count) for count in FITS.values()]
    return [(np.mean(list(fit.sd.values())), bool(fit.doubts)) for fit in fits]


def main(replicates=100):
    figure, panels = plt.subplots(1, len(EACH), figsize=(9, 3.2), sharey=True, layout="constrained")
    header(
        "Responses for each", "True sd", *(f"Median bias, {name}" for name in FITS), "Default fits doubted"
    )
    for panel, each in zip(panels, EACH):
        results = np.array([[replicate(each, sd, k) for k in range(replicates)] for sd in SDS])
        bias = 100 * (results[..., 0] / np.array(SDS)[:, None, None] - 1)
        doubted = results[:, :, -1, 1].mean(axis=1)
        # Medians, since an estimate can be infinite. The band is the median's 95% interval.
        low, median, high = np.quantile(bias, 0.5 + np.array([-1, 0, 1]) * 0.98 / replicates**0.5, axis=1)
        for k, (name, marker) in enumerate(zip(FITS, "os")):
            panel.plot(SDS, median[:, k], marker=marker, label=name)
            panel.fill_between(SDS, low[:, k], high[:, k], alpha=0.15)
        for sd, middle, share in zip(SDS, median, doubted):
            row(each, sd, *(f"{value:+.0f}%" for value in middle), f"{share:.0%}")
            panel.text(sd, 0.02, f"{share:.0%}", transform=panel.get_xaxis_transform(), ha="center", size=8)
        panel.axhline(0, color="grey", linewidth=0.8)
        panel.set(
            title=f"{each} responses for each effect", xlabel="true standard deviation", xlim=(0.25, 3.25)
        )
        panel.margins(y=0.15)
    panels[0].set_ylabel("median bias, %")
    panels[-1].legend(frameon=False, loc="upper right")
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "fixed"})
    figure.savefig(
        Path(__file__).parents[1] / "docs" / "mixed_bias.svg", metadata={"Date": None, "Creator": None}
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
