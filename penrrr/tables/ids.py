"""Which row of a PLINK file, or of a frame in the scope, belongs to each row of the data.

The danger is a frame's row numbers, which look just like the ids 1, 2, 3... So whole numbers count
as ids only if something says that they are. In messages, ``option`` is the matrix's name.
"""

from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from penrrr.errors import InputError
from penrrr.tables.checks import names_rows
from penrrr.text import listing

_ID_NAMES = ("iid", "id", "eid", "sample", "sample_id", "subject", "subject_id")
_KNOWN_SHARE = 0.5  # of a column's numbers, that must be ids for it to look like them
_SEARCHED_COLUMNS = 200  # an id stands among the first, and a frame may be very wide


def plink_ids(bed: Any) -> pd.MultiIndex | None:
    """Each row's family and its own id; None if bed-reader was told not to read them."""
    if bed.iid is None:
        return None
    fid = ["0"] * bed.iid_count if bed.fid is None else bed.fid.tolist()
    return pd.MultiIndex.from_arrays([fid, bed.iid.tolist()], names=["fid", "iid"])


def shortest_ids(ids: pd.MultiIndex) -> pd.Index:
    """The labels of a file's rows: their own ids, with their families' only if those repeat."""
    own = ids.get_level_values("iid")
    return own if own.is_unique else ids


def may_be_row_numbers(index: pd.Index, n_ids: int) -> bool:
    """Whether an index may be pandas' default, or what sorting and filtering have left of it."""
    if index.name is not None or index.dtype.kind not in "iu":
        return False
    return isinstance(index, pd.RangeIndex) or not len(index) or index.min() <= n_ids


def plink_rows(frame: pd.DataFrame, ids: pd.MultiIndex, option: str) -> np.ndarray | None:
    """The row of a file for each row of the frame. None if that has no ids, but as many rows."""
    own = ids.get_level_values("iid")
    wanted = stated_ids(frame)
    if wanted is None:
        wanted = frame.index
    if wanted.name is None and wanted.dtype.kind in "iu":
        holder = _id_column(frame, own)
        in_column = None if holder is None else _as_text(pd.Index(frame[holder]))
        if in_column is None and wanted.equals(pd.RangeIndex(len(ids))):
            return None
        if in_column is not None and in_column.equals(_as_text(own)):
            return np.arange(len(ids))
        is_contradicted = in_column is not None and not in_column.equals(_as_text(wanted))
        if is_contradicted or may_be_row_numbers(wanted, len(ids)):
            _refuse_row_numbers(len(frame), len(ids), holder, option)
    if wanted.nlevels > 1:
        wanted = _family_and_own(wanted, option)
    if wanted.nlevels == 1:
        return _find(wanted, own, option, "Index the data by both: .set_index(['fid', 'iid']).")
    return _find(wanted, ids, option, "Give each row an id of its own.")


def frame_rows(frame: pd.DataFrame, ids: pd.Index, option: str) -> np.ndarray | None:
    """The row of another frame, with the index ``ids``, for each row. None if they are the same."""
    wanted = frame.index
    both_numbered = may_be_row_numbers(wanted, len(ids)) and may_be_row_numbers(ids, len(ids))
    if ids.equals(wanted):
        return None
    if not both_numbered and may_be_row_numbers(ids, len(ids)):
        raise InputError(
            f"The data's rows have labels, but those of {option} seem to be only numbered. Give "
            "both the same index, with a name, or use .to_numpy() to match the rows by position."
        )
    if not both_numbered and may_be_row_numbers(wanted, len(ids)):
        _refuse_row_numbers(len(frame), len(ids), _id_column(frame, ids), option)
    return _find(wanted, ids, option, "Give each row a label of its own.")


def _plain_name(label: Any) -> str:
    return str(label).lower().removeprefix("#")


def id_columns(names: Iterable[str]) -> set[str]:
    """Those of these columns that `stated_ids` reads."""
    by_plain_name = {_plain_name(name): name for name in names}
    if "iid" not in by_plain_name:
        return set()
    return {by_plain_name[each] for each in ("fid", "iid") if each in by_plain_name}


def stated_ids(frame: pd.DataFrame) -> pd.Index | None:
    """The columns IID and FID, which PLINK's own tables have."""
    position = {_plain_name(label): j for j, label in enumerate(frame.columns)}
    if "iid" not in position:
        return None
    own = frame.iloc[:, position["iid"]]
    if "fid" not in position:
        return pd.Index(own)
    return pd.MultiIndex.from_arrays([frame.iloc[:, position["fid"]], own], names=["fid", "iid"])


def _family_and_own(index: pd.Index, option: str) -> pd.Index:
    """The levels called fid and iid, or iid alone; failing that, two levels in this order."""
    level = {_plain_name(name): k for k, name in enumerate(index.names)}
    if "iid" in level and "fid" in level:
        levels = [level["fid"], level["iid"]]
    elif "iid" in level:
        return index.get_level_values(level["iid"])
    elif index.nlevels == 2:
        levels = [0, 1]
    else:
        raise InputError(
            f"The data's index has {index.nlevels} levels. To match the rows of {option}, call the "
            "one with the ids 'iid'."
        )
    return pd.MultiIndex.from_arrays([index.get_level_values(k) for k in levels])


def _id_column(frame: pd.DataFrame, ids: pd.Index) -> Any:
    """The label of the first column that seems to name the rows, if any does."""
    searched = frame.iloc[:, :_SEARCHED_COLUMNS]
    known = _as_text(ids)
    for label, column in searched.loc[:, ~searched.columns.duplicated()].items():
        if _plain_name(label) in _ID_NAMES:
            return label
        kind = column.dtype.kind
        if kind == "f" and (column.dropna() % 1).any():
            continue
        is_distinct = kind in "iufO" and names_rows(column.astype(str).nunique(), len(frame))
        if is_distinct and (
            kind == "O" or _as_text(pd.Index(column)).isin(known).mean() > _KNOWN_SHARE
        ):
            return label
    return None


def _refuse_row_numbers(n_rows: int, n_ids: int, holder: Any, option: str) -> NoReturn:
    if holder is None:
        remedy = (
            "Make the ids its index with .set_index(). If the index already holds them, give it a "
            "name: .rename_axis('iid')."
        )
    else:
        remedy = f"If {holder!r} holds the ids, make it the index: .set_index({holder!r})."
    raise InputError(
        f"The {n_ids:,} rows of {option} have ids, but the data's {n_rows:,} rows seem to be only "
        f"numbered, so they cannot be matched. {remedy}"
    )


def _as_text(index: pd.Index) -> pd.Index:
    """The labels as text, in which 7.0 is "7"."""
    labels = index.tolist()
    whole = (
        int(each) if isinstance(each, float) and each.is_integer() else each for each in labels
    )
    return pd.Index(list(map(str, whole)), dtype=object)


def _comparable(wanted: pd.Index, ids: pd.Index) -> tuple[pd.Index, pd.Index]:
    """Both as text. Against numbers "007" is 7, since that is how read_csv takes it."""
    texts = [_as_text(wanted), _as_text(ids)]
    if wanted.dtype.kind in "iuf" or ids.dtype.kind in "iuf":
        texts = [each.str.replace(r"^0+(?=\d+$)", "", regex=True) for each in texts]
    return texts[0], texts[1]


def _find(wanted: pd.Index, ids: pd.Index, option: str, if_repeated: str) -> np.ndarray:
    """The position of each wanted id. Ids that nobody wants may repeat."""
    if wanted.nlevels != ids.nlevels:
        raise InputError(f"The index of {option} and the data's differ in their number of levels.")
    levels = [
        _comparable(wanted.get_level_values(k), ids.get_level_values(k)) for k in range(ids.nlevels)
    ]
    keys, known = (pd.MultiIndex.from_arrays(each) for each in zip(*levels))
    is_repeated = known.duplicated(keep=False)
    ambiguous = keys.isin(known[is_repeated]) if is_repeated.any() else np.zeros(len(keys), bool)
    if ambiguous.any():
        raise InputError(
            f"Several rows of {option} have the id {wanted[ambiguous].tolist()[0]!r}. {if_repeated}"
        )
    single = np.flatnonzero(~is_repeated)
    positions = known[single].get_indexer(keys)
    if (positions < 0).any():
        _refuse_absent(wanted, positions < 0, ids, option)
    return single[positions]


def _refuse_absent(wanted: pd.Index, absent: np.ndarray, ids: pd.Index, option: str) -> NoReturn:
    examples = listing(map(repr, wanted[absent].tolist()))
    if absent.all():
        raise InputError(
            f"None of the data's ids is in {option}. The data has {examples}, and {option} has "
            f"{listing(map(repr, ids.tolist()))}. Index the data by those."
        )
    raise InputError(
        f"{option} has no row for {absent.sum():,} of the data's {len(wanted):,} ids: {examples}. "
        "Correct them, or leave those rows out."
    )
