"""What keeps a set of many pairs, or one on a graph of its own, affordable and right."""

import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest

import link_moe
from link_moe.experts.ranker import Ranker
from link_moe.io.sources import load_split
from link_moe.run import storage
from link_moe.run.caches import RunCaches
from link_moe.run.folder import Run
from link_moe.run.schema import Started
from link_moe.tasks import negatives
from link_moe.tasks.ranking import RankingSet, Role
from tests.support import as_set, graph_of, pairs_of, quick


def test_caches_filled_in_chunks_equal_those_filled_at_once(ring_file, monkeypatch):
    whole = link_moe.fit(ring_file, out="whole", **quick("gcn", "katz"))
    monkeypatch.setattr(storage, "ROWS_PER_CHUNK", 101)
    chunked = link_moe.fit(ring_file, out="chunked", **quick("gcn", "katz"))
    for one, other in zip(*(RunCaches(run).sets.values() for run in ("whole", "chunked")), strict=True):
        assert len(one.inputs) > 101
        assert one.inputs.heuristics.equal(other.inputs.heuristics)
        np.testing.assert_allclose(one.inputs.logits, other.inputs.logits, atol=1e-6)
    assert chunked.metrics["valid"]["mixture"] == pytest.approx(whole.metrics["valid"]["mixture"], abs=0.02)


def test_a_finished_run_frees_its_training_graph_without_the_cycle_collector(ring_file, monkeypatch):
    prepared, prepare = [], Ranker.prepare

    def noted(self, graph):
        prepared.append(weakref.ref((ready := prepare(self, graph)).attached["pair_features"]))
        return ready

    monkeypatch.setattr(Ranker, "prepare", noted)
    gc.disable()
    try:
        link_moe.fit(ring_file, out="run", **quick("ranker"))
        assert [features() for features in prepared[:-1]] == [None]  # the last one is the graph that it serves on
    finally:
        gc.enable()


def test_a_cache_is_a_mapped_array_that_no_reader_can_change(ring_file, tmp_path):
    valid, path = load_split(ring_file).sets["valid"], tmp_path / "cache.npy"
    values = storage.cached(path, valid, "model", lambda rows: valid.pairs[rows].array())
    assert isinstance(values.base, np.memmap)
    values[:] = -1
    np.testing.assert_array_equal(np.load(path), valid.pairs.array())


def test_the_gates_negatives_avoid_a_validation_set_too_large_for_a_graph(split_folder, monkeypatch):
    split = load_split(split_folder)
    usual = negatives.gate_negatives(split, 0)
    monkeypatch.setattr(negatives, "_MOST_AS_GRAPH", 1000)
    found = negatives.gate_negatives(split, 0)
    assert as_set(found.pairs) == as_set(usual.pairs)
    assert found.weight.sum() == pytest.approx(usual.weight.sum())


@pytest.mark.parametrize("x", [None, np.eye(4)])
def test_a_set_keeps_a_graph_with_other_nodes_and_features(split_folder, finished_run, tmp_path, x):
    split, other = load_split(split_folder), graph_of([(0, 1), (2, 3)], x=x)
    extra = {name: RankingSet.of(name, other, {Role.POSITIVE: pairs_of((1, 2))}) for name in ("test", "twin")}
    split = replace(split, sets=split.sets | extra)
    finished = Run.open(finished_run).manifest
    run = Run(tmp_path / "run")
    with run.claimed(split, Started(package_version="0", data="", seed=0, training_digest="")) as digests:
        run.finish(split, finished.model_copy(update={"digests": digests}), {})
    assert len(list(tmp_path.glob("run/data/*graph*"))) == 2
    found = Run.open(tmp_path / "run").split.sets
    assert {name: each.graph.digest for name, each in found.items()} == {
        name: each.graph.digest for name, each in split.sets.items()
    }
    assert found["test"].graph is found["twin"].graph
