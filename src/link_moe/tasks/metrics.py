"""Ranking metrics.

All work on float64 scores as given: nothing passes through a sigmoid, which would make strong links tie.
"""

from abc import ABC, abstractmethod
from typing import cast

import numpy as np
import pandas as pd
import scipy  # its subpackages load on first use
import torch
from torch import Tensor

from link_moe.tasks.ranking import QueryGroups, RankingSet, Role

HITS_AT = (1, 3, 10, 20, 50, 100)
HITS_AMONG_50, NON_LINK_AUROC = "hits@10_of_50", "non_link_auroc"


class RankingMetric(ABC):
    """A mean over the positives [P]. The negatives are [M], shared by all positives, or [P, M], each positive's own.

    It raises ValueError if a score is not finite, or if there are too few scores.
    """

    def of(self, positive: Tensor, negative: Tensor) -> Tensor:
        return self.terms(positive, negative).mean()

    def terms(self, positive: Tensor, negative: Tensor) -> Tensor:
        if not (positive.numel() and negative.numel()):
            raise ValueError("A ranking metric needs at least one positive and one negative.")
        if not (positive.isfinite().all() and negative.isfinite().all()):
            raise ValueError("A score is not finite.")
        return self.per_positive(positive, negative).double()

    @abstractmethod
    def per_positive(self, positive: Tensor, negative: Tensor) -> Tensor: ...


class MRR(RankingMetric):
    def per_positive(self, positive: Tensor, negative: Tensor) -> Tensor:
        return 1 / (1 + _beaten_by(positive, negative))


class HitsAtK(RankingMetric):
    """The share of positives strictly above the K-th best shared negative.

    Against a positive's own negatives, the share of rank K or better, as in OGB. Only ties tell the two apart.
    """

    def __init__(self, k: int) -> None:
        self.k = k

    def per_positive(self, positive: Tensor, negative: Tensor) -> Tensor:
        if negative.shape[-1] < self.k:
            raise ValueError(f"Hits@{self.k} needs {self.k} negatives, but there are {negative.shape[-1]}.")
        if negative.ndim == 2:
            return 1 + _beaten_by(positive, negative) <= self.k
        return positive > negative.topk(self.k).values[-1]


class ExpectedMRR(RankingMetric):
    """The MRR averaged over every draw of `draws` negatives, with replacement, from those given."""

    def __init__(self, draws: int) -> None:
        self.draws = draws

    def per_positive(self, positive: Tensor, negative: Tensor) -> Tensor:
        return _expected_reciprocal(_beaten_by(positive, negative) / negative.shape[-1], self.draws)


class AUROC(RankingMetric):
    """Each positive's own negatives are pooled."""

    def per_positive(self, positive: Tensor, negative: Tensor) -> Tensor:
        return 1 - _beaten_by(positive, negative.flatten()) / negative.numel()


class AveragePrecision(RankingMetric):
    """The precision among the pairs that score at least as high as each positive. Own negatives are pooled."""

    def per_positive(self, positive: Tensor, negative: Tensor) -> Tensor:
        right, wrong = (
            scores.numel() - torch.searchsorted(scores.flatten().sort().values, positive).double()
            for scores in (positive, negative)
        )
        return right / (right + wrong)


def evaluate(ranking_set: RankingSet, scores: Tensor) -> dict[str, float]:
    """Every metric that the set has enough negatives for, by its name in `metrics.json`."""
    return {name: float(terms.mean()) for name, terms in link_terms(ranking_set, scores).items()}


def link_terms(ranking_set: RankingSet, scores: Tensor) -> dict[str, np.ndarray]:
    """What each metric is the mean of: a term for each link, and a zero for each that no model can score."""
    if ranking_set.groups.are_complete:
        terms = {name: both.mean(axis=1) for name, both in _filtered_terms(ranking_set, scores).items()}
    else:
        positive, negative, pool = _by_role(ranking_set, scores)
        terms = {
            name: metric.terms(positive, pool if name == "expected_mrr" else negative).numpy()
            for name, metric in metrics_for(negative.shape[-1]).items()
        }
    return {name: np.pad(values, (0, ranking_set.missed)) for name, values in terms.items()}


def link_ranks(ranking_set: RankingSet, scores: Tensor) -> Tensor:
    """Each link's rank against its negatives, [links, 1], or a typed link's among tails and among heads, [links, 2]."""
    if ranking_set.groups.are_complete:
        return torch.from_numpy(1 + filtered_counts(ranking_set, scores)[0])
    return 1 + _beaten_by(*_by_role(ranking_set, scores)[:2])[:, None]


def link_hits(ranking_set: RankingSet, scores: Tensor, k: int) -> Tensor:
    """Each link's term of Hits@K, in the same shape."""
    if ranking_set.groups.are_complete:
        return link_ranks(ranking_set, scores) <= k
    return HitsAtK(k).per_positive(*_by_role(ranking_set, scores)[:2])[:, None]


def link_merits(ranking_set: RankingSet, scores: Tensor) -> Tensor:
    """Each link's term of the expected MRR, in the same shape."""
    if ranking_set.groups.are_complete:
        return 1 / link_ranks(ranking_set, scores)
    positive, negative, pool = _by_role(ranking_set, scores)
    return ExpectedMRR(negative.shape[-1]).per_positive(positive, pool)[:, None]


def filtered_counts(ranking_set: RankingSet, scores: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """[links, groups of each]: the negatives that outscore the link, a tie counting one half, and all of them."""
    values = scores.detach().cpu().double().numpy()
    if not np.isfinite(values).all():
        raise ValueError("A score is not finite.")
    links, beaten, negatives = ranking_set.rows(Role.POSITIVE), [], []
    for link, rows in cast(QueryGroups, ranking_set.groups):
        own, theirs, weight = values[link], values[rows], ranking_set.weight[rows]
        beaten.append((weight @ (theirs > own) + weight @ (theirs >= own)) / 2)
        negatives.append(weight.sum())
    return np.reshape(beaten, (-1, len(links))).T, np.reshape(negatives, (-1, len(links))).T


def _filtered_terms(ranking_set: RankingSet, scores: Tensor) -> dict[str, np.ndarray]:
    """Every entity is ranked, so nothing hangs on a draw of negatives, and the expected MRR is the MRR."""
    beaten, negatives = filtered_counts(ranking_set, scores)
    share, entities = beaten / np.maximum(negatives, 1), ranking_set.graph.num_nodes
    terms = {"mrr": 1 / (1 + beaten), "expected_mrr": 1 / (1 + beaten)}
    terms |= {f"hits@{k}": 1 + beaten <= k for k in HITS_AT if k < entities}
    # The chance that at most 9 of 49 negatives, drawn with replacement, outscore the link.
    return terms | {HITS_AMONG_50: scipy.special.bdtr(9, 49, share.clip(0, 1)), "auroc": 1 - share}


def _by_role(ranking_set: RankingSet, scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    positive, negative, pool = (scores.detach().cpu().double()[ranking_set.rows(role)] for role in Role)
    return positive, negative.reshape(len(positive), -1) if ranking_set.own_negatives else negative, pool


def metrics_for(num_negatives: int) -> dict[str, RankingMetric]:
    return {
        "mrr": MRR(),
        "expected_mrr": ExpectedMRR(num_negatives),
        **{f"hits@{k}": HitsAtK(k) for k in HITS_AT if k <= num_negatives},
        "auroc": AUROC(),
        "ap": AveragePrecision(),
    }


def expected_reciprocal_ranks(positive: Tensor, negative: Tensor, weight: Tensor, draws: int) -> Tensor:
    """Each positive's term of the expected MRR, against shared negatives with sampling weights."""
    ordered, order = negative.sort()
    below = torch.nn.functional.pad(weight.double()[order].cumsum(dim=0), (1, 0))
    beaten = sum(below[torch.searchsorted(ordered, positive.contiguous(), right=right)] for right in (False, True))
    return _expected_reciprocal(1 - beaten / 2 / below[-1], draws)


def _expected_reciprocal(share: Tensor, draws: int) -> Tensor:
    """`share` is the chance that one negative outscores the positive."""
    return torch.where(share > 0, -torch.expm1((draws + 1) * torch.log1p(-share)) / ((draws + 1) * share), 1.0)


def _beaten_by(positive: Tensor, negative: Tensor) -> Tensor:
    """How many negatives outscore each positive, a tie counting one half."""
    if negative.ndim == 2:
        own = positive[:, None]
        return ((negative > own).sum(dim=1) + (negative >= own).sum(dim=1)).double() / 2
    ordered = negative.sort().values
    below = torch.searchsorted(ordered, positive) + torch.searchsorted(ordered, positive, right=True)
    return len(ordered) - below.double() / 2


def non_link_auroc(links: np.ndarray, non_links: np.ndarray) -> float:
    return float(AUROC().of(torch.tensor(links), torch.tensor(non_links)))


def lrgb_metrics(ranking_set: RankingSet, scores: np.ndarray) -> dict[str, float]:
    """The MRR of the Long Range Graph Benchmark: a mean within each graph, and then over the graphs.

    The source itself competes. In the raw metric its other targets do too.
    """
    part, (source, _), groups = (
        ranking_set.graph.extras.part,
        ranking_set.pairs.ends(),
        cast(QueryGroups, ranking_set.groups),
    )
    assert part is not None
    itself = np.full(len(part), -np.inf)
    itself[source[ranking_set.rows(Role.POOL)]] = scores[ranking_set.rows(Role.POOL)]
    own, heads = scores[groups.positives], source[groups.positives]
    filtered = 1 + filtered_counts(ranking_set, torch.tensor(scores))[0][:, 0] + (1 + np.sign(itself[heads] - own)) / 2
    raw = filtered + pd.Series(own).groupby(heads).rank(ascending=False).to_numpy() - 1
    ranks = {"lrgb_raw_mrr": raw, "lrgb_filtered_mrr": filtered}
    return {name: float(pd.Series(1 / each).groupby(part[heads]).mean().mean()) for name, each in ranks.items()}
