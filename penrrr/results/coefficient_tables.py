"""A fit's coefficients and components, as labelled tables in the data's own units."""

import numpy as np
import pandas as pd

from penrrr.record import FitRecord


def _frame(values: np.ndarray, rows: pd.Index, columns: pd.Index) -> pd.DataFrame:
    # Adding 0.0 turns −0 into 0, and gives the user a copy.
    return pd.DataFrame(values + 0.0, rows, columns)


def _original_b(record: FitRecord) -> np.ndarray:
    """p × r: B for the columns as they are named, which the fit may have measured otherwise."""
    B = record.fit.B
    c = len(record.fit.gamma)
    with_covariates = np.vstack([np.zeros((c, B.shape[1])), B])
    return record.design.to_original(with_covariates)[c:]


def coef(record: FitRecord) -> pd.DataFrame:
    """See `Results.coef`."""
    values = _original_b(record) @ record.fit.linear_model().At
    return _frame(values, record.design.columns, record.design.responses)


def selected_rows(record: FitRecord) -> pd.DataFrame:
    """See `Results.selected_rows`."""
    return rows_of(record, record.selected_terms)


def rows_of(record: FitRecord, terms: np.ndarray) -> pd.DataFrame:
    """These terms' rows of `coef`, in this order."""
    columns = record.layout.columns(terms)
    values = _original_b(record)[columns] @ record.fit.linear_model().At
    return _frame(values, record.design.columns[columns], record.design.responses)


def params(record: FitRecord) -> pd.DataFrame:
    """See `Results.params`."""
    design = record.design
    model = record.fit.linear_model()
    values = design.to_original(np.vstack([model.gamma, model.B @ model.At]))
    rows = pd.Index([*design.covariate_columns, *design.columns], tupleize_cols=False)
    return _frame(values, rows, design.responses)


def predictor_weights(record: FitRecord) -> pd.DataFrame:
    """See `Results.B`."""
    return _frame(_original_b(record), record.design.columns, record.component_names)


def response_weights(record: FitRecord) -> pd.DataFrame:
    """See `Results.A`."""
    A = record.fit.linear_model().At.T if record.scaled_a else record.fit.A
    return _frame(A, record.design.responses, record.component_names)


def importance(record: FitRecord) -> pd.Series:
    """See `Results.importance`."""
    return pd.Series(record.fit.importance, record.design.terms, name="importance", copy=True)


def explained(record: FitRecord) -> pd.DataFrame:
    """See `Results.explained`."""
    return pd.DataFrame(record.fit.explained, record.component_names, ["Y", "X"], copy=True)


def loadings(record: FitRecord) -> pd.DataFrame:
    """See `Results.loadings`."""
    design = record.design
    components = record.component_names
    of_x, of_y = np.split(record.fit.loadings, [len(design.columns)])
    x_table = pd.DataFrame(of_x, design.columns.to_flat_index(), components, copy=True)
    y_table = pd.DataFrame(of_y, design.responses.to_flat_index(), components, copy=True)
    return pd.concat([x_table, y_table], keys=["X", "Y"])


def tidy(record: FitRecord) -> pd.DataFrame:
    """See `Results.tidy`."""
    term_importance = record.fit.importance
    selected = record.selected_terms
    ranked = selected[np.argsort(-term_importance[selected], kind="stable")]
    columns = record.layout.columns(ranked)
    column_terms = ranked.repeat(record.layout.widths[ranked])
    table = {
        "term": record.term_names(column_terms),
        "column": record.design.columns[columns].to_flat_index(),
        "importance": term_importance[column_terms],
    }
    for component, weights in zip(record.component_names, _original_b(record)[columns].T):
        table[component] = weights + 0.0  # no −0
    return pd.DataFrame(table)


def scaled_to_importance(record: FitRecord, values: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """`values`, with each term's rows scaled so that their norm is the term's importance.

    They have a row for each column of these selected terms. Coefficients are then as the penalty
    saw them.
    """
    terms = terms.repeat(record.layout.widths[terms])
    term_norms = np.sqrt(np.bincount(terms, np.sum(values**2, axis=1)))
    multipliers = record.fit.importance[terms] / term_norms[terms]
    return values * multipliers[:, None]
