"""Nonlinear least squares for a handful of unknowns. It knows nothing about learning rates.

SciPy has the same method, but importing it would take longer than a whole explanation.
"""

from collections.abc import Callable

import numpy as np

from lrlog.analysis.curves import Floats

# Takes several candidate solutions, one in each row, and returns a row of residuals for each.
# The unknowns and the residuals must be scaled to about 1.
Residuals = Callable[[Floats], Floats]

# The step of a finite difference: the square root of float64's precision, which balances the
# error of the formula against the error of rounding.
_DIFFERENCE_STEP = 1e-8

# From nearly a pure Gauss-Newton step to a short step down the gradient, as a column.
_DAMPINGS = np.geomspace(1e-14, 10, 9)[:, None]

# A search that suits the data takes about ten iterations. This only ends a hopeless one.
_MAX_ITERATIONS = 60

# The search ends once an iteration removes less than this share of the squared error. At that
# pace, all the iterations together would gain under 2%.
_MIN_GAIN = 3e-4

# A squared error below this is float64's rounding, summed over a few hundred points.
_NEGLIGIBLE_COST = 1e-24

# Stands in for a singular value of 0, so that an unknown without effect gets a huge uncertainty.
_MIN_SINGULAR_VALUE = 1e-12


def minimize(residuals_of: Residuals, guess: Floats, lowest: Floats) -> Floats:
    """Find the unknowns near `guess`, and not below `lowest`, that minimize the squared residuals.

    This is the Levenberg-Marquardt method. Each iteration treats the residuals as linear in the
    unknowns, and solves that linear problem with a penalty on long steps, called the damping.
    The usual method adapts a single damping from one iteration to the next. This version tries
    several at once and keeps the best, since NumPy takes hardly longer for nine rows than for one.
    """
    solution = guess
    residuals = residuals_of(solution[None])[0]
    cost = residuals @ residuals
    for _ in range(_MAX_ITERATIONS):
        if cost < _NEGLIGIBLE_COST:
            break
        slopes = _slopes(residuals_of, solution, residuals)
        # The product is the gradient. An unknown that it would push past its bound is held still.
        pushes_below_bound = (solution <= lowest) & (slopes @ residuals > 0)
        slopes[pushes_below_bound] = 0

        # One singular value decomposition gives the step for every damping.
        left, singular_values, right = np.linalg.svd(slopes, full_matrices=False)
        damped_inverses = singular_values / (singular_values**2 + _DAMPINGS)
        moves = (damped_inverses * (right @ residuals)) @ left.T
        candidates = np.maximum(solution - moves, lowest)

        candidate_residuals = residuals_of(candidates)
        costs = (candidate_residuals**2).sum(axis=1)
        best = costs.argmin()
        gain = 1 - costs[best] / cost
        if gain > 0:
            solution = candidates[best]
            residuals = candidate_residuals[best]
            cost = costs[best]
        if gain < _MIN_GAIN:
            break
    return solution


def uncertainties(residuals_of: Residuals, solution: Floats, tolerance: float) -> Floats:
    """Return how far each unknown can be off, if each residual may be off by `tolerance`.

    Near the solution, a change of the data moves the unknowns by the inverse of the slopes times
    that change. The worst case is that every residual pushes an unknown the same way, so the bound
    is the sum of the magnitudes. Unlike a standard error, it does not assume random errors, and
    those of rounding or of a slightly wrong formula are not random.
    """
    residuals = residuals_of(solution[None])[0]
    slopes = _slopes(residuals_of, solution, residuals)
    left, singular_values, right = np.linalg.svd(slopes, full_matrices=False)
    inverse = (left / np.maximum(singular_values, _MIN_SINGULAR_VALUE)) @ right
    bounds: Floats = np.abs(inverse).sum(axis=1) * tolerance
    return bounds


def _slopes(residuals_of: Residuals, solution: Floats, residuals: Floats) -> Floats:
    """Return the derivatives of the residuals, with a row for each unknown."""
    nudged = solution + _DIFFERENCE_STEP * np.eye(len(solution))
    return (residuals_of(nudged) - residuals) / _DIFFERENCE_STEP
