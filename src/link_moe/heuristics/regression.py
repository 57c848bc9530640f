"""Logistic regression in a few exact steps."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

_NEWTON_STEPS = 6


def ridge_logistic(
    rows: Tensor, offset: Tensor, links: int, weight: Tensor, ridge: Tensor, steps: int = _NEWTON_STEPS
) -> Tensor:
    """The slopes and the bias to add to the logits `offset`, by Newton's method. The first rows are the `links`."""
    rows, offset, weight = pad(rows.double(), (0, 1), value=1.0), offset.double(), weight.double()
    is_link, ridge = (torch.arange(len(rows)) < links).double(), pad(ridge.double(), (0, 1), value=0.1)
    found = rows.new_zeros(rows.shape[1])

    def loss(slopes: Tensor) -> Tensor:
        logits = offset + rows @ slopes
        return weight @ nn.functional.softplus(logits * (1 - 2 * is_link)) + ridge @ slopes.square() / 2

    for _ in range(steps):
        chance = (offset + rows @ found).sigmoid()
        curvature = (rows.T * (weight * chance * (1 - chance))) @ rows + ridge.diag()
        step = torch.linalg.solve(curvature, rows.T @ (weight * (is_link - chance)) - ridge * found)
        found = min((found + step / 2**halvings for halvings in range(6)), key=lambda slopes: float(loss(slopes)))
    return found
