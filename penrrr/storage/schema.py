"""The table of saved fields. It drives writing, reading and checking.

To save a new attribute, add one `Field` to its class's list, with a `default` for the files that
lack it. No migration is needed, and no `since`: that marks the fields of versions up to VERSION.
Raise VERSION once for a release that adds fields, since the one before may refuse them as damage.
If the value tells of single rows, also strip it in `results.disclosure`.

`fields.Field` describes the options. A field's name is part of the format: if its attribute is
renamed, keep the name and give `attribute=`.

These dimensions come from the design:

p   the columns of X
q   the responses
c   the columns of U, with the intercept
g   the terms

Any other named dimension, such as the rank r or the rows n, is set by the first array that has it.
"""

from dataclasses import replace

import numpy as np
from scipy.sparse import csc_array, csr_array

from penrrr.core.candidate import Candidate, Settings
from penrrr.core.control import Control
from penrrr.core.data import Data, Folds, TimeOrder
from penrrr.core.estimate import Estimate
from penrrr.core.families import Family
from penrrr.core.imputation import Gaps
from penrrr.core.layout import Layout
from penrrr.core.moments import Moments
from penrrr.core.penalties import Penalty
from penrrr.formula import Design, Sample
from penrrr.formula.expression import Expression
from penrrr.formula.factor import Factor
from penrrr.formula.matrices import MatrixColumns
from penrrr.formula.order import Order
from penrrr.formula.rows_read import RowsRead
from penrrr.formula.terms import Terms
from penrrr.inference.calibration import ALPHAS, Calibration
from penrrr.inference.coefficients import TERM_COLUMNS
from penrrr.record import FitRecord, ImportancePath, RowSummary, SavedInference, Twins
from penrrr.storage import codec
from penrrr.storage.fields import (
    AnyMatrix,
    Booleans,
    Compressed,
    Converted,
    DictOf,
    Doubles,
    Field,
    Floats,
    InstanceOf,
    Integers,
    ListOf,
    Named,
    OneOf,
    PairOf,
    Position,
    Positions,
    SavedClass,
    TotalOf,
    TupleOf,
)
from penrrr.tables.variants import Variants
from penrrr.tuning import Curve, Outcome, Plan
from penrrr.tuning.accuracy import Accuracy
from penrrr.tuning.optimism import CVRSquared, SplitErrors
from penrrr.tuning.plan import Auto

FORMAT = "penrrr"
VERSION = 3

BOOLEAN = InstanceOf(bool)
INTEGER = InstanceOf(int)
FLOAT = InstanceOf(float | int)
TEXT = InstanceOf(str)
PENALTY = InstanceOf(Penalty | None)
REFIT = InstanceOf(Penalty | str | None)
LABELS = Converted(codec.encode_labels, codec.decode_labels)
TAGGED = Converted(codec.encode_tagged, codec.decode_tagged)

C_PLUS_P = TotalOf("c", "p")
C_PLUS_P_PLUS_Q = TotalOf("c", "p", "q")


# The model

RECORD = SavedClass(
    FitRecord,
    "model",
    [
        Field("n_dropped", INTEGER),
        Field("notes", ListOf(TEXT)),
        Field("weighted", BOOLEAN),
        Field("scaled_a", BOOLEAN, since=2, default=False),
        Field("related", BOOLEAN),
    ],
    assembled=("design", "layout", "outcome", "sample", "source", "saved_inference", "row_summary"),
)

LAYOUT = SavedClass(
    Layout,
    "model",
    [
        Field("standardize", BOOLEAN),
        Field("standardize_y", BOOLEAN),
    ],
    assembled=("starts", "intercept", "likelihood", "is_least_squares"),
)

#: The layout's likelihood, in the section "model". It is null for least squares.
FAMILIES = Field("families", TupleOf(InstanceOf(Family)), nullable=True)


# The fit

CHOICE = SavedClass(
    Candidate,
    "choice",
    [
        Field("rank", INTEGER),
        Field("penalty", PENALTY),
        Field("lam", FLOAT),
        Field("ridge", FLOAT),
        Field("refit", REFIT),
        Field("ratio", FLOAT),
        Field("whiten", BOOLEAN, since=2, default=False),
        Field("shrink", FLOAT, since=2, default=0.0),
        Field("n_responses", INTEGER, since=2, default=0),
        Field("per_response", BOOLEAN, default=False),
    ],
    exact=True,
)

ESTIMATE = SavedClass(
    Estimate,
    "fit",
    [
        Field("B", Floats("p", "r")),
        Field("A", Floats("q", "r")),
        Field("y_scale", Floats("q")),
        Field("gamma", Floats("c", "q")),
        Field("origin", Floats("c", "r")),
        Field("importance", Floats("g")),
        Field("theta", Floats("q")),
        Field("ceiling", Floats("q")),
        Field("objective", FLOAT),
        Field("converged", BOOLEAN),
        Field("nobs", INTEGER),
        Field("llf", FLOAT),
        Field("df_model", INTEGER),
        Field("df_fixed", INTEGER),
        Field("deviance", Floats("q")),
        Field("null_deviance", Floats("q")),
        Field("explained", Floats("r", 2)),
        Field("loadings", Floats(TotalOf("p", "q"), "r")),
        Field("constant", Positions("constant columns", within="p")),
        Field("degenerate", Booleans("q")),
        Field("separated", Booleans("q")),
        Field("unique", BOOLEAN),
        Field("covariate_deviance", Floats("q")),
        Field("df_effective", FLOAT),
        Field("response_ridges", Floats("q"), nullable=True, default=None),
    ],
    assembled=("candidate",),
    exact=True,
)


# How the fit was chosen

AUTO = SavedClass(
    Auto,
    "plan.auto",
    [
        Field("ridges", TupleOf(FLOAT), nullable=True),
        Field("whitens", TupleOf(BOOLEAN), nullable=True),
        Field("shrinks", TupleOf(FLOAT), nullable=True),
        Field("per_responses", TupleOf(BOOLEAN), nullable=True, default=None),
        Field("selectors", TupleOf(PENALTY), default=()),
        Field("refit_given", BOOLEAN, default=False),
        Field("most_terms", INTEGER, nullable=True, default=None),
    ],
)

PLAN = SavedClass(
    Plan,
    "plan",
    [
        Field("ranks", TupleOf(INTEGER), nullable=True),
        Field("lams", TupleOf(FLOAT), nullable=True),
        Field("refits", TupleOf(REFIT)),
        Field("whitens", TupleOf(BOOLEAN), since=2, default=(False,)),
        Field("shrinks", TupleOf(FLOAT), since=2, default=(0.0,)),
        Field("responses", TupleOf(INTEGER), nullable=True, since=2, default=(0,)),
        Field("per_responses", TupleOf(BOOLEAN), default=(False,)),
        Field("pairs", TupleOf(PairOf(PENALTY, Converted(float, float)))),
        Field("select", TEXT),
        Field("auto", AUTO, nullable=True, since=2, default=None),
    ],
    assembled=("settings",),
    not_saved=("given",),
)

SETTINGS = SavedClass(
    Settings,
    "plan",
    [
        Field("factors", Floats("g"), attribute="penalty_factors", nullable=True),
        Field("summed_rows", INTEGER, nullable=True),
        # An older fit had one ridge for every term, and at() must go on with that objective.
        Field("ridge_factors", Floats("g"), nullable=True, since=3, default=None),
    ],
    assembled=("control",),
)

CONTROL = SavedClass(
    Control,
    "plan",
    [
        Field("tol", FLOAT),
        Field("max_iter", INTEGER),
        Field("per_decade", INTEGER),
    ],
)

OUTCOME = SavedClass(
    Outcome,
    "search",
    [
        Field("degenerate_in_a_fold", Booleans("q")),
        Field("rule", TEXT, nullable=True),
        Field("splits", INTEGER),
        Field("repeats", INTEGER, since=2, default=1),
        Field("null_error", FLOAT, since=2, default=np.nan),
        Field("dispersions", Floats("q"), nullable=True, since=3, default=None),
        Field("order", Positions("ordered terms", within="g"), nullable=True, default=None),
    ],
    assembled=("fit", "plan", "folds", "curve", "split_errors", "saved_rsquared"),
    exact=True,
)

#: Each entry of the list of the curve's candidates.
CANDIDATE = replace(CHOICE, section="candidates")

CURVE = SavedClass(
    Curve,
    "curve",
    [
        Field("se", Floats("candidates")),
        Field("n_selected", Integers("candidates")),
        Field("converged", Booleans("candidates")),
        Field("score", Floats("candidates"), attribute="error"),
        Field("standing", Integers("candidates"), attribute="eligibility"),
        Field("terms_first", BOOLEAN, default=False),
    ],
    assembled=("candidates", "importance"),
)

SPLIT_ERRORS = SavedClass(
    SplitErrors,
    "split_errors",
    [
        Field("candidates", Floats("splits", "candidates")),
        Field("null", Floats("splits")),
        Field("weights", Floats("splits")),
    ],
    exact=True,
)

CV_RSQUARED = SavedClass(
    CVRSquared,
    "cv_rsquared",
    [
        Field("value", FLOAT),
        Field("se", FLOAT),
    ],
    exact=True,
)

FOLDS = SavedClass(
    Folds,
    "folds",
    [
        Field("place", Integers("blocks", "splits")),
        Field("block", Positions("n", within="blocks")),
    ],
    exact=True,
)


# The training rows, or their moments

GAPS = SavedClass(
    Gaps,
    "rows.gaps",
    [
        Field("factors", Floats("n", "factors")),
        Field("blocks", Integers("categorical factors", 2)),
        Field("codes", Integers("n", "categorical factors")),
        Field("products", Integers("products", "degree")),
        Field("filled", Compressed(csc_array, "n", "p")),
        Field("missing", Compressed(csc_array, "n", TotalOf("p", "factors"))),
    ],
)

SAMPLE = SavedClass(
    Sample,
    "rows",
    [
        Field("Y", Floats("n", "q")),
        Field("U", Floats("n", "c")),
        Field("weights", Floats("n"), nullable=True),
        Field("offset", Floats("n", OneOf(1, "q")), nullable=True),
        Field("groups", Integers("n"), nullable=True),
        Field("keep", Booleans("original rows")),
        Field("trials", Floats("n", "q"), nullable=True, since=2, default=None),
        Field("time", Integers("n"), nullable=True, since=3, default=None),
        Field("X", AnyMatrix("n", "p")),
        Field("gaps", GAPS, nullable=True, since=2, default=None),
        Field("index", LABELS, attribute="full_index"),
        Field("n_dropped", INTEGER),
        Field("notes", ListOf(TEXT)),
        Field("response_reads", ListOf(TEXT)),
    ],
    assembled=("design", "index"),
    not_saved=("frame", "wanted", "matrices", "subjects"),
)

DATA = SavedClass(
    Data,
    "clusters",
    [
        Field("labels", Positions("n", within="n"), attribute="clusters", nullable=True),
    ],
    assembled=("Y", "X", "U", "layout", "weights", "offset", "trials", "gaps", "series"),
    not_saved=("shifted_already",),
)

TIME_ORDER = SavedClass(
    TimeOrder,
    "series",
    [
        Field("position", Positions("n", within="n")),
        Field("gap", INTEGER),
    ],
    exact=True,
)

MOMENTS = SavedClass(
    Moments,
    "moments",
    [
        Field("products", Floats("blocks", OneOf(C_PLUS_P_PLUS_Q, C_PLUS_P), C_PLUS_P_PLUS_Q)),
        Field("squares", Floats("blocks", C_PLUS_P_PLUS_Q)),
        Field("totals", Floats("blocks", 3)),
        Field("shift", Floats(C_PLUS_P_PLUS_Q)),
    ],
    assembled=("layout", "c"),
    not_saved=("triangles",),
    exact=True,
)


# What outlives the training rows

INFERENCE = SavedClass(
    SavedInference,
    "findings",
    [
        Field("tests", Doubles("g", len(TERM_COLUMNS)), nullable=True),
        Field("note", TEXT),
    ],
    assembled=("calibration", "outdated"),
)

#: All of these are null where there is no calibration.
CALIBRATION = SavedClass(
    Calibration,
    "findings",
    [
        Field("quantiles", Doubles(len(ALPHAS), "q"), nullable=True),
        Field("scaled", Doubles(len(ALPHAS), "q"), nullable=True),
        Field("floor", Doubles("q"), nullable=True),
    ],
)

IMPORTANCE_PATH = SavedClass(
    ImportancePath,
    "remains.path",
    [
        Field("lams", Floats("lams")),
        Field("terms", Positions("terms on the path", within="g")),
        Field("values", Floats("lams", "terms on the path")),
    ],
    exact=True,
)


def _accuracy(section: str, groups: str) -> SavedClass:
    fields = [
        Field("counts", Integers(groups)),
        Field("entries", Positions(groups, within="candidates")),
        Field("values", Floats(groups)),
        Field("ses", Floats(groups)),
    ]
    return SavedClass(Accuracy, section, fields, exact=True)


BY_SIZE = _accuracy("remains.by_size", "sizes")
BY_RANK = _accuracy("remains.by_rank", "ranks")

TWINS = SavedClass(
    Twins,
    "remains.twins",
    [
        Field("term", Position(within="g")),
        Field("twin", Position(within="g")),
        Field("correlation", FLOAT),
    ],
    exact=True,
)

ROW_SUMMARY = SavedClass(
    RowSummary,
    "remains",
    [
        Field("digest", TEXT, nullable=True),
        Field("outliers", Integers("q"), nullable=True),
        Field("path", IMPORTANCE_PATH, nullable=True),
        Field("by_size", BY_SIZE, nullable=True, default=None),
        Field("by_rank", BY_RANK, nullable=True, default=None),
        Field("ridge_rsquared", CV_RSQUARED, nullable=True, default=None),
        Field("twins", TWINS, nullable=True, default=None),
        Field("cv_rsquared", Floats("q"), nullable=True, default=None),
    ],
)


# The design

ORDER = SavedClass(
    Order,
    "design.order",
    [
        Field("time", InstanceOf(bool | str)),
        Field("groups", TEXT, nullable=True),
    ],
    exact=True,
)

VARIANTS = SavedClass(
    Variants,
    "design.matrices.variants",
    [
        Field("chromosome", LABELS),
        Field("position", InstanceOf(np.ndarray)),
        Field("counted", LABELS),
        Field("other", LABELS),
    ],
    exact=True,
)

MATRIX_COLUMNS = SavedClass(
    MatrixColumns,
    "design.matrices",
    [
        Field("name", TEXT),
        Field("columns", ListOf(TEXT)),
        Field("variants", VARIANTS, nullable=True),
    ],
    exact=True,
)

DTYPES = Converted(codec.encode_tagged, codec.decode_dtypes)
LEVEL_PAIRS = Converted(codec.encode_tagged, codec.decode_level_pairs)
NAME_LISTS = Converted(dict, codec.decode_name_lists)
ORIGIN_SHIFTS = Compressed(csr_array, C_PLUS_P, C_PLUS_P)

DESIGN = SavedClass(
    Design,
    "design",
    [
        Field("formula", TEXT, nullable=True),
        Field("intercept", BOOLEAN),
        Field("responses", LABELS),
        Field("response_name", TAGGED),
        Field("dtypes", DTYPES, since=2, default={}),
        Field("labels", TAGGED, since=2, default=None),
        Field("moved", ORIGIN_SHIFTS, nullable=True, since=2, default=None),
        Field("levels", LEVEL_PAIRS),
        Field("given", ListOf(TEXT)),
        Field("unnamed", BOOLEAN),
        Field("precision_columns", NAME_LISTS, default={}),
        Field("spread", Floats(3, C_PLUS_P), nullable=True, default=None),
        Field("order", ORDER, nullable=True, default=None),
        Field("matrices", ListOf(MATRIX_COLUMNS), default=[]),
    ],
    assembled=("x", "u", "offset"),
)

CODING = ListOf(ListOf(PairOf(TEXT, BOOLEAN)))  # see `formula.terms.Coding`
FILL = InstanceOf(int | float | np.ndarray)  # a level's number, a mean, or a mean for each column

#: Each of design.predictors, design.covariates and design.offset.
TERMS = SavedClass(
    Terms,
    "terms",
    [
        Field("terms", Converted(list, codec.decode_terms)),
        Field("codings", DictOf(INTEGER, CODING)),
        Field("origins", Converted(codec.encode_origins, codec.decode_origins), default={}),
        Field("fills", DictOf(TEXT, FILL), default={}),
        Field("has_genotypes", BOOLEAN, default=False),
        Field("lag_spans", ListOf(PairOf(TEXT, INTEGER)), default=[]),
    ],
    assembled=("factors",),
)

FACTOR = SavedClass(
    Factor,
    "factor",
    [
        Field("label", TEXT),
        Field("width", INTEGER),
        Field("levels", TAGGED),
    ],
    assembled=("expression", "coded"),
    not_saved=("categorical", "from_dot", "part_of"),  # they matter only while levels are learnt
)

ROWS_READ = Named({"row": RowsRead.OWN, "neighbours": RowsRead.NEIGHBOURS, "all": RowsRead.ALL})

EXPRESSION = SavedClass(
    Expression,
    "expression",
    [
        Field("label", TEXT),
        Field("code", TEXT),
        Field("columns", ListOf(TEXT)),
        Field("reach", ROWS_READ, attribute="rows_read"),
        Field("distinct", INTEGER, nullable=True, default=None),
    ],
    assembled=("variables", "constants", "categories"),
)
