"""Reading links from NetworkX graphs, and from the files that NetworkX reads: GraphML, GEXF and GML."""

import io
import logging
import re
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from link_moe import files
from link_moe.data import limits
from link_moe.data.columns import columns_named, listed, report_unused
from link_moe.data.id_pairs import IdPairs, as_text
from link_moe.data.reading import Reading
from link_moe.data.rows import decoded, read_bytes
from link_moe.data.times import read_times
from link_moe.errors import LinkMoeError, counted

log = logging.getLogger(__name__)


def read_graphml(path: Path, reading: Reading, *, quiet: bool) -> IdPairs:
    return _read_xml(path, "GraphML", reading, quiet)


def read_gexf(path: Path, reading: Reading, *, quiet: bool) -> IdPairs:
    return _read_xml(path, "GEXF", reading, quiet)


def _read_xml(path: Path, kind: str, reading: Reading, quiet: bool) -> IdPairs:
    import networkx as nx

    content = io.BytesIO(read_bytes(path, limits.MOST_MARKUP_BYTES))  # XML states its own encoding
    with files.reading(path, kind), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="networkx")  # about ports and attributes without a type
        graph = nx.read_gexf(content) if kind == "GEXF" else nx.read_graphml(content)
    return replace(from_networkx(graph, str(path), reading, quiet), given=None)


def read_gml(path: Path, reading: Reading, *, quiet: bool) -> IdPairs:
    """GML's ids are serial numbers, so labels name the nodes where each has its own."""
    import networkx as nx

    text = decoded(path, read_bytes(path, limits.MOST_MARKUP_BYTES), reading.encoding)
    # NetworkX refuses a repeated edge unless the file announces it, which other programs don't.
    text = re.sub(r"^\s*graph\s*\[", r"\g<0> multigraph 1 ", text, count=1, flags=re.MULTILINE)
    with files.reading(path, "GML"):
        graph = nx.parse_gml(text, label=None)
    labels = {node: as_text(label) for node, label in graph.nodes(data="label", default="")}
    if len(set(labels.values()) - {""}) == len(graph):
        graph = nx.relabel_nodes(graph, labels)
    elif any(labels.values()):
        log.info("%s: some labels are missing or repeated, so nodes go by their ids", path)
    return replace(from_networkx(graph, str(path), reading, quiet), given=None)


def from_networkx(graph: Any, origin: str, reading: Reading, quiet: bool) -> IdPairs:
    if reading.source is not None or reading.target is not None:
        raise LinkMoeError(f"{origin}: a graph has no columns for --source and --target to choose")
    limits.require_at_most(limits.MOST_ROWS, graph.number_of_edges(), "edges", origin)
    nodes, names = np.fromiter(graph, object, len(graph)), _names(graph, origin)
    index = {node: position for position, node in enumerate(graph)}
    edges = list(graph.edges(data=True))
    ends = np.array([(index[u], index[v]) for u, v, _ in edges], dtype=int).reshape(-1, 2)
    if reading.bipartite:
        ends = _side_to_side(ends, [side for _, side in graph.nodes(data="bipartite")], names, origin)
    listed_nodes = None if reading.bipartite else names
    pairs = IdPairs(origin, names[ends], np.arange(len(ends)) + 1, "edge", nodes[ends], listed_nodes=listed_nodes)
    examples = {key: value for *_, attributes in edges for key, value in attributes.items()}
    if reading.time is not None:
        key = _attribute(list(examples), str(reading.time), "--time", origin)
        default = graph.graph.get("edge_default", {}).get(key)
        stamps = np.fromiter((attributes.get(key, default) for *_, attributes in edges), object, len(edges))
        times = read_times(stamps, lambda row: f"{origin}, edge {' to '.join(map(repr, pairs.ids[row]))}")
        pairs = replace(pairs, times=times)
        del examples[key]
    if reading.relation is not None or reading.typed:
        key = _attribute(list(examples), str(reading.relation or "relation"), "--relation", origin)
        kinds = [attributes.get(key) for *_, attributes in edges]
        for row in [row for row, kind in enumerate(kinds) if kind in (None, "")][:1]:
            raise LinkMoeError(f"{pairs.place(row)}: the relation is missing")
        pairs = replace(pairs, relations=np.array([as_text(kind) for kind in kinds], dtype=object))
        del examples[key]
    if not quiet:
        log.info("%s: read %s and %s", origin, counted(len(nodes), "node"), counted(len(edges), "edge"))
        unused: dict[str | int, Any] = {str(key): value for key, value in examples.items() if key != "id"}
        report_unused(origin, unused, suggest_time=reading.time is None and not len(pairs.relations))
    return pairs.as_asked(reading, graph.is_directed(), quiet)


def _names(graph: Any, origin: str) -> np.ndarray:
    nodes: dict[str, Any] = {}
    for node in graph:
        name = as_text(node)
        if not name:
            raise LinkMoeError(f"{origin}: a node's id is empty")
        if name in nodes:
            raise LinkMoeError(f"{origin}: ids are text, so the nodes {nodes[name]!r} and {node!r} would be one")
        nodes[name] = node
    return np.array(list(nodes), dtype=object)


def _attribute(keys: list[Any], name: str, flag: str, origin: str) -> Any:
    if matches := columns_named([str(key) for key in keys], name):
        return keys[matches[0]]
    known = listed([repr(key) for key in keys]) or "none"
    raise LinkMoeError(f"{origin}: no edge attribute {name!r} for {flag}; the edges have {known}")


def _side_to_side(ends: np.ndarray, sides: list[Any], names: np.ndarray, origin: str) -> np.ndarray:
    """Each link from the side with the lower `bipartite` attribute. Without one, the links must run one way."""
    values = sorted({as_text(side) for side in sides if side is not None})
    if not values:
        for node in np.intersect1d(ends[:, 0], ends[:, 1])[:1]:
            raise LinkMoeError(
                f"{origin}: cannot tell the side of node {names[node]!r}; give nodes a 'bipartite' attribute, 0 or 1"
            )
        return ends
    if len(values) != 2:
        raise LinkMoeError(f"{origin}: the nodes' 'bipartite' attribute needs two values, not {listed(values)}")
    side = np.array([-1 if each is None else values.index(as_text(each)) for each in sides])[ends]
    for node in ends[side < 0][:1]:
        raise LinkMoeError(f"{origin}: node {names[node]!r} has no 'bipartite' attribute, as the others do")
    for source, target in names[ends[side[:, 0] == side[:, 1]][:1]]:
        raise LinkMoeError(f"{origin}: {source!r} and {target!r} are linked, but on the same 'bipartite' side")
    return np.where(side[:, :1] == 0, ends, ends[:, ::-1])
