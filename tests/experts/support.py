"""The fact sheets' test graph, and experts with random weights to compare with their equations."""

import networkx as nx
import torch

from tests.support import T_EDGES, graph_of

T = nx.empty_graph(9)
T.add_edges_from(T_EDGES)
X = torch.randn(9, 5, generator=torch.Generator().manual_seed(0))
GRAPH = graph_of(T_EDGES, x=X)


def built(expert, graph=GRAPH):
    expert.build(graph.shape)
    with torch.no_grad():
        for parameter in expert.parameters():  # no bias stays at zero
            parameter += 0.1 * torch.randn_like(parameter)
    return expert.eval()


def logits(expert, graph, pairs):
    graph = expert.prepare(graph)
    return expert.decode(expert.encode(graph), graph, pairs)
