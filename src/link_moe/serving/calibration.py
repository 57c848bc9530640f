"""From a score to the chance that a pair is a missing link."""

from bisect import bisect
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import scipy  # its subpackages load on first use

from link_moe.graph import Graph

_KNOTS = (0.2, 0.5, 0.8)  # quantiles of the links' scores
_STIFFNESS, _PULL, _STEPS = 3.0, 0.1, 2**36


def listable_links(known: Graph) -> int:
    """Those that a list could hold if they were missing. An edge list loses a node together with its only link."""
    if known.extras.targets is not None:
        return len(known.extras.targets)
    degree = known.simple().degree
    if not degree.all() or known.extras.repeats:  # its nodes are known from elsewhere
        return known.num_links
    return max(int((degree[np.stack(known.links.ends())] > 1).all(axis=0).sum()), known.num_links // 10, 1)


@dataclass(frozen=True)
class Calibration:
    """The scores from which probabilities follow, once the user says what share of the links is missing.

    Attributes:
        links: the validation links' scores, on the training graph. With none, the scores are taken as log-odds.
        others: the scores there of a sample of the pairs that are neither training nor validation links.
        others_weight: how many pairs each of those stands for.
        open_pairs: the scores, on the serving graph, of a sample of the pairs that are no known link.
        open_weight: how many pairs each of those stands for.
        num_known: the known links, as `listable_links` counts them.
        num_tested: the test links, which lie among the pairs that `others` stands for.
        lacks_all: whether the graph has none of its links, as new graphs lack their targets. `num_known` then
            guesses their number.
    """

    links: np.ndarray
    others: np.ndarray
    others_weight: np.ndarray
    open_pairs: np.ndarray
    open_weight: np.ndarray
    num_known: int
    num_tested: int
    lacks_all: bool = False
    _fitted: dict[float, Callable] = field(default_factory=dict, init=False, repr=False, compare=False)

    def expected_missing(self, missing: float) -> float:
        """How many links are missing, if they are that share of all links."""
        return min(self.num_known * (1 if self.lacks_all else missing / (1 - missing)), 0.99 * self.open_weight.sum())

    def probabilities(self, scores: np.ndarray, missing: float) -> np.ndarray:
        """They rise with the score, and over all open pairs add up to the number of missing links."""
        if missing not in self._fitted:
            self._fitted.clear()
            self._fitted[missing] = self._fit(missing)
        return self._fitted[missing](scores)

    def _fit(self, missing: float) -> Callable[[np.ndarray], np.ndarray]:
        num_missing = self.expected_missing(missing)
        level, *slopes = self._curve(len(self.links) / (len(self.links) + self.num_tested + num_missing))
        # Fewer links are missing from the serving graph than from the training graph.
        level += np.log(num_missing / (len(self.links) + self.num_tested + num_missing))

        def chance(scores: np.ndarray) -> np.ndarray:
            return np.exp(-np.logaddexp(0, -(self._ramps(scores) @ slopes + level)))

        def total(lift: float) -> float:
            return self.open_weight @ chance(self.open_pairs - lift)

        # Its extra links also lift the scores, by as much as makes the probabilities add up.
        reach = np.abs(self.open_pairs).max() + (abs(level) + 50) / min(slopes)
        # By bisection, since SciPy's root finders take half a second to import.
        found = bisect(range(-_STEPS, _STEPS), -num_missing, key=lambda step: -total(reach * step / _STEPS))
        lift = reach * (found / _STEPS - 1)
        return lambda scores: chance(scores - lift)

    def _curve(self, labelled: float) -> np.ndarray:
        """The level and the slopes of the log-odds of a true link, by maximum likelihood.

        Only the share `labelled` of the links that the training graph lacks are validation links. The rest sit among
        the other pairs, so a pair is seen to be a link with `labelled` times the chance that it is one.
        """
        if not len(self.links):
            return np.array([0.0, 1.0])
        links, others = (np.column_stack([np.ones(len(s)), self._ramps(s)]) for s in (self.links, self.others))

        def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            weights, bends = np.append(parameters[0], np.exp(parameters[1:])), np.diff(parameters[1:])
            chance = scipy.special.expit(others @ weights)
            value = -scipy.special.log_expit(links @ weights).sum() - self.others_weight @ np.log1p(-labelled * chance)
            pull = self.others_weight * labelled * chance * (1 - chance) / (1 - labelled * chance)
            gradient = (pull @ others - scipy.special.expit(-links @ weights) @ links) * np.append(1, weights[1:])
            # With few links the curve stays straight, and its slope near that of log-odds.
            gradient[1:] += _PULL * parameters[1:] - 2 * _STIFFNESS * np.diff(bends, prepend=0, append=0)
            return value + _PULL * (parameters[1:] ** 2).sum() / 2 + _STIFFNESS * (bends**2).sum(), gradient

        start = np.append(np.log(len(links) / labelled / self.others_weight.sum()), np.zeros(len(_KNOTS) + 1))
        bounds = [(None, None), *[(-5, 5)] * (len(_KNOTS) + 1)]
        best = scipy.optimize.minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds).x
        return np.append(best[0], np.exp(best[1:]))

    def _ramps(self, scores: np.ndarray) -> np.ndarray:
        """[P, knots + 1]: how far each score has come along each straight piece. The pieces add up to the score."""
        edges = np.array([-np.inf, *(np.quantile(self.links, _KNOTS) if len(self.links) else ()), np.inf])
        return scores[:, None].clip(edges[:-1], edges[1:]) - np.clip(0, edges[:-1], edges[1:])
