"""Each expert's logit as log-odds of a link, so that unlike experts can be averaged."""

import numpy as np
import scipy  # its subpackages load on first use
import torch
from torch import Tensor, nn

KNOTS = 16
_MOST_LINKS, _LEAST_SLOPE, _ROUNDING = 16_000, 0.05, 1e-4
_EVIDENCE, _EVIDENCE_PER_LINK = 3.0, 0.02  # in nats, that a bent curve needs over a straight one


class Curves(nn.Module):
    """For each expert, a rising curve of straight pieces. It changes no expert's order."""

    knots: Tensor
    values: Tensor

    def __init__(self, experts: int, knots: int) -> None:
        super().__init__()
        for name in ("knots", "values"):
            self.register_buffer(name, torch.arange(knots, dtype=torch.float64).repeat(experts, 1))

    def fit(self, positive: Tensor, negative: Tensor, weight: Tensor) -> None:
        """From logits [P, M] and [N, M], and the negatives' sampling weights."""
        some, weights = positive[:: len(positive) // _MOST_LINKS + 1], weight.double().numpy()
        for expert in range(len(self.knots)):
            links, others = some[:, expert].numpy(), negative[:, expert].numpy()
            found = _curve(links, others, weights, len(positive) / len(some), self.knots.shape[1])
            self.knots[expert], self.values[expert] = map(torch.from_numpy, found)

    def forward(self, logits: Tensor) -> Tensor:
        logits = logits.T.double().contiguous()
        piece = torch.searchsorted(self.knots, logits).sub_(1).clamp_(0, self.knots.shape[1] - 2)
        slope = (self.values.diff() / self.knots.diff()).gather(1, piece)
        within = logits.clamp(self.knots[:, :1], self.knots[:, -1:])
        found = self.values.gather(1, piece) + slope * (within - self.knots.gather(1, piece))
        # Another graph's logits may lie far beyond those that the curve was fitted to.
        beyond = slope * (logits - within)
        return (found + beyond.sign() * beyond.abs().log1p()).T


def _curve(
    links: np.ndarray, others: np.ndarray, weight: np.ndarray, link_weight: float, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """A logistic regression on the logit or, if that fits clearly better, on the log of its rank among the negatives.

    The second needs no links to find its shape, and suits a score that is no log-odds.
    """
    odds, span = np.log(link_weight * len(links) / weight.sum()), np.ptp(np.append(links, others))
    if not span > _ROUNDING:  # it tells nothing, or was not available
        return np.nan_to_num(links[0]) + np.arange(count), odds + _LEAST_SLOPE * np.arange(count)
    order = np.argsort(-others, kind="stable")
    falling, above = others[order], np.append(0, weight[order].cumsum())
    places = above[1:].searchsorted(np.geomspace(min(3, above[-1]), above[-1] / 2, count - 2))
    knots = np.unique([*falling[places.clip(max=len(falling) - 1)], falling[-1]])
    knots = knots[np.diff(knots, prepend=-np.inf) > _ROUNDING * min(span, 1)]
    rarity = -np.log(1 + sum(above[(-falling).searchsorted(-knots, side)] for side in ("left", "right")))
    # The last piece goes on as the few before it, or else as steeply as the links spread.
    first = max(len(knots) - 4, 0)
    slope = (rarity[-1] - rarity[first]) / (knots[-1] - knots[first]) if len(knots) > 1 else 1 / span
    beyond = np.linspace(0, span, count - len(knots) + 1)[1:]
    knots, rarity = np.append(knots, knots[-1] + beyond), np.append(rarity, rarity[-1] + np.log1p(slope * beyond))

    def regressed(shape: np.ndarray) -> tuple[float, np.ndarray]:
        right, wrong = (np.interp(each, knots, shape) for each in (links, others))
        middle, spread = right.mean(), np.append(right, wrong).std() or 1.0
        right, wrong = (right - middle) / spread, (wrong - middle) / spread

        def loss(line: np.ndarray) -> tuple[float, np.ndarray]:
            up, down = line[0] + line[1] * right, line[0] + line[1] * wrong
            missed, false = link_weight * scipy.special.expit(-up), weight * scipy.special.expit(down)
            value = (
                -link_weight * scipy.special.log_expit(up).sum()
                - weight @ scipy.special.log_expit(-down)
                + (line[1] - 1) ** 2 / 2
            )
            gradient = [false.sum() - missed.sum(), false @ wrong - missed @ right + line[1] - 1]
            return value / link_weight / len(links), np.array(gradient) / link_weight / len(links)

        best = scipy.optimize.minimize(
            loss, [odds, 1], jac=True, method="L-BFGS-B", bounds=[(None, None), (_LEAST_SLOPE, None)]
        )
        return best.fun, best.x[0] + best.x[1] * (shape - middle) / spread

    straight, bent = regressed(knots), regressed(rarity)
    return knots, bent[1] if straight[0] - bent[0] > _EVIDENCE / len(links) + _EVIDENCE_PER_LINK else straight[1]
