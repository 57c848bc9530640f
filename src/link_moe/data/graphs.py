"""The graph of some rows of links."""

import logging
from typing import Any

import numpy as np

from link_moe.errors import LinkMoeError, counted
from link_moe.graph import Graph, Pairs
from link_moe.graph.features import Features
from link_moe.graph.graph import distinct_keys
from link_moe.graph.nodes import NodeIds
from link_moe.io.features.node_features import NodeFeatures
from link_moe.tasks.dataset import Dataset

log = logging.getLogger(__name__)


def graph_and_non_links(data: Dataset) -> tuple[Graph, Pairs]:
    """The graph of all the links, and the pairs that are known to be none."""
    rows = data.links
    pairs = Pairs.from_array(rows.filter(["source", "target", "relation"]).to_numpy())
    is_link = rows["label"].to_numpy(copy=True) if "label" in rows else slice(None)
    times = rows["time"].to_numpy()[is_link] if "time" in rows else None
    graph = graph_of(pairs[is_link], data.origin, data.nodes, data.features, data.directed, times)
    denied = pairs[~is_link] if isinstance(is_link, np.ndarray) else pairs[:0]
    keys = distinct_keys(graph.keys(denied))
    is_also_link = graph.contains(graph.pairs_of(keys))
    if count := int(is_also_link.sum()):
        log.info("%s: kept %s that some rows deny and others state", data.origin, counted(count, "link"))
    non_links = graph.pairs_of(keys[~is_also_link])
    return graph, non_links if graph.num_relations else non_links[non_links.source != non_links.target]


def graph_of(
    links: Pairs,
    origin: str,
    nodes: NodeIds,
    features: Features | None = None,
    directed: bool = False,
    times: np.ndarray | None = None,
) -> Graph:
    """With a notice of the rows that it drops."""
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


def features_for_numbered(origin: str, nodes: NodeIds, features: NodeFeatures) -> Features:
    """For a dataset that fixes its own nodes."""
    if strange := set(features.ids).difference(nodes.ids):
        raise LinkMoeError(f"{origin} has the nodes 0 to {len(nodes) - 1}, but the features name {min(strange)!r}")
    return features.for_nodes(nodes.ids)
