import json
import logging
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from link_moe.errors import LinkMoeError
from link_moe.io.features import FeatureSource

STAFF = (
    "id,pay,team,active,joined\na,1.5,red,yes,2020-01-05\nb,20,blue,no,2021-03-04\nc,7,red,no,2019-06-01\nd,,blue,,\n"
)


@pytest.fixture(autouse=True)
def notices(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("link_moe"), "propagate", True)
    caplog.set_level(logging.INFO, "link_moe")


def read(table, first=None, linked=()):
    """The encoder goes through JSON, as it does in a run folder."""
    if isinstance(table, str):
        Path("nodes.csv").write_text(table, encoding="utf-8")
        table = "nodes.csv"
    encoder = first and json.loads(json.dumps(first.encoder, allow_nan=False, sort_keys=True))
    return FeatureSource(table, "utf-8", encoder).read(linked)


def dense(features):
    return sparse.csr_array(features.rows.matrix).toarray()


def assert_rows_of(first, later, ids):
    assert later.ids.tolist() == sorted(ids)
    np.testing.assert_array_equal(dense(later), dense(first)[first.nodes.find(later.ids)], strict=True)


def random_frame(rng, numbers, count=30):
    columns = {
        "size": rng.lognormal(3, 3, count),
        "stamp": [int(each) if each % 2 else 0.5 for each in 10**18 + rng.integers(10**6, size=count)],
        "flag": rng.random(count) < 0.5,
        "tick": np.full(count, 5),
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=count), "D"),
        "team": rng.choice(["red", "Blue", "7", "none", "x1", "x2", "x3", "x4", "x5", "x6"], count),
        "bio": [" ".join(f"w{word}" for word in rng.integers(25, size=6)) for _ in range(count)],
        "vector": list(rng.standard_normal((count, 2))),
        **{f"x{n}": rng.integers(2 + n % 2 * 50, size=count) for n in range(numbers)},
    }
    frame = pd.DataFrame(columns, dtype=object).mask(rng.random((count, len(columns))) < 0.2, None)
    frame.iloc[0] = None
    return frame.assign(person=[f"n{row}" for row in range(count)], same=1).set_index("person").reset_index()


@pytest.mark.parametrize("numbers", [1, 32])
def test_any_rows_in_any_order_of_columns_are_encoded_as_they_were(numbers):
    rng = np.random.default_rng(numbers)
    frame = random_frame(rng, numbers)
    first = read(frame, linked=frame.person)
    for rows in [[0], *(rng.permutation(30)[:size] for size in (1, 1, 1, 2, 9, 30))]:
        part = frame.iloc[rows, rng.permutation(frame.shape[1])]
        later = read(part.rename(columns=str.upper), first, part.person)
        assert_rows_of(first, later, part["person"])
        assert later.encoder == first.encoder


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("id;x;y\n", ["a;1.200;1,5", "b;3,5;1,205", "c;950;", "d;1,200;2"]),
        ("id;x;y\n", ["a;1.200;1,5", "b;3.5;1,205", "c;950;7"]),
        ("id,x\n", ["a,01/02/2024", "b,31/01/2024", "c,2 Sep 2024"]),
        ("id,x\n", ["a,01/02/2024", "b,01/31/2024", "c,"]),
        ("id,x,y\n", ["a,5%,$3", "b,0,4", "c,12.5%,$0"]),
        ("who,index,x,X\n", ["a,1,0,5", "b,1,1,6", "c,2,7,1"]),
        ("Staff\n# id,x,\n", ["a,1,4", "b,2,", "c,4,9"]),
        (",x,y\n", ["0,1,3", "1,1,4", "2,2,4"]),
        ('"id" "x"\n', ['"1" "c" 3.5', '"2" "a" 12', '"3" "b" 2']),
        ("", ["a,1,node", "b,2,node", "c,,", "d,4,leaf"]),
        ("", ["a,x;y", "b,x;y", "c,z", "d,z"]),
    ],
)
def test_one_row_is_read_as_it_was_among_the_others(header, rows):
    linked = [*"abcd"] if header != ",x,y\n" else [*"012"]
    first = read(header + "\n".join(rows), linked=linked)
    alone = [read(header + row, first, linked) for row in rows]
    assert sorted(each.ids[0] for each in alone) == first.ids.tolist()
    for each in alone:
        assert_rows_of(first, each, each.ids)


@pytest.mark.parametrize(
    ("first", "later"),
    [
        (STAFF, "Joined;ACTIVE;Team;Pay;ID\n5 Jan 2020;1.0;RED;1,5;a\n"),
        (STAFF, "a,1.5,red,true,2020-01-05\n"),
        (STAFF, "pay,team,active,joined,member\n1.5,red,yes,2020-01-05,a\n"),
        (STAFF, pd.DataFrame({"pay": 1.5, "team": "red", "active": True, "joined": "2020-01-05"}, index=["a"])),
        ("name,x\na,1\nb,2\n", "node_id,name,x\nother,a,1\n"),
        ("id,x,mail,same\na,1,a@x.org,3\nb,2,b@x.org,3\n", "id,x\na,1\n"),
        ("a,1,red\nb,2,red\nc,3,blue\n", "who,size,team\na,1,red\n"),
        ("a,1,red\nb,2,red\nc,3,blue\n", pd.DataFrame([["a", 1, "red"]])),
        (pd.DataFrame({"x": [1, 2]}, index=["a", "b"]), pd.DataFrame({"id": ["a"], "x": [1]})),
        (pd.DataFrame({"id": ["a", "b"], "x": [1, 2]}), "a,1\n"),
        ("id,x\na,1\nb,0\n", "id,x\na,True\n"),
        ("id,x\na,2024-02-13\nb,31/01/2024\n", "id,x\na,02/13/2024\n"),
        ("id;x\na;1,205\nb;3,5\nc;2\n", pd.DataFrame({"id": ["a"], "x": [1.205]})),
        ("id,x\na,1.205\nb,3.5\nc,2\n", "id;x\na;1,205\n"),
        ("id\tx\ty\na\t1.205\t0.5\nb\t3.5\t1\n", "id\tx\ty\na\t1,205\t0,5\n"),
    ],
)
def test_a_later_table_may_be_written_otherwise(first, later):
    first = read(first, linked=["a"])
    assert_rows_of(first, read(later, first, ["a"]), ["a"])


def test_new_texts_match_scikit_learn_fitted_on_the_first():
    from sklearn.feature_extraction.text import TfidfVectorizer

    old, new = ["tea and cake", "tea or tea", "cake and dogs", "dogs like tea"], ["tea tea and cats", "dogs"]
    first = read(pd.DataFrame({"bio": old}))
    expected = TfidfVectorizer(min_df=2, sublinear_tf=True).fit(old).transform(new).toarray()
    np.testing.assert_allclose(dense(read(pd.DataFrame({"bio": new}), first))[:, :4], expected, rtol=1e-6)


def test_new_numbers_lie_on_the_first_scale_however_far_out():
    first = read(pd.DataFrame({"x": np.arange(100) * 1e-20}))
    rows = dense(read(pd.DataFrame({"x": [30.1e-20, 80.1e-20, 1e300]}), first))
    nearest = np.linalg.norm(rows[:2, None] - dense(first), axis=2).argmin(axis=1)
    assert first.ids[nearest].tolist() == ["30", "80"]
    assert dense(first)[:, 0].max() < rows[2, 0] < 3


def test_unseen_levels_are_missing_and_extra_columns_are_named(caplog):
    later = read("id,pay,team,active,joined,age\nx,3,green,no,,31\ny,3,,no,,45\n", read(STAFF))
    np.testing.assert_array_equal(*dense(later))
    assert "left out the columns that the run's table had not: 'age'" in caplog.text
    assert "1 cell without a level or word that the run knows" in caplog.text


@pytest.mark.parametrize(
    ("first", "later", "message"),
    [
        (STAFF, "id,pays,team,active,joined\nx,1,red,no,\n", "the header lacks the column 'pay' .*mean 'pays'"),
        (STAFF, "who,a,b,c,d\nx,1,red,no,\n", "the header lacks the column 'pay'"),
        (STAFF, "pay,team,active,joined\n1,red,no,\n", "the header lacks a column of node ids, such as 'id'"),
        (STAFF, "x,1,red,no\n", "lacks a column of the run's table"),
        (STAFF, STAFF + "x,much,red,no,\n", "line 6: 'much' in column 'pay' is not a number"),
        (STAFF, STAFF + "x,inf,red,no,\n", "line 6: 'inf' in column 'pay' is not a finite number"),
        (STAFF, STAFF + "x,1,red,2,\n", "line 6: '2' in column 'active' is not a boolean"),
        (STAFF, STAFF + "x,1,red,no,2020\n", "line 6: '2020' in column 'joined' is not a date"),
        (STAFF, STAFF + "x,1,red,no,01/02/2020\n", "line 6: .* may start with the day or the month"),
        (STAFF, STAFF + "a,1,red,no,\n", "line 6: a second row for node 'a'"),
        (STAFF, STAFF.partition("\n")[0], "found no row"),
        (STAFF, "", "found no row"),
        ("id,x\na,$1\nb,$2\n", "id,x\nc,€1\n", r"line 2: '€1' in column 'x' is in another unit .*\(\$"),
        ("id,x\na,1%\nb,2%\n", "id,x\nc,1\n", r"line 2: '1' in column 'x' is in another unit .*\(%"),
        ("id\tx\na\t1\nb\t2\n", "id\tx\nc\t1,205\n", "line 2: .* may have a decimal mark or a thousands"),
    ],
)
def test_refusals_name_the_place_and_the_cause(first, later, message):
    first = read(first)
    with pytest.raises(LinkMoeError, match=rf"^nodes\.csv[,:] {message}"):
        read(later, first)


def test_a_run_takes_only_the_form_and_the_width_that_it_was_trained_on():
    table = read(STAFF)
    width = table.rows.matrix.shape[1]
    assert_rows_of(table, FeatureSource("nodes.csv", "utf-8", table.encoder, width).read(), "abcd")
    assert FeatureSource(np.eye(3), "utf-8", None, 3).read().encoder is None
    with pytest.raises(LinkMoeError, match=r"trained on a table .* not a matrix"):
        FeatureSource(np.eye(width), "utf-8", table.encoder, width).read()
    with pytest.raises(LinkMoeError, match=r"^nodes\.csv: .* trained on a matrix .* not a table"):
        FeatureSource("nodes.csv", "utf-8", None, width).read()
    with pytest.raises(LinkMoeError, match="with 4 columns of features, but this one has 3"):
        FeatureSource(np.eye(3), "utf-8", None, 4).read()


def test_a_wide_table_of_zeros_and_ones_takes_later_counts_as_ones():
    first = read(pd.DataFrame(np.eye(32, dtype=int)))
    np.testing.assert_array_equal(dense(read(pd.DataFrame(2 * np.eye(32, dtype=int)), first)), dense(first))
