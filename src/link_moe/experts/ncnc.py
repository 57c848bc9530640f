"""Neural Common Neighbour with Completion."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from link_moe.errors import require_positive
from link_moe.experts.memory import Footprint
from link_moe.experts.ncn import NCN, sets_of
from link_moe.graph import Graph, Pairs
from link_moe.kernels.sets import NodeSets
from link_moe.nn.layers import sum_over


class NCNC(NCN):
    """NCN that also pools each neighbour of one end, by its chance of being a neighbour of the other.

        c += sum of pi(v, w) t_w over w in N(u) - N(v),  and likewise with u and v swapped
        q = sigmoid(scale (l - offset)),   pi = alpha prior q / (prior q + 1 - q)

    l is NCN's logit for the missing link: the same weights, t in place of h, and no gradient.
    On a directed graph that link completes u -> w -> v.
    After Wang, Yang & Zhang 2024 (arXiv:2302.00890).

    Args:
        scale: The steepness of q.
        offset: The logit at which q is one half.
        prior: Multiplies the odds of q.
        alpha: The weight of a certain completion. At 0 the model is NCN.
        most_completions: An end with more neighbours completes this many, and their sum is scaled up.
    """

    supports_unseen_nodes = False  # which neighbours of a hub it completes follows their numbers

    def __init__(
        self,
        scale: float = 6.5,
        offset: float = 4.4,
        prior: float = 0.75,
        alpha: float = 0.4,
        most_completions: int = 32,
        hidden_dim: int = 64,
        **kwargs: Any,
    ) -> None:
        # A completion reads the surroundings of a missing link, so a sample would reach most of the graph.
        super().__init__(hidden_dim=hidden_dim, fan_out="all", **kwargs)
        require_positive(prior=prior, most_completions=most_completions)
        self.scale = scale
        self.offset = offset
        self.prior = prior
        self.alpha = alpha
        self.most_completions = most_completions

    def encode(self, graph: Graph) -> Any:
        h, neighbours = super().encode(graph)
        t = self.transform(h)
        with torch.no_grad():
            return h, t, self.transform(t), neighbours, neighbours.thinned(self.most_completions)

    def decode(self, state: Any, graph: Graph, pairs: Pairs) -> Tensor:
        h, t, t_of_t, neighbours, candidates = state
        sets = sets_of(pairs, graph)
        pooled = sum_over(neighbours.shared(sets), t)
        both_ways = Pairs.concat(sets, sets.flipped())
        alone, (own, other) = candidates.outside(neighbours, both_ways), both_ways.ends()
        is_in_set, end = np.divmod(np.repeat(other, alone.sizes), len(h))
        missing = np.where(is_in_set, alone.members.astype(np.int64) * len(h) + end, end * len(h) + alone.members)
        stands_for = np.repeat(np.maximum(neighbours.sizes[own] / self.most_completions, 1), alone.sizes)
        chances = self.completion(self._logits_of(missing, graph, t, t_of_t, neighbours))
        completed = sum_over(alone, t, chances * torch.from_numpy(stands_for).to(t))
        pooled = pooled + completed.unflatten(0, (2, len(pairs))).sum(dim=0)
        return self.combine(self.product(h, pairs), pooled, np.ones(len(pairs), dtype=bool))

    def completion(self, logit: Tensor) -> Tensor:
        q = torch.sigmoid(self.scale * (logit - self.offset))
        return self.alpha * self.prior * q / (self.prior * q + 1 - q)

    def _footprint(self, graph: Graph) -> Footprint:
        usual, width = super()._footprint(graph), self.hidden_dim
        return replace(
            usual,
            per_node=usual.per_node + 4 * width,
            per_pair=usual.per_pair + 4 * width + 40 * self.most_completions,
            per_node_in_scoring=usual.per_node_in_scoring + 2 * width,
        )

    @torch.no_grad()
    def _logits_of(self, keys: np.ndarray, graph: Graph, t: Tensor, t_of_t: Tensor, neighbours: NodeSets) -> Tensor:
        """NCN's logit for each link v N + w, once per distinct link and in chunks, since a hub brings thousands."""
        distinct, places = np.unique(keys, return_inverse=True)
        links = Pairs.from_array(np.stack(np.divmod(distinct, len(t)), axis=1)).to(t.device)
        logits = [t.new_empty(0)]
        for chunk in links.chunks(self.pairs_per_decode):
            common = neighbours.shared(sets_of(chunk, graph))
            logits.append(self.combine(self.product(t, chunk), sum_over(common, t_of_t), common.sizes > 0))
        return torch.cat(logits)[places]
