"""The candidates that one call chooses among."""

from dataclasses import dataclass, field

from penrrr.core.estimate import Candidate
from penrrr.core.path import Refit, Settings
from penrrr.core.penalties import MCP, SCAD, Hard, Lasso, Penalty

#: penalty="auto": the lasso to HARD, and a gentle bend with a ridge for correlated predictors.
AUTO: tuple[tuple[Penalty, float], ...] = (
    (Lasso(), 0.0),
    (MCP(8), 0.0),
    (SCAD(), 0.0),
    (Hard(), 0.0),
    (MCP(20), 0.01),
)

_RATIOS = (1.0, 0.5, 0.25, 0.1, 0.03)


@dataclass(frozen=True)
class Plan:
    """Every combination of these is a candidate. None asks for an open-ended search."""

    ranks: tuple[int, ...] | None
    pairs: tuple[tuple[Penalty | None, float], ...]  # (penalty, ridge)
    lams: tuple[float, ...] | None  # decreasing
    refits: tuple[Refit, ...] = (None,)
    select: str = "cv"
    settings: Settings = field(default_factory=Settings)
    given: Candidate | None = None  # stands in for all the rest

    def stages(self, penalty: Penalty | None) -> list[tuple[Refit, float]]:
        """The second stages after this penalty, each with its λ as a share of the first's."""
        refits = (None,) if penalty is None else self.refits
        return [
            (r, ratio) for r in refits for ratio in (_RATIOS if isinstance(r, Penalty) else [0])
        ]

    def only(self) -> Candidate | None:
        """The candidate, where there is nothing to choose."""
        if self.given:
            return self.given
        (penalty, ridge), *others = self.pairs
        lams, stages = (0.0,) if penalty is None else self.lams or (), self.stages(penalty)
        if others or len(self.ranks or ()) != 1 or len(lams) != 1 or len(stages) != 1:
            return None
        return Candidate((self.ranks or ())[0], penalty, lams[0], ridge, stages[0][0])

    @property
    def needs_folds(self) -> bool:
        return self.select in ("cv", "cv1se") and self.only() is None
