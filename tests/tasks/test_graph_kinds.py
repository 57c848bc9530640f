import logging
from itertools import combinations, permutations, product

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from link_moe import LinkDataModule, LinkMoeError
from link_moe.graph.nodes import NodeIds
from link_moe.io.sources import load_split
from link_moe.run.storage import read_nodes, write_nodes
from link_moe.tasks.dataset import ReadOptions
from link_moe.tasks.ranking import Role
from tests.io.split_support import DRUGS, frame, named, named_part, timed_rows
from tests.support import RING, write_rows

DIRECTED, BIPARTITE, TIMED = ReadOptions(directed=True), ReadOptions(bipartite=True), ReadOptions(time="time")


def sampled(split):
    """Every pair that is not meant to be a link."""
    roles = (Role.NEGATIVE, Role.POOL)
    return set().union(*(named_part(split, name, role) for name in split.sets for role in roles))


@pytest.mark.parametrize("seed", range(10))
def test_a_link_and_its_reverse_go_to_the_same_part(seed):
    links = set(RING) | {row[::-1] for row in RING[::2]}
    split = load_split(frame(links), seed=seed, reading=DIRECTED)
    parts = [named(split, split.graph.links), *(named_part(split, name) for name in ("valid", "test"))]
    assert set().union(*parts) == links == named(split, split.serving_graph.links)
    assert (len(parts[1]) - 4, len(parts[2]) - 9) in product((0, 1), repeat=2)
    for first, second in combinations(parts, 2):
        assert not set(map(frozenset, first)) & set(map(frozenset, second))


def test_the_reverse_of_a_directed_link_is_a_non_link():
    split = load_split(frame(RING), reading=DIRECTED)
    non_links = set(permutations(split.nodes.ids, 2)) - set(RING)
    assert (split.serving_graph.num_links, len(non_links)) == (60, 810)
    assert named_part(split, "test", Role.POOL) == non_links


def test_only_cross_pairs_are_negatives_of_a_two_sided_graph():
    links = {(f"d{i}", f"t{(i + step) % 10}") for i in range(10) for step in range(3)}
    cross = {(f"d{i}", f"t{j}") for i, j in product(range(10), repeat=2)}
    split = load_split(frame(links), reading=BIPARTITE)
    assert named(split, split.serving_graph.links) == links
    assert named_part(split, "test", Role.POOL) == cross - links
    assert sampled(split) <= cross - named(split, split.graph.links)


def test_each_side_has_its_own_ids(tmp_path):
    rows = [(u[1:], v[1:]) for u, v in DRUGS]
    split = load_split(frame(rows), reading=BIPARTITE)
    assert ("1", "1") in named(split, split.serving_graph.links) == set(rows)
    write_nodes(tmp_path / "nodes.json", split.nodes)
    nodes = read_nodes(tmp_path / "nodes.json", split.nodes.digest)
    assert nodes.side.tolist() == split.graph.side.tolist() == [False] * 20 + [True] * 20
    assert nodes.find(np.array([["1", "1"], ["2", "x"]], dtype=object)).tolist() == [[1, 21], [2, -1]]
    assert (nodes.find_one("1"), nodes.find_one("x"), NodeIds.numbered(3).find_one("1")) == ([1, 21], [], [1])
    assert nodes.digest != NodeIds(nodes.ids).digest


@pytest.mark.parametrize(
    ("rows", "two_sided"), [(DRUGS, True), (RING, False), ([("hub", f"s{leaf}") for leaf in range(40)], False)]
)
def test_a_graph_is_two_sided_where_no_id_is_in_both_columns_unless_it_is_a_star(rows, two_sided):
    graph = load_split(frame(rows)).serving_graph
    assert (graph.num_links, graph.side is not None) == (len(rows), two_sided)


def test_a_node_with_features_and_no_link_is_known():
    names = ["lone", *sorted({u for u, _ in RING}, reverse=True)]
    split = load_split(frame(RING), pd.DataFrame({"id": names, "x": np.arange(31) / 2}))
    rows = split.nodes.find(np.array(names, dtype=object))
    assert split.serving_graph.degree[rows].tolist() == [0] + [4] * 30
    assert split.graph.x[rows, 0].diff().min() > 0


def test_a_node_that_the_format_lists_without_links_is_known():
    network = nx.Graph(RING)
    network.add_node("lone")
    assert set(load_split(network).nodes.ids) == set(network)


def test_a_feature_row_needs_exactly_one_side(caplog):
    table = pd.DataFrame({"id": [*dict.fromkeys(np.ravel(DRUGS)), "lone"], "x": np.arange(41) / 2})
    assert load_split(frame(DRUGS), table, reading=BIPARTITE).graph.x.shape[0] == 40
    assert "left out 1 id in no link" in caplog.text
    with pytest.raises(LinkMoeError, match=r"'d3' names a source and a target.*own table"):
        load_split(frame([*DRUGS, ("d0", "d3")]), table, reading=BIPARTITE)


def test_a_timed_graph_trains_on_the_past(caplog):
    caplog.set_level(logging.INFO)
    rows = timed_rows()
    repeats = [(v, u, 1e6) for u, v, _ in rows[:30]]
    split = load_split(frame((repeats + rows)[::-1]), reading=TIMED)
    links = [(u, v) for u, v, _ in rows]
    present = set(np.ravel(links[:170]))
    assert named(split, split.graph.links) == set(links[:170])
    assert named_part(split, "valid") == {link for link in links[170:180] if set(link) <= present}
    assert named_part(split, "test") == {link for link in links[180:] if set(link) <= present}
    assert "1 of 10 validation links and 2 of 20 test links touch a node with no training link" in caplog.text
    assert set(np.ravel(list(sampled(split)))) == present
    assert not (named_part(split, "valid", Role.NEGATIVE) | named_part(split, "test", Role.NEGATIVE)) & set(links)
    whole = split.serving_graph
    assert set(zip(*split.nodes.ids[whole.links.array().T], whole.link_times, strict=True)) == set(rows)


@pytest.mark.parametrize(("per_time", "trained"), [(24, 168), (70, 70)])
def test_links_of_equal_time_stay_together(per_time, trained):
    rows = [(u, v, place // per_time) for place, (u, v, _) in enumerate(timed_rows())]
    split = load_split(frame(rows), reading=TIMED)
    parts = [named(split, split.graph.links), *(named_part(split, name) for name in ("valid", "test"))]
    times = [{time for u, v, time in rows if (u, v) in part} for part in parts]
    assert max(times[0]) < min(times[1]) <= max(times[1]) < min(times[2])
    assert len(parts[0]) == trained


@pytest.mark.parametrize(
    ("rows", "reading", "message"),
    [
        ([(u, v, u < "n15") for u, v in RING], TIMED, "2 distinct times; at least 3"),
        ([(node, node + 1, node) for node in range(60)], TIMED, "too few later links.*3 of 3 validation links"),
        (list(product("abcdefg", "tuvwxyz")), BIPARTITE, "no missing link"),
        (list(permutations(range(8), 2)), DIRECTED, "no missing link"),
        (DRUGS[:19], BIPARTITE, "found 19 links; at least 20"),
    ],
)
def test_what_cannot_be_split_says_why(rows, reading, message):
    table = frame(rows).astype({"time": int}) if reading.time else frame(rows)
    with pytest.raises(LinkMoeError, match=message):
        load_split(table, reading=reading)


@pytest.mark.parametrize(
    "flag",
    [{"time": 3}, {"source": "a"}, {"target": 2}, {"directed": True}, {"bipartite": True}, {"encoding": "cp1252"}],
)
def test_a_flag_that_cannot_apply_is_refused(split_folder, flag):
    [name] = flag
    for source in ["demo", split_folder] if name in ("time", "source", "target") else ["demo"]:
        with pytest.raises(LinkMoeError, match=f"--{name} does not apply"):
            load_split(source, reading=ReadOptions(**flag))


def test_two_sides_take_no_direction():
    with pytest.raises(LinkMoeError, match="leave out --directed"):
        ReadOptions(directed=True, bipartite=True)


def test_the_data_module_passes_its_options_on(tmp_path):
    path, pairs = tmp_path / "links.csv", tmp_path / "pairs.csv"
    write_rows(path, [(time, f"é{v}", f"é{u}") for u, v, time in timed_rows()], "when,b,a")
    path.write_text(path.read_text("utf-8"), "cp1252")
    pairs.write_text("source,target\né7,é5\n", "cp1252")
    columns = {"source_column": "a", "target_column": 2, "time": "when", "encoding": "cp1252"}
    module = LinkDataModule(str(path), pairs=str(pairs), directed=True, negatives="heart", **columns)
    split = module.split
    assert named(split, split.graph.links) == {(f"é{u}", f"é{v}") for u, v, _ in timed_rows()[:170]}
    assert (split.graph.directed, split.negatives) == (True, "heart (generated)")
    assert named(split, module.predict_dataloader().batch.pairs) == {("é7", "é5")}
