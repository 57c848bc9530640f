"""The rules that keep the figures honest."""

import shutil
from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
import torch

import link_moe
from link_moe import Expert, GateModule, LinkMoeError
from link_moe.experts.registry import expert_class
from link_moe.io.sources import load_split
from link_moe.run import pipeline
from link_moe.run.caches import RunCaches
from link_moe.run.storage import cached, read_cache
from link_moe.tasks.ranking import Role
from tests.support import (
    BUILT_IN,
    EVERY_LEARNED,
    LEARNED,
    QUICK,
    TRAINING_FREE,
    all_pairs,
    as_set,
    command,
    quick,
    write_rows,
    write_split_folder,
)

PAIRS = all_pairs(120)[::11].array()


def every_score(mixture):
    return np.stack([mixture.score(PAIRS, expert=name).score for name in (None, *mixture.experts)])


@pytest.mark.parametrize("change", ["deleted", "replaced"])
@pytest.mark.slow
def test_the_test_files_reach_no_score(split_folder, finished_run, tmp_path, change):
    folder = shutil.copytree(split_folder, tmp_path / "data")
    if change == "deleted":
        for path in folder.glob("test_*"):
            path.unlink()
    else:
        pool = np.load(folder / "test_pool.npy")
        write_rows(folder / "test_pos.txt", pool[:90], header="")
        write_rows(folder / "test_neg.txt", pool[90:400], header="")
        np.save(folder / "test_pool.npy", pool[400:])
    original, other = link_moe.load(finished_run), link_moe.fit(folder, **quick(*LEARNED, "aa"))
    np.testing.assert_array_equal(every_score(other), every_score(original))
    assert other.metrics["valid"] == original.metrics["valid"]
    assert other.metrics.get("test") != original.metrics["test"]
    assert ("test" in other.metrics) == (change == "replaced")


@pytest.mark.slow
def test_no_expert_or_kernel_meets_a_held_out_link(ring_file, monkeypatch):
    split, seen = load_split(ring_file), []
    held_out = as_set(split.serving_graph.links) - as_set(split.graph.links)
    decode, simple = Expert._decode, link_moe.Graph.simple  # every kernel and propagation starts at `simple`
    monkeypatch.setattr(Expert, "_decode", lambda *given: seen.append(given[2]) or decode(*given))
    monkeypatch.setattr(link_moe.Graph, "simple", lambda graph: seen.append(graph) or simple(graph))

    def leaked():
        return {tuple(sorted(entry)) for graph in set(seen) for entry in graph.edge_index.T.tolist()} & held_out

    def calibrating(*given, calibrate=pipeline._Steps._calibration):
        """Only now, with every model trained and every figure measured, does a run use all its links."""
        assert len(seen) > 100
        assert not leaked()
        return calibrate(*given)

    monkeypatch.setattr(pipeline._Steps, "_calibration", calibrating)
    learned = (name for name in EVERY_LEARNED if not expert_class(name).needs_features)
    link_moe.fit(ring_file, **quick(*learned, *TRAINING_FREE, "katz"))
    assert leaked() == held_out


def test_the_mixtures_validation_figure_comes_from_gates_that_never_saw_the_pair(split_folder, monkeypatch):
    taught, scored = {}, {}
    step, score = GateModule.training_step, GateModule.score

    def recording_step(gate, batch):
        taught.setdefault(gate, set()).update(as_set(batch.positives.pairs), as_set(batch.negatives.pairs))
        return step(gate, batch)

    def recording_score(gate, inputs):
        if gate._trainer is None:
            scored[gate] = as_set(inputs.pairs)
        return score(gate, inputs)

    monkeypatch.setattr(GateModule, "training_step", recording_step)
    monkeypatch.setattr(GateModule, "score", recording_score)
    link_moe.fit(split_folder, **quick("cn", "katz"))
    saved, *twins = taught
    valid = load_split(split_folder).sets["valid"]
    assert as_set(valid.part(Role.POSITIVE)) <= taught[saved]
    assert set().union(*(scored[twin] for twin in twins)) == as_set(valid.pairs)
    assert not any(scored[twin] & taught[twin] for twin in twins)


@pytest.mark.parametrize("change", ["another order", "another graph", "another model"])
def test_a_cache_made_for_something_else_is_never_used(split_folder, tmp_path, change):
    valid, path = load_split(split_folder).sets["valid"], tmp_path / "cache.npy"
    cached(path, valid, "model", lambda rows: np.zeros(len(valid)))
    assert not cached(path, valid, "model", pytest.fail).any()
    swapped = np.arange(len(valid))
    swapped[:2] = 1, 0
    asked = {
        "another order": (valid.take(swapped), "model"),
        "another graph": (replace(valid, graph=valid.graph.without(valid.graph.links[:1])), "model"),
        "another model": (valid, "retrained"),
    }[change]
    with pytest.raises(LinkMoeError, match=change):
        read_cache(path, *asked)
    assert cached(path, *asked, lambda rows: np.ones(len(valid))).all()


def test_the_gate_refuses_a_run_with_shuffled_or_swapped_logits(run_copy):
    [path] = run_copy.glob("experts/gcn/logits-*-valid.npy")
    saved = np.load(path, mmap_mode="r+")
    saved[:] = saved[::-1].copy()
    del saved
    with pytest.raises(LinkMoeError, match="damaged"):
        RunCaches(run_copy)
    shutil.copy(next(run_copy.glob("experts/ncn/logits-*-valid.npy")), path)
    with pytest.raises(LinkMoeError, match="another model"):
        RunCaches(run_copy)


def test_experts_without_weights_cannot_pass_for_each_other(ring_file, tmp_path):
    link_moe.fit(ring_file, out="run", **quick("cn", "aa"))
    shutil.copy(*(next(tmp_path.glob(f"run/experts/{name}/logits-*-valid.npy")) for name in ("aa", "cn")))
    with pytest.raises(LinkMoeError, match="another model"):
        RunCaches("run")


@pytest.mark.slow
@pytest.mark.slowest
def test_every_model_stays_at_chance_on_a_graph_without_structure(tmp_path):
    features = np.random.default_rng(0).random((600, 50)) < 0.1
    folder = write_split_folder(tmp_path / "noise", nx.gnp_random_graph(600, 0.04, seed=0), features.astype(float))
    settings = quick(*EVERY_LEARNED, *TRAINING_FREE)
    settings["options"]["seal"] = QUICK["seal"] | {"nodes_per_hop": 5, "batch_size": 512}
    settings["options"]["nbfnet"] = QUICK["nbfnet"] | {"num_layers": 2, "batch_size": 1024}
    metrics = link_moe.fit(folder, **settings).metrics
    assert set(metrics["test"]) == {"mixture", *BUILT_IN}
    for part in ("valid", "test"):
        for model, figures in metrics[part].items():
            # Some 720 pairs of each class give AUROC a standard error of 0.015, and MRR is 0.01 by chance.
            assert figures["auroc"] == pytest.approx(0.5, abs=0.055), (part, model)
            assert figures["expected_mrr"] < 0.025, (part, model)


@pytest.mark.slow
def test_a_run_scores_the_same_after_it_is_moved_and_opened_in_a_new_process(ring_file, tmp_path):
    pairs = [(f"n{u:02}", f"n{v:02}") for u, v in all_pairs(30).array()]
    expected = link_moe.fit(ring_file, out="run", **quick("ncn", "ranker", "ppr")).score(pairs)
    ring_file.unlink()
    (tmp_path / "elsewhere").mkdir()
    shutil.move("run", "elsewhere/moved")
    done = command("score", "moved", "--pairs", write_rows(tmp_path / "pairs.csv", pairs), cwd="elsewhere")
    assert (done.returncode, done.stderr) == (0, "starting link-moe score\n")
    assert [float(line.split(",")[2]) for line in done.stdout.splitlines()[1:]] == expected.score.tolist()


def test_a_run_holds_no_pickle_and_no_import_path(finished_run):
    files = [path for path in finished_run.rglob("*") if path.is_file()]
    assert {path.suffix for path in files} == {".csv", ".json", ".lock", ".npy", ".npz", ".pt"}
    for path in files:
        assert b"link_moe" not in path.read_bytes()
        if path.suffix == ".npz":
            assert dict(np.load(path, allow_pickle=False))
        elif path.suffix == ".npy":
            assert np.load(path, allow_pickle=False).dtype == np.float64
        elif path.suffix == ".pt":
            assert torch.serialization.get_unsafe_globals_in_checkpoint(path) == []
