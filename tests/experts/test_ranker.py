import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch

import link_moe
from link_moe import Pairs
from link_moe.experts.blueprints import blueprint_of
from link_moe.experts.trainable import Ranker
from tests.experts.support import built
from tests.support import as_set, awkward_graph, graph_of, quick


def test_the_rankers_folds_hide_their_links_and_cover_them_all():
    _, graph = awkward_graph(2)
    links, folds = as_set(graph.links), list(built(Ranker(), graph).method.folds(graph, np.random.default_rng(0)))
    assert len(folds) == 20
    assert sorted(Pairs.concat(*(fold.links for fold in folds)).array().tolist()) == sorted(map(list, links))
    for fold in folds:
        assert as_set(fold.graph.links) == links - as_set(fold.links)
        assert not as_set(fold.non_links) & links
        assert fold.weight.sum() == pytest.approx(40 * 39 / 2 - len(links))


def test_the_rankers_folds_follow_its_limits():
    expert, (_, graph) = Ranker(), awkward_graph(2)
    expert.construct(blueprint_of(graph.shape) | {"limits": {"folds": 3, "links_per_fold": 2}})
    assert [len(fold.links) for fold in expert.method.folds(graph, np.random.default_rng(0))] == [2, 2, 2]


def test_a_timed_fold_is_what_came_next_among_the_nodes_that_had_arrived():
    edges = np.random.default_rng(0).permutation(np.sort(nx.barabasi_albert_graph(200, 2, seed=0).edges))
    graph, time = graph_of(edges, edge_time=range(len(edges))), {(u, v): at for at, (u, v) in enumerate(edges)}
    folds = list(built(Ranker(), graph).method.folds(graph, np.random.default_rng(0)))
    assert len({fold.graph.num_links for fold in folds}) == 10
    for fold in folds:
        assert max(map(time.get, as_set(fold.graph.links))) < min(map(time.get, as_set(fold.links)))
        assert fold.graph.degree[Pairs.concat(fold.links, fold.non_links).array()].all()


@pytest.mark.slow
def test_the_ranker_learns_that_links_come_in_bursts():
    """Each node is awake for a while, and a link joins two that are. Only the times tell who still is."""
    rng = np.random.default_rng(0)
    wakes = rng.uniform(-0.4, 1, 400)
    awake = {time: np.flatnonzero((wakes < time) & (time < wakes + 0.4)) for time in np.linspace(0, 1, 3000)}
    rows = [(*rng.choice(nodes, 2, replace=False), time) for time, nodes in awake.items()]
    links = pd.DataFrame(rows, columns=["source", "target", "when"])
    metrics = link_moe.fit(links, time="when", **quick("ranker")).metrics["test"]
    assert metrics["ranker"]["auroc"] > max(0.93, *(metrics[name]["auroc"] + 0.05 for name in ("katz", "ppr", "ra")))


@pytest.mark.slow
def test_links_that_are_always_returned_are_recommended_back():
    rng = np.random.default_rng(0)
    pairs = np.array(nx.gnm_random_graph(200, 800, seed=0).edges)
    hidden, kept = np.split(rng.permutation(np.vstack([pairs, pairs[:, ::-1]])), [160])
    top = link_moe.fit(kept, directed=True, **quick("ranker", "buddy")).recommend(top=160)
    right = len({*map(tuple, hidden.tolist())} & {*zip(top.source.map(int), top.target.map(int), strict=True)})
    assert right > 110  # of about 144 whose reverse is kept
    assert 1 / 1.5 < top.probability.sum() / right < 1.5
    assert set(top.experts[top.reverse_is_link]) == {"ranker 1.00"}


def test_batches_are_drawn_and_learned_on_the_device():
    """A tensor on the meta device has no values, so any read fails."""
    expert, (_, graph) = Ranker(steps=2, most_folds=1), awkward_graph(2)
    built(expert, graph).pretrain(graph)
    expert.to("meta").log = lambda *_, **__: None
    batches = list(expert.training_batches(graph, np.random.default_rng(0)))
    assert [part.is_meta for batch in batches for part in batch] == [True] * 8
    expert.training_step(batches[0]).backward()
    assert all(each.grad.is_meta for each in expert.parameters())


def test_features_far_outside_what_was_learned_from_give_no_wild_score():
    _, graph = awkward_graph(0)
    ranker = built(Ranker(most_folds=2), graph)
    ranker.pretrain(graph)
    far, farther = (ranker.standardise.mean + spreads * ranker.standardise.spread for spreads in (1e4, 1e6))
    assert torch.equal(*(ranker._member_scores(rows[None]) for rows in (far, farther)))
    seen = ranker._examples.non_links
    assert torch.equal(ranker._member_scores(seen), ranker.ensemble(ranker.standardise(seen)))
