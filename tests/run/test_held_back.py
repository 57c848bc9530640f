"""A gate that learns from held-back training links."""

import shutil

import numpy as np
import pandas as pd
import pytest

import link_moe
from link_moe import Expert, GateModule, LinkMoeError
from link_moe.io.sources import load_split
from link_moe.run.caches import RunCaches
from link_moe.tasks.dataset import ReadOptions
from link_moe.tasks.ranking import Role
from tests.support import all_pairs, as_set, communities, quick, write_rows

SETTINGS = quick("gcn", "cn") | {"gate_links": "train"}


def test_the_gates_links_are_in_no_graph_or_label_behind_their_logits(split_folder, monkeypatch):
    learned, taught, expert_step, gate_step = set(), set(), Expert.training_step, GateModule.training_step

    def recording_expert(expert, batch):
        learned.update(as_set(batch.graph.links), as_set(batch.positives))
        return expert_step(expert, batch)

    def recording_gate(gate, batch):
        taught.update(as_set(batch.positives.pairs))
        return gate_step(gate, batch)

    monkeypatch.setattr(Expert, "training_step", recording_expert)
    monkeypatch.setattr(GateModule, "training_step", recording_gate)
    link_moe.fit(split_folder, out="run", **SETTINGS)
    graph, caches = load_split(split_folder).graph, RunCaches("run", fold=None)
    assert len(taught) == graph.num_links // 20
    assert learned == as_set(graph.links) - taught
    assert as_set(caches.whole.positives.pairs) == taught
    for name, cached in caches.sets.items():
        assert as_set(cached.ranking_set.graph.links) == (learned if "held_back" in name else learned | taught)


def test_the_validation_files_reach_no_score(split_folder, tmp_path):
    folder = shutil.copytree(split_folder, tmp_path / "data")
    pool = np.load(folder / "test_pool.npy")
    write_rows(folder / "valid_pos.txt", pool[:30], header="")
    write_rows(folder / "valid_neg.txt", pool[30:200], header="")
    for path in folder.glob("test_*"):
        path.unlink()
    original, other = (link_moe.fit(data, **SETTINGS) for data in (split_folder, folder))
    pairs = all_pairs(120)[::11].array()
    assert original.score(pairs).equals(other.score(pairs))
    assert original.metrics["valid"] != other.metrics["valid"]


@pytest.mark.parametrize("moments", [3, 12, 10_000])
def test_a_timed_graph_holds_back_its_latest_links(moments):
    rows = pd.DataFrame(list(communities()[0].edges), columns=["source", "target"])
    rows["time"] = np.random.default_rng(0).integers(moments, size=len(rows))
    split = load_split(rows, reading=ReadOptions(time="time"))
    inner = split.task.held_back(split, 0)
    held = split.graph.link_times[~inner.graph.contains(split.graph.links)]
    assert split.graph.num_links // 20 <= len(held) <= split.graph.num_links / 4
    assert held.min() >= inner.graph.link_times.max() + (moments > 3)
    assert not inner.graph.contains(inner.sets["valid"].part(Role.POSITIVE)).any()
    assert not split.graph.contains(inner.sets["valid"].part(Role.NEGATIVE)).any()


def test_an_unknown_choice_is_refused(ring_file):
    with pytest.raises(LinkMoeError, match="choose from train, valid"):
        link_moe.fit(ring_file, gate_links="test")
