import networkx as nx
import pandas as pd
import pytest

from link_moe import LinkMoeError
from link_moe.data.pair_set import Role
from link_moe.data.reading import Reading
from link_moe.data.sources import load_split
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
    splits = [load_split(source, reading=Reading(relation=column)) for source, column in forms]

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
        (table, Reading(relation="sort"), "no column 'sort' for --relation"),
        (table, Reading(relation="kind", source="kind"), "need different columns"),
        (table, Reading(relation="kind", bipartite=True), "--bipartite does not apply to typed links"),
        (split_folder, Reading(relation="kind"), "--relation does not apply to a split folder"),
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
