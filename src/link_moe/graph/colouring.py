"""The relational Weisfeiler-Leman colouring, which bounds what message passing over typed links can tell apart."""

import numpy as np

from link_moe.graph.graph import Graph


def relational_colours(graph: Graph, colours: np.ndarray | None = None, rounds: int | None = None) -> np.ndarray:
    """Each node's colour after `rounds` of refinement, or when no class splits any more.

        c'(v) = RELABEL(c(v), the multiset of (c(u), r) over the links (u, r, v), inverses included)

    Colours are numbered in the order of those signatures, so renaming the nodes changes none. To compare two
    graphs, colour their disjoint union. After Barceló et al. 2022, "Weisfeiler and Leman go relational".

    Args:
        colours: Integers [N] to start from. By default all nodes are alike.
    """
    head, tail, relation = graph.links.array().T
    receivers, senders = np.append(tail, head), np.append(head, tail)
    relations, order = np.append(relation, relation + graph.num_relations), receivers.argsort()
    ends = np.bincount(receivers, minlength=graph.num_nodes).cumsum()
    start = np.zeros(graph.num_nodes) if colours is None else colours
    current = np.unique(start, return_inverse=True)[1]
    for _ in range(graph.num_nodes if rounds is None else rounds):
        heard = np.split((current[senders] * 2 * graph.num_relations + relations)[order], ends[:-1])
        signatures = [(own, *sorted(some.tolist())) for own, some in zip(current.tolist(), heard, strict=True)]
        numbers = {signature: number for number, signature in enumerate(sorted(set(signatures)))}
        if len(numbers) == current.max() + 1:
            break
        current = np.array([numbers[signature] for signature in signatures])
    return current
