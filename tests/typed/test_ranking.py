from math import comb

import numpy as np
import pytest
import torch

from link_moe.tasks import triples as triple_task
from link_moe.tasks.metrics import evaluate, link_ranks
from link_moe.tasks.ranking import Role
from link_moe.tasks.triple_negatives import drawn_by_importance
from link_moe.tasks.triples import ranked_triples
from tests.typed.graphs import random_triples, typed_graph, typed_pairs


def scores_of(ranking_set, table):
    head, tail, relation = ranking_set.pairs.array().T
    return torch.from_numpy(table[head, relation, tail])


@pytest.mark.parametrize("seed", range(5))
def test_ranks_are_filtered_in_both_directions_with_ties_as_halves(seed):
    triples, table = random_triples(seed), np.random.default_rng(seed).integers(4, size=(12, 3, 12)).astype(float)
    held_out = triples[::5]
    graph = typed_graph([triple for triple in triples if triple not in held_out])
    ranking_set = ranked_triples("test", graph, typed_pairs(held_out), typed_graph(triples), missed=2)
    ranks, among_50 = [], []
    for h, r, t in held_out:
        for others in ([(h, r, e) for e in range(12)], [(e, r, t) for e in range(12)]):
            theirs = [table[each] for each in others if each not in triples]
            ranks.append(1 + sum(1 if each > table[h, r, t] else (each == table[h, r, t]) / 2 for each in theirs))
            p = (ranks[-1] - 1) / len(theirs)
            among_50.append(sum(comb(49, i) * p**i * (1 - p) ** (49 - i) for i in range(10)))

    found, total = evaluate(ranking_set, scores_of(ranking_set, table)), len(ranks) + 4

    assert link_ranks(ranking_set, scores_of(ranking_set, table)).flatten().tolist() == ranks
    assert found["mrr"] == pytest.approx(sum(1 / rank for rank in ranks) / total)
    assert found["hits@3"] == pytest.approx(sum(rank <= 3 for rank in ranks) / total)
    assert found["hits@10_of_50"] == pytest.approx(sum(among_50) / total)
    assert "hits@20" not in found
    with pytest.raises(ValueError, match="not finite"):
        evaluate(ranking_set, scores_of(ranking_set, table * np.nan))


def test_a_large_graph_is_validated_on_weighted_rivals_that_give_the_same_ranks_on_average(monkeypatch):
    triples = random_triples(0, entities=600, count=700)
    graph, whole = (typed_graph(part, 600) for part in (triples[40:], triples))
    table = np.random.default_rng(0).random((600, 3, 600))
    exact = ranked_triples("valid", graph, typed_pairs(triples[:40]), whole)
    monkeypatch.setattr(triple_task, "_MOST_FOR_VALIDATION", 12_000)
    monkeypatch.setattr(triple_task, "_MOST_FOR_TESTING", 12_000)
    sampled, tested = (ranked_triples(name, graph, typed_pairs(triples[:40]), whole) for name in ("valid", "test"))

    assert len(sampled) < len(exact) / 2
    means = [link_ranks(each, scores_of(each, table)).mean().item() for each in (sampled, exact)]
    assert means[0] == pytest.approx(means[1], rel=0.04)
    assert (len(tested.rows(Role.POSITIVE)), set(tested.weight)) == (10, {1})


@pytest.mark.parametrize("count", [3, 9])
def test_rivals_drawn_by_importance_are_unbiased(count):
    importance = np.tile([5, 1, 0, 0.5, 0.5, 2], (20_000, 1))
    columns, weight = drawn_by_importance(importance, count, np.random.default_rng(0))
    np.testing.assert_allclose(np.bincount(columns.ravel(), weight.ravel()) / 20_000, [1, 1, 0, 1, 1, 1], atol=0.06)
