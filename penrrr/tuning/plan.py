"""The candidates that one call chooses among."""

from dataclasses import dataclass, field, replace
from itertools import product

from penrrr.core.candidate import Candidate, Refit, Settings
from penrrr.core.penalties import Penalty

#: A flat-tailed penalty has no minimizer under separation, so there it gets this ridge by default.
#: On 100 rows it is a normal prior with SD 3 on a standardized coefficient.
WEAK_RIDGE = 1e-3
_RATIOS = (1.0, 0.5, 0.25, 0.1, 0.03)  # of a second stage's λ to the first's


@dataclass(frozen=True)
class Auto:
    """What the user has fixed of penalty="auto". None leaves an option to it."""

    ridges: tuple[float, ...] | None = None
    whitens: tuple[bool, ...] | None = None
    shrinks: tuple[float, ...] | None = None


@dataclass(frozen=True)
class Plan:
    """Every combination of these is a candidate. None asks for an open-ended search."""

    ranks: tuple[int, ...] | None
    pairs: tuple[tuple[Penalty | None, float], ...]  # (penalty, ridge)
    lams: tuple[float, ...] | None  # decreasing
    refits: tuple[Refit, ...] = (None,)
    select: str = "cv"
    settings: Settings = field(default_factory=Settings)
    whitens: tuple[bool, ...] = (False,)
    shrinks: tuple[float, ...] = (0.0,)
    responses: tuple[int, ...] | None = (0,)  # how many are kept; 0 for all
    auto: Auto | None = None  # adds the candidates of `tuning.auto`
    given: Candidate | None = None  # stands in for all the rest

    def stages(self) -> list[tuple[Refit, float]]:
        """The second stages, each with its λ as a share of the first's."""
        found: list[tuple[Refit, float]] = []
        for refit in self.refits:
            ratios = _RATIOS if isinstance(refit, Penalty) else (0.0,)
            found += [(refit, ratio) for ratio in ratios]
        return found

    def templates(self, rank: int, responses: int) -> list[Candidate]:
        """The listed candidates of this rank and number of responses, with λ still to be set."""
        found = []
        for (penalty, ridge), whiten, shrink in product(self.pairs, self.whitens, self.shrinks):
            first = Candidate(
                rank, penalty, 0.0, ridge, whiten=whiten, shrink=shrink, n_responses=responses
            )
            if penalty is None:
                found.append(first)
            else:
                found += [
                    replace(first, refit=refit, ratio=ratio) for refit, ratio in self.stages()
                ]
        return found

    def only(self) -> Candidate | None:
        """The candidate, where there is nothing to choose."""
        if self.given is not None:
            return self.given
        if self.auto is not None or self.ranks is None or self.responses is None:
            return None
        if len(self.ranks) > 1 or len(self.responses) > 1:
            return None
        template, *others = self.templates(self.ranks[0], self.responses[0])
        if others:
            return None
        if template.penalty is None:
            return template
        if self.lams is None or len(self.lams) > 1:
            return None
        return replace(template, lam=self.lams[0])

    def for_rows(self, n: int) -> "Plan":
        """The plan of loss="sum" on so many rows."""
        return replace(self, settings=replace(self.settings, summed_rows=n))

    @property
    def needs_folds(self) -> bool:
        return self.select in ("cv", "cv1se") and self.only() is None
