import gzip
import logging
from datetime import datetime

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from openpyxl import Workbook
from scipy import sparse
from torch_geometric.data import Data, HeteroData

from link_moe import LinkMoeError
from link_moe.graph.nodes import NodeIds
from link_moe.io import limits
from link_moe.io.readers import own_features, read_pairs
from tests.io.support import dataset_of, named_links, rows_of
from tests.support import RING, shared, write_rows

ODD = [["007", "7"], ["7", "7.0"], ["NA", "null"], ["1e3", "1000"], ["TP53", "tp53"], ["nan", "True"]]
PUNCTUATED = [["onto#cell", "onto#gene"], ["C#", "F#"], ["1,2-diol", "heat shock protein"], ["IL-1β", "NF-κB"]]
WRITERS = {"graphml": nx.write_graphml, "gexf": nx.write_gexf, "gml": nx.write_gml}
BANNER = "%%MatrixMarket matrix coordinate "


@pytest.fixture
def notices(caplog):
    caplog.set_level(logging.INFO, "link_moe")
    return caplog


def saved(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def workbook(path, rows):
    book = Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)
    return path


def links(source, /, **options):
    return rows_of(source, **options).ids.tolist()


def unordered(rows):
    return {frozenset(row) for row in rows}


@pytest.mark.parametrize(
    ("name", "num_rows", "num_nodes", "num_links"),
    [
        ("marvel-unimodal-edges.csv", 9_891, 327, 9_891),
        ("ca-GrQc.txt", 28_980, 5_242, 14_484),
        ("chesapeake.mtx", 170, 39, 170),
        ("quakers-network.graphml", 162, 96, 162),
        ("foodweb-baydry.konect", 2_137, 128, 2_106),
        ("CollegeMsg.txt.gz", 59_835, 1_899, 13_838),
        ("facebook.dat.gz", 183_412, 45_813, 183_412),
        ("git_edges.csv.gz", 289_003, 37_700, 289_003),
    ],
)
def test_published_edge_lists_read_as_they_stand(name, num_rows, num_nodes, num_links):
    ids = rows_of(shared(f"data/edge_lists/{name}")).ids
    distinct = {(u, v) if u < v else (v, u) for u, v in ids.tolist() if u != v}
    assert (len(ids), len(set(ids.flat)), len(distinct)) == (num_rows, num_nodes, num_links)


def test_published_times():
    path = shared("data/edge_lists/CollegeMsg.txt.gz")
    assert np.array_equal(rows_of(path, time="3").times, np.loadtxt(path)[:, 2])


@pytest.mark.parametrize(("rows", "num_nodes"), [(ODD, 11), (PUNCTUATED, 8)], ids=["case 10", "case 11"])
@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "parquet", "xlsx", *WRITERS, "graphml.gz"])
def test_ids_stay_as_written_in_every_format(tmp_path, suffix, rows, num_nodes):
    path, frame = tmp_path / f"edges.{suffix}", pd.DataFrame(rows, columns=["source", "target"])
    if writer := WRITERS.get(suffix.removesuffix(".gz")):
        writer(nx.DiGraph(rows), path)
    else:
        {"parquet": frame.to_parquet, "xlsx": frame.to_excel}.get(suffix, frame.to_csv)(path)
    pairs = rows_of(path)
    assert sorted(pairs.ids.tolist()) == sorted(rows)
    assert len(set(pairs.ids.flat)) == num_nodes
    assert pairs.given is None


def test_case_12_a_spreadsheet_or_data_frame_export(tmp_path):
    path = write_rows(tmp_path / "edges.csv", RING)
    assert links(saved(path, b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))) == [*map(list, RING)]
    assert links(saved(path, ",source,target\n0,a,b\n1,b,c\n")) == [["a", "b"], ["b", "c"]]
    for encoding, line in ("latin-1", 3), ("utf-16", 1), ("utf-16-le", 3):
        saved(path, "source,target\na,b\ncafé,b\n".encode(encoding))
        with pytest.raises(LinkMoeError, match=f"line {line}: the file is not UTF-8.*--encoding"):
            links(path)
        assert links(path, encoding=encoding) == [["a", "b"], ["café", "b"]]


@pytest.mark.parametrize("broken", ["c", "c,"])
def test_case_13_a_broken_row(tmp_path, broken):
    with pytest.raises(LinkMoeError, match=r"edges.csv, line 3: expected two node ids, found one$"):
        links(saved(tmp_path / "edges.csv", f"source,target\na,b\n{broken}\nd,e\n"))


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.csv", "a,b\n", {"encoding": "klingon"}, "unknown --encoding 'klingon'"),
        ("a.csv", "a,b\n", {"encoding": "base64"}, "unknown --encoding 'base64'"),
        ("a.csv", "a,b\n".encode("utf-16-le"), {}, "line 1: holds a NUL byte.*--encoding"),
        ("a.csv.gz", "a,b\n", {}, "a.csv.gz: cannot be read"),
        ("a.dot", "graph { a -- b }", {}, r"\.dot is not read"),
        ("a.zip", "PK", {}, "cannot be read as a zip archive"),
        ("a.parquet", "a,b\n", {}, "cannot be read as Parquet"),
        ("a.xlsx", "a,b\n", {}, "cannot be read as an Excel workbook"),
        ("a.graphml", "<graphml>\n<graph>", {}, "cannot be read as GraphML.*line 2"),
        ("a.gexf", "<gexf/>", {}, "cannot be read as GEXF"),
        ("a.gml", "graph [ edge [ source 1 target 2 ] ]", {}, "cannot be read as GML.*undefined source"),
        ("a.mtx", "", {}, "cannot be read as Matrix Market"),
        ("a.mtx", BANNER + "pattern general\n2 2 1\n1 3\n", {}, "cannot be read as Matrix Market.*Line 3"),
        ("a.mtx", BANNER + "pattern general\n2 2 2\n1 2\n", {}, "cannot be read as Matrix Market"),
        ("a.mtx", BANNER + "pattern general\n2 2 1\n1 2\n", {"source": 2}, "has no columns"),
        ("a.mtx", BANNER + "pattern general\n9 9 90000000000\n", {}, "more than 50,000,000 entries"),
        ("a.mtx", BANNER + "pattern general\n3000000000 3000000000 1\n1 2\n", {}, "more than 20,000,000 nodes"),
    ],
)
def test_a_bad_file_is_refused_in_one_line(tmp_path, name, content, options, message):
    with pytest.raises(LinkMoeError, match=message) as refusal:
        links(saved(tmp_path / name, content), **options)
    assert "\n" not in str(refusal.value)


def test_size_limits(tmp_path, monkeypatch):
    for name, most in {"MOST_ROWS": 2, "MOST_TEXT_BYTES": 100, "MOST_MARKUP_BYTES": 100}.items():
        monkeypatch.setattr(limits, name, most)
    pd.DataFrame(ODD, columns=["u", "v"]).to_parquet(tmp_path / "a.parquet")
    for source, what in [
        (saved(tmp_path / "a.csv", "a,b\n" * 3), "2 lines"),
        (saved(tmp_path / "b.csv", "a" * 101), "100 bytes"),
        (saved(tmp_path / "a.csv.gz", gzip.compress(b"a" * 5000)), "100 bytes once unpacked"),
        (saved(tmp_path / "a.gml", "a" * 101), "100 bytes"),
        (workbook(tmp_path / "a.xlsx", ODD), "100 bytes"),
        (tmp_path / "a.parquet", "2 rows"),
        (ODD, "2 rows"),
    ]:
        with pytest.raises(LinkMoeError, match=f"more than {what},"):
            links(source)


def test_excel_with_a_title_a_margin_numbers_and_dates(tmp_path):
    table = [
        ["Links in May"],
        [],
        ["From", "To", "Seen"],
        [7, 8.0, datetime(1970, 1, 2)],
        [],
        ["007", 2.5, "1970-01-03"],
    ]
    pairs = rows_of(workbook(tmp_path / "a.xlsx", [[None, *row] for row in table]), time="seen")
    assert pairs.ids.tolist() == [["7", "8"], ["007", "2.5"]]
    assert pairs.times.tolist() == [86_400, 172_800]
    assert pairs.place(1).endswith("a.xlsx, row 6")


@pytest.mark.parametrize("cell", [None, "#N/A"])
def test_an_excel_cell_without_an_id(tmp_path, cell):
    with pytest.raises(LinkMoeError, match="row 3: expected two node ids, found one"):
        links(workbook(tmp_path / "a.xlsx", [["source", "target"], ["a", "b"], ["c", cell]]))


def test_the_sheet_with_the_links_is_chosen(tmp_path, notices):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as writer:
        pd.DataFrame({"id": ["a", "b"], "label": ["Ann", "Bo"]}).to_excel(writer, sheet_name="nodes", index=False)
        pd.DataFrame({"from": ["a"], "to": ["b"]}).to_excel(writer, sheet_name="edges", index=False)
    assert links(tmp_path / "a.xlsx") == [["a", "b"]]
    assert "read only the sheet 'edges', of 2" in notices.text
    assert links(tmp_path / "a.xlsx", source="id", target="label") == [["a", "Ann"], ["b", "Bo"]]


def test_parquet_columns_and_missing_ids(tmp_path):
    frame = pd.DataFrame({"at": pd.to_datetime([60, 120], unit="s", utc=True), "x": [2**60 + 1, 2], "y": ["a", None]})
    frame[:1].to_parquet(tmp_path / "a.parquet")
    pairs = rows_of(tmp_path / "a.parquet", time="at")
    assert (pairs.ids.tolist(), pairs.times.tolist()) == ([[str(2**60 + 1), "a"]], [60])
    frame.to_parquet(tmp_path / "a.parquet")
    with pytest.raises(LinkMoeError, match="row 2: expected two node ids"):
        links(tmp_path / "a.parquet", time=1)


def test_matrix_market(tmp_path):
    path = saved(tmp_path / "a.mtx", BANNER + "real symmetric\n% note\n4 4 3\n2 1 0.5\n3 3 1\n3 2 0\n")
    assert links(path) == [["2", "1"], ["3", "3"]]
    assert sorted(named_links(dataset_of(path, directed=True))) == [("1", "2"), ("2", "1"), ("3", "3")]
    assert dataset_of(path).nodes.ids.tolist() == ["1", "2", "3", "4"]
    assert dataset_of(path).links.weight.tolist() == [0.5, 1]
    data = dataset_of(saved(path, BANNER + "pattern general\n2 3 2\n1 1\n2 3\n"))
    assert (named_links(data), data.nodes.side.tolist()) == ([("1", "1"), ("2", "3")], [False] * 2 + [True] * 3)


def test_a_laplacians_diagonal_gives_its_entries_no_sign():
    graph = nx.cycle_graph(5)
    assert unordered(named_links(dataset_of(nx.laplacian_matrix(graph)))) >= unordered(map(str, e) for e in graph.edges)


@pytest.mark.parametrize(("weights", "labels"), [(np.array([2, -1]), [True, False]), (torch.ones(2, 3), None)])
def test_the_signs_of_pygs_weights(weights, labels):
    links = dataset_of(Data(edge_index=torch.tensor([[0, 1], [1, 2]]), edge_weight=weights, num_nodes=3)).links
    assert (links["label"].tolist() if "label" in links else None) == labels


def test_konect_says_what_kind_its_graph_is(tmp_path):
    path = tmp_path / "out.a"
    assert named_links(dataset_of(saved(path, "% sym unweighted\n1 2\n"), directed=True)) == [("1", "2"), ("2", "1")]
    assert links(path, source=2, target=1) == [["2", "1"]]
    assert len(dataset_of(saved(path, "% bip unweighted\n1 1\n1 2\n")).nodes) == 3
    data = dataset_of(saved(path, "% asym signed\n% 2 3 3\n1 2 1\n2 3 -1\n"))
    assert (named_links(data), data.directed) == ([("1", "2", True), ("2", "3", False)], True)


@pytest.mark.parametrize("suffix", [*WRITERS, None])
def test_a_graph_with_a_lone_node_repeats_and_times(tmp_path, suffix, notices):
    graph = nx.MultiGraph([("a", "b", {"Year": 2001}), ("a", "b", {"Year": 2003}), ("b", "c", {"Year": 2002})])
    graph.add_node("lone")
    source = tmp_path / f"a.{suffix}" if suffix else graph
    if suffix:
        WRITERS[suffix](graph, source)
    assert dataset_of(source).nodes.ids.tolist() == ["a", "b", "c", "lone"]
    assert "add --time 'Year'" in notices.text
    found = named_links(dataset_of(source, time="year", directed=True))
    assert sorted(found) == sorted(graph.to_directed().edges(data="Year"))
    with pytest.raises(LinkMoeError, match=r"no column 'when' for --time; the columns are.*'Year'"):
        links(source, time="when")


@pytest.mark.parametrize("labels", [("", ""), ('label "x"', 'label "x"'), ('label "x"', "")])
def test_gml_without_usable_labels_and_with_a_repeated_edge(tmp_path, labels):
    nodes = "node [ id 5 {} ] node [ id 6 {} ]".format(*labels)
    content = f'Creator "me"\ngraph\n[ {nodes} {"edge [ source 5 target 6 ] " * 2} ]'
    assert links(saved(tmp_path / "a.gml", content)) == [["5", "6"]] * 2


def test_pairs_from_a_graph_keep_its_own_nodes():
    pairs = read_pairs(nx.DiGraph([(2, (0, 1)), (3, 2)]), NodeIds([]))
    assert (pairs.ids.tolist(), pairs.given.tolist()) == ([["2", "(0, 1)"], ["3", "2"]], [[2, (0, 1)], [3, 2]])


def test_a_bipartite_attribute_must_fit_the_links():
    graph = nx.Graph([("t1", "d1"), ("d1", "t2"), ("t2", "d2")])
    nx.set_node_attributes(graph, {node: int(node[0] == "t") for node in graph}, "bipartite")
    assert links(graph) == [["d1", "t1"], ["d1", "t2"], ["d2", "t2"]]
    with pytest.raises(LinkMoeError, match="two sides and links from each"):
        links(graph.to_directed().edge_subgraph([("t1", "d1"), ("d1", "t2")]))
    for attributes in ({}, {"bipartite": 0}):
        graph.add_node("new", **attributes)
        graph.add_edge("d1", "new")
        with pytest.raises(LinkMoeError, match=r"'d1' and 'new' are linked, but not by .*--bipartite false"):
            links(graph)
        assert len(links(graph, bipartite=False)) == 4


def test_every_python_form_of_one_graph():
    graph = nx.gnm_random_graph(12, 20, seed=0)
    graph.add_node(12)
    edges, matrix = list(graph.edges), nx.to_scipy_sparse_array(graph)
    data = Data(x=torch.rand(13, 2), edge_index=torch.tensor(list(graph.to_directed().edges)).T)
    expected = unordered(map(str, edge) for edge in edges)
    for source in [edges, graph.edges, iter(edges), np.array(edges), torch.tensor(edges), pd.DataFrame(edges)]:
        assert links(source) == [[str(u), str(v)] for u, v in edges]
    for source in [graph, matrix, sparse.lil_matrix(matrix), data]:
        pairs = rows_of(source)
        assert (len(pairs), unordered(pairs.ids)) == (20, expected)
        assert dataset_of(source).nodes.ids.tolist() == [*map(str, graph)]
        assert len({*named_links(dataset_of(source, directed=True))}) == 40
        assert own_features(source) is (data.x if source is data else None)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (nx.Graph([(1, "1")]), "the nodes 1 and '1' would be one"),
        (Data(num_nodes=3), "edge_index"),
        (HeteroData(), "expected a PyG Data"),
        (Data(edge_index=torch.tensor([[0], [3]]), num_nodes=3), "node 3, but num_nodes is 3"),
        (np.zeros((2, 9), int), "transpose"),
        (np.zeros((4, 2, 2), int), "two node ids"),
        (["ab", "cd"], "two node ids"),
        ([("a", "b"), ("c",)], "row 1: expected two node ids, found one"),
        (7, "not int"),
    ],
)
def test_a_bad_python_source_is_refused(source, message):
    with pytest.raises(LinkMoeError, match=message):
        links(source)


def test_notices_say_what_was_read_and_what_was_not(tmp_path, notices):
    path = saved(tmp_path / "a.csv", "Target,Source,Weight,at\na,b,1,2024-01-05\nb,c,2,2024-01-06\n")
    dataset_of(path)
    read, unused = notices.messages
    assert read == f"{path}: read 2 rows (source 'Source', target 'Target', weight 'Weight')"
    assert "not used: 'at'" in unused
    assert unused.endswith("add --time 'at'")
