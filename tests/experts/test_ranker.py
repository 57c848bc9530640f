import numpy as np

from link_moe import Pairs
from link_moe.experts.ranker import Ranker
from link_moe.graph import Budget, GraphShape
from tests.experts.support import built
from tests.support import as_set, awkward_graph


def test_the_rankers_folds_hide_their_links_and_cover_them_all():
    _, graph = awkward_graph(2)
    links, folds = as_set(graph.links), list(built(Ranker(), graph).folds(graph, np.random.default_rng(0)))
    assert len(folds) == 10
    assert sorted(Pairs.concat(*(hidden for _, hidden, _ in folds)).array().tolist()) == sorted(map(list, links))
    for rest, hidden, non_links in folds:
        assert as_set(rest.links) == links - as_set(hidden)
        assert not as_set(non_links) & links


def test_the_rankers_folds_follow_the_budget():
    expert, (_, graph) = Ranker(), awkward_graph(2)
    expert.build(GraphShape(40, budget=Budget(folds=3, links_per_fold=2)))
    assert [len(hidden) for _, hidden, _ in expert.folds(graph, np.random.default_rng(0))] == [2, 2, 2]
