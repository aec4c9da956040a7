"""The limits on a design's size, which turn a mistyped formula into an error and not a crash."""

from penrrr.errors import InputError

#: The most columns that a formula may add to the data's own.
MAX_COLUMNS = 1_000_000
#: The most cells in those columns, which take 8 GiB.
MAX_CELLS = 2**30
#: The most levels of a factor, and the most columns of a spline.
MAX_LEVELS = 5_000
#: The most columns of a matrix that stays as it is held. Each has a name and some statistics.
MAX_MATRIX_COLUMNS = 5_000_000

_CELL_BYTES = 8
_GIB = 2**30


def check_size(rows: int, columns: int) -> None:
    """Refuse a design whose added columns would not fit in memory. ``rows`` is 0 if unknown."""
    if columns <= MAX_COLUMNS and rows * columns <= MAX_CELLS:
        return
    size = ""
    if rows:
        size = f", or {_CELL_BYTES * rows * columns / _GIB:,.1f} GiB for {rows:,} rows"
    raise InputError(
        f"The design is too large for memory: the formula makes {columns:,} columns{size}. The "
        f"limits are {MAX_COLUMNS:,} such columns and {_CELL_BYTES * MAX_CELLS // _GIB} GiB. Use "
        "fewer interactions or levels."
    )


def check_width(columns: int, option: str) -> None:
    """Refuse too wide a matrix, before its columns are given names."""
    if columns > MAX_MATRIX_COLUMNS:
        raise InputError(
            f"{option} has {columns:,} columns, and the limit is {MAX_MATRIX_COLUMNS:,}. Keep "
            "fewer, as plink --indep-pairwise or --maf does for variants."
        )


def check_loaded(rows: int, columns: int) -> None:
    """Refuse to read so much of a matrix into memory, where the model cannot use it as it lies."""
    if rows * columns > MAX_CELLS:
        raise InputError(
            f"The formula needs {rows:,} rows of {columns:,} of a matrix's columns in memory, and "
            f"the limit is {MAX_CELLS:,} cells. Only a whole matrix among the predictors is read "
            "where it lies. Write the columns that you want to a file of their own."
        )


def check_spline(rows: int, columns: float) -> None:
    """Refuse a spline with too many columns. The caller puts the term's name before the message."""
    if columns > MAX_LEVELS:
        raise InputError(
            f"it asks for {columns:,} columns, and the limit for a spline is {MAX_LEVELS:,}. Use a "
            "smaller df or fewer knots."
        )
    check_size(rows, int(columns))
