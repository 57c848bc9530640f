import itertools
import math
import re

import numpy as np
import pytest
import torch

from link_moe.queries import beam as beam_module
from link_moe.queries.beam import Beam, answer_table
from link_moe.queries.evaluation import SHAPES, answered_queries
from link_moe.queries.fuzzy import FuzzySets
from link_moe.queries.logic import truths
from link_moe.queries.syntax import Step, parse
from tests.queries.support import ENTITIES, NAMES, brute_force, dense, links_of, named, random_query, random_triples

LINK = re.compile(r"(\w+) -\[(\w+)\]-> (\w+)(?: \(predicted (.+)\))?")


def engine(name, known, table, width):
    """The projection and the beam of an engine whose predictor reads `table` [2 R, N, N]."""
    if name == "beam":
        beam = Beam(links_of(known), lambda sources, relation: table[relation, sources], width)
        return beam.project, beam
    sets = FuzzySets(links_of(known), lambda sources, relation: (sources[:, :, None] * table[relation]).amax(dim=1))
    return sets.project, sets.beam(width)


def noise():
    forward = 0.01 + 0.9 * torch.rand(3, len(ENTITIES), len(ENTITIES), dtype=torch.float64) ** 4
    return torch.cat([forward, forward.transpose(1, 2)])


def queries_of_every_shape(triples, seed, each=2):
    rng, links = np.random.default_rng(seed), links_of(triples)
    drawn = [found for shape in SHAPES for found in itertools.islice(answered_queries(shape, links, 100, rng), each)]
    assert len(drawn) == 14 * each
    return [query for query, _ in drawn] + [random_query(rng, 3) for _ in range(5 * each)]


@pytest.mark.parametrize("name", ["beam", "fuzzy"])
@pytest.mark.parametrize("seed", range(3))
def test_a_perfect_predictor_gives_exactly_the_true_answers_even_through_a_beam_of_one(name, seed):
    known, true = random_triples(seed)
    project, beam = engine(name, known, dense(true), width=1)
    widest = unproved = 0
    for query in queries_of_every_shape(true, seed):
        found = truths(query, NAMES, project)
        assert named(found[query] == 1) == named(found[query] > 0) == brute_force(query, true), query
        table = answer_table(query, project, beam, top=100)
        assert set(table.answer[table.score > 0]) == brute_force(query, true)
        assert set(table.answer[table.proved]) == brute_force(query, known)
        widest = max([widest, *(found[node.source].sum() for node in found if isinstance(node, Step))])
        unproved += (~table.proved).sum()
    assert widest > 5
    assert unproved > 20


@pytest.mark.parametrize("name", ["beam", "fuzzy"])
def test_a_poor_predictor_loses_no_proved_answer_and_proves_no_other(name):
    known, true = random_triples(3)
    project, beam = engine(name, known, noise(), width=1)
    for query in queries_of_every_shape(true, 3, each=1):
        table = answer_table(query, project, beam, top=100)
        assert set(table.answer[table.proved]) == brute_force(query, known)
        assert table.score.is_monotonic_decreasing
        assert not table.chain[table.proved].str.contains("predicted").any()
        if "not" not in str(query):
            assert (table.proved == (table.score == 1)).all()


def test_a_wide_beam_finds_the_best_assignment_of_the_variables():
    (known, _), table = random_triples(4, count=60), noise()
    atoms = table.maximum(dense(known))
    every_path = atoms[0, 2][:, None, None] * atoms[4][:, :, None] * atoms[2][None]
    query = parse("e2 -> r0 <- r1 -> r2")
    wide, narrow = (truths(query, NAMES, engine("beam", known, table, width)[0])[query] for width in (24, 1))
    torch.testing.assert_close(wide, every_path.amax(dim=(0, 1)))
    assert (narrow <= wide).all()
    assert (narrow < wide).any()


@pytest.mark.parametrize("name", ["beam", "fuzzy"])
def test_a_chain_is_made_of_known_and_marked_links_that_imply_the_answer(name):
    (known, true), scores = random_triples(5, count=100), noise()
    project, beam = engine(name, known, scores, width=3)
    marked = 0
    for query in queries_of_every_shape(true, 5, each=1):
        for row in answer_table(query, project, beam, top=12).itertuples():
            links = [LINK.fullmatch(part).groups() for part in row.chain.split("; ") if "-[" in part]
            for head, relation, tail, chance in links:
                assert ((head, relation, tail) in known) == (chance is None)
                if chance:
                    given = scores[NAMES.relations[relation], NAMES.entities[head], NAMES.entities[tail]]
                    assert float(chance) == pytest.approx(float(given), rel=1e-3)
                    marked += 1
            if "not" not in str(query):
                assert row.answer in brute_force(query, {link[:3] for link in links})
    assert marked > 100


def test_the_beams_chain_is_the_one_that_earned_the_score():
    project, beam = engine("beam", random_triples(6, count=60)[0], noise(), width=3)
    table = answer_table(parse("(e1 -> r0 and e2 <- r1) -> r2 <- r0"), project, beam, top=100)
    assert len(table) == len(ENTITIES)
    for row in table.itertuples():
        chances = re.findall(r"predicted ([^)]+)", row.chain)
        assert math.prod(map(float, chances)) == pytest.approx(row.score, rel=2e-3)


def test_a_negation_is_named_in_the_chain():
    known = {("e0", "r0", "e1"), ("e0", "r0", "e2"), ("e2", "r1", "e3")}
    project, beam = engine("beam", known, torch.full((6, 24, 24), 0.25, dtype=torch.float64), width=3)
    table = answer_table(parse("e0 -> r0 and not e3 <- r1"), project, beam, top=100)
    assert table.iloc[0].tolist() == ["e1", 0.75, True, "e0 -[r0]-> e1; e1 not in (e3 <- r1)"]
    assert "e2" not in set(table.answer)


def test_a_step_past_the_limit_warns_and_still_follows_every_known_link(monkeypatch, caplog):
    monkeypatch.setattr(beam_module, "MOST_SCORES_PER_STEP", 2 * len(ENTITIES))
    known, asked = random_triples(7)[0], []
    beam = Beam(links_of(known), lambda sources, _: asked.extend(sources) or torch.zeros(len(sources), 24), 1)
    query = parse("(not e0) -> r1")
    assert named(truths(query, NAMES, beam.project)[query]) == brute_force(query, known)
    assert len(asked) == 2
    assert "predicted from 2 of them only" in caplog.text
