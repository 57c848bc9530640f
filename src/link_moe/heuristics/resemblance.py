"""Pair features from collaborative filtering, and from which way the links run."""

import numpy as np
import torch
from scipy import sparse

from link_moe.graph import Budget, Graph, Pairs
from link_moe.heuristics.blocks import Columns, Description, both_ways
from link_moe.kernels.neighbours import directed_neighbour_counts, neighbour_counts
from link_moe.kernels.rows import sparse_dense_dots
from link_moe.kernels.votes import VOTES, votes

_MOST_HUBS, _RIDGES = 1024, (0.3, 3.0)


class Resemblance:
    width = 2 * 23

    def __init__(self, graph: Graph, budget: Budget) -> None:
        self.graph, self.busiest_voter = graph, budget.busiest_voter
        every_node = graph.num_nodes <= budget.all_hubs_up_to
        hubs = np.argsort(-graph.degree, kind="stable")[: None if every_node else _MOST_HUBS]
        self.place = np.full(graph.num_nodes, -1)
        self.place[hubs] = np.arange(len(hubs))
        self.to_hubs = sparse.csr_array(graph.adjacency()[:, hubs])
        if every_node:  # many links among few nodes, for which the dense product is the quicker
            columns = self.to_hubs.toarray()
            gram = columns.T @ columns
        else:
            gram = (self.to_hubs.T @ self.to_hubs).toarray()
        unit = max(graph.degree[hubs].mean(), 1)
        self.regressions = [ease(gram, ridge * unit) for ridge in _RIDGES]

    def describe(self, pairs: Pairs) -> Description:
        common = neighbour_counts(self.graph, pairs)[:, 0]
        return Description([], *([*self._votes(way, common), *self._predictions(way)] for way in both_ways(pairs)))

    def _votes(self, pairs: Pairs, common: np.ndarray) -> Columns:
        vote = dict(zip(VOTES, np.ascontiguousarray(votes(self.graph, pairs, self.busiest_voter).T), strict=True))
        own_degree, other_degree = (self.graph.degree[end] for end in pairs.ends())
        return [
            np.log(vote["resource"] + 1e-4),
            np.log((vote["likeness"] + 1e-3) / (vote["all_likeness"] + 0.1)),
            np.log((vote["likeness"] + 1e-3) / (other_degree + 1)),
            vote["likeness"] / (vote["all_likeness"] + 1e-6),
            vote["sharp_likeness"] / (vote["all_sharp_likeness"] + 1e-9),
            np.log(vote["sharp_likeness"] + 1e-9),
            vote["best_likeness"],
            vote["best_likeness"] / (vote["best_of_all"] + 1e-6),
            vote["best_overlap"] / np.maximum(own_degree, 1),
            np.log(vote["all_likeness"] + 0.1),
            np.log(vote["all_sharp_likeness"] + 1e-6),
            vote["best_of_all"],
            np.log1p(vote["shared_likeness"]),
            vote["shared_likeness"] / np.maximum(common, 1),
            vote["best_shared_likeness"],
            np.log1p(vote["shared_triangles"] / np.maximum(common, 1)),
            np.log(vote["shared_openness"] + 0.05),
            vote["links_among_shared"] / np.maximum(common - 1, 1),
        ]

    def _predictions(self, pairs: Pairs) -> Columns:
        """Where the target is a hub, what the source's links to the other hubs predict."""
        source, target = pairs.ends()
        is_hub = self.place[target] >= 0
        found = np.zeros((len(self.regressions), len(pairs)))
        for row, weights in zip(found, self.regressions, strict=True):
            row[is_hub] = sparse_dense_dots(self.to_hubs, weights, source[is_hub], self.place[target[is_hub]])
        return [*found, *np.arcsinh(30 * found), is_hub]


def ease(gram: np.ndarray, ridge: float) -> np.ndarray:
    """Row j is the ridge regression of column j on the other columns (Steck 2019, arXiv:1905.03375)."""
    # In float64, so that the number of threads cannot reach the result.
    precision = torch.cholesky_inverse(torch.linalg.cholesky(torch.from_numpy(gram + ridge * np.eye(len(gram)))))
    return (-precision / precision.diagonal()[:, None]).fill_diagonal_(0).float().contiguous().numpy()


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
