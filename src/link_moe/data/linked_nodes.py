"""Which nodes some rows of links and features name, and the graph of those rows."""

import logging
from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np

from link_moe.data.node_features import NodeFeatures
from link_moe.data.nodes import NodeIds
from link_moe.errors import LinkMoeError, counted
from link_moe.graph import Graph, Pairs
from link_moe.graph.features import Features

log = logging.getLogger(__name__)


def collect_nodes(
    origin: str, linked: np.ndarray, listed: Iterable[str], features: NodeFeatures | None, bipartite: bool
) -> NodeIds:
    """The ids of the pairs `linked`, [P, 2], and those that are `listed` or have features."""
    others = chain(listed, () if features is None else features.ids)
    if not bipartite:
        return NodeIds.collected(chain(linked.ravel(), others))
    nodes = NodeIds.two_sided(*linked.T)
    if sideless := set(others).difference(nodes.ids):
        log.warning("%s: left out %s in no link, and so on neither side", origin, counted(len(sideless), "id"))
    return nodes


def features_for(origin: str, nodes: NodeIds, features: NodeFeatures | None) -> Features | None:
    if features is None:
        return None
    if nodes.side is not None:
        on_both = set(nodes.ids[nodes.side]).intersection(nodes.ids[~nodes.side], features.ids)
        if on_both:
            raise LinkMoeError(
                f"{origin}: {min(on_both)!r} names a source and a target, so its features could be either's; "
                "give the two sides different ids, such as u1 and i1"
            )
    return features.for_nodes(nodes.ids)


def features_for_numbered(origin: str, nodes: NodeIds, features: NodeFeatures) -> Features:
    """For a dataset that fixes its own nodes."""
    if strange := set(features.ids).difference(nodes.ids):
        raise LinkMoeError(f"{origin} has the nodes 0 to {len(nodes) - 1}, but the features name {min(strange)!r}")
    return features.for_nodes(nodes.ids)


def graph_of(
    links: Pairs,
    origin: str,
    nodes: NodeIds,
    features: Features | None = None,
    directed: bool = False,
    times: np.ndarray | None = None,
) -> Graph:
    """The graph of some rows, with a notice of those that it drops."""
    typed = links.relation is not None
    directed = directed or typed
    kinds: dict[str, Any] = {"edge_type": links.relation, "num_relations": len(nodes.relations)}
    graph = Graph(
        np.stack(links.ends()), len(nodes), x=features, directed=directed, side=nodes.side, edge_time=times, **kinds
    )
    loops = 0 if typed else int((links.source == links.target).sum())
    repeats = len(links) - loops - graph.num_links
    if loops:
        log.info("%s: dropped %s", origin, counted(loops, "self-loop"))
    if repeats:
        how = "" if directed or nodes.side is not None else ", in either direction"
        kept = "" if times is None else "; a link keeps its earliest time"
        log.info("%s: merged %s that repeat a link%s%s", origin, counted(repeats, "row"), how, kept)
    return graph
