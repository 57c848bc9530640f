"""The feature-only baseline."""

from typing import Any

from torch import Tensor, nn

from link_moe.errors import require_positive
from link_moe.experts.base import Expert
from link_moe.graph import Graph, GraphShape, Pairs
from link_moe.nn.layers import Dropout, NodeInput, hadamard, mlp


class MLP(Expert):
    """Score a pair from the features of its ends alone.

        H = MLP(X),   logit(u, v) = MLP(h_u * h_v)

    As in the HeaRT benchmark (Li et al. 2023, arXiv:2306.10453).

    Args:
        hidden_dim: The width H of every layer.
        num_layers: Linear layers in the encoder.
        decoder_layers: Linear layers in the decoder.
        dropout: Between layers.
        input_dropout: On X.
    """

    needs_features = True
    supports_unseen_nodes = True
    masks_targets = False  # it never sees a link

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
        width = self.hidden_dim
        self.input = NodeInput(shape, width, self.input_dropout.p)
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(self.num_layers - 1))
        self.decoder = mlp([width] * self.decoder_layers + [1], self.dropout.p)

    def encode(self, graph: Graph) -> Tensor:
        h = self.input(graph)
        for layer in self.layers:
            h = layer(self.dropout(h.relu()))
        return h

    def decode(self, state: Tensor, graph: Graph, pairs: Pairs) -> Tensor:
        return self.decoder(hadamard(state, pairs)).squeeze(-1)
