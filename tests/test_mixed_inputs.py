"""What `glmm` accepts, what it refuses, and what it gives back."""

import pickle
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from oracles_mixed import clustered, crossed
from scipy.special import expit

import tensorlap as tl

pytestmark = pytest.mark.filterwarnings("error")
DATA = clustered(groups=40, slope=0.8, seed=3)
MODEL = "y ~ x + (1|g)"


def numbers(fit):
    return np.concatenate([fit.coef, fit.se, *fit.sd.values(), [fit.log_likelihood]])


def assert_same(first, second):
    np.testing.assert_allclose(numbers(first), numbers(second), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    "change",
    [
        lambda d: d.assign(g="site " + d.g.astype(str)),
        lambda d: d.assign(g=pd.Categorical(d.g, range(50, -1, -1))),
        lambda d: d.assign(g=d.g * 1e10 + 0.5),
        lambda d: d.assign(g=pd.Timestamp("2020") + pd.to_timedelta(d.g, "D")),
        lambda d: d.assign(g=[k if k % 2 else str(k) for k in d.g]),
        lambda d: d.assign(y=d.y == 1),
        lambda d: d.assign(y=np.where(d.y, "Yes", "no")),
        lambda d: d.assign(y=pd.Categorical(np.where(d.y, "ill", "well"), ["well", "unknown", "ill"])),
        lambda d: d.convert_dtypes(),
        lambda d: d.astype(object),
        lambda d: d.sample(frac=1, random_state=0).set_axis([7] * len(d)),
        lambda d: d.assign(unused=np.nan),
        lambda d: d.to_dict("list"),
    ],
)
def test_the_form_of_the_data_changes_nothing(change):
    data = change(DATA)
    fit, expected = tl.glmm(MODEL, data), tl.glmm(MODEL, DATA)
    assert_same(fit, expected)
    np.testing.assert_allclose(np.sort(fit.predict(data)), np.sort(expected.predict(DATA)), atol=1e-5)


def test_uncentred_covariates_change_nothing():
    moved = DATA.assign(x=2e6 + 1e3 * DATA.x)
    fit, other = (tl.glmm("y ~ x + I(x^2) + (x|g)", data) for data in (DATA, moved))
    assert other.log_likelihood == pytest.approx(fit.log_likelihood, abs=1e-6)
    assert 1e6 * other.se.iloc[2] == pytest.approx(fit.se.iloc[2], rel=1e-4)
    assert 1e3 * other.sd["g"][1] == pytest.approx(fit.sd["g"][1], rel=1e-5)
    np.testing.assert_allclose(other.predict(moved), fit.predict(DATA), atol=1e-6)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("y ~ x + (x||g)", "y ~ x + (1|g) + (0 + x|g)"),
        ("y ~ (1|g) - 1 + x", "y ~ 0 + x + (1 | g)"),
        ("y ~ (1|g)", "y ~ 1 + (1|g)"),
        ("y ~ x + (1|tens/units)", "y ~ x + (1|tens) + (1|g)"),
        ("y ~ x + (1|tens:units)", MODEL),
        ("y > 0.5 ~ x + (1|g)", MODEL),
        ("I(y == 1) ~ x + (1|g)", MODEL),
        ("cbind(y, 1 - y) ~ x + (1|g)", MODEL),
        ("y ~ dose.mg + (1|`the site`)", MODEL),
        ("y ~ I(small^2) + (1|g)", "y ~ square + (1|g)"),
        ("factor(y) ~ as.factor(units) + (1|factor(g))", "y ~ C(units) + (1|g)"),
        ("y ~ flag:x + (0 + flag|g)", "y ~ C(flag):x + (0 + C(flag)|g)"),
        ("y ~ 0 + I((x > 0) == TRUE) + (1|g)", "y ~ 0 + C(flag) + (1|g)"),
        ("y ~ I(0 + flag + (x > 1)) + (1|g)", "y ~ score + (1|g)"),
        ("y ~ decimal + (1|g)", MODEL),
        ("y ~ factor(units) + (1|g)", "y ~ C(units) + (1|g)"),
    ],
)
def test_spellings(typed, meant):
    data = DATA.assign(tens=DATA.g // 4, units=DATA.g % 4, small=(DATA.g % 20).astype("int8"))
    data = data.assign(**{"dose.mg": data.x, "the site": data.g, "square": (data.g % 20) ** 2})
    data = data.assign(flag=data.x > 0, score=np.digitize(data.x, [0, 1]), decimal=data.x.map(Decimal))
    assert_same(tl.glmm(typed, data), tl.glmm(meant, data))


def test_trials_are_rows_added_up():
    data = DATA.assign(x=DATA.x > 0)
    counts = data.groupby(["g", "x"]).y.agg(y="sum", n="size").reset_index()
    by_row, fit = tl.glmm(MODEL, data), tl.glmm(MODEL, counts, trials="n")
    np.testing.assert_allclose(numbers(fit)[:-1], numbers(by_row)[:-1], rtol=1e-3)
    assert_same(fit, tl.glmm(MODEL, counts, trials=counts.n.to_numpy()))


def test_rows_with_no_trials_change_nothing():
    data = DATA.assign(
        f=np.array(list("pqr"))[DATA.index % 3], n=lambda d: 1 * (d.f != "p"), y=lambda d: d.y * d.n
    )
    assert_same(tl.glmm("y ~ f + (1|g)", data, trials="n"), tl.glmm("y ~ f + (1|g)", data[data.n > 0]))


def test_large_integers_do_not_overflow():
    data = DATA.assign(x=(1e10 * DATA.x).astype("int64"))
    assert_same(*(tl.glmm("y ~ I(x^2) + (1|g)", each) for each in (data, data.astype(float))))


def test_offsets():
    data = clustered("poisson").assign(time=lambda d: np.exp(2 + 3 * d.x), o=lambda d: np.log(d.time))
    without = tl.glmm(MODEL, data, "poisson")
    for text, offset in [(MODEL, "o"), (MODEL, data.o.to_numpy()), (MODEL + " + offset(log(time))", None)]:
        fit = tl.glmm(text, data, "poisson", offset=offset)
        np.testing.assert_allclose(without.coef - fit.coef, [2, 3], atol=1e-4)
        given = offset if np.ndim(offset) else None
        np.testing.assert_allclose(fit.predict(data, offset=given), without.predict(data), rtol=1e-3)
        if np.ndim(offset):
            with pytest.raises(tl.TensorlapError, match="needs an `offset`"):
                fit.predict(data)


def test_missing_values_are_dropped_and_counted():
    data = DATA.assign(f=np.where(DATA.index % 2, "odd", "even"), o=0.0).astype({"y": "Int64", "g": object})
    data.loc[0, "y"], data.loc[1, "x"], data.loc[2, "g"], data.loc[3, "o"] = pd.NA, np.nan, None, np.nan
    data.loc[0, "f"] = "only here"
    before = data.copy()
    fit = tl.glmm("y ~ x + f + (1|g)", data, offset="o")
    assert_same(fit, tl.glmm("y ~ x + f + (1|g)", data[4:]))
    assert (fit.dropped, fit.rows) == (4, len(data) - 4)
    assert "4 dropped" in str(fit)
    pd.testing.assert_frame_equal(data, before)


def test_predictions():
    fit = pickle.loads(pickle.dumps(tl.glmm("y ~ x + (x|g)", DATA)))
    new = pd.DataFrame({"x": [2, 2, np.nan, 2], "g": [5, 999, 5, None]}, index=list("abcd"))
    average = fit.coef @ [1, 2]
    expected = pd.Series([average + fit.effects["g"].loc[5] @ [1, 2], average, np.nan, average], new.index)
    pd.testing.assert_series_equal(fit.predict(new, scale="link"), expected, check_names=False)
    np.testing.assert_allclose(fit.predict(new), expit(expected))


def test_new_data_may_hold_the_same_values_in_other_types():
    data = DATA.assign(k=pd.Categorical(np.array([1, 2, 10])[DATA.index % 3]), flag=DATA.index % 2 == 0)
    fit = tl.glmm("y ~ x + k + flag + offset(scale(x)) + (1|g)", data)
    for types in ({"k": int, "g": str, "flag": int}, {"k": str, "g": float, "x": "category"}, {"k": float}):
        np.testing.assert_allclose(fit.predict(data[::20].astype(types)), fit.predict(data)[::20])
    with pytest.raises(tl.TensorlapError, match="`x` must hold numbers"):
        fit.predict(data.assign(x="high"))


def test_predictions_remember_categories_and_scales():
    data = DATA.assign(f=np.array(list("pqr"))[DATA.index % 3], tens=DATA.g // 4, units=DATA.g % 4)
    fit = tl.glmm("y ~ scale(x) + f + (1|tens:units)", data)
    np.testing.assert_allclose(fit.predict(data[5:6]), fit.predict(data)[5:6])
    assert (
        fit.predict(data.assign(units=9), scale="link").sub(fit.predict(data, scale="link")).abs().min() > 0
    )
    with pytest.raises(tl.TensorlapError, match="`f` is s in row 0, but the fit has no such category"):
        fit.predict(data.assign(f="s"))
    with pytest.raises(tl.TensorlapError, match="no column `units`"):
        fit.predict(data.drop(columns="units"))


@pytest.mark.parametrize(
    ("formula", "arguments", "message"),
    [
        ("y ~ x %in% g + (1|g)", {}, "`%in%` is not read"),
        ("y ~ dosage + (1|g)", {}, "no column `dosage`. Did you mean `dose`"),
        ("y ~ log(dosage) + (1|g)", {}, "no column `dosage`"),
        ("y ~ x + (1|G)", {}, "no column `G`. Did you mean `g`"),
        (MODEL, {"trials": "m"}, "no column `m`"),
        ("y ~ x + dose + (1|g)", {}, "collinear: `dose` is a combination of `Intercept`, `x`"),
        ("y ~ x + one + (1|g)", {}, "collinear: `one` is a combination of `Intercept`"),
        ("y ~ x + (x + dose|g)", {}, "random effects of `g` are collinear"),
        ("x > 0 ~ x + (1|g)", {}, "separation.* by .*`x`"),
        ("y ~ x + rare + (1|g)", {}, "separation.* by `rare`"),
        ("y ~ x + rare + (1|g)", {"family": "poisson"}, "separation.* by `rare`"),
        ("one ~ x + (1|g)", {}, "`one` never varies"),
        ("odd ~ x + (1|g)", {}, "separation: `odd` never varies within a level of `g`"),
        ("y ~ x + (1|one)", {}, "`one` has only one level"),
        ("y ~ x + (1|row)", {}, "`row` has one level for each row"),
        ("y ~ x + (1|g) + (1|twin)", {}, "`g` and `twin` group the rows alike"),
        ("y ~ x + (odd|g)", {}, "does not vary within the levels"),
        ("y ~ x + (1|g) + (x|g)", {}, "repeated"),
        ("g ~ x + (1|g)", {}, r"`g` is 2 in row \d+, but a binomial response is at most `trials`"),
        ("x ~ (1|g)", {"family": "poisson"}, "`x` is .* in row 0, but a poisson response is a whole number"),
        ("twin ~ x + (1|g)", {}, "two categories"),
        ("y ~ log(x) + (1|g)", {}, r"`log\(x\)` is nan in row"),
        ("y ~ nothing(x) + (1|g)", {}, "cannot be evaluated"),
        ("y ~ x + empty + (1|g)", {}, "`empty` has no values"),
        ("y ~ I(rare + (x > 0)) + (1|g)", {}, "to count conditions"),
        ("y ~ I(x > 0 & odd) + (1|g)", {}, "brackets round each comparison"),
        ("y ~ x + C(one) + (1|g)", {}, "only one value"),
        ("y ~ . + (1|g)", {}, "Name them"),
        ("y ~ x + I(x.astype('float32')) + (1|g)", {}, "collinear"),
        ("y ~ x + (1|row)", {"family": "negative_binomial"}, "cannot be told from"),
        ("y ~ x", {}, "no random term"),
        ("~ x + (1|g)", {}, "a response"),
        ("y ~ x + (1|g", {}, "brackets"),
        ("y ~ x + 1|g", {}, "own brackets"),
        ("y ~ x * (1|g)", {}, "own brackets"),
        ("y ~ x + (1|g + odd)", {}, "a group is a column"),
        ("y ~ x + (0|g)", {}, "no effects"),
        (MODEL, {"family": "poison"}, "Did you mean `poisson`"),
        (MODEL, {"family": "poisson", "trials": 3}, "binomial family"),
        (MODEL, {"offset": [1, 2]}, "`offset` has shape"),
        (MODEL, {"offset": DATA.x[::-1]}, "label their rows differently"),
        (MODEL, {"corrections": 3}, "0, 1, 2 or None"),
    ],
)
def test_refusals_name_the_cause(formula, arguments, message):
    data = DATA.assign(dose=3 + 2 * DATA.x, one=1, row=DATA.index, odd=DATA.g % 2, empty=np.nan)
    data = data.assign(rare=(data.y == 0) & (data.x > 1), twin="t" + data.g.astype(str))
    with pytest.raises(tl.TensorlapError, match=message):
        tl.glmm(formula, data, **arguments)


@pytest.mark.parametrize(
    ("levels", "corrections", "message"), [(11_000, None, "limit is 10,000"), (200, 2, "Ask for 1")]
)
def test_too_many_joined_effects_are_refused(levels, corrections, message):
    with pytest.raises(tl.TensorlapError, match=message):
        tl.glmm("y ~ x + (1|a) + (1|b)", crossed("logit", levels, 4, 3, (1, 1)), corrections=corrections)


def test_jax_is_not_imported():
    code = (
        "import sys, tensorlap as tl;"
        "tl.glmm('y ~ (1|g)', {'y': [0, 1, 3, 4, 2, 9], 'g': [1, 1, 2, 2, 3, 3]}, 'poisson');"
        "sys.exit('jax' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
