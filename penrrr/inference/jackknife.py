"""How the effects z·y of some terms change when a cluster is left out.

Leaving out cluster g changes them by δ_g = z_g·(I − H_g)⁻¹·e_g, where e is the residuals and H the
hat matrix of the fit with the term. Σδ² is the variance HC3, or for clusters CR3.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from penrrr.inference.algebra import SQRT_TINY, TINY, small_matmul, span_projection, transpose
from penrrr.inference.clusters import Clusters, inflation, is_exact, sqrt_inflation
from penrrr.inference.error_model import ErrorModel
from penrrr.inference.regression import AdjustedTerms, Regression
from penrrr.inference.residuals import TermResiduals

_PRIOR_CLUSTERS = 4.0  # a jackknife is at least the share that so many more would contribute
# A row whose leverage is only nearly 1 leaves other terms a trace of weight on it. Beside this
# size, that trace counts as rounding error.
_TRACE_SIZE = 1e4


@dataclass(frozen=True)
class Jackknife:
    """The part of the jackknife that depends on the design alone.

    If it is `joint`, its sums run over a term's m effects too. Otherwise there is one for each
    effect. So in the shapes below, k is 1 or m.
    """

    z: np.ndarray  # b × terms × m × n
    u: np.ndarray  # z_g·(I − H_g)⁻¹, shaped like z: δ_g is the sum of u·e over the cluster's rows
    one_cluster: np.ndarray  # b × terms × m × m: projects on the effects that one cluster decides
    rank: np.ndarray  # b × terms × k: the number of independent effects in each sum
    clusters: Clusters
    errors: ErrorModel
    joint: bool = True

    @classmethod
    def of(cls, regression: Regression, terms: AdjustedTerms, errors: ErrorModel) -> "Jackknife":
        if terms.added:
            return cls._of_added(regression, terms.z, terms.rank, errors)
        return cls.in_design(regression, terms.z, terms.rank, errors)

    @classmethod
    def in_design(
        cls, regression: Regression, z: np.ndarray, rank: np.ndarray, errors: ErrorModel
    ) -> "Jackknife":
        """The jackknife of effects whose z lies in the span of the regression's design."""
        leverage = regression.leverage
        u = leverage.apply(z, inflation)
        on_exact_rows = z[..., :0]
        if leverage.has_exact_rows:
            on_exact_rows = leverage.apply(z, is_exact)
        one_cluster = span_projection(on_exact_rows, _TRACE_SIZE)
        return cls(z, u, one_cluster, np.maximum(rank, 1), regression.clusters, errors)

    @classmethod
    def _of_added(
        cls, regression: Regression, z: np.ndarray, rank: np.ndarray, errors: ErrorModel
    ) -> "Jackknife":
        """The jackknife of added terms, whose own leverage zᵀz comes on top of the design's H.

        With v = z·(I − H)^−½, each cluster has u = v·(I − vᵀv)⁻¹·(I − H)^−½.
        """
        clusters = regression.clusters
        v = regression.leverage.apply(z, sqrt_inflation)
        u = regression.leverage.apply(clusters.apply_own_leverage(v, inflation), sqrt_inflation)
        on_exact_rows = z[..., :0]
        largest_leverage = clusters.sum(np.einsum("btmn,btmn->btn", v, v))  # a bound: the trace
        if is_exact(largest_leverage).any():
            on_exact_rows = clusters.apply_own_leverage(v, is_exact)
        one_cluster = span_projection(on_exact_rows, _TRACE_SIZE)
        return cls(z, u, one_cluster, np.maximum(rank, 1), clusters, errors)

    def along(self, directions: np.ndarray) -> "Jackknife":
        """The jackknife of each of these unit combinations of the effects, b × terms × any × m."""
        z = small_matmul(directions, self.z)
        return replace(
            self,
            z=z,
            u=small_matmul(directions, self.u),
            one_cluster=directions @ self.one_cluster,
            rank=np.ones(z.shape[:3]),
            joint=False,
        )

    def pool(self, values: np.ndarray) -> np.ndarray:
        """Sum over a term's effects, which are the third axis, if they are taken jointly."""
        if self.joint and values.shape[2] > 1:
            return values.sum(axis=2, keepdims=True)
        return values

    # Sums of the changes

    def _changes(self, residuals: TermResiduals) -> np.ndarray:
        """δ, as q × terms × m × clusters."""
        return self.clusters.sum(self.u * residuals.values[:, :, None])

    @cached_property
    def _u_squared(self) -> np.ndarray:
        return self.pool(self.u**2)

    def sum_of_squares(self, residuals: TermResiduals) -> np.ndarray:
        """Σδ², as q × terms × k."""
        if self.clusters.are_single_rows:
            return residuals.weighted_squares(self._u_squared)
        return self.pool((self._changes(residuals) ** 2).sum(axis=3))

    def sum_of_products(self, residuals: TermResiduals, axes: np.ndarray) -> np.ndarray:
        """Σδδᵀ for d × q combinations of the responses, as terms × m × m × d × d."""
        b, n_terms, m, _ = self.u.shape
        d = len(axes)
        if b == 1 and m == 1 and self.clusters.are_single_rows:
            products = residuals.along(axes).weighted_products(self._u_squared[0, :, 0])
            return products[:, None, None]
        if b == 1:
            changes = self._changes(residuals.along(axes))
        else:
            changes = np.tensordot(axes, self._changes(residuals), 1)
        flat = changes.transpose(1, 2, 0, 3).reshape(n_terms, m * d, -1)
        return (flat @ transpose(flat)).reshape(n_terms, m, d, m, d).swapaxes(2, 3)

    def one_cluster_part(self, effects: np.ndarray) -> np.ndarray:
        """The part of q × terms × m effects that one cluster decides.

        That cluster has no residual. Without it the part is undetermined, so all of it is its δ.
        """
        return (self.one_cluster @ effects[..., None])[..., 0]

    # What the design and the error model imply of those sums

    @cached_property
    def _expected_squares(self) -> np.ndarray:
        """Each cluster's mean δ² for independent errors of variance 1: b × terms × k × clusters."""
        return self.pool(self.clusters.sum(self.u * self.z))

    @cached_property
    def bias(self) -> np.ndarray:
        """The share by which Σδ² is too large for such errors: Σ z²h / (1 − h). b × terms × k."""
        return np.maximum(self._expected_squares.sum(axis=3) / self.rank - 1, 0.0)

    @cached_property
    def _model_variance_by_cluster(self) -> np.ndarray:
        return self.pool(self.errors.variance_by_cluster(self.z, self.clusters))

    @cached_property
    def model_variance(self) -> np.ndarray:
        """The effects' variance under the error model with σ = 1, as (b or q) × terms × k."""
        if self.errors.is_iid:
            return self.rank
        return self._model_variance_by_cluster.sum(axis=3)

    @cached_property
    def df(self) -> np.ndarray:
        """The degrees of freedom of Σδ² under the error model, as (b or q) × terms × k.

        Bell and McCaffrey's are (tr K)² / tr K², where K is the covariance of the clusters' δ. For
        one effect and independent errors, K_gg = u_g·z_g =: E_g, and K_gh = −u_g·H_gh·u_h. So

            1 / df = Σ E_g² / (Σ E_g)² + Σ_{g≠h} K_gh² / (Σ E_g)².

        The first part is `concentration`. The second would need the n × n matrix H. The term's own
        part of H is zᵀz, which gives K_gh = −E_g·E_h, and so (Σ E²)² − Σ E⁴ for the sum: that is
        `through_term`. The other columns' part is not derived, but taken as bias / clusters, which
        is about right where all leverages are equal. The larger of the two stands for both.
        """
        expected = self._expected_squares
        total = expected.sum(axis=3) + SQRT_TINY
        squares = expected**2
        sum_of_squares = squares.sum(axis=3)

        # Satterthwaite's 1 / df, if the clusters' changes were independent.
        if self.errors.is_iid:
            concentration = sum_of_squares / total**2
        else:
            iid_variance = self.pool(self.clusters.sum(self.z**2)) + SQRT_TINY
            by_model = expected / iid_variance * self._model_variance_by_cluster
            concentration = (by_model**2).sum(axis=3) / (by_model.sum(axis=3) ** 2 + TINY)

        # The fit makes them dependent, through the term itself or through the rest of the design.
        sum_of_fourths = np.einsum("...g,...g->...", squares, squares)
        through_term = (sum_of_squares**2 / self.rank - sum_of_fourths) / total**2
        dependence = np.maximum(through_term, self.bias / self.clusters.count)
        return 1 / np.clip(concentration + dependence, 1 / self.clusters.count, 1.0)


def unbiased_variance(squares: np.ndarray, bias: np.ndarray, classical: np.ndarray) -> np.ndarray:
    """The jackknife's variance V_j, from its Σδ², its `bias` and the classical variance.

    The bias comes from the other rows' errors. It is taken off as a share where the term's rows
    are no noisier than those, and as an amount where they are.
    """
    return np.maximum(squares / (1 + bias), squares - bias * classical)


def least_variance_share(df: np.ndarray, family_variance: np.ndarray) -> np.ndarray:
    """The share of the error model's variance below which the jackknife's is not believed.

    A few rows with equal values give a jackknife of zero. Among counts and classes, which have a
    `family_variance`, many rows can.
    """
    return np.where(family_variance > 0, 1.0, _PRIOR_CLUSTERS / (_PRIOR_CLUSTERS + df))
