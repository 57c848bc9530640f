import shutil
import sys

import pytest

import link_moe
from link_moe.experts.registry import expert_class
from tests.support import QUICK

PLUGIN = '''
import torch
from link_moe import Expert

class Dot(Expert):
    """A dot product of projected features."""

    needs_features = True

    def __init__(self, width: int = 4):
        super().__init__(max_epochs=2)
        self.width = width

    def build(self, shape):
        self.project = torch.nn.Linear(shape.num_features, self.width)

    def encode(self, graph):
        return self.project(graph.x)

    def decode(self, state, graph, pairs):
        return (state[pairs.source] * state[pairs.target]).sum(dim=-1)
'''


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """An installed package with a sound expert, two broken ones, and one that claims a built-in's name."""
    site = tmp_path / "site"
    record = site / "some_plugin-1.0.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: some-plugin\nVersion: 1.0\n")
    (record / "entry_points.txt").write_text(
        "[link_moe.experts]\ndot = some_plugin:Dot\ngcn = some_plugin:Dot\n"
        "crashes = some_crash:Dot\nnot_one = some_plugin:torch\n"
    )
    (site / "some_plugin.py").write_text(PLUGIN)
    (site / "some_crash.py").write_text("raise RuntimeError('no licence server')")
    monkeypatch.syspath_prepend(site)
    yield record
    sys.modules.pop("some_plugin", None)


def test_a_broken_plugin_is_named_and_spoils_nothing(plugin, cli, refusal):
    printed = cli("experts")
    listed = {line.split()[0] for line in printed.out.splitlines()[1:]}
    assert listed >= {
        *("dot", "ranker", "cn", "aa", "ra", "sp", "katz", "ppr", "mlp", "mf", "node2vec", "gcn", "gat", "sage"),
        *("gae", "seal", "buddy", "neognn", "ncn", "ncnc", "nbfnet", "peg", "lpformer", "gps", "lightgcn"),
        *("ease", "gfcf", "rp3beta", "als", "spectral", "l3", "sbm", "itemknn", "popularity"),
    }
    assert not listed & {"crashes", "not_one"}
    assert "'crashes' of the package some-plugin does not load: RuntimeError: no licence server" in printed.err
    assert "'not_one' of the package some-plugin is not a subclass" in printed.err
    assert "no licence server" in refusal("run", "demo", "--experts", "crashes")


def test_experts_load_lazily_and_a_plugin_cannot_replace_a_built_in(plugin):
    assert expert_class("gcn").__module__ == "link_moe.experts.gcn"
    assert "some_plugin" not in sys.modules


def test_a_plugin_joins_a_mixture_and_is_asked_for_once_it_is_gone(plugin, split_folder):
    mixture = link_moe.fit(
        split_folder, out="run", experts="dot,cn", options={"dot": {"width": 3}, "gate": QUICK["gate"]}
    )
    assert mixture.score([(0, 1)], expert="dot").score.notna().all()
    assert "dot" in mixture.metrics["test"]
    shutil.rmtree(plugin)
    with pytest.raises(link_moe.LinkMoeError, match="install the package some-plugin"):
        link_moe.load("run")


def test_a_plugin_trains_and_tests_with_lightnings_cli(plugin, split_folder, cli):
    cli("fit", "--model", "dot", "--model.width", 3, "--data.source", split_folder)
    assert "test/mrr" in cli("test", "--model", "dot", "--data.source", split_folder).out


def test_an_edited_plugin_is_trained_and_measured_again(plugin, split_folder):
    settings = {"out": "run", "experts": "dot", "options": {"gate": QUICK["gate"]}}
    assert link_moe.fit(split_folder, **settings).metrics["test"]["dot"]["auroc"] != 0.5
    (plugin.parent / "some_plugin.py").write_text(PLUGIN.replace("return (state", "return 0 * (state"))
    del sys.modules["some_plugin"]
    assert link_moe.fit(split_folder, **settings).metrics["test"]["dot"]["auroc"] == 0.5
