"""The families of all the responses, used as if they were one."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from penrrr.core.families.base import Derivatives, Family
from penrrr.core.families.compiled import compiled_address
from penrrr.core.kernels.jit import Array
from penrrr.core.lazy import cached_property


@dataclass(frozen=True)
class Likelihood:
    """A family for each column of Y. The traits and the methods are those of `Family`."""

    families: tuple[Family, ...]

    @cached_property
    def parts(self) -> list[tuple[Family, Array]]:
        """Each distinct family, with the numbers of its responses."""
        responses = defaultdict(list)
        for k, family in enumerate(self.families):
            responses[family].append(k)
        return [(family, np.array(numbers)) for family, numbers in responses.items()]

    @cached_property
    def _order(self) -> Array:
        """What puts the parts' responses, one part after another, back in Y's order."""
        return np.argsort(np.concatenate([responses for _, responses in self.parts]))

    # Traits of the whole

    @property
    def is_multinomial(self) -> bool:
        return self.families[0].is_multinomial

    @property
    def can_separate(self) -> bool:
        return any(family.can_separate for family, _ in self.parts)

    @property
    def free_responses(self) -> int:
        """How many linear predictors can vary freely. Those of classes sum to zero."""
        q = len(self.families)
        return q - 1 if self.is_multinomial else q

    # Traits of each response

    def _trait(self, of: Callable[[Family], Any]) -> Array:
        values = np.array([of(family) for family, _ in self.parts])
        counts = [len(responses) for _, responses in self.parts]
        return values.repeat(counts, axis=0)[self._order]

    @cached_property
    def has_units(self) -> Array:
        return self._trait(lambda family: family.has_units)

    @cached_property
    def is_gaussian(self) -> Array:
        return self._trait(lambda family: family.is_gaussian)

    @cached_property
    def is_robust(self) -> Array:
        return self._trait(lambda family: family.is_robust)

    @cached_property
    def is_count(self) -> Array:
        return self._trait(lambda family: family.is_count)

    @cached_property
    def is_binary(self) -> Array:
        return self._trait(lambda family: family.is_binary)

    @cached_property
    def is_categorical(self) -> Array:
        return self._trait(lambda family: family.is_categorical)

    @cached_property
    def is_discrete(self) -> Array:
        return self._trait(lambda family: family.is_discrete)

    @cached_property
    def estimates_theta(self) -> Array:
        return self._trait(lambda family: family.estimates_theta)

    @cached_property
    def reports_dispersion(self) -> Array:
        return self._trait(lambda family: family.reports_dispersion)

    @cached_property
    def limits(self) -> Array:
        """2 × q: the least and the greatest means."""
        return self._trait(lambda family: family.limits).T

    @property
    def addresses(self) -> Array:
        """The address of each response's compiled formulas, which is valid in this process only."""
        return self._trait(lambda family: compiled_address(family.cell, family.nuisance))

    # Methods

    def _apply(self, method: Callable[[Family], Callable[..., Any]], *arrays: Array) -> list[Any]:
        """Each part's answer, from a method of its family on its own rows of the arrays."""
        if len(self.parts) == 1:
            return [method(self.families[0])(*arrays)]
        return [
            method(family)(*(array.take(responses, axis=-2) for array in arrays))
            for family, responses in self.parts
        ]

    def _joined(self, answers: list[Array]) -> Array:
        """The parts' answers as one array, with the responses in Y's order."""
        if len(answers) == 1:
            return answers[0]
        axis = -1 if answers[0].ndim == 1 else -2
        return np.concatenate(answers, axis).take(self._order, axis)

    def _each(self, method: Callable[[Family], Callable[..., Array]], *arrays: Array) -> Array:
        return self._joined(self._apply(method, *arrays))

    def link(self, mu: Array) -> Array:
        return self._each(lambda family: family.link, mu)

    def mean(self, eta: Array) -> Array:
        return self._each(lambda family: family.mean, eta)

    def derivatives(self, y: Array, eta: Array, theta: Array) -> Derivatives:
        answers = self._apply(lambda family: family.derivatives, y, eta, theta)
        return Derivatives(
            self._joined([answer.loss for answer in answers]),
            self._joined([answer.slope for answer in answers]),
            self._joined([answer.curvature for answer in answers]),
        )

    def expected_curvature(self, mu: Array, theta: Array) -> Array:
        return self._each(lambda family: family.expected_curvature, mu, theta)

    def saturated_loss(self, y: Array, theta: Array) -> Array:
        return self._each(lambda family: family.saturated_loss, y, theta)

    def deviance(self, y: Array, eta: Array, theta: Array) -> Array:
        return self._each(lambda family: family.deviance, y, eta, theta)

    def error(self, y: Array, eta: Array, theta: Array) -> Array:
        return self._each(lambda family: family.error, y, eta, theta)

    def loglike(self, y: Array, eta: Array, theta: Array, w: Array, trials: Array) -> Array:
        return self._each(lambda family: family.loglike, y, eta, theta, w, trials)

    def llf(
        self, y: Array, eta: Array, theta: Array, w: Array, trials: Array, df_resid: Array
    ) -> Array:
        return self._each(lambda family: family.llf, y, eta, theta, w, trials, df_resid)

    def outlying(self, y: Array, eta: Array, theta: Array) -> Array:
        return self._each(lambda family: family.outlying, y, eta, theta)

    def location_scale(self, y: Array, w: Array) -> Array:
        return self._each(lambda family: family.location_scale, y, w)

    def residual_spread(self, residuals: Array, w: Array, theta: Array) -> Array:
        return self._each(lambda family: family.residual_spread, residuals, w, theta)

    def theta_bounds(self, y: Array, w: Array) -> Array:
        return self._each(lambda family: family.theta_bounds, y, w)
