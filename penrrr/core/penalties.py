"""The penalties as users name them.

A penalty is a subclass of `Penalty` that states its shape, and is listed in `PENALTIES`. What a
shape means, and its formulas, are in `kernels.thresholds`, which also says what a penalty of
another form would need.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from penrrr.core.kernels import thresholds
from penrrr.core.kernels.jit import Array
from penrrr.core.kernels.thresholds import Shape
from penrrr.errors import InputError, check_integer

_NEVER = 1e60  # a bend that no coefficient reaches


@dataclass(frozen=True)
class Penalty:
    """A penalty P(t; λ) on the norm t of a term's coefficients."""

    name: ClassVar[str]
    #: The paper's (2.7) prints the penalty multiplied by this.
    printed: ClassVar[float] = 1.0

    def shape(self, stretch: float = 1.0) -> Shape:
        """The kernels' description of the penalty, with its bends moved out by `stretch`."""
        start, end, power = self._shape()
        return start * stretch, end * stretch, power

    def _shape(self) -> Shape:
        """Where P′ starts to fall and where it reaches zero, in units of λ; and the power of t."""
        return _NEVER, 2 * _NEVER, 1.0

    @property
    def power(self) -> float:
        """The power of t with which the penalty leaves zero."""
        _, _, power = self._shape()
        return power

    @property
    def selects(self) -> bool:
        """Whether the penalty can make a term exactly zero."""
        return self.power <= 1

    @property
    def convex(self) -> bool:
        """Whether the penalty is convex."""
        return not self.flat and self.power >= 1

    @property
    def flat(self) -> bool:
        """Whether the penalty stops growing, and so leaves large terms unshrunk."""
        start, _, _ = self._shape()
        return start != _NEVER

    @property
    def flat_from(self) -> float:
        """The t / λ beyond which the penalty no longer grows."""
        _, end, _ = self._shape()
        return end

    def value(self, t: ArrayLike, lam: float = 1.0) -> Array:
        """The penalty at the absolute value of t.

        Examples
        --------
        >>> SCAD(a=3).value([0.5, 10], lam=1)
        array([0.5, 2. ])
        """
        return self._apply(thresholds.VALUE, np.abs(t), lam)

    def derivative(self, t: ArrayLike, lam: float = 1.0) -> Array:
        """P′ at the absolute value of t, from the right at zero.

        Examples
        --------
        >>> Hard().derivative([0.25, 2], lam=1)
        array([0.75, 0.  ])
        """
        return self._apply(thresholds.DERIVATIVE, np.abs(t), lam)

    def threshold(self, z: ArrayLike, lam: float = 1.0, curvature: float = 1.0) -> Array:
        """The t that minimizes curvature·t²/2 − z·t + value(t, lam).

        Examples
        --------
        >>> Lasso().threshold([-3, 0.5], lam=1)
        array([-2.,  0.])
        """
        return np.sign(z) * self._apply(thresholds.THRESHOLD, np.abs(z), lam, curvature)

    def entry_threshold(self, lam: ArrayLike, curvature: ArrayLike = 1.0) -> Array:
        """The gradient norm that a dropped term must exceed to enter."""
        if self.power == 1:
            return np.asarray(lam, dtype=float)
        return self._apply(thresholds.ENTRY, 0.0, lam, curvature)

    def _apply(self, which: int, t: ArrayLike, lam: ArrayLike, v: ArrayLike = 1.0) -> Array:
        """One of the kernel's formulas, at the curvature v."""
        arguments = np.array(np.broadcast_arrays(t, lam, v), dtype=float, order="C")
        if (arguments[1] < 0).any():
            raise InputError("lam must not be negative.")
        thresholds.evaluate(which, arguments.reshape(3, -1), self.shape())
        return arguments[0]

    def _check(self, field: str, bound: str, holds: Callable[[Any], bool]) -> None:
        """Refuse a parameter unless it `holds`, and store it as a float."""
        number = getattr(self, field)
        if not (isinstance(number, Real) and math.isfinite(number) and holds(number)):
            raise InputError(f"{type(self).__name__} needs {bound}; got {field}={number!r}.")
        object.__setattr__(self, field, float(number))

    def __str__(self) -> str:
        changed = [f for f in fields(self) if getattr(self, f.name) != f.default]
        return self.name + "".join(f"({f.name}={getattr(self, f.name):.12g})" for f in changed)


@dataclass(frozen=True)
class Lasso(Penalty):
    """The group lasso, P′ = λ.

    Examples
    --------
    >>> Lasso().value([2.0], lam=0.5)
    array([1.])
    """

    name = "lasso"


@dataclass(frozen=True)
class SCAD(Penalty):
    """Fan and Li's penalty: P′ = λ up to t = λ, then (aλ − t)₊ / (a − 1).

    Parameters
    ----------
    a : float
        Above 2. Terms larger than aλ are not shrunk; a large `a` approaches the lasso.

    Examples
    --------
    >>> print(SCAD(a=10))
    scad(a=10)
    """

    name = "scad"
    a: float = 3.7

    def __post_init__(self) -> None:
        self._check("a", "a > 2", lambda a: a > 2)

    def _shape(self) -> Shape:
        return 1.0, self.a, 1.0


@dataclass(frozen=True)
class MCP(Penalty):
    """The minimax concave penalty, P′ = (λ − t / γ)₊.

    Parameters
    ----------
    gamma : float
        At least 1, which is HARD. A large `gamma` approaches the lasso.

    Examples
    --------
    >>> MCP(gamma=2).derivative([1.0], lam=1)
    array([0.5])
    """

    name = "mcp"
    gamma: float = 3.0

    def __post_init__(self) -> None:
        self._check("gamma", "gamma >= 1", lambda gamma: gamma >= 1)

    def _shape(self) -> Shape:
        return 0.0, self.gamma, 1.0


@dataclass(frozen=True)
class Hard(Penalty):
    """The hard-thresholding penalty, P′ = (λ − t)₊: a term is dropped or left unshrunk.

    Examples
    --------
    >>> Hard().threshold([0.9, 1.1], lam=1)
    array([0. , 1.1])
    """

    name = "hard"
    printed = 2.0

    def _shape(self) -> Shape:
        return 0.0, 1.0, 1.0


@dataclass(frozen=True)
class Bridge(Penalty):
    """The L_p penalty, P = λ·t^power.

    Parameters
    ----------
    power : float
        In (0, 2]. Above 1 no term is dropped.

    Examples
    --------
    >>> Bridge(power=0.5).value([4.0], lam=1)
    array([2.])
    """

    name = "bridge"
    power: float = 0.5

    def __post_init__(self) -> None:
        self._check("power", "0 < power <= 2", lambda power: 0 < power <= 2)

    def _shape(self) -> Shape:
        return _NEVER, 2 * _NEVER, self.power


@dataclass(frozen=True)
class AdaptiveLasso(Penalty):
    """The lasso, with each term's λ divided by its relative importance in a pilot fit.

    The pilot is the reduced-rank fit with ridge p / n on the same training rows.

    Parameters
    ----------
    gamma : float
        The power to which the pilot's importances are raised.

    Examples
    --------
    >>> print(AdaptiveLasso(gamma=2))
    adaptive(gamma=2)
    """

    name = "adaptive"
    gamma: float = 1.0

    def __post_init__(self) -> None:
        self._check("gamma", "gamma > 0", lambda gamma: gamma > 0)


@dataclass(frozen=True)
class Forward(Penalty):
    """The lasso on only the first terms of forward selection, which is how short lists are made.

    At ``lam=0`` the fit has all of those terms, under `ridge` alone. ``fit(n_selected=)`` tunes
    such fits.

    Parameters
    ----------
    n_terms : int
        How many terms to take. Those that are never penalized come first, and are all taken.

    Examples
    --------
    >>> print(Forward(5))
    forward(n_terms=5)
    """

    name = "forward"
    n_terms: int = 10

    def __post_init__(self) -> None:
        object.__setattr__(self, "n_terms", check_integer(self.n_terms, "Forward's n_terms", 0))

    def __str__(self) -> str:
        return f"{self.name}(n_terms={self.n_terms})"


#: The penalties that the options, and a saved file, can name.
PENALTIES: dict[str, type[Penalty]] = {
    kind.name: kind for kind in (Lasso, SCAD, Hard, MCP, Bridge, AdaptiveLasso, Forward)
}
