"""A logistic mixed model, fitted by maximising the corrected likelihood.

The data say who saw a doctor in each year of the RAND Health Insurance Experiment, as statsmodels ships
them. A few yes-or-no answers say little about a person's own intercept, so plain Laplace is biased.
"""

import warnings

import numpy as np
from scipy import optimize, sparse
from statsmodels.datasets import randhie

import tensorlap as tl

NAMES = ["intercept", "coinsurance", "diseases", "sd"]


def records():
    """The responses, the fixed effects' covariates, and the person of each of the first 2,000 records."""
    data = randhie.load_pandas()
    covariates, visited = data.exog[:2000], data.endog[:2000] > 0
    # The data carry no identifiers. A run of records with equal covariates is taken as one person.
    person = covariates.ne(covariates.shift()).any(axis=1).cumsum() - 1
    X = np.column_stack([np.ones(len(person)), covariates.lncoins, covariates.disea / 10])
    return visited.to_numpy(), X, person.to_numpy()


def integrate(parameters, visited, X, person, corrections):
    """Integrates the random intercepts out, at given fixed effects and standard deviation."""
    *fixed, sd = parameters
    indicators = sparse.eye_array(person.max() + 1, format="csr")[person]
    model = tl.glm(indicators, visited, family="binomial", offset=X @ fixed, prior_precision=sd**-2)
    return tl.laplace(model, corrections=corrections)


def maximise(data, corrections):
    # A fixed number of corrections keeps the objective smooth. Only the final fit's verdict matters.
    with warnings.catch_warnings(action="ignore", category=tl.SettlingWarning):
        best = optimize.minimize(
            lambda parameters: -integrate(parameters, *data, corrections).log_integral / len(data[0]),
            [0, 0, 0, 1],
            method="L-BFGS-B",
            bounds=[(None, None)] * 3 + [(0.1, 3)],
        )
    return best.x


def main():
    data = records()
    plain, corrected = maximise(data, corrections=0), maximise(data, corrections=2)
    print(f"{'':<12}{'plain':>10}{'corrected':>10}")
    for name, before, after in zip(NAMES, plain, corrected):
        print(f"{name:<12}{before:>10.4f}{after:>10.4f}")
    print(f"\n{integrate(corrected, *data, corrections=None)}")
    return plain, corrected


if __name__ == "__main__":
    main()
