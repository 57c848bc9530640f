"""LightGCN: free vectors, smoothed over the links."""

from typing import Any

import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn.functional import softplus

from link_moe.errors import require_not_negative, require_positive
from link_moe.experts.base import Expert
from link_moe.experts.memory import Footprint
from link_moe.experts.training_free import Factors, interactions, powers, scaled
from link_moe.graph import Graph, GraphShape, Pairs
from link_moe.graph.features import SparseMatrix
from link_moe.nn.layers import hadamard, rows_of
from link_moe.tasks.space import PairSpace
from link_moe.training.batches import TrainingBatch


class LightGCN(Expert):
    """Score a pair by the product of two free vectors, once those have been averaged over the links.

        E_(k+1) = D^-1/2 A D^-1/2 E_k,   e = the mean of E_0 ... E_K,   logit(u, v) = e_u . e_v

    After He et al. 2020, "LightGCN" (arXiv:2002.02126). There are no weights but E_0, no self-loops and no
    activation. The loss is BPR: a link should outscore the same source with a random target.

    Args:
        hidden_dim: The width of the table E_0.
        num_layers: K.
        penalty: On |E_0|^2 of the three nodes of each comparison.
    """

    masks_targets = False  # as published
    stand_ins = ("als", "spectral", "gfcf")

    def __init__(
        self, hidden_dim: int = 64, num_layers: int = 3, penalty: float = 1e-3, lr: float = 0.02, **kwargs: Any
    ) -> None:
        super().__init__(lr=lr, **kwargs)
        require_positive(hidden_dim=hidden_dim, num_layers=num_layers)
        require_not_negative(penalty=penalty)
        self.hidden_dim, self.num_layers, self.penalty = hidden_dim, num_layers, penalty

    def build(self, shape: GraphShape) -> None:
        self.table = nn.Parameter(0.1 * torch.randn(shape.num_nodes, self.hidden_dim))

    def prepare(self, graph: Graph) -> Graph:
        roots = powers(graph.degree, -0.5)
        smoothing: sparse.csr_array = scaled(graph.adjacency(), roots, roots)
        return graph.attach(smoothing=SparseMatrix.from_scipy(smoothing, graph.device))

    def encode(self, graph: Graph) -> Tensor:
        total = layer = self.table
        for _ in range(self.num_layers):
            layer = graph.attached["smoothing"] @ layer
            total = total + layer
        return total / (self.num_layers + 1)

    def decode(self, state: Tensor, graph: Graph, pairs: Pairs) -> Tensor:
        return hadamard(state, pairs).sum(dim=1)

    def propose(self, state: Tensor, graph: Graph, count: int) -> Pairs:
        links, vectors = interactions(graph), state.float().cpu().numpy()
        return links.pairs_at(Factors(vectors[links.sources], vectors[links.targets]).best(links, count))

    def training_step(self, batch: TrainingBatch) -> Tensor:
        """Each link keeps one end, and takes the other from its negative. A pair that is a link counts nothing."""
        links, others = batch.positives, batch.negatives
        if batch.graph.side is None:  # either end may be the source, and the smaller index always stands first
            turned = torch.rand(2, len(links), device=self.device) < 0.5
            source = torch.where(turned[0], links.target, links.source)
            rivals = Pairs(source, torch.where(turned[1], others.source, others.target))
        else:
            side = self.training_graph(batch).side
            assert side is not None
            source = torch.where(side[links.source], links.target, links.source)
            rivals = Pairs(source, torch.where(side[others.source], others.source, others.target))
        positive, negative = self.training_logits(batch._replace(negatives=rivals))
        size = rows_of(self.table, torch.cat([links.source, links.target, rivals.target])).square().sum() / len(links)
        is_open = torch.from_numpy(PairSpace(batch.graph).allows(rivals)).to(self.device)
        loss = (softplus(negative - positive) * is_open).mean() + self.penalty * size / 2
        self._log_loss(loss, len(links))
        return loss

    def _footprint(self, graph: Graph) -> Footprint:
        width = self.hidden_dim
        per_node = (2 * self.num_layers + 2) * width
        return Footprint(table_width=width, per_node=per_node, per_pair=10 * width, passes_messages=True)
