"""The archives were written by the releases that brought the formats."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import link_moe
from link_moe.analysis import comparison, write_report
from tests.stored.cases import CHECKPOINTS, RUNS, answers, prediction

HERE = Path(__file__).parent
CLOSE = 1e-4  # CPUs differ in the last bits


@pytest.fixture
def stored(tmp_path):
    for name in ("5-packed", "4-richer", "3-mixtures", "2-labels", "1-kinds"):
        shutil.unpack_archive(HERE / f"format-{name}.zip", tmp_path)


def assert_same_list(found, expected):
    """Rows whose scores nearly tie may change places, or leave at the end of a list."""
    np.testing.assert_allclose(found.score, expected.score, atol=CLOSE)
    np.testing.assert_allclose(found.probability, expected.probability, rtol=2e-3)
    keys = list(expected.filter(["source", "target", "relation", "graph"]))
    both = found.merge(expected, on=keys, suffixes=("", " before"))
    assert len(both) >= 0.9 * len(expected)
    for column in expected.columns.difference([*keys, "rank", "experts"]):
        pd.testing.assert_series_equal(both[column], both[f"{column} before"], check_names=False, atol=2e-3)


@pytest.mark.parametrize("name", RUNS)
def test_a_run_of_each_kind_gives_the_same_scores_lists_and_probabilities(stored, name):
    found = answers(name)
    files = {path.stem.removeprefix(f"{name}-"): path for path in Path("expected").glob(f"{name}-*.parquet")}
    assert found.keys() == files.keys()
    for question, table in found.items():
        expected = pd.read_parquet(files[question])
        if "probability" in expected:
            assert_same_list(table, expected)
        else:
            pd.testing.assert_frame_equal(table[expected.columns], expected, atol=CLOSE)


@pytest.mark.parametrize("name", ["feature-table", "two-sided"])
def test_a_stored_run_gets_its_report(stored, name):
    best = pd.read_parquet(f"expected/{name}-top.parquet").iloc[0]
    page = Path(write_report(f"runs/{name}")).read_text("utf-8")
    assert all(text in page for text in (best.source, best.target, "ranker", "buddy"))


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_checkpoint_scores_by_the_configuration_saved_with_it(stored, name, cli):
    cli(*prediction(name, "found.csv"))
    pd.testing.assert_frame_equal(pd.read_csv("found.csv"), pd.read_csv(f"expected/{name}.csv"), atol=CLOSE)


@pytest.mark.slow
def test_every_expert_and_trained_queries_open(tmp_path, cli):
    shutil.unpack_archive(HERE / "format-1-experts.zip", tmp_path)
    for run, file in (("run", "expected.csv"), ("typed-run", "typed-expected.csv")):
        mixture, expected = link_moe.load(run), pd.read_csv(file, dtype={"source": str, "target": str})
        models = list(expected.select_dtypes("number"))
        assert models == ["mixture", *mixture.experts]
        for name in models:
            found = mixture.score(expected, expert=None if name == "mixture" else name).score
            np.testing.assert_allclose(found, expected[name], atol=1e-4, rtol=1e-5)
        assert len(mixture.recommend(top=3)) == 3
        assert comparison(run)["model"].iloc[0] == "mixture"
    assert "2 steps of training" in cli("query", "typed-run", "team0 <- works_in", "--engine", "fuzzy").err
    assert "predicted" in cli("query", "typed-run", "team0 <- works_in -> based_in", "--expert", "nodepiece").out
    assert "checkpoint" in cli("fit", "--model", "gate", "--data.source", "run", "--model.max_epochs", 1).out
    cli("predict", "--model", "ncnc", "--ckpt_path", "ncnc.ckpt", "--data.source", "data", "--out", "found.csv")
    pd.testing.assert_frame_equal(pd.read_csv("found.csv"), pd.read_csv("predicted.csv"), atol=1e-4)
