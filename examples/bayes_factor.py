"""A Bayes factor between two logistic regressions: did a new teaching method improve grades?

The data are Spector and Mazzeo's 32 students, as statsmodels ships them.
"""

import numpy as np
from statsmodels.datasets import spector

import tensorlap as tl

PRIOR_SD = 1.5


def designs():
    """The responses, and the covariates without and with the method. Standardised, so one prior suits all."""
    data = spector.load_pandas()
    full = ((data.exog - data.exog.mean()) / data.exog.std()).assign(intercept=1)
    return data.endog, full.drop(columns="PSI"), full


def main():
    improved, *covariates = designs()
    without, with_method = (
        tl.laplace(tl.glm(X, improved, family="binomial", prior_precision=PRIOR_SD**-2)) for X in covariates
    )
    print(f"Without the method\n{without}\n\nWith the method\n{with_method}\n")
    log_factor = with_method.log_integral - without.log_integral
    print(f"Bayes factor, plain Laplace: {np.exp(with_method.terms[0] - without.terms[0]):.3f}")
    print(f"Bayes factor, corrected:     {np.exp(log_factor):.3f} ± {with_method.error + without.error:.0%}")
    method = covariates[1].columns.get_loc("PSI")
    mode, mean, variance = (
        with_method.mode[method],
        with_method.mean[method],
        with_method.covariance[method, method],
    )
    print(f"The method's coefficient: mode {mode:.3f}, mean {mean:.3f}, sd {np.sqrt(variance):.3f}")
    return log_factor


if __name__ == "__main__":
    main()
