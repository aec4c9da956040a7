"""penalty="auto": a ridge, and the candidates that have to prove better than it.

1. The ridge that suits the data is found on the folds, and its components are shrunk.
2. Lasso paths with some of that ridge drop terms, at full rank, with shrunk components.
3. Nonconvex penalties are tried near the rank that those point to, with and without whitening.
"""

from dataclasses import replace
from itertools import product

import numpy as np

from penrrr.core.candidate import Candidate
from penrrr.core.kernels.jit import Array
from penrrr.core.penalties import MCP, SCAD, Lasso
from penrrr.tuning.curve import ELIGIBLE, UNPROVEN, Curve
from penrrr.tuning.integers import search_integer
from penrrr.tuning.plan import WEAK_RIDGE, Auto
from penrrr.tuning.scorer import Scorer
from penrrr.tuning.scores import Scores, standard_errors

import os, json
X = json.loads(os.environ.get("AUTO", "{}"))

_RIDGES = 10 ** np.arange(2.0, -7.1, -0.2)
_SHRINKS = X.get("shrinks", (0.001, 0.003, 0.01, 0.03, 0.1))
_SHARES = X.get("shares", (0.4,))
_LARGEST, _MOST_WORK = 3000, 1e11
_MOST_WHITENED = 200


def search(scorer: Scorer, independent: float) -> int:
    """Score the candidates. Returns how many of them, from the first, are the ridge's."""
    plan, whole = scorer.plan, scorer.whole
    fixed, full = plan.auto or Auto(), whole.full_rank
    squares = whole.split.layout.likelihood is None
    rows, p = len(whole.split.train.w), whole.predictors.p
    spectral = min(rows, p) <= _LARGEST and rows * p * min(rows, p) <= _MOST_WORK
    whiten = (fixed.whitens or (False,))[0]
    shrinks = fixed.shrinks or _SHRINKS
    if plan.ranks:
        variants = [(rank, s) for rank in plan.ranks for s in shrinks]
    else:
        variants = [(full, 0.0)] * (fixed.shrinks is None) + [(0, s) for s in shrinks]
    dense = Candidate(full, Lasso(), 0.0, whiten=whiten)

    ridge = 0.0
    if spectral:
        scan = Scores(dense, [(full, 0.0)])
        unit = whole.loss.curvature * whole.axes().variances.max(initial=1e-300)
        step = len(_RIDGES) if squares else 5
        for first in range(0, len(_RIDGES), step):
            scorer.unpenalized(scan, unit * _RIDGES[first : first + step], brief=True)
            if len(scan.score) - np.argmin(scan.score) > 3:
                break
        ridge = float(scan.ridges[np.argmin(scan.score)])
        hard = [(r, 0.0) for r in plan.ranks or range(1, full)] * squares
        scores = Scores(replace(dense, ridge=ridge), variants + hard)
        scorer.unpenalized(scores, ridge * np.array(X.get("near", [1.0])), brief=True)
        scorer.found.append(scores)
    baseline = sum(scores.score.size for scores in scorer.found)

    def enough(scores: Scores) -> bool:
        return scores.selection.n_selected[-1] > min(X.get("cap", 4) * whole.split.n, 0.9 * p)

    for share in _SHARES:
        scores = Scores(replace(dense, ridge=share * ridge), variants)
        scorer.follow([scores], X.get("grid", 6), enough=enough)
        scorer.found.append(scores)

    errors = np.concatenate([s.errors.reshape(len(s.errors), -1) for s in scorer.found], axis=1)
    ranks = np.concatenate([s.selection.ranks[: len(s.score)].ravel() for s in scorer.found])
    score = scorer.weights @ errors
    best = np.argmin(score)
    near = score - standard_errors(errors - errors[:, [best]], independent) <= score[best]
    hint = int(ranks[near | (score == score[best])].min())

    weak = WEAK_RIDGE * (not squares and whole.split.layout.likelihood.separable)
    whitens = fixed.whitens or X.get("whitens", [False, True])[: 1 + (squares and spectral and whole.loss.q <= _MOST_WHITENED)]
    penalties = [eval(each) for each in X.get("penalties", ["SCAD()", "MCP(10)"])]

    def sparse(rank: int) -> float:
        lowest = np.inf
        for white, share in product(whitens, X.get("sparse", [0.0])):
            together = [Scores(Candidate(rank, each, 0.0, weak + share * ridge, whiten=bool(white)), [(rank, 0.0)]) for each in penalties]
            scorer.follow(together, X.get("fine", 12))
            scorer.found.extend(together)
            lowest = min(lowest, *(each.score.min() for each in together))
        return lowest

    if plan.ranks:
        for rank in plan.ranks:
            sparse(rank)
    elif penalties:
        search_integer(sparse, full, hint, 1)
    return baseline


def demand_proof(curve: Curve, errors: Array, baseline: int, independent: float) -> Curve:
    """Let a candidate beat the best of the first `baseline` only by a paired standard error."""
    best = int(np.argmin(curve.score[:baseline]))
    margin = np.nan_to_num(standard_errors(errors - errors[:, [best]], independent))
    proven = curve.score + X.get("z", 1.0) * margin < curve.score[best]
    proven[best] = True
    unproven = (curve.standing == ELIGIBLE) & ~proven
    return replace(curve, standing=np.where(unproven, UNPROVEN, curve.standing))
