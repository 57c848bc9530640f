import csv
import gzip
import io
import json
import lzma

import numpy as np
import pandas as pd
import pytest
from openpyxl import load_workbook
from openpyxl.utils.escape import unescape

from link_moe import LinkMoeError
from link_moe.io.output import write_table

IDS = ["=cmd()", "007", "<b>", "#N/A", "1,2-diol", 'a "b"', "NF-κB", "NA", "+1", "two\nlines", "_x0041_"]
TABLE = pd.DataFrame({"source": IDS, "target": IDS[::-1], "score": np.arange(1, 12) / 7, "rank": range(11)})


@pytest.mark.parametrize(("out", "separator"), [(None, ","), ("a.csv", ","), ("a.TSV", "\t"), ("a.tsv.gz", "\t")])
def test_text_keeps_ids_and_every_digit(tmp_path, capsysbinary, out, separator):
    write_table(TABLE, out)
    content = (tmp_path / out).read_bytes() if out else capsysbinary.readouterr().out
    content = gzip.decompress(content) if str(out).endswith(".gz") else content
    header, *rows = csv.reader(io.StringIO(content.decode()), delimiter=separator)
    assert header == list(TABLE)
    assert [
        [u.removeprefix("'"), v.removeprefix("'"), float(score), int(rank)] for u, v, score, rank in rows
    ] == TABLE.to_numpy().tolist()


@pytest.mark.parametrize(
    ("text", "is_guarded"),
    [(text, True) for text in ("=1", "\tx", "\rx", "-2+3", "+a b", "@SUM(A1)", "-1\n")]
    + [(text, False) for text in ("-5", "-0.5", "@ann_b", "+é", "a=1", "a\r=1", "'x")],
)
def test_a_text_that_a_spreadsheet_would_run_gets_an_apostrophe(tmp_path, text, is_guarded):
    write_table(pd.DataFrame({text: [text], "score": [-1.5]}), "a.csv")
    with (tmp_path / "a.csv").open(newline="", encoding="utf-8") as file:
        assert list(csv.reader(file)) == [["'" * is_guarded + text, "score"], ["'" * is_guarded + text, "-1.5"]]


@pytest.mark.parametrize(("out", "opener"), [("a.jsonl", open), ("a.NDJSON", open), ("a.jsonl.xz", lzma.open)])
def test_json_lines_keep_every_digit(out, opener):
    table = TABLE.assign(distance=pd.array([None, *range(10)], "Int64"), ratio=[np.inf, *range(10)])
    write_table(table, out)
    with opener(out, "rt") as file:
        rows = [json.loads(line) for line in file]
    assert [list(row.values())[:4] for row in rows] == TABLE.to_numpy().tolist()
    assert [(row["distance"], row["ratio"]) for row in rows[:2]] == [(None, None), (0, 0)]


def test_parquet():
    write_table(TABLE, "a.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("a.parquet"), TABLE)


def test_excel_stores_text_as_text_and_numbers_as_numbers():
    write_table(TABLE.assign(distance=[np.inf, np.nan, *range(9)]), "a.xlsx")
    source, _, score, rank, distance = load_workbook("a.xlsx").active.columns
    assert [(unescape(cell.value), cell.data_type) for cell in source] == [(text, "s") for text in ["source", *IDS]]
    assert [cell.value for cell in score[1:]] == pytest.approx(TABLE.score.tolist(), rel=1e-15)
    assert [cell.value for cell in rank[1:]] == list(range(11))
    assert [cell.value for cell in distance[1:4]] == ["inf", None, 0]


@pytest.mark.parametrize(
    ("column", "out", "message"),
    [
        (np.zeros(1_048_576), "a.xlsx", "1,048,576 rows are more than the 1,048,575"),
        (["a", "b\x07"], "a.xlsx", r"row 3, column 'source': .* the character '\\x07'"),
        (["a" * 32_768], "a.xlsx", "more than 32,767 characters"),
        (["a"], "a.xls", "not written"),
        (["a"], "a.graphml", "not written"),
        (["a"], "a.zip", "not written"),
    ],
)
def test_a_refusal_leaves_the_old_file(tmp_path, column, out, message):
    (tmp_path / out).write_text("old")
    with pytest.raises(LinkMoeError, match=message):
        write_table(pd.DataFrame({"source": column}), out)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
