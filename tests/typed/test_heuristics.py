from collections import defaultdict
from itertools import product

import networkx as nx
import numpy as np
import pytest

from link_moe.experts.ranker_groups import TripleMethod
from link_moe.heuristics import paths
from link_moe.heuristics.pair_features import Memory, PairFeatures
from link_moe.heuristics.rules import rules_of
from link_moe.heuristics.triple_scores import TripleHeuristics
from tests.typed.graphs import random_triples, typed_graph, typed_pairs

EVERY = list(product(range(12), range(3), range(12)))


@pytest.mark.parametrize("seed", range(3))
def test_rule_confidences_match_paths_listed_by_networkx(seed):
    triples, reference = random_triples(seed, count=22), nx.MultiDiGraph()
    reference.add_nodes_from(range(12))
    for h, r, t in triples:
        reference.add_edges_from([(h, t, r), (t, h, r + 3)])
    joined = defaultdict(set)
    for h, t in product(range(12), repeat=2):
        loops = [[(h, h, kind)] for kind in reference.get_edge_data(h, h, default={})]
        for path in loops if h == t else nx.all_simple_edge_paths(reference, h, t, cutoff=4):
            joined[tuple(kind for *_, kind in path)].add((h, t))
    expected = defaultdict(lambda: [0.0] * 3)
    for pairs, r in product(joined.values(), range(3)):
        confidence = sum((h, r, t) in triples for h, t in pairs) / (len(pairs) + 3)
        for h, t in pairs:
            expected[h, r, t].append(confidence)

    found = rules_of(typed_graph(triples)).describe(typed_pairs(EVERY))[:, :3]

    np.testing.assert_allclose(found, [sorted(expected[each], reverse=True)[:3] for each in EVERY], atol=1e-6)


def test_too_many_paths_lose_those_through_the_best_linked_entities(monkeypatch):
    hub, chain = [(0, 0, leaf) for leaf in range(1, 8)], [(8, 1, 9), (9, 1, 10), (10, 1, 11)]
    monkeypatch.setattr(paths, "_MOST_WALKS", (30, 30, 30))
    found = paths.Paths(typed_graph(hub + chain))
    assert (found.rows(typed_pairs([(1, 0, 2), (8, 0, 11), (0, 0, 7)])) >= 0).tolist() == [False, True, True]


def test_typed_degrees_and_frequencies_match_counting():
    triples = random_triples(0)
    counted = {
        "head_degree": [1 + sum(each[:2] == (h, r) for each in triples) for h, r, _ in EVERY],
        "tail_degree": [1 + sum(each[1:] == (r, t) for each in triples) for _, r, t in EVERY],
        "frequency": [(1 + sum(each[1] == r for each in triples)) / len(triples) for _, r, _ in EVERY],
    }
    counted["popularity"] = np.multiply(counted["head_degree"], counted["tail_degree"])
    for name, expected in counted.items():
        found = TripleHeuristics().column(name, typed_graph(triples), typed_pairs(EVERY))
        np.testing.assert_allclose(np.exp(found), expected)


def test_the_pair_features_do_not_change_when_entities_are_renamed():
    triples, name = random_triples(1), np.random.default_rng(0).permutation(12)
    memory = Memory.of(typed_graph(random_triples(2)))
    features = PairFeatures(TripleMethod.blocks_for(typed_graph(triples).shape))
    found = [
        features.prepare(typed_graph([(to[h], r, to[t]) for h, r, t in triples]), memory)(
            typed_pairs((to[h], r, to[t]) for h, r, t in EVERY)
        )
        for to in (np.arange(12), name)
    ]
    assert found[0].shape == (len(EVERY), len(features.columns))
    np.testing.assert_allclose(*found, atol=1e-5)
