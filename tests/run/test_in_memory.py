"""A mixture without a folder, and the session that keeps its graph encoded."""

import gc
import json
import shutil
import tempfile
import weakref
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import link_moe
from link_moe import LinkMoeError
from link_moe.analysis import comparison
from link_moe.experts.registry import expert_class
from link_moe.heuristics.scores import LinkHeuristics
from link_moe.run.schema import FORMAT
from link_moe.serving.calibration import Calibration
from link_moe.serving.session import Session
from tests.support import RING, all_pairs, quick

SETTINGS = quick("gcn", "aa")
PAIRS = all_pairs(120)[::37].array()


def files(folder):
    """But for the seconds that training took, and the lock."""
    found = (path for path in Path(folder).rglob("[!.]*") if path.is_file() and not path.name.startswith("cost"))
    return sorted(path.relative_to(folder) for path in found)


@pytest.fixture(scope="module")
def mixture(split_folder):
    return link_moe.fit(split_folder, **SETTINGS)


def test_fit_writes_nothing_and_save_writes_what_fit_would_have(split_folder, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(tempfile, "mkdtemp", lambda *_: pytest.fail("made a temporary folder"))
        mixture = link_moe.fit(split_folder, **SETTINGS)
    assert not list(tmp_path.iterdir())
    mixture.metrics.clear()
    mixture.save("deep/saved")
    direct = link_moe.fit(split_folder, out="direct", **SETTINGS)
    assert files("deep/saved") == files("direct")
    assert Path("deep/saved/manifest.json").read_text() == Path("direct/manifest.json").read_text()
    assert comparison("deep/saved").equals(comparison("direct"))
    for each in (mixture, link_moe.load("deep/saved")):
        assert each.score(PAIRS, details=True).equals(direct.score(PAIRS, details=True))
        assert each.recommend(top=5).equals(direct.recommend(top=5))


def test_a_saved_mixture_resumes_untrained(mixture, split_folder, monkeypatch):
    mixture.save("run")
    monkeypatch.setattr("link_moe.training.trainer.train", lambda *_, **__: pytest.fail("trained again"))
    assert link_moe.fit(split_folder, out="run", **SETTINGS).metrics == mixture.metrics


def test_save_takes_an_empty_folder_and_spares_any_other(mixture, run_copy):
    Path("empty").mkdir()
    mixture.save("empty")
    assert link_moe.load("empty").metrics == mixture.metrics
    Path("notes").mkdir()
    Path("notes/mine.txt").write_text("mine")
    for folder in ("notes", run_copy):
        before = files(folder)
        with pytest.raises(LinkMoeError, match="choose a new or empty folder"):
            mixture.save(folder)
        assert files(folder) == before
    assert not list(Path().glob(".*"))


def test_a_loaded_mixture_of_any_format_saves_a_copy_unless_its_folder_is_gone(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "stored/format-1-kinds.zip", tmp_path)
    old = link_moe.load("runs/directed")
    old.save("runs/directed")
    old.save("copy")
    assert json.loads(Path("runs/directed/manifest.json").read_text())["format_version"] == 1
    assert json.loads(Path("copy/manifest.json").read_text())["format_version"] == FORMAT
    assert link_moe.load("copy").recommend(top=5).equals(old.recommend(top=5))
    assert comparison("copy").equals(comparison("runs/directed"))
    shutil.rmtree("runs/directed")
    with pytest.raises(LinkMoeError, match="no such run folder"):
        old.save("another")
    assert not Path("another").exists()


def test_a_graph_is_encoded_once_and_a_calibration_fitted_once(split_folder, monkeypatch):
    mixture, calls = link_moe.fit(split_folder, **SETTINGS), []
    for owner, name in ((expert_class("gcn"), "encode"), (Calibration, "_fit")):
        own = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, own=own, name=name: calls.append(name) or own(*given))
    for _ in range(3):
        mixture.score(PAIRS)
        mixture.recommend(top=3)
    assert calls == ["encode", "_fit"]


def test_new_graphs_are_not_kept(monkeypatch):
    mixture, graphs, start = link_moe.fit(RING, **quick("aa")), [], Session.__init__

    def recording(session, predictor, served, seed):
        graphs.append(weakref.ref(served.graph))
        start(session, predictor, served, seed)

    monkeypatch.setattr(Session, "__init__", recording)
    for size in range(10, 20):
        mixture.score([(0, 2)], graph=[(node, node + 1) for node in range(size)])
    gc.collect()
    assert len(graphs) == 10
    assert sum(graph() is not None for graph in graphs) <= 1


def test_a_run_whose_pair_features_this_release_lacks_is_refused(run_copy, monkeypatch):
    monkeypatch.setattr(LinkHeuristics, "version", 2)
    with pytest.raises(LinkMoeError, match="trained on version 1 of the pair features 'heuristics'"):
        link_moe.load(run_copy)


@pytest.mark.parametrize("rows", [[(1, 2), (7, 1)], [["1", 2], [7, "1"]], [(1, 2), (3, "x")], [(1, 2), ("", 3)]])
@pytest.mark.parametrize("form", [list, np.array, lambda rows: pd.DataFrame(rows, columns=["source", "target"])])
def test_a_few_pairs_are_read_as_many_are(mixture, monkeypatch, rows, form):
    def outcome():
        try:
            return mixture.score(form(rows)).to_dict(), mixture.score(form(rows)).dtypes.tolist()
        except LinkMoeError as error:
            return str(error)

    few = outcome()
    monkeypatch.setattr("link_moe.io.readers._FEW_PAIRS", 0)
    assert few == outcome()
