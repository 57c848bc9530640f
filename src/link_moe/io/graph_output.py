"""Writing new links, and the known links among their nodes, as a graph for Cytoscape or Gephi."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from link_moe.errors import LinkMoeError
from link_moe.files import writing
from link_moe.graph import Graph
from link_moe.graph.nodes import NodeIds
from link_moe.io.output import NOT_IN_XML, output_format, records_of


def write_graph(new_links: pd.DataFrame, known: Graph, nodes: NodeIds, out: str) -> None:
    """Each edge's `status` is `new` or `known`. A new one has the columns of its row."""
    import networkx as nx

    ends = nodes.find(new_links[["source", "target"]].to_numpy(object))
    shown, links = np.unique(ends), known.links.array()
    links = links[np.isin(links[:, :2], shown).all(axis=1)]
    keys = nodes.ids.copy()
    if nodes.side is not None and len(set(keys[shown])) < len(shown):  # a file has one kind of id
        keys = np.where(nodes.side, "target:", "source:").astype(object) + keys
    relations = [{"relation": name} for name in nodes.relations]
    for text in (*keys[shown], *nodes.relations, *new_links.select_dtypes(exclude="number").to_numpy().flat):
        if found := re.search(f"[{NOT_IN_XML}]", str(text)):
            raise LinkMoeError(f"{out}: XML cannot hold the character {found[0]!r} of {text!r}; write a .csv")

    graph: Any = nx.MultiDiGraph() if relations else nx.DiGraph() if known.directed else nx.Graph()
    for node in shown:
        side = {} if nodes.side is None else {"bipartite": int(nodes.side[node])}
        graph.add_node(keys[node], label=nodes.ids[node], **side)
    for source, target, *relation in links:
        graph.add_edge(keys[source], keys[target], status="known", **(relations[relation[0]] if relation else {}))
    rows = records_of(new_links.drop(columns=["source", "target"]))
    for (source, target), row in reversed(list(zip(ends, rows, strict=True))):  # a pair on two lists keeps its first
        graph.add_edge(
            keys[source], keys[target], status="new", **{k: v for k, v in row.items() if v not in (None, "")}
        )
    for number, (*_, attributes) in enumerate(graph.edges(data=True)):
        attributes["id"] = f"e{number}"  # NetworkX would give every edge of a multigraph the id 0
    with writing(Path(out)) as file:
        if output_format(out, graphs=True) == "gexf":
            nx.write_gexf(graph, file)
        else:
            nx.write_graphml_xml(graph, file, edge_id_from_attribute="id")
