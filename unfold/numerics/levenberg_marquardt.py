"""Levenberg-Marquardt steps on the normal equations.

With hundreds of parameters, the SVD of the Jacobian in `scipy.optimize.least_squares` would take longer than all else
together.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

_MAX_FINAL_DAMPING = 1e-2  # with more, a small gain shows a short step and not convergence
_INITIAL_DAMPING, _DAMPING_FACTOR, _MAX_DAMPING = 1e-5, 10.0, 1e2


class StoppingRule(NamedTuple):
    """A fit has converged when a step lowers its cost by less than either gain. A gain of 1 is a move of one σ."""

    max_iterations: int
    min_gain: float
    min_relative_gain: float


class Minimum(NamedTuple):
    """Where `minimize_cost` ended."""

    vector: Tensor
    cost: float
    state: Tensor  # what `evaluate` returned with the cost
    precision: Tensor  # of the last linearization
    has_converged: bool


def minimize_cost(
    vector: Tensor,
    evaluate: Callable[[Tensor], tuple[float, Tensor]],
    linearize: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]],
    rule: StoppingRule,
) -> Minimum:
    """Lower a cost of -2 log posterior, from `vector`.

    Args:
        vector: (P,), the start.
        evaluate: Returns the cost of a vector, and an intermediate result for `linearize`.
        linearize: Returns half of the cost's Gauss-Newton Hessian (P, P) and half of its gradient (P,).
        rule: When to stop.
    """
    (cost, state), damping, precision = evaluate(vector), _INITIAL_DAMPING, torch.empty(0)
    for _ in range(rule.max_iterations):
        precision, gradient = linearize(vector, state)
        while True:
            damped = precision + damping * precision.diag().diag()
            trial = (vector - torch.linalg.solve_ex(damped, gradient).result).nan_to_num()
            trial_cost, trial_state = evaluate(trial)
            if trial_cost < cost:
                break
            damping = max(damping * _DAMPING_FACTOR, _INITIAL_DAMPING)
            if damping > _MAX_DAMPING:
                return Minimum(vector, cost, state, precision, True)
        gain, vector, state, cost = cost - trial_cost, trial, trial_state, trial_cost
        if gain < max(rule.min_gain, rule.min_relative_gain * cost) and damping <= _MAX_FINAL_DAMPING:
            return Minimum(vector, cost, state, precision, True)
        damping /= _DAMPING_FACTOR
    return Minimum(vector, cost, state, precision, False)
