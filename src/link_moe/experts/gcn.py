"""The graph convolutional network."""

from torch import Tensor

from link_moe.experts.node_encoder import NodeEncoder
from link_moe.graph import Graph, GraphShape
from link_moe.nn.propagation import Convolutions


class GCN(NodeEncoder):
    """Score a pair from the graph convolutions at its ends.

        H' = S H W + b,   S = (D + I)^-1/2 (A + I) (D + I)^-1/2,   logit(u, v) = MLP(h_u * h_v)

    After Kipf & Welling 2017 (arXiv:1609.02907).
    """

    def build(self, shape: GraphShape) -> None:
        self.convolutions = Convolutions(shape, self.hidden_dim, self.num_layers, self.dropout.p, self.input_dropout.p)
        super().build(shape)

    def encode(self, graph: Graph) -> Tensor:
        return self.convolutions(graph)
