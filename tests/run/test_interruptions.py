"""A kill or a full disk at each write of a run."""

import errno
import os
import resource
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import link_moe
from link_moe import LinkMoeError
from link_moe.arrays import write_arrays
from link_moe.files import writing
from link_moe.run.caches import RunCaches
from link_moe.run.storage import cached
from link_moe.tasks.ranking import RankingSet, Role
from tests.support import RING, graph_of, pairs_of, write_rows


def fit(data, out, width):
    options = {"mf": {"hidden_dim": width, "max_epochs": 1}, "gate": {"max_epochs": 1}}
    link_moe.fit(data, out=out, experts="mf", options=options)


def state(run):
    """The manifest holds the digest of every result."""
    names = sorted(path.relative_to(run) for path in run.rglob("*"))
    return names, (run / "manifest.json").read_text(), (run / "metrics.json").read_text()


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    """A run and then a change to it: the folder after each, and before each kind of rename and deletion on the way."""
    home = tmp_path_factory.mktemp("story")
    data, run, moments, ends = write_rows(home / "ring.csv", RING), home / "run", {4: [], 8: []}, {}

    def copying(act):
        def acting(path, *given, **more):
            is_alike = path.name.startswith((".pairs-", ".logits-", ".gate", ".test")) and "valid" not in path.name
            if path.is_relative_to(run) and path.exists() and not is_alike:
                moments[width].append(shutil.copytree(run, home / f"{width}-{len(moments[width])}"))
            return act(path, *given, **more)

        return acting

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "replace", copying(Path.replace))
        patch.setattr(Path, "unlink", copying(Path.unlink))
        for width in moments:
            fit(data, run, width)
            ends[width] = shutil.copytree(run, home / f"end-{width}")
    return data, moments, ends


@pytest.mark.parametrize("width", [4, 8], ids=["new run", "changed run"])
@pytest.mark.slow
def test_a_kill_at_any_moment_resumes_to_the_same_folder(story, width):
    data, moments, ends = story
    whole = [link_moe.load(end).metrics for end in ends.values()]
    assert len(moments[width]) > 15
    for left in moments[width]:
        for partial in left.rglob("*.partial"):
            os.truncate(partial, partial.stat().st_size // 2)
        if width == 8:
            assert link_moe.load(left).metrics in whole
            assert RunCaches(left).experts == ["mf"]
        fit(data, left, width)
        assert state(left) == state(ends[width])


@pytest.mark.slow
def test_a_full_disk_at_any_write_is_one_line_and_resumes(story, tmp_path, monkeypatch):
    (data, _, ends), run, failed, replace = story, tmp_path / "run", [], Path.replace

    def failing_once(path, target):
        step = target, path.read_bytes() if target.name == "manifest.json" else None
        if target.is_relative_to(run) and step not in failed:
            failed.append(step)
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", failing_once)
    errors = []
    while len(errors) == len(failed) and not (run / "metrics.json").exists():
        try:
            fit(data, run, 4)
        except LinkMoeError as error:
            errors.append(str(error))
        assert not list(run.rglob("*.partial"))
    assert len(errors) > 20
    assert all(error.endswith("cannot be written: No space left on device") for error in errors)
    assert state(run) == state(ends[4])


def save_weights(path):
    with writing(path) as file:
        torch.save(torch.zeros(2**20), file)


def save_arrays(path):
    write_arrays(path, {"values": np.zeros(2**20)})


def save_cache(path):
    ranking_set = RankingSet.of("valid", graph_of([(0, 1)]), {Role.POSITIVE: pairs_of((0, 1))})
    cached(path, ranking_set, "model", lambda rows: np.zeros((1, 2**20)))


@pytest.mark.parametrize("save", [save_weights, save_arrays, save_cache])
def test_a_write_that_the_system_cuts_short_is_one_line(tmp_path, save):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, before[1]))
    try:
        with pytest.raises(LinkMoeError, match="cannot be written: File too large"):
            save(tmp_path / "big")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert not list(tmp_path.iterdir())


def test_leftovers_of_other_settings_go_and_a_report_stays(story, tmp_path):
    data, _, ends = story
    run = shutil.copytree(ends[4], tmp_path / "run")
    link_moe.fit(data, out=run, experts="mf", options={"mf": {"max_epochs": 1}}, gate_links="train")
    for name in ("report.html", "experts/mf/.weights-0.pt.partial"):
        (run / name).write_text("text")
    fit(data, run, 4)
    (run / "report.html").unlink()
    assert state(run) == state(ends[4])


def test_a_run_on_other_test_pairs_reads_as_unfinished_and_never_as_damaged(split_folder, tmp_path, monkeypatch):
    folder = shutil.copytree(split_folder, tmp_path / "data")
    fit(folder, "run", 4)
    (folder / "test_pool.npy").unlink()
    monkeypatch.setattr(link_moe.GateModule, "mixed", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        fit(folder, "run", 4)
    with pytest.raises(LinkMoeError, match="not finished"):
        link_moe.load("run")
