"""The ways from a fit to `penrrr.inference`."""

from typing import Any

from penrrr import inference
from penrrr.results.estimates import Estimates


class Resampling(Estimates):
    """The methods of `Results` that fit again on resampled rows."""

    def _study(self, what: str, *run: Any) -> inference.Study:
        return inference.Study(self._data(what), self._outcome, self._design.terms, *run)

    def bootstrap(
        self,
        n: int = 200,
        *,
        seed: int = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> inference.Bootstrap:
        """How stable the selection is, over `n` resamples in which the tuning is repeated.

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> res = penrrr.fit("Y1 + ... + Y10 ~ .", df, rank=3)
        >>> float(res.bootstrap(10).selection_frequency["X3"])
        1.0
        """
        return inference.bootstrap(self._study("bootstrap()", n, seed, n_jobs, progress))

    def split_test(
        self, n: int = 50, *, seed: int = 0, n_jobs: int | None = None, progress: bool | None = None
    ) -> inference.SplitTest:
        """P-values for the terms, adjusted for the family-wise error, from `n` splits in half.

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> res = penrrr.fit("Y1 + ... + Y10 ~ .", df, rank=3)
        >>> bool(res.split_test(10).pvalues["X3"] < 0.05)
        True
        """
        return inference.split_test(self._study("split_test()", n, seed, n_jobs, progress))

    def permutation_test(
        self,
        n: int = 199,
        *,
        seed: int = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> inference.PermutationTest:
        """P-values for any association at all, and for each component, from `n` permutations.

        Examples
        --------
        >>> import penrrr
        >>> df, truth = penrrr.datasets.simulate()
        >>> penrrr.fit("Y1 + ... + Y10 ~ .", df, rank=3).permutation_test(19).pvalue
        0.05
        """
        return inference.permutation_test(
            self._study("permutation_test()", n, seed, n_jobs, progress)
        )
