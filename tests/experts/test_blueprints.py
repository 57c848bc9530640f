"""What an expert stores of the data and of the features that it read."""

import json

import pytest
import torch

from link_moe import GraphShape, LinkMoeError
from link_moe.experts.blueprints import blueprint_of, shape_of
from link_moe.experts.heuristic import Katz
from link_moe.experts.ranker import Ranker
from link_moe.heuristics.resemblance import Direction, Resemblance
from link_moe.heuristics.scores import LinkHeuristics
from link_moe.heuristics.similarity import Similarity
from link_moe.heuristics.structure import Recency, Structure

SHAPE = GraphShape(40, num_features=3, directed=True, timed=True, num_links=100)
LARGEST = {"katz_steps": 4, "ppr_tolerance": 1e-3, "folds": 3, "links_per_fold": 50_000, "rival_share": 0.1}
LARGEST |= {"all_hubs_up_to": 6000, "busiest_voter": 6000, "references": 500, "compact_views": True}


def constructed(kind, blueprint):
    expert = kind()
    expert.construct(json.loads(json.dumps(blueprint)))
    return expert


def test_the_keys_are_those_of_the_stored_format():
    sizes = {"num_nodes": 40, "num_features": 3, "num_relations": 0, "num_links": 100}
    assert blueprint_of(SHAPE) == sizes | {"directed": True, "timed": True}
    assert shape_of(blueprint_of(SHAPE)) == SHAPE


def test_a_ranker_records_its_blocks_and_is_rebuilt_with_their_limits():
    blueprint = constructed(Ranker, blueprint_of(SHAPE)).blueprint
    names = [record["name"] for record in blueprint["pair_features"]]
    assert names == ["structure", "resemblance", "similarity", "lookalikes", "direction", "recency"]
    blueprint["pair_features"][1]["limits"]["hubs"] = 7
    del blueprint["pair_features"][2:]
    assert constructed(Ranker, blueprint).features.blocks == [Structure(), Resemblance(7, 50_000)]


@pytest.mark.parametrize("kind", [Ranker, Katz])
def test_a_version_that_this_release_lacks_is_refused(kind):
    blueprint = constructed(kind, blueprint_of(SHAPE)).blueprint
    (blueprint["heuristics"] if kind is Katz else blueprint["pair_features"][0])["version"] = 99
    with pytest.raises(LinkMoeError, match="version 99 of the pair features"):
        constructed(kind, blueprint)


def test_a_budget_of_the_first_format_becomes_each_models_limits():
    old = {"num_nodes": 40, "num_features": 3, "num_relations": 0, "directed": True, "timed": True, "budget": LARGEST}
    ranker, voting = constructed(Ranker, old), (1024, 6000, 6000)
    *blocks, last = ranker.features.blocks
    assert blocks == [Structure(1e-3, True), Resemblance(*voting), Similarity(500, True), Direction(*voting)]
    assert isinstance(last, Recency)
    assert ranker.method.limits == {"folds": 3, "links_per_fold": 50_000, "restraint": 1}
    assert constructed(Katz, old).heuristics == LinkHeuristics(4, 1e-3)


@pytest.mark.parametrize("num_relations", [0, 2])
def test_a_rankers_weights_load_under_their_first_names(num_relations):
    first, second = (constructed(Ranker, blueprint_of(GraphShape(40, 3, num_relations))) for _ in range(2))
    renamed = {"ensemble.": "committee.", "method.": "memory." if num_relations else ""}
    old = {"shift": torch.zeros(3), "scale": torch.ones(3), "basis": torch.zeros(3, 3)}
    for key, value in first.state_dict().items():
        owner, dot, rest = key.partition(".")
        old[renamed.get(owner + dot, owner + dot) + rest] = value
    second.load_state_dict(old)
    torch.testing.assert_close(second.state_dict(), first.state_dict())
