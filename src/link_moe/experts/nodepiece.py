"""NodePiece, with relations as its only tokens."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from link_moe.errors import require_not_negative, require_positive
from link_moe.experts.typed import TypedExpert
from link_moe.graph import Graph, GraphShape, Pairs
from link_moe.kernels.typed import Inbox
from link_moe.nn.layers import mlp, rows_of
from link_moe.nn.relational import Compositions, require_even, triple_product


class NodePiece(TypedExpert):
    """Spell each entity by the relations around it, so that an unseen one has a vector too.

        x_v = MLP(z_r of v's tokens, side by side),   then CompGCN layers with `rotate` messages
        logit(h, r, t) = Re sum of x_h * z_r * conj(x_t)

    After Galkin et al. 2022 (arXiv:2106.12144), with the decoder of ComplEx as in NodePiece-QE (arXiv:2210.08008).

    Args:
        num_tokens: An entity's tokens are this many of its relations and their inverses, the most frequent ones.
        hidden_dim: The width H of x and z, which is even.
        num_layers: The convolutions. Without any, entities that have the same tokens tie.
        dropout: In the MLP, and on what a layer adds to x.
    """

    needs_edge_types = True
    supports_unseen_nodes = True

    def __init__(
        self,
        num_tokens: int = 12,
        hidden_dim: int = 64,
        num_layers: int = 3,
        dropout: float = 0.1,
        lr: float = 0.005,
        max_epochs: int = 20,
        batch_size: int | None = 256,
        **kwargs: Any,
    ) -> None:
        super().__init__(lr=lr, max_epochs=max_epochs, batch_size=batch_size, **kwargs)
        require_positive(num_tokens=num_tokens)
        require_even(hidden_dim=hidden_dim)
        require_not_negative(num_layers=num_layers)
        self.num_tokens = num_tokens
        self.hidden_dim = hidden_dim
        self.spell = mlp([num_tokens * hidden_dim, 2 * hidden_dim, hidden_dim], dropout)
        self.layers = Compositions(hidden_dim, num_layers, "rotate", dropout)

    def build(self, shape: GraphShape) -> None:
        self.relations = nn.Parameter(nn.init.xavier_uniform_(torch.empty(2 * shape.num_relations, self.hidden_dim)))

    def encode(self, graph: Graph) -> tuple[Tensor, Tensor]:
        padded = nn.functional.pad(self.relations, (0, 0, 0, 1))
        spelled = rows_of(padded, tokens(graph, self.num_tokens).ravel()).view(graph.num_nodes, -1)
        return self.layers(graph, self.spell(spelled), self.relations)

    def decode(self, state: tuple[Tensor, Tensor], graph: Graph, pairs: Pairs) -> Tensor:
        return triple_product(*state, pairs)


def tokens(graph: Graph, count: int) -> np.ndarray:
    """[N, count]: the relations by which most links reach each node, sorted, and then 2 R as padding.

    Of equally frequent ones the first are kept, so that nothing depends on a node's number.
    """
    inbox, num_kinds = Inbox.of(graph), 2 * graph.num_relations
    keys, frequency = np.unique(inbox.receivers * num_kinds + inbox.relations, return_counts=True)
    node, relation = np.divmod(keys[np.lexsort((-frequency, keys // num_kinds))], num_kinds)
    place, found = np.arange(len(node)) - node.searchsorted(node), np.full((graph.num_nodes, count), num_kinds)
    found[node[place < count], place[place < count]] = relation[place < count]
    return np.sort(found)
