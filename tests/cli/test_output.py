import csv
import gzip
import io

import numpy as np
import pandas as pd
import pytest
from openpyxl import load_workbook
from openpyxl.utils.escape import unescape

from link_moe import LinkMoeError
from link_moe.cli.output import write_table

IDS = ["=cmd()", "007", "<b>", "#N/A", "1,2-diol", 'a "b"', "NF-κB", "NA", "+1", "two\nlines", "_x0041_"]
TABLE = pd.DataFrame({"source": IDS, "target": IDS[::-1], "score": np.arange(1, 12) / 7, "rank": range(11)})


@pytest.mark.parametrize(("out", "separator"), [(None, ","), ("a.csv", ","), ("a.TSV", "\t"), ("a.tsv.gz", "\t")])
def test_text_keeps_ids_and_every_digit(tmp_path, capsysbinary, out, separator):
    write_table(TABLE, out)
    content = (tmp_path / out).read_bytes() if out else capsysbinary.readouterr().out
    content = gzip.decompress(content) if str(out).endswith(".gz") else content
    header, *rows = csv.reader(io.StringIO(content.decode()), delimiter=separator)
    assert header == list(TABLE)
    assert [[u, v, float(score), int(rank)] for u, v, score, rank in rows] == TABLE.to_numpy().tolist()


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
    ],
)
def test_a_refusal_leaves_the_old_file(tmp_path, column, out, message):
    (tmp_path / out).write_text("old")
    with pytest.raises(LinkMoeError, match=message):
        write_table(pd.DataFrame({"source": column}), out)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
