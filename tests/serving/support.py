import networkx as nx
import pandas as pd

PEOPLE = nx.relabel_nodes(nx.planted_partition_graph(5, 12, 0.55, 0.03, seed=0), "p{:02}".format)


def named_links(graph=PEOPLE):
    return pd.DataFrame(graph.edges, columns=["source", "target"])


def unordered(table):
    return [frozenset(pair) for pair in zip(table.source, table.target, strict=True)]
