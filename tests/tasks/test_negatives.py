from collections import Counter
from itertools import product

import networkx as nx
import numpy as np
import pytest
from scipy.stats import chisquare

from link_moe import LinkMoeError
from link_moe.tasks.space import PairSpace
from tests.support import as_set, graph_of

EDGES = [(0, 3), (4, 1), (2, 5), (0, 6)]
SIDE = [False] * 3 + [True] * 4


@pytest.mark.parametrize(
    ("directed", "side", "types"), list(product([False, True], [None, SIDE], [None, [0, 1, 1, 0]]))
)
@pytest.mark.parametrize("count", [1, 3000], ids=["by rejection", "by listing"])
def test_every_allowed_pair_is_drawn_equally_often_and_no_other(directed, side, types, count):
    graph = graph_of(EDGES, 7, directed=directed, side=side, edge_type=types)
    links = {(*edge, *([types[index]] if types else [])) for index, edge in enumerate(EDGES)}
    allowed = {
        (u, v, *relation)
        for u, v, relation in product(range(7), range(7), [(0,), (1,)] if types else [()])
        if (u != v if directed else u < v) and (side is None or side[u] != side[v])
        if (u, v, *relation) not in links and (directed or (v, u, *relation) not in links)
    }
    rng = np.random.default_rng(0)
    draws = [PairSpace(graph).sample(count, rng) for _ in range(1 if count > 1 else 12 * len(allowed))]
    drawn = Counter(tuple(row) for pairs in draws for row in pairs.array().tolist())
    assert {len(pairs) for pairs in draws} == {count}
    assert set(drawn) == allowed
    assert chisquare(list(drawn.values())).pvalue > 1e-3
    assert PairSpace(graph).count() == len(allowed)


@pytest.mark.parametrize(("count", "expected"), [(1500, 1500), (10**6, 4950 - 99)])
def test_distinct_draws(count, expected):
    drawn = PairSpace(graph_of(nx.path_graph(100).edges)).sample(count, np.random.default_rng(0), distinct=True)
    assert len(drawn) == len(as_set(drawn)) == expected


def test_a_complete_graph_is_refused_and_a_nearly_complete_one_does_not_hang():
    edges = list(nx.complete_graph(200).edges)
    assert as_set(PairSpace(graph_of(edges[1:])).sample(50, np.random.default_rng(0))) == {edges[0]}
    with pytest.raises(LinkMoeError, match="no missing link"):
        PairSpace(graph_of(edges)).sample(1, np.random.default_rng(0))
