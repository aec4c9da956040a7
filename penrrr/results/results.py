"""`Results`: a fit, its neighbours on the path, its summary and its file."""

from os import PathLike
from typing import TYPE_CHECKING, Any

from penrrr import text
from penrrr.errors import InputError, check_amount, check_choice, check_integer
from penrrr.formula import LazySample, Sample
from penrrr.results import storage, summary
from penrrr.results.figures import Figures
from penrrr.results.findings import Findings
from penrrr.results.notes import warn_about
from penrrr.results.predictions import Predictions
from penrrr.results.record import Record
from penrrr.results.resampling import Resampling
from penrrr.results.uncertainty import Known
from penrrr.tuning import Outcome, Source, neighbours

if TYPE_CHECKING:
    from statsmodels.iolib.summary import Summary


class Results(Figures, Predictions, Resampling):
    """A fitted model, as `penrrr.fit` returns it. Coefficients are in the data's own units.

    Examples
    --------
    >>> import penrrr
    >>> df, truth = penrrr.datasets.simulate(n=200, p=20, q=6, rank=2, p0=4, sigma2=1)
    >>> res = penrrr.fit("Y1 + ... + Y6 ~ .", data=df, rank=2, penalty="hard")
    >>> res
    <Results: hard, rank 2, 4 of 20 terms: X1, X2, X3, X4>
    >>> res.coef.shape, res.B.shape, res.A.shape
    ((20, 6), (20, 2), (6, 2))
    """

    def __init__(
        self,
        record: Record,
        outcome: Outcome,
        sample: Sample | LazySample | None,
        source: Source | None,
        findings: Findings | None = None,
    ) -> None:
        super().__init__(record, outcome, sample, source)
        self._known = Known.of(sample, findings)

    def at(
        self, *, lam: float | None = None, n_selected: int | None = None, select: str | None = None
    ) -> "Results":
        """Another point of the path, with no new cross-validation. Give one of the three.

        Parameters
        ----------
        lam : float
            Any λ, on the grid or not.
        n_selected : int
            So many terms; or, where no λ gives that, the most below it.
        select : {"cv", "cv1se"}
            Choose again among all the candidates.

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> len(penrrr.fit("Y1 + ... + Y10 ~ .", df, rank=3).at(n_selected=5).selected)
        5
        """
        if sum(each is not None for each in (lam, n_selected, select)) != 1:
            raise InputError("at() takes exactly one of lam, n_selected and select.")
        source = self._sums("at()")
        if select is not None:
            outcome = neighbours.choose_again(source, self._outcome, select)
        elif self.penalty is None:
            raise InputError("A fit with penalty=None has no path.")
        elif lam is not None:
            outcome = neighbours.move_to_lam(source, self._outcome, check_amount(lam, "lam"))
        else:
            size = check_integer(n_selected, "n_selected", 0, len(self._design.terms))
            outcome = neighbours.move_to_size(source, self._outcome, size)
        warn_about(self._record, outcome, again=True)
        return Results(self._record, outcome, self._sample, source)

    def summary(self, inference: Any = None, max_terms: int = 15) -> "Summary":
        """A statsmodels `Summary`, with ``as_text``, ``as_html`` and ``as_latex``.

        Each term has the p-value and q-value of `infer`. Where there are none, a note says why.

        Parameters
        ----------
        inference : optional
            What `infer`, `bootstrap`, `split_test` or `permutation_test` returned, or a list.
        max_terms : int
            About how many lines the table of terms may take.

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> "5-fold CV" in str(penrrr.fit("Y1 + ... + Y10 ~ .", df, rank=3).summary())
        True
        """
        from penrrr.report import Report

        most = check_integer(max_terms, "max_terms", 1)
        return Report(summary.TITLE, *summary.content(self, inference, most))

    def save(self, path: str | PathLike[str], remove_data: bool = False) -> None:
        """Write a file that `penrrr.load` reads, with the training rows unless `remove_data`.

        The rows of Dask data are never stored. See `penrrr.load` for an example.
        """
        check_choice(remove_data, "remove_data", [True, False])
        kept = (None, None) if remove_data else (self._sample, self._source)
        findings = self._uncertainty.to_save(remove_data)
        storage.write(path, self._record, self._outcome, *kept, findings)

    def __repr__(self) -> str:
        terms = f"{len(self.selected)} of {len(self._design.terms)} terms"
        names = f": {text.listing(self.selected)}" if self.selected else ""
        return f"<Results: {self.penalty or 'no penalty'}, rank {self.rank}, {terms}{names}>"

    def _repr_html_(self) -> str:
        return text.html(*summary.brief(self))
