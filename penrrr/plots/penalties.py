"""The penalties' shapes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from penrrr.core.penalties import PENALTIES, Penalty
from penrrr.errors import InputError, check_amount, check_choice


def plot_penalties(
    penalties: str | Penalty | Sequence[str | Penalty] = ("lasso", "hard", "scad"),
    *,
    lam: float = 1.0,
    paper: bool = False,
    ax: Any = None,
) -> np.ndarray:
    """Draw penalties, their derivatives and their threshold rules.

    A threshold rule gives the t that minimizes (z − t)² / 2 + P(t; λ).

    Parameters
    ----------
    penalties : str, Penalty or list
        Names, or objects such as ``SCAD(a=10)``.
    lam : float
        Above 0.
    paper : bool
        Draw the first two panels as in Jung and Park's Figure 1, where HARD is twice as high.
    ax : three Axes, optional

    Returns
    -------
    array of three Axes

    Examples
    --------
    >>> import penrrr
    >>> [ax.get_title() for ax in penrrr.plot_penalties(["lasso", penrrr.MCP(2)])]
    ['Penalty', 'Derivative', 'Threshold rule']
    """
    from penrrr.plots.canvas import COLORS, FAINT, legend, panels

    listed = penalties if isinstance(penalties, list | tuple) else [penalties]
    chosen = [_penalty(each) for each in listed]
    check_choice(paper, "paper", [True, False])
    if not chosen or not check_amount(lam, "lam"):
        raise InputError("plot_penalties() needs at least one penalty, and a lam above 0.")
    value, slope, rule = axes = panels(ax, 3, (9.6, 2.9))
    t = lam * np.linspace(-5, 5, 1001)
    positive, handles = t[t > 0], []
    rule.plot(t, t, color=FAINT, linewidth=0.8)
    for i, penalty in enumerate(chosen):
        look = {"color": COLORS[i % len(COLORS)], "linestyle": ("-", "--", "-.", ":")[i % 4]}
        height = penalty.printed if paper else 1.0
        handles += value.plot(t, height * penalty.value(t, lam), **look)
        slope.plot(positive, height * penalty.derivative(positive, lam), **look)
        estimate = penalty.threshold(t, lam)
        jumps = 1 + np.flatnonzero(np.diff(estimate) > 20 * (t[1] - t[0]))
        rule.plot(np.insert(t, jumps, np.nan), np.insert(estimate, jumps, np.nan), **look)
    if any(penalty.power < 1 for penalty in chosen):  # its derivative has no bound at zero
        top = 2.5 * max(penalty.derivative(lam / 2, lam) for penalty in chosen)
        slope.set_ylim(-0.05 * top, top)
    value.set(title="Penalty", xlabel="t", ylabel="P(t)")
    slope.set(title="Derivative", xlabel="t", ylabel="P′(t)")
    rule.set(title="Threshold rule", xlabel="Unpenalized estimate z", ylabel="Penalized estimate")
    legend(rule, handles, [str(penalty) for penalty in chosen], title=f"λ = {lam:g}")
    return axes


def _penalty(value: Any) -> Penalty:
    if isinstance(value, Penalty):
        return value
    name = value.lower() if isinstance(value, str) else value
    check_choice(name, "penalties", list(PENALTIES), "a Penalty")
    return PENALTIES[name]()
