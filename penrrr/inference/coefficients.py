"""`infer()`, and the tables that it returns."""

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
from penrrr.inference.adjustment import Adjustment, adjust
from penrrr.inference.correlated import TermCorrelations, check_correlation, regroup
from penrrr.inference.debiasing import CoefficientEstimates, debias, term_tests
from penrrr.inference.model_labels import ModelLabels
from penrrr.inference.model_under_test import ModelUnderTest
from penrrr.inference.result_table import Inference, format_cell
from penrrr.inference.wald import LARGEST_DF, FTest

#: The columns of the table of the terms' tests.
TERM_COLUMNS = ["statistic", "df", "pvalue", "qvalue"]

_JUST_ABOVE_ZERO = 1e-9  # in standard errors
_NAMED_MEMBERS = 3  # the label of a set of terms names no more of them


def check_alpha(alpha: Any) -> float:
    if not (isinstance(alpha, Real) and 0 < float(alpha) < 1):
        raise InputError(f"alpha must lie between 0 and 1, as 0.05 does for 95%; got {alpha!r}.")
    return float(alpha)


def critical_value(alpha: float, df: np.ndarray) -> np.ndarray:
    """Half the width of a t interval, in standard errors. An infinite `df` gives a z interval."""
    tail = check_alpha(alpha) / 2
    # The quantile is slow, and the responses often share their degrees of freedom.
    which, distinct = pd.factorize(df.ravel(), use_na_sentinel=False)
    t = -special.stdtrit(np.minimum(distinct, LARGEST_DF), tail)
    return np.where(np.isinf(distinct), -special.ndtri(tail), t)[which].reshape(df.shape)


def _qvalues(pvalues: np.ndarray) -> np.ndarray:
    """Benjamini and Hochberg's q-values, among the tests that could be made."""
    from scipy.stats import false_discovery_control

    tested = ~np.isnan(pvalues)
    qvalues = np.full(pvalues.shape, np.nan)
    qvalues[tested] = false_discovery_control(pvalues[tested].clip(0, 1))
    return qvalues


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
    method: str  # what the tests mean, in words
    labels: Callable[[], pd.DataFrame]  # makes the labels of `pairs`, which may never be needed
    coefficients: CoefficientEstimates
    title = "Tests of the Terms and Their Coefficients"

    def copy(self) -> "CoefTest":
        """A copy whose tables can be changed without changing these."""
        return replace(
            self,
            table=self.table.copy(),
            params=self.params.copy(),
            bse=self.bse.copy(),
            df=self.df.copy(),
        )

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
        estimate, model_se, model_df, se, df, retested = self.coefficients
        half_width = np.maximum(
            model_se * critical_value(alpha, model_df), se * critical_value(alpha, df)
        )
        # The ends are found for the estimate's size, and then take its sign.
        far = np.abs(estimate) + half_width
        near = np.abs(estimate) - half_width
        # Where another test gave the p-value, it decides on which side of 0 the nearer end lies.
        near = np.where(retested < alpha, np.maximum(near, _JUST_ABOVE_ZERO * se), near)
        near = np.where(retested >= alpha, np.minimum(near, 0.0), near)
        sign = np.where(estimate < 0, -1.0, 1.0)
        lower, upper = np.sort([sign * near, sign * far], axis=0) + 0.0  # −0.0 becomes 0.0
        return pd.concat({"lower": self._table(lower), "upper": self._table(upper)}, axis=1)

    @cached_property
    def _pairs(self) -> pd.DataFrame:
        bounds = self.conf_int()
        pvalues = self.pvalues.to_numpy()
        tables = {
            "estimate": self.params,
            "se": self.bse,
            "statistic": self.tvalues,
            "df": self.df,
            "pvalue": pvalues,
            "qvalue": _qvalues(pvalues),
            "lower": bounds["lower"],
            "upper": bounds["upper"],
        }
        return self.labels().assign(**{name: np.ravel(table) for name, table in tables.items()})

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
        header = ["", "response", "coef", "std err", "P>|t|", "q", "[0.025", "0.975]"]
        rows = []
        for _, pair in shown.iterrows():
            cells = [format_cell(field, pair[field]) for field in fields]
            rows.append([str(pair["column"]), str(pair["response"]), *cells])
        blocks.append(text.Block(rows, "llrrrrrr", header))
        if len(shown) < len(self._pairs):
            notes.append("The coefficients shown are those of least p-value; .pairs has all.")
        return title, blocks, notes


def infer(
    source: Data | Moments,
    fit: Estimate,
    labels: ModelLabels,
    cov_type: str | None,
    correlation: float | None,
    progress: bool | None,
) -> CoefTest:
    """Estimate and test every coefficient, and test every term, or set of correlated terms."""
    check_choice(cov_type, "cov_type", [None, "robust", "nonrobust"])
    check_choice(progress, "progress", [None, True, False])
    if correlation is not None:
        correlation = check_correlation(correlation)
    cov_type = _covariance_type(source, cov_type)
    layout = source.layout
    with workers(1, progress) as team:
        model = ModelUnderTest(source, fit, robust=cov_type != "nonrobust", bar=team.bar)
        adjustment = adjust(model, model.design, layout)
        coefficients, tests = debias(adjustment)
        if correlation is None:
            table = _test_table(tests, labels.moved_terms(layout), labels.term_index)
        else:
            table = _table_of_sets(adjustment, tests, labels, correlation)

    moved = labels.moved_columns
    for values in coefficients:
        values[moved] = np.nan
    for values in (coefficients.estimate, coefficients.model_se, coefficients.se):
        values *= model.design.x_scale[:, None]  # back to the columns' own units

    def labelled(values: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(values, labels.columns, labels.responses, copy=True)

    return CoefTest(
        table=table,
        n=source.n,
        params=labelled(coefficients.estimate),
        bse=labelled(coefficients.se),
        df=labelled(coefficients.df),
        cov_type=cov_type,
        method=_describe_method(model, labels.columns[moved], of_sets=correlation is not None),
        labels=partial(labels.pairs, layout),
        coefficients=coefficients,
    )


def term_table(
    source: Data | Moments, fit: Estimate, labels: ModelLabels
) -> tuple[pd.DataFrame, str]:
    """The `terms` and the `note` of `infer` with its default options, and nothing else."""
    layout = source.layout
    with workers(1):
        model = ModelUnderTest(source, fit, robust=_covariance_type(source, None) != "nonrobust")
        tests = term_tests(adjust(model, model.design, layout))
    table = _test_table(tests, labels.moved_terms(layout), labels.term_index)
    return table, _describe_method(model, labels.columns[labels.moved_columns], of_sets=False)


def _covariance_type(source: Data | Moments, requested: str | None) -> str:
    """The covariance that is used: "nonrobust", "robust" or "cluster"."""
    if isinstance(source, Moments):
        if requested == "robust":
            raise InputError(
                "The sandwich covariance needs the rows in memory, but this fit was made on Dask "
                "data. Its sums give cov_type='nonrobust'."
            )
        return "nonrobust"
    if requested == "nonrobust":
        return "nonrobust"
    return "robust" if source.clusters is None else "cluster"


def _test_table(tests: FTest, is_moved: np.ndarray, index: pd.Index) -> pd.DataFrame:
    """The tests with their q-values. Those at a moved origin are blank."""
    statistic, df, pvalue = (np.where(is_moved, np.nan, values) for values in tests)
    values = np.column_stack([statistic, df, pvalue, _qvalues(pvalue)])
    return pd.DataFrame(values, index=index, columns=TERM_COLUMNS)


def _table_of_sets(
    adjustment: Adjustment, of_terms: FTest, labels: ModelLabels, correlation: float
) -> pd.DataFrame:
    """The tests of the sets of correlated terms, with their members."""
    model = adjustment.model
    layout = model.data.layout
    # A large X has too many pairs of terms to go through them all.
    around = np.array(adjustment.background.strong, int) if model.is_large else None
    sets = TermCorrelations(model.data, model.design, model.bar).sets(correlation, around)
    tests = of_terms
    if len(sets) < layout.n_groups:
        reader, grouping = regroup(model.design, layout, sets)
        with_minor_components = term_tests(adjust(model, reader, grouping))
        tests = FTest(*(values[: len(sets)] for values in with_minor_components))

    term_is_moved = labels.moved_terms(layout)
    set_is_moved = np.array([term_is_moved[terms].all() for terms in sets])
    members = [[labels.terms[term] for term in terms] for terms in sets]
    index = pd.Index([text.listing(names, _NAMED_MEMBERS) for names in members], name="terms")
    return _test_table(tests, set_is_moved, index).assign(members=members)


def _describe_method(model: ModelUnderTest, moved_columns: pd.Index, of_sets: bool) -> str:
    """The note under the table of tests."""
    if not model.robust:
        covariance = "classical covariance"
    elif model.data.clusters is None:
        covariance = "sandwich covariance"
    else:
        clusters = "groups" if model.data.series is None else "runs of rows"
        covariance = f"sandwich covariance over {model.clusters.count:,} {clusters}"
    tested = "set of terms" if of_sets else "term"
    given = "the strong terms and a background of weak ones" if model.is_wide else "all other terms"
    if model.is_large:
        given = "the strong terms and the leading principal components of X"
        covariance += ", with genomic control"
    note = (
        f"The null hypothesis is that a {tested} affects no response, given {given} "
        f"({covariance}). The q-values allow for testing all of them. A p-value or an interval "
        "does not allow for its term having been selected."
    )
    if model.is_large:
        note += " A term that is correlated with a weak true one can pass as well."
    if len(moved_columns):
        note += (
            f" {text.listing(moved_columns)} would be tested where a variable is 0, far from its "
            "data. To test them, center() that variable."
        )
    return note
