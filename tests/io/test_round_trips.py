"""Random graphs, written by other libraries in every format that can hold them, and read back."""

import csv
import json
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import rdflib
from openpyxl import Workbook
from scipy import io, sparse

from tests.io.support import dataset_of, named_links

AWKWARD = [
    *("007", "7", "7.0", "1e3", "NA", "null", "nan", "True", "source", "id", "C#", "#tag", "%d", "=1+1", "@ann", "-5"),
    *("1,2-diol", "a;b", "a|b", "x::y", "heat shock", 'say "hi"', "it's", "<b>&amp;", "NF-κB", "中文", "2024-01-01"),
]
KINDS = ("plain", "directed", "two-sided", "timed", "typed")


class Drawn(NamedTuple):
    kind: str
    rows: list  # source, target and, if the kind has one, a time or a relation

    @property
    def names(self):
        more = {"timed": ["time"], "typed": ["relation"]}.get(self.kind, [])
        return (["user", "item"] if self.kind == "two-sided" else ["source", "target"]) + more

    @property
    def frame(self):
        return pd.DataFrame(self.rows, columns=self.names)

    @property
    def network(self):
        graph = {"directed": nx.DiGraph, "typed": nx.MultiDiGraph}.get(self.kind, nx.Graph)()
        graph.add_edges_from((u, v, dict(zip(self.names[2:], more, strict=True))) for u, v, *more in self.rows)
        if self.kind == "two-sided":
            nx.set_node_attributes(graph, {row[end]: end for row in self.rows for end in (0, 1)}, "bipartite")
        return graph


def drawn(kind, seed, ids, shared_ids):
    """Two sides share their ids where the format allows it."""
    rng = np.random.default_rng(seed)
    ids = rng.permutation(np.array(ids, dtype=object))[:20]
    pairs = [(u, v) for u in range(20) for v in range(20) if (u != v if kind in ("directed", "typed") else u < v)]
    if kind == "two-sided":
        pairs = [(u, v + (7 if shared_ids else 10)) for u in range(10) for v in range(10)]
    ends = ids[rng.permutation(pairs)[:70]].tolist()
    more = {"timed": rng.integers(10**9, size=70).tolist(), "typed": rng.choice(ids[:3], 70).tolist()}.get(kind)
    return Drawn(kind, [tuple(row) if more is None else (*row, more[place]) for place, row in enumerate(ends)])


def delimited(name, separator, **options):
    def write(graph):
        graph.frame.to_csv(name, sep=separator, **{"index": False} | options)
        return name, {"directed": graph.kind == "directed" or None}

    return write


def by_pandas(name, method, **options):
    def write(graph):
        getattr(graph.frame, method)(name, **options)
        return name, {"directed": graph.kind == "directed" or None}

    return write


def workbook(graph):
    book = Workbook()
    for row in [graph.names, *graph.rows]:
        book.active.append(row)
    for cell in (cell for row in book.active for cell in row if isinstance(cell.value, str)):
        cell.data_type = "s"
    book.save("a.xlsx")
    return "a.xlsx", {"directed": graph.kind == "directed" or None}


def by_networkx(name, write):
    return lambda graph: (write(graph.network, name) or name, {})


def as_json(convert):
    return lambda graph, name: Path(name).write_text(json.dumps(convert(graph))) and None


def neighbours(name, *between):
    def write(graph):
        rows = graph.frame.groupby([graph.names[0], *graph.names[2:]])[graph.names[1]]
        with Path(name).open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, delimiter="\t", quoting=csv.QUOTE_ALL)
            writer.writerows([*key, *between[len(key) - 1 :], *others] for key, others in rows)
        flags = {"directed": graph.kind == "directed" or None, "bipartite": graph.kind == "two-sided" or None}
        return name, flags | ({"relation": 2} if graph.kind == "typed" else {})

    return write


def matrix_of(graph):
    if graph.kind == "two-sided":
        return pd.crosstab(*graph.frame.T.to_numpy()).rename_axis(index=None, columns=None)
    return nx.to_pandas_adjacency(graph.network, dtype=int)


def rdf(name, form):
    def write(graph):
        triples = rdflib.Graph()
        for head, tail, relation in graph.rows:
            triples.add(tuple(map(rdflib.URIRef, (head, relation, tail))))
        triples.serialize(name, form, encoding="utf-8")
        return name, {}

    return write


def matrix_market(graph):
    ends = np.array(graph.rows, dtype=int).T - 1
    matrix = sparse.coo_array((np.ones(70), ends), (20, 20 + (graph.kind == "two-sided")))
    io.mmwrite("a.mtx", matrix + matrix.T if graph.kind == "plain" else matrix)
    return "a.mtx", {}


TABLES = {
    "csv": delimited("a.csv", ","),
    "csv with an index": delimited("a.csv.xz", ",", index=True, encoding="utf-8-sig", lineterminator="\r\n"),
    "semicolons": delimited("a.csv.zip", ";"),
    "tsv": delimited("a.tsv.gz", "\t"),
    "bars": delimited("a.txt.bz2", "|"),
    "spaces": delimited("a.txt", " ", quoting=csv.QUOTE_NONNUMERIC),
    "parquet": by_pandas("a.parquet", "to_parquet"),
    "jsonl": by_pandas("a.jsonl", "to_json", orient="records", lines=True),
    "json records": by_pandas("a.json", "to_json", orient="records"),
    "xlsx": workbook,
    "DataFrame": lambda graph: (graph.frame, {"directed": graph.kind == "directed" or None}),
}
NETWORKS = {
    "graphml": by_networkx("a.graphml", nx.write_graphml),
    "gexf": by_networkx("a.gexf", nx.write_gexf),
    "gml": by_networkx("a.gml", nx.write_gml),
    "node-link": by_networkx("a.json", as_json(nx.node_link_data)),
    "cyjs": by_networkx("a.cyjs", as_json(nx.cytoscape_data)),
    "NetworkX": lambda graph: (graph.network, {}),
}
IRIS = [f"http://example.org/{quote(name)}" for name in AWKWARD]
# Each format's writer, the kinds and the ids that it can hold, and whether two sides may share ids in it.
FORMATS = {
    **{name: (write, KINDS, AWKWARD, True) for name, write in TABLES.items()},
    **{name: (write, KINDS, AWKWARD, False) for name, write in NETWORKS.items()},
    "pajek": (by_networkx("a.net", nx.write_pajek), KINDS[:2], [each for each in AWKWARD if '"' not in each], False),
    "adjlist": (neighbours("a.adjlist"), KINDS[:3], AWKWARD, True),
    "sif": (neighbours("a.sif", "pp"), (*KINDS[:3], "typed"), AWKWARD, True),
    "named matrix": (lambda graph: (matrix_of(graph).to_csv("a.csv") or "a.csv", {}), KINDS[:3], AWKWARD, True),
    "matrix frame": (lambda graph: (matrix_of(graph), {}), KINDS[:3], AWKWARD, True),
    "mtx": (matrix_market, KINDS[:3], [str(node) for node in range(1, 21)], True),
    "turtle": (rdf("a.ttl", "turtle"), ["typed"], IRIS, False),
    "ntriples": (rdf("a.nt", "nt"), ["typed"], IRIS, False),
}


@pytest.mark.parametrize(("name", "kind"), [(name, kind) for name, (_, kinds, *_) in FORMATS.items() for kind in kinds])
@pytest.mark.slow
def test_a_graph_is_read_as_it_was_written(name, kind):
    write, _, ids, shared_ids = FORMATS[name]
    for seed in range(4):
        graph = drawn(kind, seed, ids, shared_ids)
        source, flags = write(graph)
        data = dataset_of(source, **{column: column for column in graph.names[2:]} | flags)
        is_ordered = kind not in ("plain", "timed")
        found, written = (
            sorted((*(row[:2] if is_ordered else sorted(row[:2])), *row[2:]) for row in rows)
            for rows in (named_links(data), graph.rows)
        )
        assert found == written, seed
        assert data.directed == (kind in ("directed", "typed"))
        assert (data.nodes.side is not None) == (kind == "two-sided")
