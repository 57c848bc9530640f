import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

from link_moe.processes import Ranks
from link_moe.progress import logged_progress
from link_moe.run.caches import RunCaches
from link_moe.run.folder import Run
from link_moe.run.pipeline import train_run
from link_moe.run.plan import Plan
from tests.devices.support import quiet_trainer
from tests.devices.two_ranks import MODELS, data_for, groups, measured
from tests.support import ROOT, as_set, command

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


@pytest.fixture(scope="module")
def split():
    return groups()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    arguments = [sys.executable, "-m", "tests.devices.two_ranks", folder, str(torch.get_num_threads())]
    done = subprocess.run(arguments, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture(scope="module")
def ranks(folder):
    return [torch.load(folder / f"rank-{rank}.pt", weights_only=False) for rank in range(2)]


@pytest.mark.parametrize("name", ["gcn", "buddy", "ranker", "end_to_end", "awkward", "gate"])
@pytest.mark.slow
def test_the_ranks_learn_from_different_pairs_in_every_step(ranks, name):
    first, second = (rank[name]["steps"] for rank in ranks)
    assert len(first) == len(second) > 1
    assert all(mine != theirs for mine, theirs in zip(first, second, strict=True))


def test_shared_batches_cover_an_epoch_once(ranks, split):
    def by_rank(name):
        return [set().union(*rank[name]["steps"]) for rank in ranks]

    for name in ("gcn", "end_to_end", "gate"):
        assert set.isdisjoint(*by_rank(name))
    assert set.union(*by_rank("gcn")) == as_set(split.graph.links)
    positives, negatives, _ = data_for("gate", split).whole
    assert set.union(*by_rank("gate")) == as_set(positives.pairs) | as_set(negatives.pairs)


@pytest.mark.parametrize("name", MODELS)
def test_the_ranks_end_equal_and_score_exactly_as_one_process(ranks, folder, split, name):
    saved, model = torch.load(folder / f"{name}-of-0.ckpt", weights_only=True), MODELS[name]()
    model.construct(saved["link_moe"]["blueprint"])
    model.load_state_dict(saved["state_dict"])
    alone = measured(quiet_trainer(devices=1), model, data_for(name, split))
    for found in (rank[name] for rank in ranks):
        torch.testing.assert_close(found["state"], dict(saved["state_dict"]), rtol=0, atol=0)
        assert found["figures"] == alone["figures"]
        assert torch.equal(found["logits"], alone["logits"])
    shares = [rank[name]["scored"] for rank in ranks]
    assert sum(shares) == alone["scored"]
    assert shares[0] != shares[1]
    assert min(shares) > 0 or name == "ranker"  # whose one chunk holds all these pairs
    assert not (folder / f"{name}-of-1.ckpt").exists()


def test_a_run_caches_the_logits_that_the_ranks_gave(ranks, folder, split, tmp_path):
    checkpoints = [folder / f"{name}-of-0.ckpt" for name in ("buddy", "gcn", "ranker")]
    plan = Plan(checkpoints=checkpoints, options={"gate": {"max_epochs": 1}}, lists=False)
    train_run(lambda: split, tmp_path / "run", plan, logged_progress)
    caches, run = RunCaches(tmp_path / "run"), Run.open(tmp_path / "run")
    for name, cached in zip(caches.experts, caches.sets["test"].inputs.logits.T, strict=True):
        assert torch.equal(cached, ranks[1][name]["logits"])
        figures = run.metrics["test"][name]
        assert ranks[1][name]["figures"] == {f"test/{key}": float(np.float32(figures[key])) for key in figures}


def test_ranks_that_read_different_data_are_refused(ranks):
    assert all("rank 1 read other data than rank 0" in rank["on other data"] for rank in ranks)


def test_every_rank_gets_a_row_and_every_row_a_rank():
    for size in range(1, 6):
        for length in range(1, 12):
            shares = [range(length)[Ranks(own, size).rows(length)] for own in range(size)]
            assert all(shares)
            assert {row for share in shares for row in share} == set(range(length))
            assert sum(map(len, shares)) == max(length, size)


@pytest.mark.slow
def test_the_command_starts_its_ranks_and_only_the_first_writes(split_folder, tmp_path, cli):
    given = ("--config", ROOT / "experts" / "mlp.yaml", "--data.source", split_folder)
    several = ("--config", ROOT / "configs" / "trainer" / "ddp.yaml", "--trainer.accelerator", "cpu")
    done = command("fit", *given, *several, "--trainer.max_epochs", 2, timeout=600)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("\n") - 1 == done.stderr.count("optimistic") == 1, done.stderr
    [(_, figure), _] = (line.split() for line in done.stdout.splitlines())
    [written] = tmp_path.glob("runs/fit/*/*/*")
    files = {file.name for file in written.rglob("*.*")}
    assert files == {"best.ckpt", "last.ckpt", "config.yaml", "hparams.yaml", "metrics.csv"}
    alone = pd.read_csv(io.StringIO(cli("validate", *given).out), sep=r"\s+", header=None, index_col=0)
    assert alone.loc["valid/expected_mrr", 1] == float(figure)


def test_a_launch_that_does_not_match_the_devices_is_refused(monkeypatch, refusal):
    monkeypatch.setenv("WORLD_SIZE", "4")
    assert "4 processes were launched" in refusal("fit", "--model", "cn")
