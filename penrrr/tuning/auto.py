"""penalty="auto": a ridge, and the candidates that have to prove better than it.

1. The ridge that suits the data is found on the folds, and its components are shrunk.
2. A lasso path with part of that ridge drops terms. It is solved once, for every rank.
3. Unless that is worse, nonconvex penalties are tried near the rank that it points to.
"""

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from penrrr.core.axes import free_of_ridge
from penrrr.core.candidate import Candidate
from penrrr.core.kernels.jit import Array
from penrrr.core.penalties import MCP, SCAD, Hard, Lasso, Penalty
from penrrr.core.problem import Problem
from penrrr.tuning.curve import ELIGIBLE, UNPROVEN, Curve
from penrrr.tuning.evaluations import Evaluations, Variant
from penrrr.tuning.evaluator import Evaluator
from penrrr.tuning.integers import search_integer
from penrrr.tuning.plan import WEAK_RIDGE, Auto
from penrrr.tuning.standard_errors import standard_errors

#: What "auto" stands for where it has no dense candidates.
SPARSE = Lasso(), MCP(8), SCAD(), Hard()
_NONCONVEX = MCP(20), SCAD()  # the gentle bend suits correlated predictors, and is tried first
# The grid of ridges, in decades from the largest eigenvalue. A scan goes at least to the third.
_TOP, _BOTTOM, _SURELY, _STEP = 1.5, -7.0, -1.0, 0.75
_ALIKE = 0.01  # the share by which two ridges' errors may differ, on wide data, and count as equal
_MOST_FORGONE = 0.05  # but never more than this share of the gain on the null model
_NEARBY = 10 ** np.array([0.25, -0.25])
_SHRINKS = (0.001, 0.003, 0.01, 0.03, 0.1)
# Shares of the best ridge. Shrinking the components, or dropping terms, does part of its work.
_DENSE_SHARES, _LASSO_SHARE, _SPARSE_SHARE = (1.0, 0.5), 0.3, 0.05
_MOST_SPARSE_RIDGE = 0.02  # the best ridge is huge on wide data, but few terms need little
_LASSO_GRID, _SPARSE_GRID = 0.2, 0.4  # their grids' density, as shares of `per_decade`
_GIVE_UP_RATIO = 100.0  # a path that is still behind this far below λ_max is given up
_MOST_SELECTED = 4.0  # terms a row, beyond which the lasso only approaches the ridge
_DEAR_TERMS = 100  # from which a rise in its score ends the lasso on large data
_WORTH = 0.005  # the least gain, as a share of the error, that is worth a further search
# In paired standard errors. A nonconvex fit jumps with the rows, so its score is less sure.
_PROOF, _NONCONVEX_PROOF, _CLEARLY = 1.0, 1.5, 2.0
_LARGEST, _MOST_WORK = 3000, 1e11  # of min(n, p), and of n·p·min(n, p), for principal axes
_MOST_CELL_WORK = 2e8  # of q times that, for a lasso with a Gram matrix for every response
_MOST_WHITENED = 200  # responses


def _lowest_point(x: Array, y: Array) -> float:
    """Of the parabola through the lowest y and its two neighbours."""
    x, y = np.sort(x), y[np.argsort(x)]
    if not 0 < (at := int(np.argmin(y))) < len(x) - 1:
        return x[at]
    left, right = np.diff(y[at - 1 : at + 2]) / np.diff(x[at - 1 : at + 2])
    return (x[at - 1] + x[at]) / 2 + (x[at + 1] - x[at - 1]) / 2 * left / (left - right)


def _has_axes(whole: Problem) -> bool:
    """Whether the data is small enough for fits that keep every term."""
    small, large = sorted([len(whole.split.train.w), whole.predictors.p])
    return small <= _LARGEST and small**2 * large <= _MOST_WORK


def _least_ridge(whole: Problem) -> float:
    return WEAK_RIDGE if whole.split.layout.likelihood.can_separate else 0.0


def _ridge_batches(whole: Problem, factors: Array | None) -> list[Array]:
    """Decreasing ridges, from one that leaves nothing of any term to one that shrinks none."""
    strongest = 1 / whole.axes().ridge_weights.min(initial=np.inf)
    unit = whole.loss.curvature * (strongest or 1.0)
    shifts = np.zeros(1) if factors is None else np.log10(factors[~free_of_ridge(factors)])
    decades = np.arange(_TOP - shifts.min(), _BOTTOM - shifts.max(), -_STEP)
    ridges = np.unique(np.maximum(unit * 10**decades, _least_ridge(whole)))[::-1]
    if whole.solver.has_closed_form:
        return [ridges]
    # A likelihood is dear where its ridge is too small, so those come one at a time.
    first = np.count_nonzero(decades > _SURELY - np.median(shifts))
    return np.split(ridges, range(first, len(ridges)))


def _pick_ridge(ridges: Array, score: Array, tolerance: float) -> float:
    """The best; or where the curve stays level down to the smallest, the largest that is as good.

    On wide data the smallest would give the training responses back, and gain nothing by it.
    """
    order = np.argsort(ridges)
    x, y = np.log(ridges[order]), score[order]
    gain = y[-1] - y.min()  # the largest ridge leaves the null model
    limit = y.min() + min(tolerance * y.min(), _MOST_FORGONE * gain)
    if y[0] > limit:
        return float(np.exp(_lowest_point(x, y)))
    last = np.flatnonzero(y <= limit)[-1]
    return float(np.exp(np.interp(limit, y[last : last + 2], x[last : last + 2])))


def best_ridge(evaluator: Evaluator, whiten: bool = False) -> float:
    """Of the plain ridge, on a coarse grid and then near the best there; 0 if out of reach."""
    whole, *folds = evaluator.problems
    if not _has_axes(whole):
        return 0.0
    scan = Evaluations(
        Candidate(whole.full_rank, Lasso(), 0.0, whiten=whiten), [Variant(whole.full_rank, 0.0)]
    )
    for ridges in _ridge_batches(whole, evaluator.plan.settings.ridge_factors):
        evaluator.unpenalized(scan, ridges, with_importances=False)
        if scan.error.argmin() < len(scan.error) - 1:
            break
    evaluator.unpenalized(scan, scan.ridges[scan.error.argmin()] * _NEARBY, with_importances=False)
    # A ridge is a prior, which weighs less against all the rows than against a fold's.
    share = np.mean([fold.split.n for fold in folds]) / whole.split.n
    # With many rows to a column, nearly all of the score is noise that no ridge can change.
    tolerance = _ALIKE * min(whole.predictors.p / whole.split.n, 1.0)
    best = _pick_ridge(scan.ridges, scan.error[:, 0], tolerance)
    return max(float(share * best), _least_ridge(whole))


class _Search:
    def __init__(self, evaluator: Evaluator, independent: float) -> None:
        self.evaluator, self.independent, self.whole = evaluator, independent, evaluator.whole
        self.fixed, self.ranks = evaluator.plan.auto or Auto(), evaluator.plan.ranks
        self.full, self.squares = self.whole.full_rank, self.whole.solver.has_closed_form
        self.has_ridge = False
        self.tried: dict[tuple[int, Penalty], list[Evaluations]] = {}
        shrinks = self.fixed.shrinks or (0.0, *_SHRINKS)
        # Without shrinkage, a rank limit needs a solve of its own; the sparse candidates have that.
        self.variants = [
            Variant(rank or (0 if shrink else self.full), shrink)
            for rank, shrink in product(self.ranks or [0], shrinks)
            if shrink or rank in (0, self.full)
        ]
        self.dense = [
            Candidate(self.full, Lasso(), 0.0, whiten=w) for w in self.fixed.whitens or [False]
        ]

    def _density(self, share: float) -> int:
        return max(round(share * self.evaluator.plan.settings.control.per_decade), 1)

    def _best(self, found: list[Evaluations]) -> tuple[float, Array]:
        """The lowest score, and its errors in each split."""
        best = min(found, key=lambda evaluations: evaluations.error.min())
        return best.error.min(), best.split_errors.reshape(len(best.split_errors), -1)[
            :, best.error.argmin()
        ]

    def _clearly_worse(self, evaluations: Evaluations) -> bool:
        """Than the first candidate of all, which is the ridge."""
        if not self.has_ridge:
            return False
        gaps = self._best([evaluations])[1] - self.evaluator.found[0].split_errors[:, 0, 0]
        return bool(
            self.evaluator.weights @ gaps > _CLEARLY * standard_errors(gaps, self.independent)
        )

    def _behind(self, evaluations: Evaluations) -> bool:
        far = evaluations.lams[0] >= _GIVE_UP_RATIO * evaluations.lams[-1]
        return far and self._clearly_worse(evaluations)

    def ridges(self, best: float) -> None:
        # For least squares, cutting the components off is the fit under a rank limit.
        cut = self.ranks or range(1, self.full)
        cuts = [
            Variant(r, 0.0)
            for r in cut
            if r < self.full and self.squares and 0.0 in (self.fixed.shrinks or [0.0])
        ]
        ridges = self.fixed.ridges or [share * best for share in _DENSE_SHARES]
        for dense in self.dense if _has_axes(self.whole) and self.variants + cuts else []:
            for some in filter(len, np.split(np.sort(ridges)[::-1], [np.count_nonzero(ridges)])):
                evaluations = Evaluations(dense, self.variants + cuts)
                self.evaluator.unpenalized(evaluations, some, with_importances=False)
                self.evaluator.found.append(evaluations)

    def lassos(self, best: float) -> list[Evaluations]:
        if not self.variants:
            return []
        n, q = self.whole.split.n, self.whole.loss.q
        if not self.squares and q * n * min(n, self.whole.predictors.p) ** 2 > _MOST_CELL_WORK:
            return []  # the gentle bend stands in for it

        most = min(_MOST_SELECTED * n, 0.9 * len(self.whole.split.layout.widths))

        def enough(evaluations: Evaluations) -> bool:
            size, score = evaluations.selection.n_selected[-1], evaluations.error.min(axis=1)
            if not _has_axes(self.whole):  # every step is dear, and the lasso's curve turns once
                return bool(size > _DEAR_TERMS and score[-1] > score.min())
            return size > most or self._behind(evaluations)

        ridges = self.fixed.ridges or [_LASSO_SHARE * best]
        grid = _LASSO_GRID if max(ridges) else _SPARSE_GRID  # a ridge makes the curve smooth
        new = [
            Evaluations(replace(d, ridge=r), self.variants) for d, r in product(self.dense, ridges)
        ]
        for evaluations in new:
            self.evaluator.follow([evaluations], self._density(grid), enough)
        return new

    def likely_rank(self) -> tuple[int, float]:
        """The smallest rank within a standard error of the best score so far, and its score."""
        found = self.evaluator.found
        means = np.concatenate([each.error.ravel() for each in found])
        ranks = np.concatenate([each.selection.ranks[: len(each.lams)].ravel() for each in found])
        lowest, errors = self._best(found)
        margin = np.nan_to_num(standard_errors(errors, self.independent))
        rank = int(ranks[means <= lowest + margin].min())
        return rank, means[ranks == rank].min()

    def nonconvex(self, rank: int, penalty: Penalty, best: float) -> float:
        """Score this penalty at this rank, once. Returns its lowest score."""
        if (rank, penalty) not in self.tried:
            loss, least = self.whole.loss, _least_ridge(self.whole)
            ridge = max(min(_SPARSE_SHARE * best, _MOST_SPARSE_RIDGE * loss.curvature), least)
            has_units = self.whole.split.layout.likelihood.has_units.all()
            white = bool(has_units) and 1 < len(loss.y_scale) <= _MOST_WHITENED
            lists = (
                self.fixed.ridges or [ridge],
                self.fixed.whitens or [white],
                self.fixed.shrinks or [0.0],
            )
            templates = [
                Candidate(rank, penalty, 0.0, ridge, whiten=whiten, shrink=shrink)
                for ridge, whiten, shrink in product(*lists)
            ]
            new = self.tried[rank, penalty] = []
            for together in self.evaluator.sharing_starts(templates):
                self.evaluator.follow(together, self._density(_SPARSE_GRID), self._behind)
                new += together
            self.evaluator.found += new
        return self._best(self.tried[rank, penalty])[0]

    def run(self) -> None:
        found = self.evaluator.found
        best = 0.0 if self.fixed.ridges else best_ridge(self.evaluator, self.dense[0].whiten)
        self.ridges(best)
        self.has_ridge = bool(found)
        found += (lassos := self.lassos(best))
        if (
            lassos
            and self.has_ridge
            and self._best(lassos)[0] > found[0].error[0, 0] * (1 + _WORTH)
        ):
            return  # dropping terms does not pay
        score = partial(self.nonconvex, best=best)
        for rank, penalty in product(self.ranks or [], _NONCONVEX):
            score(rank, penalty)
        if self.ranks:
            return
        (rank, to_beat), gentle = self.likely_rank() if found else (1, np.inf), _NONCONVEX[0]
        lowest = self._best(found)[0] if found else np.inf
        # If it beats only the dense fits of its own rank, it may lack a component.
        if lowest <= score(rank, gentle) < to_beat * (1 - _WORTH) and rank < self.full:
            rank += 1
        if score(rank, gentle) < lowest:
            better = min(_NONCONVEX, key=partial(score, rank))
            rank = search_integer(partial(score, penalty=better), self.full, rank, 1, _WORTH)
            for penalty in _NONCONVEX:
                score(rank, penalty)


def search(evaluator: Evaluator, independent: float) -> None:
    """Score the candidates."""
    _Search(evaluator, independent).run()


def demand_proof(curve: Curve, errors: Array, independent: float) -> Curve:
    """Mark the candidates that do not beat a simpler one by enough paired standard errors.

    Among so many, some are lucky. So each must beat the plain ridge, and a nonconvex fit must also
    beat those of lower rank.
    """
    eligible, score = curve.eligibility == ELIGIBLE, curve.error
    ranks, lams, shrinks, sparse = np.array(
        [(c.rank, c.lam, c.shrink, c.penalty in _NONCONVEX) for c in curve.candidates]
    ).T

    def best_of(some: Array) -> tuple[int, Array]:
        """Its entry, and the standard error of each candidate's difference from it."""
        best = int(np.argmin(np.where(some, score, np.inf)))
        return best, np.nan_to_num(standard_errors(errors - errors[:, [best]], independent))

    proven = eligible.copy()
    if (ridges := eligible & (lams == 0)).any():
        ridges &= shrinks == shrinks[ridges].min()
        ridge, se = best_of(ridges & (ranks == ranks[ridges].max()))
        proven &= score + np.where(sparse, _NONCONVEX_PROOF, _PROOF) * se < score[ridge]
        proven[ridge] = True
    if (nonconvex := proven & (sparse > 0)).any():
        best, se = best_of(nonconvex)
        proven &= ~nonconvex | (
            ranks <= ranks[nonconvex & (score <= score[best] + _PROOF * se)].min()
        )
    return replace(curve, eligibility=np.where(eligible & ~proven, UNPROVEN, curve.eligibility))
