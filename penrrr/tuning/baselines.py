"""The two fits that a model is measured against: no terms, and a plain ridge."""

from dataclasses import replace

from penrrr.core.candidate import Candidate, Settings
from penrrr.core.control import Control
from penrrr.core.data import Data, Folds
from penrrr.core.estimate import Estimate, estimate
from penrrr.core.penalties import Lasso
from penrrr.core.threads import workers
from penrrr.tuning.evaluator import Evaluator
from penrrr.tuning.plan import Plan
from penrrr.tuning.problems import problems
from penrrr.tuning.ridges import best_ridge

_NO_TERMS = Candidate(1, Lasso(), 1e100)  # a λ that nothing can pass


def baselines(data: Data, folds: Folds, control: Control) -> tuple[Estimate | None, Estimate]:
    """The full-rank ridge that these folds choose, unless the data is too large; and the null."""
    plan = Plan(ranks=None, pairs=(), lams=None, settings=Settings(control))
    with workers(1) as team:
        every = problems(data, folds, team)
        whole = every[0]
        ridge_fit = None
        if whole.predictors.has_axes:
            evaluator = Evaluator(every, plan, team)
            dense = Candidate(whole.full_rank, Lasso(), 0.0)
            ridge = best_ridge(evaluator, evaluator.ridge_problems(dense, exact=False))
            ridge_fit = estimate(whole, replace(dense, ridge=ridge), plan.settings)
        return ridge_fit, estimate(whole, _NO_TERMS, plan.settings)
