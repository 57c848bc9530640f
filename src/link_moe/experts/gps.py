"""GraphGPS as a link encoder."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from link_moe.errors import require_positive
from link_moe.experts.encoders import NodeEncoder
from link_moe.experts.folded import FoldedExpert
from link_moe.experts.memory import Footprint
from link_moe.graph import Graph, GraphShape, Pairs
from link_moe.kernels.spectral import laplacian_eigenvectors, return_probabilities
from link_moe.nn.collection import CollectionNetwork, Questions, questions_of
from link_moe.nn.layers import Dropout, GlobalAttention, NodeInput, mlp
from link_moe.nn.propagation import Ways, normalised_ways

_ENCODING_WIDTH = 8
_MOST_NODES_FOR_SOFTMAX = 2000


class GPS(NodeEncoder, FoldedExpert):
    """Score a pair from layers that run message passing beside attention over all nodes.

        H = Lin(X) || Lin(BN(RWSE)) || DeepSet(Laplacian eigenpairs),   logit(u, v) = MLP(h_u * h_v)
        s = BN(H + GCN(H)) + BN(H + Attention(H)),   H' = BN(s + FFN(s))

    After Rampasek et al. 2022 (arXiv:2205.12454). In a collection of small graphs, attention and encodings stay within
    each graph, messages read the links' attributes, and the decoder also reads the paths between the two nodes.

    Args:
        num_heads: Of the attention. They must divide `hidden_dim`.
        attention: `softmax` takes time in N^2 and `linear` in N. `auto` is softmax up to 2,000 nodes.
            With `none`, only messages are passed.
        num_layers: By default 1, and 4 in a collection.
        lr: By default 0.01, and 0.002 in a collection, where it falls to zero along a cosine.
        num_eigenvectors: For the positional encoding.
        walk_steps: For the structural encoding.
    """

    supports_many_graphs = True
    collection: CollectionNetwork | None

    def __init__(
        self,
        num_heads: int = 1,
        attention: Literal["auto", "softmax", "linear", "none"] = "auto",
        num_eigenvectors: int = 8,
        walk_steps: int = 6,
        hidden_dim: int = 64,
        num_layers: int | None = None,
        lr: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            hidden_dim=hidden_dim,
            num_layers=1 if num_layers is None else num_layers,
            lr=0.01 if lr is None else lr,
            **kwargs,
        )
        self._in_collection = num_layers or 4, lr or 0.002
        require_positive(num_heads=num_heads, num_eigenvectors=num_eigenvectors, walk_steps=walk_steps)
        if hidden_dim % num_heads or hidden_dim <= 2 * _ENCODING_WIDTH:
            raise ValueError(f"hidden_dim must exceed {2 * _ENCODING_WIDTH} and be a multiple of num_heads")
        self.num_heads = num_heads
        self.attention = attention
        self.num_eigenvectors = num_eigenvectors
        self.walk_steps = walk_steps

    def build(self, shape: GraphShape) -> None:
        width, small, self.collection = self.hidden_dim, _ENCODING_WIDTH, None
        if shape.many_graphs:
            self.num_layers, self.lr = self._in_collection
            self.collection = CollectionNetwork(
                shape, 8 * -(-width // 8), self.num_layers, self.num_eigenvectors, self.attention != "none"
            )
            return
        linear = shape.num_nodes > _MOST_NODES_FOR_SOFTMAX if self.attention == "auto" else self.attention == "linear"
        self.input = NodeInput(shape, width - 2 * small, self.input_dropout.p)
        self.structural = nn.Sequential(nn.BatchNorm1d(self.walk_steps), nn.Linear(self.walk_steps, small))
        self.positional = mlp([2, 2 * small, small])
        self.layers = nn.ModuleList(
            GPSLayer(width, self.num_heads * (self.attention != "none"), linear, self.dropout.p)
            for _ in range(self.num_layers)
        )
        super().build(shape)

    def prepare(self, graph: Graph) -> Graph:
        if self.collection:
            return self.collection.prepare(graph)
        values, vectors = laplacian_eigenvectors(graph, self.num_eigenvectors)
        arrays = {"values": values, "vectors": vectors, "returns": return_probabilities(graph, self.walk_steps)}
        return graph.attach(**{name: torch.from_numpy(array).to(graph.device) for name, array in arrays.items()})

    def encode(self, graph: Graph) -> Any:
        if self.collection:
            return self.collection.encode(graph)
        values, vectors = graph.attached["values"], graph.attached["vectors"]
        if self.training:  # an eigenvector's sign is arbitrary
            vectors = vectors * torch.randn_like(values).sign()
        positions = self.positional(torch.stack([vectors, values.expand_as(vectors)], dim=2)).mean(dim=1)
        h = torch.cat([self.input(graph), self.structural(graph.attached["returns"]), positions], dim=1)
        smooth = normalised_ways(graph)
        for layer in self.layers:
            h = layer(h, smooth)
        return h

    def decode(self, state: Any, graph: Graph, pairs: Pairs) -> Tensor:
        return (self.collection.decode if self.collection else super().decode)(state, graph, pairs)

    def training_batches(self, graph: Graph, rng: np.random.Generator) -> Iterable[Any]:
        return questions_of(graph, rng) if self.collection else super().training_batches(graph, rng)

    def training_step(self, batch: Any) -> Tensor:
        if not isinstance(batch, Questions):
            return super().training_step(batch)
        # A graph with hidden links never comes back, so it is not kept.
        graph = (
            self._prepared(batch.graph) if batch.graph.shape.has_targets else self.prepare(batch.graph.to(self.device))
        )
        self._log_loss(loss := batch.loss(self.decode(self.encode(graph), graph, batch.pairs)), len(batch.pairs))
        return loss

    def configure_optimizers(self) -> Any:
        optimizer = super().configure_optimizers()
        return self._with_cosine_decay(optimizer) if self.collection else optimizer

    @property
    def _scores_unseen_nodes(self) -> bool:
        return self.collection is not None or super()._scores_unseen_nodes

    def _footprint(self, graph: Graph) -> Footprint:
        if graph.shape.many_graphs:
            return Footprint(per_node_in_scoring=16 * self.hidden_dim, fixed=100 * graph.num_nodes)
        per_node = self.hidden_dim * (6 + 26 * self.num_layers) + 5 * _ENCODING_WIDTH * self.num_eigenvectors
        prepared = (self.num_eigenvectors + self.walk_steps) * graph.num_nodes + 8 * graph.num_links
        fixed = prepared * self._graphs_held(graph)
        return replace(super()._footprint(graph), per_node=per_node, fixed=fixed)


class GPSLayer(nn.Module):
    def __init__(self, width: int, num_heads: int, linear: bool, dropout: float) -> None:
        super().__init__()
        self.local = nn.Linear(width, width)
        self.attention = GlobalAttention(width, num_heads, linear) if num_heads else None
        self.feed_forward = mlp([width, 2 * width, width], dropout)
        self.norms = nn.ModuleList(nn.BatchNorm1d(width) for _ in range(3))
        self.dropout = Dropout(dropout)

    def forward(self, h: Tensor, smooth: Ways) -> Tensor:
        near = self.norms[0](h + self.dropout(self.local(smooth @ h)))
        s = near + self.norms[1](h + self.dropout(self.attention(h))) if self.attention else near
        return self.norms[2](s + self.dropout(self.feed_forward(s)))
