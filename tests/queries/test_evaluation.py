import re

import numpy as np
import pytest
import torch
from scipy.stats import rankdata

from link_moe import LinkMoeError
from link_moe.progress import logged_progress
from link_moe.queries.evaluation import (
    NEGATED_SHAPES,
    SHAPES,
    Case,
    baselines,
    case_metrics,
    held_out_cases,
    metric_table,
    sample_cases,
)
from link_moe.queries.syntax import Step, bottom_up
from tests.queries.support import brute_force, links_of, named, random_triples

KNOWN, TRUE = random_triples(0)
STANDARD = {
    **{"1p": "P", "2p": "PP", "3p": "PPP", "2i": "P&P", "3i": "P&P&P", "ip": "(P&P)P", "pi": "PP&P", "2u": "P|P"},
    **{"up": "(P|P)P", "2in": "P&!P", "3in": "P&P&!P", "inp": "(P&!P)P", "pin": "PP&!P", "pni": "!PP&P"},
}


@pytest.fixture(scope="module")
def cases():
    return sample_cases(links_of(KNOWN), links_of(TRUE), 4, seed=0)


def test_each_shape_is_drawn_with_its_easy_and_hard_answers(cases):
    assert list(cases) == list(STANDARD)
    for shape, drawn in cases.items():
        assert len({case.query for case in drawn}) == 4
        for query, easy, hard in drawn:
            outline = re.sub(r"(->|<-) r\d", "P", str(query)).replace("and", "&").replace("or", "|")
            assert re.sub(r"e\d+| ", "", outline.replace("not", "!")) == STANDARD[shape]
            before, after = brute_force(query, KNOWN), brute_force(query, TRUE)
            assert (named(easy), named(hard)) == (before, after - before)
            assert after - before
            assert bool(before - after) == (shape in NEGATED_SHAPES)
            for step in bottom_up(query):
                if isinstance(step, Step) and isinstance(step.source, Step):
                    assert (step.source.relation, step.source.inverse) != (step.relation, not step.inverse)


def test_the_seed_fixes_the_queries():
    def drawn(seed):
        found = held_out_cases("ip", links_of(KNOWN), links_of(TRUE), 5, np.random.default_rng(seed))
        return [case.query for case in found]

    assert drawn(1) == drawn(1) != drawn(2)


def test_the_sampler_gives_up_on_shapes_that_the_graph_lacks():
    known, held_out = {("e0", "r0", "e1")}, {("e2", "r0", "e3")}
    found = sample_cases(links_of(known), links_of(known | held_out), 3, seed=0)
    assert {shape: {str(case.query) for case in drawn} for shape, drawn in found.items()} == {
        "1p": {"e2 -> r0", "e3 <- r0"}
    }
    with pytest.raises(LinkMoeError, match="no query was found"):
        sample_cases(links_of(known), links_of(known), 1, seed=0)


def test_ranks_are_filtered_and_ties_are_realistic():
    rng = np.random.default_rng(0)
    for _ in range(20):
        scores, kind = rng.integers(6, size=30).astype(float), rng.permutation(np.arange(30) % 5)
        ranks = np.array([rankdata(-np.append(own, scores[kind > 1]))[0] for own in scores[kind == 1]])
        case = Case(SHAPES["1p"], torch.tensor(kind == 0), torch.tensor(kind == 1))
        expected = [np.mean(1 / ranks), *(np.mean(ranks <= k) for k in (1, 3, 10))]
        assert case_metrics(case, torch.tensor(scores)) == pytest.approx(expected)


def test_the_table_puts_a_perfect_method_at_one_and_traversal_at_chance(cases):
    known = links_of(KNOWN)
    table = metric_table(cases, {"perfect": links_of(TRUE).follow} | baselines(known), known, logged_progress)
    table = table.set_index(["method", "shape"])
    assert (table.loc["perfect", ["mrr", "hits@1"]] == 1).all(axis=None)
    for shape, drawn in cases.items():
        rivals = np.array([int((~(case.easy | case.hard)).sum()) for case in drawn])
        assert table.mrr["traversal", shape] == pytest.approx(np.mean(1 / (1 + rivals / 2)))
    negated = table.loc["popularity"].loc[list(NEGATED_SHAPES)]
    assert table.loc["popularity", "negated"].tolist() == pytest.approx([20, *negated.mean().iloc[1:]])
    assert table.queries["popularity", "positive"] == 36


def test_popularity_ranks_by_the_relations_links_and_then_by_all_links():
    known = links_of({("e0", "r0", "e1"), ("e2", "r0", "e1"), ("e0", "r0", "e3"), ("e4", "r1", "e0")})
    ranked = baselines(known)["popularity"](torch.zeros(24, dtype=torch.float64), 0)
    assert ranked.argsort(descending=True)[:3].tolist() == [1, 3, 0]
    assert ranked.max() < 1
