"""Graphs of nodes and edges with attributes: NetworkX's own, GraphML, GEXF, GML, Pajek, JSON and RDF.

NetworkX's readers of GraphML, GEXF and Pajek skip nested nodes, defaults and lists of neighbours, and refuse or
misread a direction on single links. So those files are walked here.
"""

import json
import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any
from xml.etree import ElementTree

import numpy as np

from link_moe.errors import LinkMoeError
from link_moe.files import reading
from link_moe.io import limits
from link_moe.io.cells import as_text, cut
from link_moe.io.formats import File
from link_moe.io.names import listed
from link_moe.io.tables import Table, from_rows
from link_moe.tasks.dataset import ReadOptions

log = logging.getLogger(__name__)


@dataclass
class Network:
    """`sides` has each node's `bipartite` attribute, or None. An edge is its ends, its direction and its attributes."""

    sides: dict[Any, Any] = field(default_factory=dict)
    edges: list[tuple[Any, Any, bool | None, dict]] = field(default_factory=list)
    labels: dict[Any, Any] = field(default_factory=dict)  # of a format whose ids are serial numbers
    is_typed: bool = False

    def table(self, origin: str, options: ReadOptions) -> Table:
        limits.require_at_most(limits.MOST_ROWS, len(self.edges), "edges", origin)
        nodes = list(dict.fromkeys([*self.sides, *(end for edge in self.edges for end in edge[:2])]))
        labels = [as_text(self.labels.get(node, "")) for node in nodes]
        if not (is_labelled := len({*labels} - {""}) == len(nodes)) and any(labels):
            log.info("%s: some labels are missing or repeated, so nodes go by their ids", origin)
        given, index = np.fromiter(labels if is_labelled else nodes, object), {node: i for i, node in enumerate(nodes)}
        ends = np.array([(index[u], index[v]) for u, v, *_ in self.edges], dtype=int).reshape(-1, 2)
        ids, sides, directions = _ids(given, origin), [*map(self.sides.get, nodes)], [edge[2] for edge in self.edges]
        stated: dict[str, Any] = {"nodes": ids.tolist(), "is_typed": self.is_typed}
        stated["one_way"] = None if None in directions else np.array(directions, bool)
        is_open = options.bipartite is None and not options.directed and options.relation is None
        has_sides = any(side is not None for side in sides)
        if options.bipartite or (has_sides and is_open):
            side = _stated_sides(sides, ends, ids, origin) if has_sides else _two_colouring(ends, ids, origin)
            arcs = {(u, v) for (u, v), is_arc in zip(ends.tolist(), directions, strict=True) if is_arc}
            if is_open and len({side[u] for u, v in arcs if (v, u) not in arcs}) == 2:
                raise LinkMoeError(f"{origin}: has two sides and links from each; say --bipartite true, or --directed")
            ends = np.where(side[ends[:, :1]] == 1, ends[:, ::-1], ends)
            stated |= {"two_sided": True, "sides": [ids[(side == each) & has_sides].tolist() for each in (0, 1)]}
        keys = dict.fromkeys(key for *_, attributes in self.edges for key in attributes if key != "id")
        more = {key: np.fromiter((edge[3].get(key) for edge in self.edges), object) for key in keys}
        return Table.of_links(origin, "edge", given[ends.T], more, **stated)


def _ids(nodes: np.ndarray, origin: str) -> np.ndarray:
    ids: dict[str, Any] = {}
    for node in nodes:
        if node is None or not (name := as_text(node)):
            raise LinkMoeError(f"{origin}: a node's id is missing")
        if ids.setdefault(name, node) is not node:
            raise LinkMoeError(f"{origin}: ids are text, so the nodes {ids[name]!r} and {node!r} would be one")
    return np.array(list(ids), dtype=object)


def _stated_sides(sides: list, ends: np.ndarray, ids: np.ndarray, origin: str) -> np.ndarray:
    """0 for a source, which has the lower `bipartite` attribute, 1 for a target, and -1 for a node without one."""
    values, fix = sorted({as_text(side) for side in sides if side is not None}), "--bipartite false ignores it"
    if len(values) != 2:
        raise LinkMoeError(f"{origin}: the nodes' 'bipartite' attribute needs two values, not {listed(values)}; {fix}")
    found = np.array([-1 if side is None else values.index(as_text(side)) for side in sides])
    for u, v in ids[ends[np.sort(found[ends], axis=1) @ [2, 1] != 1][:1]]:
        raise LinkMoeError(f"{origin}: {u!r} and {v!r} are linked, but not by their 'bipartite' attribute; {fix}")
    return found


def _two_colouring(ends: np.ndarray, ids: np.ndarray, origin: str) -> np.ndarray:
    """Whether each node is a target. Unless all links run one way, the side with the first id has the sources."""
    import networkx as nx

    if not (is_target := np.isin(np.arange(len(ids)), ends[:, 1]))[ends[:, 0]].any():
        return is_target
    if not nx.is_bipartite(graph := nx.Graph(ends.tolist())):
        raise LinkMoeError(f"{origin}: is not two-sided, since it has a cycle of odd length")
    order = {node: (re.sub(r"\d+$", "", ids[node]), len(ids[node]), ids[node]) for node in graph}
    colour, parts = (
        nx.bipartite.color(graph),
        [sorted(part, key=order.__getitem__) for part in nx.connected_components(graph)],
    )
    for part in parts:
        is_target[part] = [colour[node] != colour[part[0]] for node in part]
    # Parts that are not connected could each be turned round, unless the ids of one side all come first.
    if len(parts) > 1 and np.diff(is_target[sorted(graph, key=order.__getitem__)]).sum() > 1:
        raise LinkMoeError(f"{origin}: cannot tell the sides of its separate parts; give nodes a 'bipartite' attribute")
    return is_target


def from_networkx(graph: Any) -> Network:
    defaults, directed = graph.graph.get("edge_default", {}), graph.is_directed()
    edges = [(u, v, directed, defaults | attributes) for u, v, attributes in graph.edges(data=True)]
    default_side = graph.graph.get("node_default", {}).get("bipartite")
    return Network(dict(graph.nodes(data="bipartite", default=default_side)), edges)


def read_network(file: File, options: ReadOptions) -> Table:
    kind, read = NETWORK_FORMATS[file.format]
    with reading(file.origin, kind):
        given = json.loads(file.text(limits.MOST_MARKUP_BYTES)) if read is _json else file
        return from_rows(given, file.origin, 1) if isinstance(given, list) else read(given).table(file.origin, options)


def _gml(file: File) -> Network:
    import networkx as nx

    # NetworkX refuses a repeated edge unless the file announces it, which other programs don't.
    text = re.sub(r"^\s*graph\s*\[", r"\g<0> multigraph 1 ", file.text(limits.MOST_MARKUP_BYTES), count=1, flags=re.M)
    graph = nx.parse_gml(text, label=None)
    return replace(from_networkx(graph), labels=dict(graph.nodes(data="label", default="")))


def _xml(file: File) -> Network:
    root = ElementTree.fromstring(file.read(limits.MOST_MARKUP_BYTES))  # XML states its own encoding
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]  # each version has a namespace of its own
    graphs, network = root.findall("graph"), Network()
    if not graphs or root.find(".//hyperedge") is not None:
        raise ValueError("it has hyperedges, which are no pairs" if graphs else "it holds no graph")
    if len(graphs) > 1:
        log.info("%s: read only the first graph, of %d", file.origin, len(graphs))
    of_node, of_edge = (_attributes_of(root, graphs[0], kind) for kind in ("node", "edge"))
    for edge, default in _edges_within(graphs[0], "undirected"):
        is_directed = edge.get("directed", edge.get("type", default)) in ("true", "1", "directed")
        network.edges.append((edge.attrib["source"], edge.attrib["target"], is_directed, of_edge(edge)))
    linked = {end for edge in network.edges for end in edge[:2]}
    for node in graphs[0].iter("node"):
        if node.attrib["id"] in linked or node.find(".//node") is None:  # else it is only a group of nodes
            network.sides[node.attrib["id"]] = of_node(node).get("bipartite")
    return network


def _edges_within(element: Any, default: str) -> Iterator[tuple[Any, str]]:
    default = element.get("edgedefault", element.get("defaultedgetype", default))
    for child in element:
        yield from [(child, default)] if child.tag == "edge" else _edges_within(child, default)


def _attributes_of(root: Any, graph: Any, kind: str) -> Any:
    """A function from a node or an edge to its attributes. GraphML declares them as keys, and GEXF as attributes."""
    declared = [key for key in root.findall("key") if key.get("for", "all") in (kind, "all")]
    declared += graph.findall(f"attributes[@class='{kind}']/attribute")
    names = {key.get("id"): key.get("attr.name", key.get("title")) for key in declared}
    defaults = {names[key.get("id")]: key.findtext("default") for key in declared if key.findtext("default")}

    def attributes(element: Any) -> dict:
        spell: dict = next((each.attrib for each in element.iter("spell")), {})
        own = {name: element.get(name, spell.get(name)) for name in ("weight", "label", "kind", "start", "timestamp")}
        data = {names.get(each.get("key")): each.text for each in element.findall("data")}
        data |= {names.get(each.get("for")): each.get("value") for each in element.findall("attvalues/attvalue")[::-1]}
        return defaults | {name: value for name, value in (own | data).items() if name and value is not None}

    return attributes


def _pajek(file: File) -> Network:
    network, section, cells = Network(), "", cut(file.origin, file.text(limits.MOST_MARKUP_BYTES), " ")
    for first, *rest in (row for row in cells.head(len(cells)) if not row[0].startswith("%")):
        if first.startswith("*"):
            section = first.lower()
            relation = {"relation": rest[-1]} if rest and rest[0].startswith(":") else {}
            if section == "*vertices" and not network.sides:
                count, *sources = map(int, rest)  # a second number makes the first so many nodes one side
                limits.require_at_most(limits.MOST_DECLARED_NODES, count, "nodes", file.origin)
                network.sides = {node + 1: int(node >= sources[0]) if sources else None for node in range(count)}
            elif section not in ("*network", "*arcs", "*edges", "*arcslist", "*edgeslist"):
                raise ValueError(f"the section {first} is not read")
        elif section == "*vertices":
            network.labels[int(first)] = rest[0] if rest else ""
        elif section.endswith("list"):
            network.edges += [(int(first), int(node), "arcs" in section, relation) for node in rest]
        else:
            weight = {"weight": rest[1]} if re.match(r"[-+.\d]", "".join(rest[1:2])) else {}
            network.edges.append((int(first), int(rest[0]), "arcs" in section, relation | weight))
    return network


def _json(document: dict) -> Network:
    """Node-link data, whose ends are ids or else places among the nodes, or Cytoscape's elements."""
    if (elements := document.get("elements")) is not None:
        items = [each["data"] for each in (elements if isinstance(elements, list) else chain(*elements.values()))]
        edges = [item for item in items if "source" in item and "target" in item]
        nodes = [item for item in items if not ("source" in item and "target" in item)]
    else:
        nodes, edges = document["nodes"], document["links"] if "links" in document else document["edges"]
    nodes = [node if isinstance(node, dict) else {"id": node} for node in nodes]
    ids = [_hashable(node.get("id", node.get("key", node.get("name", place)))) for place, node in enumerate(nodes)]
    network = Network({name: node.get("bipartite") for name, node in zip(ids, nodes, strict=True)})
    network.labels = {name: node.get("name", "") for name, node in zip(ids, nodes, strict=True) if "SUID" in node}
    ends = [_hashable(edge.pop(end)) for edge in edges for end in ("source", "target")]
    by_text = {as_text(name): name for name in ids}
    if all(as_text(end) in by_text for end in ends) or not all(
        type(end) is int and 0 <= end < len(ids) for end in ends
    ):
        ends = [by_text.get(as_text(end), end) for end in ends]
    elif len(network.sides) < len(ids):
        raise ValueError("two nodes have the same id")
    else:
        ends = [ids[end] for end in ends]
    directed = document.get("directed", document.get("options", {}).get("type") == "directed" or None)
    attributes = [edge.pop("attributes", {}) | edge for edge in edges]
    network.edges = list(zip(ends[::2], ends[1::2], [directed] * len(edges), attributes, strict=True))
    return network


def _hashable(value: Any) -> Any:
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def _rdf(file: File) -> Network:
    import rdflib

    triples, base = [], "relative://base/"

    class InOrder(rdflib.Graph):
        def add(self, triple: Any) -> Any:
            triples.append(triple)

    logging.getLogger("rdflib").setLevel(logging.ERROR)  # it prints a traceback for each odd literal
    text = file.text(limits.MOST_MARKUP_BYTES)
    InOrder().parse(data=text, format="nt" if file.format == "ntriples" else "turtle", publicID=base)
    blanks: dict[Any, str] = {}  # rdflib names them at random

    def name(term: Any) -> str:
        is_blank = isinstance(term, rdflib.BNode)
        return blanks.setdefault(term, f"_:b{len(blanks) + 1}") if is_blank else str(term).removeprefix(base)

    kept = [[*map(name, triple)] for triple in triples if not isinstance(triple[2], rdflib.Literal)]
    if len(kept) < len(triples):
        log.info("%s: left out %s triples whose object is a literal", file.origin, f"{len(triples) - len(kept):,}")
    return Network(edges=[(head, tail, True, {"relation": relation}) for head, relation, tail in kept], is_typed=True)


NETWORK_FORMATS: dict[str, tuple[str, Any]] = {
    "graphml": ("GraphML", _xml),
    "gexf": ("GEXF", _xml),
    "gml": ("GML", _gml),
    "pajek": ("Pajek", _pajek),
    "json": ("node-link JSON", _json),
    "turtle": ("Turtle", _rdf),
    "ntriples": ("N-Triples", _rdf),
}
