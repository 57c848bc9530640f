"""The graph convolutional network."""

from torch import Tensor

from link_moe.experts.encoders import NodeEncoder, SampledExpert
from link_moe.graph import GraphShape
from link_moe.nn.propagation import Convolutions, Scope


class GCN(NodeEncoder, SampledExpert):
    """Score a pair from the graph convolutions at its ends.

        H' = S H W + b,   S = (D + I)^-1/2 (A + I) (D + I)^-1/2,   logit(u, v) = MLP(h_u * h_v)

    After Kipf & Welling 2017 (arXiv:1609.02907).
    """

    def build(self, shape: GraphShape) -> None:
        self.convolutions = Convolutions(shape, self.hidden_dim, self.num_layers, self.dropout.p, self.input_dropout.p)
        super().build(shape)

    def propagate(self, scope: Scope) -> Tensor:
        return self.convolutions.convolved(scope.normalised_ways(), scope.inputs(self.convolutions.input))
