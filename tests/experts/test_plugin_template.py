"""The template, installed with pip as its users would, into a folder of its own."""

import json
import os
import subprocess
import sys

import pytest

from tests.support import ROOT, command, write_rows

TEMPLATE = ROOT / "experts" / "plugin-template"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, TEMPLATE], check=True)
    return site


@pytest.mark.slow
def test_it_is_listed_trains_and_joins_a_mixture(installed, split_folder, tmp_path, cli, monkeypatch):
    monkeypatch.syspath_prepend(installed)
    assert ["mplp", "link-moe-mplp"] in [line.split()[:2] for line in cli("experts").out.splitlines()]
    fit = ("--config", TEMPLATE / "mplp.yaml", "--data.source", split_folder, "--trainer.max_epochs", 2)
    assert "checkpoint" in cli("fit", *fit).out
    cli("run", split_folder, "--out", "run", "--experts", "mplp,cn", "--options", "{mplp: {max_epochs: 10}}")
    assert json.loads((tmp_path / "run" / "metrics.json").read_text())["test"]["mplp"]["auroc"] > 0.85

    without = command("score", "run", "--pairs", write_rows(tmp_path / "pairs.csv", [(0, 1)]))
    assert without.returncode == 2
    assert without.stderr.endswith("install the package link-moe-mplp\n")


@pytest.mark.slow
def test_its_own_tests_pass(installed):
    arguments = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        "--rootdir",
        TEMPLATE,
        TEMPLATE / "tests",
    ]
    done = subprocess.run(arguments, env=os.environ | {"PYTHONPATH": str(installed)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
