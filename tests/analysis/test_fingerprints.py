import shutil
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import torch

from benchmarks.fingerprints import mixed_graph
from link_moe import LinkMoeError
from link_moe.analysis import fingerprint
from link_moe.analysis import fingerprints as probe
from link_moe.analysis import fingerprints as trial
from link_moe.analysis.fingerprints import checked_split, summarised
from link_moe.analysis.perturbations import PERTURBATIONS
from link_moe.analysis.profile import merges, reading, write_heat_map
from link_moe.graph import Pairs
from link_moe.io.sources import load_split
from link_moe.tasks.triples import TripleTask
from tests.support import as_set, graph_of

REPLACING = ["NoNodeFtrs", "RandFtrs", "NodeDeg"]
OF_FEATURES = [*REPLACING, "LowPass", "MidPass", "HighPass"]
OF_STRUCTURE = ["NoEdges", "RandRewire", "Frag-k1", "Frag-k2", "Frag-k3"]


@pytest.fixture
def briefly(monkeypatch):
    monkeypatch.setattr(probe, "_MOST_EPOCHS", 2)
    monkeypatch.setattr(trial, "_MOST_HELD_OUT", 300)


def generated(by_features):
    links, features = mixed_graph(by_features, noise=0, nodes=600)
    found = fingerprint(links, features=features, seeds=[0])
    return found.set_index("perturbation").effect, reading(found)


def table(**aurocs):
    """Two seeds, and unless given the AUROC 0.9 in both."""
    given = dict.fromkeys(PERTURBATIONS, (0.9, 0.9)) | aurocs
    rows = [(name, seed, auroc, 0) for name, both in given.items() for seed, auroc in enumerate(both)]
    return summarised(pd.DataFrame(rows, columns=["perturbation", "seed", "auroc", "landed"]))


def texts_in(path):
    return [element.text for element in ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}text")]


@pytest.mark.slow
def test_links_that_follow_features_are_sensitive_to_features_alone():
    effect, words = generated(by_features=1)
    assert effect[REPLACING].max() < -0.4
    assert effect[OF_STRUCTURE].abs().max() < 0.03
    assert "depends heavily on the node features" in words


@pytest.mark.slow
def test_links_that_follow_structure_are_sensitive_to_structure_alone():
    effect, words = generated(by_features=0)
    assert effect[OF_FEATURES].abs().max() < 0.03
    assert effect[OF_STRUCTURE].max() < -0.1
    assert effect["NoEdges"] < -0.6
    assert "depends heavily on the other links" in words


def test_an_effect_compares_the_means_and_its_spread_pairs_the_seeds():
    row = table(Original=(0.8, 1.0), NoEdges=(0.4, 0.25)).set_index("perturbation").loc["NoEdges"]
    expected = [0.325, 0.15 / 2**0.5, np.log2(0.325 / 0.9), 2**-0.5]
    assert row[["auroc", "auroc_sd", "effect", "effect_sd"]].tolist() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("aurocs", "words"),
    [
        ({"Original": (0.85, 0.95), "NoEdges": (0.86, 0.86)}, "does not measurably depend on the other links"),
        ({"NoEdges": (0.86, 0.86)}, "depends clearly on the other links: without them AUROC falls from 0.900 to 0.860"),
        ({"NoEdges": (0.6, 0.6), "Frag-k1": (0.6, 1.0)}, "within 2-hop fragments are nearly enough"),
        ({"NoEdges": (0.89, 0.89)}, "either can stand in for the other"),
        ({"Original": (0.5, 0.5)}, "little better than chance"),
    ],
)
def test_the_reading(aurocs, words):
    assert words in reading(table(**aurocs))


def test_every_perturbation_gets_the_same_pairs_and_no_graph_shows_their_links(split_folder, monkeypatch, briefly):
    split, seen, real = load_split(split_folder), [], probe.Examples.of
    monkeypatch.setattr(probe.Examples, "of", lambda *given: seen.append(given) or real(*given))
    one = trial.Trial(split, 0)
    landed = [one.measure(name)["landed"] for name in ("Original", "HighPass", "RandRewire")]
    original, filtered, rewired = seen[:7], seen[7:14], seen[14:]  # five folds, validation and test
    pairs = [[[part.digest for part in given[1:]] for given in each] for each in (original, filtered, rewired)]
    assert pairs[0] == pairs[1] == pairs[2]
    assert set().union(*(as_set(links) for _, links, _ in original[:5])) == as_set(split.graph.links)
    for (graph, links, _), (high, _, _) in zip(original, filtered, strict=True):
        assert not graph.contains(links).any()
        assert high.digest == PERTURBATIONS["HighPass"].apply(graph, graph, None).digest
    held_out = {tuple(sorted(pair)) for given in rewired[5:] for part in given[1:] for pair in as_set(part)}
    assert landed == [0, 0, len(held_out & as_set(rewired[6][0].links))]
    assert landed[2] > 0


def test_the_test_pairs_choose_nothing(split_folder, monkeypatch, briefly):
    split, probes, real = load_split(split_folder), [], trial.trained_probe
    monkeypatch.setattr(trial, "trained_probe", lambda *given: probes.append(real(*given)) or probes[-1])
    for test in ("test", "valid"):
        trial.Trial(replace(split, sets=split.sets | {"test": split.sets[test]}), 0).measure("RandRewire")
    assert all(first.equal(second) for first, second in zip(*(each.parameters() for each in probes), strict=True))


@pytest.mark.parametrize("kind", [{"directed": True}, {"bipartite": True}, {"time": "time"}])
def test_other_kinds_of_graph(kind, briefly):
    ends = np.random.default_rng(0).integers(30, size=(200, 2))
    links = pd.DataFrame({"source": ends[:, 0], "target": ends[:, 1], "time": range(200)})
    found = fingerprint(links, seeds=[0], **kind).set_index("perturbation").auroc
    assert found[OF_STRUCTURE].between(0, 1).all()
    assert found["NoEdges"] == 0.5  # without links or features, nothing tells two pairs apart


@pytest.mark.parametrize("count", [37, 375, 733])
def test_equal_pairs_tie_wherever_they_stand_in_a_batch(count):
    shape, pairs = graph_of([(0, 1)], 2).shape, Pairs.from_array(np.tile([0, 1], (count, 1)))
    for seed in range(20):
        torch.manual_seed(seed)
        examples = probe.Examples(torch.randn(2, 6), pairs, torch.randn(12).repeat(count, 1), torch.arange(count) < 9)
        assert probe.Probe(shape, [examples]).auroc(examples) == 0.5


def test_the_command_compares_datasets_and_resumes(cli, split_folder, ring_file, monkeypatch, briefly):
    command = "profile", split_folder, ring_file, "--seeds", "0,1", "--out", "out"
    printed = cli(*command).out
    saved = pd.read_csv("out/fingerprints.csv").set_index(["dataset", "perturbation"])
    assert saved.loc["groups"].notna().all(axis=None)
    assert saved.loc["ring"].effect.isna().tolist() == [name in OF_FEATURES for name in PERTURBATIONS]
    assert printed.count("not applicable") == 6
    assert f"{saved.effect['ring', 'NoEdges']:+.3f} ± {saved.effect_sd['ring', 'NoEdges']:.3f}" in printed
    distance = np.linalg.norm(saved.effect["groups"][OF_STRUCTURE] - saved.effect["ring"][OF_STRUCTURE])
    assert f"{distance:.3f}  (groups, ring)" in printed
    assert {"groups", "ring", "n/a", "Ward distance"} <= set(texts_in("out/fingerprints.svg"))
    monkeypatch.setattr(trial.Trial, "measure", lambda *_: pytest.fail("trained again"))
    assert cli(*command).out == printed


def test_ward_distances():
    effects = pd.DataFrame({"NoEdges": [0, -1, -0.1], "LowPass": [5, np.nan, 0]}, index=["a", "b", "c"])
    # Ward's distance to a pair is that to its centre, times the root of 2 · 2 · 1 / 3.
    assert merges(effects).splitlines()[1:3] == ["0.100  (a, c)", f"{0.95 * (4 / 3) ** 0.5:.3f}  (b, (a, c))"]


def test_names_stay_text_in_the_heat_map_and_beside_their_own_figures():
    names = [r"$\frac$", "<script>&", "图\x07"]
    write_heat_map(Path("map.svg"), pd.DataFrame({"NoEdges": [-0.11, -0.92, -0.13]}, index=names))
    texts = texts_in("map.svg")
    shown = {r"$\frac$": "-0.11", "<script>&": "-0.92", "图\ufffd": "-0.13"}
    assert [shown[text] for text in texts if text in shown] == [text for text in texts if text in shown.values()]
    assert shown.keys() <= set(texts)


def test_refusals_come_before_any_training(refusal, split_folder):
    for seeds in ("a", "0,", "-1", "1,1"):
        assert "seeds" in refusal("profile", split_folder, f"--seeds={seeds}")
    assert "nowhere: no such file" in refusal("profile", split_folder, "nowhere")
    shutil.copytree(split_folder, "untested", ignore=shutil.ignore_patterns("test_*"))
    assert "untested: has no test links" in refusal("profile", split_folder, "untested")
    assert not Path("runs").exists()
    with pytest.raises(LinkMoeError, match="has typed links"):
        checked_split(replace(load_split(split_folder), task=TripleTask()))
