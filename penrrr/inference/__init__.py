"""Tests, intervals and resampling for a fitted model. docs/derivation.md derives the tests.

The steps of `infer()`, from the top down:

    coefficients      `infer` and its result, `CoefTest`
    debiasing         which regression gives each term's estimates and its test
    adjustment        what each term is adjusted for
    stepwise          the search for the strong terms
    background        the weak terms of wide data, as random effects
    correlated        sets of correlated terms, and `proxies`
    model_under_test  the data and the fit, checked and set up as regressions
    wald              a term's p-value over all the responses
    screening         which of very many responses could decide a test
    effects           a term's effects z·y, and their two variances, which come from:
    error_model           all the rows pooled
    jackknife             leaving out one cluster at a time
    regression        least squares, and a term's columns net of the others
    residuals         sums over the residuals of the fit with each term

Where X is too large to be held, and is read in blocks:

    sizes             when that is, and how much of X is then held
    components        X's leading principal components, which stand for it in the background
    shortlist         the search for the strong terms, among the best of each pass
    score_tests       a first test of every other term, and genomic control
    column_sums       the passes that those need

Prediction intervals:

    prediction        `Prediction`, and the folds that its residuals come from
    calibration       the quantiles of the held-out residuals, for new responses
    means             the standard errors of the means

Resampling:

    resampling        the loop of seeded repeats
    bootstrap         `Bootstrap`
    splitting         `SplitTest`
    permutation       `PermutationTest`, with `permutation_statistics` and `permutation_schemes`

What they share:

    cell_likelihood   each cell's loss, gradient and information
    working_model     a likelihood as weighted least squares
    newton_fits       unpenalized fits by Newton's method
    standardized      X, net of the covariates and scaled
    readers           its columns, kept or combined
    whitening         the rows, freed of a background's correlations
    progress          the tasks of the progress bar
    clusters          sums over related rows, and their blocks of the hat matrix
    algebra           products and powers of stacks of matrices
    model_labels      the names of the terms, columns and responses
    result_table      the base class of the results, which displays them

The letters in shapes are n rows, q responses, p columns of X, c columns of a design, m columns of
one term, and d directions in Y. The number of sets of row weights is b: 1 where the responses share
their weights, and q where each has its own. An axis b therefore broadcasts against an axis q.
"""

from penrrr.inference.bootstrap import Bootstrap, bootstrap
from penrrr.inference.coefficients import CoefTest, infer, term_table
from penrrr.inference.model_labels import ModelLabels
from penrrr.inference.permutation import PermutationTest, permutation_test
from penrrr.inference.prediction import Prediction
from penrrr.inference.resampling import Resampling
from penrrr.inference.result_table import Inference
from penrrr.inference.splitting import SplitTest, split_test

__all__ = [
    "Bootstrap",
    "CoefTest",
    "Inference",
    "ModelLabels",
    "PermutationTest",
    "Prediction",
    "Resampling",
    "SplitTest",
    "bootstrap",
    "infer",
    "permutation_test",
    "split_test",
    "term_table",
]
