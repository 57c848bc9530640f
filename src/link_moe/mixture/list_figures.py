"""How many of the links that `recommend` would list, were the test links missing, are test links."""

from collections.abc import Mapping

import numpy as np
import torch

from link_moe.data.negatives import present_nodes
from link_moe.data.pair_set import Role
from link_moe.data.split import Split
from link_moe.graph import Graph, Pairs
from link_moe.mixture.lists import best_overall, best_per_node, candidate_keys, list_owners

PER_NODE = 10
_LENGTHS = (10, 100, 1000)


def listable_keys(split: Split) -> np.ndarray:
    """The training graph's candidates that could be test links. The validation links are known, and so are not."""
    keys = candidate_keys(split.graph)
    pairs = split.graph.pairs_of(keys)
    return keys[~split.seen.contains(pairs) & present_nodes(split.graph)[np.stack(pairs.ends())].all(axis=0)]


def list_figures(split: Split, keys: np.ndarray, scores: Mapping[str, np.ndarray]) -> dict[str, dict[str, float]]:
    """For each model, precision and recall of its best K of `keys`, and of each node's best 10.

    The longest list has as many rows as there are test links.
    """
    graph, test = split.graph, split.sets["test"]
    links = test.part(Role.POSITIVE)
    order = np.random.default_rng(0).permutation(len(keys))  # so that ties fall at random, not by the nodes' ids
    pairs, is_link = graph.pairs_of(keys[order]), np.isin(keys, graph.keys(links))[order]
    total = len(links) + test.missed
    lengths = [*(length for length in _LENGTHS if length < total), total]
    owners, figures = list_owners(graph), {}
    wanted = _count_on_lists(graph, links, owners) * total / len(links)
    for model, values in scores.items():
        right, found = is_link[best_overall(values[order], total).places], {}
        for length in lengths:
            found[f"precision@{length}"] = right[:length].sum() / length
            found[f"recall@{length}"] = right[:length].sum() / total
        right = is_link[best_per_node(graph, pairs, values[order], owners, PER_NODE).places]
        found[f"node_precision@{PER_NODE}"] = right.sum() / max(len(right), 1)
        found[f"node_recall@{PER_NODE}"] = right.sum() / wanted
        figures[model] = {name: float(value) for name, value in found.items()}
    return figures


def coverage(split: Split, keys: np.ndarray) -> float:
    """The share of the test links that are candidates. No list can hold the others."""
    test = split.sets["test"]
    found = np.isin(split.graph.keys(test.part(Role.POSITIVE)), keys)
    return float(found.sum() / (len(found) + test.missed))


def _count_on_lists(graph: Graph, links: Pairs, owners: np.ndarray) -> int:
    ends = links.source if graph.directed else torch.cat([links.source, links.target])
    return int(np.isin(ends.numpy(), owners).sum())
