"""The penalties' shapes. This module is imported with penrrr, so it loads matplotlib late."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from penrrr.core.penalties import PENALTIES, Penalty
from penrrr.errors import InputError, check_amount, check_choice

_JUMP = 20  # a threshold rule that rises so many times faster than z has jumped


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
    from penrrr.plots import canvas

    listed = penalties if isinstance(penalties, list | tuple) else [penalties]
    chosen = [_as_penalty(each) for each in listed]
    check_choice(paper, "paper", [True, False])
    if not chosen or check_amount(lam, "lam") == 0:
        raise InputError("plot_penalties() needs at least one penalty, and a lam above 0.")

    axes = canvas.panels(ax, 3, (9.6, 2.9))
    value_panel, derivative_panel, rule_panel = axes
    t = lam * np.linspace(-5, 5, 1001)
    positive_t = t[t > 0]
    rule_panel.plot(t, t, color=canvas.FAINT, linewidth=0.8)
    entries = []
    for i, penalty in enumerate(chosen):
        # The curves often coincide, so each has dashes of its own as well as a colour.
        style = canvas.line_style(i) | {"linestyle": canvas.DASHES[i % len(canvas.DASHES)]}
        multiplier = penalty.printed if paper else 1.0
        (line,) = value_panel.plot(t, multiplier * penalty.value(t, lam), **style)
        derivative_panel.plot(positive_t, multiplier * penalty.derivative(positive_t, lam), **style)
        z, estimate = _threshold_curve(penalty, t, lam)
        rule_panel.plot(z, estimate, **style)
        entries.append(canvas.LegendEntry(line, str(penalty)))

    if any(penalty.power < 1 for penalty in chosen):  # its derivative has no bound at zero
        top = 2.5 * max(penalty.derivative(lam / 2, lam) for penalty in chosen)
        derivative_panel.set_ylim(-0.05 * top, top)
    value_panel.set(title="Penalty", xlabel="t", ylabel="P(t)")
    derivative_panel.set(title="Derivative", xlabel="t", ylabel="P′(t)")
    rule_panel.set(
        title="Threshold rule", xlabel="Unpenalized estimate z", ylabel="Penalized estimate"
    )
    canvas.add_legend(rule_panel, entries, title=f"λ = {lam:g}")
    return axes


def _threshold_curve(penalty: Penalty, z: np.ndarray, lam: float) -> tuple[np.ndarray, np.ndarray]:
    """Evenly spaced z and their thresholded values, with NaN to break the line at each jump."""
    estimate = penalty.threshold(z, lam)
    spacing = z[1] - z[0]
    after_jumps = 1 + np.flatnonzero(np.diff(estimate) > _JUMP * spacing)
    return np.insert(z, after_jumps, np.nan), np.insert(estimate, after_jumps, np.nan)


def _as_penalty(value: object) -> Penalty:
    if isinstance(value, Penalty):
        return value
    name = value.lower() if isinstance(value, str) else value
    check_choice(name, "penalties", list(PENALTIES), "a Penalty")
    return PENALTIES[str(name)]()
