"""The Cannistraci-Hebb index on paths of length three."""

import numpy as np
import torch
from torch import Tensor

from link_moe.experts.training_free import TrainingFree
from link_moe.graph import Graph, Pairs
from link_moe.kernels.communities import community_paths


class CannistraciHebb(TrainingFree):
    """Score a pair by its paths of length three, with more weight where they form a closed community.

        score(u, v) = the sum over the paths u - a - b - v of sqrt((1 + i_a) (1 + i_b) / ((1 + e_a) (1 + e_b)))

    The pair's local community is the inner nodes of all those paths. i counts a node's links within it, and e those
    that lead neither there nor to u or v. This is CH2-L3 of Muscoloni, Abdelhamid & Cannistraci 2018
    (doi:10.1101/346916).
    """

    supports_direction = False

    def decode(self, state: None, graph: Graph, pairs: Pairs) -> Tensor:
        return torch.from_numpy(np.log(community_paths(graph.to("cpu"), pairs.to("cpu")) + 0.01))

    def seconds_needed(self, graph: Graph) -> float:
        """Each of some million pairs walks two steps."""
        return 0.1 + 0.03 * float(np.square(graph.degree, dtype=np.float64).mean())
