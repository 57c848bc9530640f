"""The feature-only baseline."""

from torch import Tensor, nn

from link_moe.experts.encoders import NodeEncoder
from link_moe.graph import Graph, GraphShape
from link_moe.nn.layers import NodeInput


class MLP(NodeEncoder):
    """Score a pair from the features of its ends alone.

        H = MLP(X),   logit(u, v) = MLP(h_u * h_v)

    As in the HeaRT benchmark (Li et al. 2023, arXiv:2306.10453).
    """

    needs_features = True
    supports_unseen_nodes = True
    masks_targets = False  # it never sees a link

    def build(self, shape: GraphShape) -> None:
        width = self.hidden_dim
        self.input = NodeInput(shape, width, self.input_dropout.p)
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(self.num_layers - 1))
        super().build(shape)

    def encode(self, graph: Graph) -> Tensor:
        h = self.input(graph)
        for layer in self.layers:
            h = layer(self.dropout(h.relu()))
        return h
