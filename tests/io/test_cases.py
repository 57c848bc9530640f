"""Files as people publish them. Each is read by the `split` command and by `link_moe.fit`."""

import bz2
import csv
import gzip
import io
import json
import logging
import lzma
import re
import sys
import uuid
import zipfile
from pathlib import Path
from typing import NamedTuple

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from openpyxl import Workbook
from pyarrow import parquet
from scipy import sparse

import link_moe
from link_moe import LinkMoeError
from link_moe.cli.main import main
from link_moe.errors import as_argument
from link_moe.io.sources import load_split
from link_moe.tasks import triples as triple_task
from tests.io.support import NAMED_SHOP, SHOP
from tests.support import RING, quick, shared, write_rows
from tests.typed.graphs import company

APART = [(f"n{i:02}", f"n{i + 7:02}") for i in range(10)]
NUMBERED_RING = [(str(int(u[1:])), str(int(v[1:]))) for u, v in RING]


class Found(NamedTuple):
    kind: str
    num_nodes: int
    links: set
    non_links: set = frozenset()


def expected(kind, num_nodes, links, non_links=()):
    spell = frozenset if kind == "undirected" else tuple
    return Found(kind, num_nodes, set(map(spell, links)), set(map(spell, non_links)))


AS_RING, AS_SHOP = expected("undirected", 30, RING), expected("two-sided", 27, SHOP)
AS_NAMED_SHOP = expected("two-sided", 27, NAMED_SHOP)


def described(split):
    nodes, graph = split.nodes, split.served.known
    kind = "two-sided" if nodes.side is not None else "directed" if graph.directed else "undirected"

    def named(pairs):
        return [(nodes.ids[u], *nodes.relations[r], nodes.ids[v]) for u, v, *r in pairs.array().tolist()]

    return expected("typed" if graph.num_relations else kind, len(nodes), named(graph.links), named(split.non_links))


class Reached(Exception):
    pass


def split_of_fit(data, **flags):
    """What `fit` would train on."""

    def stop(read, *_):
        raise Reached(read())

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Reached) as reached:
        patch.setattr("link_moe.run.pipeline.train_run", stop) or link_moe.fit(data, **flags)
    return reached.value.args[0]


@pytest.fixture(params=["command", "python"])
def read(request, capsys, caplog):
    caplog.set_level(logging.INFO, "link_moe")

    def by_command(path, **flags):
        out = f"split-{len(list(Path().glob('split-*')))}"
        words = [str(word) for flag, value in flags.items() for word in (f"--{flag}", value)]
        if status := main(["split", str(path), "--out", out, *words]):
            assert status == 2
            assert not Path(out).exists()
            raise LinkMoeError(capsys.readouterr().err.splitlines()[-1])
        return described(load_split(out))

    return by_command if request.param == "command" else lambda *data, **flags: described(split_of_fit(*data, **flags))


def as_flags_or_arguments(pattern):
    """Matches what the command says, and what `fit` says in its place."""

    def either(found):
        return f"(?:{found[0]}|{as_argument(*found.groups())})"

    return re.sub(r"--(\w+)(?: (true or false|true|false|none|adjlist|turtle|matrix|'\w+'))?", either, pattern)


def table(rows, header="source,target", separator=",", name="edges.csv"):
    return write_rows(Path(name), rows, header, separator)


def saved(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


@pytest.mark.parametrize(
    "names",
    "customerId,productId user,item UserID,MovieID drug,target drug_id,disease_id author,paper Gene,Disease "  # noqa: SIM905
    "buyer,good uid,iid reviewerID,asin student,course user_uuid,item_uuid drug_node,disease_node".split(),
)
def test_24_two_kinds_of_name_make_two_sides(read, names, caplog):
    assert read(table([(*row, 5) for row in SHOP], f"{names},stars")) == AS_SHOP
    assert "two-sided, since" in caplog.text
    assert read(table([row[::-1] for row in SHOP], ",".join(names.split(",")[::-1]))) == AS_SHOP


@pytest.mark.parametrize(
    "names", ["farm,crop", "left,right", "gene,protein", "user,author", "id,movie_id", "farm_ref,crop_ref"]
)
def test_24_other_unlike_names_over_shared_numbers_are_in_doubt(read, names):
    with pytest.raises(LinkMoeError, match=as_flags_or_arguments(r"--bipartite true.*--bipartite false")):
        read(table(SHOP, names))
    assert read("edges.csv", bipartite=True) == AS_SHOP
    assert read("edges.csv", bipartite=False) == expected("undirected", 15, [(u, v) for u, v in SHOP if u != v])


@pytest.mark.parametrize(
    "names",
    ["user1,user2", "from_user,to_user", "user_id,friend_id", "home_team,away_team", "i,j", "paper,cited_paper"],
)
def test_24_names_of_one_kind_make_one_side(read, names):
    assert read(table(NUMBERED_RING, names)) == expected("undirected", 30, NUMBERED_RING)


def test_24_typed_links_cannot_keep_two_numberings_apart(read):
    with pytest.raises(LinkMoeError, match=as_flags_or_arguments(r"different ids.*--bipartite false")):
        read(table([(*row, "buys") for row in SHOP], "user,item,action"), relation="action")


def test_24_u_and_i_are_users_and_items(read):
    assert read(table(SHOP, "u,i")) == AS_SHOP


def test_24_a_drugs_source_is_no_node(read):
    assert read(table([(*row, "assay") for row in NAMED_SHOP], "drug,target,source")) == AS_NAMED_SHOP


@pytest.mark.parametrize("header", ["source,target", ""])
def test_25_no_id_on_both_sides_makes_two_sides(read, header, caplog):
    assert read(table(NAMED_SHOP, header)) == AS_NAMED_SHOP
    assert "no id is both a source and a target" in caplog.text
    assert read("edges.csv", bipartite=False) == expected("undirected", 27, NAMED_SHOP)


def test_25_a_column_that_pandas_turned_into_floats_makes_no_second_side(read):
    with pytest.raises(LinkMoeError, match=r"writes \d+ as \d+\.0"):
        read(table([(u, f"{v}.0") for u, v in NUMBERED_RING]))


@pytest.mark.parametrize("separator", [" ", "\t", ","])
@pytest.mark.parametrize("extra", [[("2", "9")], []], ids=["unequal rows", "equal rows"])
def test_26_a_list_of_neighbours(read, separator, extra):
    rows = [[node, *others] for node, others in nx.to_dict_of_lists(nx.DiGraph(SHOP + extra)).items() if others]
    with pytest.raises(LinkMoeError, match=as_flags_or_arguments("--format adjlist")):
        read(table(rows, "", separator, "shop.txt"))
    assert read("shop.txt", format="adjlist", bipartite=True) == expected("two-sided", 27, SHOP + extra)
    one_side = expected("undirected", 15, [(u, v) for u, v in SHOP + extra if u != v])
    assert read(table(rows, "", separator, "shop.adjlist")) == one_side


@pytest.mark.parametrize("command", ["make.py", "make.py --size 30 n1 n7", "-c"])
def test_26_networkx_writes_comments_and_nodes_without_neighbours(read, monkeypatch, command):
    monkeypatch.setattr("sys.argv", command.split())
    nx.write_adjlist(nx.union(nx.Graph(RING), nx.empty_graph(["n99"])), "ring.adjlist")
    assert read("ring.adjlist") == AS_RING._replace(num_nodes=31)


@pytest.mark.parametrize("separator", [" ", "\t"])
def test_27_sif(read, separator):
    kinds = ["pp", "pd"] * 15
    rows = [(u, kind, v, w) for (u, v), (_, w), kind in zip(RING[::2], RING[1::2], kinds, strict=True)]
    assert read(table([*rows, ["n99"]], "", separator, "ring.sif")) == AS_RING._replace(num_nodes=31)
    triples = [(u, kind, end) for u, kind, *ends in rows for end in ends]
    assert read("ring.sif", relation=2) == expected("typed", 31, triples)


def labelled(name, yes, no, **options):
    return table([*((*row, yes) for row in RING), *((*row, no) for row in APART)], name, **options)


@pytest.mark.parametrize(
    ("name", "yes", "no"),
    [
        ("label", 1, 0),
        ("Label", "1.0", "0.0"),
        ("sign", 1, -1),
        ("sign", "+", "-"),
        ("exists", "true", "false"),
        ("is_link", "Yes", "No"),
        ("true_label", "link", "no_link"),
        ("weights", "", -1),
        ("weight", "NA", -1),
        ("weight", 0.5, -2),
        ("Rating", 10, -10),
    ],
)
def test_28_labels_and_signs(read, name, yes, no, caplog):
    assert read(labelled(f"source,target,{name}", yes, no)) == expected("undirected", 30, RING, APART)
    assert "marks 10 rows as known non-links" in caplog.text
    assert read("edges.csv", label="none") == expected("undirected", 30, RING + APART)


@pytest.mark.parametrize(
    ("name", "yes", "no"), [("label", "friend", "foe"), ("rating", 5, 0), ("weekend", 1, 0), ("y", 0.5, -0.5)]
)
def test_28_other_columns_deny_no_link(read, name, yes, no):
    assert read(labelled(f"source,target,{name}", yes, no)) == expected("undirected", 30, RING + APART)


@pytest.mark.parametrize(
    ("header", "yes", "no"), [("", 1, 0), ("", 3, -3), ("source,target,label", 2, 0), ("u,v,class", 1, 0)]
)
def test_28_a_column_that_may_hold_labels_is_in_doubt(read, header, yes, no):
    with pytest.raises(LinkMoeError, match=as_flags_or_arguments(r"say (-{2}label |label=).*--label none")):
        read(labelled(header, yes, no))
    assert read("edges.csv", label=3) == expected("undirected", 30, RING, APART)


def test_28_a_row_without_its_label_is_neither(read, caplog):
    assert read(labelled("source,target,label", 1, "")) == AS_RING
    assert "left out 10 rows with nothing in column 'label'" in caplog.text
    with pytest.raises(LinkMoeError, match="line 62: 'maybe' in column 'label' does not say"):
        read(labelled("source,target,label", 1, "maybe"))
    assert read(labelled("source,target,sign", "", -1)) == expected("undirected", 30, RING, APART)


def test_28_published_signs():
    split = load_split(shared("data/weighted/bitcoin_alpha.csv.gz"))
    assert (len(split.nodes), split.served.known.num_links, len(split.non_links)) == (3_783, 12_769, 1_312)


@pytest.mark.parametrize("write", [nx.write_graphml, nx.write_gexf, nx.write_gml, nx.write_pajek, nx.write_edgelist])
def test_28_signed_weights_in_a_graph_file(read, write):
    graph = nx.Graph([*((*row, {"weight": 2}) for row in RING), *((*row, {"weight": -1}) for row in APART)])
    write(graph, name := "ring." + write.__name__.split("_")[1])
    assert read(name) == expected("undirected", 30, RING, APART)


def test_28_a_known_non_link_is_never_recommended(cli):
    likeliest = [(f"n{i:02}", f"n{i + 3:02}") for i in range(10)]
    table([*((*row, 1) for row in RING), *((*row[::-1], 0) for row in likeliest)], "source,target,label")
    mixture = link_moe.fit("edges.csv", out="run", **quick("cn"))
    for listed in (
        mixture.recommend(top=1000),
        mixture.recommend(per_node=30),
        mixture.recommend(top=1000, graph="edges.csv"),
        pd.read_csv(io.StringIO(cli("recommend", "run", "--top", 1000).out)),
    ):
        pairs = set(map(frozenset, zip(listed.source, listed.target, strict=True)))
        assert len(pairs) == 375 - 10
        assert pairs.isdisjoint(map(frozenset, likeliest))
    assert "n03" not in mixture.recommend(for_nodes="n00", top=30).target.tolist()
    assert len(mixture.score("edges.csv")) == 70


@pytest.mark.parametrize("suffix", ["nt", "ttl"])
def test_29_rdf(read, suffix, caplog):
    base = "http://example.org/"
    lines = [f"<{base}{u}> <{base}knows> <{base}{v}> ." for u, v in RING]
    lines += [f'<{base}n00> <{base}name> "Ann Lee"@en .', f'<{base}n01> <{base}age> "7" .']
    if suffix == "ttl":
        lines = [f"@prefix ex: <{base}> .", *(line.replace(f"<{base}", "ex:").replace(">", "") for line in lines)]
    triples = [(base + u, base + "knows", base + v) for u, v in RING]
    assert read(saved(f"ring.{suffix}", "\n".join(lines))) == expected("typed", 30, triples)
    assert "left out 2 triples whose object is a literal" in caplog.text
    with pytest.raises(LinkMoeError, match=as_flags_or_arguments("--format turtle")):
        read(saved("ring.txt", "\n".join(lines)))


def test_29_blank_nodes_and_relative_names_are_the_same_each_time(read):
    text = "".join(f"<{u}> <knows> <{v}> .\n" for u, v in RING) + "<n00> <owns> [ <is> <n01> ] ."
    assert ("n00", "owns", "_:b1") in read(saved("ring.ttl", text)).links


def matrix_of(rows, two_sided):
    frame = pd.crosstab(*zip(*(rows if two_sided else rows + [row[::-1] for row in rows]), strict=True))
    return frame.rename_axis(index=None, columns=None)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("m.tsv", lambda frame, name: frame.to_csv(name, sep="\t")),
        ("m.csv", lambda frame, name: frame.iloc[:, ::-1].rename_axis("node").to_csv(name)),
        ("m.txt", lambda frame, name: frame.to_csv(name, sep="\t", index_label=False)),
        ("m.csv", lambda frame, name: frame.astype(str).replace("0", "").to_csv(name, sep=";")),
        ("m.xlsx", lambda frame, name: frame.to_excel(name)),
        ("m.parquet", lambda frame, name: frame.to_parquet(name)),
    ],
)
@pytest.mark.parametrize(("rows", "graph"), [(RING, AS_RING), (SHOP, AS_SHOP), (NAMED_SHOP, AS_NAMED_SHOP)])
def test_30_a_matrix_with_names(read, name, save, rows, graph):
    save(matrix_of(rows, graph.kind == "two-sided"), name)
    assert read(name) == graph


@pytest.mark.parametrize(("rows", "graph"), [(RING, AS_RING), (SHOP, AS_SHOP)])
def test_30_such_a_data_frame(rows, graph):
    frame = matrix_of(rows, graph.kind == "two-sided")
    for form in (frame, frame.astype(bool), frame.where(frame > 0), frame.rename_axis("name").reset_index()):
        assert described(split_of_fit(form)) == graph


def test_30_a_matrix_of_counts_is_read_when_it_is_said_to_be_one(read):
    (3 * matrix_of(NAMED_SHOP, True)).to_csv("counts.csv")
    with pytest.raises(LinkMoeError, match=as_flags_or_arguments("--format matrix")):
        read("counts.csv")
    assert read("counts.csv", format="matrix") == AS_NAMED_SHOP


def test_31_nan_is_no_link(read):
    content = "%%MatrixMarket matrix coordinate real general\n4 4 2\n1 2 1\n3 4 nan\n"
    with pytest.raises(LinkMoeError, match="row 3, column 4: the entry is not a finite number"):
        read(saved("a.mtx", content))
    with pytest.raises(LinkMoeError, match="row 0, column 1: the entry is not a finite number"):
        link_moe.fit(sparse.csr_array([[0, np.nan], [1, 0]]))


@pytest.mark.parametrize("separator", ["\t", ","])
def test_32_the_last_comment_is_the_header(read, separator):
    rows = [(number, *row) for number, row in enumerate(RING, 1)]
    header = "# BioGRID\n" + separator.join(["#Interaction ID", "Interactor A", "Interactor B"])
    assert read(table(rows, header, separator)) == AS_RING
    with pytest.raises(
        LinkMoeError, match=as_flags_or_arguments(r"--source and --target.*'Number', 'Hunter', 'Quarry'")
    ):
        read(table(rows, separator.join(["#Number", "Hunter", "Quarry"]), separator))
    assert read("edges.csv", source="hunter", target="quarry") == AS_RING


def test_32_row_numbers_without_a_header_are_no_nodes(read):
    for rows in (RING, NUMBERED_RING):
        with pytest.raises(LinkMoeError, match=as_flags_or_arguments("--source and --target")):
            read(table([(number, *row) for number, row in enumerate(rows, 1)], ""))


@pytest.mark.parametrize("comment", ["# my graph", "% 60 30", "# Nodes: 30"])
def test_32_prose_of_as_many_words_is_no_header(read, comment):
    assert read(table(NUMBERED_RING, comment, " ")) == expected("undirected", 30, NUMBERED_RING)


def test_33_recbole_and_movielens(read):
    ratings = [(*row, 1 + place % 5, 978300760 + place * 7 % 48) for place, row in enumerate(SHOP)]
    header = "user_id:token\titem_id:token\trating:float\ttimestamp:float"
    assert read(table(ratings, header, "\t", "shop.inter")) == AS_SHOP
    assert read("shop.inter", time="timestamp") == AS_SHOP
    assert read(table(ratings, "", "::", "ratings.dat")) == AS_SHOP
    with pytest.raises(LinkMoeError, match=as_flags_or_arguments("--bipartite true")):
        read(table(ratings, "", "\t", "u.data"))


@pytest.mark.parametrize("separator", ["~", " -> ", "<>", ":"])
def test_33_a_separator_of_ones_own(read, separator):
    assert read(table(RING, f"source{separator}target", separator), separator=separator) == AS_RING


@pytest.mark.parametrize(
    "spell",
    [
        lambda step: 1_700_000_000_000_000_000 + step,
        lambda step: 10**18 * (step > 0) + step,
        lambda step: f"1700000000.{step:09}",
        lambda step: f"2024-01-01T00:00:00.{step:09}Z",
    ],
)
def test_34_times_a_nanosecond_apart_keep_their_order(cli, spell):
    links = [RING[place] for place in np.random.default_rng(0).permutation(60)]
    table([(*row, spell(step)) for step, row in enumerate(links)][::-1], "source,target,time")
    cli("split", "edges.csv", "--time", "time", "--out", "split")
    for split in (load_split("split"), split_of_fit(pd.read_csv("edges.csv", dtype=str), time="time")):
        order = split.graph.links.array()[np.argsort(split.graph.link_times, kind="stable")]
        assert list(map(set, split.nodes.ids[order])) == list(map(set, links[:51]))
        assert len(set(split.graph.link_times)) == 51


def test_35_a_first_row_unlike_the_others_is_a_header(read):
    assert read(table(RING, "Speaker,Listener")) == AS_RING
    assert read("edges.csv", header=False) == expected("undirected", 32, [*RING, ("Speaker", "Listener")])
    assert read(table([("n98", "n99"), *RING], "")) == expected("undirected", 32, [*RING, ("n98", "n99")])


def test_35_a_first_row_of_words_above_words_is_in_doubt(read):
    words = [tuple("Name" + "".join("abcdefghij"[int(digit)] for digit in end[1:]) for end in row) for row in RING]
    with pytest.raises(LinkMoeError, match=as_flags_or_arguments(r"line 1: .*--header true or --header false")):
        read(table(words, "Speaker,Listener"))
    assert read("edges.csv", header=True) == expected("undirected", 30, words)
    assert len(read("edges.csv", header=False).links) == 61


def elements(rows, more=""):
    nodes = "".join(f'<node id="{node}"/>' for node in dict.fromkeys(np.ravel(rows)))
    return nodes, "".join(f'<edge source="{u}" target="{v}" {more}/>' for u, v in rows)


def test_36_nested_graphs(read):
    inner = [(f"m{i}", f"m{(i + step) % 50}") for i in range(50) for step in (1, 2)]
    (nodes, edges), (inner_nodes, inner_edges) = elements(RING), elements(inner)
    group = f'<node id="group"><graph edgedefault="undirected">{inner_nodes}{inner_edges}</graph></node>'
    graphml = f'<graphml><graph edgedefault="undirected">{nodes}{group}{edges}</graph></graphml>'
    group = f'<node id="group"><nodes>{inner_nodes}</nodes><edges>{inner_edges}</edges></node>'
    gexf = f"<gexf><graph><nodes>{nodes}{group}</nodes><edges>{edges}</edges></graph></gexf>"
    assert read(saved("a.graphml", graphml)) == read(saved("a.gexf", gexf)) == expected("undirected", 80, RING + inner)


def mixed(rows, seed):
    graph = nx.empty_graph(np.random.default_rng(seed).permutation(np.unique(rows)).tolist())
    graph.add_edges_from(rows)
    return graph


@pytest.mark.parametrize("seed", range(3))
def test_37_sides_come_from_the_attribute_or_a_two_colouring(read, seed):
    rows = [*NAMED_SHOP, ("b20", "g20"), ("b21", "g20")]
    graph, two_parts = mixed(rows, seed), expected("two-sided", 30, rows)
    nx.write_graphml(graph, "plain.graphml")
    assert read("plain.graphml", bipartite=True) == described(split_of_fit(graph, bipartite=True)) == two_parts
    nx.set_node_attributes(graph, {node: int(node[0] == "b") for node in graph}, "bipartite")
    graph.add_node("g99", bipartite=0)
    nx.write_graphml(graph, "marked.graphml")
    turned = expected("two-sided", 31, [row[::-1] for row in rows])
    assert read("marked.graphml") == described(split_of_fit(graph)) == turned


def test_37_sides_that_cannot_be_told_are_refused(read):
    nx.write_graphml(mixed([*NAMED_SHOP, ("b1", "b2")], 0), "odd.graphml")
    with pytest.raises(LinkMoeError, match="cycle of odd length"):
        read("odd.graphml", bipartite=True)
    nx.write_graphml(mixed([*NAMED_SHOP, ("x", "y")], 0), "parts.graphml")
    with pytest.raises(LinkMoeError, match="separate parts"):
        read("parts.graphml", bipartite=True)


@pytest.mark.parametrize("write", [nx.write_graphml, nx.write_gexf, nx.write_gml, nx.write_pajek])
def test_38_a_declared_direction_is_followed(read, write, caplog):
    write(nx.DiGraph(RING), name := "ring." + write.__name__.split("_")[1])
    assert read(name) == described(split_of_fit(nx.DiGraph(RING))) == expected("directed", 30, RING)
    assert re.search(as_flags_or_arguments("--directed false overrides"), caplog.text)
    assert read(name, directed=False) == AS_RING
    write(nx.Graph(RING).to_directed(), name)
    assert read(name) == AS_RING


@pytest.mark.parametrize(
    ("header", "separator", "more"),
    [("% asym unweighted", " ", ()), ("# Directed graph: ring", "\t", ()), ("Source,Target,Type", ",", ("Directed",))],
)
def test_38_a_table_may_declare_it_too(read, header, separator, more):
    assert read(table([row + more for row in RING], header, separator)) == expected("directed", 30, RING)


def test_38_a_matrix_declares_it_unless_it_is_symmetric_or_one_triangle():
    matrix = nx.to_scipy_sparse_array(nx.DiGraph(NUMBERED_RING), nodelist=list(map(str, range(30))))
    assert described(split_of_fit(matrix)) == expected("directed", 30, NUMBERED_RING)
    for undirected in (matrix + matrix.T, sparse.triu(matrix + matrix.T)):
        assert described(split_of_fit(undirected)) == expected("undirected", 30, NUMBERED_RING)


@pytest.mark.parametrize(("shown", "spelling"), [("00000", "{:05}"), ('"P"\\-000', "P-{:03}"), ("0.00", "{}")])
def test_39_a_workbook_is_read_as_it_is_shown(read, shown, spelling):
    book = Workbook()
    for row in [("source", "target"), *(tuple(map(int, row)) for row in NUMBERED_RING)]:
        book.active.append(row)
    for cell in (cell for row in book.active for cell in row):
        cell.number_format = shown
    book.save("a.xlsx")
    assert read("a.xlsx") == expected(
        "undirected", 30, [[spelling.format(int(end)) for end in r] for r in NUMBERED_RING]
    )


def test_39_parquet_ids_of_other_types(read):
    rows = [[uuid.UUID(int=2**127 + int(end)) for end in row] for row in NUMBERED_RING]
    ends = [pa.array([end.bytes for end in column], pa.uuid()) for column in zip(*rows, strict=True)]
    parquet.write_table(pa.table(ends, ["source", "target"]), "a.parquet", store_schema=False)
    assert read("a.parquet") == expected("undirected", 30, [map(str, row) for row in rows])
    parquet.write_table(pa.table({"source": ["a"], "target": [["b", "c"]]}), "a.parquet")
    with pytest.raises(LinkMoeError, match="row 1: column 'target' holds a list"):
        read("a.parquet")
    parquet.write_table(pa.table({"source": ["a"], "target": [b"\xff"]}), "a.parquet")
    with pytest.raises(LinkMoeError, match="column 'target': cannot be read as text"):
        read("a.parquet")


def test_40_an_attributes_default_is_used(read):
    key = '<key id="k" for="edge" attr.name="kind" attr.type="string"><default>knows</default></key>'
    own = '<edge source="n00" target="n09"><data key="k">likes</data></edge>'
    content = f'<graphml>{key}<graph edgedefault="directed">{"".join(elements(RING))}{own}</graph></graphml>'
    triples = [("n00", "likes", "n09"), *((u, "knows", v) for u, v in RING)]
    assert read(saved("a.graphml", content), relation="kind") == expected("typed", 30, triples)


def gexf(graph_attributes, edges):
    graph = f"<graph {graph_attributes}><nodes>{elements(RING)[0]}</nodes><edges>{edges}</edges></graph>"
    return saved("a.gexf", f'<?xml version="1.0"?><gexf xmlns="http://gexf.net/1.3" version="1.3">{graph}</gexf>')


def test_41_gexf_of_today(read):
    days = pd.date_range("2024-01-01", periods=60)[np.random.default_rng(0).permutation(60)]
    edges = "".join(elements([row], f'start="{day:%Y-%m-%dT%H:%M:%S}"')[1] for row, day in zip(RING, days, strict=True))
    name = gexf('mode="dynamic" timeformat="dateTime" defaultedgetype="undirected"', edges)
    assert read(name) == read(name, time="start") == AS_RING
    name = gexf('defaultedgetype="undirected"', elements(RING[:50], 'type="directed"')[1] + elements(RING[50:])[1])
    assert read(name) == expected("directed", 30, RING + [row[::-1] for row in RING[50:]])


def test_42_pajek(read):
    vertices = "*Vertices 30\n" + "".join(f'{node + 1} "n{node:02}" 0.1 0.2\n' for node in range(30))
    edges = [f"{int(u) + 1} {int(v) + 1} 1\n" for u, v in NUMBERED_RING]
    lists = "".join(f"{node + 1} {(node + 1) % 30 + 1} {(node + 2) % 30 + 1}\n" for node in range(30))
    assert read(saved("a.net", f"% a ring\n{vertices}*Arcs\n*Edges\n{''.join(edges)}")) == AS_RING
    assert read(saved("a.net", f"{vertices}*Edgeslist\n{lists}")) == AS_RING
    rows = [(u, str(int(v) + 12)) for u, v in SHOP]
    two_modes = "*Vertices 27 12\n*Edges\n" + "".join(f"{v} {u}\n" for u, v in rows)
    assert read(saved("a.net", two_modes)) == expected("two-sided", 27, rows)


def test_42_json(read):
    graph, names = nx.Graph(RING), [f"n{node:02}" for node in range(30)]
    by_place = [{"source": int(u), "target": int(v)} for u, v in NUMBERED_RING]
    desktop = {
        "nodes": [{"data": {"id": str(place), "SUID": place, "name": name}} for place, name in enumerate(names)],
        "edges": [{"data": {"source": u, "target": v}} for u, v in NUMBERED_RING],
    }
    for name, document in [
        ("a.json", nx.node_link_data(graph, edges="links")),
        ("a.json", nx.node_link_data(graph, edges="edges")),
        ("a.json", {"nodes": [{"name": name} for name in names], "links": by_place}),
        ("a.json", {"nodes": [{"id": name} for name in names], "links": by_place}),
        ("a.json", [{"from": u, "to": v} for u, v in RING]),
        ("a.cyjs", nx.cytoscape_data(graph)),
        ("a.cyjs", {"elements": desktop}),
    ]:
        assert read(saved(name, json.dumps(document))) == AS_RING


def zipped(**members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return content.getvalue()


@pytest.mark.parametrize(
    ("name", "pack"),
    [
        ("a.csv.bz2", bz2.compress),
        ("a.csv.xz", lzma.compress),
        ("A.GZ", gzip.compress),
        ("a.zip", lambda data: zipped(**{"d/a.csv": data, "__MACOSX/d/._a.csv": b"\0", "d/README.txt": b"Hello"})),
    ],
)
def test_43_a_packed_table(read, name, pack, monkeypatch):
    assert read(saved(name, pack(table(RING).read_bytes()))) == AS_RING
    monkeypatch.setattr("link_moe.io.limits.MOST_TEXT_BYTES", 2000)
    with pytest.raises(LinkMoeError, match="more than 2,000 bytes once unpacked"):
        read(saved(name, pack(b"a,b\n" * 1000)))


def test_43_a_zip_names_its_one_format(read):
    assert read(saved("a.zip", zipped(**{"ring.gml": "\n".join(nx.generate_gml(nx.Graph(RING)))}))) == AS_RING
    with pytest.raises(LinkMoeError, match="holds 2 files, not one"):
        read(saved("a.zip", zipped(**{"nodes.csv": "", "edges.csv": ""})))


def test_the_format_overrides_the_suffix_and_a_dash_reads_standard_input(read, monkeypatch):
    assert read(table(RING, name="ring.json"), format="CSV") == AS_RING
    frame = pd.DataFrame(RING, columns=["source", "target"])
    text = frame.to_csv().encode()
    for content, flags in [
        (text, {}),
        (frame.to_parquet(), {"format": "parquet"}),
        (gzip.compress(text), {"format": "csv.gz"}),
    ]:
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
        assert read("-", **flags) == AS_RING
    with pytest.raises(LinkMoeError, match=r"unknown (--format|`format`) 'grapml' \(did you mean 'graphml'"):
        read("ring.json", format="grapml")


def test_a_switch_without_a_value_leaves_the_data_alone(cli):
    cli("split", "--directed", table(RING), "--header", "--out", "split")
    assert described(load_split("split")) == expected("directed", 30, RING)


def test_44_a_spreadsheet_runs_no_id(cli):
    odd = dict(zip(["n00", "n01", "n02", "n03", "n04"], ["=1+1", "@SUM(A1)", "-2+3", "@ann", "-5"], strict=True))
    mixture = link_moe.fit(table([[odd.get(end, end) for end in row] for row in RING]), out="run", **quick("cn"))
    exact = mixture.recommend(top=375)
    assert set(odd.values()) <= {*exact.source, *exact.target}
    cli("recommend", "run", "--top", 375, "--out", "links.csv")
    with Path("links.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert {"'=1+1", "'@SUM(A1)", "'-2+3", "@ann", "-5"} <= {row[end] for row in rows for end in ("source", "target")}
    assert not any(row["shared_neighbours"].startswith(("=", "@S", "-2")) for row in rows)
    pd.testing.assert_frame_equal(mixture.score("links.csv"), exact[["source", "target", "score"]])
    for name, load in [("a.parquet", pd.read_parquet), ("a.xlsx", pd.read_excel), ("a.jsonl", pd.read_json)]:
        cli("score", "run", "--pairs", "links.csv", "--out", name)
        found = load(name, **{"lines": True, "dtype": False} if name == "a.jsonl" else {})
        assert found.source.astype(str).tolist() == exact.source.tolist()


def test_45_split_prints_the_sizes_of_its_files_and_keeps_every_triple(cli, monkeypatch):
    triples = company("")
    whole = split_of_fit(table(triples, "head,kind,tail"), relation="kind")
    monkeypatch.setattr(triple_task, "_MOST_FOR_TESTING", 500)
    monkeypatch.setattr(triple_task, "_MOST_LISTED", 500)
    for data, out, flags in [("edges.csv", "kg", ["--relation", "kind"]), ("kg", "again", [])]:
        assert f"{out}: 130 training, 7 validation, 15 test links" in cli("split", data, "--out", out, *flags).err
        sizes = [len(Path(out, f"{part}.txt").read_text().splitlines()) for part in ("train", "valid", "test")]
        assert sizes == [130, 7, 15]
    sampled = load_split("again")
    assert len(sampled.sets["test"]) < len(whole.sets["test"])
    assert described(sampled) == described(whole)


def test_24_pairs_may_name_the_sides_in_either_order():
    mixture = link_moe.fit(table(SHOP, "farm,crop"), bipartite=True, **quick("katz"))
    pairs = pd.DataFrame({"farm": ["1", "12"], "crop": ["9", "2"]})
    for given in (pairs[["crop", "farm"]], table([("9", "1"), ("2", "12")], "Crop,Farm")):
        pd.testing.assert_frame_equal(mixture.score(given), mixture.score(pairs.to_numpy()))


@pytest.mark.parametrize("names", ["user,friend,city", "user_id,listing_id,city", "author,coauthor,paper"])
def test_24_a_later_column_that_names_a_kind_is_no_end(read, names):
    with pytest.raises(LinkMoeError, match=as_flags_or_arguments("--source and --target")):
        read(table([(*row, "x") for row in RING], names))


def test_24_a_sheet_of_nodes_does_not_pass_for_the_links(read):
    with pd.ExcelWriter("a.xlsx") as writer:
        pd.DataFrame(NAMED_SHOP, columns=["Person", "City"]).to_excel(writer, sheet_name="nodes", index=False)
        pd.DataFrame(RING, columns=["Source", "Target"]).to_excel(writer, sheet_name="edges", index=False)
    assert read("a.xlsx") == AS_RING


def test_24_a_folder_and_a_new_graph_have_sides_too():
    Path("folder").mkdir()
    for part, rows in {"train_pos": SHOP[2:], "valid_pos": SHOP[:2], "valid_neg": [("1", "9"), ("2", "9")]}.items():
        table(rows, "user_id,item_id", name=f"folder/{part}.txt")
    assert described(load_split("folder")) == AS_SHOP
    table([(*row, 0) for row in SHOP[:2]], "user_id,item_id,label", name="folder/valid_pos.txt")
    with pytest.raises(LinkMoeError, match="line 2: by its label this row is no link"):
        load_split("folder")
    with pytest.raises(LinkMoeError, match="is two-sided, unlike the graph that the run learned from"):
        link_moe.fit(RING, **quick("cn")).recommend(graph=table(SHOP, "user,item"))


@pytest.mark.parametrize(
    ("header", "spelling"), [("", "{}\t{},{},{}"), ("", "{}: {}, {}, {}"), ("node,neighbors", "{},{},{},{}")]
)
def test_26_neighbours_however_they_are_listed(read, header, spelling):
    rows = [[spelling.format(*((node + step) % 30 for step in (0, 1, 2, -1)))] for node in range(30)]
    assert read(table(rows, header), format="adjlist") == expected("undirected", 30, NUMBERED_RING)
    with pytest.raises(LinkMoeError):
        read("edges.csv")


def test_27_a_header_and_a_comment_in_sif(read):
    assert (
        read(table([(u, "pp", v) for u, v in RING], "# a b c\nsource\tinteraction\ttarget", "\t", "a.sif")) == AS_RING
    )


def test_28_a_target_of_ones_and_zeros_is_no_node(read):
    with pytest.raises(LinkMoeError, match="'target' holds labels"):
        read(labelled("source,destination,target", 1, 0))
    assert read("edges.csv", target="destination", label="target") == expected("undirected", 30, RING, APART)


def test_30_other_matrices(read):
    matrix, numbered = matrix_of(NUMBERED_RING, False), expected("undirected", 30, NUMBERED_RING)
    (3 * matrix).to_csv("weights.csv", index_label="node")
    matrix.add_prefix("X").to_csv("r.csv")
    matrix.rename(index=int, columns=int).sort_index().sort_index(axis=1).to_csv("bare.csv", index=False, header=False)
    assert read("weights.csv") == read("r.csv") == read("bare.csv") == numbered
    matrix_of(RING, False).to_csv("columns.csv", index=False)
    assert read("columns.csv") == AS_RING
    matrix_of(RING, False)[1:].to_csv("most.csv")
    with pytest.raises(LinkMoeError, match=as_flags_or_arguments("--bipartite true or false")):
        read("most.csv")
    square = matrix.rename_axis(index="user", columns="item")
    assert described(split_of_fit(square))[:2] == ("two-sided", 60)


def test_35_other_first_rows(read):
    assert read(table(RING, "0,1")) == AS_RING
    with pytest.raises(LinkMoeError, match=as_flags_or_arguments("--header true")):
        read(table(RING, "iso3,partner_iso3"))


def test_35_score_drops_no_first_row():
    mixture = link_moe.fit(table(RING, "Speaker,Listener"), **quick("cn"))
    assert len(mixture.score("edges.csv")) == 60
    for first in ("Ann,Bob", "n00"):
        with pytest.raises(LinkMoeError, match="line 1: "):
            mixture.score(table(RING[:5], first, name="pairs.csv"))


def test_42_ends_that_spell_an_id_are_no_places(read):
    links = [{"source": int(u) + 1, "target": int(v) + 1} for u, v in NUMBERED_RING]
    document = {"nodes": [{"key": str(node)} for node in range(1, 32)], "edges": links, "options": {"type": "directed"}}
    rows = [map(str, link.values()) for link in links]
    assert read(saved("a.json", json.dumps(document))) == expected("directed", 31, rows)
