import gzip

import pytest

from link_moe import LinkMoeError
from tests.io.support import rows_of

WORDS = [["ann", "bo"], ["bo", "cy"], ["cy", "ann"]]
NUMBERS = [["1", "2"], ["2", "3"], ["3", "10"]]


def read(tmp_path, content, name="edges.csv"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return rows_of(tmp_path / name).ids.tolist()


@pytest.mark.parametrize("rows", [WORDS, NUMBERS])
@pytest.mark.parametrize("separator", [",", ";", "\t", "|", " ", "   ", ", "])
@pytest.mark.parametrize("header", [[], ["source", "target"], ["From", "To"], ["id_1", "id_2"], ["SRC_ID", "DST_ID"]])
@pytest.mark.parametrize("above", ["", "\n\n", "# a comment, from me to you\n% another\n", "Links\n\n"])
def test_every_layout_gives_the_same_pairs(tmp_path, rows, separator, header, above):
    lines = [separator.join(row) for row in [header] * bool(header) + rows]
    assert read(tmp_path, above + "\n".join(lines)) == rows


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffsource,target\r\nann,bo\r\nbo,cy\r\ncy,ann\r\n",
        "source,target\rann,bo\rbo,cy\rcy,ann",
        ",Target,weight,Source\n0,bo,1,ann\n1,cy,,bo\n2,ann,3,cy\n",
        "Links from May, 2020,,\n,,\nsource,target,\nann,bo,\n,,\nbo,cy,\n\ncy,ann,\n",
        "sep=;\nsource;target;weight\nann;bo;0,5\nbo;cy;1,5\ncy;ann;2,5\n",
        "ann;bo;0,5\nbo;cy;1,5\ncy;ann;2,5\n",
        '"source","target"\n"ann","bo"\n# note\n"bo","cy"\n"source","target"\n"cy","ann"\n',
        "Links from here to there\nsource target\nann bo\nbo\tcy\ncy ann\n",
        "".join(f"{u} {v} {{'weight': 1, 'kind': 'x'}}\n" for u, v in WORDS),
        'source,target,note\nann,bo,"met in May,\n\nthen ""again"""\nbo,cy,\ncy,ann,"a\nb"',
        "source target\nann bo 1\nbo cy 2\ncy ann 3\n",
        "# source target\nann bo\nbo cy\n# the last one\ncy ann\n",
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    assert read(tmp_path, content) == WORDS


@pytest.mark.parametrize(
    "content", ["user,item\n1,2\n2,3\n3,10\n", "My small graph\n1 2\n2 3\n3 10\n", "1 2 0,5\n2 3 1,5\n3 10 2,5\n"]
)
def test_words_above_numbers_are_not_nodes(tmp_path, content):
    assert read(tmp_path, content) == NUMBERS


def test_gzip(tmp_path):
    assert read(tmp_path, gzip.compress(b"1 2\n2 3\n3 10\n"), "edges.txt.gz") == NUMBERS


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("source,target\n007,7\nNA,null\n1e3,7.0\n", [["007", "7"], ["NA", "null"], ["1e3", "7.0"]]),
        (
            'source,target\n"1,2-diol",heat shock\nC#,#x\n#y,β\n',
            [["1,2-diol", "heat shock"], ["C#", "#x"], ["#y", "β"]],
        ),
        ('source,target\n5" disk,"a ""b"""\n', [['5" disk', 'a "b"']]),
        ("#a,#b\n#b,#c\n", [["#a", "#b"], ["#b", "#c"]]),
        ("node1,node2\nnode2,node3\n", [["node1", "node2"], ["node2", "node3"]]),
        ("Ann Lee,Bo Chen\nBo Chen,Cy Ray\n", [["Ann Lee", "Bo Chen"], ["Bo Chen", "Cy Ray"]]),
        ("#python,ann\n#java,bo\n", [["#python", "ann"], ["#java", "bo"]]),
        ('source,target\na,b\n"# of items",b\n', [["a", "b"], ["# of items", "b"]]),
        (
            "cat,dog\nbig,small\nhead,tail\nup,down\n",
            [["cat", "dog"], ["big", "small"], ["head", "tail"], ["up", "down"]],
        ),
        ('"Lee, A" "Chen, B"\n"Chen, B" "Ray, C"\n', [["Lee, A", "Chen, B"], ["Chen, B", "Ray, C"]]),
        ("source,target\n", []),
        ("", []),
    ],
)
def test_ids_are_text_exactly_as_written(tmp_path, content, expected):
    assert read(tmp_path, content) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("source,target\na,b\nc\nd,e\n", "edges.csv, line 3: expected two node ids, found one"),
        ("source,target\na,b\nc,\nd,e\n", "line 3: expected two node ids, found one"),
        ("a,b\n\n,c\n", "line 3: expected two node ids, found one"),
        ("a\nb\n", "expected two node ids"),
        ("source,target\na,b\n1,2-diol,c\n", "line 3: 3 cells under a header of 2"),
        ('source,target\na,"b\nc,d\n', "line 2: a quote is not closed"),
        ('source,target,note\na,b,"x\nc,d,"y"\n', "line 2: a quote is not closed"),
        ('source,target,note\na,b,"x\ny"\nc\n', "line 4: expected two node ids"),
        ('"a\nb",c\nd,e\n', "line 1: a node id holds a line break"),
        ('source\ttarget\tnote\na\tb\t"so\nb\tc\tx\nc\td\tdone"\n', "whole rows stand between two quotes"),
        ("".join(f"{n % 7}\tlikes\t{(n + 1) % 7}\n" for n in range(9)), "choose the two node ids"),
        ("source,Source,target\na,b,c\n", "more than one column"),
        (
            "year,author,coauthor\n2001,ann,bo\n2002,bo,cy\n",
            "choose the two node ids with --source and --target",
        ),
        ("ann\tknows\tbo\nbo\tlikes\tcy\n", "line 1: choose the two node ids with --source and --target"),
        ("farm,crop,score\na,b,0.5\nc,d,1\n", "choose the two node ids with --source and --target"),
        ("ann,bo\n# checked by Ann, 3 May\nbo,cy\n", "line 2: may be a comment or a pair"),
        ("ann bo\n#old links\nbo cy\n", "line 2: may be a comment or a pair"),
        ("row,farm,crop\n0,1,2\n1,2,3\n", "choose the two node ids with --source and --target"),
        (b"source,target\na,b\ncaf\xe9,b\n", "line 3: the file is not UTF-8"),
        ("source,target\na,b\n".encode("utf-16"), "line 1: the file is not UTF-8"),
    ],
)
def test_a_broken_file_is_refused_with_its_line(tmp_path, content, message):
    with pytest.raises(LinkMoeError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize("placeholder", ["#N/A", "-"])
def test_a_placeholder_is_a_node_only_in_quotes(tmp_path, placeholder):
    with pytest.raises(LinkMoeError, match=f"line 3: '{placeholder}' may stand for a missing id"):
        read(tmp_path, f"source,target\n1,2\n{placeholder},3\n")
    assert read(tmp_path, f'source,target\n1,2\n"{placeholder}",3\n') == [["1", "2"], [placeholder, "3"]]


def test_another_format_is_not_misread(tmp_path):
    with pytest.raises(LinkMoeError, match="not delimited text"):
        read(tmp_path, "%%MatrixMarket matrix coordinate pattern general\n3 4 1\n1 2\n", "graph.txt")


@pytest.mark.parametrize("content", ["1,2\n# 7,8\n2,3\n3,10\n", "1 2\n2 3\n#7 8\n3 10\n"])
def test_a_marked_row_among_numbers_is_a_comment(tmp_path, content):
    assert read(tmp_path, content) == NUMBERS
