"""Pair features from collaborative filtering, and from which way the links run."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from scipy import sparse

from link_moe.device.current import placed
from link_moe.graph import Graph, GraphShape, Pairs
from link_moe.heuristics.blocks import HUGE, LARGE, Columns, Describe, Description, RankerBlock, by_size
from link_moe.kernels.neighbours import directed_neighbour_counts, neighbour_counts
from link_moe.kernels.rows import kept_rows, sparse_dense_dots
from link_moe.kernels.votes import VOTES, votes

_USUAL_HUBS, _RIDGES = 1024, (0.3, 3.0)


@dataclass(frozen=True)
class Resemblance(RankerBlock):
    """Collaborative filtering. The other end's neighbours vote by their likeness to this end, a Jaccard index."""

    name = "resemblance"
    version = 1
    reads_everything = ("ease", "hub")
    follows_graph = True
    about_end: ClassVar = {
        "resource": "The sum over the voters of their resource allocation with it, each divided by its degree.",
        "log_likeness_share mean_likeness likeness_share": "The votes, against those of all nodes and per voter.",
        "sharp_share sharp_likeness": "The votes to the fourth power, against those of all nodes and as a sum.",
        "best_likeness best_share best_overlap": "The best vote, against any node's, and the most shared neighbours.",
        "all_likeness all_sharp_likeness best_of_all": "Its likeness to all nodes: the sums and the largest.",
        "common_likeness mean_common_likeness best_common_likeness": "The votes of the common neighbours.",
        "common_triangles common_openness links_among_common": "How closely knit the common neighbours are.",
        "ease_light ease_heavy asinh_ease_light asinh_ease_heavy": "Two ridge regressions (EASE) on its links to hubs.",
        "other_is_hub": "Whether the other end is among the hubs, which are all that the regressions predict.",
    }

    hubs: int = _USUAL_HUBS  # the work is in their cube
    busiest_voter: int | None = None  # to share a neighbour with more links makes no two nodes alike
    all_hubs_up_to: int = 0  # the first stored format read every node of a graph that had no more

    @classmethod
    def for_shape(cls, shape: GraphShape) -> Self:
        """Many links among few nodes say enough of each node to regress on them all."""
        most_hubs = by_size(shape.num_nodes, {6000: 6000, 24_000: _USUAL_HUBS})
        hubs = by_size(
            shape.num_links, {5000: _USUAL_HUBS // 2, 20_000: _USUAL_HUBS, 300_000: _USUAL_HUBS, 900_000: most_hubs}
        )
        busiest = by_size(shape.num_links, {300_000: 50_000, 900_000: 6000})
        return cls(round(hubs), round(busiest * by_size(shape.num_nodes, {LARGE: 1, HUGE: 0.1})))

    def describer(self, graph: Graph, fitted: Any = None) -> Describe:
        graph = graph.simple()
        hubs = np.argsort(-graph.degree, kind="stable")[: None if graph.num_nodes <= self.all_hubs_up_to else self.hubs]
        place, to_hubs = np.full(graph.num_nodes, -1), kept_rows(graph.adjacency()[:, hubs])
        place[hubs] = np.arange(len(hubs))
        gram, unit = gram_of(to_hubs), max(graph.degree[hubs].mean(), 1)
        regressions = [ease(gram, ridge * unit) for ridge in _RIDGES]

        def describe(pairs: Pairs, now: Graph = graph) -> Description:
            rows = to_hubs if now is graph else kept_rows(now.adjacency()[:, hubs])
            both = Pairs.concat(pairs, pairs.flipped())  # in one batch, so that a node's work serves it at either end
            (source, target), found = both.ends(), np.zeros((len(regressions), len(both)))
            is_hub, common = place[target] >= 0, np.tile(neighbour_counts(now, pairs)[:, 0], 2)
            for row, weights in zip(found, regressions, strict=True):
                row[is_hub] = sparse_dense_dots(rows, weights, source[is_hub], place[target[is_hub]])
            columns = [*_votes(now, both, common, self.busiest_voter), *found, *np.arcsinh(30 * found), is_hub]
            return Description([], [each[: len(pairs)] for each in columns], [each[len(pairs) :] for each in columns])

        return describe


def _votes(graph: Graph, pairs: Pairs, common: np.ndarray, busiest: int | None) -> Columns:
    vote = dict(zip(VOTES, np.ascontiguousarray(votes(graph, pairs, busiest).T), strict=True))
    own_degree, other_degree = (graph.degree[end] for end in pairs.ends())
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


def gram_of(columns: sparse.csr_array) -> np.ndarray:
    if columns.nnz < 0.05 * math.prod(columns.shape):
        return (columns.T @ columns).toarray()
    dense = columns.toarray()  # many links among few nodes, for which the dense product is the quicker
    return dense.T @ dense


def ease(gram: np.ndarray, ridge: float) -> np.ndarray:
    """Row j is the ridge regression of column j on the other columns (Steck 2019, arXiv:1905.03375)."""
    # In float64, so that the number of threads cannot reach the result.
    precision = torch.cholesky_inverse(torch.linalg.cholesky(placed(gram + ridge * np.eye(len(gram)))))
    return (-precision / precision.diagonal()[:, None]).fill_diagonal_(0).float().contiguous().cpu().numpy()


class Direction(Resemblance):
    """For directed links. It reads a graph in which each node is split into a sender and a receiver."""

    name = "direction"
    version = 1
    follows_graph = False
    about_pair: ClassVar = {
        "reverse_is_link": "Whether the target links to the source.",
        "cn_forward ra_forward cn_backward ra_backward": "CN and RA over the w with u -> w -> v, and the reverse.",
        "cn_sent ra_sent cn_received ra_received": "CN and RA over the nodes that both send to, or both receive from.",
    }
    about_end: ClassVar = {
        "out_degree in_degree reciprocity": "Its degrees, and the share of its neighbours that are linked both ways.",
        **Resemblance.about_end,
    }

    @classmethod
    def for_shape(cls, shape: GraphShape) -> Self:
        return super().for_shape(replace(shape, num_nodes=2 * shape.num_nodes))

    def describer(self, graph: Graph, fitted: Any = None) -> Describe:
        size, (source, target) = graph.num_nodes, graph.links.ends()
        halves = Graph(np.stack([source, target + size]), 2 * size)
        resemblance, (sent, received) = super().describer(halves), halves.degree.reshape(2, size)
        returned = np.bincount(source, graph.contains(graph.links.flipped()), size)
        facts = np.stack([np.log1p(sent), np.log1p(received), returned / (sent + received - returned + 1)])

        def describe(pairs: Pairs) -> Description:
            triangles = [directed_neighbour_counts(graph, way) for way in (pairs, pairs.flipped())]
            triangles += [neighbour_counts(halves, Pairs(pairs.source + by, pairs.target + by)) for by in (0, size)]
            whole = [graph.contains(pairs.flipped())]
            whole += [column for found in triangles for column in (np.log1p(found[:, 0]), np.log(found[:, 2] + 1e-3))]
            _, sender, receiver = resemblance(Pairs(pairs.source, pairs.target + size))
            first, second = (facts[:, end] for end in pairs.ends())
            return Description(whole, [*first, *sender], [*second, *receiver])

        return describe
