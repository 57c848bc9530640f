import networkx as nx
import numpy as np
import pandas as pd
import pytest

import link_moe
from link_moe import LinkMoeError
from link_moe.io.sources import load_split
from link_moe.tasks import weights
from link_moe.tasks.dataset import ReadOptions
from tests.io.support import dataset_of
from tests.support import quick, write_rows


def heavy_triangles(seed=0):
    """Heavy links lie within groups, and as many light ones fall anywhere."""
    groups = nx.planted_partition_graph(40, 10, 0.55, 0, seed)
    noise = nx.gnm_random_graph(400, 3000, seed)
    rows = [(*ends, 1) for ends in noise.edges if not groups.has_edge(*ends)] + [(*ends, 30) for ends in groups.edges]
    return pd.DataFrame(rows, columns=["source", "target", "weight"])


def weights_of(split, graph):
    ends = split.nodes.ids[graph.links.array()].tolist()
    return dict(zip(map(frozenset, ends), graph.link_weights.tolist(), strict=True))


@pytest.fixture
def always_kept(monkeypatch):
    monkeypatch.setattr(weights, "_are_useful", lambda *_: True)


def test_weights_are_kept_only_where_they_help():
    links = heavy_triangles()
    assert load_split(links).graph.link_weights is not None
    shuffled = links.assign(weight=np.random.default_rng(0).permutation(links.weight))
    plain = load_split(links, reading=ReadOptions(weight="none")).graph
    assert load_split(shuffled).graph.digest == plain.digest


@pytest.mark.parametrize("name", ["Weight", "count", "combined_score", "RATING", "confidence"])
def test_repeated_rows_add_up(always_kept, name):
    links = heavy_triangles()[::20]
    again = links[:9].rename(columns={"source": "target", "target": "source"}).assign(weight=0.5)
    split = load_split(pd.concat([links, again]).rename(columns={"weight": name}))
    expected = {frozenset(map(str, row[:2])): row[2] + 0.5 * (turn < 9) for turn, row in enumerate(links.to_numpy())}
    assert weights_of(split, split.serving_graph) == expected


def test_a_named_column_must_hold_weights():
    with pytest.raises(LinkMoeError, match="is no weight"):
        load_split(heavy_triangles().assign(cost=-1), reading=ReadOptions(weight="cost"))


def test_held_out_weights_reach_no_score():
    links = heavy_triangles()
    split = load_split(links)
    trained = weights_of(split, split.graph)
    is_held_out = np.array([frozenset(map(str, row)) not in trained for row in links.to_numpy()[:, :2]])
    other = links.copy()
    other.loc[is_held_out, "weight"] = 100 * np.random.default_rng(0).permutation(links.weight[is_held_out])
    first, second = (link_moe.fit(each, **quick("ranker", "wra", "rp3beta")) for each in (links, other))
    for expert in first.experts:  # `score` serves on all the links, so these are the logits behind the figures
        np.testing.assert_array_equal(*(each._run.logits(expert, "test") for each in (first, second)))
    assert first.metrics == second.metrics
    assert first.metrics["test"]["wra"]["expected_mrr"] > 1.3 * first.metrics["test"]["ra"]["expected_mrr"]


def test_the_weighted_heuristics_are_the_dense_sums(always_kept):
    links = heavy_triangles().query("source < 100 and target < 100")
    mixture = link_moe.fit(links, **quick("wcn", "wra"))
    strength = nx.to_numpy_array(nx.from_pandas_edgelist(links, edge_attr=True), range(100)) ** 0.5
    strength /= strength[strength > 0].mean()
    pairs, linked = np.array(list(nx.non_edges(nx.from_pandas_edgelist(links))))[::9], strength > 0
    for name, share in (("wcn", 1), ("wra", 1 / strength.sum(axis=1).clip(1e-9))):
        expected = ((strength * share) @ linked + (linked * share) @ strength)[tuple(pairs.T)] / 2
        np.testing.assert_allclose(mixture.score(pairs, expert=name).score, np.log(expected + 1e-3), atol=1e-4)


@pytest.mark.parametrize(
    ("separator", "cells"),
    [(",", ['"1,200.5"', "950", "N/A"]), (";", ["1.200,5", "950", ""]), ("\t", ["1200,5", "950", "-"])],
)
def test_weights_as_people_write_them(tmp_path, separator, cells):
    rows = [(f"a{turn}", f"a{turn + 1}", cell) for turn, cell in enumerate(cells)]
    path = write_rows(tmp_path / "links.csv", rows, separator.join(["source", "target", "count"]), separator)
    assert dataset_of(path).links.weight.tolist() == [1200.5, 950, 0]
