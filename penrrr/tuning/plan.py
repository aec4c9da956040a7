"""The candidates that one call chooses among."""

from dataclasses import dataclass, field, replace
from itertools import product

from penrrr.core.candidate import Candidate, Refit, Settings
from penrrr.core.penalties import Forward, Penalty

_RATIOS = (1.0, 0.5, 0.25, 0.1, 0.03)  # of a second stage's λ to the first's


@dataclass(frozen=True)
class Auto:
    """What the user has fixed of the search in `auto`. None leaves an option to it."""

    ridges: tuple[float, ...] | None = None
    whitens: tuple[bool, ...] | None = None
    shrinks: tuple[float, ...] | None = None
    per_responses: tuple[bool, ...] | None = None
    #: If there are any, only the short lists that they select can win. `Forward` has every size.
    selectors: tuple[Penalty, ...] = ()
    most_terms: int | None = None  # of such a list
    refit_given: bool = False  # if so, only lists can win even where every term is allowed

    @property
    def lists_by_forward(self) -> bool:
        """Whether all of its short lists are those of forward selection."""
        return all(isinstance(selector, Forward) for selector in self.selectors)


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
    per_responses: tuple[bool, ...] = (False,)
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
        options = product(self.pairs, self.whitens, self.shrinks, self.per_responses)
        for (penalty, ridge), whiten, shrink, per_response in options:
            first = Candidate(
                rank,
                penalty,
                0.0,
                ridge,
                whiten=whiten,
                shrink=shrink,
                n_responses=responses,
                per_response=per_response,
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

    def with_most_terms(self, count: int) -> "Plan":
        """The plan of ``n_selected=count``, from that of the same call without it."""
        assert self.auto is not None
        named = [penalty for penalty, _ in self.pairs if penalty is not None]
        selectors = dict.fromkeys([*(self.auto.selectors or [Forward()]), *named])
        auto = replace(self.auto, selectors=tuple(selectors), most_terms=count)
        return replace(self, pairs=(), auto=auto)

    def for_rows(self, n: int) -> "Plan":
        """The plan of loss="sum" on so many rows."""
        return replace(self, settings=replace(self.settings, summed_rows=n))

    @property
    def needs_folds(self) -> bool:
        return self.select in ("cv", "cv1se") and self.only() is None
