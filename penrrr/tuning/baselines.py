"""The two fits that a model is measured against: no terms, and a plain ridge."""

from penrrr.core.candidate import Candidate, Settings
from penrrr.core.control import Control
from penrrr.core.data import Data, Folds
from penrrr.core.estimate import Estimate, estimate
from penrrr.core.penalties import Lasso
from penrrr.core.threads import workers
from penrrr.tuning.auto import best_ridge
from penrrr.tuning.folds import problems
from penrrr.tuning.plan import Plan
from penrrr.tuning.scorer import Scorer

_NO_TERMS = Candidate(1, Lasso(), 1e100)


def baselines(data: Data, folds: Folds, control: Control) -> tuple[Estimate | None, Estimate]:
    """The full-rank ridge that these folds choose, unless the data is too large; and the null."""
    plan = Plan(None, (), None, settings=Settings(control))
    with workers(1) as team:
        whole, *_ = every = problems(data, folds, team)
        best = best_ridge(Scorer(every, plan, team))
        dense = Candidate(whole.full_rank, Lasso(), 0.0, best)
        ridge = estimate(whole, dense, plan.settings) if best else None
        return ridge, estimate(whole, _NO_TERMS, plan.settings)
