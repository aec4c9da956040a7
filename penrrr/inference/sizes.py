"""When X is too large to be held whole, and how much of it the tests then hold."""

from typing import NamedTuple

from penrrr.inference.standardized import LARGEST_ARRAY, check_array_size
from penrrr.inference.stepwise import MAX_DIRECTIONS, MAX_STRONG

#: X is held whole if no array of the tests then has more numbers than this.
LARGEST_WHOLE = LARGEST_ARRAY
#: The numbers in each array of the terms that are read, or tested, together.
CHUNK_ENTRIES = 4_000_000
#: A shortlist keeps so many rivals of each strong term.
RIVALS = 4

_SHORTLIST_ENTRIES = 60_000_000
_LEAST_SHORTLIST = 300  # columns
_MOST_SHORTLIST = 1500
_KEPT_SHARE = 2 / 3  # of a shortlist, the most that the strong terms and their rivals take
_DESIGN_ENTRIES = 40_000_000  # of the regressions on the strong terms


class RegressionSizes(NamedTuple):
    """An X of n × p, in b regressions that have a rows and a columns for each of X's."""

    n: int
    p: int
    a: int
    b: int

    def can_be_held(self, has_background: bool) -> bool:
        # The largest array is X, or else the b row whiteners or the b weighted copies of X.
        weighted_columns = self.b * (self.n if has_background else self.p)
        return self.a**2 * self.n * max(self.p, weighted_columns) <= LARGEST_WHOLE

    def check_blocks(self, n_covariates: int, widest_term: int, q: int) -> None:
        """Refuse data that is too large even if X is read in blocks."""
        design = self.b * (n_covariates + min(MAX_STRONG, self.p))
        held = max(min(_LEAST_SHORTLIST, self.p), design, q * widest_term)
        remedy = "Use a sample of the rows, or fit fewer responses at a time."
        check_array_size(self.a**2 * self.n * held, "infer()", remedy)
        check_array_size(self.p * q, "infer()", "Fit fewer responses at a time.")
        of_joint_test = (self.a * widest_term * min(q, MAX_DIRECTIONS)) ** 2
        check_array_size(of_joint_test, "infer()", "Merge levels of the widest term.")

    @property
    def shortlist_columns(self) -> int:
        """How many columns the search for the strong terms holds."""
        affordable = _SHORTLIST_ENTRIES // (self.a**2 * self.n)
        return int(max(min(affordable, _MOST_SHORTLIST // self.a), _LEAST_SHORTLIST))

    def most_strong(self, each_has_a_fit: bool) -> int:
        """How many strong terms the search may find."""
        if each_has_a_fit:  # whose cost grows as the square of their number
            return MAX_STRONG
        in_shortlist = _KEPT_SHARE * self.shortlist_columns / (1 + RIVALS)
        in_design = _DESIGN_ENTRIES / (self.b * self.n)
        return int(max(min(in_shortlist, in_design), MAX_STRONG))
