import networkx as nx
import pandas as pd
import pytest

from link_moe import LinkMoeError
from link_moe.graph.nodes import NodeIds
from link_moe.io.readers import read_links, read_pairs
from link_moe.io.sources import load_split
from link_moe.io.split_writer import write_split_folder
from link_moe.tasks import triples as triple_task
from link_moe.tasks.dataset import ReadOptions
from link_moe.tasks.ranking import Role
from tests.support import shared, write_rows
from tests.typed.graphs import company, write_triple_folder

TRIPLES = company("")


def named(split, links):
    ids, relations = split.nodes.ids, split.nodes.relations
    return {(ids[h], relations[r], ids[t]) for h, t, r in links.array()}


def test_a_table_gives_the_same_split_in_any_form(tmp_path):
    frame = pd.DataFrame(TRIPLES, columns=["Head", "Kind", "Tail"])
    frame.to_parquet("t.parquet")
    frame.to_excel("t.xlsx", index=False)
    forms = [
        (frame, "kind"),
        ("t.parquet", "Kind"),
        ("t.xlsx", "Kind"),
        (write_rows(tmp_path / "a.csv", TRIPLES[::-1], "Our graph\n\nsubject;kind;object", ";"), "kind"),
        (write_rows(tmp_path / "b.tsv", TRIPLES + TRIPLES[:5], "", "\t"), 2),
        (write_rows(tmp_path / "c.csv", [(h, t, r) for h, r, t in TRIPLES], ""), 3),
        (nx.MultiDiGraph([(h, t, {"kind": r}) for h, r, t in TRIPLES]), "kind"),
    ]
    splits = [load_split(source, reading=ReadOptions(relation=column)) for source, column in forms]

    assert len({(each.training_digest, each.sets["test"].digest) for each in splits}) == 1
    split = splits[0]
    parts = [named(split, split.graph.links), *(named(split, each.part(Role.POSITIVE)) for each in split.sets.values())]
    assert [len(part) for part in parts] == [130, 7, 15]
    assert set().union(*parts) == named(split, split.serving_graph.links) == set(TRIPLES)


def test_test_triples_shape_nothing_and_unknown_ones_count_as_missed(tmp_path):
    folder = write_triple_folder(tmp_path / "kg", TRIPLES)
    with (folder / "test.txt").open("a") as file:
        file.write("stranger\tbased_in\tcity0\n001\tunheard of\tcity0\n")
    with_test = load_split(folder)
    (folder / "test.txt").unlink()
    assert with_test.sets["test"].missed == 2
    assert load_split(folder).training_digest == with_test.training_digest


@pytest.mark.parametrize(
    ("file", "line", "cause"),
    [
        ("test.txt", "team0\tsits in\tcity0", r"test.txt, line 13: the triple is also in train.txt"),
        ("valid.txt", "001\t\tcity1", r"valid.txt, line 13: the relation is missing"),
        ("valid.txt", "001\tcity1", r"valid.txt, line 13: "),
    ],
)
def test_a_bad_line_is_named(tmp_path, file, line, cause):
    folder = write_triple_folder(tmp_path / "kg", TRIPLES)
    with (folder / file).open("a") as opened:
        opened.write(line + "\n")
    with pytest.raises(LinkMoeError, match=cause):
        load_split(folder)


def test_flags_that_do_not_fit_are_refused(tmp_path, split_folder):
    table = write_rows(tmp_path / "t.csv", TRIPLES, "head,kind,tail")
    for source, reading, cause in [
        (table, ReadOptions(relation="sort"), "no column 'sort' for --relation"),
        (table, ReadOptions(relation="kind", source="kind"), "need different columns"),
        (table, ReadOptions(relation="kind", bipartite=True), "--bipartite does not apply to typed links"),
        (split_folder, ReadOptions(relation="kind"), "--relation does not apply to a split folder"),
    ]:
        with pytest.raises(LinkMoeError, match=cause):
            load_split(source, reading=reading)


@pytest.mark.parametrize(
    ("name", "sizes"), [("kinship", (104, 25, 8544, 1068, 1074)), ("fb237_v1", (1594, 180, 4245, 489, 492))]
)
def test_the_public_graphs_have_their_published_sizes(name, sizes):
    split = load_split(shared(f"data/kg/{name}"))
    held_out = [len(each.rows(Role.POSITIVE)) for each in split.sets.values()]
    assert (len(split.nodes), len(split.nodes.relations), split.graph.num_links, *held_out) == sizes


@pytest.mark.parametrize("name", ["1,1,1-trichloroethane", "2,4,6-trinitrotoluene", "10 000 Maniacs", "1;2", "3|4"])
@pytest.mark.parametrize("place", [0, 3])
def test_a_name_that_starts_with_numbers_does_not_choose_the_separator(tmp_path, name, place):
    rows = [*TRIPLES[:place], (name, "based_in", "city0"), *TRIPLES[place:]]
    split = load_split(write_rows(tmp_path / "t.tsv", rows, "", "\t"), reading=ReadOptions(relation=2))
    assert named(split, split.serving_graph.links) == set(rows)
    pairs = write_rows(tmp_path / "pairs.tsv", [(h, t) for h, _, t in rows], "", "\t")
    assert read_links(pairs)[2].ids.tolist() == [[h, t] for h, _, t in rows]


def test_an_unusual_header_in_a_folder_is_no_triple(tmp_path):
    folder = write_triple_folder(tmp_path / "kg", TRIPLES)
    plain = load_split(folder)
    (folder / "train.txt").write_text("drug\trel\tthing\n" + (folder / "train.txt").read_text())
    assert load_split(folder).training_digest == plain.training_digest


def test_only_columns_that_nothing_names_are_swapped():
    rows, nodes = [("10", "2", "40")], NodeIds([], relations=["2"])
    frame = pd.DataFrame(rows, columns=["source", "target", "relation"])
    frame.to_csv("named.csv", index=False)
    frame.to_csv("bare.csv", index=False, header=False)
    for source, relation in [(frame, None), ("named.csv", None), ("bare.csv", 3)]:
        assert read_pairs(source, nodes, ReadOptions(relation=relation)).relations.tolist() == ["40"]
    assert read_pairs([("10", "40", "2")], nodes).relations.tolist() == ["2"]


@pytest.mark.parametrize("most_tested", [20_000_000, 1000])
def test_a_written_split_keeps_every_triple_and_the_names_that_only_the_test_has(tmp_path, monkeypatch, most_tested):
    monkeypatch.setattr(triple_task, "_MOST_FOR_TESTING", most_tested)
    rows = TRIPLES + [(f"loner{n}", f"kind{n}", "city0") for n in range(60)]
    cut = load_split(rows, reading=ReadOptions(relation=2))
    write_split_folder(cut, tmp_path / "kg")
    again = load_split(tmp_path / "kg")
    assert (tmp_path / "kg" / "names.json").exists()
    assert (again.training_digest, again.sets["test"].digest) == (cut.training_digest, cut.sets["test"].digest)
    assert sum(len(file.read_text().splitlines()) for file in (tmp_path / "kg").glob("*.txt")) == len(rows)


def test_a_written_split_still_counts_the_triples_that_cannot_be_scored(tmp_path):
    folder = write_triple_folder(tmp_path / "kg", TRIPLES)
    with (folder / "test.txt").open("a") as file:
        file.write("stranger\tbased_in\tcity0\n")
    write_split_folder(split := load_split(folder), tmp_path / "again")
    again = load_split(tmp_path / "again").sets["test"]
    assert (again.missed, again.digest) == (1, split.sets["test"].digest)
