"""Ways to split the rows, and what can be said of a set of splits."""

from collections.abc import Iterable
from itertools import islice

import numpy as np

from penrrr.core.data import TEST, TRAIN, Data, Folds
from penrrr.core.kernels.jit import Array
from penrrr.errors import InputError
from penrrr.tuning.stretches import renumbered, stretch_splits

MAX_SPLITS = 5000
_FOLDS = 5  # by default
# With fewer rows, or clusters, five folds choose too much by luck. Ten are then drawn twice.
_FEW_ROWS = 130
_FOLDS_FOR_FEW = 10
_STRATIFIED = 50  # binary responses; a float holds the pattern of so many exactly
_FEW_LEAKED = 0.05  # of the held-out rows
_LONG_STRETCH = 0.04  # of the rows; a held-out stretch this long is enough, whatever the gap


def check_count(count: int, most: int = MAX_SPLITS, what: str = "") -> None:
    """Refuse too many folds. There are `most` of the things called `what` to share out."""
    if count <= min(most, MAX_SPLITS):
        return
    maximum = f"{most:,}, the number of {what}" if most < MAX_SPLITS else f"{MAX_SPLITS:,}"
    raise InputError(f"cv asks for {count:,} folds, but the maximum is {maximum}.")


def strata(data: Data) -> Array | None:
    """A number for each row's class, or for its pattern of binary responses."""
    events = data.Y[:, data.layout.likelihood.is_categorical] > 0.5
    if not events.size:
        return None
    # The pattern is read as a binary fraction, so that sorting goes by the rarest response first.
    rarest = np.argsort(-np.abs(events.mean(axis=0) - 0.5), kind="stable")[:_STRATIFIED]
    return events[:, rarest] @ 0.5 ** np.arange(len(rarest))


def random_folds(data: Data, count: int | None, seed: int, repeats: int | None = 1) -> Folds:
    """Folds of nearly equal size that keep clusters whole and share out each class.

    None, for the count or the repeats, asks for the default. A series gets stretches.
    """
    if data.series is not None:
        return _series_folds(data, count, seed, 1 if repeats is None else repeats)
    n_clusters = data.n_clusters
    default_repeats = 1
    if count is None and n_clusters >= _FEW_ROWS:
        count = _FOLDS
    elif count is None:
        count = max(min(_FOLDS_FOR_FEW, n_clusters), 2)
        if count < n_clusters:  # or else each fold is one row, and would only be drawn again
            default_repeats = 2
    if repeats is None:
        repeats = default_repeats
    check_count(count, n_clusters, "rows" if data.clusters is None else "groups")
    check_count(count * repeats)

    rng = np.random.default_rng(seed)
    labels = [_draw_labels(data, count, rng) for _ in range(repeats)]
    if repeats == 1:
        return Folds.from_labels(labels[0], count)
    # A block is the rows that have the same label in every repeat.
    block_labels, block = np.unique(labels, return_inverse=True, axis=1)
    held_out = np.hstack([repeat[:, None] == np.arange(count) for repeat in block_labels])
    return Folds(block.ravel(), np.where(held_out, TEST, TRAIN).astype(np.int8))


def _series_folds(data: Data, count: int | None, seed: int, repeats: int) -> Folds:
    assert data.series is not None and data.clusters is not None
    n_runs = data.n_clusters
    count = max(min(_FOLDS if count is None else count, n_runs), 2)
    check_count(count, n_runs, "runs")
    check_count(count * repeats)
    splits = stretch_splits(data.series, data.clusters, count, range(seed, seed + repeats))
    return listed_folds(splits, data.n)


def _draw_labels(data: Data, count: int, rng: np.random.Generator) -> Array:
    """A fold for each row. Rows, or clusters, are sorted by class and go to the folds in turn."""
    classes = strata(data)
    if data.clusters is None:
        in_turn = (np.arange(data.n) % count).astype(np.int16)
        if classes is None:
            return rng.permutation(in_turn)
        labels = np.empty_like(in_turn)
        labels[np.lexsort([rng.random(data.n), classes])] = in_turn
        return labels

    _, first_rows, cluster, sizes = np.unique(
        data.clusters, return_index=True, return_inverse=True, return_counts=True
    )
    keys = [rng.random(len(sizes)), -sizes]  # the last key counts most
    if classes is not None:
        keys.append(classes[first_rows])
    # The folds take turns there and back, as 0, 1, 2, 2, 1, 0, which evens out their sizes.
    turn = np.arange(len(sizes)) % (2 * count)
    labels = np.empty(len(sizes), np.int16)
    labels[np.lexsort(keys)] = np.minimum(turn, 2 * count - 1 - turn)
    return labels[cluster]


def listed_folds(splits: Iterable[tuple[Array, Array]], n: int) -> Folds:
    """Folds from (training rows, held-out rows) pairs, as a scikit-learn splitter yields them."""
    block = np.zeros(n, np.int64)
    place = np.zeros((1, 0), np.int8)
    for train, test in islice(splits, MAX_SPLITS + 1):
        role = np.zeros(n, np.int8)
        role[train] = TRAIN
        role[test] = TEST
        if np.count_nonzero(role) != len(train) + len(test) or not len(train) or not len(test):
            raise InputError(
                "Each split in cv needs training and held-out rows, with none repeated."
            )
        # Each block is divided by its rows' roles in this split, of which there are three.
        codes, block = renumbered(3 * block + role)
        old_blocks, roles = np.divmod(codes, 3)
        place = np.column_stack([place[old_blocks], roles.astype(np.int8)])
    check_count(place.shape[1])
    if not place.size:
        raise InputError("cv gave no splits.")
    return Folds(block, place)


def leaked_share(folds: Folds, clusters: Array) -> float:
    """The share of held-out rows whose cluster has rows on the training side too."""
    leaked = 0
    held_out = 0
    for split in range(folds.n_splits):
        test = clusters[folds.rows(split, TEST)]
        train = clusters[folds.rows(split, TRAIN)]
        leaked += int(np.isin(test, train).sum())
        held_out += len(test)
    return leaked / held_out


def mixes_clusters(folds: Folds, data: Data) -> bool:
    """Whether the user's folds part related rows enough to flatter a fit."""
    if data.clusters is None:
        return False
    if data.series is None:
        return leaked_share(folds, data.clusters) > _FEW_LEAKED
    # Any split cuts a series somewhere. What matters is how long the held-out stretches are.
    blocks_in_time = folds.block[data.series.rows()]
    held_out = 0
    stretches = 0
    for roles in folds.place.T:
        is_held_out = roles[blocks_in_time] == TEST
        starts_stretch = is_held_out & ~np.append(False, is_held_out[:-1])
        held_out += is_held_out.sum()
        stretches += starts_stretch.sum()
    return bool(held_out / stretches < min(2 * data.series.gap, _LONG_STRETCH * data.n))


def count_repeats(folds: Folds) -> int:
    """How often the splits hold each row out."""
    return max(round(folds.n_splits / independent_splits(folds)), 1)


def independent_splits(folds: Folds | None) -> float:
    """How many splits there are for each time that a row is held out. Repeats add no rows."""
    if folds is None:
        return 1.0
    times_held_out = (folds.place == TEST).sum(axis=1)
    block_sizes = np.bincount(folds.block, minlength=len(folds.place))
    rows_held_out = block_sizes[times_held_out > 0].sum()
    return float(folds.n_splits * rows_held_out / (block_sizes @ times_held_out))
