"""What `infer()` returns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from penrrr import text
from penrrr.core.data import Data
from penrrr.core.estimate import Estimate
from penrrr.core.moments import Moments
from penrrr.core.threads import workers
from penrrr.errors import InputError, check_choice
from penrrr.inference.adjustment import Adjustment
from penrrr.inference.correction import Coefficients, Correction
from penrrr.inference.correlated import Correlations, check_correlation, regroup
from penrrr.inference.linear import Linear
from penrrr.inference.study import Inference, Names, cell

TERM_COLUMNS = ["statistic", "df", "pvalue", "qvalue"]
_JUST_ABOVE_ZERO = 1e-9  # in standard errors


def check_alpha(alpha: Any) -> float:
    if not (isinstance(alpha, Real) and 0 < float(alpha) < 1):
        raise InputError(f"alpha must lie between 0 and 1, as 0.05 does for 95%; got {alpha!r}.")
    return float(alpha)


def critical(alpha: float, freedom: np.ndarray) -> np.ndarray:
    """Half the width of an interval, in standard errors."""
    t = -special.stdtrit(np.minimum(freedom, 1e9), check_alpha(alpha) / 2)
    return np.where(np.isinf(freedom), -special.ndtri(alpha / 2), t)


def qvalues(pvalues: np.ndarray) -> np.ndarray:
    """Benjamini and Hochberg's, among the tests that could be made."""
    from scipy.stats import false_discovery_control

    adjusted, tested = np.full(pvalues.shape, np.nan), ~np.isnan(pvalues)
    adjusted[tested] = false_discovery_control(pvalues[tested].clip(0, 1))
    return adjusted


@dataclass(frozen=True, repr=False, eq=False)
class CoefTest(Inference):
    """Corrected estimates of the coefficients, and tests of each term and of each coefficient.

    What the data cannot identify, such as one of two equal columns, is NaN.

    Attributes
    ----------
    params, bse : DataFrame
        The estimates, free of the penalty and the rank limit, and their standard errors. Under
        the sandwich, each p-value and interval is also checked against a pooled variance.
    df : DataFrame
        The degrees of freedom of each one's t distribution.
    cov_type : {"robust", "cluster", "nonrobust"}
    """

    params: pd.DataFrame
    bse: pd.DataFrame
    df: pd.DataFrame
    cov_type: str
    method: str
    labels: Callable[[], pd.DataFrame]  # of `pairs`
    coefficients: Coefficients
    title = "Tests of the Terms and Their Coefficients"

    def copy(self) -> "CoefTest":
        """The same, with tables that can be changed without changing these."""
        tables = {name: getattr(self, name).copy() for name in ("table", "params", "bse", "df")}
        return replace(self, **tables)

    @property
    def terms(self) -> pd.DataFrame:
        """Each term's F `statistic`, its numerator `df`, its `pvalue` and its `qvalue`.

        With ``correlation=`` a row is a set of terms, which `members` lists.
        """
        return self.table.copy()

    @property
    def tvalues(self) -> pd.DataFrame:
        """`params` over `bse`."""
        return self.params / self.bse

    @property
    def pvalues(self) -> pd.DataFrame:
        """Each coefficient's two-sided p-value, which is not always that of its `tvalues`."""
        return self._table(self.coefficients.pvalues)

    def _table(self, values: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(values, self.params.index, self.params.columns)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Intervals of level 1 − alpha: ``["lower"]`` and ``["upper"]`` are shaped like `coef`.

        An interval excludes 0 exactly when its p-value is below alpha.
        """
        found = self.coefficients
        by_model = found.model_se * critical(alpha, found.model_df)
        half = np.maximum(by_model, found.se * critical(alpha, found.df))
        size, side = np.abs(found.estimate), np.where(found.estimate < 0, -1.0, 1.0)
        # Where another test gave the p-value, it decides on which side of 0 the nearer end lies.
        near = size - half
        near = np.where(found.retested < alpha, np.maximum(near, _JUST_ABOVE_ZERO * found.se), near)
        near = np.where(found.retested >= alpha, np.minimum(near, 0.0), near)
        lower, upper = np.sort([side * near, side * (size + half)], axis=0) + 0.0
        return pd.concat({"lower": self._table(lower), "upper": self._table(upper)}, axis=1)

    @cached_property
    def _pairs(self) -> pd.DataFrame:
        bounds, pvalues = self.conf_int(), self.pvalues.to_numpy()
        values = {"estimate": self.params, "se": self.bse, "statistic": self.tvalues, "df": self.df}
        values |= {"pvalue": pvalues, "qvalue": qvalues(pvalues)}
        values |= {side: bounds[side] for side in ("lower", "upper")}
        return self.labels().assign(**{name: np.ravel(each) for name, each in values.items()})

    @property
    def pairs(self) -> pd.DataFrame:
        """A row for each column and response, with its 95% interval and q-value among all pairs."""
        return self._pairs.copy()

    @property
    def note(self) -> str:
        return self.method

    def _ranked(self) -> pd.DataFrame:
        return self.table[TERM_COLUMNS].sort_values(
            ["pvalue", "statistic"], ascending=[True, False]
        )

    def _parts(self, most: int) -> tuple[str, list[text.Block], list[str]]:
        title, blocks, notes = super()._parts(most)
        shown = self._pairs.sort_values("pvalue", kind="stable").head(most)
        fields = ["estimate", "se", "pvalue", "qvalue", "lower", "upper"]
        rows = [
            [str(row["column"]), str(row["response"]), *(cell(f, row[f]) for f in fields)]
            for _, row in shown.iterrows()
        ]
        header = ["", "response", "coef", "std err", "P>|t|", "q", "[0.025", "0.975]"]
        said = "The coefficients shown are those of least p-value; .pairs has all."
        notes += [said] * (len(shown) < len(self._pairs))
        return title, [*blocks, text.Block(rows, "llrrrrrr", header)], notes


def _method(model: Linear, cov_type: str, sets: bool) -> str:
    given = "the strong terms and a background of weak ones" if model.wide else "all other terms"
    clusters = "groups" if model.data.series is None else "runs of rows"
    covariance = {
        "robust": "sandwich covariance",
        "cluster": f"sandwich covariance over {model.clusters.count:,} {clusters}",
        "nonrobust": "classical covariance",
    }[cov_type]
    return (
        f"The null hypothesis is that a {'set of terms' if sets else 'term'} affects no response, "
        f"given {given} ({covariance}). The q-values allow for testing all of them. A p-value "
        "or an interval does not allow for its term having been selected."
    )


def infer(
    source: Data | Moments,
    fit: Estimate,
    names: Names,
    cov_type: str | None,
    correlation: float | None,
) -> CoefTest:
    check_choice(cov_type, "cov_type", [None, "robust", "nonrobust"])
    least = None if correlation is None else check_correlation(correlation)
    if isinstance(source, Moments) and cov_type == "robust":
        raise InputError(
            "The sandwich covariance needs the rows in memory, but this fit was made on Dask data. "
            "Its sums give cov_type='nonrobust'."
        )
    if isinstance(source, Moments) or cov_type == "nonrobust":
        cov_type = "nonrobust"
    else:
        cov_type = "robust" if source.clusters is None else "cluster"
    with workers(1):
        model = Linear(source, fit, cov_type != "nonrobust")
        X, layout, index = model.predictors.X, source.layout, names.term_index
        found = Correction(Adjustment(model, X, layout))
        method = _method(model, cov_type, least is not None)
        moved, untested = names.moved_columns, names.moved_terms(layout)
        if moved.any():
            found.pairs[:, moved] = found.tests[untested] = np.nan
            method += (
                f" {text.listing(names.columns[moved])} would be tested where a variable is 0, far "
                "from its data. To test them, center() that variable."
            )
        tests, members = found.tests, {}
        if least is not None:
            sets = Correlations(model.data, model.predictors).sets(least)
            if len(sets) < len(tests):
                tests = Correction(Adjustment(model, *regroup(X, layout, sets))).tests[: len(sets)]
                tests[[untested[terms].all() for terms in sets]] = np.nan
            members["members"] = [[names.terms[term] for term in terms] for terms in sets]
            index = pd.Index([text.listing(each, 3) for each in members["members"]], name="terms")
    table = pd.DataFrame(np.column_stack([tests, qvalues(tests[:, 2])]), index, TERM_COLUMNS)
    pairs = Coefficients(*found.pairs)
    for in_units in pairs.estimate, pairs.model_se, pairs.se:
        in_units *= model.predictors.scale[:, None]
    params, bse, df = (
        pd.DataFrame(each, names.columns, names.responses, copy=True)
        for each in (pairs.estimate, pairs.se, pairs.df)
    )
    labels = partial(names.pairs, layout)
    return CoefTest(
        table.assign(**members), source.n, params, bse, df, cov_type, method, labels, pairs
    )
