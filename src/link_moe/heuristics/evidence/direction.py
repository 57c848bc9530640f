"""Evidence from which way the links run."""

import numpy as np

from link_moe.graph import Budget, Graph, Pairs
from link_moe.graph.kernels.neighbours import directed_neighbour_counts, neighbour_counts
from link_moe.heuristics.evidence.part import Description, both_ways
from link_moe.heuristics.evidence.resemblance import Resemblance


class Direction:
    """Reads a graph in which each node is split into a sender and a receiver."""

    width = 9 + 2 * 3 + Resemblance.width

    def __init__(self, graph: Graph, budget: Budget) -> None:
        self.graph, size = graph, graph.num_nodes
        source, target = graph.links.ends()
        self.halves = Graph(np.stack([source, target + size]), 2 * size)
        self.resemblance = Resemblance(self.halves, budget)
        sent, received = self.halves.degree.reshape(2, size)
        returned = np.bincount(source, graph.contains(both_ways(graph.links)[1]), size)
        self.node_facts = np.stack([np.log1p(sent), np.log1p(received), returned / (sent + received - returned + 1)])

    def describe(self, pairs: Pairs) -> Description:
        size, back = self.graph.num_nodes, both_ways(pairs)[1]
        triangles = [directed_neighbour_counts(self.graph, way) for way in (pairs, back)]
        for shift in (0, size):  # both send to one node, or both receive from one
            triangles.append(neighbour_counts(self.halves, Pairs(pairs.source + shift, pairs.target + shift)))
        whole = [self.graph.contains(back)]
        whole += [column for found in triangles for column in (np.log1p(found[:, 0]), np.log(found[:, 2] + 1e-3))]
        _, sender, receiver = self.resemblance.describe(Pairs(pairs.source, pairs.target + size))
        source, target = (self.node_facts[:, end] for end in pairs.ends())
        return Description(whole, [*source, *sender], [*target, *receiver])
