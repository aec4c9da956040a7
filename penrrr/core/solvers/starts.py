"""Fits without selection under a rank limit, for solvers that have no closed form."""

import numpy as np

from penrrr.core.solutions import Solutions
from penrrr.core.solvers.base import Solver, leading_directions
from penrrr.core.subproblem import Subproblem
from penrrr.core.working_set import WorkingSet

_ROUGH = 100.0  # times the tolerance, for a fit that is only another's start
_OTHER_CUTS = 2  # weak components of the full-rank fit that are each swapped for the next one


def best_of_starts(
    solver: Solver, axes: WorkingSet, rank: int, subproblem: Subproblem
) -> Solutions:
    """A rank limit has local optima, so come at it from below and from above."""
    rough = subproblem._replace(tols=_ROUGH * subproblem.tols)
    from_below = solver.null_fit(axes, 1)
    for r in range(2, rank + 1):
        from_below = _truncated(solver, solver.minimize(from_below, rough), r, leave_out=r)
    starts = [from_below]

    full = solver.minimize(solver.null_fit(axes, min(solver.loss.q, len(axes.groups))), rough)
    for component in range(max(rank - _OTHER_CUTS, 0), rank + 1):
        starts.append(_truncated(solver, full, rank, leave_out=component))

    ends = [solver.minimize(start, subproblem) for start in starts]
    return min(ends, key=lambda fit: solver.loss.objective(fit)[0])


def _truncated(solver: Solver, fit: Solutions, rank: int, leave_out: int) -> Solutions:
    """A start of this rank: the fit's first rank + 1 components, less the one `leave_out`."""
    C = fit.A[0].T @ fit.B[0]
    directions = leading_directions(C, rank + 1)
    directions = directions[np.arange(len(directions)) != leave_out]
    start = solver.null_fit(fit.working_set, rank)
    start.A[0, : len(directions)] = directions
    start.B[0] = start.A[0] @ C
    start.nuisance[:] = fit.nuisance
    return start
