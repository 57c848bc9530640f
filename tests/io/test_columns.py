from datetime import UTC, datetime

import pandas as pd
import pytest

from link_moe import LinkMoeError
from tests.io.support import rows_of

LINKS = [["ann", "bo"], ["bo", "cy"], ["cy", "ann"]]


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "edges.csv").write_text(content)
        return rows_of(tmp_path / "edges.csv", **options)

    return read


def timed(*times, separator=";", header=("source", "target", "when")):
    return "".join(separator.join(row) + "\n" for row in [header, *(("a", "b", time) for time in times)] if row)


def seconds(*parts):
    return datetime(*parts, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    "names",
    "gene_a,gene_b protein1,protein2 X1,X2 u,v user,item user_id,item_id node_a,node_b FromNodeId,ToNodeId "  # noqa: SIM905
    "start,end :START_ID,:END_ID GeneA,GeneB source_gene,target_gene sender,recipient".split(),
)
def test_usual_names_in_any_order(read, names):
    source, target = names.split(",")
    assert read(f"{target},w,{source}\nbo,x,ann\ncy,y,bo\nann,z,cy\n").ids.tolist() == LINKS


@pytest.mark.parametrize(
    "content",
    ["u,v\nv,w\n", "a,b\nu,v\nb,c\n", "gene_a,gene_b\ngene_c,gene_d\n", "BRCA1,BRCA2\nTP53,MDM2\n", "X1,X2\nX3,X4\n"],
)
def test_a_link_that_resembles_a_header(read, content):
    assert read(content).ids.tolist() == [line.split(",") for line in content.split()]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("Title\nyear;Boss;Hand\n1;bo;ann\n2;cy;bo\n3;ann;cy\n", {"source": "hand", "target": "BOSS"}),
        ("year,boss,hand\n1,bo,ann\n2,cy,bo\n3,ann,cy\n", {"source": 3, "target": "2"}),
        ("year,hand,boss\n1,ann,bo\n2,bo,cy\n3,cy,ann\n", {"time": "year"}),
        ("hand,boss,on\nann,bo,2024-01-01\nbo,cy,2024-01-02\ncy,ann,2024-01-03\n", {"time": 3}),
        ("boss,hand\nbo,ann\ncy,bo\nann,cy\n", {"source": "hand"}),
        ("source,target,w\nbo,ann,1\ncy,bo,1\nann,cy,1\n", {"source": "target"}),
        ("ann\tknows\tbo\nbo\tlikes\tcy\ncy\tknows\tann\n", {"source": 1, "target": 3}),
        ("5 ann bo\n6 bo cy\n7 cy ann\n", {"time": 1}),
        ("# hand boss\nann bo\nbo cy\ncy ann\n", {"source": "hand", "target": "boss"}),
        ('"from" "to"\n"1" "ann" "bo"\n"2" "bo" "cy"\n"3" "cy" "ann"\n', {}),
        (",hand,boss\n0,ann,bo\n1,bo,cy\n2,cy,ann\n", {}),
        ("source,target,source_name,target_name\nann,bo,A,B\nbo,cy,B,C\ncy,ann,C,A\n", {}),
    ],
)
def test_columns_by_name_or_number(read, content, options):
    assert read(content, **options).ids.tolist() == LINKS


def test_a_column_named_by_a_number_wins_in_a_table_with_names():
    frame = pd.DataFrame([["a", "b", "c"]], columns=["x", "y", "1"])
    assert rows_of(frame, source=1, target=2).ids.tolist() == [["c", "b"]]
    assert rows_of([("a", "b", 5)], source=2, time=3).ids.tolist() == [["b", "a"]]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("source,target\na,b\n", {"time": "date"}, "no column 'date' for --time; the columns are 'source', "),
        ("1 2\n2 3\n", {"time": "3"}, "no column '3' for --time; found 2 columns without a header"),
        ("1 2\n2 3\n", {"source": 0}, "no column 0 for --source"),
        ("1 2\n2 3\n", {"time": 2}, "expected two node ids in each row"),
        ("source,target\na,b\n", {"source": 1, "target": "source"}, "need different columns"),
        ("target,weight\n1,2\n2,3\n", {}, "expected two node ids in each row; the columns are 'target', 'weight'"),
        ("a b 3 May 2020\nb c 4 May 2020\n", {"time": 3}, "line 1: spaces cut '3 May 2020' into columns"),
        ("x,x,y\na,b,c\n", {"source": "x", "target": "y"}, "more than one column is named 'x'"),
        ("who,whom,start,end\na,b,1,2\nb,c,3,4\n", {}, "--source and --target; the columns are 'who', 'whom'"),
        ("2024-01-01,a,b\n2024-01-02,c,d\n", {}, "--source and --target"),
    ],
)
def test_columns_that_cannot_be_chosen(read, content, options, message):
    with pytest.raises(LinkMoeError, match=message):
        read(content, **options)


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (["3", "-1.5", "1e3", "20240131"], [3, -1.5, 1000, 20240131]),
        (["2024-03-01", "2024-03-01 10:30", "2024/3/1"], [(2024, 3, 1), (2024, 3, 1, 10, 30), (2024, 3, 1)]),
        (["2024-03-01T10:00:00+02:00", "2024-03-01T10:00:00Z"], [(2024, 3, 1, 8), (2024, 3, 1, 10)]),
        (["01.02.2024", "13.02.2024 08:00"], [(2024, 2, 1), (2024, 2, 13, 8)]),
        (["01.02.2024", "03.04.2024"], [(2024, 2, 1), (2024, 4, 3)]),
        (["13/02/24", "01/03/24"], [(2024, 2, 13), (2024, 3, 1)]),
        (["1/2/2024", "1/13/24 3:04 PM"], [(2024, 1, 2), (2024, 1, 13, 15, 4)]),
        (["3 May 2020", "May 4, 2020", "05-May-20"], [(2020, 5, 3), (2020, 5, 4), (2020, 5, 5)]),
        (["Tue, 05 May 2020 10:00:00 +0100", "1850-01-01"], [(2020, 5, 5, 9), (1850, 1, 1)]),
    ],
)
def test_spellings_of_time(read, times, expected):
    expected = [seconds(*time) if isinstance(time, tuple) else time for time in expected]
    assert read(timed(*times), time="When").times.tolist() == expected
    assert read(timed(*times)).times is None


@pytest.mark.parametrize("header", [(), ("source", "target", "when")])
def test_a_date_keeps_its_time_of_day_between_spaces(read, header):
    content = timed("2024-03-01 10:30:00", "2024-03-02 11:00:00", separator=" ", header=header)
    assert read(content, time=3).times.tolist() == [seconds(2024, 3, 1, 10, 30), seconds(2024, 3, 2, 11)]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["01/01/2024", "01/02/2024"], "line 3: the time '01/02/2024' may start with the day or the month; write"),
        (["24/01/31", "24/02/01"], "line 2: the time '24/01/31' may start with the day or the year"),
        (["13/01/2024", "01/13/2024"], "line 3: the time '01/13/2024' and '13/01/2024' fit no one order"),
        (["1", "1", ""], "line 4: the time is missing"),
        *((["1", bad], f"line 3: the time '{bad}' is not a finite number") for bad in ["soon", "inf", "1,5"]),
        (["1", "2", "2024-01-01"], "line 4: the time '2024-01-01' is not a finite number"),
        *(
            (["2024-01-01", "2024-01-02", bad], f"line 4: the time '{bad}' is not a valid date")
            for bad in ["now", "3 May", "10:30", "2024-13-01", "2024-02-30", "1082040961", "Mon 01/02/2024"]
        ),
    ],
)
def test_a_time_is_never_guessed(read, times, message):
    with pytest.raises(LinkMoeError, match=message):
        read(timed(*times), time="when")


def test_times_in_a_data_frame():
    frame = pd.DataFrame({"u": ["a", "b"], "v": ["b", "c"]}, index=[7, 3])
    zoned = pd.to_datetime(["2024-01-01 01:00", "2024-01-02 01:00"]).tz_localize("Europe/Paris")
    for column in zoned, zoned.date, zoned.tz_convert(None).as_unit("s"):
        times = rows_of(frame.assign(t=column), time="t").times
        assert times.tolist() == [seconds(2024, 1, 1), seconds(2024, 1, 2)]
    for column in [zoned[0], pd.NaT], [1.0, None], pd.array([1, None]), ["1", None]:
        with pytest.raises(LinkMoeError, match="DataFrame, row 1: the time is missing"):
            rows_of(frame.assign(t=column), time="t")
