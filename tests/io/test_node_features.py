import gzip
import logging
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from link_moe.errors import LinkMoeError
from link_moe.heuristics.similarity import column_weights, weighted
from link_moe.io import limits
from link_moe.io.features import FeatureSource
from link_moe.io.sources import load_split

PEOPLE = pd.DataFrame(
    {
        "id": ["007", "7", "NA", "a b", "é"],
        "pay": [1200.5, 35000.25, -40.0, None, 980.0],
        "team": ["red", "blue", "red", "blue", "red"],
        "active": [True, False, False, True, True],
        "joined": pd.to_datetime(["2021-03-15", "2019-11-02", "2022-07-30", None, "2015-05-21"]),
        "bio": ["graphs, and tea", 'long "walks"\nand tea', "graphs or dogs", None, "dogs on long walks"],
    }
)
PLAIN = "id,x,team\nc,3.5,red\na,1200,blue\nb,2,red\nd,-40,blue\n"


@pytest.fixture(autouse=True)
def notices(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("link_moe"), "propagate", True)
    caplog.set_level(logging.INFO, "link_moe")


def read_node_features(source, encoding="utf-8", linked=()):
    return FeatureSource(source, encoding).read(linked)


def read(text, linked=()):
    Path("nodes.csv").write_text(text, encoding="utf-8")
    return read_node_features("nodes.csv", linked=linked)


def dense(features):
    return sparse.csr_array(features.matrix).toarray()


def assert_same(found, expected):
    assert found.ids.tolist() == expected.ids.tolist()
    np.testing.assert_allclose(dense(found.rows), dense(expected.rows), atol=1e-5)


def frame(**columns):
    count = len(next(iter(columns.values())))
    return read_node_features(pd.DataFrame({"id": [f"n{row:04}" for row in range(count)], **columns}))


def column(written, separator=","):
    return read(f"id{separator}x\n" + "".join(f'n{row:04}{separator}"{cell}"\n' for row, cell in enumerate(written)))


def cosines(features):
    """As the experts take them."""
    rows = sparse.csr_array(weighted(features.rows.matrix, *column_weights(features.rows.matrix))).toarray()
    return rows @ rows.T


@pytest.mark.parametrize("save", [np.save, np.savez, lambda name, x: sparse.save_npz(name, sparse.csr_array(x))])
def test_row_i_of_a_matrix_belongs_to_the_id_i(save, tmp_path):
    save("x", np.array([[1.0, 2], [3, 4], [5, 6]]))
    features = read_node_features(next(tmp_path.glob("x.*")))
    assert features.for_nodes(np.array(["2", "0"], dtype=object)).matrix.tolist() == [[5, 6], [1, 2]]
    with pytest.raises(LinkMoeError, match=r"node '02' has no row .* ids 0 to 2"):
        features.for_nodes(np.array(["1", "02"], dtype=object))


def test_an_archive_with_ids_beside_the_matrix_is_refused():
    np.savez("x", x=np.eye(2), ids=np.array([1, 0]))
    with pytest.raises(LinkMoeError, match="expected one array"):
        read_node_features("x.npz")


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("t.csv", lambda name: PEOPLE.to_csv(name, index=False)),
        ("t.csv", lambda name: PEOPLE[::-1].to_csv(name, encoding="utf-8-sig", lineterminator="\r\n")),
        ("t.csv", lambda name: PEOPLE.set_index("id").rename_axis(None).to_csv(name)),
        ("t.csv", lambda name: PEOPLE.to_csv(name, index=False, sep=";", decimal=",", date_format="%d.%m.%Y")),
        ("t.tsv.gz", lambda name: PEOPLE.to_csv(name, index=False, sep="\t", na_rep="NA")),
        ("t.parquet", lambda name: PEOPLE.set_index("id").to_parquet(name)),
        ("t.xlsx", lambda name: PEOPLE.to_excel(name, startrow=2, startcol=1)),
    ],
)
def test_a_table_is_the_same_however_it_was_saved(name, save):
    save(name)
    features = read_node_features(name)
    assert features.ids.tolist() == ["007", "7", "NA", "a b", "é"]
    assert_same(features, read_node_features(PEOPLE))


@pytest.mark.parametrize(
    "text",
    [
        "Staff, 2024\n# a comment, with, commas\n\n" + PLAIN.replace("\nb", "\n,,\n# later\nb"),
        "Staff,,\n" + PLAIN.replace("id", "person"),
        "# " + PLAIN,
        PLAIN.partition("\n")[2],
        PLAIN.replace(",", "   "),
        "# " + PLAIN.replace(",", " "),
        PLAIN.replace(",", " , ").replace("red", "Red", 1),
        PLAIN.replace("\nb", "\nid,x,team\nb"),
        PLAIN + "Total,1165.5,\n",
        "x,team,Node ID\n3.5,red,c\n1200,blue,a\n2,red,b\n-40,blue,d\n",
        "x,Name,team\n3.5,c,red\n1200,a,blue\n2,b,red\n-40,d,blue\n",
        ",person,x,team\n0,c,3.5,red\n1,a,1200,blue\n2,b,2,red\n3,d,-40,blue\n",
        '"id" "x" "team"\n"1" "c" 3.5 "red"\n"2" "a" 1200 "blue"\n"3" "b" 2 "red"\n"4" "d" -40 "blue"\n',
        "user_id,name,x,team\nc,Cy,3.5,red\na,Al,1200,blue\nb,Bo,2,red\nd,Di,-40,blue\n",
    ],
)
def test_layouts(text):
    expected = pd.DataFrame({"x": [1200, 2, 3.5, -40], "team": ["blue", "red", "red", "blue"]}, index=list("abcd"))
    assert_same(read(text, ["a", "b"]), read_node_features(expected))


@pytest.mark.parametrize(
    ("text", "ids", "notice"),
    [
        ("a,red\nb,red\nc,blue\n", "abc", "ids: 1;"),
        ("a,1,\nb,2,5\nc,4,6\n", "abc", "ids: 1;"),
        ("a,node,1\nb,node,2\nc,leaf,4\n", "abc", "ids: 1;"),
        ("who,team\nb,red\nc,red\nd,blue\n", "bcd", "ids: 'who'"),
        (",x,y\n0,1.5,3\n1,2.5,3\n2,0.5,4\n", "012", "numbers: 'x', 'y'"),
        ("id,x\nTotal,7\nb,2\nc,3\n", ["Total", "b", "c"], "features of 3 nodes"),
        ("id,x\na,7\nb,2\nTotal,9\n", "ab", "line 4: skipped 'Total' as a row of sums"),
        ("ann,red\nbo,blue\ncy,blue\n", ["ann", "bo", "cy"], "ids: 1;"),
        ("gene,0,1,2\na,0.5,3,1\nb,1,2,7\n", "ab", "ids: 'gene'"),
        (",age,x\n0,31,1.5\n1,45,2\n2,27,2\n", "012", "numbers: 'age', 'x'"),
        ("person,partner_id,age\n1,2,30\n2,1,41\n3,4,52\n", "123", "ids: 'person'"),
        ("id,x\n#a,1\n%b,2\n", ["#a", "%b"], "features of 2 nodes"),
        ("id,x,y\na,1,2\nb,2\nc,4,5\n", "abc", "1 missing cell"),
    ],
)
def test_no_row_is_lost_or_guessed_in_silence(text, ids, notice, caplog):
    assert read(text, list(ids)[:2]).ids.tolist() == list(ids)
    assert notice in caplog.text


@pytest.mark.parametrize(
    ("written", "separator", "values"),
    [
        (["1,200.50", "3", "(40)", "1e2"], ",", [1200.5, 3, -40, 100]),
        (["1,200", "3", "\u221240", "100"], ",", [1200, 3, -40, 100]),
        (["1.200,50", "3", "-40", "1 000"], ";", [1200.5, 3, -40, 1000]),
        (["1,205", "3", "-4", "1"], ";", [1.205, 3, -4, 1]),
        (["$1,200", "-$3", "$40.5", "7"], "\t", [1200, -3, 40.5, 7]),
        (["12,5 %", "3 %", "0", "n/a"], ";", [0.125, 0.03, 0, None]),
        (["Yes", "no", "TRUE", ""], ",", [1, 0, 1, None]),
        (["31/01/2024", "02/03/2024", "9/2/24"], ",", [date(2024, 1, 31), date(2024, 3, 2), date(2024, 2, 9)]),
        (["01/31/2024", "02/03/2024", "2 Sep 2024"], ",", [date(2024, 1, 31), date(2024, 2, 3), date(2024, 9, 2)]),
    ],
)
def test_values_as_people_write_them(written, separator, values):
    numbers = [(value - date(1970, 1, 1)).days if isinstance(value, date) else value for value in values]
    assert_same(column(written, separator), frame(x=numbers))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,x\nc,3\na,inf\nb,2\n", "line 3: 'inf' in column 'x' is not a finite number"),
        ("id,x\nc,3\na,1e999\nb,2\n", "line 3: '1e999' in column 'x' is not a finite number"),
        ("id,x\nc,3\na,1\nb,2\na,1\n", "line 5: a second row for node 'a', after line 3"),
        ("id,x\nc,3\na,one\nb,2\n", "line 3: 'one' in column 'x' is not a number"),
        ('id,x,t\nc,3,"two\nlines"\na,one,\nb,2,\n', "line 4: 'one'"),
        ("id,x\nc,3\n,1\n", "line 3: the node's id is missing"),
        ("id,x\nc,3,5\na,1,5\nb,2,5\n", "line 2: 3 cells under a header of 2"),
        ("id,x\nc,3\na,1\nMade in May\n", "line 4: expected 2 cells, found 1"),
        ("id x y\nc 3 1\na 1\nb 2 2\n", "line 3: expected 3 cells, found 2"),
        ('id,x\nc,"tall\na,short\nb,"big"\n', "line 2: a quote is not closed"),
        ('id,x\na,short\nc,"tall', "line 3: a quote is not closed"),
        ("id;x\nc;1.200\na;950\n", "line 2: '1.200' in column 'x' may have a decimal mark or a thousands"),
        ("id;x\nc;1,5\na;2.5\nb;0,5\n", "line 3: '2.5' in column 'x' does not have the decimal mark ','"),
        ("id;x;y\nc;1,200;1,5\na;950;2\n", "line 2: '1,200' in column 'x' may have a decimal mark or a thousands"),
        ("x,name\n1,a\n2,b\n3,\n", "line 4: the node's id is missing from column 'name'"),
        ("id,x\nc,5%\na,0.2\nb,0.4\n", "line 2: '5%' in column 'x' is in another unit than the others"),
        ("id,x\nc,$5\na,€2\nb,$7\n", "line 3: '€2' in column 'x' is in another unit"),
        ("id,x\na,01/02/2024\nc,03/04/2024\n", "line 2: .* may start with the day or the month"),
        ("id,x\nc,2024-01-05\na,2024-02-31\n", "line 3: .* is not a valid date"),
        ("id,x,mail\na,1,a@x.org\nb,1,b@x.org\n", "no column can serve .*constant: 'x'.*id-like: 'mail'"),
        ("id,x\n", "found no row"),
        ("", "found no row"),
    ],
)
def test_refusals_name_the_place_and_the_cause(text, message):
    with pytest.raises(LinkMoeError, match=rf"^nodes\.csv[,:] {message}"):
        read(text, ["a"])


def test_another_encoding_is_named_and_never_guessed():
    Path("t.csv.gz").write_bytes(gzip.compress("id,x\na,1\ncafé,2\n".encode("cp1252")))
    with pytest.raises(LinkMoeError, match=r"line 3: .*--encoding"):
        read_node_features("t.csv.gz")
    assert read_node_features("t.csv.gz", "cp1252").ids.tolist() == ["a", "café"]


def test_a_table_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "MOST_FEATURE_CELLS", 10)
    with pytest.raises(LinkMoeError, match="more than 10 cells"):
        read(PLAIN)


def test_missing_cells_and_rows_are_counted_and_resemble_nothing(caplog):
    features = read("id,x,team\na,1,red\nb,nan,red\nc,3,blue\nd,,NA\ne,2,blue\nf,2,green\n")
    rows = dense(features.for_nodes(np.array(["new", "d", "b", "a"], dtype=object)))
    assert "ids: 'id'; numbers: 'x'; categories (without 1 rare level): 'team'; 3 missing cells" in caplog.text
    assert "no row for 1 node, such as 'new'" in caplog.text
    assert not rows[:2].any()
    assert rows[2] @ rows[2] == rows[2] @ rows[3] == 1


def test_features_must_match_the_links(caplog):
    features = read(PLAIN)
    with pytest.raises(LinkMoeError, match=r"no row matches .* node 'A' has no row .* column 'id' .* such as 'a'"):
        features.require_match(np.array(["A", "B"], dtype=object))
    features.require_match(np.array(["a", "B", "C"], dtype=object))
    assert "only 1 of the 3 linked nodes" in caplog.text


@pytest.mark.parametrize("shape", [lambda z: z, lambda z: 1e9 + z, lambda z: np.exp(3 * z), lambda z: 1e300 * z])
def test_close_values_of_one_column_are_similar(shape):
    normal = np.sort(np.random.default_rng(0).standard_normal(300))
    similar, gap = cosines(frame(x=shape(normal))), abs(normal[:, None] - normal)
    assert similar[gap < 0.05].mean() > 0.9
    assert similar[gap > 1.5].mean() < 0.05


def test_an_outlier_leaves_the_other_values_apart():
    similar = cosines(frame(x=[*range(100), 1e15]))
    assert similar[10, 11] > 0.9 > 0.1 > similar[10, 60]


def test_columns_weigh_about_equally():
    rng = np.random.default_rng(0)
    columns = {
        "x": rng.lognormal(10, 2, 200),
        "flag": rng.random(200) < 0.5,
        "team": [f"t{team}" for team in rng.integers(20, size=200)],
        "bio": [" ".join(f"w{word}" for word in rng.integers(50, size=8)) for _ in range(200)],
    }
    for name, values in columns.items():
        assert (dense(frame(**{name: values}).rows) ** 2).sum(axis=1).mean() == pytest.approx(1, abs=0.02)
    together, pairs = cosines(frame(**columns)), np.triu_indices(200, 1)
    for values in columns.values():
        assert np.corrcoef(together[pairs], cosines(frame(x=values))[pairs])[0, 1] > 0.25


@pytest.mark.parametrize(
    "texts",
    [
        ["Graph neural networks", "networks of a graph", "Protein folding", "folding a PROTEIN"],
        ["图神经网络研究", "神经网络的应用", "蛋白质折叠问题", "预测蛋白质结构"],
        ["किताब पढ़ना", "नई किताब", "कुतुब मीनार", "पुराना कुतुब"],
        ["Comedy|Drama", "Drama|Romance", "Action|War", "War|Western"],
    ],
)
def test_texts_that_share_words_are_similar(texts):
    similar = cosines(frame(text=texts))
    assert min(similar[0, 1], similar[2, 3]) > 0.5
    assert similar[0, 2] == 0


def test_a_wide_table_keeps_a_column_for_each_of_its_own():
    rng = np.random.default_rng(0)
    words, vectors = (rng.random((60, 40)) < 0.15).astype(int), rng.standard_normal((60, 40))
    ids = np.arange(60).astype(str).astype(object)
    np.testing.assert_array_equal(dense(read_node_features(pd.DataFrame(words)).for_nodes(ids)), words)
    found = dense(frame(embedding=list(vectors)).rows)
    assert np.diag(np.corrcoef(found.T, vectors.T), 40).min() > 0.95


def test_features_reach_their_nodes_and_a_node_without_links_is_known(ring_file):
    names = [f"n{number:02}" for number in range(1, 30)] + ["new"]  # n00 has no row
    team = {name: "abc"[number % 3] for number, name in enumerate(names)}
    pd.DataFrame({"team": team.values(), "node": names}).sample(frac=1, random_state=0).to_csv("nodes.csv")
    split = load_split(ring_file, "nodes.csv")
    assert sorted(split.nodes.ids) == ["n00", *names]
    rows = dense(split.graph.features)
    same_team = [[team.get(one, 0) == team.get(other, 1) for other in split.nodes.ids] for one in split.nodes.ids]
    np.testing.assert_array_equal(rows @ rows.T, same_team)
