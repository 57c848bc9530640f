"""The base of the experts that differ only in how they give each node a vector."""

from typing import Any

from torch import Tensor

from link_moe.errors import require_positive
from link_moe.experts.base import Expert
from link_moe.experts.footprint import Footprint
from link_moe.graph import Graph, GraphShape, Pairs
from link_moe.nn.layers import Dropout, EndProduct, mlp


class NodeEncoder(Expert):
    """`encode` returns H [N, hidden_dim], and logit(u, v) = MLP(h_u * h_v), as in the HeaRT benchmark.

    On a directed graph h_v passes through a linear map first, and messages follow out- and in-links apart.

    Args:
        hidden_dim: The width of every layer.
        num_layers: Layers of the encoder.
        decoder_layers: Linear layers in the decoder.
        dropout: Between layers.
        input_dropout: On the encoder's input.
    """

    supports_direction = True

    def __init__(
        self,
        hidden_dim: int = 128,
        num_layers: int = 1,
        decoder_layers: int = 3,
        dropout: float = 0.3,
        input_dropout: float = 0.7,
        clip_norm: float | None = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(clip_norm=clip_norm, **kwargs)
        require_positive(hidden_dim=hidden_dim, num_layers=num_layers, decoder_layers=decoder_layers)
        self.hidden_dim = hidden_dim
        self.num_layers = num_layers
        self.decoder_layers = decoder_layers
        self.dropout = Dropout(dropout)
        self.input_dropout = Dropout(input_dropout)

    def build(self, shape: GraphShape) -> None:
        self.product = EndProduct(shape, self.hidden_dim)
        self.decoder = mlp([self.hidden_dim] * self.decoder_layers + [1], self.dropout.p)

    def decode(self, state: Tensor, graph: Graph, pairs: Pairs) -> Tensor:
        return self.decoder(self.product(state, pairs)).squeeze(-1)

    def _footprint(self, graph: Graph) -> Footprint:
        width = self.hidden_dim
        return Footprint(
            input_width=width,
            per_node=width * (1 + 3 * self.num_layers),
            per_pair=width * (3 * self.decoder_layers + 3 + 2 * graph.directed),
            per_node_in_scoring=width * (3 if self.num_layers == 1 else 4),
            passes_messages=self.masks_targets,  # those that do not mask read no links
        )
