"""The CV R² of a search's candidates by their size and by their rank, and of the plain ridge."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from penrrr.core.candidate import Candidate, Settings
from penrrr.core.control import Control
from penrrr.core.data import Folds
from penrrr.core.kernels.jit import Array
from penrrr.core.penalties import Lasso
from penrrr.core.threads import workers
from penrrr.tuning.curve import ELIGIBLE, EXCLUDED, INTERPOLATING, Curve
from penrrr.tuning.evaluations import as_curve
from penrrr.tuning.evaluator import Evaluator
from penrrr.tuning.folds import count_repeats, independent_splits
from penrrr.tuning.optimism import CVRSquared, SplitErrors, errors_of_choice, rsquared
from penrrr.tuning.outcome import Outcome
from penrrr.tuning.plan import Auto, Plan
from penrrr.tuning.problems import Source, problems
from penrrr.tuning.ridges import tune_ridge


class Accuracy(NamedTuple):
    """The CV R² of some groups of candidates, each allowing for the choice within the group."""

    counts: Array  # each group's number of terms, or its rank; in increasing order
    entries: Array  # its best candidate in the curve
    values: Array
    ses: Array  # paired with the null model

    @property
    def best(self) -> CVRSquared:
        group = self.values.argmax()
        return CVRSquared(float(self.values[group]), float(self.ses[group]))

    @property
    def shares(self) -> Array:
        """Each value over the best; NaN if none is above 0."""
        best = self.best.value
        return self.values / (best if best > 0 else np.nan)


class _Group(NamedTuple):
    terms_or_rank: int
    entry: int
    rsquared: CVRSquared


def by_size(outcome: Outcome) -> Accuracy | None:
    """A group for each size of list, the dense fits, and the winner if it is neither.

    So two groups can have one size. A curve without lists has a group for each of its sizes.
    It is None where the splits cannot tell.
    """
    search = _Search.of(outcome)
    if search is None:
        return None
    curve = search.curve
    is_list = np.array([candidate.is_short_list for candidate in curve.candidates])
    if not is_list.any():
        return _table(_sizes_of_paths(search))

    is_dense = np.array([candidate.is_dense for candidate in curve.candidates])
    groups = search.groups(curve.n_selected, search.is_sound & is_list)
    groups += search.groups(curve.n_selected, search.is_sound & is_dense)
    # After at(n_selected=) only lists can win, but the curve still has the fits that beat them.
    winner = curve.choose("cv")
    if outcome.plan.auto is not None and outcome.plan.auto.selectors:
        winner = int(np.where(search.is_sound, curve.error, np.inf).argmin())
    if not (is_list[winner] or is_dense[winner]):
        rivals = np.flatnonzero(search.is_sound)
        groups.append(_Group(curve.n_selected[winner], winner, search.rsquared(winner, rivals)))
    return _table(groups)


def _sizes_of_paths(search: "_Search") -> list[_Group]:
    """A group for each size. Where the best path skips one, its next smaller fits stand in.

    Otherwise a size that only a poor path has, such as that of rank 1, would seem to be poor.
    """
    curve = search.curve
    sizes = curve.n_selected
    sound = np.flatnonzero(search.is_sound)
    if not len(sound):
        return []
    best_path = np.intersect1d(curve.along(curve.candidates[curve.choose("cv")]), sound)
    groups = []
    for size in np.unique(sizes[sound]):
        within = best_path[sizes[best_path] <= size]
        nearest = within[sizes[within] == sizes[within].max(initial=0)]
        if size > sizes[best_path].max(initial=0):  # the path ended, and did not skip it
            nearest = nearest[:0]
        groups.append(search.group(size, np.union1d(sound[sizes[sound] == size], nearest)))
    return groups


def by_rank(outcome: Outcome) -> Accuracy | None:
    """A group for each rank, of the candidates that could win; None as in `by_size`."""
    search = _Search.of(outcome)
    if search is None:
        return None
    ranks = np.array([candidate.rank for candidate in search.curve.candidates])
    return _table(search.groups(ranks, search.is_sound & (search.curve.eligibility != EXCLUDED)))


def of_plain_ridge(outcome: Outcome) -> CVRSquared | None:
    """That of the ridge on all the terms which "auto" tuned, if it did."""
    search = _Search.of(outcome)
    if search is None or outcome.plan.auto is None:
        return None
    entry = search.curve.plain_ridge
    if entry is None or not search.curve.candidates[entry].ridge:
        return None
    return search.rsquared(entry, rivals=np.array([entry]))


def of_new_ridge(source: Source, folds: Folds, control: Control) -> CVRSquared | None:
    """The same after a search that had none, tuned on its folds; None if the data is too large."""
    with workers(1, None) as team:
        every = problems(source, folds, team)
        whole = every[0]
        if not whole.predictors.has_axes:
            return None
        plan = Plan(
            (whole.full_rank,), (), None, settings=Settings(control), auto=Auto(shrinks=(0.0,))
        )
        evaluator = Evaluator(every, plan, team)
        found = tune_ridge(evaluator, Candidate(whole.full_rank, Lasso(), 0.0), None)
        independent = independent_splits(folds)
        curve, table = as_curve(found, whole.split.layout.n_groups, independent)
        errors = SplitErrors(table, evaluator.null_errors, evaluator.weights)
    return rsquared(table[:, curve.error.argmin()], errors, count_repeats(folds))


def _table(groups: list[_Group]) -> Accuracy | None:
    if not groups:
        return None
    counts, entries, figures = zip(*sorted(groups))
    values, ses = np.array(figures).T
    return Accuracy(np.array(counts, int), np.array(entries, int), values, ses)


class _Search(NamedTuple):
    """A curve with its splits' errors."""

    curve: Curve
    errors: SplitErrors
    repeats: int

    @classmethod
    def of(cls, outcome: Outcome) -> "_Search | None":
        if outcome.curve is None or outcome.split_errors is None:
            return None
        if outcome.splits < 2 or not outcome.null_error > 0:
            return None
        return cls(outcome.curve, outcome.split_errors, outcome.repeats)

    @property
    def is_sound(self) -> Array:
        """Whether each entry's error in the folds stands for that of its fit to all the rows."""
        return np.isfinite(self.curve.error) & (self.curve.eligibility != INTERPOLATING)

    def groups(self, counts: Array, included: Array) -> list[_Group]:
        """The `included` entries, in a group for each value of `counts`."""
        present = np.unique(counts[included])
        return [
            self.group(count, np.flatnonzero(included & (counts == count))) for count in present
        ]

    def group(self, count: int, entries: Array) -> _Group:
        best = int(entries[self.curve.error[entries].argmin()])
        if not self.curve.n_selected[entries].any():
            # These fits are the null model, whatever a fold selects at their λ.
            return _Group(count, best, CVRSquared(0.0, 0.0))
        return _Group(count, best, self.rsquared(best, entries))

    def rsquared(self, entry: int, rivals: Array) -> CVRSquared:
        """The lower of the entry's own CV R² and that of choosing among the rivals."""
        own = rsquared(self.errors.candidates[:, entry], self.errors, self.repeats)
        if len(rivals) == 1:
            return own
        errors = replace(self.errors, candidates=self.errors.candidates[:, rivals])
        curve = Curve(
            tuple(self.curve.candidates[rival] for rival in rivals),
            error=self.curve.error[rivals],
            se=self.curve.se[rivals],
            n_selected=self.curve.n_selected[rivals],
            converged=self.curve.converged[rivals],
            eligibility=np.full(len(rivals), ELIGIBLE),  # so that the lowest error wins
            importance=sparse.csr_array((len(rivals), 0)),
        )
        of_choice = errors_of_choice(errors, curve, self.repeats, "cv")
        return min(own, rsquared(of_choice, errors, self.repeats))
