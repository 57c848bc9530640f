"""Learning from Subgraphs, Embeddings and Attributes for Link prediction."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad

from link_moe.errors import require_positive
from link_moe.experts.base import Expert
from link_moe.experts.memory import Footprint, Step
from link_moe.graph import Graph, GraphShape, Pairs
from link_moe.graph.features import SparseMatrix
from link_moe.kernels.subgraphs import enclosing_subgraphs, highest_rows
from link_moe.nn.layers import Dropout, NodeInput, in_pieces, rows_of
from link_moe.nn.propagation import smoothing
from link_moe.tasks.space import PairSpace

_LABELS, _LEAST_KEPT, _ROWS_AT_ONCE = 1000, 10, 2**17


class SEAL(Expert):
    """Classify the subgraph around a pair, its nodes labelled by their distances to both ends.

        H = tanh(GCN) layers on Embed(labels) + Lin(X),   logit(u, v) = MLP(Conv1d(SortPool_k(all H)))

    The last layer has one channel, which sorts the nodes. k is the 60th percentile of the subgraphs' sizes.
    Unlike in the paper, the ends always come first, since that order gets no gradient and could drop them.
    After Zhang & Chen 2018 (arXiv:1802.09691).

    Args:
        hops: The radius of a subgraph.
        nodes_per_hop: The most nodes that one hop adds.
        most_kept: The largest k.
        hidden_dim: The width of the convolutions.
        num_layers: Convolutions before the one that sorts.
        use_features: Whether X joins the labels, where there is one.
        input_dropout: On X.
    """

    supports_unseen_nodes = True
    masks_targets = False  # every subgraph leaves out its own pair's link
    pairs_per_decode = 256
    kept: Tensor

    def __init__(
        self,
        hops: int = 2,
        nodes_per_hop: int = 100,
        most_kept: int = 20,
        hidden_dim: int = 32,
        num_layers: int = 3,
        use_features: bool = False,
        input_dropout: float = 0.7,
        lr: float = 0.003,
        max_epochs: int = 15,
        batch_size: int | None = 64,
        **kwargs: Any,
    ) -> None:
        super().__init__(lr=lr, max_epochs=max_epochs, batch_size=batch_size, **kwargs)
        require_positive(hops=hops, nodes_per_hop=nodes_per_hop, hidden_dim=hidden_dim, num_layers=num_layers)
        if most_kept < _LEAST_KEPT:
            raise ValueError(f"most_kept must be at least {_LEAST_KEPT}, not {most_kept}")
        self.hops = hops
        self.nodes_per_hop = nodes_per_hop
        self.most_kept = most_kept
        self.hidden_dim = hidden_dim
        self.num_layers = num_layers
        self.use_features = use_features
        self.input_dropout = Dropout(input_dropout)

    def build(self, shape: GraphShape) -> None:
        width, has_features = self.hidden_dim, self.use_features and shape.num_features
        self.register_buffer("kept", torch.tensor(self.most_kept))
        self.labels = nn.Parameter(torch.randn(_LABELS, width) / 2)
        self.input = NodeInput(shape, width, self.input_dropout.p, bias=False) if has_features else None
        self.layers = nn.ModuleList(nn.Linear(width, out) for out in [width] * (self.num_layers - 1) + [1])
        self.per_node = nn.Linear(width * self.num_layers + 1, 16)  # a Conv1d whose kernel and stride are one node
        self.along_nodes = nn.Linear(5 * 16, 32)  # a Conv1d with a kernel of 5
        self.dense = nn.Linear(32 * (self.most_kept // 2 - 4), 128)
        self.head = nn.Sequential(nn.ReLU(), Dropout(0.5), nn.Linear(128, 1))

    def pretrain(self, graph: Graph) -> None:
        rng = np.random.default_rng(0)
        links = graph.links[torch.from_numpy(rng.permutation(graph.num_links)[:250])]
        sample = Pairs.concat(links, PairSpace(graph).sample(len(links), rng))
        sizes = np.diff(enclosing_subgraphs(graph, sample, self.hops, self.nodes_per_hop).bounds)
        self.kept.fill_(int(np.clip(np.percentile(sizes, 60), _LEAST_KEPT, self.most_kept)))

    def encode(self, graph: Graph) -> Tensor | None:
        return None if self.input is None else self.input(graph)  # once for each node, not for each subgraph

    def decode(self, state: Tensor | None, graph: Graph, pairs: Pairs) -> Tensor:
        most_rows = np.full(len(pairs), 2 + self.hops * self.nodes_per_hop)
        return in_pieces(partial(self._classify, state, graph), pairs, most_rows, _ROWS_AT_ONCE)

    def configure_optimizers(self) -> Any:
        return self._with_cosine_decay(super().configure_optimizers())  # or the epochs differ by mere noise

    def _footprint(self, graph: Graph) -> Footprint:
        width, pairs = self.hidden_dim, max(Step.on_whole(graph, self.batch_size).pairs, self.pairs_per_decode)
        rows = min(_ROWS_AT_ONCE, pairs * min(graph.num_nodes, 2 + self.hops * self.nodes_per_hop))
        links_per_row = min(2 * graph.num_links / graph.num_nodes, self.hops * self.nodes_per_hop)
        projected = width if self.use_features and graph.num_features else 0
        fixed = rows * (width * (3 + 4 * self.num_layers) + 16 * links_per_row)
        return Footprint(input_width=projected, per_node=2 * projected, fixed=fixed)

    def _classify(self, features: Tensor | None, graph: Graph, pairs: Pairs) -> Tensor:
        parts = enclosing_subgraphs(graph, pairs, self.hops, self.nodes_per_hop)
        smooth = SparseMatrix.from_scipy(smoothing(parts.adjacency), graph.device)
        h = rows_of(self.labels, parts.labels.clip(max=_LABELS - 1))
        states = [(smooth @ (h if features is None else h + rows_of(features, parts.nodes))).tanh()]
        for layer in self.layers:
            states.append(layer(smooth @ states[-1]).tanh())
        keys = states[-1].detach().float().cpu().numpy().ravel() + 2.0 * (parts.labels == 1)
        order = highest_rows(parts.bounds, keys, int(self.kept) // 2 * 2)
        mapped = linear(torch.cat(states, dim=1), self.per_node.weight)
        h = (rows_of(pad(mapped, (0, 0, 0, 1)), order.ravel()) + self.per_node.bias).relu()
        h = h.view(len(pairs), -1, 2, 16).amax(dim=2)
        h = self.along_nodes(h.unfold(1, 5, 1).flatten(2)).relu().flatten(1)
        return self.head(linear(h, self.dense.weight[:, : h.shape[1]], self.dense.bias)).squeeze(-1)
