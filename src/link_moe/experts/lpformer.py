"""The link prediction transformer."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from link_moe.errors import require_positive
from link_moe.experts.folded import FoldedExpert
from link_moe.experts.memory import Footprint
from link_moe.graph import Graph, GraphShape, Pairs
from link_moe.graph.features import Pattern, SparseMatrix
from link_moe.kernels.pagerank import pagerank_rows
from link_moe.kernels.sets import NodeSets
from link_moe.nn.layers import Dropout, hadamard, in_pieces, mlp, rows_of
from link_moe.nn.propagation import Convolutions

_NODES_AT_ONCE = 2**17


class Context(NamedTuple):
    """For each node that a pair attends to: the pair, the node, how many of the ends it adjoins, its two PPRs."""

    owners: np.ndarray
    nodes: np.ndarray
    kinds: np.ndarray
    ranks: np.ndarray


class LPFormer(FoldedExpert):
    """Let a pair attend to the nodes that personalised PageRank places near both its ends.

        k_w = Lin(h_w || f(ppr_u(w), ppr_v(w)) + f(ppr_v(w), ppr_u(w))),   q = Lin(h_u) + Lin(h_v)
        o = LN(sum of softmax_w(a . LeakyReLU(k_w * q)) k_w + b)
        logit(u, v) = MLP(MLP(h_u * h_v) || MLP(o || log(1 + counts)))

    H comes from a GCN, normalised after its last layer. Common neighbours, neighbours of one end and other nodes
    each have their own f and count. After Shomer et al. 2024 (arXiv:2310.11009).

    Args:
        hidden_dim: The width of every layer.
        num_layers: Convolutions.
        near_threshold: The least PPR from both ends for a neighbour of one end. Common neighbours always count.
        far_threshold: The same for any other node.
        dropout: Between layers, and on the nodes attended to.
        input_dropout: On X.
    """

    supports_unseen_nodes = True

    def __init__(
        self,
        hidden_dim: int = 64,
        num_layers: int = 1,
        near_threshold: float = 0.01,
        far_threshold: float = 0.01,
        dropout: float = 0.1,
        input_dropout: float = 0.7,
        lr: float = 0.005,
        **kwargs: Any,
    ) -> None:
        super().__init__(lr=lr, **kwargs)
        require_positive(hidden_dim=hidden_dim, num_layers=num_layers)
        require_positive(near_threshold=near_threshold, far_threshold=far_threshold)
        self.hidden_dim = hidden_dim
        self.num_layers = num_layers
        self.thresholds = np.array([far_threshold, near_threshold, 0])  # by kind
        self.dropout = Dropout(dropout)
        self.input_dropout = Dropout(input_dropout)

    def build(self, shape: GraphShape) -> None:
        width = self.hidden_dim
        # Within the published range. The work is about the nodes over the tolerance.
        self.ppr_tolerance = float(np.clip(4e-10 * shape.num_nodes, 1e-7, 5e-5))
        self.convolutions = Convolutions(shape, width, self.num_layers, self.dropout.p, self.input_dropout.p)
        self.after = nn.Sequential(nn.LayerNorm(width), Dropout(self.dropout.p), nn.ReLU(), nn.LayerNorm(width))
        self.f = nn.ModuleList(_block(2, width) for _ in self.thresholds)
        self.key, self.query = nn.Linear(2 * width, width), nn.Linear(width, width)
        self.a = nn.Linear(width, 1, bias=False)
        self.b = nn.Parameter(torch.zeros(width))
        self.norm = nn.LayerNorm(width)
        self.ends, self.pairwise = _block(width, width), _block(width + 4, width)
        self.head = mlp([2 * width, 2 * width, 1], self.dropout.p)

    def prepare(self, graph: Graph) -> Graph:
        floor = self.thresholds[:2].min()
        ranks = pagerank_rows(graph, floor, self.ppr_tolerance)
        return graph.attach(ranks=ranks, ranked=NodeSets(ranks.indptr.astype(np.int64), ranks.indices.astype(np.int32)))

    def encode(self, graph: Graph) -> Any:
        h = self.after(self.convolutions(graph))
        return h, self.query(h)

    def decode(self, state: Any, graph: Graph, pairs: Pairs) -> Tensor:
        most = np.minimum(*(graph.attached["ranked"].sizes[end] for end in pairs.ends()))
        return in_pieces(partial(self._attend, state, graph), pairs, most, _NODES_AT_ONCE)

    def context(self, graph: Graph, pairs: Pairs) -> Context:
        candidates = graph.attached["ranked"].shared(pairs)
        owners, nodes = np.repeat(np.arange(len(pairs)), candidates.sizes), candidates.members
        steps = [np.stack([end[owners], nodes], axis=1) for end in pairs.ends()]
        kinds = np.sum([graph.contains(Pairs.from_array(step)) for step in steps], axis=0)
        ranks = np.stack([graph.attached["ranks"][*step.T] if len(step) else [] for step in steps], axis=1)
        kept = (ranks.min(axis=1) >= self.thresholds[kinds]) & (self.dropout(torch.ones(len(nodes))).numpy() > 0)
        return Context(owners[kept], nodes[kept], kinds[kept], ranks[kept])

    def _attend(self, state: Any, graph: Graph, pairs: Pairs) -> Tensor:
        (h, queries), (owners, nodes, kinds, ranks) = state, self.context(graph, pairs)
        rho = h.new_zeros(len(nodes), self.hidden_dim)
        for kind, f in enumerate(self.f):
            rows = torch.from_numpy(np.flatnonzero(kinds == kind)).to(h.device)
            both = torch.from_numpy(ranks[kinds == kind]).to(h)
            rho = rho.index_add(0, rows, (f(both) + f(both.flip(1))).to(rho))
        keys = self.key(torch.cat([rows_of(h, nodes), rho], dim=1))
        q = sum(rows_of(queries, end[owners]) for end in pairs.ends())
        pattern = Pattern(owners.searchsorted(np.arange(len(pairs) + 1)), np.arange(len(nodes)), len(nodes), h.device)
        weights = SparseMatrix(pattern, self.a(leaky_relu(keys * q, 0.2)).squeeze(-1)).row_softmax()
        sizes = np.bincount(3 * owners + kinds, minlength=3 * len(pairs)).reshape(-1, 3)
        counts = torch.from_numpy(np.log1p(np.column_stack([sizes, sizes[:, 1] + sizes[:, 2]]))).to(h)
        pairwise = self.pairwise(torch.cat([self.dropout(self.norm(weights @ keys + self.b)), counts], dim=1))
        return self.head(torch.cat([self.ends(hadamard(h, pairs)), pairwise], dim=1)).squeeze(-1)

    def _footprint(self, graph: Graph) -> Footprint:
        width, nodes = self.hidden_dim, graph.num_nodes
        # Of the 1 / threshold nodes that could reach a threshold, about a fifth do.
        prepared = 4 * nodes * min(nodes, 0.2 / self.thresholds[:2].min()) + 16 * graph.num_links
        return Footprint(
            input_width=width,
            per_node=width * (7 + 3 * self.num_layers),
            per_pair=width * 24,
            passes_messages=True,
            fixed=prepared * self._graphs_held(graph) + 12 * width * min(_NODES_AT_ONCE, nodes**2),
        )


def _block(inputs: int, width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, width), nn.LayerNorm(width), nn.ReLU(), nn.Linear(width, width))
